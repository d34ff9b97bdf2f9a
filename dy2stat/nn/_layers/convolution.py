"""Convolution layers."""

import math
from typing import Any

from dy2stat._core.dtypes import DTypeLike
from dy2stat._core.tensor import Tensor
from dy2stat.nn._layer import Layer
from dy2stat.nn._parameter import AttrLike
from dy2stat.nn.functional._arguments import Ints, one_of, per_axis
from dy2stat.nn.functional._convolution import Convolution
from dy2stat.nn.functional._windows import Padding
from dy2stat.nn.initializer import Normal


class _Conv(Layer):
    _rank: int

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Ints,
        stride: Ints,
        padding: Padding,
        dilation: Ints,
        groups: int,
        data_format: str | None,
        dtype: DTypeLike | None = None,
    ) -> None:
        super().__init__(dtype=dtype)
        if groups < 1 or in_channels % groups or out_channels % groups:
            raise ValueError(
                f"{type(self).__name__}: {in_channels} input and {out_channels} output channels "
                f"cannot be split into {groups} groups"
            )
        self._in_channels, self._out_channels = in_channels, out_channels
        self._kernel_size = per_axis("kernel_size", kernel_size, self._rank)
        self._stride, self._padding, self._dilation = stride, padding, dilation
        self._groups = groups
        self._data_format = data_format or ("NCL", "NCHW", "NCDHW")[self._rank - 1]

    def _call(self, x: Tensor) -> Convolution:
        geometry = (self._stride, self._padding, self._dilation, self._groups)
        return Convolution(self._rank, x, self.weight, *geometry, self._data_format)

    def extra_repr(self) -> str:
        return (
            f"{self._in_channels}, {self._out_channels}, kernel_size={list(self._kernel_size)}, "
            f"stride={self._stride}, padding={self._padding!r}"
        )


class _ForwardConv(_Conv):
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Ints,
        stride: Ints = 1,
        padding: Padding = 0,
        dilation: Ints = 1,
        groups: int = 1,
        *,
        bias: bool = True,
        padding_mode: str = "zeros",
        dtype: DTypeLike | None = None,
        weight_attr: AttrLike = None,
        bias_attr: AttrLike = None,
        data_format: str | None = None,
    ) -> None:
        geometry = (kernel_size, stride, padding, dilation, groups)
        super().__init__(in_channels, out_channels, *geometry, data_format, dtype)
        one_of("padding_mode", padding_mode, "zeros", "reflect", "replicate", "circular")
        self._padding_mode = padding_mode
        shape = [out_channels, in_channels // groups, *self._kernel_size]
        std = math.sqrt(2 / (in_channels * math.prod(self._kernel_size)))
        self.weight = self.create_parameter(shape, weight_attr, default_initializer=Normal(0, std))
        self.bias = self.create_parameter([out_channels], bias and bias_attr, is_bias=True)

    def forward(self, x: Tensor) -> Tensor:
        return self._call(x).forward(self.bias, self._padding_mode)


class Conv1D(_ForwardConv):
    """Convolution over [batch, channels, length]. See `functional.conv1d`."""

    _rank = 1


class Conv2D(_ForwardConv):
    """Convolution over [batch, channels, height, width]. See `functional.conv2d`."""

    _rank = 2


class Conv3D(_ForwardConv):
    """Convolution over [batch, channels, depth, height, width]. See `functional.conv3d`."""

    _rank = 3


class TransposedConv(_Conv):
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Ints,
        stride: Ints = 1,
        padding: Padding = 0,
        output_padding: Ints = 0,
        dilation: Ints = 1,
        groups: int = 1,
        weight_attr: AttrLike = None,
        bias_attr: AttrLike = None,
        data_format: str | None = None,
    ) -> None:
        geometry = (kernel_size, stride, padding, dilation, groups)
        super().__init__(in_channels, out_channels, *geometry, data_format)
        self.output_padding = output_padding
        shape = [in_channels, out_channels // groups, *self._kernel_size]
        self.weight = self.create_parameter(shape, weight_attr)
        self.bias = self.create_parameter([out_channels], bias_attr, is_bias=True)

    def forward(self, x: Tensor, output_size: Ints | None = None) -> Tensor:
        extra = self.output_padding if output_size is None else 0
        return self._call(x).transposed(self.bias, extra, output_size)


class Conv1DTranspose(TransposedConv):
    """The transpose of `Conv1D`. As in Paddle, `groups` comes before `dilation` here."""

    _rank = 1

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Ints,
        stride: Ints = 1,
        padding: Padding = 0,
        output_padding: Ints = 0,
        groups: int = 1,
        dilation: Ints = 1,
        *args: Any,
        **kwargs: Any,
    ) -> None:
        geometry = (kernel_size, stride, padding, output_padding, dilation, groups)
        super().__init__(in_channels, out_channels, *geometry, *args, **kwargs)


class Conv2DTranspose(TransposedConv):
    """The transpose of `Conv2D`, which upsamples. See `functional.conv2d_transpose`."""

    _rank = 2


class Conv3DTranspose(TransposedConv):
    """The transpose of `Conv3D`, which upsamples. See `functional.conv3d_transpose`."""

    _rank = 3
