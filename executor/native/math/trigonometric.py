"""sin and cos."""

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


def _shifted_sine(f: Function, x: Numeric, name: str, quarter_turns: int) -> Numeric:
    """sin(x + quarter_turns * pi / 2), from x = n pi / 2 + r."""
    widths, limit = _REDUCTION[x.dtype.name, f.target.has_fma]
    n, quadrant = nearest_multiple(f, x, PI / 2)
    r = subtract_multiple(f, x, n, split(PI / 2, widths))
    square = r * r
    sine = r * f.fma(polynomial(f, square, coefficients.SIN), square, 1)
    cosine = f.fma(polynomial(f, square, coefficients.COS), square, 1)

    if quarter_turns:
        quadrant += quarter_turns
    sign = (quadrant & 2) << (8 * x.dtype.itemsize - 2)
    result = (bits_of(f.select(quadrant & 1 == 0, sine, cosine)) ^ sign).bitcast(x.dtype)
    return patched(f, result, abs(x) > limit, lambda: f.libm(name, x))
