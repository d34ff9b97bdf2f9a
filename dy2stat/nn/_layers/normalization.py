"""Normalization layers. Each ends with a trainable scale and shift, which start at 1 and 0."""

import math
from collections.abc import Sequence
from typing import Any

from dy2stat._core.dtypes import DTypeLike
from dy2stat._core.tensor import Tensor
from dy2stat._ops.arguments import check_ndim
from dy2stat.nn import functional as F
from dy2stat.nn._layer import Layer
from dy2stat.nn._parameter import AttrLike, ParamAttr
from dy2stat.nn.functional._arguments import Ints
from dy2stat.nn.initializer import Constant


class _Norm(Layer):
    def __init__(self, size: int, epsilon: float, dtype: DTypeLike | None = None) -> None:
        super().__init__(dtype=dtype)
        self._size, self._epsilon = size, epsilon

    def _vector(self, attr: AttrLike, start: float, is_bias: bool = False) -> Any:
        return self.create_parameter([self._size], attr, None, is_bias, Constant(start))

    def extra_repr(self) -> str:
        return f"{self._size}, epsilon={self._epsilon}"


class _BatchNorm(_Norm):
    _ranks: tuple[int, ...]

    def __init__(
        self,
        num_features: int,
        momentum: float = 0.9,
        epsilon: float = 1e-5,
        weight_attr: AttrLike = None,
        bias_attr: AttrLike = None,
        data_format: str | None = None,
        use_global_stats: bool | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__(num_features, epsilon)
        self._momentum, self._use_global_stats = momentum, use_global_stats
        self._data_format = data_format or "NCHW"
        self.weight = self._vector(weight_attr, 1)
        self.bias = self._vector(bias_attr, 0, is_bias=True)
        self._mean = self._vector(ParamAttr(trainable=False), 0)
        self._variance = self._vector(ParamAttr(trainable=False), 1)

    def forward(self, input: Tensor) -> Tensor:
        check_ndim(input, *self._ranks)
        return F.batch_norm(
            input,
            self._mean,
            self._variance,
            self.weight,
            self.bias,
            self.training,
            self._momentum,
            self._epsilon,
            self._data_format,
            self._use_global_stats,
        )


class BatchNorm1D(_BatchNorm):
    """Batch normalization of [batch, channels] or [batch, channels, length]."""

    _ranks = (2, 3)


class BatchNorm2D(_BatchNorm):
    """Batch normalization of images. See `functional.batch_norm`."""

    _ranks = (4, 4)


class BatchNorm3D(_BatchNorm):
    """Batch normalization of volumes."""

    _ranks = (5, 5)


class BatchNorm(_BatchNorm):
    """The older form, for any rank. `act` names a function of `functional` to apply afterwards."""

    _ranks = (2, 5)

    def __init__(
        self,
        num_channels: int,
        act: str | None = None,
        *,
        momentum: float = 0.9,
        epsilon: float = 1e-5,
        param_attr: AttrLike = None,
        bias_attr: AttrLike = None,
        data_layout: str = "NCHW",
        use_global_stats: bool = False,
    ) -> None:
        settings = momentum, epsilon, param_attr, bias_attr, data_layout, use_global_stats or None
        super().__init__(num_channels, *settings)
        self._activation = act and getattr(F, act)

    def forward(self, input: Tensor) -> Tensor:
        output = super().forward(input)
        return self._activation(output) if self._activation else output


class _InstanceNorm(_Norm):
    _rank: int

    def __init__(
        self,
        num_features: int,
        epsilon: float = 1e-5,
        momentum: float = 0.9,
        weight_attr: AttrLike = None,
        bias_attr: AttrLike = None,
        data_format: str | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__(num_features, epsilon)
        self._data_format = data_format or "NCHW"
        affine = weight_attr is not False and bias_attr is not False
        self.scale = self._vector(affine and weight_attr, 1)
        self.bias = self._vector(affine and bias_attr, 0, is_bias=True)

    def forward(self, input: Tensor) -> Tensor:
        check_ndim(input, self._rank, self._rank)
        return F.instance_norm(
            input,
            weight=self.scale,
            bias=self.bias,
            eps=self._epsilon,
            data_format=self._data_format,
        )


class InstanceNorm1D(_InstanceNorm):
    """Standardizes each channel of each sequence."""

    _rank = 3


class InstanceNorm2D(_InstanceNorm):
    """Standardizes each channel of each image."""

    _rank = 4


class InstanceNorm3D(_InstanceNorm):
    """Standardizes each channel of each volume."""

    _rank = 5


class GroupNorm(_Norm):
    """Standardizes each sample's channels in `num_groups` groups."""

    def __init__(
        self,
        num_groups: int,
        num_channels: int,
        epsilon: float = 1e-5,
        *,
        affine: bool = True,
        dtype: DTypeLike | None = None,
        weight_attr: AttrLike = None,
        bias_attr: AttrLike = None,
        data_format: str = "NCHW",
        name: str | None = None,
    ) -> None:
        super().__init__(num_channels, epsilon, dtype)
        self._num_groups, self._data_format = num_groups, data_format
        self.weight = self._vector(affine and weight_attr, 1)
        self.bias = self._vector(affine and bias_attr, 0, is_bias=True)

    def forward(self, input: Tensor) -> Tensor:
        return F.group_norm(
            input, self._num_groups, self._epsilon, self.weight, self.bias, self._data_format
        )


class LayerNorm(_Norm):
    """Standardizes over the last axes, whose sizes are `normalized_shape`."""

    def __init__(
        self,
        normalized_shape: Ints,
        epsilon: float = 1e-5,
        *,
        elementwise_affine: bool = True,
        bias: bool = True,
        dtype: DTypeLike | None = None,
        weight_attr: AttrLike = None,
        bias_attr: AttrLike = None,
        name: str | None = None,
    ) -> None:
        shape = (
            list(normalized_shape) if isinstance(normalized_shape, Sequence) else [normalized_shape]
        )
        super().__init__(math.prod(shape), epsilon, dtype)
        self._normalized_shape = shape
        self.weight = self._vector(elementwise_affine and weight_attr, 1)
        self.bias = self._vector(elementwise_affine and bias and bias_attr, 0, is_bias=True)

    def forward(self, input: Tensor) -> Tensor:
        return F.layer_norm(input, self._normalized_shape, self.weight, self.bias, self._epsilon)
