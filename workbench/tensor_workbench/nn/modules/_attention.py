"""Multi-head attention."""

from __future__ import annotations

from typing import Any

from ... import _ops as ops
from ..._base.errors import ArgumentError, ShapeError
from ..._core.tensor import Tensor
from ..._ops.nn.attention import additive_mask, attention_weights
from .. import functional as F
from .. import init
from .._module import Module
from ._bases import empty_parameter
from .linear import Linear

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
