"""Rescaling by means, variances and norms. Every variance here is the biased one."""

import math
from collections.abc import Sequence

from dy2stat import _ops as ops
from dy2stat import linalg
from dy2stat._core.dispatch import sizes
from dy2stat._core.promotion import convert
from dy2stat._core.state import recording
from dy2stat._core.tensor import Tensor
from dy2stat._core.writes import overwrite
from dy2stat._ops.arguments import as_float, check_ndim, invalid
from dy2stat._ops.calling import public
from dy2stat._ops.rearranging import reshaped
from dy2stat.nn.functional._arguments import (
    Ints,
    along,
    check_shape,
    from_channels_first,
    is_channels_last,
    known_shape,
    to_channels_first,
)
from dy2stat.program import primitives as prim


def _standardize(x: Tensor, axes: Sequence[int], epsilon: float) -> tuple[Tensor, Tensor, Tensor]:
    """`x` with mean 0 and variance 1 over these axes, and the mean and variance that it had."""
    mean = ops.mean(x, axes, keepdim=True)
    centred = x - mean
    variance = ops.mean(centred * centred, axes, keepdim=True)
    return centred * ops.rsqrt(variance + epsilon), mean, variance


def _per_channel(name: str, vector: Tensor, x: Tensor, axis: int) -> Tensor:
    check_shape(name, vector, [sizes(x)[axis]])
    return along(vector, axis, x.ndim)


def _channel_affine(x: Tensor, axis: int, weight: Tensor | None, bias: Tensor | None) -> Tensor:
    x = x if weight is None else x * _per_channel("weight", weight, x, axis)
    return x if bias is None else x + _per_channel("bias", bias, x, axis)


def batch_norm(
    x: Tensor,
    running_mean: Tensor,
    running_var: Tensor,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    training: bool = False,
    momentum: float = 0.9,
    epsilon: float = 1e-5,
    data_format: str = "NCHW",
    use_global_stats: bool | None = None,
    name: str | None = None,
) -> Tensor:
    """Standardize each channel, by the batch's statistics in training and else the running ones.

    Training also sets `running = momentum * running + (1 - momentum) * batch`, in place.
    `use_global_stats` chooses the running statistics, or the batch's, whatever `training` is.
    """
    x = as_float(x)
    check_ndim(x, 2, 5)
    axis = x.ndim - 1 if is_channels_last(data_format) else 1
    mean = _per_channel("running_mean", running_mean, x, axis)
    variance = _per_channel("running_var", running_var, x, axis)
    if (not training) if use_global_stats is None else use_global_stats:
        return _channel_affine((x - mean) * ops.rsqrt(variance + epsilon), axis, weight, bias)
    y, *batch = _standardize(x, [i for i in range(x.ndim) if i != axis], epsilon)
    y = _channel_affine(y, axis, weight, bias)
    with recording(False):
        for running, current in zip((running_mean, running_var), batch):
            current = convert(reshaped(current, sizes(running)), running.dtype)
            overwrite(running, running * momentum + current * (1 - momentum))
    return y


def instance_norm(
    x: Tensor,
    running_mean: None = None,
    running_var: None = None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    use_input_stats: bool = True,
    momentum: float = 0.9,
    eps: float = 1e-5,
    data_format: str = "NCHW",
    name: str | None = None,
) -> Tensor:
    """Standardize each channel of each sample. As in Paddle, no running statistics are kept."""
    check_ndim(x, 3, 5)
    x = to_channels_first(as_float(x), data_format)
    y, *_ = _standardize(x, list(range(2, x.ndim)), eps)
    return from_channels_first(_channel_affine(y, 1, weight, bias), data_format)


def group_norm(
    x: Tensor,
    num_groups: int,
    epsilon: float = 1e-5,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    data_format: str = "NCHW",
    name: str | None = None,
) -> Tensor:
    """Standardize each sample's channels in `num_groups` groups."""
    check_ndim(x, 2, 5)
    x = to_channels_first(as_float(x), data_format)
    batch, channels, *plane = sizes(x)
    if num_groups < 1 or (known_shape(x)[1] or 0) % num_groups:
        raise invalid(f"{channels} channels cannot be split into {num_groups} groups")
    groups = reshaped(x, (batch, num_groups, channels // num_groups * math.prod(plane)))
    y = reshaped(_standardize(groups, [2], epsilon)[0], sizes(x))
    return from_channels_first(_channel_affine(y, 1, weight, bias), data_format)


def _last_axes(x: Tensor, normalized_shape: Ints) -> tuple[list[int], tuple[int, ...]]:
    shape = (
        tuple(normalized_shape) if isinstance(normalized_shape, Sequence) else (normalized_shape,)
    )
    first = max(x.ndim - len(shape), 0)
    check_shape("the input", x, (*sizes(x)[:first], *shape))
    return list(range(first, x.ndim)), shape


def _shaped(name: str, x: Tensor, shape: tuple[int, ...]) -> Tensor:
    """A weight of this shape, which may come flattened."""
    check_shape(name, x, [math.prod(shape)] if x.ndim == 1 else shape)
    return x if x.ndim == len(shape) else reshaped(x, shape)


def layer_norm(
    x: Tensor,
    normalized_shape: Ints,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    epsilon: float = 1e-5,
    name: str | None = None,
) -> Tensor:
    """Standardize over the last axes, whose sizes are `normalized_shape`."""
    x = as_float(x)
    axes, shape = _last_axes(x, normalized_shape)
    y, *_ = _standardize(x, axes, epsilon)
    y = y if weight is None else y * _shaped("weight", weight, shape)
    return y if bias is None else y + _shaped("bias", bias, shape)


@public
def normalize(
    x: Tensor, p: float = 2, axis: int = 1, epsilon: float = 1e-12, *, name: str | None = None
) -> Tensor:
    """`x` over its `p`-norm along `axis`, or over `epsilon` where that is larger."""
    x = as_float(x)
    return x / ops.clip(linalg.norm(x, p, axis, keepdim=True), epsilon)


@public
def cosine_similarity(x1: Tensor, x2: Tensor, axis: int = 1, eps: float = 1e-8) -> Tensor:
    """The cosine of the angle between the vectors along `axis`."""
    product = x1 * x2
    x1, x2 = (prim.broadcast(x, sizes=sizes(product)) for x in (x1, x2))
    squares = ops.sum(x1 * x1, axis) * ops.sum(x2 * x2, axis)
    return ops.sum(product, axis) * ops.rsqrt(ops.clip(squares, eps * eps))
