"""Layers that reshape, pad or resize."""

from typing import Any

from dy2stat import _ops as ops
from dy2stat.nn import functional as F
from dy2stat.nn._layers.base import FunctionLayer
from dy2stat.nn.functional._arguments import Ints


class Flatten(FunctionLayer):
    """Merges a range of axes: by default, all but the first."""

    def __init__(self, start_axis: int = 1, stop_axis: int = -1) -> None:
        super().__init__(ops.flatten, start_axis=start_axis, stop_axis=stop_axis)


class Upsample(FunctionLayer):
    """Resizes the spatial axes. See `functional.interpolate`."""

    def __init__(
        self,
        size: Any = None,
        scale_factor: Any = None,
        mode: str = "nearest",
        align_corners: bool = False,
        align_mode: int = 0,
        data_format: str | None = None,
        recompute_scale_factor: bool | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__(
            F.interpolate,
            size=size,
            scale_factor=scale_factor,
            mode=mode,
            align_corners=align_corners,
            align_mode=align_mode,
            data_format=data_format,
            recompute_scale_factor=recompute_scale_factor,
        )


class PixelShuffle(FunctionLayer):
    """Trades channels for resolution."""

    def __init__(
        self, upscale_factor: int, data_format: str = "NCHW", name: str | None = None
    ) -> None:
        super().__init__(F.pixel_shuffle, upscale_factor=upscale_factor, data_format=data_format)


class PixelUnshuffle(FunctionLayer):
    """Trades resolution for channels."""

    def __init__(
        self, downscale_factor: int, data_format: str = "NCHW", name: str | None = None
    ) -> None:
        super().__init__(
            F.pixel_unshuffle, downscale_factor=downscale_factor, data_format=data_format
        )


class _Pad(FunctionLayer):
    _layout: str

    def __init__(
        self,
        padding: Ints,
        mode: str = "constant",
        value: float = 0.0,
        data_format: str | None = None,
        name: str | None = None,
    ) -> None:
        pad = [padding] * 2 * (len(self._layout) - 2) if isinstance(padding, int) else padding
        layout = data_format or self._layout
        super().__init__(F.pad, pad=pad, mode=mode, value=value, data_format=layout)


class Pad1D(_Pad):
    """Pads sequences by one amount, or by [left, right]. See `functional.pad`."""

    _layout = "NCL"


class Pad2D(_Pad):
    """Pads images by one amount, or by [left, right, top, bottom]. See `functional.pad`."""

    _layout = "NCHW"


class Pad3D(_Pad):
    """Pads volumes by one amount, or by [left, right, top, bottom, front, back]."""

    _layout = "NCDHW"
