"""Train a Fourier neural operator to advance Burgers' equation, and use it on a finer grid.

The data are random periodic states, and where the Cole-Hopf transform says that they go.
"""

import argparse
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from tqdm import trange

import dy2stat as ds
from dy2stat import nn
from dy2stat.nn import functional as F

VISCOSITY, DURATION = 0.01, 0.5
POINTS, FINE_POINTS = 128, 1024
WIDTH, MODES, BATCH = 32, 16, 20


def solutions(count, rng):
    """Pairs of a first and a last state, on the fine grid."""
    k = 2 * np.pi * np.arange(1, FINE_POINTS // 2 + 1)

    def field(modes):
        return np.fft.irfft(np.pad(modes, [(0, 0), (1, 0)]), norm="forward")

    start = 12 * (rng.normal(size=(count, k.size, 2)) @ [1, 1j]) / (k**2 + 25)
    heat = np.fft.rfft(np.exp(-field(start / (1j * k)) / (2 * VISCOSITY)), norm="forward")
    spread = heat[:, 1:] * np.exp(-VISCOSITY * DURATION * k**2)
    end = -2 * VISCOSITY * field(1j * k * spread) / (heat[:, :1].real + field(spread))
    return field(start).astype("float32"), end.astype("float32")


class FourierLayer(nn.Layer):
    def __init__(self):
        super().__init__()
        small = nn.initializer.Normal(std=1 / WIDTH)
        self.weight = self.create_parameter(
            [MODES, WIDTH, WIDTH], dtype="complex64", default_initializer=small
        )
        self.local = nn.Linear(WIDTH, WIDTH)

    def forward(self, x):
        """`x` is [batch, points, channels]."""
        low = ds.fft.rfft(x, axis=1)[:, :MODES]
        mixed = ds.einsum("bki,kio->bko", low, self.weight)
        return F.gelu(ds.fft.irfft(mixed, x.shape[1], axis=1) + self.local(x))


class Operator(nn.Layer):
    def __init__(self):
        super().__init__()
        layers = [FourierLayer() for _ in range(4)]
        self.layers = nn.Sequential(nn.Linear(1, WIDTH), *layers, nn.Linear(WIDTH, 1))

    def forward(self, u):
        return self.layers(u[..., None])[..., 0]


def relative_error(found, truth):
    return ((found - truth).norm(axis=1) / truth.norm(axis=1)).mean()


@ds.jit.to_static(full_graph=True)
def train_step(model, adam, starts, ends):
    batch = ds.randint(starts.shape[0], shape=[BATCH])
    error = relative_error(model(starts[batch]), ends[batch])
    error.backward()
    adam.step()
    adam.clear_grad()
    return error


def plot(start, end, found, path):
    figure, panels = plt.subplots(1, 3, figsize=(11, 3.5), sharey=True, layout="constrained")
    x = np.arange(FINE_POINTS) / FINE_POINTS
    for panel, *curves in zip(panels, start, end, found):
        for curve, style, label in zip(curves, ("k:", "k", "r--"), ("start", "exact", "operator")):
            panel.plot(x, curve, style, label=label)
    figure.legend(*panel.get_legend_handles_labels(), loc="outside lower center", ncols=3)
    figure.savefig(path)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=4000)
    parser.add_argument("--output", type=Path, default=Path("output"))
    args = parser.parse_args()
    args.output.mkdir(parents=True, exist_ok=True)

    ds.seed(0)
    rng, stride = np.random.default_rng(0), FINE_POINTS // POINTS
    data = [ds.to_tensor(u[:, ::stride]) for u in solutions(1000, rng)]
    model = Operator()
    schedule = ds.optimizer.lr.CosineAnnealingDecay(0.003, args.steps)
    adam = ds.optimizer.Adam(schedule, parameters=model.parameters())
    for _ in (bar := trange(args.steps)):
        bar.set_postfix(error=train_step(model, adam, *data).item(), refresh=False)
        schedule.step()

    start, end = map(ds.to_tensor, solutions(50, rng))
    with ds.no_grad():
        coarse, found = model(start[:, ::stride]), model(start)
    print(f"relative error on new states: {relative_error(coarse, end[:, ::stride]).item():.1e}")
    print(f"the same on a grid {stride} times as fine: {relative_error(found, end).item():.1e}")
    plot(start.numpy(), end.numpy(), found.numpy(), args.output / "neural_operator.png")


if __name__ == "__main__":
    main()
