"""Pooling. A window is a box, so the axes are pooled one after another."""

import functools
import math
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

from dy2stat import _ops as ops
from dy2stat._core.dispatch import apply, sizes
from dy2stat._core.tensor import Tensor
from dy2stat._ops.arguments import as_float, check_ndim, require
from dy2stat._ops.extents import Size
from dy2stat.nn.functional._arguments import (
    Ints,
    along,
    check_shape,
    from_channels_first,
    known_shape,
    per_axis,
    to_channels_first,
)
from dy2stat.nn.functional._padding import pad_axis
from dy2stat.nn.functional._windows import Padding, margins
from dy2stat.program import primitives as prim


class _Window(NamedTuple):
    """How a pool moves along one axis."""

    span: int
    stride: int
    before: Size
    after: Size
    overhang: int  # how far past the padding the last window may reach

    def taps(self, x: Tensor, axis: int, margin: float, outside: float) -> list[Tensor]:
        """For each place in the window, what all the windows see there."""
        x = pad_axis(x, axis, self.before, self.after, value=margin)
        x = pad_axis(x, axis, 0, self.overhang, value=outside)
        size = sizes(x)[axis]
        require(size >= self.span, f"a window of {self.span} does not fit shape {{}}", sizes(x))
        count = (size - self.span) // self.stride + 1
        return [
            apply(prim.slice_, x, axis=axis, step=self.stride, sizes=(start, count))
            for start in range(self.span)
        ]

    def sums(self, x: Tensor, axis: int, margin: float = 0) -> Tensor:
        return functools.reduce(operator.add, self.taps(x, axis, margin, 0))


class _Pool:
    """The checked arguments of one call, in channels-first order."""

    def __init__(
        self,
        rank: int,
        x: Tensor,
        kernel_size: Ints,
        stride: Ints | None,
        padding: Padding,
        ceil_mode: bool,
        data_format: str,
    ) -> None:
        x = as_float(x)
        check_ndim(x, rank + 2, rank + 2)
        self.x, self.data_format = to_channels_first(x, data_format), data_format
        spans = per_axis("kernel_size", kernel_size, rank)
        strides = spans if stride is None else per_axis("stride", stride, rank)
        padded = margins(self.x, padding, spans, strides, data_format)
        ceil_mode = ceil_mode and not isinstance(padding, str)
        self.windows = {
            2 + axis: _Window(span, step, *margin, step - 1 if ceil_mode else 0)
            for axis, (span, step, margin) in enumerate(zip(spans, strides, padded))
        }

    def average(self, exclusive: bool, divisor: float | None = None) -> Tensor:
        x = self.x
        counts: Any = 1
        for axis, window in self.windows.items():
            if window.overhang or not all(isinstance(n, int) and n == 0 for n in window[2:4]):
                ones = ops.ones([sizes(x)[axis]], x.dtype)
                counts = counts * along(window.sums(ones, 0, 0 if exclusive else 1), axis, x.ndim)
            else:
                counts = counts * window.span
            x = window.sums(x, axis)
        if divisor is not None:
            counts = counts * (divisor / math.prod(w.span for w in self.windows.values()))
        return from_channels_first(x / counts, self.data_format)

    def largest(self, return_mask: bool) -> Any:
        """The first of equal items wins, and takes the whole gradient. A NaN beats any number."""
        x, plane = self.x, sizes(self.x)[2:]
        places = (
            [ops.arange(math.prod(plane), dtype="int32").reshape([1, 1, *plane])]
            if return_mask
            else []
        )
        tensors = [x, *places]
        for axis, window in reversed(self.windows.items()):
            fills = (-math.inf, -1)
            taps = [window.taps(t, axis, fill, fill) for t, fill in zip(tensors, fills)]
            tensors, *rivals = map(list, zip(*taps))
            for rival in rivals:
                stays = (tensors[0] >= rival[0]) | (tensors[0] != tensors[0])
                tensors = [apply(prim.where, stays, *pair) for pair in zip(tensors, rival)]
        if not return_mask:
            return from_channels_first(tensors[0], self.data_format)
        tensors[1] = prim.broadcast(tensors[1], sizes=sizes(tensors[0]))
        return tuple(from_channels_first(t, self.data_format) for t in tensors)


def avg_pool1d(
    x: Tensor,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Padding = 0,
    exclusive: bool = True,
    ceil_mode: bool = False,
    name: str | None = None,
) -> Tensor:
    """Like `avg_pool2d`, for [batch, channels, length]."""
    return _Pool(1, x, kernel_size, stride, padding, ceil_mode, "NCL").average(exclusive)


def avg_pool2d(
    x: Tensor,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Padding = 0,
    ceil_mode: bool = False,
    exclusive: bool = True,
    divisor_override: float | None = None,
    data_format: str = "NCHW",
    name: str | None = None,
) -> Tensor:
    """The mean of each window. If `exclusive`, padding does not count towards it.

    The stride defaults to the window's size. `ceil_mode` keeps a last window that does not fit.
    """
    pool = _Pool(2, x, kernel_size, stride, padding, ceil_mode, data_format)
    return pool.average(exclusive, divisor_override)


def avg_pool3d(
    x: Tensor,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Padding = 0,
    ceil_mode: bool = False,
    exclusive: bool = True,
    divisor_override: float | None = None,
    data_format: str = "NCDHW",
    name: str | None = None,
) -> Tensor:
    """Like `avg_pool2d`, for [batch, channels, depth, height, width]."""
    pool = _Pool(3, x, kernel_size, stride, padding, ceil_mode, data_format)
    return pool.average(exclusive, divisor_override)


def max_pool1d(
    x: Tensor,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Padding = 0,
    return_mask: bool = False,
    ceil_mode: bool = False,
    name: str | None = None,
) -> Any:
    """Like `max_pool2d`, for [batch, channels, length]."""
    return _Pool(1, x, kernel_size, stride, padding, ceil_mode, "NCL").largest(return_mask)


def max_pool2d(
    x: Tensor,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Padding = 0,
    return_mask: bool = False,
    ceil_mode: bool = False,
    data_format: str = "NCHW",
    name: str | None = None,
) -> Any:
    """The largest item of each window, and with `return_mask` its flat position in the image."""
    return _Pool(2, x, kernel_size, stride, padding, ceil_mode, data_format).largest(return_mask)


def max_pool3d(
    x: Tensor,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Padding = 0,
    return_mask: bool = False,
    ceil_mode: bool = False,
    data_format: str = "NCDHW",
    name: str | None = None,
) -> Any:
    """Like `max_pool2d`, for [batch, channels, depth, height, width]."""
    return _Pool(3, x, kernel_size, stride, padding, ceil_mode, data_format).largest(return_mask)


def max_unpool2d(
    x: Tensor,
    indices: Tensor,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Ints = 0,
    data_format: str = "NCHW",
    output_size: Sequence[int] | None = None,
    name: str | None = None,
) -> Tensor:
    """An image of zeros, with each item at the position that `max_pool2d` gave for it.

    It is the smallest image that pools to this shape, unless `output_size` ends with its sizes.
    """
    check_ndim(x, 4, 4)
    check_shape("indices", indices, known_shape(x))
    x, indices = to_channels_first(x, data_format), to_channels_first(indices, data_format)
    n, channels, *counts = sizes(x)
    if output_size is None:
        spans = per_axis("kernel_size", kernel_size, 2)
        strides = spans if stride is None else per_axis("stride", stride, 2)
        axes = zip(counts, strides, spans, per_axis("padding", padding, 2, least=0))
        output_size = [(count - 1) * step + span - 2 * margin for count, step, span, margin in axes]
    *_, height, width = output_size
    zeros = ops.zeros([n, channels, height * width], x.dtype)
    placed = ops.put_along_axis(zeros, ops.flatten(indices, 2), ops.flatten(x, 2), 2)
    return from_channels_first(ops.reshape(placed, [n, channels, height, width]), data_format)
