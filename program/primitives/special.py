"""Special functions: elementwise primitives whose reference kernels come from scipy."""

import math
from collections.abc import Callable

import numpy as np

from dy2stat.program.primitive import Operand, Primitive, Rule, sample
from dy2stat.program.primitives.checks import FLOATS, common_dtype
from dy2stat.program.primitives.elementwise import elementwise_primitive, exp, sign
from dy2stat.program.types import FLOAT64, Array, TensorType

BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6, -3617 / 510)  # B2, B4...
ERF_SLOPE = 2 / math.sqrt(math.pi)  # at 0
_POSITIVE = (0.3, 2.5)
_HIGHEST_BESSEL_ORDER = 1000  # each order is a step of a recurrence


def _scipy(name: str, *arguments: int | Array) -> Array:
    """Call a function of `scipy.special` whose last argument is the array."""
    import scipy.special  # slow to import, and most programs never get here

    return np.asarray(getattr(scipy.special, name)(*arguments), np.result_type(arguments[-1]))


def _family(
    name: str, numpy: Callable[..., Array], vjp: Rule, highest: float = math.inf
) -> Primitive:
    """Declare a function with the attr `order`. Its derivative is made of other orders."""

    def infer(x: TensorType, *, order: int) -> TensorType:
        common_dtype(x, kinds=FLOATS)
        if not 0 <= order <= highest:
            raise ValueError(f"the order cannot be {order}")
        return x

    samples = [sample((2, 3), order=order) for order in (0, 1)]
    return Primitive(name, infer, numpy, [vjp], elementwise=True, samples=samples, domain=_POSITIVE)


# The error function

erf = elementwise_primitive(
    "erf", lambda x: _scipy("erf", x), lambda grad, _, x: grad * (ERF_SLOPE * exp(-(x * x)))
)
erfc = elementwise_primitive(
    "erfc", lambda x: _scipy("erfc", x), lambda grad, _, x: grad * (-ERF_SLOPE * exp(-(x * x)))
)
erfinv = elementwise_primitive(
    "erfinv",
    lambda x: _scipy("erfinv", x),
    lambda grad, out, _x: grad * (exp(out * out) / ERF_SLOPE),
    domain=(-0.8, 0.8),
)

# The gamma function

polygamma: Primitive = _family(
    "polygamma",
    lambda x, *, order: _scipy("polygamma", order, x) if order else _scipy("psi", x),
    lambda grad, _, x, order: grad * polygamma(x, order=order + 1),
)
lgamma = elementwise_primitive(
    "lgamma",
    lambda x: _scipy("gammaln", x),
    lambda grad, _, x: grad * polygamma(x, order=0),
    domain=_POSITIVE,
)

# Modified Bessel functions of the first kind


def _bessel_ie(x: Array, *, order: int) -> Array:
    if order < 2:
        return _scipy(f"i{order}e", x)
    # scipy's `ive` gives NaN from 1e9 on. Well before that, the upward recurrence is stable.
    before, current = _scipy("i0e", x), _scipy("i1e", x)
    for k in range(1, order):
        before, current = current, before - 2 * k * current / x
    return np.where(abs(x) > order * (order + 1.0), current, _scipy("ive", order, x))


def _bessel_i(x: Array, *, order: int) -> Array:
    wide = x.astype(FLOAT64, copy=False)
    root = np.exp(abs(wide) / 2)  # exp(x) overflows before I(x) does
    result = np.where(
        np.isinf(x), wide ** (2 - order % 2), _bessel_ie(wide, order=order) * root * root
    )
    return result.astype(x.dtype, copy=False)


def _neighbours_mean(bessel: Primitive, x: Operand, order: int) -> Operand:
    """The derivative of I(order). This form has no 1 / x, so it holds at 0 too."""
    if order == 0:
        return bessel(x, order=1)
    return 0.5 * (bessel(x, order=order - 1) + bessel(x, order=order + 1))


bessel_i: Primitive = _family(
    "bessel_i",
    _bessel_i,
    lambda grad, _, x, order: grad * _neighbours_mean(bessel_i, x, order),
    _HIGHEST_BESSEL_ORDER,
)
# exp(-|x|) I(x)
bessel_ie: Primitive = _family(
    "bessel_ie",
    _bessel_ie,
    lambda grad, out, x, order: grad * (_neighbours_mean(bessel_ie, x, order) - sign(x) * out),
    _HIGHEST_BESSEL_ORDER,
)
