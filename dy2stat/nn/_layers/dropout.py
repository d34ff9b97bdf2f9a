"""Dropout, which acts only in training mode."""

from dy2stat._core.tensor import Tensor
from dy2stat.nn import functional as F
from dy2stat.nn._layers.base import FunctionLayer
from dy2stat.nn.functional._arguments import Ints


class _Dropout(FunctionLayer):
    def forward(self, input: Tensor) -> Tensor:
        result: Tensor = super().forward(input, training=self.training)
        return result


class Dropout(_Dropout):
    """Zeroes each element with probability `p`. See `functional.dropout`."""

    def __init__(
        self,
        p: float = 0.5,
        inplace: bool = False,
        axis: Ints | None = None,
        mode: str = "upscale_in_train",
        name: str | None = None,
    ) -> None:
        super().__init__(F.dropout, p=p, inplace=inplace, axis=axis, mode=mode)


class Dropout2D(_Dropout):
    """Zeroes each channel of each image with probability `p`."""

    def __init__(self, p: float = 0.5, data_format: str = "NCHW", name: str | None = None) -> None:
        super().__init__(F.dropout2d, p=p, data_format=data_format)


class Dropout3D(_Dropout):
    """Zeroes each channel of each volume with probability `p`."""

    def __init__(self, p: float = 0.5, data_format: str = "NCDHW", name: str | None = None) -> None:
        super().__init__(F.dropout3d, p=p, data_format=data_format)
