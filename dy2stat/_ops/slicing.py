"""Slices as functions, and the differences and integrals that are made of slices."""

import builtins
from collections.abc import Sequence

from dy2stat._core.promotion import as_tensor
from dy2stat._core.tensor import Tensor
from dy2stat._ops import reductions
from dy2stat._ops.arguments import Scalar, ShapeLike, as_axes, as_axis, as_float, as_sizes, invalid
from dy2stat._ops.calling import method
from dy2stat._ops.concat_split import concat
from dy2stat._ops.extents import Size
from dy2stat._ops.rearranging import distinct
from dy2stat._ops.scans import cumsum
from dy2stat.program.types import BOOL

__all__ = ["cumulative_trapezoid", "diff", "narrow", "slice", "strided_slice", "trapezoid"]


@method
def strided_slice(
    x: Tensor, axes: Sequence[int], starts: ShapeLike, ends: ShapeLike, strides: ShapeLike
) -> Tensor:
    """`x[start:end:stride]` along each of the axes."""
    x = as_tensor(x)
    chosen, bounds = as_axes(axes, x.ndim), [as_sizes(each) for each in (starts, ends, strides)]
    if any(len(each) != len(chosen) for each in bounds):
        raise invalid(f"needs one start, end and stride for each of {len(chosen)} axes")
    slices = dict(zip(chosen, map(builtins.slice, *bounds)))
    return x[tuple(slices.get(axis, builtins.slice(None)) for axis in range(x.ndim))]


@method
def slice(input: Tensor, axes: Sequence[int], starts: ShapeLike, ends: ShapeLike) -> Tensor:
    """`input[start:end]` along each of the axes."""
    return strided_slice(input, axes, starts, ends, [1] * len(axes))


@method
def narrow(input: Tensor, dim: int, start: Size, length: Size) -> Tensor:
    """`length` items from `start` along one axis."""
    x = as_tensor(input)
    before = (builtins.slice(None),) * as_axis(dim, x.ndim)
    part = x[(*before, builtins.slice(start, None))][(*before, builtins.slice(length))]
    return part.unflatten(dim, [length])


def _neighbours(x: Tensor, axis: int) -> tuple[Tensor, Tensor]:
    before = (builtins.slice(None),) * as_axis(axis, x.ndim)
    return x[(*before, builtins.slice(-1))], x[(*before, builtins.slice(1, None))]


@method
def diff(
    x: Tensor,
    n: int = 1,
    axis: int = -1,
    prepend: Tensor | None = None,
    append: Tensor | None = None,
) -> Tensor:
    """Each item along `axis` less the one before it, `n` times over."""
    if n < 0:
        raise invalid(f"n cannot be {n}")
    pieces = [as_tensor(piece) for piece in (prepend, x, append) if piece is not None]
    result = concat(pieces, axis) if len(pieces) > 1 else pieces[0]
    for _ in range(n):
        earlier, later = _neighbours(result, axis)
        result = later ^ earlier if result.dtype == BOOL else later - earlier
    return distinct(result, x)


@method
def trapezoid(
    y: Tensor, x: Tensor | None = None, dx: Scalar | None = None, axis: int = -1
) -> Tensor:
    """The integral of `y` along `axis`, sampled at the points `x` or `dx` apart."""
    return reductions.sum(_trapezoids(y, x, dx, axis), axis)


@method
def cumulative_trapezoid(
    y: Tensor, x: Tensor | None = None, dx: Scalar | None = None, axis: int = -1
) -> Tensor:
    """`trapezoid` from the first point up to each later one."""
    return cumsum(_trapezoids(y, x, dx, axis), axis)


def _trapezoids(y: Tensor, x: Tensor | None, dx: Scalar | None, axis: int) -> Tensor:
    y = as_float(y)
    axis = as_axis(axis, y.ndim)
    if x is None:
        widths = 1.0 if dx is None else dx
    elif dx is not None:
        raise invalid("give x or dx, not both")
    elif as_tensor(x).ndim == 1:
        widths = diff(x).reshape([-1] + [1] * (y.ndim - 1 - axis))
    else:
        widths = diff(x, axis=axis)
    left, right = _neighbours(y, axis)
    areas: Tensor = (left + right) * widths / 2
    return areas
