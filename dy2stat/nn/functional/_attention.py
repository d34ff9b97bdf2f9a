"""Attention, and the masks of sequences."""

import math

from dy2stat import _ops as ops
from dy2stat._core.dispatch import apply, sizes
from dy2stat._core.dtypes import DTypeLike, as_dtype
from dy2stat._core.promotion import as_tensor, convert, promote
from dy2stat._core.tensor import Tensor
from dy2stat._ops.arguments import as_size, check_ndim, invalid, shown
from dy2stat._ops.extents import Size
from dy2stat._ops.probabilities import softmax
from dy2stat._ops.rearranging import permuted, positions, reshaped, stretched, with_axis
from dy2stat.nn.functional._arguments import check_shape
from dy2stat.nn.functional._dropout import dropout
from dy2stat.program import primitives as prim
from dy2stat.program.types import BOOL, INT64


def sequence_mask(
    x: Tensor, maxlen: int | None = None, dtype: DTypeLike = "int64", name: str | None = None
) -> Tensor:
    """For each length in `x`, that many ones and then zeros, up to `maxlen` or to the longest."""
    x = as_tensor(x)
    count = as_size(ops.max(convert(x, INT64)) if maxlen is None else maxlen)
    return convert(positions(count) < with_axis(x, -1), as_dtype(dtype))


def scaled_dot_product_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    training: bool = True,
    backend: str | None = None,
    scale: float | None = None,
    enable_gqa: bool = True,
    name: str | None = None,
) -> Tensor:
    """`softmax(scale * query @ key.T + attn_mask) @ value`, on [batch, length, heads, width].

    The batch axis may be left out. `scale` defaults to `width ** -0.5`. The mask broadcasts to
    [batch, heads, queries, keys]; if it is bool, it says which keys may be seen. `is_causal` also
    hides the later ones. Groups of the query's heads may share one head of the key and the value.
    """
    tensors = promote(query, key, value, floating=True)
    check_ndim(tensors[0], 3, 4)
    if tensors[0].ndim == 3:
        options = (attn_mask, dropout_p, is_causal, training, backend, scale, enable_gqa)
        q, k, v = (with_axis(x, 0) for x in tensors)
        return scaled_dot_product_attention(q, k, v, *options)[0]
    q, k, v = tensors
    check_shape("key", k, [None, None, None if enable_gqa else sizes(q)[2], sizes(q)[3]])
    check_shape("value", v, [*sizes(k)[:3], None])
    q, k, v = map(swap_heads_and_length, tensors)
    k, v = (_for_each_head(x, sizes(q)[1]) for x in (k, v))
    masks = [] if attn_mask is None else [as_tensor(attn_mask)]
    if is_causal:
        masks.append(positions(sizes(k)[2]) <= positions(sizes(q)[2], trailing=1))
    biases = [_as_bias(mask, q) for mask in masks]
    weights = attention_weights(q, k, scale, biases)
    return swap_heads_and_length(dropout(weights, dropout_p, training=training) @ v)


def swap_heads_and_length(x: Tensor) -> Tensor:
    return permuted(x, (0, 2, 1, 3))


def attention_weights(q: Tensor, k: Tensor, scale: float | None, biases: list[Tensor]) -> Tensor:
    """From [batch, heads, length, width] to [batch, heads, queries, keys]."""
    scores = ops.matmul(q * (sizes(q)[3] ** -0.5 if scale is None else scale), k, transpose_y=True)
    for bias in biases:
        check_ndim(bias, 0, 4)
        scores = scores + bias
    return softmax(scores)


def _as_bias(mask: Tensor, like: Tensor) -> Tensor:
    if mask.dtype != BOOL:
        return convert(mask, like.dtype)
    return apply(prim.where, mask, convert(0, like.dtype), -math.inf)


def _for_each_head(x: Tensor, heads: Size) -> Tensor:
    batch, groups, *rest = sizes(x)
    if isinstance(heads, int) and isinstance(groups, int):
        if heads == groups:
            return x
        if not groups or heads % groups:
            raise invalid(f"{heads} query heads cannot share {groups} heads of {shown(x)} equally")
    repeated = stretched(with_axis(x, 2), (batch, groups, heads // groups, *rest))
    return reshaped(repeated, (batch, heads, *rest))
