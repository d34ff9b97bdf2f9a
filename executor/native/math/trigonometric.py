"""The trigonometric functions and their inverses."""

from dy2stat.executor.native.llvm import Function, Numeric
from dy2stat.executor.native.math import coefficients
from dy2stat.executor.native.math.floats import (
    PI,
    bits_of,
    nearest_multiple,
    patched,
    polynomial,
    split,
    subtract_multiple,
)

# By dtype and FMA: the widths of the parts of pi / 2, and the largest argument that they
# reduce accurately. Without FMA, a part must leave room for the bits of its multiplier.
_REDUCTION = {
    ("float32", True): ((24, 24, 24), 2.0**15),
    ("float32", False): ((13, 13, 13, 24), 2.0**11),
    ("float64", True): ((53, 53, 53), 2.0**30),
    ("float64", False): ((33, 33, 33, 53), 2.0**20),
}


def sin(f: Function, x: Numeric) -> Numeric:
    return _shifted_sine(f, x, "sin", quarter_turns=0)


def cos(f: Function, x: Numeric) -> Numeric:
    return _shifted_sine(f, x, "cos", quarter_turns=1)


def tan(f: Function, x: Numeric) -> Numeric:
    quadrant, sine, cosine = _reduce(f, x)
    is_even = quadrant & 1 == 0
    result = f.select(is_even, sine, -cosine) / f.select(is_even, cosine, sine)
    return _with_huge_arguments(f, result, x, "tan")


def _shifted_sine(f: Function, x: Numeric, name: str, quarter_turns: int) -> Numeric:
    """sin(x + quarter_turns * pi / 2)."""
    quadrant, sine, cosine = _reduce(f, x)
    if quarter_turns:
        quadrant += quarter_turns
    sign = (quadrant & 2) << (8 * x.dtype.itemsize - 2)
    result = (bits_of(f.select(quadrant & 1 == 0, sine, cosine)) ^ sign).bitcast(x.dtype)
    return _with_huge_arguments(f, result, x, name)


def _reduce(f: Function, x: Numeric) -> tuple[Numeric, Numeric, Numeric]:
    """For x = n pi / 2 + r: `n` in an integer's low bits, sin(r) and cos(r)."""
    widths, _ = _REDUCTION[x.dtype.name, f.target.has_fma]
    n, quadrant = nearest_multiple(f, x, PI / 2)
    r = subtract_multiple(f, x, n, split(PI / 2, widths))
    square = r * r
    sine = r * f.fma(polynomial(f, square, coefficients.SIN), square, 1)
    return quadrant, sine, f.fma(polynomial(f, square, coefficients.COS), square, 1)


def _with_huge_arguments(f: Function, result: Numeric, x: Numeric, name: str) -> Numeric:
    _, limit = _REDUCTION[x.dtype.name, f.target.has_fma]
    return patched(f, result, abs(x) > limit, lambda: f.libm(name, x))


def atan2(f: Function, y: Numeric, x: Numeric) -> Numeric:
    """The angle in the first octant, reflected into its own."""
    rise, run = abs(y), abs(x)
    is_steep = rise > run
    ratio = f.select(is_steep, run, rise) / f.select(is_steep, rise, run)
    ratio = f.select(rise == run, (rise > 0).cast(x.dtype), ratio)  # for 0 / 0 and inf / inf
    square = ratio * ratio
    angle = f.fma(polynomial(f, square, coefficients.ATAN), square * ratio, ratio)
    angle = f.select(is_steep, float(PI / 2) - angle, angle)
    return f.intrinsic("copysign", f.select(bits_of(x) < 0, float(PI) - angle, angle), y)


def atan(f: Function, x: Numeric) -> Numeric:
    return atan2(f, x, x.like(1))


def asin(f: Function, x: Numeric) -> Numeric:
    return atan2(f, x, _other_leg(f, x))


def acos(f: Function, x: Numeric) -> Numeric:
    return atan2(f, _other_leg(f, x), x)


def _other_leg(f: Function, x: Numeric) -> Numeric:
    return f.intrinsic("sqrt", f.fma(-x, x, 1) if f.target.has_fma else (1 - x) * (1 + x))
