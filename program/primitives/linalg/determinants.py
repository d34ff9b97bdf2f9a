"""Determinants, and the cofactors that are their gradient."""

import numpy as np

from dy2stat.program.primitive import Operand, Primitive, Rule, sample
from dy2stat.program.primitives.elementwise import (
    abs_,
    and_,
    cast,
    eq,
    exp,
    floor,
    log,
    ne,
    or_,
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
    largest_magnitude,
    last_axis,
    on_diagonal,
    per_column,
    per_matrix,
    slope_type,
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

    def by_svd(u: Operand, values: Operand, v: Operand) -> Operand:
        return u * as_row(_products_of_others(values))

    return _by_svd_where(eq(determinant, 0), a, by_svd, determinant * _inverse_transposed(a))


def _by_svd_where(mask: Operand, a: Operand, left_factor: Rule, usual: Operand) -> Operand:
    """`usual`, but `left_factor(U, values, V) @ V^T`, with the sign of `U V^T`, for some matrices.

    The SVD runs only if there is one.
    """

    def mended() -> Operand:
        u, values, v = svd(where(abs_(a) < np.inf, a, 0), oriented=True)
        sign = per_matrix(slogdet(times(u, v, transpose_b=True))[0])
        return where(mask, sign * times(left_factor(u, values, v), v, transpose_b=True), usual)

    return choose(count(mask, a, len(a.shape)) > 0, mended, lambda: usual)


def _products_of_others(x: Operand) -> Operand:
    axis = last_axis(x)
    return products_before(x, axis) * flip(products_before(flip(x, axis), axis), axis)


# The transpose of the adjugate, which singular matrices have too.
cofactors: Primitive = Primitive(
    "cofactors",
    square_type,
    _cofactors,
    vjp=[lambda grad, _, a: cofactors_slope(a, grad)],
    decomposition=_cofactors,
    rows=each_matrix,
    samples=[sample(REGULAR / 3)],
)


def _trace(x: Operand) -> Operand:
    return per_matrix(sum_(diagonal(x), axes=(last_axis(x) - 1,)))


def _cofactors_slope(a: Operand, direction: Operand) -> Operand:
    """By the inverse, two terms cancel that grow with the condition number."""
    determinant, inverse = per_matrix(det(a)), _inverse_transposed(a)
    relative = times(inverse, direction, transpose_b=True)
    usual = determinant * (_trace(relative) * inverse - times(relative, inverse))
    is_poor = (
        largest_magnitude(a) * largest_magnitude(inverse) > float(np.finfo(a.dtype).eps) ** -0.5
    )

    def by_svd(u: Operand, values: Operand, v: Operand) -> Operand:
        inner, is_same = times(u, times(direction, v), transpose_a=True), on_diagonal(a)
        pairs = where(is_same, 0, _products_of_others(where(is_same, 1, as_row(values))))
        stretches = times(as_row(diagonal(inner)), pairs)
        return times(u, where(is_same, stretches, -(transposed(inner) * pairs)))

    return _by_svd_where(or_(eq(determinant, 0), is_poor), a, by_svd, usual)


def _cofactors_slope_vjp(grad: Operand, _: Operand, a: Operand, direction: Operand) -> Operand:
    inverse = _inverse_transposed(a)
    p, q = (times(inverse, x, transpose_b=True) for x in (direction, grad))
    both = times(p, q)
    left = both + times(q, p) - _trace(p) * q - _trace(q) * p
    slope = times(left, inverse) + (_trace(p) * _trace(q) - _trace(both)) * inverse
    is_used = per_matrix(count(ne(grad, 0), a, 2)) > 0
    is_singular = per_matrix(eq(slogdet(a)[0], 0))
    return undefined_where(and_(is_used, is_singular), per_matrix(det(a)) * slope)


# The derivative of the cofactors of `a` along a direction: the Hessian of `det` times that.
cofactors_slope: Primitive = Primitive(
    "cofactors_slope",
    slope_type,
    _cofactors_slope,
    vjp=(_cofactors_slope_vjp, lambda grad, _, a, _direction: cofactors_slope(a, grad)),
    decomposition=_cofactors_slope,
    linear=[1],
    rows=each_matrix,
    samples=[sample(REGULAR / 3, (2, 3, 3))],
)
