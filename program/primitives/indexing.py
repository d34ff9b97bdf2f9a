"""Primitives that read or write at run-time positions. A negative index counts from the end."""

import math
from typing import Any

import numpy as np

from dy2stat.program.primitive import JOINTLY, Operand, Primitive, Raises, Rows, before_axis, sample
from dy2stat.program.primitives.checks import check_axes, check_sizes, common_dtype
from dy2stat.program.primitives.elementwise import eq, where
from dy2stat.program.primitives.shapes import (
    broadcast,
    full_like,
    iota,
    reshape,
    shape_of,
    size_of,
)
from dy2stat.program.primitives.sorting import argsort
from dy2stat.program.types import (
    BOOL,
    INT64,
    Array,
    DType,
    Shape,
    TensorType,
    may_equal,
    replace_axis,
)

_ON_BAD_INDEX = Raises(IndexError, operand=1)
_FEW_UPDATES = 1024
_INDEX = np.array([2, 0, -1, 0])


def index_error(index: int, size: int) -> IndexError:
    return IndexError(f"index {index} is out of range for an axis of size {size}")


def _check_range(index: Array, size: int) -> None:
    if index.size:
        for extreme in (index.item(),) if index.ndim == 0 else (index.min(), index.max()):
            if not -size <= extreme < size:
                raise index_error(int(extreme), size)


def _check_index(index: TensorType) -> None:
    if index.dtype != INT64:
        raise TypeError(f"an index must be int64, not {index.dtype.name}")


def _wrap_index_type(index: TensorType, *, sizes: Shape) -> TensorType:
    _check_index(index)
    check_sizes(sizes, 1)
    return index


def _wrap_index(index: Array, *, sizes: tuple[int]) -> Array:
    _check_range(index, *sizes)
    return np.where(index < 0, index + sizes[0], index)


# sizes = (length,): checks an index and makes it non-negative, before several are made into one.
wrap_index = Primitive(
    "wrap_index",
    _wrap_index_type,
    _wrap_index,
    elementwise=True,
    raises=Raises(IndexError, operand=0),
    samples=[sample(_INDEX, sizes=(3,))],
)


def _take_type(x: TensorType, index: TensorType, *, axis: int) -> TensorType:
    check_axes(x, axis)
    _check_index(index)
    return TensorType(x.dtype, replace_axis(x.shape, axis, *index.shape))


def _take(x: Array, index: Array, *, axis: int) -> Array:
    _check_range(index, x.shape[axis])
    return x.take(index, axis)


# The index's axes replace `axis`.
take: Primitive = Primitive(
    "take",
    _take_type,
    _take,
    vjp=[
        lambda grad, _, x_type, index, axis: scatter_add(
            grad, index, axis=axis, sizes=(size_of(x_type, axis),)
        )
    ],
    linear=[0],
    rows=before_axis,
    raises=_ON_BAD_INDEX,
    takes_complex=True,
    samples=[
        sample((3, 2), _INDEX, axis=0),
        sample((2, 3), _INDEX.reshape(2, 2), axis=1),
        sample((3, 2), np.array(-2), axis=0),
    ],
)


def _scatter_add_type(
    updates: TensorType, index: TensorType, *, axis: int, sizes: Shape
) -> TensorType:
    _check_index(index)
    check_sizes(sizes, 1)
    end = axis + index.ndim
    if axis < 0 or end > updates.ndim or not may_equal(updates.shape[axis:end], index.shape):
        raise ValueError(f"updates {updates} do not match index {index} at axis {axis}")
    return TensorType(updates.dtype, (*updates.shape[:axis], *sizes, *updates.shape[end:]))


def _scatter(
    combine: np.ufunc, start: Any, updates: Array, index: Array, axis: int, length: int
) -> Array:
    before, after = updates.shape[:axis], updates.shape[axis + index.ndim :]
    result = np.zeros((*before, length, *after), updates.dtype)  # Untouched pages cost nothing.
    if start:
        result.fill(start)
    _check_range(index, length)
    if index.ndim == 0 or result.ndim == 1 or updates.size < _FEW_UPDATES:
        places: Any = (slice(None),) * axis + (index,)
        combine.at(result, places, updates)
    else:  # `at` is several times as fast on vectors.
        rows = np.arange(math.prod(before))[:, None] * length + (index % length).ravel()
        width = math.prod(after)
        flat = rows[:, :, None] * width + np.arange(width)
        combine.at(result.reshape(-1), flat.ravel(), updates.ravel())
    return result


def _scatter_add(updates: Array, index: Array, *, axis: int, sizes: tuple[int]) -> Array:
    return _scatter(np.add, 0, updates, index, axis, *sizes)


# sizes = (length,): the transpose of `take`. Adds the updates into zeros of that length.
scatter_add: Primitive = Primitive(
    "scatter_add",
    _scatter_add_type,
    _scatter_add,
    vjp=[lambda grad, _, _updates, index, axis, sizes: take(grad, index, axis=axis)],
    linear=[0],
    rows=before_axis,
    raises=_ON_BAD_INDEX,
    takes_complex=True,
    samples=[
        sample((4, 2), _INDEX, axis=0, sizes=(3,)),
        sample((2, 2, 2), _INDEX.reshape(2, 2), axis=1, sizes=(3,)),
        sample((2,), np.array(1), axis=0, sizes=(3,)),
    ],
)


def lowest(dtype: DType) -> Array:
    return np.asarray(-np.inf if dtype.kind == "f" else np.iinfo(dtype).min, dtype)


def _scatter_max_type(
    updates: TensorType, index: TensorType, *, axis: int, sizes: Shape
) -> TensorType:
    common_dtype(updates, kinds="fiu")
    return _scatter_add_type(updates, index, axis=axis, sizes=sizes)


def _scatter_max(updates: Array, index: Array, *, axis: int, sizes: tuple[int]) -> Array:
    return _scatter(np.maximum, lowest(updates.dtype), updates, index, axis, *sizes)


def _by_sorting(updates: Operand, index: Operand, *, axis: int, sizes: tuple[Operand]) -> Operand:
    """The updates are written in rising order, in which NaN comes last."""
    shape, end = shape_of(updates), axis + index.ndim
    whole = (*shape[:axis], *sizes, *shape[end:])
    count, total = math.prod(shape), math.prod(whole)
    numbered = reshape(iota(sizes=(total,)), sizes=whole)
    places, values = (
        reshape(x, sizes=(count,)) for x in (take(numbered, index, axis=axis), updates)
    )
    order, start = argsort(values, axis=0), broadcast(lowest(updates.dtype), sizes=(total,))
    written = put(start, take(places, order, axis=0), take(values, order, axis=0), axis=0)
    return reshape(written, sizes=whole)


# Like `scatter_add`, for the largest update of each place, or else the lowest number. NaN wins.
scatter_max = Primitive(
    "scatter_max",
    _scatter_max_type,
    _scatter_max,
    decomposition=_by_sorting,
    rows=before_axis,
    raises=_ON_BAD_INDEX,
    samples=[*scatter_add.samples, sample(-_INDEX, _INDEX, axis=0, sizes=(4,))],
)


def _put_type(x: TensorType, index: TensorType, updates: TensorType, *, axis: int) -> TensorType:
    common_dtype(x, updates)
    if index.ndim > 1 or not may_equal(_take_type(x, index, axis=axis).shape, updates.shape):
        raise ValueError(f"updates {updates} do not match {x} at index {index} on axis {axis}")
    return x


def _put(x: Array, index: Array, updates: Array, *, axis: int) -> Array:
    _check_range(index, x.shape[axis])
    result = x.copy()
    result[(slice(None),) * axis + (index,)] = updates
    return result


def _put_updates_vjp(
    grad: Operand, _: Operand, _x: Operand, index: Operand, _updates: Operand, axis: int
) -> Operand:
    taken = take(grad, index, axis=axis)
    if not index.shape:
        return taken
    turn = iota(sizes=shape_of(index))
    last_turn = put(broadcast(np.int64(0), sizes=(size_of(grad, axis),)), index, turn, axis=0)
    survives = eq(take(last_turn, index, axis=0), turn)
    trailing = (1,) * (len(grad.shape) - axis - 1)
    return where(reshape(survives, sizes=(*shape_of(index), *trailing)), taken, 0)


# `x` with the updates written at an index of rank 0 or 1. Among repeats, the last one stays.
put: Primitive = Primitive(
    "put",
    _put_type,
    _put,
    vjp=[
        lambda grad, _, _x, index, updates_type, axis: put(
            grad, index, full_like(updates_type, 0), axis=axis
        ),
        None,
        _put_updates_vjp,
    ],
    linear=JOINTLY,
    rows=lambda *_, axis: Rows(axis, (0, 2)),
    raises=_ON_BAD_INDEX,
    takes_complex=True,
    samples=[sample((4, 2), _INDEX, (4, 2), axis=0), sample((2, 3), np.array(-1), (2,), axis=1)],
)


def _nonzero_type(mask: TensorType) -> TensorType:
    if mask.dtype != BOOL or mask.ndim != 1:
        raise TypeError(f"needs a bool vector, not {mask}")
    return TensorType(INT64, (None,))


nonzero = Primitive(
    "nonzero", _nonzero_type, np.flatnonzero, samples=[sample(np.array([True, False, True]))]
)
