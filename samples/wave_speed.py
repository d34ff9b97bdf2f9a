"""Recover the wave speed in a square from recordings at its sides, by training through the solver.

The solver is a plain Python loop. The recordings come from the same scheme written in numpy.
"""

import argparse
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from scipy.ndimage import laplace
from tqdm import trange

import dy2stat as ds
from dy2stat.nn import functional as F

SIDE, TIME_STEPS, BACKGROUND = 64, 300, 0.5  # speeds are in cells per time step
SHOTS = [(4, 20), (20, 59), (59, 44), (44, 4)]
NEAR, FAR = 3, SIDE - 4  # the rows and the columns of receivers


def true_speed():
    y, x = np.mgrid[:SIDE, :SIDE] / SIDE
    fast = np.exp(-((x - 0.35) ** 2 + (y - 0.4) ** 2) / 0.015)
    slow = np.exp(-((x - 0.68) ** 2) / 0.006 - (y - 0.6) ** 2 / 0.04)
    return BACKGROUND * (1 + 0.1 * fast - 0.1 * slow)


def ricker_pulse():
    phase = (np.arange(TIME_STEPS) - 30) / 10
    return (1 - 2 * phase**2) * np.exp(-(phase**2))


def record(speed, sources, pulse):
    now = before = np.zeros_like(sources)
    traces = []
    for push in pulse:
        curve = np.stack([laplace(shot, mode="constant") for shot in now])
        now, before = 2 * now - before + speed**2 * curve + push * sources, now
        traces.append([now[:, NEAR], now[:, FAR], now[:, :, NEAR], now[:, :, FAR]])
    return np.array(traces)


def simulate(speed, sources, pulse):
    now = before = ds.zeros_like(sources)
    traces = []
    for t in range(TIME_STEPS):
        wide = F.pad(now, [0, 0, 1, 1, 1, 1])
        around = wide[:, :-2, 1:-1] + wide[:, 2:, 1:-1] + wide[:, 1:-1, :-2] + wide[:, 1:-1, 2:]
        now, before = 2 * now - before + speed**2 * (around - 4 * now) + pulse[t] * sources, now
        traces.append(ds.stack([now[:, NEAR], now[:, FAR], now[:, :, NEAR], now[:, :, FAR]]))
    return ds.stack(traces)


@ds.jit.to_static(full_graph=True)
def train_step(speed, adam, sources, pulse, recorded):
    misfit = ((simulate(speed, sources, pulse) - recorded) ** 2).mean() / (recorded**2).mean()
    roughness = (speed.diff(axis=0) ** 2).mean() + (speed.diff(axis=1) ** 2).mean()
    (misfit + 10 * roughness).backward()
    adam.step()
    adam.clear_grad()
    return misfit


def plot(found, truth, path):
    figure, panels = plt.subplots(1, 2, figsize=(9, 4), layout="constrained")
    for panel, speed, title in zip(panels, (truth, found), ("True speed", "Recovered speed")):
        image = panel.imshow(speed, cmap="RdBu_r", vmin=0.9 * BACKGROUND, vmax=1.1 * BACKGROUND)
        panel.plot(*np.transpose(SHOTS)[::-1], "k*", label="sources")
        panel.plot(
            [NEAR, FAR, FAR, NEAR, NEAR], [NEAR, NEAR, FAR, FAR, NEAR], "k:", label="receivers"
        )
        panel.set(title=title, xticks=[], yticks=[])
    figure.colorbar(image, label="cells per time step")
    figure.legend(*panel.get_legend_handles_labels(), loc="outside lower center", ncols=2)
    figure.savefig(path)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=300)
    parser.add_argument("--output", type=Path, default=Path("output"))
    args = parser.parse_args()
    args.output.mkdir(parents=True, exist_ok=True)

    sources = np.zeros((len(SHOTS), SIDE, SIDE))
    sources[range(len(SHOTS)), *np.transpose(SHOTS)] = 1
    truth, pulse = true_speed(), ricker_pulse()
    data = [ds.to_tensor(x, "float32") for x in (sources, pulse, record(truth, sources, pulse))]

    speed = ds.to_tensor(np.full((SIDE, SIDE), BACKGROUND), "float32", stop_gradient=False)
    adam = ds.optimizer.Adam(0.002, parameters=[speed])
    for _ in (bar := trange(args.steps)):
        misfit = train_step(speed, adam, *data)
        bar.set_postfix(misfit=misfit.item(), refresh=False)

    error = np.linalg.norm(speed.numpy() - truth) / np.linalg.norm(truth - BACKGROUND)
    print(f"relative misfit of the recordings: {misfit.item():.1e}")
    print(f"error of the speed, relative to its departure from the background: {error:.1e}")
    plot(speed.numpy(), truth, args.output / "wave_speed.png")


if __name__ == "__main__":
    main()
