"""Matmuls with a weight, and lookups in one."""

from typing import Any

from dy2stat import _ops as ops
from dy2stat._core.dispatch import apply, sizes
from dy2stat._core.promotion import convert
from dy2stat._core.state import recording
from dy2stat._core.tensor import Tensor
from dy2stat._core.writes import overwrite
from dy2stat._ops.arguments import as_index, invalid, shown, within
from dy2stat.nn.functional._arguments import check_shape
from dy2stat.program import primitives as prim
from dy2stat.program.types import FLOAT32


def linear(
    x: Tensor, weight: Tensor, bias: Tensor | None = None, name: str | None = None
) -> Tensor:
    """`x @ weight + bias`, for a weight of shape [in, out]."""
    product = ops.matmul(x, weight)
    return product if bias is None else product + bias


def bilinear(
    x1: Tensor, x2: Tensor, weight: Tensor, bias: Tensor | None = None, name: str | None = None
) -> Tensor:
    """`x1[n] @ weight[o] @ x2[n] + bias[o]` for each row n and output o."""
    product = ops.einsum("ni,oij,nj->no", x1, weight, x2)
    return product if bias is None else product + bias


def embedding(
    x: Tensor,
    weight: Tensor,
    padding_idx: int | None = None,
    max_norm: float | None = None,
    norm_type: float = 2.0,
    sparse: bool = False,
    scale_grad_by_freq: bool = False,
    name: str | None = None,
) -> Tensor:
    """The rows of `weight` that `x` names. The row `padding_idx` reads as zeros, and stays put.

    Named rows whose norm exceeds `max_norm` are first scaled down to it, in `weight` itself.
    `scale_grad_by_freq` divides a row's gradient by the number of times that it is named. The
    gradient is dense whatever `sparse` says.
    """
    index = as_index(x)
    check_shape("weight", weight, (None, None))
    count = sizes(weight)[0]
    checked = within(index, count)
    if max_norm:
        with recording(False):
            norms = ops.sum(abs(weight) ** norm_type, axis=1, keepdim=True) ** (1 / norm_type)
            too_long = (_uses(checked, weight) > 0) & (norms > max_norm)
            overwrite(weight, ops.where(too_long, weight * max_norm / (norms + 1e-7), weight))
    if scale_grad_by_freq:
        fixed = prim.detach(weight)
        weight = fixed + (weight - fixed) / ops.clip(_uses(checked, weight), min=1)
    rows = apply(prim.take, weight, checked, axis=0)
    if padding_idx is None:
        return rows
    if isinstance(count, int) and not -count <= padding_idx < count:
        raise invalid(f"padding_idx {padding_idx} is out of range for {shown(weight)}")
    return apply(prim.where, ops.unsqueeze(index == padding_idx % count, -1), 0, rows)


def _uses(index: Tensor, weight: Tensor) -> Tensor:
    """How often each row is named, as a column."""
    named = ops.reshape(index, [-1])
    ones = ops.unsqueeze(ops.ones_like(named, weight.dtype), 1)
    return ops.index_add(ops.zeros([sizes(weight)[0], 1], weight.dtype), named, 0, ones)


def one_hot(x: Tensor, num_classes: int = -1, name: str | None = None) -> Tensor:
    """Float32 rows of zeros, with a 1 at the position that `x` gives.

    By default there are as many classes as the largest label needs.
    """
    index = as_index(x)
    count: Any = num_classes
    if isinstance(count, int) and count == -1:
        count = ops.max(index) + 1
    classes = ops.arange(count, dtype="int64")
    return convert(ops.unsqueeze(within(index, sizes(classes)[0]), -1) == classes, FLOAT32)
