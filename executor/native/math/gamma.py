"""The logarithm of the gamma function, and its derivatives."""

import math
from collections.abc import Callable
from fractions import Fraction
from functools import cache

from dy2stat.executor.native.llvm import Function, Numeric
from dy2stat.executor.native.math import coefficients
from dy2stat.executor.native.math.arithmetic import constant_power
from dy2stat.executor.native.math.floats import (
    mantissa_bits,
    outlined,
    patched,
    polynomial,
    rational,
    split,
)
from dy2stat.executor.native.math.logarithm import log
from dy2stat.program.primitives.special import BERNOULLI

_ASYMPTOTIC_FROM = 4
_DIGAMMA_ROOT = Fraction("1.461632144968362341262659542325721328468196204006446351295988")
# How many terms of polygamma's series are added, and how many Bernoulli terms stand for the rest.
# With n and k of them the error is near (k / (pi e n))^(2 k), whatever the order.
_TERMS = {"float32": (5, 4), "float64": (10, 8)}
_LARGEST_FINITE_FACTORIAL = 170


def lgamma(f: Function, x: Numeric) -> Numeric:
    return outlined(f, _lgamma, x)


def polygamma(f: Function, x: Numeric, order: int) -> Numeric:
    return outlined(f, _polygamma, x, order=order)


def _lgamma(f: Function, x: Numeric) -> Numeric:
    def negative() -> Numeric:
        reflected = _reflect(f, x, -1, lambda y: outlined(f, _positive_lgamma, y))
        result: Numeric = f.select(x == -math.inf, x, reflected)  # as scipy has it
        return result

    return patched(f, outlined(f, _positive_lgamma, x), x < 0, negative)


def _polygamma(f: Function, x: Numeric, order: int) -> Numeric:
    def positive(y: Numeric) -> Numeric:
        if order == 0:
            return outlined(f, _positive_digamma, y)
        return outlined(f, _positive_polygamma, y, order=order)

    def negative() -> Numeric:
        at_poles = math.nan if order == 0 else math.inf if order % 2 else -math.inf
        is_pole = f.intrinsic("floor", x) == x
        result: Numeric = f.select(is_pole, at_poles, _reflect(f, x, order, positive))
        return result

    return patched(f, positive(x), x < 0, negative)


def _reflect(
    f: Function, x: Numeric, order: int, positive: Callable[[Numeric], Numeric]
) -> Numeric:
    """The value at a negative `x` of g, derivative `order + 1` of lgamma.

    By Euler's reflection formula, g(x) + sign g(1 - x) has period 1. It is taken between 0 and 1.
    """
    above, below = x - f.intrinsic("floor", x), abs(f.intrinsic("ceil", x) - x)
    sign = 1 if order % 2 else -1
    at_above, at_below = positive(above), sign * positive(below)
    total = at_above + at_below - sign * positive(1 - x)
    # At a high order several terms overflow, and the one from the nearest pole is the largest.
    result: Numeric = f.select(total == total, total, f.select(above < below, at_above, at_below))
    return result


def _positive_lgamma(f: Function, x: Numeric) -> Numeric:
    logarithm, inverse = log(f, x), 1 / x
    y = f.select(x < 1, x, x - 1)  # below 1, gamma(x) = gamma(1 + x) / x
    factor = 0.375 + rational(f, y, coefficients.LGAMMA_SMALL, coefficients.LGAMMA_SMALL_DIVISOR)
    small = f.fma(y * (y - 1), factor, f.select(x < 1, -logarithm, 0))
    series = polynomial(f, inverse * inverse, coefficients.LGAMMA_LARGE)
    rest = f.fma(series, inverse, (math.log(2 * math.pi) - 1) / 2)
    result: Numeric = f.select(x < _ASYMPTOTIC_FROM, small, f.fma(x - 0.5, logarithm - 1, rest))
    return result


def _positive_digamma(f: Function, x: Numeric) -> Numeric:
    root, root_error = split(_DIGAMMA_ROOT, (mantissa_bits(x) + 1,) * 2)
    factor = 0.75 + rational(f, x, coefficients.DIGAMMA_SMALL, coefficients.DIGAMMA_SMALL_DIVISOR)
    is_small = x < _ASYMPTOTIC_FROM
    # One division serves both sides: it gives digamma itself for a small x, and 1 / x otherwise.
    quotient = f.select(is_small, (x - root - root_error) * factor, 1) / x
    series = polynomial(f, quotient * quotient, coefficients.DIGAMMA_LARGE)
    large = f.fma(f.fma(series, quotient, -0.5), quotient, log(f, x))
    result: Numeric = f.select(is_small, quotient, large)
    return result


def _positive_polygamma(f: Function, x: Numeric, order: int) -> Numeric:
    """+- n! times the sum of (x + k)^-(n + 1) over k >= 0, its tail by Euler and Maclaurin."""
    added, bernoulli_terms = _TERMS[x.dtype.name]
    scale, leftover = _factorial_as_power(order, mantissa_bits(x) + 1)
    tail_terms = [
        number * math.comb(order + 2 * k - 1, 2 * k)
        for k, number in enumerate(BERNOULLI[:bernoulli_terms], 1)
    ]
    ratio = scale / (x + added)
    in_powers_of_ratio = [term / scale ** (2 * k) for k, term in enumerate(tail_terms, 1)]
    series = polynomial(f, ratio * ratio, {x.dtype.name: in_powers_of_ratio})
    series = f.fma(f.fma(series, ratio, order / (2 * scale)), ratio, 1)
    tail = constant_power(ratio, order) * (series * (scale / order))
    with f.loop(-1, start=added - 1, step=-1, carry=[tail]) as term:  # the smallest first
        base = scale / (x + term.index.cast(x.dtype))
        term.next(term.carried[0] + constant_power(base, order + 1))
    total: Numeric = term.results[0] * (leftover if order % 2 else -leftover)
    return total


@cache
def _factorial_as_power(n: int, bits: int) -> tuple[float, float]:
    """A scale of `bits` bits, and n! / scale^(n + 1), which is near 1.

    With the scale inside each power, nothing overflows or underflows unless the result does.
    """
    (scale,) = split(Fraction(math.exp(math.lgamma(n + 1) / (n + 1))), (bits,))
    if n > _LARGEST_FINITE_FACTORIAL:
        return scale, math.exp(math.lgamma(n + 1) - (n + 1) * math.log(scale))
    return scale, float(math.factorial(n) / Fraction(scale) ** (n + 1))
