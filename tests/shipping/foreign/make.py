"""Writes the files of this folder with PaddlePaddle 3.3.1, PyTorch 2.13 and safetensors 0.8.

Run `python make.py torch`, then `python make.py paddle` under numpy 1.26 and again under numpy 2.
"""

import sys
from pathlib import Path
from unittest import mock

import numpy as np

HERE = Path(__file__).parent
X = np.linspace(-1, 2, 8, dtype="float32").reshape(4, 2) ** 2


def write_paddles():
    import paddle
    from paddle.framework import io_utils

    paddle.seed(0)
    tag, nn = f"numpy{np.__version__[0]}", paddle.nn
    net = nn.Sequential(nn.Linear(2, 3), nn.Tanh(), nn.BatchNorm1D(3), nn.Linear(3, 1))
    rate = paddle.optimizer.lr.ExponentialDecay(0.1, 0.9)
    adam = paddle.optimizer.Adam(rate, parameters=net.parameters())

    def train():
        for _ in range(3):
            adam.clear_grad()
            (net(paddle.to_tensor(X)) - paddle.to_tensor(X[:, :1])).square().mean().backward()
            adam.step()
            rate.step()

    train()
    paddle.save(net.state_dict(), f"{HERE}/{tag}.pdparams")
    paddle.save(adam.state_dict(), f"{HERE}/{tag}.pdopt")
    half = paddle.to_tensor([1.5, -3.0, 2.0**100]).astype("bfloat16")
    nest = {"model": net.state_dict(), "epoch": 3, "best": np.float32(0.25), "more": [half, None]}
    nest["columns"] = np.asfortranarray(X)
    paddle.save(nest, f"{HERE}/{tag}_nest.pdparams", protocol=2)
    if tag == "numpy2":
        paddle.save(
            {**net.state_dict(), "half": half}, f"{HERE}/paddle.safetensors", safetensors=True
        )
        # Paddle splits a parameter above 1 GB. With its limit overridden, it splits a small one.
        with mock.patch.object(io_utils, "int", lambda n: min(int(n), 4), create=True):
            paddle.save(net.state_dict(), f"{HERE}/split.pdparams", protocol=3)
        before = net(paddle.to_tensor(X)).numpy()
        train()
        print("outputs:", before.ravel().tolist(), "then:", net[3].weight.numpy().ravel().tolist())


def write_torchs():
    import torch
    from safetensors.torch import save_file

    torch.manual_seed(0)
    nn = torch.nn
    net = nn.Sequential(nn.Linear(2, 3), nn.Tanh(), nn.BatchNorm1d(3), nn.Linear(3, 1))
    net(torch.tensor(X))
    state = nn.DataParallel(net.to(torch.bfloat16)).state_dict()
    save_file(state, HERE / "torch.safetensors", {"format": "pt"})
    torch.save({"w": torch.ones(1)}, HERE / "torch.pt")
    torch.save({"w": torch.ones(1)}, HERE / "legacy.pt", _use_new_zipfile_serialization=False)
    print("outputs:", net.float().eval()(torch.tensor(X)).ravel().tolist())


if __name__ == "__main__":
    {"paddle": write_paddles, "torch": write_torchs}[sys.argv[1]]()
