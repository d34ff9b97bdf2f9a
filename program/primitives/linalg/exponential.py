"""The matrix exponential, by a Taylor polynomial of a scaled matrix that is then squared."""

import math

import numpy as np

from dy2stat.program.primitive import Operand, Primitive, sample
from dy2stat.program.primitives.control import repeat
from dy2stat.program.primitives.elementwise import (
    abs_,
    cast,
    ceil,
    log,
    maximum,
    pow_,
    where,
)
from dy2stat.program.primitives.linalg.matrices import (
    REGULAR,
    as_row,
    each_matrix,
    identity_like,
    largest_magnitude,
    last_axis,
    row_range,
    square_type,
    times,
    transposed,
    width,
)
from dy2stat.program.primitives.reductions import sum_
from dy2stat.program.primitives.shapes import concat, full_like, reshape, shape_of, slice_
from dy2stat.program.types import FLOAT32, INT64

_LARGEST_LOG2_NORM = 24  # of a matrix whose fourth power cannot overflow


def _log2_norm(a: Operand) -> Operand:
    """Of the largest sum over a column. 0 for a matrix that is not finite."""
    norm = largest_magnitude(as_row(sum_(abs_(a), axes=(last_axis(a) - 1,))))
    return log(where(norm < np.inf, norm, 1)) * (1 / math.log(2))


def _matrix_exp(a: Operand) -> Operand:
    halvings = maximum(ceil(_log2_norm(a)) - _LARGEST_LOG2_NORM, 0)
    a = a * pow_(0.5, halvings)
    square = times(a, a)
    powers = [identity_like(a), a, square, times(square, a), times(square, square)]
    # The norms of powers bound the series' tail. That of `a` alone may be far too large.
    further = maximum(ceil(maximum(_log2_norm(powers[3]) / 3, _log2_norm(powers[4]) / 4)), 0)
    for exponent in range(1, 5):
        powers[exponent] = powers[exponent] * pow_(0.5, further * exponent)
    return _squared(_taylor(powers), halvings + further)


def _taylor(powers: list[Operand]) -> Operand:
    """Horner's rule in the fourth power, to the degree at which 1 / degree! no longer counts."""
    *low, fourth = powers
    total = None
    for first in reversed(range(0, 12 if fourth.dtype == FLOAT32 else 20, 4)):
        terms = [power * (1 / math.factorial(first + k)) for k, power in enumerate(low)]
        total = sum(terms[1:], terms[0] if total is None else terms[0] + times(fourth, total))
    return total


def _squared(x: Operand, counts: Operand) -> Operand:
    """Each matrix, squared its own number of times."""
    flat = reshape(counts, sizes=(1, math.prod(shape_of(counts))))
    most = cast(reshape(largest_magnitude(flat), sizes=()), dtype=INT64)
    return repeat(most, lambda x, left: [where(left > 0, times(x, x), x), left - 1], [x, counts])[0]


def _matrix_exp_vjp(grad: Operand, _: Operand, a: Operand) -> Operand:
    """The exponential of [[a, e], [0, a]] has the derivative along `e` in its upper right."""
    a, side, last = transposed(a), width(a), last_axis(a)
    upper, lower = concat(a, grad, axis=last), concat(full_like(a, 0), a, axis=last)
    whole = matrix_exp(concat(upper, lower, axis=last - 1))
    return slice_(row_range(whole, 0, side), axis=last, step=1, sizes=(side, side))


matrix_exp: Primitive = Primitive(
    "matrix_exp",
    square_type,
    _matrix_exp,
    vjp=[_matrix_exp_vjp],
    decomposition=_matrix_exp,
    rows=each_matrix,
    samples=[sample(REGULAR[:, :2, :2] * [[[-0.9]], [[0.1]]])],
)
