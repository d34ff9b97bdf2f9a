"""XLA's shapes are fixed, so an axis whose size data decides is padded to a capacity."""

import functools
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from dy2stat.program.types import INT64, DType

Traced = Any  # an array while JAX traces: a tracer, or a numpy constant


class Extent(NamedTuple):
    """An axis: its size, which is an int or an int64 scalar, and the room that it has."""

    size: int | Traced
    capacity: int

    @classmethod
    def fixed(cls, size: int) -> "Extent":
        return cls(size, size)

    @property
    def is_fixed(self) -> bool:
        return type(self.size) is int

    @property
    def is_one(self) -> bool:
        return self.is_fixed and self.size == 1


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Padded:
    """The elements at the start of each axis are live. The padding may hold anything."""

    array: Traced
    lengths: tuple[Traced | None, ...]  # None where the axis has no padding
    # For sizes: the capacity of the axes that they were computed from, which is a good guess for
    # an axis that is made from them. 0 if there is none.
    hint: int = field(default=0, metadata={"static": True})

    @classmethod
    def of(cls, array: Traced, extents: Iterable[Extent] | None = None) -> "Padded":
        if extents is None:
            return cls(array, (None,) * array.ndim)
        return cls(array, tuple(None if axis.is_fixed else axis.size for axis in extents))

    @property
    def dtype(self) -> DType:
        return np.dtype(self.array.dtype)

    @property
    def ndim(self) -> int:
        return len(self.lengths)

    @property
    def extents(self) -> tuple[Extent, ...]:
        pairs = zip(self.lengths, self.array.shape)
        return tuple(Extent(room if size is None else size, room) for size, room in pairs)

    def holding(self, array: Traced) -> "Padded":
        """Other elements in the same shape."""
        return Padded(array, self.lengths)

    def fitted(self, extents: Sequence[Extent]) -> "Padded":
        """The same elements in other room. The caller knows that the sizes agree."""
        return replace(Padded.of(resized(self.array, capacities(extents)), extents), hint=self.hint)

    def filled(self, value: float, axes: Iterable[int] | None = None) -> Traced:
        """The array with `value` for the padding of these axes, or of all."""
        masks = [
            positions(self.array.shape, axis) < length
            for axis in (range(self.ndim) if axes is None else axes)
            if (length := self.lengths[axis]) is not None
        ]
        if not masks:
            return self.array
        filler = np.asarray(value, self.dtype)
        return jnp.where(functools.reduce(lax.bitwise_and, masks), self.array, filler)


def capacities(extents: Iterable[Extent]) -> tuple[int, ...]:
    return tuple(axis.capacity for axis in extents)


def element_count(extents: Iterable[Extent]) -> Traced:
    return math.prod(axis.size for axis in extents)


def positions(shape: Sequence[int], axis: int) -> Traced:
    """Each element's position along `axis`."""
    return lax.broadcasted_iota(INT64, tuple(shape), axis)


def flat_positions(extents: Sequence[Extent]) -> Traced:
    """Each live element's position among the live elements, in row-major order."""
    shape = capacities(extents)
    if all(axis.is_fixed for axis in extents[1:]):
        return lax.iota(INT64, math.prod(shape)).reshape(shape)
    flat = positions(shape, 0)
    for axis in range(1, len(shape)):
        flat = flat * extents[axis].size + positions(shape, axis)
    return flat


def resized(array: Traced, shape: Sequence[int]) -> Traced:
    """Cut or padded with zeros at the end of each axis."""
    if array.shape == tuple(shape):
        return array
    edges = [(0, new - old, 0) for new, old in zip(shape, array.shape, strict=True)]
    return lax.pad(array, np.zeros((), array.dtype), edges)


def with_rank(array: Traced, rank: int) -> Traced:
    """With leading axes of size 1, as broadcasting aligns it."""
    return lax.expand_dims(array, range(rank - array.ndim)) if array.ndim < rank else array


def taken(array: Traced, index: Traced, axis: int) -> Traced:
    """`take`, with anything at all for an index that is out of range."""
    if not array.shape[axis]:
        array = resized(array, [1 if i == axis else n for i, n in enumerate(array.shape)])
    if not index.ndim:
        return lax.dynamic_index_in_dim(array, index, axis, False, allow_negative_indices=False)
    return jnp.take(array, index, axis, mode="clip")
