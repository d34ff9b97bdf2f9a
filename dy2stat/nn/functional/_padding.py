"""Padding."""

from collections.abc import Sequence

from dy2stat import _ops as ops
from dy2stat._core.dispatch import apply, sizes
from dy2stat._core.promotion import as_tensor, convert
from dy2stat._core.tensor import Tensor
from dy2stat._ops.arguments import as_sizes, invalid, require, shown
from dy2stat._ops.extents import Size
from dy2stat._ops.rearranging import positions, stretched, window
from dy2stat.nn.functional._arguments import along, is_channels_last, one_of
from dy2stat.program import primitives as prim
from dy2stat.program.types import replace_axis


def pad(
    x: Tensor,
    pad: Sequence[int] | Tensor,
    mode: str = "constant",
    value: float = 0.0,
    data_format: str | None = None,
    pad_from_left_axis: bool = True,
    name: str | None = None,
) -> Tensor:
    """Add items around `x`: `value`, or by `mode` "reflect", "replicate" or "circular".

    `pad` holds (before, after) amounts in turn. With a pair for every axis it starts at the first
    axis. A shorter list starts at the last spatial axis, and goes backwards. Negative amounts crop.
    """
    one_of("mode", mode, "constant", "reflect", "replicate", "circular")
    x, amounts = as_tensor(x), list(as_sizes(pad))
    count, odd = divmod(len(amounts), 2)
    if odd or count > x.ndim:
        raise invalid(f"{amounts} is not a list of (before, after) for shape {shown(x)}")
    axes = range(x.ndim - 1, -1, -1)
    if count == x.ndim and pad_from_left_axis:
        axes = range(x.ndim)
    elif count == x.ndim - 2 and is_channels_last(data_format):
        axes = axes[1:]
    for axis, before, after in zip(axes, amounts[::2], amounts[1::2]):
        x = pad_axis(x, axis, before, after, mode, value)
    return x


def pad_axis(
    x: Tensor,
    axis: int,
    before: Size,
    after: Size,
    mode: str = "constant",
    value: float | Tensor = 0,
) -> Tensor:
    size = sizes(x)[axis]
    known = isinstance(before, int) and isinstance(after, int)
    if known and before == after == 0:
        return x
    total = size + before + after
    if mode == "constant" and known and min(before, after) >= 0 and _is_zero(value):
        return apply(prim.unslice, x, axis=axis, step=1, sizes=(before, total))
    if mode == "reflect":
        require((before < size) & (after < size), f"cannot reflect more than axis {axis} holds")
    if known and min(before, after) >= 0 and _has_plain_margins(size, max(before, after), mode):
        lower, upper = (
            [_margin(x, axis, width, is_upper, mode, value)] if width else []
            for is_upper, width in ((False, before), (True, after))
        )
        return apply(prim.concat, *lower, x, *upper, axis=axis)
    places = positions(total) - before
    padded = apply(prim.take, x, _source(places, size, mode), axis=axis)
    if mode != "constant":
        return padded
    inside = along((places >= 0) & (places < size), axis, x.ndim)
    return apply(prim.where, inside, padded, convert(value, x.dtype))


def _has_plain_margins(size: Size, width: int, mode: str) -> bool:
    """Whether each margin is one window of the axis, or one item repeated."""
    if isinstance(size, int):
        return mode == "constant" or size >= (width if mode == "circular" else 1)
    return mode != "circular" or width == 1


def _margin(
    x: Tensor, axis: int, width: int, is_upper: bool, mode: str, value: float | Tensor
) -> Tensor:
    size, shape = sizes(x)[axis], replace_axis(sizes(x), axis, width)
    if mode == "constant":
        return stretched(convert(value, x.dtype), shape)
    if mode == "replicate":
        return stretched(window(x, axis, size - 1 if is_upper else 0, 1), shape)
    if mode == "circular":
        return window(x, axis, 0 if is_upper else size - width, width)
    return window(x, axis, size - 2 if is_upper else width, width, -1)


def _is_zero(value: float | Tensor) -> bool:
    return not isinstance(value, Tensor) and value == 0


def _source(places: Tensor, size: Size, mode: str) -> Tensor:
    """For each place, inside the axis or not, the item that is copied there."""
    if mode == "circular":
        return places % size
    if mode == "reflect":
        return size - 1 - abs(size - 1 - abs(places))
    return ops.clip(places, 0, size - 1)
