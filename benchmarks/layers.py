"""The ready-made layers, compiled, beside PyTorch's own. Prints their best times.

With the same weights, each runs forwards without gradients, and then trains with SGD.
"""

import argparse
import time

import numpy as np
import torch

import dy2stat as ds


def recurrent(kind, rows, width, steps, layers=1):
    ours = getattr(ds.nn, kind)(width, width, layers)
    theirs = getattr(torch.nn, kind.removeprefix("Simple"))(width, width, layers, batch_first=True)
    ours.set_state_dict({name: w.numpy() for name, w in theirs.state_dict().items()})
    return ours, theirs, (rows, steps, width)


def encoder(rows, width, steps, heads):
    ours = ds.nn.TransformerEncoderLayer(width, heads, 4 * width, 0.0)
    theirs = torch.nn.TransformerEncoderLayer(width, heads, 4 * width, 0.0, batch_first=True)
    weights = {name: w.numpy().T for name, w in theirs.state_dict().items()}
    for kind in ("weight", "bias"):
        parts = np.split(weights.pop(f"self_attn.in_proj_{kind}"), 3, -1)
        weights |= {f"self_attn.{name}_proj.{kind}": part for name, part in zip("qkv", parts)}
    ours.set_state_dict(weights)
    return ours, theirs, (rows, steps, width)


def convolution(rows, channels, side):
    ours, theirs = (
        kind(channels, channels, 3, padding=1) for kind in (ds.nn.Conv3D, torch.nn.Conv3d)
    )
    ours.set_state_dict({name: w.numpy() for name, w in theirs.state_dict().items()})
    return ours, theirs, (rows, channels, side, side, side)


WORKLOADS = {
    "lstm": lambda: recurrent("LSTM", 32, 64, 200),
    "lstm_one_row": lambda: recurrent("LSTM", 1, 64, 200),
    "lstm_narrow": lambda: recurrent("LSTM", 256, 16, 100, layers=2),
    "lstm_wide": lambda: recurrent("LSTM", 50, 256, 50),
    "gru": lambda: recurrent("GRU", 32, 64, 200),
    "rnn": lambda: recurrent("SimpleRNN", 25, 100, 200),
    "encoder": lambda: encoder(32, 64, 50, heads=4),
    "encoder_long": lambda: encoder(4, 128, 512, heads=4),
    "encoder_2048": lambda: encoder(1, 64, 2048, heads=4),
    "conv3d": lambda: convolution(4, 16, 24),
}


def output(layer, x):
    result = layer(x)
    return result[0] if isinstance(result, tuple) else result


def steps(lib, layer, optimizer, clear):
    def forward(x):
        with lib.no_grad():
            return output(layer, x)

    def train(x):
        loss = ((output(layer, x) - x) ** 2).mean()
        clear()
        loss.backward()
        optimizer.step()
        return loss.detach()

    return forward, train


def timed(step, x):
    start = time.perf_counter()
    result = step(x).numpy()
    return result, time.perf_counter() - start


def best_time(step, x, seconds):
    """Not the median, since PyTorch's threads lose far more than ours to any other process."""
    times = []
    while sum(times) < seconds or len(times) < 5:
        times.append(timed(step, x)[1])
    return 1e3 * min(times)


def compare(name, seconds):
    torch.manual_seed(0)
    ours, theirs, shape = WORKLOADS[name]()
    x = np.random.default_rng(0).normal(size=shape).astype(np.float32)
    sgd, torch_sgd = (
        ds.optimizer.SGD(0.01, ours.parameters()),
        torch.optim.SGD(theirs.parameters(), 0.01),
    )
    pairs = zip(
        steps(ds, ours, sgd, sgd.clear_grad), steps(torch, theirs, torch_sgd, torch_sgd.zero_grad)
    )
    for step, torch_step in pairs:
        runs = (
            (ds.jit.to_static(step, full_graph=True), ds.to_tensor(x)),
            (torch_step, torch.tensor(x)),
        )
        first = timed(*runs[0])[1]
        timed(*runs[1])
        np.testing.assert_allclose(*[timed(*run)[0] for run in runs], rtol=1e-4, atol=1e-4)
        mine, other = (best_time(*run, seconds) for run in runs)
        times = f"{mine:7.2f} ms, PyTorch {other:7.2f} ms, first call {first:.2f} s"
        print(f"{name:13} {step.__name__:8} {times}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"any of {', '.join(WORKLOADS)}")
    parser.add_argument("--seconds", type=float, default=0.5, help="to time each step for")
    options = parser.parse_args()
    for name in options.names or WORKLOADS:
        compare(name, options.seconds)


if __name__ == "__main__":
    main()
