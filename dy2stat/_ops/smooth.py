"""The smooth functions of each element. Integers are taken as floats of the default dtype."""

import math

from dy2stat._core.dispatch import apply, apply_several, bind, is_eager_float, run_unary, sizes
from dy2stat._core.operators import binary
from dy2stat._core.promotion import promote
from dy2stat._core.tensor import Tensor
from dy2stat._ops.arguments import TensorLike, as_float, as_inexact, as_int, common_shape, invalid
from dy2stat._ops.arithmetic import clip
from dy2stat._ops.calling import method
from dy2stat._ops.rearranging import stretched
from dy2stat.program import primitives as prim
from dy2stat.program.primitive import Primitive

__all__ = [
    "acos",
    "acosh",
    "asin",
    "asinh",
    "atan",
    "atan2",
    "atanh",
    "cos",
    "cosh",
    "deg2rad",
    "digamma",
    "erf",
    "erfc",
    "erfinv",
    "exp",
    "expm1",
    "hypot",
    "i0",
    "i0e",
    "i1",
    "i1e",
    "lgamma",
    "log",
    "log1p",
    "log2",
    "log10",
    "logaddexp",
    "logit",
    "polygamma",
    "rad2deg",
    "reciprocal",
    "rsqrt",
    "sigmoid",
    "sin",
    "sinh",
    "sqrt",
    "tan",
    "tanh",
]  # fmt: skip


def _smooth(primitive: Primitive, x: Tensor) -> Tensor:
    if is_eager_float(x):
        return run_unary(primitive, x, {})
    return bind(primitive, (as_inexact(x),), {})


@method
def exp(x: Tensor) -> Tensor:
    """e to the power of each element."""
    return _smooth(prim.exp, x)


@method
def expm1(x: Tensor) -> Tensor:
    """`exp(x) - 1`, accurate near 0."""
    return _smooth(prim.expm1, x)


@method
def log(x: Tensor) -> Tensor:
    """The natural logarithm."""
    return _smooth(prim.log, x)


@method
def log1p(x: Tensor) -> Tensor:
    """`log(1 + x)`, accurate near 0."""
    return _smooth(prim.log1p, x)


@method
def sqrt(x: Tensor) -> Tensor:
    """The square root."""
    return _smooth(prim.sqrt, x)


@method
def sin(x: Tensor) -> Tensor:
    """The sine of an angle in radians."""
    return _smooth(prim.sin, x)


@method
def cos(x: Tensor) -> Tensor:
    """The cosine of an angle in radians."""
    return _smooth(prim.cos, x)


@method
def tan(x: Tensor) -> Tensor:
    """The tangent of an angle in radians."""
    return _smooth(prim.tan, x)


@method
def asin(x: Tensor) -> Tensor:
    """The inverse sine."""
    return _smooth(prim.asin, x)


@method
def acos(x: Tensor) -> Tensor:
    """The inverse cosine."""
    return _smooth(prim.acos, x)


@method
def atan(x: Tensor) -> Tensor:
    """The inverse tangent."""
    return _smooth(prim.atan, x)


@method
def sinh(x: Tensor) -> Tensor:
    """The hyperbolic sine."""
    return _smooth(prim.sinh, x)


@method
def cosh(x: Tensor) -> Tensor:
    """The hyperbolic cosine."""
    return _smooth(prim.cosh, x)


@method
def tanh(x: Tensor) -> Tensor:
    """The hyperbolic tangent."""
    return _smooth(prim.tanh, x)


@method
def asinh(x: Tensor) -> Tensor:
    """The inverse hyperbolic sine."""
    return _smooth(prim.asinh, x)


@method
def acosh(x: Tensor) -> Tensor:
    """The inverse hyperbolic cosine."""
    return _smooth(prim.acosh, x)


@method
def atanh(x: Tensor) -> Tensor:
    """The inverse hyperbolic tangent."""
    return _smooth(prim.atanh, x)


@method
def sigmoid(x: Tensor) -> Tensor:
    """`1 / (1 + exp(-x))`."""
    return _smooth(prim.sigmoid, x)


@method
def erf(x: Tensor) -> Tensor:
    """The error function."""
    return _smooth(prim.erf, x)


@method
def erfc(x: Tensor) -> Tensor:
    """`1 - erf(x)`, accurate where that is small."""
    return _smooth(prim.erfc, x)


@method
def erfinv(x: Tensor) -> Tensor:
    """The inverse of `erf`: infinite at -1 and 1, and NaN beyond."""
    return _smooth(prim.erfinv, x)


@method
def i0(x: Tensor) -> Tensor:
    """The modified Bessel function of the first kind and order 0."""
    return apply(prim.bessel_i, as_float(x), order=0)


@method
def i1(x: Tensor) -> Tensor:
    """The modified Bessel function of the first kind and order 1."""
    return apply(prim.bessel_i, as_float(x), order=1)


@method
def i0e(x: Tensor) -> Tensor:
    """`exp(-abs(x)) * i0(x)`, without overflow."""
    return apply(prim.bessel_ie, as_float(x), order=0)


@method
def i1e(x: Tensor) -> Tensor:
    """`exp(-abs(x)) * i1(x)`, without overflow."""
    return apply(prim.bessel_ie, as_float(x), order=1)


@method
def lgamma(x: Tensor) -> Tensor:
    """The logarithm of the gamma function's absolute value."""
    return _smooth(prim.lgamma, x)


@method
def rsqrt(x: Tensor) -> Tensor:
    """`1 / sqrt(x)`."""
    return 1 / sqrt(x)


@method
def reciprocal(x: Tensor) -> Tensor:
    """`1 / x`."""
    return 1 / as_inexact(x)


@method
def log2(x: Tensor) -> Tensor:
    """The logarithm to base 2."""
    return log(x) / math.log(2)


@method
def log10(x: Tensor) -> Tensor:
    """The logarithm to base 10."""
    return log(x) / math.log(10)


@method
def logit(x: Tensor, eps: float | None = None) -> Tensor:
    """The inverse of `sigmoid`. With `eps`, `x` is first kept that far from 0 and 1."""
    x = as_float(x) if eps is None else clip(as_float(x), eps, 1 - eps)
    return log(x / (1 - x))


@method
def polygamma(x: Tensor, n: int) -> Tensor:
    """Derivative number `n` of `digamma`."""
    if as_int(n) < 0:
        raise invalid(f"n cannot be {n}")
    return apply(prim.polygamma, as_float(x), order=as_int(n))


@method
def digamma(x: Tensor) -> Tensor:
    """The derivative of `lgamma`."""
    return polygamma(x, 0)


@method
def deg2rad(x: Tensor) -> Tensor:
    """Degrees as radians."""
    return as_float(x) * (math.pi / 180)


@method
def rad2deg(x: Tensor) -> Tensor:
    """Radians as degrees."""
    return as_float(x) * (180 / math.pi)


@method
def atan2(x: TensorLike, y: TensorLike) -> Tensor:
    """The angle whose tangent is `x / y`, in the quadrant that their signs give."""
    return binary(prim.atan2, x, y, floating=True)


@method
def hypot(x: TensorLike, y: TensorLike) -> Tensor:
    """`sqrt(x ** 2 + y ** 2)`, with the derivatives of a norm at the origin."""
    x, y = promote(x, y, floating=True)
    shape = common_shape(sizes(x), sizes(y))
    length = apply_several(prim.norm, stretched(x, shape), stretched(y, shape), axes=())[0]
    return apply(prim.copy, length)  # which the user may write to, though the rule reads `length`


@method
def logaddexp(x: TensorLike, y: TensorLike) -> Tensor:
    """`log(exp(x) + exp(y))`, without overflow."""
    x, y = promote(x, y, floating=True)
    is_first = x > y
    high, low = prim.where(is_first, x, y), prim.where(is_first, y, x)
    is_infinite = abs(high) == math.inf
    return high + apply(prim.softplus, low - prim.where(is_infinite & (low == high), 0, high))
