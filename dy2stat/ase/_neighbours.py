"""The pairs of atoms within a cutoff."""

from typing import NamedTuple

import numpy as np
from ase import Atoms
from ase.neighborlist import neighbor_list

from dy2stat.program.types import Array

_SKIN = 0.1  # of the cutoff


class Pairs(NamedTuple):
    """The vector of a pair is `positions[second] - positions[first] + shifts`."""

    first: Array
    second: Array
    shifts: Array


class NeighbourList:
    """Searches a little past the cutoff, and again only once an atom may have crossed that skin."""

    def __init__(self, cutoff: float) -> None:
        self.cutoff = cutoff
        self._searched: Atoms | None = None

    def pairs(self, atoms: Atoms) -> Pairs:
        """Each pair comes in both directions."""
        if self._is_stale(atoms):
            first, second, cells = neighbor_list("ijS", atoms, self.cutoff * (1 + _SKIN))
            self._searched = atoms.copy()
            self._candidates = Pairs(first, second, cells @ atoms.cell.array)
        first, second, shifts = self._candidates
        vectors = atoms.positions[second] - atoms.positions[first] + shifts
        is_near = np.linalg.norm(vectors, axis=1) < self.cutoff
        return Pairs(first[is_near], second[is_near], shifts[is_near])

    def _is_stale(self, atoms: Atoms) -> bool:
        old = self._searched
        if old is None or len(old) != len(atoms):
            return True
        moves = np.linalg.norm(atoms.positions - old.positions, axis=1)
        is_same_box = np.array_equal(old.cell, atoms.cell) and np.array_equal(old.pbc, atoms.pbc)
        return not is_same_box or bool((moves > self.cutoff * _SKIN / 2).any())
