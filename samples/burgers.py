"""Solve Burgers' equation with a physics-informed network.

u_t + u u_x = (0.01 / pi) u_xx for x in [-1, 1] and t in [0, 1],
with u(x, 0) = -sin(pi x) and u = 0 at both ends.
"""

import argparse
import subprocess
import sys
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from tqdm import trange

import dy2stat as ds
from dy2stat import nn

VISCOSITY = 0.01 / np.pi
POINTS = 10_000
LOAD_AND_RUN = """
import sys, numpy as np, dy2stat as ds
x, t, residual = np.load(sys.argv[1] + ".npy")
loaded = ds.jit.load(sys.argv[1])(ds.to_tensor(x), ds.to_tensor(t)).numpy()
np.testing.assert_allclose(loaded, residual, atol=1e-3)
print(f"residual in a new process differs by {np.abs(loaded - residual).max():.1e}")
"""


class Residual(nn.Layer):
    """How far a network's solution is from satisfying the equation."""

    def __init__(self):
        super().__init__()
        layers = [nn.Linear(2, 20), nn.Tanh()]
        for _ in range(7):
            layers += [nn.Linear(20, 20), nn.Tanh()]
        self.net = nn.Sequential(*layers, nn.Linear(20, 1))

    def solution(self, x, t):
        """Meets the initial and boundary conditions whatever the network gives."""
        return t * (1 - x * x) * self.net(ds.concat([x, 2 * t - 1], axis=1)) - ds.sin(ds.pi * x)

    def forward(self, x, t):
        x.stop_gradient = t.stop_gradient = False
        u = self.solution(x, t)
        u_x, u_t = ds.grad(u, [x, t], create_graph=True)
        (u_xx,) = ds.grad(u_x, x, create_graph=True)
        return u_t + u * u_x - VISCOSITY * u_xx


def exact_solution(x, t):
    """The Cole-Hopf formula, by Gauss-Hermite quadrature."""
    nodes, weights = np.polynomial.hermite.hermgauss(200)
    y = np.pi * (x[..., None] - np.sqrt(4 * VISCOSITY * t[..., None]) * nodes)
    weights = weights * np.exp(-np.cos(y) / (2 * np.pi * VISCOSITY))
    return -(weights * np.sin(y)).sum(-1) / weights.sum(-1)


def columns(*arrays):
    return [ds.to_tensor(array.reshape(-1, 1), "float32") for array in arrays]


def collocation_points(model, rng):
    """Random points, more of them where the residual is large."""
    x, t = rng.uniform(-1, 1, 10 * POINTS), rng.uniform(0, 1, 10 * POINTS)
    error = np.abs(model(*columns(x, t)).numpy().ravel()).astype("float64")
    odds = error + error.mean()
    chosen = rng.choice(x.size, POINTS, replace=False, p=odds / odds.sum())
    return columns(x[chosen], t[chosen])


def train(model, rng, adam_steps, lbfgs_steps):
    @ds.jit.to_static
    def loss_and_gradients(x, t):
        model.clear_gradients()
        loss = (model(x, t) ** 2).mean()
        loss.backward()
        return loss.detach()

    adam = ds.optimizer.Adam(2e-3, parameters=model.parameters())
    for step in (bar := trange(adam_steps, desc="Adam")):
        if step % 500 == 0:
            points = collocation_points(model, rng)
        bar.set_postfix(loss=loss_and_gradients(*points).item(), refresh=False)
        adam.step()

    lbfgs = ds.optimizer.LBFGS(
        max_iter=min(lbfgs_steps, 100),
        tolerance_grad=0,
        tolerance_change=0,
        line_search_fn="strong_wolfe",
        parameters=model.parameters(),
    )
    for step in (bar := trange(0, lbfgs_steps, 100, desc="L-BFGS", unit_scale=100)):
        if step % 1000 == 0:
            points = collocation_points(model, rng)
        loss = lbfgs.step(lambda points=points: loss_and_gradients(*points))
        bar.set_postfix(loss=loss.item())
    return points


def plot(x, t, found, exact, path):
    figure, (field, cuts) = plt.subplots(1, 2, figsize=(11, 4), layout="constrained")
    figure.colorbar(field.pcolormesh(t, x, found, cmap="RdBu_r"), label="u")
    field.set(xlabel="t", ylabel="x", title="The network's solution")
    for row in (25, 50, 75):
        cuts.plot(x[row], found[row], label=f"t = {t[row, 0]:.2f}")
        cuts.plot(x[row], exact[row], "k:", label="exact" if row == 75 else None)
    cuts.set(xlabel="x", ylabel="u", title="Against the exact solution")
    cuts.legend()
    figure.savefig(path)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--full", action="store_true", help="train four times as long")
    parser.add_argument("--steps", type=int, default=3000, help="of each optimizer")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--output", type=Path, default=Path("output"))
    args = parser.parse_args()
    args.output.mkdir(parents=True, exist_ok=True)

    ds.seed(args.seed)
    specs = [ds.static.InputSpec([None, 1], "float32", name) for name in "xt"]
    model = ds.jit.to_static(Residual(), input_spec=specs)
    rng = np.random.default_rng(args.seed)
    points = train(model, rng, args.steps, args.steps * (4 if args.full else 1))

    x, t = np.meshgrid(np.linspace(-1, 1, 256), np.arange(100) / 100)
    found, exact = model.solution(*columns(x, t)).numpy().reshape(x.shape), exact_solution(x, t)
    print(f"relative L2 error: {np.linalg.norm(found - exact) / np.linalg.norm(exact):.2e}")
    plot(x, t, found, exact, args.output / "burgers.png")

    prefix = args.output / "burgers"
    ds.jit.save(model, prefix)
    np.save(prefix, [array.numpy() for array in (*points, model(*points))])
    print(f"wrote the plot and the model to {args.output}", flush=True)
    subprocess.run([sys.executable, "-c", LOAD_AND_RUN, prefix], check=True)


if __name__ == "__main__":
    main()
