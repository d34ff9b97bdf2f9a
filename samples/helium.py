"""Find the ground-state energy of helium by variational Monte Carlo.

Every function here is written for one pair of electrons, and `vmap` runs it for thousands. The
wave function is a small network times the factors that give it the right cusps. Units are atomic.
"""

import argparse
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from tqdm import trange

import dy2stat as ds
from dy2stat import nn
from dy2stat.func import grad, hessian, vmap

EXACT = -2.903724  # Pekeris, Physical Review 112 (1958)
WALKERS, MOVES, STRIDE = 2048, 8, 0.35


def distances(electrons):
    """Of each electron from the nucleus, and between the two."""
    first, second = electrons
    return ds.stack([first, second, first - second]).square().sum(1).sqrt()


class LogWaveFunction(nn.Layer):
    def __init__(self):
        super().__init__()
        self.net = nn.Sequential(
            nn.Linear(3, 16), nn.Tanh(), nn.Linear(16, 16), nn.Tanh(), nn.Linear(16, 1)
        )
        self.net[-1].weight.set_value(ds.zeros([16, 1]))

    def forward(self, electrons):
        r = distances(electrons)
        cusps = -2 * (r[0] + r[1]) + r[2] / (2 + r[2])
        features = r * r / (1 + r)  # These are flat at 0, so they leave the cusps alone.
        return cusps + self.net(features)[0] + self.net(features[[1, 0, 2]])[0]


def local_energy(log_psi, electrons):
    laplacian = hessian(log_psi)(electrons).reshape([6, 6]).trace()
    kinetic = -(laplacian + grad(log_psi)(electrons).square().sum()) / 2
    r = distances(electrons)
    return kinetic - 2 / r[0] - 2 / r[1] + 1 / r[2]


def walk(log_psi, electrons):
    """Metropolis moves, which leave the electrons distributed as the wave function's square."""
    height = log_psi(electrons)
    for _ in range(MOVES):
        proposal = electrons + STRIDE * ds.randn([2, 3])
        proposed_height = log_psi(proposal)
        if ds.rand([]).log() < 2 * (proposed_height - height):
            electrons, height = proposal, proposed_height
    return electrons


@ds.jit.to_static(full_graph=True)
@ds.no_grad()
def measure(log_psi, walkers):
    walkers = vmap(walk, (None, 0), randomness="different")(log_psi, walkers)
    return walkers, vmap(local_energy, (None, 0))(log_psi, walkers)


@ds.jit.to_static(full_graph=True)
def improve(log_psi, optimizer, walkers, energies):
    """The gradient of the energy is the covariance of the local energy with that of `log_psi`."""
    excess = (energies - energies.mean()).clip(-1, 1)
    (2 * (excess - excess.mean()) * vmap(log_psi)(walkers)).mean().backward()
    optimizer.step()
    optimizer.clear_grad()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=1000, help="of training, and of measuring")
    parser.add_argument("--output", type=Path, default=Path("output"))
    args = parser.parse_args()
    args.output.mkdir(parents=True, exist_ok=True)
    ds.seed(0)

    log_psi, walkers, history = LogWaveFunction(), ds.randn([WALKERS, 2, 3]), []
    schedule = ds.optimizer.lr.CosineAnnealingDecay(0.01, args.steps)
    optimizer = ds.optimizer.Adam(schedule, parameters=log_psi.parameters())
    for _ in range(30):
        walkers, _ = measure(log_psi, walkers)
    for _ in trange(args.steps):
        walkers, energies = measure(log_psi, walkers)
        improve(log_psi, optimizer, walkers, energies)
        schedule.step()
        history.append(energies.mean().item())

    by_walker = np.zeros(WALKERS)  # Walkers are independent, though each one's steps are not.
    for _ in trange(args.steps):
        walkers, energies = measure(log_psi, walkers)
        by_walker += energies.numpy() / args.steps
    print(f"energy in hartree: {by_walker.mean():.5f}")
    print(f"its standard error: {by_walker.std() / WALKERS**0.5:.5f}")
    print(f"above the exact energy by: {by_walker.mean() - EXACT:.5f}")

    plt.plot(history, label="mean local energy")
    plt.axhline(EXACT, color="k", label="exact")
    plt.gca().set(xlabel="step", ylabel="hartree", ylim=(-2.93, -2.82))
    plt.legend()
    plt.savefig(args.output / "helium.png")


if __name__ == "__main__":
    main()
