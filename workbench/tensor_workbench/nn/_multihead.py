"""Attention in several heads, between projections. In its masks, True marks what may not be attended to."""

from __future__ import annotations

import sys
from typing import Any

from .._base.errors import ArgumentError, ShapeError
from .._core.tensor import Tensor
from .._ops.joining import cat
from .._ops.nn.attention import additive_mask, attention_weights
from .._ops.nn.padding import pad

Optional = Tensor | None
# The module that exports this function. Programs put their own attention in it, for every layer to use.
F: Any = sys.modules[f"{__package__}.functional"]


def _bias(q: Tensor, sources: int, attn_mask: Optional, key_padding_mask: Optional) -> Optional:
    """Both masks as one term to add to the scores."""
    (batch, heads, targets, _), total = q.shape, None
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


def multi_head_attention_forward(
    query: Tensor, key: Tensor, value: Tensor, embed_dim_to_check: int, num_heads: int, in_proj_weight: Optional,
    in_proj_bias: Optional, bias_k: Optional, bias_v: Optional, add_zero_attn: bool, dropout_p: float,
    out_proj_weight: Tensor, out_proj_bias: Optional, training: bool = True, key_padding_mask: Optional = None,
    need_weights: bool = True, attn_mask: Optional = None, use_separate_proj_weight: bool = False,
    q_proj_weight: Optional = None, k_proj_weight: Optional = None, v_proj_weight: Optional = None,
    static_k: Optional = None, static_v: Optional = None, average_attn_weights: bool = True, is_causal: bool = False,
    *, batch_first: bool = False,
) -> tuple[Tensor, Optional]:  # fmt: skip
    """What `nn.MultiheadAttention` computes. `is_causal` says that `attn_mask` is the causal mask."""
    if query.ndim not in (2, 3) or key.shape[:-1] != value.shape[:-1] or key.ndim != query.ndim:
        shapes = [list(x.shape) for x in (query, key, value)]
        raise ShapeError(f"query, key and value need 2 or 3 dimensions and as many keys as values, got {shapes}")
    if query.shape[-1] != embed_dim_to_check or embed_dim_to_check % num_heads:
        raise ShapeError(f"the query needs {embed_dim_to_check} features in {num_heads} heads, got {query.shape[-1]}")
    if is_causal and attn_mask is None:
        raise ArgumentError("is_causal describes attn_mask: pass Transformer.generate_square_subsequent_mask(n)")
    batched, swap = query.ndim == 3, query.ndim == 3 and not batch_first
    packed: Any = in_proj_weight
    if not use_separate_proj_weight and query is key is value:
        projected: Any = F.linear(query, packed, in_proj_bias).chunk(3, -1)
    else:
        matrices: Any = (q_proj_weight, k_proj_weight, v_proj_weight) if use_separate_proj_weight else packed.chunk(3)
        projected = map(
            F.linear, (query, key, value), matrices, [None] * 3 if in_proj_bias is None else in_proj_bias.chunk(3)
        )

    def in_heads(x: Tensor) -> Tensor:
        x = x.unflatten(-1, (num_heads, embed_dim_to_check // num_heads))
        return x.permute(1, 2, 0, 3) if swap else (x if x.ndim == 4 else x[None]).transpose(1, 2)

    q, k, v = map(in_heads, projected)
    k, v = (
        x if given is None else given.unflatten(0, (q.shape[0], num_heads))
        for x, given in ((k, static_k), (v, static_v))
    )
    if k.shape[0] != q.shape[0]:
        raise ShapeError(f"a batch of {q.shape[0]} queries cannot attend to a batch of {k.shape[0]} keys")
    is_causal = is_causal and key_padding_mask is None and not need_weights
    mask, sources = _bias(q, k.shape[2], None if is_causal else attn_mask, key_padding_mask), k.shape[2]
    if bias_k is not None and bias_v is not None:
        k, v = (
            cat([x, b.view(num_heads, 1, -1).expand(x.shape[0], -1, -1, -1)], 2) for x, b in ((k, bias_k), (v, bias_v))
        )
    if add_zero_attn:
        k, v = pad(k, (0, 0, 0, 1)), pad(v, (0, 0, 0, 1))
    if mask is not None and k.shape[2] > sources:
        mask = pad(mask, (0, k.shape[2] - sources))
    dropout, weights = dropout_p if training else 0.0, None
    if need_weights:
        weights = attention_weights(q, k, mask, dropout)
        mixed = weights.to(v.dtype) @ v
        weights = (weights.mean(1) if average_attn_weights else weights).to(v.dtype)
        weights = weights if batched else weights[0]
    else:
        mixed = F.scaled_dot_product_attention(q, k, v, mask, dropout, is_causal)
    mixed = mixed.permute(2, 0, 1, 3) if swap else mixed.transpose(1, 2) if batched else mixed[0].transpose(0, 1)
    return F.linear(mixed.flatten(-2), out_proj_weight, out_proj_bias), weights
