"""The factorisations that take a fixed number of steps: LU, Cholesky and QR."""

import numpy as np

from dy2stat.program.primitive import Operand, Primitive, sample
from dy2stat.program.primitives.elementwise import and_, cast, eq, lt, ne, where
from dy2stat.program.primitives.linalg.matrices import (
    DEFINITE,
    ON_BAD_MATRIX,
    REGULAR,
    Operands,
    coordinates,
    count,
    diagonal,
    each_matrix,
    last_axis,
    on_diagonal,
    per_column,
    per_matrix,
    row_range,
    square_type,
    symmetric_part,
    tall_type,
    times,
    transposed,
    triangle,
    undefined_where,
    width,
)
from dy2stat.program.primitives.linalg.substitution import substitute, swap_rows
from dy2stat.program.primitives.reductions import cumsum
from dy2stat.program.primitives.shapes import concat, full_like, size_of
from dy2stat.program.types import INT64, Array, TensorType


def _over_transpose(x: Operand, upper: Operand) -> Operand:
    """`x` times the inverse of the transpose of the upper triangle."""
    return transposed(substitute(upper, transposed(x), lower=False))


def _unless_past_a_zero_pivot(grad: Operand, upper: Operand, *cotangents: Operand) -> Operand:
    """From the first column that depends on those before it, the factors have no derivative."""
    zeros = cast(eq(diagonal(upper), 0), dtype=upper.dtype)
    is_past = cumsum(zeros, axis=last_axis(zeros)) > 0
    uses = sum(count(transposed(ne(each, 0)), upper, 1) for each in cotangents)
    return undefined_where(per_matrix(count(and_(is_past, ne(uses, 0)), upper, 1)) > 0, grad)


def _lu(a: Array) -> tuple[Array, Array]:
    from scipy.linalg.lapack import dgetrf  # slow to import

    factors = np.empty(a.shape, a.dtype)
    pivots = np.empty((*a.shape[:-2], a.shape[-1]), INT64)
    for index in np.ndindex(a.shape[:-2]) if a.size else ():
        factors[index], pivots[index], _ = dgetrf(a[index])
    return factors, pivots


def _lu_vjp(grads: Operands, out: Operands, _a: Operand) -> Operand:
    (grad, _), (factors, pivots), side = grads, out, width(out[0])
    rest = size_of(factors, last_axis(factors) - 1) - side
    (square, below), (grad_square, grad_below) = (
        (row_range(x, 0, side), row_range(x, side, rest)) for x in (factors, grad)
    )
    lower = where(on_diagonal(square), 1, triangle(square, lower=True))
    bottom = _over_transpose(grad_below, square)
    grad_upper = triangle(grad_square - times(below, bottom, transpose_a=True), lower=False)
    inner = times(lower, triangle(grad_square, lower=True, strict=True), transpose_a=True)
    inner = inner - times(grad_upper, triangle(square, lower=False), transpose_b=True)
    top = grad_upper + _over_transpose(triangle(inner, lower=True, strict=True), square)
    top = substitute(square, top, lower=True, transpose=True, unit=True)
    whole = swap_rows(concat(top, bottom, axis=last_axis(top) - 1), pivots, reverse=True)
    return _unless_past_a_zero_pivot(whole, square, grad)


# For a matrix that is no wider than high: U and, below the diagonal, the unit triangular L, such
# that `swap_rows(a, pivots) == L @ U`; and those pivots. A singular matrix leaves a zero in U.
lu = Primitive(
    "lu",
    lambda a: [tall_type(a), TensorType(INT64, per_column(a).shape)],
    _lu,
    vjp=[_lu_vjp],
    rows=each_matrix,
    samples=[sample(REGULAR), sample(REGULAR[1, :, :2])],
)


def _cholesky_type(a: TensorType, *, check: bool) -> list[TensorType]:
    return [square_type(a), TensorType(INT64, a.shape[:-2])]


def _cholesky(a: Array, *, check: bool) -> tuple[Array, Array]:
    status = np.zeros(a.shape[:-2], INT64)
    try:
        factor = np.linalg.cholesky(a)
        if (factor.diagonal(0, -2, -1) > 0).all():  # some LAPACKs let a NaN through
            return factor, status
    except np.linalg.LinAlgError:
        pass
    if check:
        raise np.linalg.LinAlgError("the matrix is not positive definite")
    factor = np.empty(a.shape, a.dtype)
    for index in np.ndindex(status.shape):
        factor[index], status[index] = _cholesky_or_identity(a[index])
    return factor, status


def _cholesky_or_identity(a: Array) -> tuple[Array, int]:
    from scipy.linalg.lapack import dpotrf  # slow to import

    factor, stopped_at = dpotrf(a, lower=True)
    failures = [*np.flatnonzero(~(factor.diagonal() > 0)) + 1, *filter(None, [stopped_at])]
    return (np.eye(len(a)), min(failures)) if failures else (factor, 0)


def _cholesky_vjp(grads: Operands, out: Operands, _a: Operand, check: bool) -> Operand:
    factor = out[0]
    inner = times(factor, grads[0], transpose_a=True)
    inner = where(on_diagonal(inner), inner * 0.5, triangle(inner, lower=True))
    half_way = substitute(factor, inner, lower=True, transpose=True)
    return symmetric_part(substitute(factor, transposed(half_way), lower=True, transpose=True))


# The lower factor, and a status: 0, or the order of the first leading minor that is not positive.
# Such a matrix fails, or without `check` has the identity for its factor.
cholesky = Primitive(
    "cholesky",
    _cholesky_type,
    _cholesky,
    vjp=[_cholesky_vjp],
    rows=each_matrix,
    raises=ON_BAD_MATRIX,
    symmetric=True,
    samples=[sample(DEFINITE, check=True), sample(DEFINITE[0], check=False)],
)


def _qr_vjp(grads: Operands, out: Operands, _a: Operand) -> Operand:
    q, r = out
    grad_q, grad_r = (full_like(x, 0) if grad is None else grad for grad, x in zip(grads, out))
    grad_r = triangle(grad_r, lower=False)
    inner = times(r, grad_r, transpose_b=True) - times(grad_q, q, transpose_a=True)
    mirrored = where(lt(*coordinates(inner)), transposed(inner), inner)
    grad = _over_transpose(grad_q + times(q, mirrored), r)
    return _unless_past_a_zero_pivot(grad, r, grad_q, grad_r)


# The reduced Q and R of a matrix that is no wider than high, with the signs that Householder
# reflections give.
qr = Primitive(
    "qr",
    lambda a: [tall_type(a), per_column(a, axes=2)],
    np.linalg.qr,
    vjp=[_qr_vjp],
    rows=each_matrix,
    samples=[sample(REGULAR[..., :2]), sample(REGULAR[1])],
)
