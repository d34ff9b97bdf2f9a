"""Train a force field, compile it to an object file, and run a liquid from dynamics_in_c.c.

The C program keeps the neighbour list, whose length changes as the atoms move. It needs `cc`.
"""

import argparse
import subprocess
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from tqdm import trange

import dy2stat as ds
from dy2stat import nn
from dy2stat.static import InputSpec

CUTOFF = 2.5  # as in the C program


class ForceField(nn.Layer):
    """Takes each pair in both directions, with the shift that brings its second atom near."""

    def __init__(self):
        super().__init__()
        self.pair_energy = nn.Sequential(
            nn.Linear(2, 32), nn.Silu(), nn.Linear(32, 32), nn.Silu(), nn.Linear(32, 1)
        )

    def forward(self, positions, first, second, shifts):
        positions.stop_gradient = False
        squares = ((positions[second] - positions[first] + shifts) ** 2).sum(-1, keepdim=True)
        nearness = 1 / squares
        # Energy and force fade to 0 at the cutoff, so a pair may join or leave the list unnoticed.
        fading = nn.functional.relu(nearness - 1 / CUTOFF**2) ** 2
        energy = (self.pair_energy(ds.concat([nearness, nearness**2], -1)) * fading).sum()
        return {"energy": energy, "forces": -ds.grad(energy, positions, create_graph=True)[0]}


def example(rng):
    """A shaken periodic lattice as the model's inputs, and its Lennard-Jones forces."""
    spacing = rng.uniform(1.1, 1.2)
    positions = spacing * np.indices((5, 5, 5)).reshape(3, -1).T + rng.uniform(
        -0.12, 0.12, (125, 3)
    )
    gaps = positions - positions[:, None]
    shifts = -5 * spacing * np.round(gaps / (5 * spacing))
    squares = ((gaps + shifts) ** 2).sum(-1)
    pairs = first, second = np.nonzero((squares > 0) & (squares < CUTOFF**2))
    pulls, forces = 24 * (1 / squares[pairs] ** 4 - 2 / squares[pairs] ** 7), 0 * positions
    np.add.at(forces, first, pulls[:, None] * (gaps + shifts)[pairs])
    floats = [ds.to_tensor(x, "float32") for x in (positions, shifts[pairs], forces)]
    return [floats[0], ds.to_tensor(first), ds.to_tensor(second), floats[1]], floats[2]


def train(model, rng, steps, specs):
    rate = ds.optimizer.lr.CosineAnnealingDecay(1e-2, steps)
    adam = ds.optimizer.Adam(rate, parameters=model.parameters())

    @ds.jit.to_static(input_spec=[specs, specs[0]])
    def step(inputs, forces):
        loss = nn.functional.l1_loss(model(*inputs)["forces"], forces)
        loss.backward()
        adam.step()
        adam.clear_grad()
        return loss.detach()

    for _ in (bar := trange(steps, desc="fitting")):
        bar.set_postfix(loss=step(*example(rng)).item(), refresh=False)
        rate.step()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=3000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--output", type=Path, default=Path("output"))
    args = parser.parse_args()

    ds.seed(args.seed)
    rng, model = np.random.default_rng(args.seed), ForceField()
    specs = [InputSpec(["atoms", 3]), *[InputSpec(["pairs"], "int64")] * 2, InputSpec(["pairs", 3])]
    train(model, rng, args.steps, specs)
    inputs, exact = example(rng)
    error = (model(*inputs)["forces"] - exact).norm() / exact.norm()
    print(f"held-out force error: {error.item():.2%}")

    # The same as jit.save, and then `dy2stat compile`.
    _, potential, *_ = ds.jit.compile_library(model, args.output / "potential", specs)
    source, program = Path(__file__).with_suffix(".c"), args.output.resolve() / "dynamics_in_c"
    link = ["cc", "-O2", f"-I{args.output}", source, potential, "-lm", "-lpthread", "-o", program]
    subprocess.run(link, check=True)
    log = subprocess.check_output([program, str(args.steps)], text=True)

    time, potential, kinetic, pairs = np.loadtxt(log.splitlines()).T
    total = potential + kinetic
    print(f"fewest pairs: {pairs.min():.0f}\nmost pairs: {pairs.max():.0f}")
    print(f"energy drift: {np.ptp(total) / kinetic.mean():.1e} of the kinetic energy")
    for label, energy in {"potential": potential, "kinetic": kinetic, "total": total}.items():
        plt.plot(time, energy - energy[0], label=label)
    plt.gca().set(xlabel="time", ylabel="change in energy")
    plt.legend()
    plt.savefig(program.with_suffix(".png"))


if __name__ == "__main__":
    main()
