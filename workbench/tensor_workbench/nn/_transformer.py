"""Multi-head attention, and the encoder and decoder built from it."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable
from typing import Any, ClassVar

from .. import _ops as ops
from .._base import dtypes
from .._base.errors import ArgumentError, ShapeError
from .._core.tensor import Tensor
from .._ops.nn.attention import additive_mask, attention_weights
from . import functional as F
from . import init
from ._containers import ModuleList
from ._linear import Linear, empty_parameter
from ._module import Module
from ._norms import LayerNorm
from ._stateless import Dropout

Mask = Tensor | None


class MultiheadAttention(Module):
    """Attention in several heads, between projections. In its masks, True marks what may not be attended to."""

    _shown = ("embed_dim", "num_heads", "dropout", "batch_first")

    def __init__(
        self, embed_dim: int, num_heads: int, dropout: float = 0.0, bias: bool = True, add_bias_kv: bool = False,
        add_zero_attn: bool = False, kdim: int | None = None, vdim: int | None = None, batch_first: bool = False,
        device: Any = None, dtype: Any = None,
    ) -> None:  # fmt: skip
        super().__init__()
        if min(embed_dim, num_heads) < 1 or embed_dim % num_heads:
            raise ArgumentError(f"num_heads={num_heads} must divide embed_dim={embed_dim}, and both be positive")
        self.embed_dim, self.kdim, self.vdim = embed_dim, kdim or embed_dim, vdim or embed_dim
        self.num_heads, self.head_dim = num_heads, embed_dim // num_heads
        self.dropout, self.add_zero_attn, self.batch_first = dropout, add_zero_attn, batch_first
        packed = self.kdim == self.vdim == embed_dim
        for name, shape, wanted in (
            ("in_proj_weight", (3 * embed_dim, embed_dim), packed),
            ("q_proj_weight", (embed_dim, embed_dim), not packed),
            ("k_proj_weight", (embed_dim, self.kdim), not packed),
            ("v_proj_weight", (embed_dim, self.vdim), not packed),
            ("in_proj_bias", (3 * embed_dim,), bias),
            ("bias_k", (1, 1, embed_dim), add_bias_kv),
            ("bias_v", (1, 1, embed_dim), add_bias_kv),
        ):
            self.register_parameter(name, empty_parameter(shape, device, dtype, wanted))
        self.out_proj = Linear(embed_dim, embed_dim, bias, device, dtype)
        self._reset_parameters()

    def _reset_parameters(self) -> None:
        for name, parameter in self.named_parameters():
            if name.endswith("bias"):
                init.zeros_(parameter)
            elif name != "out_proj.weight":
                (init.xavier_normal_ if name.startswith("bias") else init.xavier_uniform_)(parameter)

    def _project(self, query: Tensor, key: Tensor, value: Tensor) -> list[Tensor]:
        packed, bias = self.in_proj_weight, self.in_proj_bias
        if packed is not None and query is key is value:
            return list(F.linear(query, packed, bias).chunk(3, -1))
        weights = (self.q_proj_weight, self.k_proj_weight, self.v_proj_weight) if packed is None else packed.chunk(3)
        return list(map(F.linear, (query, key, value), weights, (None,) * 3 if bias is None else bias.chunk(3)))

    def _bias(self, q: Tensor, k: Tensor, attn_mask: Mask, key_padding_mask: Mask) -> Mask:
        """Both masks as one term to add to the scores."""
        (batch, targets, _), sources, total = q.shape, k.shape[1], None
        heads = self.num_heads
        if attn_mask is not None:
            if attn_mask.shape not in (shapes := [(targets, sources), (batch * heads, targets, sources)]):
                raise ShapeError(f"attn_mask needs shape {shapes[0]} or {shapes[1]}, got {tuple(attn_mask.shape)}")
            total = additive_mask(attn_mask, q.dtype, blocks=True)
            total = total if total.ndim == 2 else total.unflatten(0, (batch, heads))
        if key_padding_mask is not None:
            if key_padding_mask.shape not in ((batch, sources), (sources,)):
                raise ShapeError(f"key_padding_mask needs shape {batch, sources}, got {tuple(key_padding_mask.shape)}")
            padding = additive_mask(key_padding_mask, q.dtype, blocks=True)[..., None, None, :]
            total = padding if total is None else total + padding
        return total

    def forward(
        self, query: Tensor, key: Tensor, value: Tensor, key_padding_mask: Mask = None, need_weights: bool = True,
        attn_mask: Mask = None, average_attn_weights: bool = True, is_causal: bool = False,
    ) -> tuple[Tensor, Tensor | None]:  # fmt: skip
        """Return the output, and the attention weights if they are needed. `is_causal` only describes `attn_mask`."""
        if query.ndim not in (2, 3) or key.shape[:-1] != value.shape[:-1] or key.ndim != query.ndim:
            shapes = [list(x.shape) for x in (query, key, value)]
            raise ShapeError(f"query, key and value need 2 or 3 dimensions and as many keys as values, got {shapes}")
        if is_causal and attn_mask is None:
            raise ArgumentError("is_causal describes attn_mask: pass Transformer.generate_square_subsequent_mask(n)")
        batched, swap = query.ndim == 3, query.ndim == 3 and not self.batch_first
        q, k, v = (x.transpose(0, 1) if swap else x if batched else x[None] for x in self._project(query, key, value))
        mask, sources = self._bias(q, k, attn_mask, key_padding_mask), k.shape[1]
        if self.bias_k is not None:
            k, v = (ops.cat([x, b.expand(len(x), 1, -1)], 1) for x, b in ((k, self.bias_k), (v, self.bias_v)))
        if self.add_zero_attn:
            k, v = F.pad(k, (0, 0, 0, 1)), F.pad(v, (0, 0, 0, 1))
        if mask is not None and k.shape[1] > sources:
            mask = F.pad(mask, (0, k.shape[1] - sources))
        q, k, v = (x.unflatten(-1, (self.num_heads, self.head_dim)).transpose(1, 2) for x in (q, k, v))
        dropout, weights = self.dropout if self.training else 0.0, None
        if need_weights:
            weights = attention_weights(q, k, mask, dropout)
            mixed = weights @ v
            weights = weights.mean(1) if average_attn_weights else weights
            weights = weights if batched else weights[0]
        else:
            mixed = F.scaled_dot_product_attention(q, k, v, mask, dropout)
        mixed = mixed.permute(2, 0, 1, 3) if swap else mixed.transpose(1, 2) if batched else mixed[0].transpose(0, 1)
        return F.linear(mixed.flatten(-2), self.out_proj.weight, self.out_proj.bias), weights


class _Layer(Module):
    """Residual blocks: one for each attention, then a feed-forward one."""

    _attentions: ClassVar[tuple[str, ...]]

    def __init__(
        self, d_model: int, nhead: int, dim_feedforward: int = 2048, dropout: float = 0.1,
        activation: str | Callable[[Tensor], Tensor] = F.relu, layer_norm_eps: float = 1e-5, batch_first: bool = False,
        norm_first: bool = False, bias: bool = True, device: Any = None, dtype: Any = None,
    ) -> None:  # fmt: skip
        super().__init__()
        if isinstance(activation, str) and activation not in ("relu", "gelu"):
            raise ArgumentError(f"activation must be 'relu', 'gelu' or a function, not {activation!r}")
        common: dict[str, Any] = {"bias": bias, "device": device, "dtype": dtype}
        for name in self._attentions:
            self.add_module(name, MultiheadAttention(d_model, nhead, dropout, batch_first=batch_first, **common))
        self.linear1 = Linear(d_model, dim_feedforward, **common)
        self.dropout = Dropout(dropout)
        self.linear2 = Linear(dim_feedforward, d_model, **common)
        for block in range(1, len(self._attentions) + 2):
            self.add_module(f"norm{block}", LayerNorm(d_model, layer_norm_eps, **common))
            self.add_module(f"dropout{block}", Dropout(dropout))
        self.norm_first = norm_first
        self.activation = getattr(F, activation) if isinstance(activation, str) else activation

    def _attend(self, attention: Module, memory: Mask, mask: Mask, padding: Mask, causal: bool, x: Tensor) -> Tensor:
        memory = x if memory is None else memory
        options = {"attn_mask": mask, "key_padding_mask": padding, "is_causal": causal}
        return attention(x, memory, memory, need_weights=False, **options)[0]

    def _feed_forward(self, x: Tensor) -> Tensor:
        return self.linear2(self.dropout(self.activation(self.linear1(x))))

    def _residual(self, x: Tensor, norm: Module, dropout: Module, block: Callable[..., Tensor], *args: Any) -> Tensor:
        return x + dropout(block(*args, norm(x))) if self.norm_first else norm(x + dropout(block(*args, x)))


class TransformerEncoderLayer(_Layer):
    """Self-attention, then a feed-forward network."""

    _attentions = ("self_attn",)

    def forward(
        self, src: Tensor, src_mask: Mask = None, src_key_padding_mask: Mask = None, is_causal: bool = False
    ) -> Tensor:
        own = (self.self_attn, None, src_mask, src_key_padding_mask, is_causal)
        x = self._residual(src, self.norm1, self.dropout1, self._attend, *own)
        return self._residual(x, self.norm2, self.dropout2, self._feed_forward)


class TransformerDecoderLayer(_Layer):
    """Self-attention, attention to the encoder's output, then a feed-forward network."""

    _attentions = ("self_attn", "multihead_attn")

    def forward(
        self, tgt: Tensor, memory: Tensor, tgt_mask: Mask = None, memory_mask: Mask = None,
        tgt_key_padding_mask: Mask = None, memory_key_padding_mask: Mask = None,
        tgt_is_causal: bool = False, memory_is_causal: bool = False,
    ) -> Tensor:  # fmt: skip
        own = (self.self_attn, None, tgt_mask, tgt_key_padding_mask, tgt_is_causal)
        cross = (self.multihead_attn, memory, memory_mask, memory_key_padding_mask, memory_is_causal)
        x = self._residual(tgt, self.norm1, self.dropout1, self._attend, *own)
        x = self._residual(x, self.norm2, self.dropout2, self._attend, *cross)
        return self._residual(x, self.norm3, self.dropout3, self._feed_forward)


class _Stack(Module):
    def __init__(self, layer: Module, num_layers: int, norm: Module | None) -> None:
        super().__init__()
        self.layers = ModuleList(copy.deepcopy(layer) for _ in range(num_layers))
        self.num_layers, self.norm = num_layers, norm

    def _run(self, x: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        for layer in self.layers:
            x = layer(x, *args, **kwargs)
        return x if self.norm is None else self.norm(x)


class TransformerEncoder(_Stack):
    """Copies of an encoder layer, one after another. `enable_nested_tensor` and `mask_check` are hints."""

    def __init__(
        self, encoder_layer: Module, num_layers: int, norm: Module | None = None,
        enable_nested_tensor: bool = True, mask_check: bool = True,
    ) -> None:  # fmt: skip
        super().__init__(encoder_layer, num_layers, norm)

    def forward(
        self, src: Tensor, mask: Mask = None, src_key_padding_mask: Mask = None, is_causal: bool | None = None
    ) -> Tensor:
        return self._run(src, src_mask=mask, src_key_padding_mask=src_key_padding_mask, is_causal=bool(is_causal))


class TransformerDecoder(_Stack):
    """Copies of a decoder layer, one after another."""

    def __init__(self, decoder_layer: Module, num_layers: int, norm: Module | None = None) -> None:
        super().__init__(decoder_layer, num_layers, norm)

    def forward(
        self, tgt: Tensor, memory: Tensor, tgt_mask: Mask = None, memory_mask: Mask = None,
        tgt_key_padding_mask: Mask = None, memory_key_padding_mask: Mask = None,
        tgt_is_causal: bool | None = None, memory_is_causal: bool = False,
    ) -> Tensor:  # fmt: skip
        return self._run(
            tgt, memory, tgt_mask=tgt_mask, memory_mask=memory_mask, tgt_key_padding_mask=tgt_key_padding_mask,
            memory_key_padding_mask=memory_key_padding_mask,
            tgt_is_causal=bool(tgt_is_causal), memory_is_causal=memory_is_causal,
        )  # fmt: skip


class Transformer(Module):
    """An encoder, and a decoder that attends to its output."""

    def __init__(
        self, d_model: int = 512, nhead: int = 8, num_encoder_layers: int = 6, num_decoder_layers: int = 6,
        dim_feedforward: int = 2048, dropout: float = 0.1, activation: str | Callable[[Tensor], Tensor] = F.relu,
        custom_encoder: Module | None = None, custom_decoder: Module | None = None, layer_norm_eps: float = 1e-5,
        batch_first: bool = False, norm_first: bool = False, bias: bool = True, device: Any = None, dtype: Any = None,
    ) -> None:  # fmt: skip
        super().__init__()

        def stack(kind: Any, layer: Any, count: int) -> Module:
            settings = (d_model, nhead, dim_feedforward, dropout, activation, layer_norm_eps, batch_first, norm_first)
            norm = LayerNorm(d_model, layer_norm_eps, True, bias, device, dtype)
            return kind(layer(*settings, bias, device, dtype), count, norm)

        self.encoder = custom_encoder or stack(TransformerEncoder, TransformerEncoderLayer, num_encoder_layers)
        self.decoder = custom_decoder or stack(TransformerDecoder, TransformerDecoderLayer, num_decoder_layers)
        self.d_model, self.nhead, self.batch_first = d_model, nhead, batch_first
        for parameter in self.parameters():
            if parameter.ndim > 1:
                init.xavier_uniform_(parameter)

    def forward(
        self, src: Tensor, tgt: Tensor, src_mask: Mask = None, tgt_mask: Mask = None, memory_mask: Mask = None,
        src_key_padding_mask: Mask = None, tgt_key_padding_mask: Mask = None, memory_key_padding_mask: Mask = None,
        src_is_causal: bool | None = None, tgt_is_causal: bool | None = None, memory_is_causal: bool = False,
    ) -> Tensor:  # fmt: skip
        memory = self.encoder(src, src_mask, src_key_padding_mask, src_is_causal)
        masks = (tgt_mask, memory_mask, tgt_key_padding_mask, memory_key_padding_mask)
        return self.decoder(tgt, memory, *masks, tgt_is_causal, memory_is_causal)

    @staticmethod
    def generate_square_subsequent_mask(sz: int, device: Any = None, dtype: Any = None) -> Tensor:
        """The mask that hides later positions: -inf above the diagonal, zero elsewhere."""
        return ops.full((sz, sz), -math.inf, dtype=dtype or dtypes.float32, device=device).triu(1)
