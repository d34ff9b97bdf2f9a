"""Recover the four rates of the Lotka-Volterra equations, by training through an adaptive solver.

How many steps the solver takes, and which it rejects, depends on the rates being learnt.
"""

import argparse
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from scipy.integrate import solve_ivp
from tqdm import trange

import dy2stat as ds

TRUE_RATES = np.array([1.5, 1.0, 3.0, 1.0])
TIMES, TOLERANCE = np.linspace(0, 3, 31), 1e-6


def velocity(state, rates, stack=ds.stack):
    prey, predators = state
    return stack(
        [prey * (rates[0] - rates[1] * predators), predators * (rates[3] * prey - rates[2])]
    )


def bogacki_shampine(state, rates, step):
    """A third-order step, and an estimate of its error."""
    k1 = velocity(state, rates)
    k2 = velocity(state + step / 2 * k1, rates)
    k3 = velocity(state + step * 3 / 4 * k2, rates)
    following = state + step * (2 * k1 + 3 * k2 + 4 * k3) / 9
    error = step * (-5 * k1 + 6 * k2 + 8 * k3 - 9 * velocity(following, rates)) / 72
    return following, error.abs().max().detach()


@ds.jit.to_static(full_graph=True)
def solve(rates, state, times):
    time, step, rejected, path = times[0], times[1], 0, [state]
    while len(path) < len(times):
        left = times[len(path)] - time
        step = ds.minimum(step, left)
        following, error = bogacki_shampine(state, rates, step)
        if error > TOLERANCE:
            rejected += 1
        else:
            time, state = time + step, following
            if step == left:
                path.append(state)
        step = step * ds.clip(0.9 * (TOLERANCE / error) ** (1 / 3), 0.2, 5.0)
    return ds.stack(path), rejected


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=1500)
    parser.add_argument("--output", type=Path, default=Path("output"))
    args = parser.parse_args()
    args.output.mkdir(parents=True, exist_ok=True)

    observed = solve_ivp(
        lambda _, state: velocity(state, TRUE_RATES, np.stack),
        TIMES[[0, -1]],
        [1.0, 1.0],
        t_eval=TIMES,
        rtol=1e-10,
        atol=1e-10,
    ).y.T
    target, times = ds.to_tensor(observed), ds.to_tensor(TIMES)
    log_rates = ds.to_tensor(np.zeros(4), stop_gradient=False)
    adam = ds.optimizer.Adam(0.03, parameters=[log_rates])
    for _ in (bar := trange(args.steps)):
        path, rejected = solve(log_rates.exp(), target[0], times)
        loss = ((path.log() - target.log()) ** 2).mean()
        loss.backward()
        adam.step()
        adam.clear_grad()
        bar.set_postfix(loss=loss.item(), rejected=rejected, refresh=False)

    rates = log_rates.exp().numpy()
    print(f"rates {rates.round(4)}, true {TRUE_RATES}; the last solve rejected {rejected} steps")
    print(f"largest relative error: {np.abs(rates / TRUE_RATES - 1).max():.1e}")
    plt.plot(TIMES, path.numpy(), label=["prey", "predators"])
    plt.plot(TIMES, observed, "k.", label=["observed", None])
    plt.gca().set(xlabel="time", ylabel="population")
    plt.legend()
    plt.savefig(args.output / "adaptive_ode.png")


if __name__ == "__main__":
    main()
