"""Rules for the primitives that make, rearrange or repeat elements."""

import functools
import math
from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from jax import lax

from dy2stat.executor.xla.lowering import Lowering, lowers, number
from dy2stat.executor.xla.padded import (
    Extent,
    Padded,
    Traced,
    capacities,
    element_count,
    flat_positions,
    positions,
    resized,
    taken,
    with_rank,
)
from dy2stat.program import primitives as prim
from dy2stat.program.primitives.random import RANDOM_ROUNDS, RANDOM_STRIDE
from dy2stat.program.types import INT64, Array, DType, replace_axis

Sizes = Sequence[int | Padded]


@lowers(prim.constant)
def _constant(at: Lowering, *, value: Array) -> Padded:
    return Padded.of(np.asarray(value))


@lowers(prim.dim)
def _dim(at: Lowering, x: Padded, *, axis: int) -> Padded:
    size, capacity = x.extents[axis]
    return Padded(np.int64(size) if type(size) is int else size, (), hint=capacity)


@lowers(prim.iota)
def _iota(at: Lowering, *, sizes: Sizes) -> Padded:
    extents = at.extents(sizes)
    return Padded.of(flat_positions(extents), extents)


@lowers(prim.random)
def _random(at: Lowering, key: Padded, *, sizes: Sizes, dtype: DType) -> Padded:
    def mixed(bits: Traced) -> Traced:
        for shift, factor in RANDOM_ROUNDS:
            bits = (bits ^ (bits >> np.uint64(shift))) * np.uint64(factor)
        return bits

    extents, digits = at.extents(sizes), np.finfo(dtype).nmant + 1
    steps = (flat_positions(extents) + 1).astype(np.uint64) * np.uint64(RANDOM_STRIDE)
    bits = mixed(mixed(lax.convert_element_type(key.array, np.uint64)) + steps)
    return Padded.of((bits >> np.uint64(64 - digits)).astype(dtype) * 2.0**-digits, extents)


@lowers(prim.reshape)
def _reshape(at: Lowering, x: Padded, *, sizes: Sizes) -> Padded:
    total, known = x.array.size, [size for size in sizes if isinstance(size, int)]
    guess = total // max(math.prod(known), 1) if len(known) == len(sizes) - 1 else 0
    extents = [at.extent(size, axis, guess) for axis, size in enumerate(sizes)]
    at.require(element_count(x.extents) == element_count(extents))
    shape, flat = capacities(extents), x.array.reshape(total)
    if not _is_packed(x.extents):
        places = x.holding(flat_positions(x.extents)).filled(total).reshape(total)
        flat = jnp.zeros_like(flat).at[places].set(flat, mode="drop")
    if _is_packed(extents):
        return Padded.of(resized(flat, [math.prod(shape)]).reshape(shape), extents)
    return Padded.of(taken(flat, flat_positions(extents), 0), extents)


def _is_packed(extents: Sequence[Extent]) -> bool:
    """Whether all padding comes after all live elements."""
    return all(axis.is_fixed for axis in [x for x in extents if not x.is_one][1:])


def stretched(at: Lowering, x: Padded, extents: Sequence[Extent]) -> Traced:
    """The array in a shape that broadcasts to the capacities. A padded axis may turn out 1 long."""
    array = with_rank(x.array, len(extents)) if x.ndim else x.array
    for axis, own in enumerate(x.extents, len(extents) - x.ndim):
        if own.is_one:
            continue
        wanted, before = extents[axis], array
        array = resized(array, replace_axis(array.shape, axis, wanted.capacity))
        if own.is_fixed:
            at.same(own, wanted)
        elif own.size is not wanted.size:
            at.require((own.size == wanted.size) | (own.size == 1))
            array = jnp.where(own.size == 1, lax.slice_in_dim(before, 0, 1, axis=axis), array)
    return array


@lowers(prim.broadcast)
def _broadcast(at: Lowering, x: Padded, *, sizes: Sizes) -> Padded:
    extents = at.extents(sizes)
    return Padded.of(jnp.broadcast_to(stretched(at, x, extents), capacities(extents)), extents)


@lowers(prim.sum_to)
def _sum_to(at: Lowering, x: Padded, *, sizes: Sizes) -> Padded:
    added = x.ndim - len(sizes)
    if not added and all(
        number(size) is own.size or (own.is_fixed and type(size) is int and size == own.size)
        for own, size in zip(x.extents, sizes)
    ):
        return x
    array, extents = jnp.sum(x.filled(0), tuple(range(added)), x.dtype), []
    for axis, (own, size) in enumerate(zip(x.extents[added:], sizes)):
        total = functools.partial(jnp.sum, axis=axis, dtype=x.dtype, keepdims=True)
        if number(size) is own.size:
            extents.append(own)
        elif isinstance(size, Padded):
            at.require((size.array == own.size) | (size.array == 1))
            extents.append(Extent(size.array, max(own.capacity, 1)))
            array = resized(array, replace_axis(array.shape, axis, extents[-1].capacity))
            array = jnp.where(size.array == 1, total(array), array)
        elif size == 1:
            array, extents = total(array), [*extents, Extent.fixed(1)]
        else:
            extents.append(at.same(Extent.fixed(size), own))
    return Padded.of(resized(array, capacities(extents)), extents)


@lowers(prim.transpose)
def _transpose(at: Lowering, x: Padded, *, perm: tuple[int, ...]) -> Padded:
    return Padded(lax.transpose(x.array, perm), tuple(x.lengths[axis] for axis in perm))


@lowers(prim.concat)
def _concat(at: Lowering, *pieces: Padded, axis: int) -> Padded:
    spans = [piece.extents[axis] for piece in pieces]
    whole = Extent(sum(span.size for span in spans), sum(capacities(spans)))
    extents = [
        whole if i == axis else functools.reduce(at.same, alike)
        for i, alike in enumerate(zip(*(piece.extents for piece in pieces)))
    ]
    arrays = [x.fitted(replace_axis(extents, axis, span)).array for x, span in zip(pieces, spans)]
    joined, start = lax.concatenate(arrays, axis), spans[0].size
    for array, span in zip(arrays[1:], spans[1:]):
        if type(start) is not int:  # it moves up over the padding before it
            joined = lax.dynamic_update_slice_in_dim(joined, array, start, axis)
        start = start + span.size
    return Padded.of(joined, extents)


def _window_fits(total: Traced, step: int, start: Traced, length: Traced) -> Traced:
    if length is total and step == 1 and type(start) is int and start == 0:
        return True
    last = start + (length - 1) * step
    return (length == 0) | ((start >= 0) & (start < total) & (last >= 0) & (last < total))


@lowers(prim.slice_)
def _slice(at: Lowering, x: Padded, *, axis: int, step: int, sizes: Sizes) -> Padded:
    whole, start = x.extents[axis], number(sizes[0])
    window = at.extent(sizes[1], most=-(-whole.capacity // abs(step)))
    at.require(_window_fits(whole.size, step, start, window.size))
    count = window.capacity
    if type(start) is int and count and _window_fits(whole.capacity, step, start, count):
        low, high = sorted([start, start + (count - 1) * step])
        array = lax.slice_in_dim(x.array, low, high + 1, abs(step), axis)
        array = array if step > 0 else lax.rev(array, [axis])
    elif step == 1 and window.is_fixed and count <= whole.capacity:
        array = lax.dynamic_slice_in_dim(x.array, start, count, axis)
    else:
        array = taken(x.array, start + step * lax.iota(INT64, count), axis)
    return Padded.of(array, replace_axis(x.extents, axis, window))


@lowers(prim.unslice)
def _unslice(at: Lowering, x: Padded, *, axis: int, step: int, sizes: Sizes) -> Padded:
    window, start, whole = x.extents[axis], number(sizes[0]), at.extent(sizes[1])
    at.require(_window_fits(whole.size, step, start, window.size))
    extents, count = replace_axis(x.extents, axis, whole), window.capacity
    shape, zero = capacities(extents), np.zeros((), x.dtype)
    if window.size is whole.size and step == 1:
        array = resized(x.array, shape)
    elif type(start) is int and count and abs(start) + count * abs(step) < 2**62:
        low, high = sorted([start, start + (count - 1) * step])
        edges = replace_axis(
            [(0, 0, 0)] * x.ndim, axis, (low, whole.capacity - high - 1, abs(step) - 1)
        )
        array = x.filled(0, [axis])
        array = lax.pad(array if step > 0 else lax.rev(array, [axis]), zero, edges)
    elif step == 1 and window.is_fixed and count <= whole.capacity:
        array = lax.dynamic_update_slice_in_dim(lax.full(shape, zero), x.array, start, axis)
    else:
        offset = positions(shape, axis) - start
        is_inside = (offset % step == 0) & (offset // step >= 0) & (offset // step < window.size)
        items = (lax.iota(INT64, whole.capacity) - start) // step
        array = jnp.where(is_inside, taken(x.array, items, axis), zero)
    return Padded.of(array, extents)
