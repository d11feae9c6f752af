"""Attention."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from typing import Any

from tensor_workbench_kernels import expr as E
from tensor_workbench_kernels.expr import Expr

from ... import _primitives as P
from ..._autograd.function import Function
from ..._base import dtypes
from ..._base.errors import DTypeError, ShapeError
from ..._core.layout import broadcast
from ..._core.tensor import DType, Tensor
from ..._dispatch.keys import WRAPPERS, keys_in
from ..._primitives.formula import ROWS, formula
from ..._primitives.linear import primitive_of
from ..joining import cat
from ..promotion import rounded_once, widened
from ..registry import functional
from .dropouts import dropout

# Long sequences go in blocks of queries, which bounds the scores held at once and skips the masked future.
_FEWEST_QUERIES, _BLOCK = 128, 1 << 20
_MOST_KEPT = 1 << 22  # More weights than this are not kept for the backward pass.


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


def _scale(query: Tensor, scale: float | None) -> float:
    return max(1, query.shape[-1]) ** -0.5 if scale is None else scale


@rounded_once
def attention_weights(query: Tensor, key: Tensor, bias: Tensor | None, p: float, scale: float | None = None) -> Tensor:
    scores = (query * _scale(query, scale)) @ key.mT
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
    length, keys = query.shape[-2], key.shape[-2]
    if value.shape[-2] != keys or (bias is not None and broadcast(bias.shape[-2:], (length, keys)) != (length, keys)):
        raise ShapeError(f"{length} queries of {keys} keys need {keys} values, and a mask that fits {[length, keys]}")
    if length < 2 * _FEWEST_QUERIES:
        return _weights(query, key, bias, 0 if is_causal else None, dropout_p, scale) @ value
    batch = broadcast(*(x.shape[:-2] for x in (query, key, value)))
    for_each_query = max(math.prod(batch) * keys, 1)
    rows = max(_FEWEST_QUERIES, min(_BLOCK // for_each_query, -(-length // 8) if is_causal else length))
    tracked = bias is not None and bias.requires_grad
    if for_each_query * length <= _MOST_KEPT or dropout_p or tracked or keys_in((query, key, value, bias)) & WRAPPERS:
        return _in_blocks(query, key, value, bias, rows, is_causal, scale, dropout_p)
    return Attention.apply(*(x.expand(*batch, -1, -1) for x in (query, key, value)), bias, rows, is_causal, scale)


def _weights(
    query: Tensor, key: Tensor, bias: Tensor | None, first: int | None, p: float, scale: float | None
) -> Tensor:
    """`first` is the position of the first query, if attention is causal."""
    if first is not None:
        future = query.new_full((query.shape[-2], key.shape[-2]), -math.inf).triu(first + 1)
        bias = future if bias is None else bias + future
    return attention_weights(query, key, bias, p, scale)


def _blocks(
    query: Tensor, key: Tensor, bias: Tensor | None, rows: int, is_causal: bool, scale: float | None, p: float = 0
) -> Iterator[tuple[Tensor, Any, Tensor]]:
    """Some queries at a time, with the index of the keys that they can see, and their weights for those."""
    length, keys = query.shape[-2], key.shape[-2]
    for start, queries in zip(itertools.count(0, rows), query.split(rows, -2)):
        seen = slice(start + rows if is_causal else keys)
        part = None if bias is None else bias.expand(*bias.shape[:-2], length, keys)[..., start : start + rows, seen]
        index = (..., seen, slice(None))
        yield queries, index, _weights(queries, key[index], part, start if is_causal else None, p, scale)


def _in_blocks(query: Tensor, key: Tensor, value: Tensor, *how: Any) -> Tensor:
    outputs = [weights @ value[seen] for _, seen, weights in _blocks(query, key, *how)]
    return cat(outputs, -2) if outputs[1:] else outputs[0]


class Attention(Function):
    """Keeps no weights for the backward pass, which makes them again a block at a time."""

    @staticmethod
    def forward(ctx: Any, query: Tensor, key: Tensor, value: Tensor, bias: Tensor | None, *how: Any) -> Tensor:
        ctx.save_for_backward(query, key, value, bias)
        ctx.how = how
        return _in_blocks(query, key, value, bias, *how)

    @staticmethod
    def backward(ctx: Any, g: Tensor) -> Any:
        (query, key, value, bias), (rows, _, scale) = ctx.saved_tensors, ctx.how
        to_queries, to_keys, to_values = [], g.new_zeros(key.shape), g.new_zeros(value.shape)
        for part, (queries, seen, weights) in zip(g.split(rows, -2), _blocks(query, key, bias, *ctx.how), strict=True):
            scores = P.softmax_backward((part @ value[seen].mT).to(weights.dtype), weights, (-1,))
            to_queries.append(scores @ key[seen])
            to_keys[seen].add_(scores.mT @ queries)
            to_values[seen].add_(weights.mT @ part)
        factor = _scale(query, scale)
        return cat(to_queries, -2) * factor, to_keys * factor, to_values, None, None, None, None


def _for_each_head(x: Tensor, heads: int) -> Tensor:
    if heads % x.shape[-3]:
        raise ShapeError(f"{x.shape[-3]} heads of keys or values cannot be shared evenly by {heads} heads of queries")
    return x.unsqueeze(-3).expand(*x.shape[:-2], heads // x.shape[-3], -1, -1).flatten(-4, -3)
