"""exp and the functions made from it."""

from dy2stat.executor.native.llvm import Function, Numeric
from dy2stat.executor.native.math import coefficients
from dy2stat.executor.native.math.floats import (
    LN2,
    bits_of,
    clamp,
    exponent_bias,
    mantissa_bits,
    nearest_multiple,
    polynomial,
    power_of_two,
    split,
    subtract_multiple,
)

# Outside this range of arguments, exp is zero or infinite.
_EXP_RANGE = {"float32": (-104.0, 89.0), "float64": (-746.0, 710.0)}
# ln(2) is split into parts of these many bits, so that the first times any exponent is exact.
LN2_WIDTHS = {"float32": (15, 24), "float64": (40, 53)}


def exp(f: Function, x: Numeric, correction: Numeric | None = None) -> Numeric:
    """exp(x + correction), where `correction` is below the last place of `x`."""
    n, n_bits, r = _reduce(f, clamp(f, x, *_EXP_RANGE[x.dtype.name]))
    if correction is not None:
        r = r + correction
    near_one = f.fma(f.fma(polynomial(f, r, coefficients.EXP), r, 1), r, 1)
    return _scale(f, near_one, n, n_bits)


def expm1(f: Function, x: Numeric) -> Numeric:
    _, n_bits, r = _reduce(f, clamp(f, x, -40, _EXP_RANGE[x.dtype.name][1]))
    small = f.fma(polynomial(f, r, coefficients.EXP), r * r, r)
    half_scale = power_of_two(n_bits + (exponent_bias(x) - 1), x)  # 2^n itself may overflow
    return f.select(abs(x) < 2.0**-60, x, 2 * f.fma(half_scale, small, half_scale - 0.5))


def tanh(f: Function, x: Numeric) -> Numeric:
    """The addition theorem on x = a + r, where a = n ln(2) / 2 has tanh (2^n - 1) / (2^n + 1)."""
    x = clamp(f, x, -20, 20)
    n, biased = nearest_multiple(f, x, LN2 / 2, offset=exponent_bias(x))
    r = f.fma(n, -float(LN2 / 2), x)  # tanh flattens faster than this rounding error grows
    square = r * r
    t = r * f.fma(polynomial(f, square, coefficients.TANH), square, 1)
    scale = power_of_two(biased, x)
    above, below = 1 + scale, 1 - scale
    return f.fma(above, t, -below) / f.fma(-below, t, above)


def sigmoid(f: Function, x: Numeric) -> Numeric:
    decay = exp(f, -abs(x))
    return f.select(x < 0, decay, 1) / (1 + decay)


def _reduce(f: Function, x: Numeric) -> tuple[Numeric, Numeric, Numeric]:
    """x = n ln(2) + r: `n` as a float and in an integer's low bits, and `r`."""
    n, n_bits = nearest_multiple(f, x, LN2)
    return n, n_bits, subtract_multiple(f, x, n, split(LN2, LN2_WIDTHS[x.dtype.name]))


def _scale(f: Function, x: Numeric, n: Numeric, n_bits: Numeric) -> Numeric:
    """x 2^n, which may overflow or be subnormal."""
    if f.target.name == "avx512" and x.lanes * x.dtype.itemsize in (16, 32, 64):
        return _scale_avx512(x, n)
    whole = n_bits - bits_of(x.like(1.5 * 2.0 ** mantissa_bits(x)))
    half, bias = (whole.bitcast(f"u{whole.dtype}") >> 1).bitcast(whole.dtype), exponent_bias(x)
    with f.exact():
        return x * power_of_two(half + bias, x) * power_of_two(whole - half + bias, x)


def _scale_avx512(x: Numeric, n: Numeric) -> Numeric:
    bits = 8 * x.lanes * x.dtype.itemsize
    name = f"llvm.x86.avx512.mask.scalef.{'ps' if x.dtype == 'float32' else 'pd'}.{bits}"
    all_lanes = f"i{max(x.lanes, 8)} -1"
    rounding = ", i32 4" if bits == 512 else ""  # 4 is the current mode
    return x.derive(f"call {x.type.text} @{name}({x}, {n}, {x}, {all_lanes}{rounding})", x.type)
