"""The Transformer of Vaswani et al. (2017), and its parts."""

import math
from collections.abc import Sequence
from typing import Any

from dy2stat import _ops as ops
from dy2stat._core.state import call_user
from dy2stat._core.tensor import Tensor
from dy2stat.nn import functional as F
from dy2stat.nn._layer import Layer
from dy2stat.nn._layers.attention import MultiHeadAttention
from dy2stat.nn._layers.containers import LayerList
from dy2stat.nn._layers.dropout import Dropout
from dy2stat.nn._layers.linear import Linear
from dy2stat.nn._layers.normalization import LayerNorm
from dy2stat.nn._parameter import AttrLike

Attrs = AttrLike | Sequence[AttrLike]
Cache = MultiHeadAttention.Cache | MultiHeadAttention.StaticCache


class _Block(Layer):
    """Attentions and then a feed-forward network. Each is a residual branch with a norm."""

    _attentions: tuple[str, ...]

    def __init__(
        self,
        d_model: int,
        nhead: int,
        dim_feedforward: int,
        dropout: float = 0.1,
        activation: str = "relu",
        attn_dropout: float | None = None,
        act_dropout: float | None = None,
        normalize_before: bool = False,
        weight_attr: Attrs = None,
        bias_attr: Attrs = None,
        layer_norm_eps: float = 1e-5,
    ) -> None:
        config = {name: x for name, x in locals().items() if name not in ("self", "__class__")}
        super().__init__()
        if activation not in F.__all__:
            raise ValueError(f"activation must name a function of nn.functional: {activation!r}")
        self._config, self.normalize_before = config, normalize_before
        self.activation = getattr(F, activation)
        *for_attentions, for_network = zip(*map(self._for_each_branch, (weight_attr, bias_attr)))
        for name, (weight, bias) in zip(self._attentions, for_attentions):
            rate = dropout if attn_dropout is None else attn_dropout
            attention = MultiHeadAttention(d_model, nhead, rate, weight_attr=weight, bias_attr=bias)
            self.add_sublayer(name, attention)
        self.linear1 = Linear(d_model, dim_feedforward, *for_network)
        self.dropout = Dropout(dropout if act_dropout is None else act_dropout)
        self.linear2 = Linear(dim_feedforward, d_model, *for_network)
        for branch in range(1, len(self._attentions) + 2):
            self.add_sublayer(f"norm{branch}", LayerNorm(d_model, layer_norm_eps))
            self.add_sublayer(f"dropout{branch}", Dropout(dropout))

    def _for_each_branch(self, attrs: Attrs) -> list[AttrLike]:
        """An attribute for each attention, and then one for the feed-forward network."""
        given: list[Any] = list(attrs) if isinstance(attrs, list | tuple) else [attrs]
        if not 1 <= len(given) <= 3:
            raise ValueError(f"a list of attributes has one for each branch, not {len(given)}")
        for_attentions = given[:2] if len(given) == 3 else given[:1] * 2
        return [*for_attentions[: len(self._attentions)], given[-1]]

    def _entering(self, branch: int, x: Tensor) -> Tensor:
        return call_user(getattr(self, f"norm{branch}"), x) if self.normalize_before else x

    def _leaving(self, branch: int, x: Tensor, change: Tensor) -> Tensor:
        x = x + call_user(getattr(self, f"dropout{branch}"), change)
        return x if self.normalize_before else call_user(getattr(self, f"norm{branch}"), x)

    def _attend(
        self,
        branch: int,
        x: Tensor,
        memory: Tensor | None,
        mask: Tensor | None,
        cache: Cache | None,
    ) -> tuple[Tensor, Cache | None]:
        attention, query = getattr(self, self._attentions[branch - 1]), self._entering(branch, x)
        source = query if memory is None else memory
        if cache is None:
            change = call_user(attention, query, source, source, mask)
        else:
            change, cache = call_user(attention, query, source, source, mask, cache)
        return self._leaving(branch, x, change), cache

    def _feed_forward(self, x: Tensor) -> Tensor:
        branch = len(self._attentions) + 1
        change = self._entering(branch, x)
        for function in (self.linear1, self.activation, self.dropout, self.linear2):
            change = call_user(function, change)
        return self._leaving(branch, x, change)


class TransformerEncoderLayer(_Block):
    """Self-attention and a feed-forward network, on [batch, length, d_model].

    Each is added to its input. The sum is normalized, or with `normalize_before` the input.
    """

    _attentions = ("self_attn",)

    def forward(self, src: Tensor, src_mask: Tensor | None = None, cache: Any = None) -> Any:
        """The output, and the new cache if one is given. See `MultiHeadAttention` for the mask."""
        x, cache = self._attend(1, src, None, src_mask, cache)
        x = self._feed_forward(x)
        return x if cache is None else (x, cache)

    def gen_cache(self, src: Tensor) -> Cache:
        """An empty cache for this batch."""
        return call_user(self.self_attn.gen_cache, src)


class TransformerDecoderLayer(_Block):
    """Like `TransformerEncoderLayer`, with attention to the encoder's `memory` in the middle."""

    _attentions = ("self_attn", "cross_attn")

    def forward(
        self,
        tgt: Tensor,
        memory: Tensor,
        tgt_mask: Tensor | None = None,
        memory_mask: Tensor | None = None,
        cache: Any = None,
    ) -> Any:
        """The output, and the new pair of caches if one is given."""
        growing, static = (None, None) if cache is None else call_user(list, cache)
        x, growing = self._attend(1, tgt, None, tgt_mask, growing)
        x, static = self._attend(2, x, memory, memory_mask, static)
        x = self._feed_forward(x)
        return x if cache is None else (x, (growing, static))

    def gen_cache(self, memory: Tensor) -> tuple[Cache, Cache]:
        """An empty cache for self-attention, and a static one of the memory."""
        static = MultiHeadAttention.StaticCache
        growing = call_user(self.self_attn.gen_cache, memory)
        return growing, call_user(self.cross_attn.gen_cache, memory, memory, static)


class _Blocks(Layer):
    def __init__(self, first: _Block, num_layers: int, norm: Layer | None) -> None:
        super().__init__()
        others = [type(first)(**first._config) for _ in range(num_layers - 1)]
        self.layers = LayerList([first, *others][:num_layers])
        self.num_layers, self.norm = num_layers, norm

    def _through_layers(self, x: Tensor, cache: Any, *args: Any) -> Any:
        caches = [] if cache is None else call_user(list, cache)
        for position, layer in enumerate(self.layers):
            if cache is None:
                x = call_user(layer, x, *args)
            else:
                x, caches[position] = call_user(layer, x, *args, caches[position])
        x = x if self.norm is None else call_user(self.norm, x)
        return x if cache is None else (x, caches)


class TransformerEncoder(_Blocks):
    """`encoder_layer`, further ones like it with weights of their own, and then `norm`."""

    def __init__(self, encoder_layer: _Block, num_layers: int, norm: Layer | None = None) -> None:
        super().__init__(encoder_layer, num_layers, norm)

    def forward(self, src: Tensor, src_mask: Tensor | None = None, cache: Any = None) -> Any:
        """The output, and the new list of caches if one is given."""
        return self._through_layers(src, cache, src_mask)

    def gen_cache(self, src: Tensor) -> list[Cache]:
        """An empty cache for each layer."""
        return [call_user(layer.gen_cache, src) for layer in self.layers]


class TransformerDecoder(_Blocks):
    """`decoder_layer`, further ones like it with weights of their own, and then `norm`."""

    def __init__(self, decoder_layer: _Block, num_layers: int, norm: Layer | None = None) -> None:
        super().__init__(decoder_layer, num_layers, norm)

    def forward(
        self,
        tgt: Tensor,
        memory: Tensor,
        tgt_mask: Tensor | None = None,
        memory_mask: Tensor | None = None,
        cache: Any = None,
    ) -> Any:
        """The output, and the new list of caches if one is given."""
        return self._through_layers(tgt, cache, memory, tgt_mask, memory_mask)

    def gen_cache(self, memory: Tensor, do_zip: bool = False) -> list[Any]:
        """A pair of caches for each layer, or with `do_zip` a pair of tuples."""
        caches = [call_user(layer.gen_cache, memory) for layer in self.layers]
        return list(zip(*caches)) if do_zip else caches


class Transformer(Layer):
    """An encoder and a decoder, each with a last norm. It has no embeddings and no output layer."""

    def __init__(
        self,
        d_model: int = 512,
        nhead: int = 8,
        num_encoder_layers: int = 6,
        num_decoder_layers: int = 6,
        dim_feedforward: int = 2048,
        dropout: float = 0.1,
        activation: str = "relu",
        attn_dropout: float | None = None,
        act_dropout: float | None = None,
        normalize_before: bool = False,
        weight_attr: Attrs = None,
        bias_attr: Attrs = None,
        custom_encoder: Layer | None = None,
        custom_decoder: Layer | None = None,
    ) -> None:
        super().__init__()
        self.d_model, self.nhead = d_model, nhead
        shape = (d_model, nhead, dim_feedforward, dropout, activation, attn_dropout, act_dropout)
        settings = (*shape, normalize_before, weight_attr, bias_attr)
        self.encoder = custom_encoder or TransformerEncoder(
            TransformerEncoderLayer(*settings), num_encoder_layers, LayerNorm(d_model)
        )
        self.decoder = custom_decoder or TransformerDecoder(
            TransformerDecoderLayer(*settings), num_decoder_layers, LayerNorm(d_model)
        )

    def forward(
        self,
        src: Tensor,
        tgt: Tensor,
        src_mask: Tensor | None = None,
        tgt_mask: Tensor | None = None,
        memory_mask: Tensor | None = None,
    ) -> Tensor:
        """The decoder's output for `tgt`, given the encoder's for `src`."""
        memory = call_user(self.encoder, src, src_mask=src_mask)
        return call_user(self.decoder, tgt, memory, tgt_mask=tgt_mask, memory_mask=memory_mask)

    def generate_square_subsequent_mask(self, length: int) -> Tensor:
        """A mask by which no position sees a later one."""
        return ops.triu(ops.full([length, length], -math.inf), 1)
