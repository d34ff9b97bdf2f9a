"""The matrix exponential, by a Taylor polynomial of a scaled matrix that is then squared."""

import math

import numpy as np

from dy2stat.program.primitive import Operand, Primitive, sample
from dy2stat.program.primitives.elementwise import (
    abs_,
    cast,
    ceil,
    log,
    maximum,
    pow_,
    where,
)
from dy2stat.program.primitives.kernel_flow import repeat
from dy2stat.program.primitives.linalg.matrices import (
    REGULAR,
    as_row,
    each_matrix,
    identity_like,
    largest_magnitude,
    last_axis,
    row_range,
    slope_type,
    square_type,
    times,
    transposed,
    width,
)
from dy2stat.program.primitives.reductions import sum_
from dy2stat.program.primitives.shapes import concat, full_like, reshape, shape_of, slice_
from dy2stat.program.types import FLOAT32, INT64

Jet = list[Operand]  # a matrix, and perhaps its derivative along one direction

_SAMPLE = REGULAR[:, :2, :2] * [[[-0.9]], [[0.1]]]
_LARGEST_LOG2_NORM = 24  # of a matrix whose fourth power cannot overflow


def _log2_norm(a: Operand) -> Operand:
    """log2 of the largest sum over a column. 0 for a matrix that is not finite."""
    norm = largest_magnitude(as_row(sum_(abs_(a), axes=(last_axis(a) - 1,))))
    return log(where(norm < np.inf, norm, 1)) * (1 / math.log(2))


def _product(x: Jet, y: Jet) -> Jet:
    value = times(x[0], y[0])
    return [value] if len(x) == 1 else [value, times(x[0], y[1]) + times(x[1], y[0])]


def _scaled(x: Jet, factor: Operand) -> Jet:
    return [part * factor for part in x]


def _exponential(a: Jet) -> Jet:
    halvings = maximum(ceil(_log2_norm(a[0])) - _LARGEST_LOG2_NORM, 0)
    a = _scaled(a, pow_(0.5, halvings))
    square = _product(a, a)
    powers = [a, square, _product(square, a), _product(square, square)]
    # The norms of powers bound the series' tail. That of `a` alone may be far too large.
    bound = maximum(_log2_norm(powers[2][0]) / 3, _log2_norm(powers[3][0]) / 4)
    further = maximum(ceil(bound), 0)
    powers = [_scaled(x, pow_(0.5, further * exponent)) for exponent, x in enumerate(powers, 1)]
    return _squared(_taylor(powers), halvings + further)


def _taylor(powers: list[Jet]) -> Jet:
    """Horner's rule in the fourth power, to the degree at which 1 / degree! no longer counts."""
    *low, fourth = powers
    total: Jet = []
    for first in reversed(range(0, 16 if fourth[0].dtype == FLOAT32 else 20, 4)):
        terms = [_scaled(x, 1 / math.factorial(first + k)) for k, x in enumerate(low, 1)]
        terms += [_product(fourth, total)] if total else []
        total = [sum(others, start) for start, *others in zip(*terms)]
        total[0] = total[0] + identity_like(total[0]) * (1 / math.factorial(first))
    return total


def _squared(x: Jet, counts: Operand) -> Jet:
    """Each matrix, squared its own number of times."""

    def square_once(left: Operand, *x: Operand) -> list[Operand]:
        return [left - 1, *(where(left > 0, new, old) for new, old in zip(_product([*x], [*x]), x))]

    flat = reshape(counts, sizes=(1, math.prod(shape_of(counts))))
    most = cast(reshape(largest_magnitude(flat), sizes=()), dtype=INT64)
    return repeat(most, square_once, [counts, *x])[1:]


def _matrix_exp(a: Operand) -> Operand:
    return _exponential([a])[0]


def _pulled_back(grad: Operand, a: Operand) -> Operand:
    """In this form it shares the powers of `a` with the exponential itself."""
    return transposed(matrix_exp_slope(a, transposed(grad)))


matrix_exp = Primitive(
    "matrix_exp",
    square_type,
    _matrix_exp,
    vjp=[lambda grad, _, a: _pulled_back(grad, a)],
    decomposition=_matrix_exp,
    rows=each_matrix,
    samples=[sample(_SAMPLE)],
)


def _matrix_exp_slope(a: Operand, direction: Operand) -> Operand:
    return _exponential([a, direction])[1]


def _slope_vjp(grad: Operand, _: Operand, a: Operand, direction: Operand) -> Operand:
    """A function of [[a, e], [0, a]] has its derivative along `e` in the upper right."""
    side, last, zeros = width(a), last_axis(a), full_like(a, 0)

    def doubled(x: Operand, corner: Operand) -> Operand:
        return concat(concat(x, corner, axis=last), concat(zeros, x, axis=last), axis=last - 1)

    whole = matrix_exp_slope(doubled(a, transposed(grad)), doubled(direction, zeros))
    return transposed(slice_(row_range(whole, 0, side), axis=last, step=1, sizes=(side, side)))


# The derivative of the exponential at `a` along a direction.
matrix_exp_slope: Primitive = Primitive(
    "matrix_exp_slope",
    slope_type,
    _matrix_exp_slope,
    vjp=[_slope_vjp, lambda grad, _, a, _direction: _pulled_back(grad, a)],
    decomposition=_matrix_exp_slope,
    linear=[1],
    rows=each_matrix,
    samples=[sample(_SAMPLE[0], (2, 2))],
)
