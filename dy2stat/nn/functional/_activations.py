"""Activations. A branch that is not taken gets a harmless input, so its gradient is never NaN."""

import math

from dy2stat import _ops as ops
from dy2stat._core.dispatch import apply, sizes
from dy2stat._core.promotion import promote
from dy2stat._core.shortcuts import shortcut_relu
from dy2stat._core.tensor import Tensor
from dy2stat._core.writes import update
from dy2stat._ops.arguments import as_axis, as_float, invalid, require, shown
from dy2stat._ops.calling import public
from dy2stat.nn.functional._arguments import along, check_shape, is_channels_last, known_shape
from dy2stat.program import primitives as prim

SELU_SCALE, SELU_ALPHA = 1.0507009873554805, 1.6732632423543772


def relu(x: Tensor, name: str | None = None) -> Tensor:
    """`max(x, 0)`, with a gradient of 0 at 0."""
    if (result := shortcut_relu(x)) is not None:
        return result
    x = as_float(x)
    return apply(prim.where, x <= 0, 0, x)


def leaky_relu(x: Tensor, negative_slope: float = 0.01, name: str | None = None) -> Tensor:
    """`x` where it is positive, and `negative_slope * x` elsewhere."""
    x = as_float(x)
    return apply(prim.where, x < 0, x * negative_slope, x)


def prelu(x: Tensor, weight: Tensor, data_format: str = "NCHW", name: str | None = None) -> Tensor:
    """`leaky_relu` with a tensor of slopes: one, or one for each channel."""
    x, weight = promote(x, weight, floating=True)
    if known_shape(weight) not in ((), (1,)):
        axis = as_axis(-1 if is_channels_last(data_format) else 1, x.ndim)
        check_shape("weight", weight, [None])
        (slopes,), channels = sizes(weight), sizes(x)[axis]
        problem = "weight must have shape [1] or {}, not {}"
        require((slopes == 1) | (slopes == channels), problem, [channels], [slopes])
        weight = along(weight, axis, x.ndim)
    return apply(prim.where, x > 0, x, x * weight)


def hardtanh(x: Tensor, min: float = -1.0, max: float = 1.0, name: str | None = None) -> Tensor:
    """`x` kept between `min` and `max`, with a gradient of 0 on the bounds."""
    x = as_float(x)
    return apply(prim.where, x <= min, min, apply(prim.where, x >= max, max, x))


def softshrink(x: Tensor, threshold: float = 0.5, name: str | None = None) -> Tensor:
    """`x` moved towards 0 by `threshold`, and no further than 0."""
    if threshold < 0:
        raise invalid(f"threshold must not be negative, and is {threshold}")
    x = as_float(x)
    return apply(prim.where, abs(x) <= threshold, 0, x - threshold * ops.sign(x))


def relu6(x: Tensor, name: str | None = None) -> Tensor:
    """`x` kept between 0 and 6."""
    return hardtanh(x, 0.0, 6.0)


def hardsigmoid(
    x: Tensor, slope: float = 0.1666667, offset: float = 0.5, name: str | None = None
) -> Tensor:
    """`slope * x + offset`, kept between 0 and 1."""
    return hardtanh(x * slope + offset, 0.0, 1.0)


def hardswish(x: Tensor, name: str | None = None) -> Tensor:
    """`x * relu6(x + 3) / 6`."""
    return x * hardsigmoid(x, 1 / 6)


def _exponential_unit(x: Tensor, height: float, width: float) -> Tensor:
    positive = x > 0
    negative = apply(prim.where, positive, 0, x)
    curve = apply(prim.expm1, negative if width == 1 else negative / width)
    return apply(prim.where, positive, x, curve if height == 1 else curve * height)


def elu(x: Tensor, alpha: float = 1.0, name: str | None = None) -> Tensor:
    """`x` where it is positive, and `alpha * (exp(x) - 1)` elsewhere."""
    return _exponential_unit(as_float(x), alpha, 1)


def celu(x: Tensor, alpha: float = 1.0, name: str | None = None) -> Tensor:
    """`x` where it is positive, and `alpha * (exp(x / alpha) - 1)` elsewhere."""
    if alpha == 0:
        raise invalid("alpha cannot be 0")
    return _exponential_unit(as_float(x), alpha, alpha)


def selu(
    x: Tensor, scale: float = SELU_SCALE, alpha: float = SELU_ALPHA, name: str | None = None
) -> Tensor:
    """`scale * elu(x, alpha)`."""
    return elu(x, alpha) * scale


def sigmoid(x: Tensor, name: str | None = None) -> Tensor:
    """`1 / (1 + exp(-x))`."""
    return apply(prim.sigmoid, as_float(x))


def log_sigmoid(x: Tensor, name: str | None = None) -> Tensor:
    """`log(sigmoid(x))`, without underflow."""
    return -apply(prim.softplus, -as_float(x))


def silu(x: Tensor, inplace: bool = False, name: str | None = None) -> Tensor:
    """`x * sigmoid(x)`."""
    return update(x, silu) if inplace else x * sigmoid(x)


def swish(x: Tensor, name: str | None = None) -> Tensor:
    """Another name for `silu`."""
    return silu(x)


def gelu(x: Tensor, approximate: bool | str = False, name: str | None = None) -> Tensor:
    """`x` times the normal distribution function at `x`, or an approximation of it by tanh."""
    x = as_float(x)
    if approximate and approximate != "none":
        step = apply(prim.tanh, (x + x**3 * 0.044715) * math.sqrt(2 / math.pi))
    else:
        step = apply(prim.erf, x * math.sqrt(0.5))
    return x * (step * 0.5 + 0.5)


def softplus(x: Tensor, beta: float = 1, threshold: float = 20, name: str | None = None) -> Tensor:
    """`log(1 + exp(beta * x)) / beta`, and just `x` where `beta * x` passes `threshold`."""
    x = as_float(x)
    scaled = x if beta == 1 else x * beta
    smooth = apply(prim.softplus, scaled)
    return apply(prim.where, scaled > threshold, x, smooth if beta == 1 else smooth / beta)


def mish(x: Tensor, name: str | None = None) -> Tensor:
    """`x * tanh(softplus(x))`."""
    return x * apply(prim.tanh, apply(prim.softplus, as_float(x)))


def softsign(x: Tensor, name: str | None = None) -> Tensor:
    """`x / (1 + abs(x))`."""
    return x / (abs(x) + 1)


def tanhshrink(x: Tensor, name: str | None = None) -> Tensor:
    """`x - tanh(x)`."""
    return x - ops.tanh(x)


@public
def glu(x: Tensor, axis: int = -1, name: str | None = None) -> Tensor:
    """The first half of `x` along `axis`, times the sigmoid of the second."""
    if (known_shape(x)[as_axis(axis, x.ndim)] or 0) % 2:
        raise invalid(f"axis {axis} of shape {shown(x)} cannot be halved")
    values, gates = ops.split(x, 2, axis)
    return values * sigmoid(gates)
