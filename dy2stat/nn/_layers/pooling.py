"""The pools, as layers."""

from collections.abc import Callable
from typing import Any

from dy2stat.nn import functional as F
from dy2stat.nn._layers.base import FunctionLayer
from dy2stat.nn.functional._adaptive_pooling import OutputSize
from dy2stat.nn.functional._arguments import Ints
from dy2stat.nn.functional._windows import Padding


class AvgPool1D(FunctionLayer):
    """The mean of each window of a sequence."""

    def __init__(
        self,
        kernel_size: Ints,
        stride: Ints | None = None,
        padding: Padding = 0,
        exclusive: bool = True,
        ceil_mode: bool = False,
        name: str | None = None,
    ) -> None:
        super().__init__(
            F.avg_pool1d,
            kernel_size=kernel_size,
            stride=stride,
            padding=padding,
            exclusive=exclusive,
            ceil_mode=ceil_mode,
        )


class _AvgPool(FunctionLayer):
    _layout: str

    def __init__(
        self,
        kernel_size: Ints,
        stride: Ints | None = None,
        padding: Padding = 0,
        ceil_mode: bool = False,
        exclusive: bool = True,
        divisor_override: float | None = None,
        data_format: str | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__(
            F.avg_pool2d if self._layout == "NCHW" else F.avg_pool3d,
            kernel_size=kernel_size,
            stride=stride,
            padding=padding,
            ceil_mode=ceil_mode,
            exclusive=exclusive,
            divisor_override=divisor_override,
            data_format=data_format or self._layout,
        )


class AvgPool2D(_AvgPool):
    """The mean of each window of an image. See `functional.avg_pool2d`."""

    _layout = "NCHW"


class AvgPool3D(_AvgPool):
    """The mean of each window of a volume."""

    _layout = "NCDHW"


class MaxPool1D(FunctionLayer):
    """The largest item of each window of a sequence."""

    def __init__(
        self,
        kernel_size: Ints,
        stride: Ints | None = None,
        padding: Padding = 0,
        return_mask: bool = False,
        ceil_mode: bool = False,
        name: str | None = None,
    ) -> None:
        super().__init__(
            F.max_pool1d,
            kernel_size=kernel_size,
            stride=stride,
            padding=padding,
            return_mask=return_mask,
            ceil_mode=ceil_mode,
        )


class _MaxPool(FunctionLayer):
    _layout: str

    def __init__(
        self,
        kernel_size: Ints,
        stride: Ints | None = None,
        padding: Padding = 0,
        return_mask: bool = False,
        ceil_mode: bool = False,
        data_format: str | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__(
            F.max_pool2d if self._layout == "NCHW" else F.max_pool3d,
            kernel_size=kernel_size,
            stride=stride,
            padding=padding,
            return_mask=return_mask,
            ceil_mode=ceil_mode,
            data_format=data_format or self._layout,
        )


class MaxPool2D(_MaxPool):
    """The largest item of each window of an image. See `functional.max_pool2d`."""

    _layout = "NCHW"


class MaxPool3D(_MaxPool):
    """The largest item of each window of a volume."""

    _layout = "NCDHW"


class AdaptiveAvgPool1D(FunctionLayer):
    """Means over windows chosen to give this length."""

    def __init__(self, output_size: int, name: str | None = None) -> None:
        super().__init__(F.adaptive_avg_pool1d, output_size=output_size)


class AdaptiveAvgPool2D(FunctionLayer):
    """Means over windows chosen to give this height and width."""

    def __init__(
        self, output_size: OutputSize, data_format: str = "NCHW", name: str | None = None
    ) -> None:
        super().__init__(F.adaptive_avg_pool2d, output_size=output_size, data_format=data_format)


class AdaptiveAvgPool3D(FunctionLayer):
    """Means over windows chosen to give this depth, height and width."""

    def __init__(
        self, output_size: OutputSize, data_format: str = "NCDHW", name: str | None = None
    ) -> None:
        super().__init__(F.adaptive_avg_pool3d, output_size=output_size, data_format=data_format)


class _AdaptiveMaxPool(FunctionLayer):
    _pool: Callable[..., Any]

    def __init__(
        self, output_size: OutputSize, return_mask: bool = False, name: str | None = None
    ) -> None:
        super().__init__(type(self)._pool, output_size=output_size, return_mask=return_mask)


class AdaptiveMaxPool1D(_AdaptiveMaxPool):
    """The largest items of windows chosen to give this length."""

    _pool = F.adaptive_max_pool1d


class AdaptiveMaxPool2D(_AdaptiveMaxPool):
    """The largest items of windows chosen to give this height and width."""

    _pool = F.adaptive_max_pool2d


class AdaptiveMaxPool3D(_AdaptiveMaxPool):
    """The largest items of windows chosen to give this depth, height and width."""

    _pool = F.adaptive_max_pool3d
