"""Fit a linear regression with the No-U-Turn Sampler, and check it against the exact posterior.

The sampler is plain Python. One compiled call makes one draw: it doubles a trajectory until that
turns back on itself, taking a gradient at each step. The algorithm is Hoffman and Gelman's
(arXiv 1111.4246), with multinomial sampling, and with loops in place of recursion.
"""

import argparse
from pathlib import Path
from typing import NamedTuple

import matplotlib.pyplot as plt
import numpy as np
from scipy import stats
from tqdm import trange

import dy2stat as ds

ROWS, WEIGHTS = 40, 5
PRIOR_VARIANCE, PRIOR_SHAPE, PRIOR_SCALE = 25.0, 2.0, 1.0
MAX_DEPTH, DIVERGENCE, TARGET_ACCEPTANCE = 10, 1000.0, 0.8


def potential(position, x, y):
    """Minus the log posterior. The noise's variance is inverse-gamma, and scales the weights'."""
    weights, log_variance = position[:-1], position[-1]
    squares = ((y - x @ weights) ** 2).sum() + (weights**2).sum() / PRIOR_VARIANCE
    count = PRIOR_SHAPE + (ROWS + WEIGHTS) / 2
    return count * log_variance + (PRIOR_SCALE + squares / 2) * ds.exp(-log_variance)


def exact_marginals(x, y):
    """The prior is conjugate: each weight is Student's t, and the variance inverse-gamma."""
    covariance = np.linalg.inv(x.T @ x + np.eye(WEIGHTS) / PRIOR_VARIANCE)
    mean = covariance @ x.T @ y
    shape, scale = PRIOR_SHAPE + ROWS / 2, PRIOR_SCALE + (y @ y - y @ x @ mean) / 2
    widths = np.sqrt(scale / shape * np.diag(covariance))
    weights = [stats.t(2 * shape, centre, width) for centre, width in zip(mean, widths)]
    return [*weights, stats.invgamma(shape, scale=scale)]


class Point(NamedTuple):
    position: ds.Tensor
    momentum: ds.Tensor
    slope: ds.Tensor
    energy: ds.Tensor


def arrive(position, momentum, kick, data):
    """The point at a position, once the force there has acted for the time `kick`."""
    position = position.detach()
    position.stop_gradient = False
    height = potential(position, *data)
    (slope,) = ds.grad(height, position)
    momentum = momentum - kick * slope
    return Point(position.detach(), momentum, slope, height.detach() + (momentum**2).sum() / 2)


def leapfrog(point, step, data):
    momentum = point.momentum - step / 2 * point.slope
    return arrive(point.position + step * momentum, momentum, step / 2, data)


def turns_back(first, last, total):
    """Whether a stretch with these momenta at its ends, and this sum of them, makes a U-turn."""
    return ds.dot(first, total) <= 0 or ds.dot(last, total) <= 0


def by_chance(log_odds):
    return ds.log(ds.rand([], "float64")) < log_odds


def grow(edge, step, depth, energy, data):
    """Add a subtree of 2 ** depth steps at one edge, and choose one of its points by weight.

    It is invalid if it diverges, or if any of its own subtrees turns back. Row k of `firsts` and
    of `befores` holds the momentum and the sum so far where the open subtree of height k began.
    """
    chosen, total = edge.position, ds.zeros_like(edge.momentum)
    firsts, befores = (ds.zeros([MAX_DEPTH, *total.shape], "float64") for _ in range(2))
    log_weight, acceptance = ds.full([], -np.inf, "float64"), ds.zeros([], "float64")
    steps, is_valid = 0, True
    while is_valid and steps < 2**depth:
        edge = leapfrog(edge, step, data)
        gain = ds.nan_to_num(energy - edge.energy, nan=-np.inf)
        log_weight = ds.logaddexp(log_weight, gain)
        if by_chance(gain - log_weight):
            chosen = edge.position
        acceptance = acceptance + ds.exp(gain).clip(max=1)
        is_valid = bool(gain > -DIVERGENCE)
        following = total + edge.momentum
        for height in range(1, depth + 1):
            if steps % 2**height == 0:
                firsts[height], befores[height] = edge.momentum, total
            elif (steps + 1) % 2**height == 0 and turns_back(
                firsts[height], edge.momentum, following - befores[height]
            ):
                is_valid = False
        total, steps = following, steps + 1
    return edge, chosen, log_weight, total, is_valid, acceptance, steps


@ds.jit.to_static(full_graph=True)
def draw(position, step, data):
    """The next position, the mean chance of acceptance on the way, and the count of steps."""
    left = right = start = arrive(position, ds.randn(position.shape, "float64"), 0.0, data)
    total, log_weight = start.momentum, ds.zeros([], "float64")
    acceptance, steps, depth = ds.zeros([], "float64"), 0, 0
    while depth < MAX_DEPTH:
        goes_right = ds.rand([]) < 0.5
        edge, signed_step = (right, step) if goes_right else (left, -step)
        edge, chosen, added_weight, added_total, is_valid, accepted, taken = grow(
            edge, signed_step, depth, start.energy, data
        )
        acceptance, steps, depth = acceptance + accepted, steps + taken, depth + 1
        if not is_valid:
            break
        if by_chance(added_weight - log_weight):  # this favours the new half, to travel further
            position = chosen
        left, right = (left, edge) if goes_right else (edge, right)
        total, log_weight = total + added_total, ds.logaddexp(log_weight, added_weight)
        if turns_back(left.momentum, right.momentum, total):
            break
    return position, acceptance / steps, steps


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=40_000, help="draws, after the warm-up")
    parser.add_argument("--output", type=Path, default=Path("output"))
    args = parser.parse_args()
    args.output.mkdir(parents=True, exist_ok=True)
    ds.seed(0)

    rng = np.random.default_rng(0)
    x = rng.normal(size=(ROWS, WEIGHTS)) + 2 * rng.normal(size=(ROWS, 1))  # correlated columns
    y = x @ rng.normal(size=WEIGHTS) + rng.normal(0, 0.5, ROWS)
    data = ds.to_tensor(x), ds.to_tensor(y)

    position, log_step = ds.zeros([WEIGHTS + 1], "float64"), ds.full([], -3.0, "float64")
    for count in range(1, 1001):  # the warm-up finds the posterior, and a step size that suits it
        position, acceptance, _ = draw(position, log_step.exp(), data)
        log_step = log_step + (acceptance - TARGET_ACCEPTANCE) / count**0.7
    step, chain, gradients = log_step.exp(), [], 0
    for _ in trange(args.steps):
        position, _, steps = draw(position, step, data)
        chain.append(position.numpy())
        gradients += steps

    draws, marginals = np.array(chain).T, exact_marginals(x, y)
    draws[-1] = np.exp(draws[-1])
    pairs = list(zip(draws, marginals))
    shifts = [abs(values.mean() - exact.mean()) / exact.std() for values, exact in pairs]
    stretches = [abs(values.std() / exact.std() - 1) for values, exact in pairs]
    distances = [stats.kstest(values, exact.cdf).statistic for values, exact in pairs]
    print(f"step size {step.item():.3f}, with {gradients / args.steps:.1f} gradients a draw")
    print(f"largest error of a mean, in deviations: {max(shifts):.4f}")
    print(f"largest relative error of a deviation: {max(stretches):.4f}")
    print(f"largest Kolmogorov-Smirnov distance: {max(distances):.4f}")

    _, panels = plt.subplots(2, 3, figsize=(10, 5), layout="constrained")
    names = [*(f"weight {i}" for i in range(WEIGHTS)), "variance of the noise"]
    for panel, name, (values, exact) in zip(panels.flat, names, pairs):
        grid = np.linspace(*exact.interval(0.999), 200)
        panel.hist(values, 60, density=True, label="NUTS")
        panel.plot(grid, exact.pdf(grid), "k", label="exact")
        panel.set(xlabel=name, yticks=[])
    panels[0, 0].legend()
    plt.savefig(args.output / "nuts.png")


if __name__ == "__main__":
    main()
