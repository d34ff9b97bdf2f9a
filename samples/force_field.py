"""Learn Lennard-Jones forces on 8 atoms, then run dynamics on 27 from the saved file.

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
    """Takes positions [clusters, atoms, 3]; gives each cluster's energy and each atom's force."""

    def __init__(self):
        super().__init__()
        self.pair_energy = nn.Sequential(
            nn.Linear(2, 32), nn.Silu(), nn.Linear(32, 32), nn.Silu(), nn.Linear(32, 1)
        )

    def forward(self, positions):
        positions.stop_gradient = False
        offsets = positions.unsqueeze(1) - positions.unsqueeze(2)
        itself = ds.eye(positions.shape[1])
        nearness = (1 / ((offsets**2).sum(-1) + itself)).unsqueeze(-1)
        pairs = self.pair_energy(ds.concat([nearness, nearness**2], -1)) * nearness**2
        energy = 0.5 * (pairs.squeeze(-1) * (1 - itself)).sum([1, 2])
        return energy, -ds.grad(energy, positions, create_graph=True)[0]


def clusters(rng, count, side, jitter):
    """Cubes of atoms near their resting distance."""
    lattice = 1.15 * np.indices([side] * 3).reshape(3, -1).T
    return (lattice + rng.uniform(-jitter, jitter, (count, *lattice.shape))).astype("float32")


def lennard_jones_forces(positions):
    offsets = positions[:, :, None] - positions[:, None]
    squares = (offsets**2).sum(-1, keepdims=True) + np.eye(positions.shape[1])[..., None]
    return (24 * (2 / squares**7 - 1 / squares**4) * offsets).sum(2).astype("float32")


def train(model, rng, steps):
    rate = ds.optimizer.lr.CosineAnnealingDecay(1e-2, steps)
    adam = ds.optimizer.Adam(rate, parameters=model.parameters())

    @ds.jit.to_static
    def step(positions, forces):
        loss = nn.functional.l1_loss(model(positions)[1], forces)
        loss.backward()
        adam.step()
        adam.clear_grad()
        return loss.detach()

    for _ in (bar := trange(steps, desc="fitting")):
        positions = clusters(rng, 32, side=2, jitter=0.12)
        loss = step(ds.to_tensor(positions), ds.to_tensor(lennard_jones_forces(positions)))
        rate.step()
        bar.set_postfix(loss=loss.item(), refresh=False)


@ds.no_grad()
def simulate(model, positions, steps):
    """Velocity Verlet from rest. Returns the potential and kinetic energy after each step."""
    velocities, (_, forces), energies = ds.zeros_like(positions), model(positions), []
    for _ in trange(steps, desc="dynamics"):
        velocities = velocities + TIME_STEP / 2 * forces
        positions = positions + TIME_STEP * velocities
        potential, forces = model(positions)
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
    specs = [ds.static.InputSpec([None, None, 3], "float32", "positions")]
    ds.jit.save(model, prefix, input_spec=specs)
    ds.onnx.export(model, prefix, input_spec=specs)

    loaded, held_out = ds.jit.load(prefix), clusters(rng, 50, side=3, jitter=0.12)
    found, exact = loaded(ds.to_tensor(held_out))[1].numpy(), lennard_jones_forces(held_out)
    print(f"held-out force error: {np.linalg.norm(found - exact) / np.linalg.norm(exact):.2%}")
    _, exported = onnxruntime.InferenceSession(f"{prefix}.onnx").run(None, {"positions": held_out})
    print(f"onnxruntime differs by: {np.abs(exported - found).max() / np.abs(found).max():.1e}")

    start = ds.to_tensor(clusters(rng, 1, side=3, jitter=0.03))
    potential, kinetic = simulate(loaded, start, args.steps)
    total = potential + kinetic
    print(f"energy drift: {np.ptp(total) / abs(total[0]):.1e} of the total")
    for label, energy in {"potential": potential, "kinetic": kinetic, "total": total}.items():
        plt.plot(TIME_STEP * np.arange(args.steps), energy - energy[0], label=label)
    plt.gca().set(xlabel="time", ylabel="change in energy")
    plt.legend()
    plt.savefig(f"{prefix}.png")


if __name__ == "__main__":
    main()
