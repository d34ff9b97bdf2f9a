"""The calculator: from `Atoms` to a model's inputs, and from its outputs to ASE's properties."""

import inspect
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from ase import Atoms
from ase.calculators import calculator
from ase.stress import full_3x3_to_voigt_6_stress
from numpy.typing import ArrayLike

import dy2stat as ds
from dy2stat.ase._neighbours import NeighbourList, Pairs
from dy2stat.program.file.nest import leaves
from dy2stat.program.types import Array, DType

Source = str | Callable[[Atoms], ArrayLike]
Model = Callable[..., Any]

_OF_ATOMS: dict[str, Callable[[Atoms], Array]] = {
    "positions": lambda atoms: atoms.positions,
    "numbers": lambda atoms: atoms.numbers,
    "masses": Atoms.get_masses,
    "cell": lambda atoms: atoms.cell.array,
    "pbc": lambda atoms: atoms.pbc,
}
_OF_PAIRS: dict[str, Callable[[Pairs], Array]] = {
    "first": lambda pairs: pairs.first,
    "second": lambda pairs: pairs.second,
    "edge_index": lambda pairs: np.stack(pairs[:2]),
    "shifts": lambda pairs: pairs.shifts,
}
_STRAINED = ("positions", "shifts", "cell")  # rows of vectors, which a strain of the box moves


class Calculator(calculator.Calculator):
    """Energy, forces and stress from a layer, a function or the path of a saved model.

    An argument gets what its name says: `positions`, `numbers`, `masses`, `cell`, `pbc`, or for
    the pairs within `cutoff`, `first`, `second`, `edge_index` or `shifts`. `inputs` maps any other
    name to one of those, or to a function of the atoms. The model returns the energy, a tuple of
    energy, forces and stress, or a dict of them. What it leaves out comes from the energy's
    gradient. `dtype` is that of float inputs, by default the parameters'.
    """

    implemented_properties = ["energy", "free_energy", "energies", "forces", "stress"]  # noqa: RUF012

    def __init__(
        self,
        model: Model | str | os.PathLike[str],
        cutoff: float | None = None,
        inputs: Mapping[str, Source] | None = None,
        dtype: str | None = None,
        **settings: Any,
    ) -> None:
        super().__init__(**settings)
        self.model = ds.jit.load(model) if isinstance(model, str | os.PathLike) else model
        self._dtypes = _input_dtypes(self.model, inputs or {})
        self._sources = _sources(list(self._dtypes), inputs or {})
        layer = self.model if isinstance(self.model, ds.nn.Layer) else ds.nn.Layer()
        floats = [dtype, *(x.dtype for x in layer.parameters()), ds.get_default_dtype()]
        self._float = np.dtype(next(each for each in floats if each is not None))
        paired = [name for name, source in self._sources.items() if source in _OF_PAIRS]
        if paired and not (cutoff is not None and 0 < cutoff < np.inf):
            raise ValueError(f"the input `{paired[0]}` needs a positive cutoff, not {cutoff}")
        self._neighbours = NeighbourList(cutoff) if paired and cutoff else None
        self._compiled = ds.jit.to_static(self._evaluate)

    def calculate(
        self,
        atoms: Atoms | None = None,
        properties: Sequence[str] = ("energy",),
        system_changes: Sequence[str] = calculator.all_changes,
    ) -> None:
        super().calculate(atoms, properties, system_changes)
        assert self.atoms is not None
        volume = self.atoms.cell.volume
        wants_stress = "stress" in properties and volume > 0
        with ds.enable_grad():
            found = self._compiled(self._tensors(self.atoms), wants_stress)
        results: dict[str, Any] = {name: x.numpy().astype(float) for name, x in found.items()}
        energies, count = results["energy"], len(self.atoms)
        if energies.size == count:
            results.setdefault("energies", energies.reshape(count))
        results["energy"] = results["free_energy"] = float(energies.sum())
        if results["forces"].shape != (count, 3):
            shape = list(results["forces"].shape)
            raise ValueError(f"the model's forces on {count} atoms have the shape {shape}")
        if "virial" in results:
            results["stress"] = results.pop("virial") / volume
        if "stress" in results and results["stress"].size == 9:
            results["stress"] = full_3x3_to_voigt_6_stress(results["stress"].reshape(3, 3))
        self.results = results

    def _tensors(self, atoms: Atoms) -> dict[str, ds.Tensor]:
        pairs, tensors = self._neighbours and self._neighbours.pairs(atoms), {}
        for name, source in self._sources.items():
            if callable(source):
                array = np.asarray(source(atoms))
            elif pairs and source in _OF_PAIRS:
                array = _OF_PAIRS[source](pairs)
            else:
                array = _OF_ATOMS[source](atoms)
            dtype = self._dtypes[name]
            if dtype is None:
                dtype = self._float if array.dtype.kind == "f" else array.dtype
            tensors[name] = ds.to_tensor(array, dtype, stop_gradient=source not in _STRAINED)
        return tensors

    def _evaluate(self, tensors: dict[str, ds.Tensor], wants_stress: bool) -> dict[str, ds.Tensor]:
        found = _named(self.model(**tensors))
        needs_virial = wants_stress and "stress" not in found
        if needs_virial or "forces" not in found:
            wanted = _STRAINED if needs_virial else ("positions",)
            moved = {name: x for name, x in tensors.items() if self._sources[name] in wanted}
            slopes = ds.grad(found["energy"].sum(), list(moved.values()), allow_unused=True)
            forces, virial = [], []
            for (name, x), slope in zip(moved.items(), slopes):
                slope = ds.zeros_like(x) if slope is None else slope
                forces += [-slope] if self._sources[name] == "positions" else []
                virial += [x.T @ slope] if needs_virial else []
            found.setdefault("forces", ds.add_n(forces))
            found |= {"virial": ds.add_n(virial)} if needs_virial else {}
        return {name: tensor.detach() for name, tensor in found.items()}


def _input_dtypes(model: Model, given: Mapping[str, Source]) -> dict[str, DType | None]:
    """The arguments to fill, each with the dtype that it was saved with, if it was."""
    if isinstance(model, ds.jit.TranslatedLayer):
        nest, values = model._saved.model.inputs, model.program().inputs
        found = [(path, position) for path, tag, position in leaves(nest) if tag != "constant"]
        for path, _ in found:
            if len(path) > 1:
                raise TypeError(f"the model's argument `{path[0]}` is a nest, and must be a tensor")
        return {path[0]: values[position].dtype for path, position in found}
    function = model.forward if isinstance(model, ds.nn.Layer) else model
    parameters = inspect.signature(function).parameters.values()
    known = {*_OF_ATOMS, *_OF_PAIRS, *given}
    named = (p for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD))
    return {p.name: None for p in named if p.default is p.empty or p.name in known}


def _sources(names: Sequence[str], given: Mapping[str, Source]) -> dict[str, Source]:
    """The first argument holds the positions, if its name says nothing and no other does."""
    known = [*_OF_ATOMS, *_OF_PAIRS]
    if extra := given.keys() - names:
        raise ValueError(f"the model has no argument `{min(extra)}`, only {', '.join(names)}")
    sources = {name: given.get(name, name) for name in names}
    if "positions" not in sources.values():
        if not names or names[0] in (*known, *given):
            raise ValueError("no argument of the model takes the positions")
        sources[names[0]] = "positions"
    for name, source in sources.items():
        if not callable(source) and source not in known:
            raise ValueError(
                f"nothing is known as `{source}`: pass inputs={{{name!r}: ...}} with a function of "
                f"the atoms, or one of {', '.join(known)}"
            )
    return sources


def _named(result: object) -> dict[str, ds.Tensor]:
    if not isinstance(result, Mapping):
        parts = result if isinstance(result, tuple | list) else [result]
        result = dict(zip(("energy", "forces", "stress"), parts))
    found = {name: x for name, x in result.items() if isinstance(x, ds.Tensor)}
    if "energy" not in found and "energies" not in found:
        raise ValueError(f"the model must return a tensor as its energy, and gives {list(result)}")
    return found if "energy" in found else {"energy": found["energies"], **found}
