"""Meta-learn a starting point from which five gradient steps fit a new sinusoid.

The outer gradient goes through the inner steps. The baseline is trained on all tasks jointly.
"""

import argparse
from itertools import pairwise
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from tqdm import trange

import dy2stat as ds
from dy2stat.nn.functional import mse_loss, relu

INNER_STEPS, INNER_RATE, SHOTS = 5, 0.01, 10


def predict(weights, x):
    for weight, bias in zip(weights[:-2:2], weights[1:-2:2]):
        x = relu(x @ weight + bias)
    return x @ weights[-2] + weights[-1]


def adapt(weights, x, y, steps):
    for _ in range(steps):
        slopes = ds.grad(mse_loss(predict(weights, x), y), weights, create_graph=True)
        weights = [weight - INNER_RATE * slope for weight, slope in zip(weights, slopes)]
    return weights


@ds.jit.to_static
def loss_after_adapting(weights, xs, ys, steps):
    """Each task's first points are to learn from, and the others to be judged on."""
    losses = []
    for x, y in zip(xs, ys):
        adapted = adapt(weights, x[:SHOTS], y[:SHOTS], steps)
        losses.append(mse_loss(predict(adapted, x[SHOTS:]), y[SHOTS:]))
    return ds.stack(losses).mean()


def sinusoids(rng, x):
    amplitude, phase = rng.uniform(0.1, 5, (len(x), 1, 1)), rng.uniform(0, np.pi, (len(x), 1, 1))
    return ds.to_tensor(x, "float32"), ds.to_tensor(amplitude * np.sin(x + phase), "float32")


def tasks(rng):
    return sinusoids(rng, rng.uniform(-5, 5, (4, 2 * SHOTS, 1)))


def train(rng, steps, inner_steps):
    layers = [ds.nn.Linear(*sizes) for sizes in pairwise([1, 40, 40, 1])]
    weights = [weight for layer in layers for weight in layer.parameters()]
    clip = ds.nn.ClipGradByGlobalNorm(10.0)
    adam = ds.optimizer.Adam(2e-3, parameters=weights, grad_clip=clip)
    for _ in (bar := trange(steps, desc="MAML" if inner_steps else "joint")):
        loss = loss_after_adapting(weights, *tasks(rng), inner_steps)
        loss.backward()
        adam.step()
        adam.clear_grad()
        bar.set_postfix(loss=loss.item(), refresh=False)
    return weights


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=10_000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--output", type=Path, default=Path("output"))
    args = parser.parse_args()
    args.output.mkdir(parents=True, exist_ok=True)

    ds.seed(args.seed)
    rng = np.random.default_rng(args.seed)
    starts = {"MAML": train(rng, args.steps, INNER_STEPS), "joint": train(rng, args.steps, 0)}
    new_tasks = [tasks(rng) for _ in range(100)]
    grid = np.linspace(-5, 5, 200)
    (x,), (y,) = sinusoids(rng, np.r_[rng.uniform(-5, 5, SHOTS), grid].reshape(1, -1, 1))
    for name, weights in starts.items():
        errors = [loss_after_adapting(weights, *each, INNER_STEPS).item() for each in new_tasks]
        print(f"{name} error after {INNER_STEPS} steps: {np.mean(errors):.3f}")
        adapted = adapt(weights, x[:SHOTS], y[:SHOTS], INNER_STEPS)
        plt.plot(grid, predict(adapted, x[SHOTS:]).numpy(), label=name)
    plt.plot(grid, y[SHOTS:].numpy(), "k:", label="the new task")
    plt.plot(x[:SHOTS].numpy(), y[:SHOTS].numpy(), "ko", label="what they saw of it")
    plt.legend()
    plt.savefig(args.output / "maml.png")


if __name__ == "__main__":
    main()
