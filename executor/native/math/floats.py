"""What the vector functions are built from: polynomials, bit tricks and exact arithmetic."""

from collections.abc import Callable, Mapping, Sequence
from fractions import Fraction
from functools import cache
from math import frexp

from dy2stat.executor.native.llvm import Function, Numeric, Operand

LN2 = Fraction("0.693147180559945309417232121458176568075500134360255254120680")
PI = Fraction("3.141592653589793238462643383279502884197169399375105820974944")

Pair = tuple[Numeric, Numeric]  # a number held as a rounded value and the remainder
Table = Mapping[str, Sequence[float]]  # by dtype, a polynomial's coefficients from degree 0 up


def mantissa_bits(x: Numeric) -> int:
    return 23 if x.dtype == "float32" else 52


def exponent_bias(x: Numeric) -> int:
    return 127 if x.dtype == "float32" else 1023


def bits_of(x: Numeric) -> Numeric:
    return x.bitcast(f"int{8 * x.dtype.itemsize}")


def outlined(
    f: Function, emit: Callable[..., Numeric], *operands: Numeric, **options: int
) -> Numeric:
    """`emit(f, *operands, **options)` as a call, so that a module compiles a long formula once."""
    shared = f.module.function(emit.__name__.strip("_"), [operand.type for operand in operands])
    result: Numeric = f.call(shared.finish(emit(shared, *shared.params, **options)), *operands)
    return result


def patched(f: Function, usual: Numeric, is_rare: Numeric, rare: Callable[[], Numeric]) -> Numeric:
    """`usual`, with `rare()` in the lanes where `is_rare` holds. It runs only if there are any."""
    with f.when(is_rare.reduce("or"), default=[usual], rare=True) as branch:
        branch.give(f.select(is_rare, rare(), usual))
    result: Numeric = branch.results[0]
    return result


def polynomial(f: Function, x: Numeric, table: Table) -> Numeric:
    *lower, highest = table[x.dtype.name]
    total = x.like(highest)
    for coefficient in reversed(lower):
        total = f.fma(total, x, coefficient)
    return total


def rational(f: Function, x: Numeric, numerator: Table, denominator: Table) -> Numeric:
    return polynomial(f, x, numerator) / polynomial(f, x, denominator)


def nearest_multiple(f: Function, x: Numeric, unit: Fraction, offset: int = 0) -> Pair:
    """`n = round(x / unit)` as a float, and an integer whose low bits are `n + offset`.

    The rounding comes from adding `shifter`, a number so large that its last place is 1.
    """
    shifter = 1.5 * 2.0 ** mantissa_bits(x) + offset
    shifted = f.fma(x, float(1 / unit), shifter)
    return shifted - shifter, bits_of(shifted)


def subtract_multiple(f: Function, x: Numeric, n: Numeric, parts: Sequence[float]) -> Numeric:
    """`x - n * sum(parts)`, taking the largest part first so that nothing is lost."""
    for part in parts:
        x = f.fma(n, -part, x)
    return x


@cache
def split(number: Fraction, widths: tuple[int, ...]) -> tuple[float, ...]:
    """Positive floats of `widths` significant bits whose sum approaches `number`."""
    parts = []
    for width in widths:
        last_place = Fraction(2) ** (frexp(number)[1] - width)
        part = number // last_place * last_place
        parts.append(float(part))
        number -= part
    return tuple(parts)


def power_of_two(biased: Numeric, like: Numeric) -> Numeric:
    """The float whose exponent field is the low bits of `biased`."""
    return (biased << mantissa_bits(like)).bitcast(like.dtype)


def clamp(f: Function, x: Numeric, low: float, high: float) -> Numeric:
    """`x` kept between the bounds. NaN stays NaN."""
    return f.minimum(f.maximum(x, low), high)


def two_sum(a: Numeric, b: Numeric) -> Pair:
    """`a + b` exactly, provided that `a` is zero or the larger. Emit under `Function.exact`."""
    total = a + b
    return total, b - (total - a)


def two_product(f: Function, a: Numeric, b: Operand) -> Pair:
    """`a * b` to twice the precision. Emit under `Function.exact`."""
    product = a * b
    if f.target.has_fma:
        return product, f.fma(a, b, -product)
    (a_high, a_low), (b_high, b_low) = (
        _halves(a),
        _halves(b if isinstance(b, Numeric) else a.like(b)),
    )
    return product, a_high * b_high - product + a_high * b_low + a_low * b_high + a_low * b_low


def _halves(x: Numeric) -> Pair:
    """Two parts of `x` that are short enough to multiply without rounding."""
    high = (bits_of(x) & -(1 << mantissa_bits(x) // 2 + 1)).bitcast(x.dtype)
    return high, x - high
