"""Multi-head attention."""

from typing import Any, NamedTuple

from dy2stat import _ops as ops
from dy2stat._core.dispatch import sizes
from dy2stat._core.promotion import as_tensor, convert
from dy2stat._core.state import call_user
from dy2stat._core.tensor import Tensor
from dy2stat._ops.arguments import check_ndim
from dy2stat._ops.rearranging import reshaped
from dy2stat.nn import functional as F
from dy2stat.nn._layer import Layer
from dy2stat.nn._layers.linear import Linear
from dy2stat.nn._parameter import AttrLike
from dy2stat.nn.functional._attention import attention_weights, swap_heads_and_length

_HIDDEN = -1e9  # Finite, so that a query that may see nothing gets no NaN.


class MultiHeadAttention(Layer):
    """Attention in `num_heads` heads, between linear layers, on [batch, length, embed_dim]."""

    class Cache(NamedTuple):
        """The keys and values so far, as [batch, heads, length, width]. Each call adds its own."""

        k: Tensor
        v: Tensor

    class StaticCache(NamedTuple):
        """Keys and values that every call uses in place of its own."""

        k: Tensor
        v: Tensor

    def __init__(
        self,
        embed_dim: int,
        num_heads: int,
        dropout: float = 0.0,
        kdim: int | None = None,
        vdim: int | None = None,
        need_weights: bool = False,
        weight_attr: AttrLike = None,
        bias_attr: AttrLike = None,
    ) -> None:
        super().__init__()
        if min(embed_dim, num_heads) < 1 or embed_dim % num_heads:
            raise ValueError(f"embed_dim {embed_dim} cannot be split into {num_heads} equal heads")
        self.embed_dim, self.num_heads, self.head_dim = embed_dim, num_heads, embed_dim // num_heads
        self.kdim, self.vdim = kdim or embed_dim, vdim or embed_dim
        self.dropout, self.need_weights = dropout, need_weights
        self.q_proj, self.k_proj, self.v_proj, self.out_proj = (
            Linear(width, embed_dim, weight_attr, bias_attr)
            for width in (embed_dim, self.kdim, self.vdim, embed_dim)
        )

    def forward(
        self,
        query: Tensor,
        key: Tensor | None = None,
        value: Tensor | None = None,
        attn_mask: Tensor | None = None,
        cache: Cache | StaticCache | None = None,
    ) -> Any:
        """The output; then the weights, if `need_weights`; then the new cache, if one is given.

        `key` and `value` default to the query. The mask broadcasts to [batch, heads, queries,
        keys]. Floats are added to the scores, and bools or ints say which keys may be seen.
        """
        q = self._heads(self.q_proj, query)
        if isinstance(cache, self.StaticCache):
            k, v = call_user(list, cache)
        else:
            k, v = self.compute_kv(*(query if x is None else x for x in (key, value)))
            if cache is not None:
                k, v = (ops.concat(pair, 2) for pair in zip(call_user(list, cache), (k, v)))
                cache = self.Cache(k, v)
        biases = [] if attn_mask is None else [_as_bias(as_tensor(attn_mask), q)]
        weights = attention_weights(q, k, None, biases)
        weights = F.dropout(weights, self.dropout, training=self.training)
        mixed = swap_heads_and_length(weights @ v)
        output = call_user(self.out_proj, reshaped(mixed, (*sizes(mixed)[:2], self.embed_dim)))
        extras = [*([weights] if self.need_weights else []), *([] if cache is None else [cache])]
        return (output, *extras) if extras else output

    def _heads(self, projection: Layer, x: Tensor) -> Tensor:
        check_ndim(as_tensor(x), 3, 3)
        x = call_user(projection, x)
        return swap_heads_and_length(reshaped(x, (*sizes(x)[:2], self.num_heads, self.head_dim)))

    def compute_kv(self, key: Tensor, value: Tensor) -> tuple[Tensor, Tensor]:
        """The projected keys and values, as [batch, heads, length, width]."""
        return self._heads(self.k_proj, key), self._heads(self.v_proj, value)

    def gen_cache(
        self, key: Tensor, value: Tensor | None = None, type: type = Cache
    ) -> Cache | StaticCache:
        """A `StaticCache` of both projected, a `Cache` of both, or without `value` an empty one."""
        if type is self.StaticCache:
            return self.StaticCache(*self.compute_kv(key, key if value is None else value))
        if value is not None:
            return self.Cache(key, value)
        shape = [sizes(key)[0], self.num_heads, 0, self.head_dim]
        return self.Cache(ops.zeros(shape, key.dtype), ops.zeros(shape, key.dtype))


def _as_bias(mask: Tensor, like: Tensor) -> Tensor:
    bias = convert(mask, like.dtype)
    return bias if mask.dtype.kind == "f" else (1 - bias) * _HIDDEN
