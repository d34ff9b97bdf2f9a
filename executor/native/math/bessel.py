"""The modified Bessel functions of the first kind and of whole order, plain and scaled."""

from math import inf

from dy2stat.executor.native.llvm import Function, Numeric
from dy2stat.executor.native.math import coefficients
from dy2stat.executor.native.math.exponential import exp
from dy2stat.executor.native.math.floats import outlined, polynomial

_ASYMPTOTIC_FROM = 8
# The continued fraction starts at this multiple of the order, from which it converges in time.
_REACH = {"float32": 4, "float64": 6}


def bessel_i(f: Function, x: Numeric, order: int) -> Numeric:
    return outlined(f, _bessel, x, order=order, is_scaled=False)


def bessel_ie(f: Function, x: Numeric, order: int) -> Numeric:
    """exp(-|x|) I(x)."""
    return outlined(f, _bessel, x, order=order, is_scaled=True)


def _bessel(f: Function, x: Numeric, order: int, is_scaled: bool) -> Numeric:
    size = abs(x)
    if order < 2:
        result = _series(f, size, order)
    else:
        result = _by_recurrence(f, size, order, _series(f, size, 0), _series(f, size, 1))
    is_small = size < _ASYMPTOTIC_FROM
    if is_scaled:
        result *= exp(f, f.select(is_small, -size, 0))
    else:
        root = exp(f, f.select(is_small, 0, size * 0.5))  # exp(x) overflows before I(x) does
        result = f.select(size == inf, size, result * root * root)
    return f.intrinsic("copysign", result, x) if order % 2 else result


def _series(f: Function, x: Numeric, order: int) -> Numeric:
    """I0 or I1: plain for a small `x`, and scaled by exp(-x) for a large one."""
    square = x * x
    if order == 0:
        small = f.fma(polynomial(f, square, coefficients.I0_SMALL), square, 1)
    else:
        small = x * f.fma(polynomial(f, square, coefficients.I1_SMALL), square, 0.5)
    envelope = coefficients.I1_LARGE if order else coefficients.I0_LARGE
    large = polynomial(f, 2 * _ASYMPTOTIC_FROM / x - 1, envelope) / f.intrinsic("sqrt", x)
    result: Numeric = f.select(x < _ASYMPTOTIC_FROM, small, large)
    return result


def _by_recurrence(f: Function, x: Numeric, order: int, zeroth: Numeric, first: Numeric) -> Numeric:
    """I(k + 1) = I(k - 1) - 2 k I(k) / x, which is stable upwards only while x > k^2.

    For a smaller `x`, the ratios I(k) / I(k - 1) are found downwards, as a continued fraction.
    """
    twice_inverse = 2 / x
    with f.loop(order, start=1, carry=[zeroth, first]) as up:
        before, current = up.carried
        up.next(current, f.fma(-up.index.cast(x.dtype) * twice_inverse, current, before))

    is_near = x < order * (order + 1.0)
    with f.when(is_near.reduce("or"), default=up.results[1:]) as branch:
        start = _REACH[x.dtype.name] * (order + 1)
        with f.loop(1, start, step=-1, carry=[x.like(0), first]) as down:
            ratio, product = down.carried
            ratio = x / f.fma(x, ratio, (2 * down.index).cast(x.dtype))
            down.next(ratio, f.select(down.index <= order, product * ratio, product))
        branch.give(f.select(is_near, down.results[1], up.results[1]))
    result: Numeric = branch.results[0]
    return result
