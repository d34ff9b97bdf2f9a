"""Pooling over windows that are chosen to give the output a size."""

import math
from collections.abc import Sequence
from typing import Any

from dy2stat import _ops as ops
from dy2stat._core.dispatch import apply, sizes
from dy2stat._core.promotion import convert
from dy2stat._core.tensor import Tensor
from dy2stat._ops.arguments import as_float, check_ndim
from dy2stat._ops.extents import Size
from dy2stat._ops.rearranging import positions, reshaped, stretched
from dy2stat.nn.functional._arguments import along, from_channels_first, per_axis, to_channels_first
from dy2stat.program import primitives as prim

OutputSize = int | Sequence[int | None]


def adaptive_avg_pool1d(x: Tensor, output_size: int, name: str | None = None) -> Tensor:
    """Like `adaptive_avg_pool2d`, for [batch, channels, length]."""
    return _means(1, x, output_size, "NCL")


def adaptive_avg_pool2d(
    x: Tensor, output_size: OutputSize, data_format: str = "NCHW", name: str | None = None
) -> Tensor:
    """Means over windows chosen to give this height and width. None keeps a size as it is."""
    return _means(2, x, output_size, data_format)


def adaptive_avg_pool3d(
    x: Tensor, output_size: OutputSize, data_format: str = "NCDHW", name: str | None = None
) -> Tensor:
    """Like `adaptive_avg_pool2d`, for [batch, channels, depth, height, width]."""
    return _means(3, x, output_size, data_format)


def adaptive_max_pool1d(
    x: Tensor, output_size: int, return_mask: bool = False, name: str | None = None
) -> Any:
    """Like `adaptive_max_pool2d`, for [batch, channels, length]."""
    return _largest(1, x, output_size, return_mask)


def adaptive_max_pool2d(
    x: Tensor, output_size: OutputSize, return_mask: bool = False, name: str | None = None
) -> Any:
    """Like `max_pool2d`, over the windows of `adaptive_avg_pool2d`."""
    return _largest(2, x, output_size, return_mask)


def adaptive_max_pool3d(
    x: Tensor, output_size: OutputSize, return_mask: bool = False, name: str | None = None
) -> Any:
    """Like `adaptive_max_pool2d`, for [batch, channels, depth, height, width]."""
    return _largest(3, x, output_size, return_mask)


def _counts(rank: int, x: Tensor, output_size: OutputSize) -> list[int | None]:
    check_ndim(x, rank + 2, rank + 2)
    wanted = list(output_size) if isinstance(output_size, Sequence) else [output_size]
    counts = per_axis("output_size", [1 if size is None else size for size in wanted], rank)
    return [None if size is None else count for size, count in zip(wanted * rank, counts)]


def _means(rank: int, x: Tensor, output_size: OutputSize, data_format: str) -> Tensor:
    x = to_channels_first(as_float(x), data_format)
    return from_channels_first(area_means(x, _counts(rank, x, output_size)), data_format)


def area_means(x: Tensor, counts: Sequence[Size]) -> Tensor:
    for axis, count in enumerate(counts, 2):
        if count is None:
            continue
        items, inside = _windows(x, axis, count)
        if inside is None:
            x = ops.mean(items, axis + 1)
        else:
            flags = reshaped(inside, (*sizes(inside), *[1] * (x.ndim - 1 - axis)))
            total = ops.sum(apply(prim.where, flags, items, 0), axis + 1)
            x = total / along(ops.sum(convert(inside, x.dtype), 1), axis, x.ndim)
    return x


def _largest(rank: int, x: Tensor, output_size: OutputSize, return_mask: bool) -> Any:
    """The last axis goes first, so that the first of equal items wins."""
    x = as_float(x)
    counts, plane = _counts(rank, x, output_size), sizes(x)[2:]
    tensors = [x]
    if return_mask:
        places = reshaped(ops.arange(math.prod(plane), dtype="int32"), plane)
        tensors.append(stretched(places, sizes(x)))
    for axis, count in reversed(list(enumerate(counts, 2))):
        if count is not None:
            windows = [_windows(each, axis, count)[0] for each in tensors]
            best = ops.argmax(windows[0], axis + 1, keepdim=True)
            chosen = [ops.take_along_axis(each, best, axis + 1) for each in windows]
            tensors = [ops.squeeze(each, axis + 1) for each in chosen]
    return tuple(tensors) if return_mask else tensors[0]


def _windows(x: Tensor, axis: int, count: Size) -> tuple[Tensor, Tensor | None]:
    """`axis` split into [window, item], and if windows differ in length, which items are real.

    The others repeat their window's first.
    """
    shape = sizes(x)
    size = shape[axis]
    if isinstance(count, int) and (count == 1 or (isinstance(size, int) and size % count == 0)):
        return reshaped(x, (*shape[:axis], count, size // count, *shape[axis + 1 :])), None
    window = positions(count, trailing=1)
    starts, ends = window * size // count, -(-(window + 1) * size // count)
    places = starts + positions(size // count + 2)
    inside = places < ends
    return apply(prim.take, x, apply(prim.where, inside, places, starts), axis=axis), inside
