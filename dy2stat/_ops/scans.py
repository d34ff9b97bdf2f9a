"""Running totals along one axis, or along the flattened tensor if no axis is given."""

import numpy as np

from dy2stat._core.dispatch import apply, sizes
from dy2stat._core.dtypes import DTypeLike, as_dtype
from dy2stat._core.promotion import as_tensor, convert
from dy2stat._core.tensor import Tensor
from dy2stat._ops.arguments import as_float, dtype_or
from dy2stat._ops.calling import method
from dy2stat._ops.gathering import take_along_axis
from dy2stat._ops.rearranging import positions, reshaped
from dy2stat._ops.reductions import along, widened
from dy2stat.program import primitives as prim

__all__ = ["cummax", "cummin", "cumprod", "cumsum", "logcumsumexp"]


@method
def cumsum(x: Tensor, axis: int | None = None, dtype: DTypeLike | None = None) -> Tensor:
    """Running sums, of the flattened tensor if `axis` is None."""
    x = widened(x, dtype)
    line, position = along(x, axis)
    sums = apply(prim.cumsum, line, axis=position)
    return sums if axis is None else reshaped(sums, sizes(x))


@method
def cumprod(x: Tensor, dim: int | None = None, *, dtype: DTypeLike | None = None) -> Tensor:
    """Running products, of the flattened tensor if `dim` is None."""
    x = as_tensor(x)
    x, axis = along(widened(x, dtype_or(dtype, x.dtype)), dim)
    return x * prim.products_before(x, axis)


@method
def cummax(x: Tensor, axis: int | None = None, dtype: DTypeLike = "int64") -> tuple[Tensor, Tensor]:
    """The largest element so far, and its position: of equal ones the last. NaN is largest."""
    x, axis = along(as_tensor(x), axis)
    return _leaders(x, x, axis, dtype)


@method
def cummin(x: Tensor, axis: int | None = None, dtype: DTypeLike = "int64") -> tuple[Tensor, Tensor]:
    """The smallest element so far, and its position: of equal ones the last. NaN is smallest."""
    x, axis = along(as_tensor(x), axis)
    return _leaders(x, -x if x.dtype.kind == "f" else ~x, axis, dtype)


def _leaders(x: Tensor, scores: Tensor, axis: int, dtype: DTypeLike) -> tuple[Tensor, Tensor]:
    takes_lead = (scores == apply(prim.cummax, scores, axis=axis)) | (scores != scores)
    turns = apply(prim.where, takes_lead, positions(sizes(x)[axis], x.ndim - 1 - axis), 0)
    places = apply(prim.cummax, turns, axis=axis)
    return take_along_axis(x, places, axis), convert(places, as_dtype(dtype))


@method
def logcumsumexp(x: Tensor, axis: int | None = None, dtype: DTypeLike | None = None) -> Tensor:
    """`log(cumsum(exp(x)))`, without overflow."""
    x = as_float(x if dtype is None else widened(x, dtype))
    line, position = along(x, axis)
    # Each sum is kept relative to the largest element so far, and rescaled when that changes.
    largest = float(np.finfo(x.dtype).max)
    peak = apply(prim.cummax, line, axis=position).clip(-largest, largest)
    before = prim.take(peak, prim.maximum(positions(sizes(line)[position]) - 1, 0), axis=position)
    rescale = (before - peak).exp()
    result: Tensor = peak + prim.log(prim.recurrence(rescale, (line - peak).exp(), axis=position))
    return result if axis is None else reshaped(result, sizes(x))
