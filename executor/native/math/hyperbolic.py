"""The hyperbolic functions and their inverses. tanh is beside exp, whose reduction it shares."""

from math import nan

from dy2stat.executor.native.llvm import Function, Numeric
from dy2stat.executor.native.math.exponential import exp, expm1
from dy2stat.executor.native.math.floats import patched
from dy2stat.executor.native.math.logarithm import log1p

# Past these, exp or a square overflows before the result does, and the C library takes over.
_LARGEST_EXPONENT = {"float32": 88.0, "float64": 709.0}
_LARGEST_SQUARED = 2.0**60


def sinh(f: Function, x: Numeric) -> Numeric:
    grown = expm1(f, abs(x))
    result = f.intrinsic("copysign", 0.5 * (grown + grown / (grown + 1)), x)
    return patched(f, result, abs(x) > _LARGEST_EXPONENT[x.dtype.name], lambda: f.libm("sinh", x))


def cosh(f: Function, x: Numeric) -> Numeric:
    grown = exp(f, abs(x))
    result = f.fma(grown, 0.5, 0.5 / grown)
    return patched(f, result, abs(x) > _LARGEST_EXPONENT[x.dtype.name], lambda: f.libm("cosh", x))


def asinh(f: Function, x: Numeric) -> Numeric:
    excess = abs(x) + x * x / (1 + f.intrinsic("sqrt", f.fma(x, x, 1)))
    result = f.intrinsic("copysign", log1p(f, excess), x)
    return patched(f, result, abs(x) > _LARGEST_SQUARED, lambda: f.libm("asinh", x))


def acosh(f: Function, x: Numeric) -> Numeric:
    excess = (x - 1) + f.intrinsic("sqrt", (x - 1) * (x + 1))
    result = f.select(x < 1, nan, log1p(f, excess))
    return patched(f, result, x > _LARGEST_SQUARED, lambda: f.libm("acosh", x))


def atanh(f: Function, x: Numeric) -> Numeric:
    return f.intrinsic("copysign", 0.5 * log1p(f, 2 * abs(x) / (1 - abs(x))), x)
