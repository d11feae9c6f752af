"""Attention."""

from __future__ import annotations

import itertools
import math
from typing import Any

from tensor_workbench_kernels import expr as E
from tensor_workbench_kernels.expr import Expr

from ... import _primitives as P
from ..._base import dtypes
from ..._base.errors import DTypeError, ShapeError
from ..._core.layout import broadcast
from ..._core.tensor import DType, Tensor
from ..._primitives.formula import ROWS, formula
from ..._primitives.linear import primitive_of
from ..joining import cat
from ..promotion import rounded_once, widened
from ..registry import functional
from .dropouts import dropout


def _softmax_or_zero(x: Expr, bias: Expr) -> Expr:
    """A row with nothing to attend to gets zeros, where a plain softmax would give NaN."""
    scores = x + bias
    top = E.call("amax", scores)
    blocked = top <= -math.inf
    weights = E.call("exp", scores - E.where(blocked, 0, top))
    return weights * E.where(blocked, 0, 1 / E.call("sum", weights))


def _masked_softmax_jvp(tangents: tuple[Any, ...], out: Tensor, x: Tensor, bias: Any, axes: Any) -> Tensor:
    given = [tangent for tangent in tangents[:2] if tangent is not None]
    return P.softmax_backward(sum(given[1:], given[0]), out, axes)


_masked_softmax = formula(
    "masked_softmax",
    _softmax_or_zero,
    ROWS,
    **dict.fromkeys(("x", "bias"), lambda g, out, axes: P.softmax_backward(g, out, axes)),
)
primitive_of(_masked_softmax).jvp = _masked_softmax_jvp


def additive_mask(mask: Tensor, dtype: DType, blocks: bool = False) -> Tensor:
    """A mask as a term to add to scores. `blocks` says whether True hides a position, or shows it."""
    if mask.dtype is dtypes.bool:
        return P.where(mask if blocks else ~mask, -math.inf, mask.new_zeros((), dtype=dtype))
    if not mask.is_floating_point():
        raise DTypeError(f"an attention mask must be boolean or floating-point, not {mask.dtype}; call .bool()")
    return mask.to(dtype)


@rounded_once
def attention_weights(query: Tensor, key: Tensor, bias: Tensor | None, p: float, scale: float | None = None) -> Tensor:
    scores = (query * (max(1, query.shape[-1]) ** -0.5 if scale is None else scale)) @ key.mT
    if bias is not None and broadcast(bias.shape, scores.shape) != scores.shape:
        raise ShapeError(f"a mask of shape {list(bias.shape)} does not fit scores of shape {list(scores.shape)}")
    weights = _masked_softmax(scores, 0 if bias is None else bias, (-1,)) if scores.numel() else scores
    return dropout(weights, p) if p else weights


@functional
def scaled_dot_product_attention(
    query: Tensor, key: Tensor, value: Tensor, attn_mask: Tensor | None = None, dropout_p: float = 0.0,
    is_causal: bool = False, *, scale: float | None = None, enable_gqa: bool = False,
) -> Tensor:  # fmt: skip
    """`softmax(query @ key.mT * scale + mask) @ value`. In a boolean mask, True marks what may be attended to."""
    if min(query.ndim, key.ndim, value.ndim) < 2 + enable_gqa or not query.is_floating_point():
        raise ShapeError("query, key and value must be floating-point, with axes for positions and features")
    if query.dtype is key.dtype is value.dtype is not dtypes.for_computing(query.dtype):
        q, k, v = map(widened, (query, key, value))
        options: dict[str, Any] = {"scale": scale, "enable_gqa": enable_gqa}
        return scaled_dot_product_attention(q, k, v, attn_mask, dropout_p, is_causal, **options).to(query.dtype)
    bias = None if attn_mask is None else additive_mask(attn_mask, query.dtype)
    if enable_gqa:
        key, value = (_for_each_head(x, query.shape[-3]) for x in (key, value))
    length, keys, outputs = query.shape[-2], key.shape[-2], []
    if value.shape[-2] != keys or (bias is not None and broadcast(bias.shape[-2:], (length, keys)) != (length, keys)):
        raise ShapeError(f"{length} queries of {keys} keys need {keys} values, and a mask that fits {[length, keys]}")
    # Long sequences go in blocks of queries, which bounds the scores held at once and skips the masked future.
    if length < (256 if is_causal else 2048):
        return _attend(query, key, value, bias, 0 if is_causal else None, dropout_p, scale)
    size = max(128, -(-length // 8))
    for start, queries in zip(itertools.count(0, size), query.split(size, -2)):
        seen = slice(start + size if is_causal else keys)
        part = None if bias is None else bias.expand(*bias.shape[:-2], length, keys)[..., start : start + size, seen]
        first = start if is_causal else None
        outputs.append(_attend(queries, key[..., seen, :], value[..., seen, :], part, first, dropout_p, scale))
    return cat(outputs, -2)


def _attend(
    query: Tensor, key: Tensor, value: Tensor, bias: Tensor | None, first: int | None, p: float, scale: float | None
) -> Tensor:
    """`first` is the position of the first query, if attention is causal."""
    if first is not None:
        future = query.new_full((query.shape[-2], key.shape[-2]), -math.inf).triu(first + 1)
        bias = future if bias is None else bias + future
    return attention_weights(query, key, bias, p, scale) @ value


def _for_each_head(x: Tensor, heads: int) -> Tensor:
    if heads % x.shape[-3]:
        raise ShapeError(f"{x.shape[-3]} heads of keys or values cannot be shared evenly by {heads} heads of queries")
    return x.unsqueeze(-3).expand(*x.shape[:-2], heads // x.shape[-3], -1, -1).flatten(-4, -3)
