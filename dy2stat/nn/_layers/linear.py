"""Layers that multiply by a weight, or look rows up in one."""

from typing import Any

from dy2stat import _ops as ops
from dy2stat._core.dtypes import DTypeLike
from dy2stat._core.tensor import Tensor
from dy2stat._core.writes import overwrite
from dy2stat.nn import functional as F
from dy2stat.nn._layer import Layer
from dy2stat.nn._parameter import AttrLike, new_state


class Identity(Layer):
    """Returns its input. It accepts any arguments, so it can stand in for another layer."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__()

    def forward(self, input: Any) -> Any:
        return input


class Linear(Layer):
    """`x @ weight + bias`, with a weight of shape [in, out]. `bias_attr=False` drops the bias."""

    def __init__(
        self,
        in_features: int,
        out_features: int,
        weight_attr: AttrLike = None,
        bias_attr: AttrLike = None,
        name: str | None = None,
    ) -> None:
        super().__init__()
        self.weight = self.create_parameter([in_features, out_features], weight_attr)
        self.bias = self.create_parameter([out_features], bias_attr, is_bias=True)

    def forward(self, input: Tensor) -> Tensor:
        return F.linear(input, self.weight, self.bias)

    def extra_repr(self) -> str:
        return "in_features={}, out_features={}, dtype={}".format(*self.weight.shape, self._dtype)


class Bilinear(Layer):
    """`x1 @ weight[o] @ x2 + bias[o]` for each output o."""

    def __init__(
        self,
        in1_features: int,
        in2_features: int,
        out_features: int,
        weight_attr: AttrLike = None,
        bias_attr: AttrLike = None,
        name: str | None = None,
    ) -> None:
        super().__init__()
        self.weight = self.create_parameter([out_features, in1_features, in2_features], weight_attr)
        self.bias = self.create_parameter([1, out_features], bias_attr, is_bias=True)

    def forward(self, x1: Tensor, x2: Tensor) -> Tensor:
        return F.bilinear(x1, x2, self.weight, self.bias)


class Embedding(Layer):
    """A table with one trainable row for each integer. See `functional.embedding`."""

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        padding_idx: int | None = None,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        *,
        scale_grad_by_freq: bool = False,
        sparse: bool = False,
        dtype: DTypeLike | None = None,
        weight_attr: AttrLike = None,
        name: str | None = None,
    ) -> None:
        super().__init__(dtype=dtype)
        self.padding_idx = padding_idx
        self._options = (max_norm, norm_type, sparse, scale_grad_by_freq)
        self.weight = self.create_parameter([num_embeddings, embedding_dim], weight_attr)
        if padding_idx is not None:
            with new_state("an embedding"):
                overwrite(
                    self.weight, F.embedding(ops.arange(num_embeddings), self.weight, padding_idx)
                )

    def forward(self, x: Tensor) -> Tensor:
        return F.embedding(x, self.weight, self.padding_idx, *self._options)

    def extra_repr(self) -> str:
        return "{}, {}, padding_idx={}".format(*self.weight.shape, self.padding_idx)
