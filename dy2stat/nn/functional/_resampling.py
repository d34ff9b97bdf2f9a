"""Changing the resolution of images, one axis at a time."""

from collections.abc import Sequence
from typing import Any

from dy2stat import _ops as ops
from dy2stat._core.dispatch import apply, sizes
from dy2stat._core.operators import as_number
from dy2stat._core.promotion import convert
from dy2stat._core.state import state
from dy2stat._core.tensor import Tensor
from dy2stat._ops.arguments import as_float, check_ndim, invalid, shown
from dy2stat._ops.rearranging import positions, reshaped
from dy2stat.nn.functional._adaptive_pooling import area_means
from dy2stat.nn.functional._arguments import along, from_channels_first, one_of, to_channels_first
from dy2stat.program import primitives as prim
from dy2stat.program.types import FLOAT64, INT64

_RANKS = {
    "nearest": (3, 5),
    "area": (3, 5),
    "linear": (3, 3),
    "bilinear": (4, 4),
    "bicubic": (4, 4),
    "trilinear": (5, 5),
}
_CUBIC_SLOPE = -0.75  # of Keys's kernel at distance 1


def interpolate(
    x: Tensor,
    size: Any = None,
    scale_factor: Any = None,
    mode: str = "nearest",
    align_corners: bool = False,
    align_mode: int = 0,
    data_format: str | None = None,
    recompute_scale_factor: bool | None = None,
    *,
    name: str | None = None,
) -> Tensor:
    """Resize the spatial axes to `size`, or by `scale_factor`.

    `mode` is "nearest", "area", "linear", "bilinear", "bicubic" or "trilinear". Samples sit at the
    centres of their cells; with `align_corners` the first and last ones coincide instead, and with
    `align_mode=1` only the first.
    """
    mode = mode.lower()
    one_of("mode", mode, *_RANKS)
    check_ndim(x, *_RANKS[mode])
    if (size is None) == (scale_factor is None):
        raise invalid("give exactly one of size and scale_factor")
    if align_corners and mode in ("nearest", "area"):
        raise invalid(f"align_corners has no meaning for mode {mode!r}")
    x = to_channels_first(x if mode == "nearest" else as_float(x), data_format)
    scales = _for_each_axis(x, "scale_factor", scale_factor)
    counts = _for_each_axis(x, "size", size)
    if size is None:
        counts = [_whole(length * scale) for length, scale in zip(sizes(x)[2:], scales)]
    if mode == "area":
        return from_channels_first(area_means(x, counts), data_format)
    for axis, (count, scale) in enumerate(zip(counts, scales), 2):
        samples = convert(positions(count), FLOAT64)
        length, scale = sizes(x)[axis], None if recompute_scale_factor else scale
        if align_corners:
            places = samples * (length - 1) / (count - 1 + (count == 1))
        else:
            half = 0.5 if mode == "bicubic" or (mode != "nearest" and align_mode == 0) else 0.0
            samples = samples + half
            places = (samples * length / count if scale is None else samples / scale) - half
        x = _sample(x, axis, places, mode)
    return from_channels_first(x, data_format)


def _for_each_axis(x: Tensor, name: str, given: Any) -> list[Any]:
    is_list = isinstance(given, Sequence) or getattr(given, "ndim", 0) > 0
    values = list(given) if is_list else [given] * (x.ndim - 2)
    if len(values) != x.ndim - 2 or any(isinstance(v, int | float) and v <= 0 for v in values):
        raise invalid(f"{name} needs a positive number for each spatial axis of {shown(x)}")
    return values


def _whole(number: Any) -> Any:
    if isinstance(number, Tensor) and state.trace is not None:
        return as_number(convert(number, INT64))
    return int(number)


def _sample(x: Tensor, axis: int, places: Tensor, mode: str) -> Tensor:
    """`x` read at fractional places along an axis. Past its ends, the end items repeat."""
    below = ops.floor(places)
    index, last = convert(below, INT64), sizes(x)[axis] - 1

    def neighbour(offset: int) -> Tensor:
        return apply(prim.take, x, ops.clip(index + offset, 0, last), axis=axis)

    if mode == "nearest":
        return neighbour(0)
    t = along(convert(places - below, x.dtype), axis, x.ndim)
    weights = neighbour_weights(t, mode)
    return ops.add_n([neighbour(offset) * weight for offset, weight in weights.items()])


def neighbour_weights(t: Tensor, mode: str) -> dict[int, Tensor]:
    """For a place that lies `t` past an item, the weights of the items by their offset from it."""
    if mode == "bicubic":
        return {-1: _far(t + 1), 0: _near(t), 1: _near(1 - t), 2: _far(2 - t)}
    return {0: 1 - t, 1: t}


def _near(distance: Tensor) -> Tensor:
    return ((_CUBIC_SLOPE + 2) * distance - (_CUBIC_SLOPE + 3)) * distance * distance + 1


def _far(distance: Tensor) -> Tensor:
    return _CUBIC_SLOPE * (distance - 1) * (distance - 2) ** 2


def pixel_shuffle(
    x: Tensor, upscale_factor: int, data_format: str = "NCHW", name: str | None = None
) -> Tensor:
    """Trade channels for resolution: [n, c * r * r, h, w] becomes [n, c, h * r, w * r]."""
    check_ndim(x, 4, 4)
    x, r = to_channels_first(x, data_format), upscale_factor
    n, channels, h, w = sizes(x)
    blocks = reshaped(x, (n, channels // r**2, r, r, h, w))
    blocks = prim.transpose(blocks, perm=(0, 1, 4, 2, 5, 3))
    return from_channels_first(reshaped(blocks, (n, channels // r**2, h * r, w * r)), data_format)


def pixel_unshuffle(
    x: Tensor, downscale_factor: int, data_format: str = "NCHW", name: str | None = None
) -> Tensor:
    """Undo `pixel_shuffle`."""
    check_ndim(x, 4, 4)
    x, r = to_channels_first(x, data_format), downscale_factor
    n, channels, h, w = sizes(x)
    blocks = reshaped(x, (n, channels, h // r, r, w // r, r))
    blocks = prim.transpose(blocks, perm=(0, 1, 3, 5, 2, 4))
    return from_channels_first(reshaped(blocks, (n, channels * r**2, h // r, w // r)), data_format)
