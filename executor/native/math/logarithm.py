"""log and the functions made from it."""

from fractions import Fraction
from math import inf, nan, sqrt

from dy2stat.executor.native.llvm import Function, Numeric
from dy2stat.executor.native.math import coefficients
from dy2stat.executor.native.math.exponential import LN2_WIDTHS, exp
from dy2stat.executor.native.math.floats import (
    LN2,
    Pair,
    bits_of,
    exponent_bias,
    mantissa_bits,
    outlined,
    polynomial,
    split,
    two_product,
    two_sum,
)


def log(f: Function, x: Numeric) -> Numeric:
    exponent, m = _decompose(f, x)
    s = m / (2 + m)
    square = s * s
    # log(1 + m) = 2 s + ..., and 2 s = m - s m. Leading with the exact m damps the rounding of s.
    near_zero = f.fma(s, f.fma(polynomial(f, square, coefficients.LOG), square, -m), m)
    return _with_log_limits(f, x, f.fma(exponent, float(LN2), near_zero))


def log1p(f: Function, x: Numeric) -> Numeric:
    """The logarithm of the rounded 1 + x, corrected to first order for what the rounding lost."""
    with f.exact():
        rounded = 1 + x
        lost = (x - (rounded - 1)) / rounded
    result = log(f, rounded) + f.select(abs(lost) < 1, lost, 0)
    return f.select(rounded == 1, x, result)


def softplus(f: Function, x: Numeric) -> Numeric:
    return f.maximum(x, 0) + log1p(f, exp(f, -abs(x)))


def power(f: Function, x: Numeric, y: Numeric) -> Numeric:
    """C's pow."""
    return outlined(f, _power, x, y)


def _power(f: Function, x: Numeric, y: Numeric) -> Numeric:
    size = abs(x)
    with f.exact():
        if x.dtype == "float32":
            result = exp(f, y.cast("float64") * log(f, size.cast("float64"))).cast("float32")
        else:
            high, low = _precise_log(f, size)
            product, error = two_product(f, y, _with_log_limits(f, size, high))
            result = exp(f, product, f.select(abs(product) < 1000, f.fma(y, low, error), 0))
    whole = f.intrinsic("floor", y) == y
    odd = whole & (f.intrinsic("floor", y * 0.5) != y * 0.5)
    result = f.select(odd, f.intrinsic("copysign", result, x), result)
    result = f.select((x < 0) & (x > -inf) & ~whole, nan, result)
    return f.select((y == 0) | (x == 1) | ((size == 1) & (abs(y) == inf)), 1, result)


def _precise_log(f: Function, x: Numeric) -> Pair:
    """log(x) in float64 to 63 bits: y * log(x) may be near 700, and so magnify its error."""
    exponent, m = _decompose(f, x)
    divisor, divisor_low = two_sum(m.like(2), m)
    s = m / divisor
    back, back_low = two_product(f, s, divisor)
    s_low = (m - back - back_low - s * divisor_low) / divisor

    square, square_low = two_product(f, s, s)
    cube, cube_low = two_product(f, square, s)
    two_thirds, two_thirds_low = split(Fraction(2, 3), (53, 53))
    cubic, cubic_low = two_product(f, cube, two_thirds)
    cubic_low += (cube_low + square_low * s) * two_thirds + cube * two_thirds_low
    tail = cube * square * polynomial(f, square, coefficients.LOG_TAIL)

    ln2, ln2_low = split(LN2, LN2_WIDTHS["float64"])
    total, first_error = two_sum(exponent * ln2, 2 * s)
    total, second_error = two_sum(total, cubic)
    low = first_error + second_error + cubic_low + 2 * s_low / (1 - square) + exponent * ln2_low
    return two_sum(total, low + tail)


def _decompose(f: Function, x: Numeric) -> Pair:
    """x = 2^exponent (1 + m), with 1 + m between sqrt(1/2) and sqrt(2)."""
    width = mantissa_bits(x)
    subnormal = x < 2.0 ** (1 - exponent_bias(x))
    bits = bits_of(f.select(subnormal, x * 2.0**width, x))
    exponent = (bits - bits_of(x.like(sqrt(0.5)))) >> width
    m = (bits - (exponent << width)).bitcast(x.dtype) - 1
    return exponent.cast("int32").cast(x.dtype) - f.select(subnormal, x.like(width), 0), m


def _with_log_limits(f: Function, x: Numeric, result: Numeric) -> Numeric:
    limit = f.select(x == 0, -inf, f.select(x < 0, nan, x))
    return f.select((x > 0) & (x < inf), result, limit)
