"""The calculator, against ASE's own Lennard-Jones potential."""

import numpy as np
import pytest
from ase import Atoms
from ase.build import bulk
from ase.calculators.calculator import PropertyNotImplementedError
from ase.calculators.lj import LennardJones
from ase.md.verlet import VelocityVerlet
from ase.optimize import BFGS

import dy2stat as ds
from dy2stat.ase import Calculator
from dy2stat.static import InputSpec

CUTOFF = 2.5


def pair_energy(squares):
    return 4 * (squares**-6 - squares**-3)


def per_atom(positions, first, second, shifts):
    squares = ((positions[second] - positions[first] + shifts) ** 2).sum(1)
    halves = (pair_energy(squares) - pair_energy(CUTOFF**2)) / 2
    return ds.index_add(ds.zeros_like(positions[:, 0]), first, 0, halves)


def test_a_saved_model_gives_energies_forces_and_stress_through_dynamics(tmp_path):
    indices = [InputSpec(["pairs"], "int64")] * 2
    specs = [InputSpec(["atoms", 3], "float64"), *indices, InputSpec(["pairs", 3], "float64")]
    ds.jit.save(per_atom, tmp_path / "lj", specs)
    atoms = bulk("Ar", "fcc", a=1.6).repeat(2)
    atoms.rattle(0.05, seed=0)
    atoms.set_velocities(np.random.default_rng(0).normal(0, 0.2, (8, 3)))
    atoms.calc = Calculator(tmp_path / "lj", CUTOFF)
    for change in (lambda: VelocityVerlet(atoms, 0.03).run(40), atoms.wrap, atoms.pop):
        change()
        for scale in (1, 0.9):
            atoms.set_cell(atoms.cell * scale, scale_atoms=True)
            for name in ("stress", "energy", "energies", "forces"):
                expected = LennardJones(rc=CUTOFF).get_property(name, atoms)
                np.testing.assert_allclose(atoms.calc.get_property(name, atoms), expected, 0, 1e-8)


class Spring(ds.nn.Layer):
    def __init__(self):
        super().__init__()
        self.stiffness = ds.nn.Parameter(ds.ones([], "float64"))

    def forward(self, x, length, power=2):
        energy = self.stiffness * (ds.linalg.norm(x[0] - x[1]) - length) ** power
        return {"forces": -ds.grad(energy, x, create_graph=True)[0], "energy": energy}


def test_a_layer_with_its_own_forces_and_inputs_relaxes_a_molecule():
    atoms = Atoms("H2", [[0, 0, 0], [1, 0.5, 0]], info={"bond": 0.74})
    atoms.calc = Calculator(Spring(), inputs={"length": lambda atoms: atoms.info["bond"]})
    with ds.no_grad():
        BFGS(atoms, logfile=None).run(fmax=1e-7)
    assert atoms.get_distance(0, 1) == pytest.approx(0.74)
    with pytest.raises(PropertyNotImplementedError):
        atoms.get_stress()  # it has no cell


@pytest.mark.parametrize(
    ("model", "inputs", "message"),
    [
        (per_atom, {}, "`first` needs a positive cutoff"),
        (Spring.forward, {"lenght": "masses"}, "no argument `lenght`"),
        (lambda x, charges: x, {}, "nothing is known as `charges`: pass inputs={'charges'"),
        (lambda numbers: numbers, {}, "no argument of the model takes the positions"),
    ],
)
def test_a_model_that_does_not_fit_is_refused(model, inputs, message):
    with pytest.raises(ValueError, match=message):
        Calculator(model, inputs=inputs)
