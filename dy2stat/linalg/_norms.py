"""Norms and distances. docs/derivatives.md says what their derivatives are at 0."""

import math
from collections.abc import Sequence

from dy2stat._core.dispatch import apply, apply_several, sizes
from dy2stat._core.dtypes import DTypeLike
from dy2stat._core.promotion import convert
from dy2stat._core.tensor import Tensor
from dy2stat._ops.arguments import (
    Axes,
    as_axes,
    as_inexact,
    check_ndim,
    dtype_or,
    fits,
    invalid,
    shown,
)
from dy2stat._ops.arithmetic import subtract
from dy2stat._ops.calling import method, public
from dy2stat._ops.rearranging import reshaped, with_axis
from dy2stat._ops.reductions import reduced_axes
from dy2stat._ops.shapes import moveaxis
from dy2stat.linalg._factors import svdvals
from dy2stat.program import primitives as prim


@public
def vector_norm(
    x: Tensor,
    p: float = 2.0,
    axis: Axes = None,
    keepdim: bool = False,
    *,
    dtype: DTypeLike | None = None,
) -> Tensor:
    """The `p`-norm of the elements along the axes. For `p=0`, the count of nonzero ones."""
    if isinstance(p, str):
        raise invalid(f"p must be a number here, not {p!r}")
    x = as_inexact(x)
    x = convert(x, dtype_or(dtype, x.dtype))
    result: Tensor
    if p == 2:
        result = _euclidean(x, axis, keepdim)
    elif x.dtype.kind == "c":
        result = vector_norm(abs(x), p, axis, keepdim)
    elif p in (0, 1):
        result = abs(x if p else prim.sign(x)).sum(axis, keepdim=keepdim)
    elif math.isinf(p):
        result = abs(x).max(axis, keepdim) if p > 0 else abs(x).min(axis, keepdim)
    elif p < 0:
        result = (abs(x) ** p).sum(axis, keepdim=keepdim) ** (1 / p)
    else:
        result = _root(_powers(x, p).sum(axis, keepdim=keepdim), p)
    return result


def _euclidean(x: Tensor, axis: Axes, keepdim: bool) -> Tensor:
    axes = reduced_axes(x, axis)
    parts = (prim.real(x), prim.imag(x)) if x.dtype.kind == "c" else (x,)
    length = apply_several(prim.norm, *parts, axes=axes)[0]
    remaining = [size for each, size in enumerate(sizes(x)) if each not in axes]
    # Never the op's own result: its rule reads that, and users write to theirs.
    return apply(prim.reshape, length, sizes=tuple(sizes(length) if keepdim else remaining))


def _root(total: Tensor, degree: float) -> Tensor:
    """`total ** (1 / degree)`, with every derivative 0 where it would be infinite."""
    is_zero = total == 0
    return apply(prim.where, is_zero, 0, apply(prim.where, is_zero, 1, total) ** (1 / degree))


def _powers(x: Tensor, p: float) -> Tensor:
    if p == int(p):
        return x**p if p % 2 == 0 else abs(x) ** p
    return _root(abs(x), 1 / p)


@public
def matrix_norm(
    x: Tensor, p: float | str = "fro", axis: Sequence[int] = (-2, -1), keepdim: bool = False
) -> Tensor:
    """The norm of the matrices that two axes span: "fro", "nuc", or plus or minus 1, 2 or inf."""
    x = as_inexact(x)
    check_ndim(x, 2)
    pair = as_axes(axis, x.ndim)
    if len(pair) != 2:
        raise invalid(f"a matrix has two axes, not {list(pair)}")
    if p == "fro":
        return vector_norm(x, 2, pair, keepdim)
    matrices = moveaxis(x, pair, (-2, -1))
    if p in ("nuc", 2, -2):
        parts = svdvals(matrices)
    elif p in (1, -1, math.inf, -math.inf):
        parts = abs(matrices).sum(-2 if p in (1, -1) else -1)
    else:
        raise invalid(f'p must be "fro", "nuc", or plus or minus 1, 2 or inf, not {p!r}')
    result: Tensor = (
        parts.sum(-1) if isinstance(p, str) else (parts.max if p > 0 else parts.min)(-1)
    )
    kept = [1 if each in pair else size for each, size in enumerate(sizes(x))]
    return reshaped(result, kept) if keepdim else result


@method
def norm(
    x: Tensor,
    p: float | str | None = None,
    axis: Axes = None,
    keepdim: bool = False,
    *,
    dtype: DTypeLike | None = None,
) -> Tensor:
    """A matrix norm if `axis` is a pair, and otherwise a vector norm. The default is Euclidean."""
    x = as_inexact(x)
    x = convert(x, dtype_or(dtype, x.dtype))
    if p is None or p == "fro":
        return vector_norm(x, 2, axis, keepdim)
    if isinstance(axis, list | tuple) and len(axis) == 2:
        return matrix_norm(x, p, axis, keepdim)
    if isinstance(p, str):
        return matrix_norm(x, p, as_axes(axis, x.ndim), keepdim)
    return vector_norm(x, p, axis, keepdim)


@method
def dist(x: Tensor, y: Tensor, p: float = 2) -> Tensor:
    """The `p`-norm of all of `x - y`."""
    return vector_norm(subtract(x, y), p)


@method
def cdist(x: Tensor, y: Tensor, p: float = 2.0, compute_mode: str | None = None) -> Tensor:
    """The `p`-distance from each row of `x` to each row of `y`, always from their differences."""
    x, y = as_inexact(x), as_inexact(y)
    if min(x.ndim, y.ndim) < 2 or not fits(sizes(x)[-1:], sizes(y)[-1:]):
        raise invalid(f"needs rows of one length, not shapes {shown(x)} and {shown(y)}")
    return vector_norm(with_axis(x, -2) - with_axis(y, -3), p, -1)
