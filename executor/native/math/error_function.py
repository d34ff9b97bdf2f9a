"""The error function, its complement and its inverse."""

from math import inf

from dy2stat.executor.native.llvm import Function, Numeric
from dy2stat.executor.native.math import coefficients
from dy2stat.executor.native.math.exponential import exp
from dy2stat.executor.native.math.floats import outlined, patched, polynomial, rational, two_product
from dy2stat.executor.native.math.logarithm import log

_ERF_ROUNDS_TO_ONE = {"float32": 4.0, "float64": 6.0}
_ERFC_UNDERFLOWS = {"float32": 10.5, "float64": 27.5}


def erf(f: Function, x: Numeric) -> Numeric:
    size = f.minimum(abs(x), _ERF_ROUNDS_TO_ONE[x.dtype.name])
    small = f.fma(polynomial(f, size * size, coefficients.ERF_SMALL), size, size)
    large = 1 - exp(f, polynomial(f, size - 1, coefficients.ERF_LARGE))
    return f.intrinsic("copysign", f.select(size > 1, large, small), x)


def erfc(f: Function, x: Numeric) -> Numeric:
    size = f.minimum(abs(x), _ERFC_UNDERFLOWS[x.dtype.name])
    with f.exact():  # exp would magnify the rounding of the square by up to 750
        square, square_error = two_product(f, size, size)
    slope = 1.75 + rational(f, size, coefficients.ERFC, coefficients.ERFC_DIVISOR)
    tail = exp(f, -square, -square_error) / f.fma(size, slope, 1)
    result: Numeric = f.select(x < 0, 2 - tail, tail)
    return result


def erfinv(f: Function, x: Numeric) -> Numeric:
    return outlined(f, _erfinv, x)


def _erfinv(f: Function, x: Numeric) -> Numeric:
    """erfinv(x) / x is a smooth function of w = -log(1 - x^2), and tends to sqrt(w)."""
    w = -log(f, (1 - x) * (1 + x))

    def tail() -> Numeric:
        root = f.intrinsic("sqrt", w)
        rest = rational(f, root - 2.5, coefficients.ERFINV_TAIL, coefficients.ERFINV_TAIL_DIVISOR)
        return root + f.select(w == inf, 0, rest)

    return x * patched(f, polynomial(f, w - 3.125, coefficients.ERFINV_CENTRE), w > 6.25, tail)
