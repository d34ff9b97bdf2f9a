"""Primitives that order elements and search among ordered ones. None has a derivative.

NaN is larger than any number, -0.0 equals 0.0, and equal elements keep their order.
"""

import numpy as np

from dy2stat.program.primitive import Operand, Primitive, Raises, Rows, before_axis, sample
from dy2stat.program.primitives.checks import check_axes, check_sizes, common_dtype
from dy2stat.program.primitives.reductions import flip
from dy2stat.program.primitives.shapes import concat, size_of, slice_
from dy2stat.program.types import (
    INT64,
    Array,
    Shape,
    TensorType,
    format_shape,
    may_equal,
    replace_axis,
)


def _argsort_type(x: TensorType, *, axis: int) -> TensorType:
    check_axes(x, axis)
    return TensorType(INT64, x.shape)


argsort = Primitive(
    "argsort",
    _argsort_type,
    lambda x, *, axis: np.argsort(x, axis, kind="stable"),
    rows=before_axis,
    samples=[sample((3, 4), axis=1)],
)


def _argtopk_type(x: TensorType, *, axis: int, largest: bool, sizes: Shape) -> TensorType:
    check_axes(x, axis)
    check_sizes(sizes, 1)
    return TensorType(INT64, replace_axis(x.shape, axis, *sizes))


def _argtopk(x: Operand, *, axis: int, largest: bool, sizes: tuple[Operand]) -> Operand:
    if largest:
        order = flip(size_of(x, axis) - 1 - argsort(flip(x, axis), axis=axis), axis)
    else:
        order = argsort(x, axis=axis)
    return slice_(order, axis=axis, step=1, sizes=(0, *sizes))


# sizes = (k,): the first k positions of the descending order if `largest`, else of the ascending.
argtopk = Primitive(
    "argtopk",
    _argtopk_type,
    _argtopk,
    decomposition=_argtopk,
    rows=before_axis,
    raises=Raises(IndexError),
    samples=[
        sample((3, 5), axis=1, largest=True, sizes=(2,)),
        sample((4, 2), axis=0, largest=False, sizes=(4,)),
    ],
)


def _cummax_type(x: TensorType, *, axis: int) -> TensorType:
    check_axes(x, axis)
    return x


cummax = Primitive(
    "cummax",
    _cummax_type,
    lambda x, *, axis: np.maximum.accumulate(x, axis),
    rows=before_axis,
    samples=[sample((3, 4), axis=1)],
)


def _searchsorted_type(bounds: TensorType, values: TensorType, *, right: bool) -> TensorType:
    common_dtype(bounds, values)
    if not bounds.ndim or not values.ndim or not may_equal(bounds.shape[:-1], values.shape[:-1]):
        shapes = f"{format_shape(bounds.shape)} and {format_shape(values.shape)}"
        raise ValueError(f"shapes {shapes} must differ in their last axis only")
    return TensorType(INT64, values.shape)


def _searchsorted(bounds: Array, values: Array, *, right: bool) -> Array:
    _searchsorted_type(*(TensorType(x.dtype, x.shape) for x in (bounds, values)), right=right)
    places = np.empty(values.shape, INT64)
    for row in np.ndindex(values.shape[:-1] if values.size else 0):
        places[row] = bounds[row].searchsorted(values[row], "right" if right else "left")
    return places


def _search_by_sorting(bounds: Operand, values: Operand, *, right: bool) -> Operand:
    """A value's rank among bounds and values together, less its rank among the values."""
    axis = len(values.shape) - 1

    def ranks(x: Operand) -> Operand:
        return argsort(argsort(x, axis=axis), axis=axis)

    together = concat(*((bounds, values) if right else (values, bounds)), axis=axis)
    span = (size_of(bounds, axis) if right else 0, size_of(values, axis))
    return slice_(ranks(together), axis=axis, step=1, sizes=span) - ranks(values)


# For each value, how many bounds of its row are smaller; or with `right`, not larger.
searchsorted = Primitive(
    "searchsorted",
    _searchsorted_type,
    _searchsorted,
    decomposition=_search_by_sorting,
    rows=lambda bounds, _values, right: Rows(bounds.ndim - 1, (0, 1)),
    samples=[
        sample(np.array([0.0, 0.5, 0.5, 1.5]), (5,), right=False),
        sample(np.array([[1, 3, 3], [0, 2, 7]]), np.array([[3, 9], [-1, 2]]), right=True),
    ],
)
