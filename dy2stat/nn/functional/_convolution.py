"""Convolutions, all of which run on images.

A sequence is an image of height 1. A volume is a batch of images, one for each layer of the output,
whose channels are those of all the layers that the kernel meets there.
"""

from collections.abc import Sequence
from typing import Any

from dy2stat import _ops as ops
from dy2stat._core.dispatch import apply, sizes
from dy2stat._core.promotion import promote
from dy2stat._core.tensor import Tensor
from dy2stat._ops.arguments import as_int, check_ndim, invalid, require
from dy2stat._ops.extents import Size
from dy2stat._ops.rearranging import permuted, reshaped, window
from dy2stat.nn.functional._arguments import (
    Ints,
    along,
    check_shape,
    from_channels_first,
    per_axis,
    to_channels_first,
)
from dy2stat.nn.functional._padding import pad_axis
from dy2stat.nn.functional._windows import Padding, margins
from dy2stat.program import primitives as prim
from dy2stat.program.primitive import Attrs


class Convolution:
    """The checked arguments of one call, in channels-first order."""

    def __init__(
        self,
        rank: int,
        x: Tensor,
        weight: Tensor,
        stride: Ints,
        padding: Padding,
        dilation: Ints,
        groups: int,
        data_format: str,
    ) -> None:
        x, self.weight = promote(x, weight, floating=True)
        check_ndim(x, rank + 2, rank + 2)
        check_shape("weight", self.weight, [None] * (rank + 2))
        self.x = to_channels_first(x, data_format)
        self.rank, self.groups, self.data_format = rank, groups, data_format
        self.stride = per_axis("stride", stride, rank)
        self.dilation = per_axis("dilation", dilation, rank)
        self.spans = [d * (k - 1) + 1 for d, k in zip(self.dilation, sizes(self.weight)[2:])]
        self.margins = margins(self.x, padding, self.spans, self.stride, data_format)

    def forward(self, bias: Tensor | None, padding_mode: str = "zeros") -> Tensor:
        x, mode = self.x, "constant" if padding_mode == "zeros" else padding_mode
        for axis, margin in enumerate(self.margins):
            if mode != "constant" or not _are_known(margin) or axis < self.rank - 2:
                x, self.margins[axis] = pad_axis(x, 2 + axis, *margin, mode), (0, 0)
        if self.rank < 3:
            return self._finish(apply(prim.conv, *self._images(x), **self._attrs()), bias)
        layers = self._layers_met(x)
        batch, depth, *_ = sizes(layers)
        y = apply(
            prim.conv, _merged(_merged(layers, 2), 0), _merged(self.weight, 1), **self._attrs()
        )
        return self._finish(_swap_depth(reshaped(y, (batch, depth, *sizes(y)[1:]))), bias)

    def _depth_offsets(self) -> range:
        return range(0, as_int(self.spans[0]), self.dilation[0])

    def _layers_met(self, x: Tensor) -> Tensor:
        """From a padded volume to [batch, output depth, channels, kernel depth, height, width]."""
        channels, depth = sizes(x)[1:3]
        fits_kernel = (depth >= self.spans[0]) & (channels == sizes(self.weight)[1] * self.groups)
        require(fits_kernel, "input {} does not fit kernel {}", sizes(self.x), sizes(self.weight))
        x, step = _swap_depth(x), self.stride[0]
        count = (depth - self.spans[0]) // step + 1
        return ops.stack([window(x, 1, start, count, step) for start in self._depth_offsets()], 3)

    def transposed(self, bias: Tensor | None, output_padding: Ints, output_size: Any) -> Tensor:
        if not all(map(_are_known, self.margins)):
            raise invalid("padding='SAME' with a stride needs an input of known height and width")
        batch, _, *plane = sizes(self.x)
        least = [
            (size - 1) * stride + span - sum(margin)
            for size, stride, span, margin in zip(plane, self.stride, self.spans, self.margins)
        ]
        extra: Sequence[Any] = per_axis("output_padding", output_padding, self.rank, least=0)
        if output_size is not None:
            if any(extra):
                raise invalid("give output_size or output_padding, not both")
            extra = [a - b for a, b in zip(per_axis("output_size", output_size, self.rank), least)]
        if any(isinstance(n, int) and not 0 <= n < step for n, step in zip(extra, self.stride)):
            raise invalid(f"the output can pass size {least} only by less than the stride")
        plane = [1] * (2 - self.rank) + [a + b for a, b in zip(least, extra)]
        shape = (batch, sizes(self.weight)[1] * self.groups, *plane)
        if self.rank == 3:
            return self._finish(self._transposed_volume(*shape), bias)
        y = apply(prim.conv_input, *self._images(self.x), sizes=shape, **self._attrs())
        return self._finish(y, bias)

    def _transposed_volume(self, batch: Size, channels: Size, depth: Size, *plane: Size) -> Tensor:
        """Each layer of the input adds to the layers of the output that its kernel meets."""
        offsets, given = self._depth_offsets(), sizes(self.x)[2]
        images = _merged(_swap_depth(self.x), 0), _merged(self.weight, 1)
        shape = (batch * given, channels * len(offsets), *plane)
        y = apply(prim.conv_input, *images, sizes=shape, **self._attrs())
        parts = ops.unbind(reshaped(y, (batch, given, channels, len(offsets), *plane)), 3)
        padded = depth + sum(self.margins[0])
        spread = [
            apply(prim.unslice, part, axis=1, step=self.stride[0], sizes=(start, padded))
            for part, start in zip(parts, offsets)
        ]
        return _swap_depth(window(ops.add_n(spread), 1, self.margins[0][0], depth))

    def _images(self, x: Tensor) -> list[Tensor]:
        if self.rank == 2:
            return [x, self.weight]
        return [reshaped(t, (*sizes(t)[:2], 1, sizes(t)[2])) for t in (x, self.weight)]

    def _attrs(self) -> Attrs:
        return {
            "stride": (1, *self.stride)[-2:],
            "padding": sum(self.margins, (0, 0))[-4:],
            "dilation": (1, *self.dilation)[-2:],
            "groups": self.groups,
        }

    def _finish(self, y: Tensor, bias: Tensor | None) -> Tensor:
        if self.rank == 1:
            y = reshaped(y, (*sizes(y)[:2], sizes(y)[3]))
        if bias is not None:
            check_shape("bias", bias, sizes(y)[1:2])
            y = y + along(bias, 1, y.ndim)
        return from_channels_first(y, self.data_format)


def _swap_depth(x: Tensor) -> Tensor:
    """Exchange the channels and the depth."""
    return permuted(x, (0, 2, 1, 3, 4))


def _merged(x: Tensor, axis: int) -> Tensor:
    return ops.flatten(x, axis, axis + 1)


def _are_known(amounts: Sequence[Size]) -> bool:
    return all(isinstance(amount, int) for amount in amounts)


def conv1d(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Ints = 1,
    padding: Padding = 0,
    dilation: Ints = 1,
    groups: int = 1,
    data_format: str = "NCL",
    name: str | None = None,
) -> Tensor:
    """Like `conv2d`, for [batch, channels, length] and a weight [out, in / groups, taps]."""
    return Convolution(1, x, weight, stride, padding, dilation, groups, data_format).forward(bias)


def conv2d(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Ints = 1,
    padding: Padding = 0,
    dilation: Ints = 1,
    groups: int = 1,
    data_format: str = "NCHW",
    name: str | None = None,
) -> Tensor:
    """Slide a weight [out, in / groups, height, width] over [batch, channels, height, width].

    `padding` is one amount, one per axis, [top, bottom, left, right], "SAME" or "VALID".
    """
    return Convolution(2, x, weight, stride, padding, dilation, groups, data_format).forward(bias)


def conv3d(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Ints = 1,
    padding: Padding = 0,
    dilation: Ints = 1,
    groups: int = 1,
    data_format: str = "NCDHW",
    name: str | None = None,
) -> Tensor:
    """Like `conv2d`, for [batch, channels, depth, height, width]."""
    return Convolution(3, x, weight, stride, padding, dilation, groups, data_format).forward(bias)


def conv1d_transpose(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Ints = 1,
    padding: Padding = 0,
    output_padding: Ints = 0,
    groups: int = 1,
    dilation: Ints = 1,
    output_size: Ints | None = None,
    data_format: str = "NCL",
    name: str | None = None,
) -> Tensor:
    """Like `conv2d_transpose`, for a weight [in, out / groups, taps]."""
    call = Convolution(1, x, weight, stride, padding, dilation, groups, data_format)
    return call.transposed(bias, output_padding, output_size)


def conv2d_transpose(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Ints = 1,
    padding: Padding = 0,
    output_padding: Ints = 0,
    dilation: Ints = 1,
    groups: int = 1,
    output_size: Ints | None = None,
    data_format: str = "NCHW",
    name: str | None = None,
) -> Tensor:
    """The transpose of `conv2d`, for a weight [in, out / groups, height, width].

    With a stride several output sizes are possible: `output_padding` or `output_size` picks one.
    """
    call = Convolution(2, x, weight, stride, padding, dilation, groups, data_format)
    return call.transposed(bias, output_padding, output_size)


def conv3d_transpose(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Ints = 1,
    padding: Padding = 0,
    output_padding: Ints = 0,
    groups: int = 1,
    dilation: Ints = 1,
    output_size: Ints | None = None,
    data_format: str = "NCDHW",
    name: str | None = None,
) -> Tensor:
    """Like `conv2d_transpose`, for a weight [in, out / groups, depth, height, width]."""
    call = Convolution(3, x, weight, stride, padding, dilation, groups, data_format)
    return call.transposed(bias, output_padding, output_size)
