"""Determinants, and the cofactors that are their gradient."""

import numpy as np

from dy2stat.program.primitive import Operand, Primitive, sample
from dy2stat.program.primitives.elementwise import (
    abs_,
    and_,
    cast,
    eq,
    exp,
    floor,
    log,
    ne,
    where,
    xor,
)
from dy2stat.program.primitives.kernel_flow import choose
from dy2stat.program.primitives.linalg.factorisations import lu
from dy2stat.program.primitives.linalg.matrices import (
    REGULAR,
    as_row,
    count,
    diagonal,
    each_matrix,
    identity_like,
    last_axis,
    per_column,
    per_matrix,
    square_type,
    times,
    transposed,
    undefined_where,
    width,
)
from dy2stat.program.primitives.linalg.spectra import svd
from dy2stat.program.primitives.linalg.systems import solve
from dy2stat.program.primitives.reductions import flip, products_before, sum_
from dy2stat.program.primitives.shapes import full_like, iota
from dy2stat.program.types import FLOAT64, DType


def _sign_and_logarithm(a: Operand, dtype: DType) -> list[Operand]:
    factors, swaps = lu(a)
    pivots = cast(diagonal(factors), dtype=dtype)
    flips = count(xor(pivots < 0, ne(swaps, iota(sizes=(width(a),)))), pivots, 1)
    logarithm = sum_(log(abs_(pivots)), axes=(last_axis(pivots),))
    sign = 1 - 2 * (flips - 2 * floor(flips * 0.5))
    return [where(eq(logarithm, -np.inf), 0, sign), logarithm]


def _inverse_transposed(a: Operand) -> Operand:
    return transposed(solve(a, identity_like(a), transpose=False, check=False))


def _slogdet_vjp(grads: list[Operand], out: list[Operand], a: Operand) -> Operand:
    grad = grads[1]
    if grad is None:
        return full_like(a, 0)
    grad = undefined_where(and_(eq(out[0], 0), ne(grad, 0)), grad)
    return per_matrix(grad) * _inverse_transposed(a)


# The sign of the determinant, and the logarithm of its absolute value.
slogdet = Primitive(
    "slogdet",
    lambda a: [per_column(square_type(a), axes=0)] * 2,
    np.linalg.slogdet,
    vjp=[_slogdet_vjp],
    decomposition=lambda a: _sign_and_logarithm(a, a.dtype),
    rows=each_matrix,
    samples=[sample(REGULAR)],
)


def _det_by_lu(a: Operand) -> Operand:
    """By logarithms, since a product of the pivots could overflow on its way."""
    sign, logarithm = _sign_and_logarithm(a, FLOAT64)
    return cast(sign * exp(logarithm), dtype=a.dtype)


det: Primitive = Primitive(
    "det",
    lambda a: per_column(square_type(a), axes=0),
    np.linalg.det,
    vjp=[lambda grad, _, a: per_matrix(grad) * cofactors(a)],
    decomposition=_det_by_lu,
    rows=each_matrix,
    samples=[sample(REGULAR / 3)],
)


def _cofactors(a: Operand) -> Operand:
    """The inverse serves however small a pivot is, since the determinant has the same one in it."""
    determinant = per_matrix(det(a))
    usual, is_singular = determinant * _inverse_transposed(a), eq(determinant, 0)
    return choose(
        count(is_singular, a, len(a.shape)) > 0,
        lambda: where(is_singular, _cofactors_by_svd(where(abs_(a) < np.inf, a, 0)), usual),
        lambda: usual,
    )


def _cofactors_by_svd(a: Operand) -> Operand:
    u, values, v = svd(a, oriented=True)
    axis = last_axis(values)
    others = products_before(values, axis) * flip(products_before(flip(values, axis), axis), axis)
    sign = slogdet(times(u, v, transpose_b=True))[0]
    return per_matrix(sign) * times(u * as_row(others), v, transpose_b=True)


def _cofactors_vjp(grad: Operand, out: Operand, a: Operand) -> Operand:
    inverse = _inverse_transposed(a)
    trace = per_matrix(sum_(grad * out, axes=(last_axis(a) - 1, last_axis(a))))
    slope = trace * inverse - times(times(out, grad, transpose_b=True), inverse)
    is_used = per_matrix(count(ne(grad, 0), a, 2)) > 0
    return undefined_where(and_(is_used, per_matrix(eq(slogdet(a)[0], 0))), slope)


# The transpose of the adjugate, which singular matrices have too.
cofactors: Primitive = Primitive(
    "cofactors",
    square_type,
    _cofactors,
    vjp=[_cofactors_vjp],
    decomposition=_cofactors,
    rows=each_matrix,
    samples=[sample(REGULAR / 3)],
)
