"""Functions that combine elements along axes: all of them, unless `axis` says which."""

import math

from dy2stat._core.dispatch import apply, bind, sizes
from dy2stat._core.dtypes import DTypeLike, as_dtype
from dy2stat._core.promotion import as_tensor, convert
from dy2stat._core.shortcuts import shortcut_sum
from dy2stat._core.tensor import Tensor
from dy2stat._ops.arguments import (
    Axes,
    as_axes,
    as_axis,
    as_float,
    as_inexact,
    as_mask,
    as_numeric,
    dtype_or,
)
from dy2stat._ops.calling import method
from dy2stat._ops.extents import Size, greatest, is_exactly, product
from dy2stat._ops.rearranging import flattened
from dy2stat.program import primitives as prim
from dy2stat.program.primitive import Primitive
from dy2stat.program.types import BOOL, DIFFERENTIABLE, FLOAT32, FLOAT64, INT64

__all__ = [
    "all", "amax", "amin", "any", "argmax", "argmin", "count_nonzero",
    "logsumexp", "max", "mean", "min", "nanmean", "nansum", "prod", "std", "sum", "var",
]  # fmt: skip


def reduced_axes(x: Tensor, axis: Axes) -> tuple[int, ...]:
    ndim = x.ndim
    if axis is None or (type(axis) is int and ndim):
        return as_axes(axis, ndim)
    return tuple(sorted(as_axes(axis, ndim) or range(ndim)))  # an empty list means all too


def _kept(result: Tensor, x: Tensor, axes: tuple[int, ...]) -> Tensor:
    shape = tuple([1 if axis in axes else size for axis, size in enumerate(sizes(x))])
    return bind(prim.reshape, (result,), {"sizes": shape})


def _reduce(primitive: Primitive, x: Tensor, axis: Axes, keepdim: bool) -> Tensor:
    axes = reduced_axes(x, axis)
    if not axes:
        return bind(prim.copy, (x,), {})
    result = bind(primitive, (x,), {"axes": axes})
    return _kept(result, x, axes) if keepdim else result


def _count(x: Tensor, axis: Axes) -> Size:
    shape = sizes(x)
    return product(shape if axis is None else [shape[each] for each in reduced_axes(x, axis)])


def widened(x: Tensor, dtype: DTypeLike | None) -> Tensor:
    """`x` in the dtype to add it up in: by default int64, unless it holds floats."""
    x = as_tensor(x)
    if dtype is None:
        return x if x.dtype.kind in DIFFERENTIABLE else convert(x, INT64)
    return as_numeric(convert(x, as_dtype(dtype)))


@method
def sum(
    x: Tensor, axis: Axes = None, dtype: DTypeLike | None = None, keepdim: bool = False
) -> Tensor:
    """The sum. Bools and integers add up as int64."""
    if dtype is None and (total := shortcut_sum(x, axis, keepdim)) is not None:
        return total
    if isinstance(dtype, bool):  # PyTorch's order
        dtype, keepdim = None, dtype
    return _reduce(prim.sum_, widened(x, dtype), axis, keepdim)


@method
def prod(
    x: Tensor, axis: Axes = None, keepdim: bool = False, dtype: DTypeLike | None = None
) -> Tensor:
    """The product. Its derivatives are right at zeros too."""
    x = as_tensor(x)
    return _reduce(prim.prod, widened(x, dtype_or(dtype, x.dtype)), axis, keepdim)


@method
def mean(
    x: Tensor, axis: Axes = None, keepdim: bool = False, *, dtype: DTypeLike | None = None
) -> Tensor:
    """The average, as a float."""
    if dtype is None and (average := shortcut_sum(x, axis, keepdim, is_mean=True)) is not None:
        return average
    x = as_inexact(x if dtype is None else widened(x, dtype))
    if x.dtype.itemsize < FLOAT32.itemsize:  # the sum would overflow
        return convert(mean(x, axis, keepdim, dtype=FLOAT32), x.dtype)
    return _divided(_reduce(prim.sum_, x, axis, keepdim), _count(x, axis))


def _divided(total: Tensor, count: Size) -> Tensor:
    if isinstance(count, Tensor):
        return total * convert(1 / convert(count, FLOAT64), total.dtype)
    return total * (1 / count if count else math.inf)


def _squared_size(x: Tensor) -> Tensor:
    return prim.real(x) ** 2 + prim.imag(x) ** 2 if x.dtype.kind == "c" else x**2


@method
def var(
    x: Tensor,
    axis: Axes = None,
    unbiased: bool | None = None,
    keepdim: bool = False,
    *,
    correction: int = 1,
    dtype: DTypeLike | None = None,
) -> Tensor:
    """The variance, with a divisor of the count less `correction`, or less `unbiased` if given."""
    x = as_inexact(x if dtype is None else widened(x, dtype))
    squares = sum(_squared_size(x - mean(x, axis, keepdim=True)), axis, keepdim=keepdim)
    lost = correction if unbiased is None else int(unbiased)
    return _divided(squares, greatest(_count(x, axis) - lost, 0) if lost else _count(x, axis))


@method
def std(
    x: Tensor,
    axis: Axes = None,
    unbiased: bool | None = None,
    keepdim: bool = False,
    *,
    correction: int = 1,
    dtype: DTypeLike | None = None,
) -> Tensor:
    """The standard deviation: the square root of `var`."""
    return apply(prim.sqrt, var(x, axis, unbiased, keepdim, correction=correction, dtype=dtype))


@method
def max(x: Tensor, axis: Axes = None, keepdim: bool = False) -> Tensor:
    """The largest element. Ties share the gradient."""
    return _reduce(prim.max_, as_tensor(x), axis, keepdim)


@method
def min(x: Tensor, axis: Axes = None, keepdim: bool = False) -> Tensor:
    """The smallest element. Ties share the gradient."""
    return _reduce(prim.min_, as_tensor(x), axis, keepdim)


@method
def amax(x: Tensor, axis: Axes = None, keepdim: bool = False) -> Tensor:
    """The same as `max`."""
    return max(x, axis, keepdim)


@method
def amin(x: Tensor, axis: Axes = None, keepdim: bool = False) -> Tensor:
    """The same as `min`."""
    return min(x, axis, keepdim)


@method
def logsumexp(x: Tensor, axis: Axes = None, keepdim: bool = False) -> Tensor:
    """`log(sum(exp(x)))`, without overflow."""
    return _reduce(prim.logsumexp, as_float(x), axis, keepdim)


@method
def count_nonzero(x: Tensor, axis: Axes = None, keepdim: bool = False) -> Tensor:
    """How many elements are not zero."""
    return sum(as_mask(x), axis, keepdim=keepdim)


def _may_be_empty(x: Tensor) -> bool:
    return True in [not isinstance(size, int) or is_exactly(size, 0) for size in sizes(x)]


@method
def any(x: Tensor, axis: Axes = None, keepdim: bool = False) -> Tensor:
    """Whether some element is nonzero."""
    x = as_mask(x)
    if _may_be_empty(x):
        return convert(count_nonzero(x, axis, keepdim), BOOL)
    return max(x, axis, keepdim)


@method
def all(x: Tensor, axis: Axes = None, keepdim: bool = False) -> Tensor:
    """Whether every element is nonzero."""
    x = as_mask(x)
    return ~any(~x, axis, keepdim) if _may_be_empty(x) else min(x, axis, keepdim)


@method
def nansum(
    x: Tensor, axis: Axes = None, dtype: DTypeLike | None = None, keepdim: bool = False
) -> Tensor:
    """The sum of the elements that are not NaN."""
    x = as_tensor(x)
    return sum(prim.select(x == x, x, 0), axis, dtype, keepdim)


@method
def nanmean(x: Tensor, axis: Axes = None, keepdim: bool = False) -> Tensor:
    """The average of the elements that are not NaN."""
    x = as_inexact(x)
    return nansum(x, axis, keepdim=keepdim) / count_nonzero(x == x, axis, keepdim)


def along(x: Tensor, axis: int | None) -> tuple[Tensor, int]:
    """The tensor and the one axis to work along. With none, the tensor is flattened."""
    if axis is None or x.ndim == 0:
        return flattened(x), 0
    return x, as_axis(axis, x.ndim)


def _position(
    primitive: Primitive, x: Tensor, axis: int | None, keepdim: bool, dtype: DTypeLike
) -> Tensor:
    x = as_tensor(x)
    line, position = along(x, axis)
    result = convert(primitive(line, axis=position), as_dtype(dtype))
    return _kept(result, x, reduced_axes(x, axis)) if keepdim else result


@method
def argmax(
    x: Tensor, axis: int | None = None, keepdim: bool = False, dtype: DTypeLike = "int64"
) -> Tensor:
    """The position of the first largest element, in the flattened tensor if `axis` is None."""
    return _position(prim.argmax, x, axis, keepdim, dtype)


@method
def argmin(
    x: Tensor, axis: int | None = None, keepdim: bool = False, dtype: DTypeLike = "int64"
) -> Tensor:
    """The position of the first smallest element, in the flattened tensor if `axis` is None."""
    return _position(prim.argmin, x, axis, keepdim, dtype)
