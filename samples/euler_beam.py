"""Bend a cantilever beam under its own weight: a network trained on its fourth derivative.

u'''' = -1 on [0, 1], clamped at 0 (u = u' = 0) and free at 1 (u'' = u''' = 0).
"""

import argparse
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from tqdm import trange

import dy2stat as ds
from dy2stat import nn


@ds.jit.to_static
def beam_loss(net, x):
    u = [net(x)]
    for _ in range(4):
        u += ds.grad(u[-1], x, create_graph=True)
    ends = ds.concat([u[0][0], u[1][0], u[2][-1], u[3][-1]])
    return ((u[4] + 1) ** 2).mean() + (ends**2).sum()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=2000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--output", type=Path, default=Path("output"))
    args = parser.parse_args()
    args.output.mkdir(parents=True, exist_ok=True)

    ds.seed(args.seed)
    hidden = [layer for size in (1, 20, 20) for layer in (nn.Linear(size, 20), nn.Tanh())]
    net = nn.Sequential(*hidden, nn.Linear(20, 1))
    points = ds.to_tensor(np.linspace(0, 1, 100)[:, None], "float32", stop_gradient=False)

    def closure():
        net.clear_gradients()
        loss = beam_loss(net, points)
        loss.backward()
        return loss

    adam = ds.optimizer.Adam(1e-3, parameters=net.parameters())
    for _ in (bar := trange(args.steps, desc="Adam")):
        bar.set_postfix(loss=closure().item(), refresh=False)
        adam.step()
    ds.optimizer.LBFGS(
        max_iter=args.steps // 4,
        tolerance_grad=0,
        tolerance_change=0,
        line_search_fn="strong_wolfe",
        parameters=net.parameters(),
    ).step(closure)

    x = np.linspace(0, 1, 1000)[:, None]
    found, exact = net(ds.to_tensor(x, "float32")).numpy(), -(x**4) / 24 + x**3 / 6 - x**2 / 4
    print(f"relative L2 error: {np.linalg.norm(found - exact) / np.linalg.norm(exact):.2e}")
    plt.plot(x, found, label="network")
    plt.plot(x, exact, "k:", label="exact")
    plt.gca().set(xlabel="x", ylabel="deflection")
    plt.legend()
    plt.savefig(args.output / "euler_beam.png")


if __name__ == "__main__":
    main()
