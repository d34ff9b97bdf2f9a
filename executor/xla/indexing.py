"""Rules for the primitives that read or write at run-time positions."""

import jax.numpy as jnp
import numpy as np
from jax import lax

from dy2stat.executor.xla.lowering import Lowering, lowers, number
from dy2stat.executor.xla.padded import Padded, Traced, capacities, taken
from dy2stat.executor.xla.shapes import Sizes
from dy2stat.program import primitives as prim
from dy2stat.program.loops.in_place import add_at
from dy2stat.program.types import INT64, replace_axis


def _checked(at: Lowering, index: Padded, size: Traced) -> Padded:
    """The index, counted from the start. XLA would clamp one that is out of range."""
    places = index.array
    if isinstance(places, np.ndarray) and type(size) is int and at.op.is_static:
        at.require(((places >= -size) & (places < size)).all())
        return index.holding(np.where(places < 0, places + size, places))
    at.require_all(index.holding((places >= -size) & (places < size)))
    return index.holding(jnp.where(places < 0, places + size, places))


@lowers(prim.wrap_index)
def _wrap_index(at: Lowering, index: Padded, *, sizes: Sizes) -> Padded:
    return _checked(at, index, number(sizes[0]))


@lowers(prim.take)
def _take(at: Lowering, x: Padded, index: Padded, *, axis: int) -> Padded:
    places = _checked(at, index, x.extents[axis].size).array
    return Padded.of(taken(x.array, places, axis), replace_axis(x.extents, axis, *index.extents))


def _aligned(
    at: Lowering, x: Padded, index: Padded, updates: Padded, axis: int
) -> tuple[Traced, Traced]:
    """The positions to write at, and the updates in the shape that `take` would give.

    A position past the end of the array drops its update.
    """
    extents = replace_axis(x.extents, axis, *index.extents)
    for wanted, given in zip(extents, updates.extents):
        at.same(wanted, given)
    places = _checked(at, index, x.extents[axis].size).filled(x.array.shape[axis])
    return places, updates.fitted(extents).array


def _at(x: Padded, places: Traced, axis: int) -> Traced:
    return jnp.asarray(x.array).at[(slice(None),) * axis + (jnp.asarray(places),)]


@lowers(add_at)
def _add_at(at: Lowering, x: Padded, index: Padded, updates: Padded, *, axis: int) -> Padded:
    places, terms = _aligned(at, x, index, updates, axis)
    return x.holding(_at(x, places, axis).add(terms, mode="drop")) if x.array.size else x


@lowers(prim.scatter_add)
def _scatter_add(
    at: Lowering, updates: Padded, index: Padded, *, axis: int, sizes: Sizes
) -> Padded:
    extents = (*updates.extents[:axis], at.extent(sizes[0]), *updates.extents[axis + index.ndim :])
    zeros = Padded.of(jnp.zeros(capacities(extents), updates.dtype), extents)
    return _add_at(at, zeros, index, updates, axis=axis)


@lowers(prim.put)
def _put(at: Lowering, x: Padded, index: Padded, updates: Padded, *, axis: int) -> Padded:
    places, items = _aligned(at, x, index, updates, axis)
    if not x.array.size:
        return x
    if not index.ndim:
        return x.holding(lax.dynamic_update_index_in_dim(x.array, items, places, axis))
    # XLA leaves open which of several writes to one place stays.
    turns = lax.iota(INT64, len(places))
    last_turns = jnp.zeros(x.array.shape[axis], INT64).at[places].max(turns, mode="drop")
    places = jnp.where(taken(last_turns, places, 0) == turns, places, len(last_turns))
    return x.holding(_at(x, places, axis).set(items, mode="drop"))


@lowers(prim.nonzero)
def _nonzero(at: Lowering, mask: Padded) -> Padded:
    hits = mask.filled(False)
    found = at.extent(Padded.of(jnp.sum(hits, dtype=INT64)), most=len(hits))
    places = jnp.where(hits, jnp.cumsum(hits, dtype=INT64) - 1, found.capacity)
    array = jnp.zeros(found.capacity, INT64).at[places].set(lax.iota(INT64, len(hits)), mode="drop")
    return Padded.of(array, [found])
