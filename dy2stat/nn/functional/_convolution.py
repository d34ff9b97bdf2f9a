"""Convolutions. One-dimensional ones run as images of height 1."""

from collections.abc import Sequence
from typing import Any

from dy2stat._core.dispatch import apply, sizes
from dy2stat._core.promotion import promote
from dy2stat._core.tensor import Tensor
from dy2stat._ops.arguments import check_ndim, invalid
from dy2stat._ops.rearranging import reshaped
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
            if mode != "constant" or not _are_known(margin):
                x, self.margins[axis] = pad_axis(x, 2 + axis, *margin, mode), (0, 0)
        return self._finish(apply(prim.conv, *self._images(x), **self._attrs()), bias)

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
        y = apply(prim.conv_input, *self._images(self.x), sizes=shape, **self._attrs())
        return self._finish(y, bias)

    def _images(self, x: Tensor) -> list[Tensor]:
        if self.rank == 2:
            return [x, self.weight]
        return [reshaped(t, (*sizes(t)[:2], 1, sizes(t)[2])) for t in (x, self.weight)]

    def _attrs(self) -> Attrs:
        missing = 2 - self.rank
        return {
            "stride": (1,) * missing + self.stride,
            "padding": sum(self.margins, (0, 0) * missing),
            "dilation": (1,) * missing + self.dilation,
            "groups": self.groups,
        }

    def _finish(self, y: Tensor, bias: Tensor | None) -> Tensor:
        if self.rank == 1:
            y = reshaped(y, (*sizes(y)[:2], sizes(y)[3]))
        if bias is not None:
            check_shape("bias", bias, sizes(y)[1:2])
            y = y + along(bias, 1, y.ndim)
        return from_channels_first(y, self.data_format)


def _are_known(amounts: Sequence[Any]) -> bool:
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
