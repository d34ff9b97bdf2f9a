"""Learn Lennard-Jones forces on molecules of 3 to 12 atoms, then run dynamics on 27 from a file.

Every batch has its own numbers of atoms and of pairs, with no padding, and one program serves all.
The network gives an energy and `grad` gives the forces, in the saved file and in ONNX too.
"""

import argparse
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import onnxruntime
from tqdm import trange

import dy2stat as ds
from dy2stat import nn

TIME_STEP = 0.002


class ForceField(nn.Layer):
    """Takes each atom's position and molecule number. Gives the energy and the forces."""

    def __init__(self):
        super().__init__()
        self.pair_energy = nn.Sequential(
            nn.Linear(2, 32), nn.Silu(), nn.Linear(32, 32), nn.Silu(), nn.Linear(32, 1)
        )

    def forward(self, positions, molecule):
        positions.stop_gradient = False
        first, second = ds.nonzero(ds.triu(molecule[:, None] == molecule, 1), as_tuple=True)
        nearness = 1 / ((positions[first] - positions[second]) ** 2).sum(-1, keepdim=True)
        energy = (self.pair_energy(ds.concat([nearness, nearness**2], -1)) * nearness**2).sum()
        return energy, -ds.grad(energy, positions, create_graph=True)[0]


def molecules(rng, counts, box, jitter):
    """Atoms near their resting distance, on that many of the sites of a box for each molecule."""
    lattice = 1.15 * np.indices(box).reshape(3, -1).T
    sites = np.concatenate([rng.permutation(lattice)[:count] for count in counts])
    positions = sites + rng.uniform(-jitter, jitter, sites.shape)
    return positions.astype("float32"), np.repeat(np.arange(len(counts)), counts)


def lennard_jones_forces(positions, molecule):
    first, second = np.nonzero((molecule[:, None] == molecule) & ~np.eye(len(molecule), dtype=bool))
    offsets, forces = positions[first] - positions[second], np.zeros_like(positions)
    squares = (offsets**2).sum(-1, keepdims=True)
    np.add.at(forces, first, 24 * (2 / squares**7 - 1 / squares**4) * offsets)
    return forces


def train(model, rng, steps):
    rate = ds.optimizer.lr.CosineAnnealingDecay(1e-2, steps)
    adam = ds.optimizer.Adam(rate, parameters=model.parameters())

    @ds.jit.to_static
    def step(positions, molecule, forces):
        loss = nn.functional.l1_loss(model(positions, molecule)[1], forces)
        loss.backward()
        adam.step()
        adam.clear_grad()
        return loss.detach()

    for _ in (bar := trange(steps, desc="fitting")):
        batch = molecules(rng, rng.integers(3, 13, 32), box=(3, 2, 2), jitter=0.12)
        loss = step(*map(ds.to_tensor, (*batch, lennard_jones_forces(*batch))))
        rate.step()
        bar.set_postfix(loss=loss.item(), refresh=False)


@ds.no_grad()
def simulate(model, positions, molecule, steps):
    """Velocity Verlet from rest. Returns the potential and kinetic energy after each step."""
    velocities, (_, forces), energies = ds.zeros_like(positions), model(positions, molecule), []
    for _ in trange(steps, desc="dynamics"):
        velocities = velocities + TIME_STEP / 2 * forces
        positions = positions + TIME_STEP * velocities
        potential, forces = model(positions, molecule)
        velocities = velocities + TIME_STEP / 2 * forces
        energies.append([potential.item(), 0.5 * (velocities**2).sum().item()])
    return np.array(energies).T


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=5000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--output", type=Path, default=Path("output"))
    args = parser.parse_args()

    ds.seed(args.seed)
    rng, model, prefix = np.random.default_rng(args.seed), ForceField(), args.output / "force_field"
    train(model, rng, args.steps)
    specs = [
        ds.static.InputSpec(["atoms", 3], "float32", "positions"),
        ds.static.InputSpec(["atoms"], "int64", "molecule"),
    ]
    ds.jit.save(model, prefix, input_spec=specs)
    ds.onnx.export(model, prefix, input_spec=specs)

    loaded, held_out = ds.jit.load(prefix), molecules(rng, [27] * 50, (3, 3, 3), jitter=0.12)
    found, exact = loaded(*map(ds.to_tensor, held_out))[1].numpy(), lennard_jones_forces(*held_out)
    print(f"held-out force error: {np.linalg.norm(found - exact) / np.linalg.norm(exact):.2%}")
    feed = dict(zip(("positions", "molecule"), held_out))
    _, exported = onnxruntime.InferenceSession(f"{prefix}.onnx").run(None, feed)
    print(f"onnxruntime differs by: {np.abs(exported - found).max() / np.abs(found).max():.1e}")

    start = map(ds.to_tensor, molecules(rng, [27], (3, 3, 3), jitter=0.03))
    potential, kinetic = simulate(loaded, *start, args.steps)
    total = potential + kinetic
    print(f"energy drift: {np.ptp(total) / abs(total[0]):.1e} of the total")
    for label, energy in {"potential": potential, "kinetic": kinetic, "total": total}.items():
        plt.plot(TIME_STEP * np.arange(args.steps), energy - energy[0], label=label)
    plt.gca().set(xlabel="time", ylabel="change in energy")
    plt.legend()
    plt.savefig(f"{prefix}.png")


if __name__ == "__main__":
    main()
