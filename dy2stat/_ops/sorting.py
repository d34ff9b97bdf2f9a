"""Functions that order elements, and search among ordered ones. NaN counts as largest."""

from typing import Any

from dy2stat._core.dispatch import apply, sizes
from dy2stat._core.dtypes import DTypeLike, as_dtype
from dy2stat._core.promotion import as_tensor, convert, promote
from dy2stat._core.tensor import Tensor
from dy2stat._ops.arguments import (
    as_axis,
    as_float,
    as_index,
    as_shape,
    check_ndim,
    invalid,
    require,
    shown,
)
from dy2stat._ops.calling import method
from dy2stat._ops.collisions import sums_at
from dy2stat._ops.creation import clone, filled
from dy2stat._ops.extents import Size, greatest, may_match, product
from dy2stat._ops.gathering import take_along_axis
from dy2stat._ops.rearranging import flattened, positions, reshaped, window
from dy2stat._ops.reductions import along
from dy2stat.program import primitives as prim
from dy2stat.program.types import DTYPES, INT64, replace_axis

__all__ = ["argsort", "bincount", "bucketize", "median", "searchsorted", "sort", "topk", "unique"]


@method
def argsort(x: Tensor, axis: int = -1, descending: bool = False, stable: bool = False) -> Tensor:
    """The positions that would sort each line along `axis`. Ties always keep their order."""
    x = as_tensor(x)
    axis = as_axis(axis, x.ndim)
    if x.ndim == 0:
        return filled((), 0, INT64)
    if descending:
        return apply(prim.argtopk, x, axis=axis, largest=True, sizes=(sizes(x)[axis],))
    return apply(prim.argsort, x, axis=axis)


@method
def sort(x: Tensor, axis: int = -1, descending: bool = False, stable: bool = False) -> Tensor:
    """The elements in order along `axis`."""
    order = argsort(x, axis, descending)
    return take_along_axis(x, order, axis) if order.ndim else clone(x)


@method
def topk(
    x: Tensor, k: Size, axis: int | None = None, largest: bool = True, sorted: bool = True
) -> tuple[Tensor, Tensor]:
    """The `k` largest or smallest elements along `axis` (the last), and their positions."""
    x, (k,) = as_tensor(x), as_shape([k])
    if x.ndim == 0:
        return clone(x), argsort(x)
    axis = as_axis(-1 if axis is None else axis, x.ndim)
    require(
        k <= sizes(x)[axis],
        f"axis {axis} of shape {shown(x)} has fewer than {shown([k])[1:-1]} elements",
    )
    places = apply(prim.argtopk, x, axis=axis, largest=bool(largest), sizes=(k,))
    return take_along_axis(x, places, axis), places


@method
def median(x: Tensor, axis: int | None = None, keepdim: bool = False, mode: str = "avg") -> Any:
    """The middle element; of two, their mean, or with mode "min" the lower.

    With "min" and an axis, its position is returned too.
    """
    if mode not in ("avg", "min"):
        raise invalid(f'mode must be "avg" or "min", not {mode!r}')
    x = as_float(x) if mode == "avg" else as_tensor(x)
    line, position = along(x, axis)
    count, order = sizes(line)[position], argsort(line, position)
    require(count > 0, f"shape {shown(x)} has no elements to take the median of")
    has_nan, last = (line != line).any(position, True), window(order, position, count - 1, 1)
    lower, upper = (
        prim.where(has_nan, last, window(order, position, middle, 1))
        for middle in ((count - 1) // 2, count // 2)
    )
    values = take_along_axis(line, lower, position)
    if mode == "avg":
        values = values / 2 + take_along_axis(line, upper, position) / 2
    kept = (1,) * x.ndim if axis is None else sizes(values)[: x.ndim]
    shape = kept if keepdim else replace_axis(sizes(values), position)
    if mode == "min" and axis is not None:
        return reshaped(values, shape), reshaped(lower, shape)
    return reshaped(values, shape)


@method
def searchsorted(
    sorted_sequence: Tensor,
    values: Tensor,
    out_int32: bool = False,
    right: bool = False,
    *,
    side: str | None = None,
) -> Tensor:
    """Where each value would go in the last axis: before its equals, or with `right` after them."""
    bounds, values = promote(as_tensor(sorted_sequence), as_tensor(values))
    check_ndim(bounds, 1)
    batch = sizes(bounds)[:-1]
    if batch and not may_match(batch, sizes(values)[:-1]):
        raise invalid(f"shapes {shown(bounds)} and {shown(values)} differ before their last axis")
    queries = values if batch else flattened(values)
    places = apply(prim.searchsorted, bounds, queries, right=bool(right or side == "right"))
    return convert(reshaped(places, sizes(values)), DTYPES["int32"] if out_int32 else INT64)


@method
def bucketize(
    x: Tensor, sorted_sequence: Tensor, out_int32: bool = False, right: bool = False
) -> Tensor:
    """For each element, the interval of a sorted vector of bounds in which it lies."""
    check_ndim(as_tensor(sorted_sequence), 1, 1)
    return searchsorted(sorted_sequence, x, out_int32, right)


@method
def bincount(x: Tensor, weights: Tensor | None = None, minlength: Size = 0) -> Tensor:
    """How often each of 0, 1, 2 and so on occurs in a vector, or the sum of its weights."""
    index = as_index(x)
    check_ndim(index, 1, 1)
    amounts = filled(sizes(index), 1, INT64) if weights is None else as_tensor(weights)
    if not may_match(sizes(amounts), sizes(index)):
        raise invalid(f"weights of shape {shown(amounts)} do not fit shape {shown(index)}")
    require((index >= 0).all(), "cannot count negative numbers")
    (needed,) = as_shape(prim.concat(index + 1, filled((1,), 0, INT64), axis=0).max())
    length = greatest(needed, *as_shape(minlength))
    return sums_at(index, amounts, length)


@method
def unique(
    x: Tensor,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
    dtype: DTypeLike = "int64",
    sorted: bool = True,
) -> Any:
    """The distinct elements, or slices along `axis`, in order.

    On request also where each first occurs, which of them each item is, and how often each occurs.
    """
    x, axis = along(as_tensor(x), axis)
    lines = x.moveaxis(axis, 0)
    count = sizes(lines)[0]
    rows, order = reshaped(lines, (count, product(sizes(lines)[1:]))), positions(count)
    for column in reversed(rows.unbind(1)):
        order = order[argsort(column[order])]
    is_new = (rows[order] != rows[order.roll(1)]).any(1) | (positions(count) == 0)
    firsts, groups = order[is_new], is_new.cumsum() - 1
    extras = [
        convert(compute(), as_dtype(dtype))
        for is_wanted, compute in [
            (return_index, lambda: firsts),
            (return_inverse, lambda: groups[argsort(order)]),
            (return_counts, lambda: bincount(groups)),
        ]
        if is_wanted
    ]
    values = apply(prim.take, x, firsts, axis=axis)
    return (values, *extras) if extras else values
