"""Pseudo-inverses and least squares."""

import numpy as np

from dy2stat._core.dispatch import apply, constant, sizes
from dy2stat._core.promotion import convert, promote
from dy2stat._core.tensor import Tensor
from dy2stat._ops.arguments import as_float, invalid, shown
from dy2stat._ops.calling import method
from dy2stat._ops.extents import may_match
from dy2stat._ops.rearranging import positions, reshaped, stretched, with_axis
from dy2stat.linalg._factors import qr, svd, svdvals
from dy2stat.linalg._operands import as_matrices, as_square, as_status, is_wide, transposed
from dy2stat.linalg._solvers import triangular_solve
from dy2stat.program import primitives as prim

_DRIVERS = ("gels", "gelsy", "gelsd", "gelss")


def _from_lower_triangle(x: Tensor) -> Tensor:
    """The symmetric matrix that it defines. The gradient treats both triangles alike."""
    x = as_square(x)
    side, data = sizes(x)[-1], prim.detach(x)
    return apply(prim.where, positions(side, 1) >= positions(side), data, transposed(data)) + (
        x - data
    )


@method
def pinv(x: Tensor, rcond: float | Tensor = 1e-15, hermitian: bool = False) -> Tensor:
    """The pseudo-inverse. Singular values below `rcond` times the largest count as 0."""
    x = _from_lower_triangle(x) if hermitian else as_matrices(x)
    noise = float(np.finfo(x.dtype).eps) ** 0.75
    if isinstance(rcond, Tensor) or rcond > noise:
        x = _truncated(x, rcond, noise)
    return _pseudo_inverse(x, rcond)


def _pseudo_inverse(x: Tensor, rcond: float | Tensor) -> Tensor:
    if is_wide(x):
        return transposed(_pseudo_inverse(transposed(x), rcond))
    cutoff = rcond if isinstance(rcond, Tensor) else constant(np.asarray(rcond, x.dtype))
    cutoff = with_axis(prim.detach(convert(cutoff, x.dtype)), -1)
    return apply(prim.pinv, x, stretched(cutoff, (*sizes(x)[:-2], 1, 1)))


def _truncated(x: Tensor, rcond: float | Tensor, noise: float) -> Tensor:
    """`x` without the parts that `pinv` drops, since its derivative takes those to be zeros."""
    u, values, vh = svd(x)
    is_dropped = (values <= rcond * values[..., :1]) & (values > noise * values[..., :1])
    return x - (u * with_axis(prim.where(is_dropped, values, 0), -2)) @ vh


@method
def lstsq(
    x: Tensor, y: Tensor, rcond: float | None = None, driver: str | None = None
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The least `z` that brings `x @ z` nearest to `y`; then residuals, rank and singular values.

    The residuals are the squared distances, and empty unless `x` has more rows than columns.
    Driver "gels" is quicker but needs full rank, and leaves the last two results empty.
    """
    if driver not in (None, *_DRIVERS):
        raise invalid(f"driver must be one of {', '.join(_DRIVERS)}, not {driver!r}")
    x, y = promote(as_matrices(x), as_float(y))
    if y.ndim == 1:
        solution, *others = lstsq(x, with_axis(y, -1), rcond, driver)
        return reshaped(solution, sizes(solution)[:-1]), others[0], others[1], others[2]
    rows, columns = sizes(x)[-2:]
    if not may_match([rows], sizes(as_matrices(y))[-2:-1]):
        raise invalid(f"matrices of shape {shown(x)} do not fit right-hand sides of {shown(y)}")
    if driver == "gels":
        solution, values, rank = _by_qr(x, y), _empty(x), as_status(_empty(x))
    else:
        cutoff = float(np.finfo(x.dtype).eps) * max(rows, columns) if rcond is None else rcond
        inverse = _pseudo_inverse(x, cutoff) if rcond is None else pinv(x, cutoff)
        solution, values = inverse @ y, svdvals(x)
        rank = as_status((values > cutoff * values[..., :1]).sum(-1))
    residuals = (x @ solution - y).square().sum(-2) if is_wide(transposed(x)) else _empty(x)
    return solution, residuals, rank, values


def _by_qr(x: Tensor, y: Tensor) -> Tensor:
    if is_wide(x):
        q, r = qr(transposed(x))
        return q @ triangular_solve(r, y, transpose=True)
    q, r = qr(x)
    return triangular_solve(r, transposed(q) @ y)


def _empty(like: Tensor) -> Tensor:
    return constant(np.zeros(0, like.dtype))
