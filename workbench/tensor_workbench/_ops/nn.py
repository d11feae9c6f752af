"""The operators of `nn.functional` that stand directly on primitives."""

from __future__ import annotations

import math
from collections.abc import Sequence

from .. import _primitives as P
from .._base import dtypes
from .._base.errors import ArgumentError, IndexingError, ShapeError
from .._core.layout import as_shape
from .._core.tensor import Tensor
from .promotion import as_index, floating_only, promote, require
from .random import rand_like
from .registry import assign, declare, functional
from .search import searchsorted


@functional
def linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`input @ weight.T + bias`."""
    if not (input.ndim and 0 < weight.ndim < 3) or input._data.shape[-1] != weight._data.shape[-1]:
        raise ShapeError(
            f"an input of shape {list(input.shape)} does not fit a weight of shape {list(weight.shape)}: "
            "their last sizes must be equal"
        )
    out = input.matmul(weight.T)
    return out if bias is None else out + bias


@declare(inplace=True, saves_input=False)
def relu(input: Tensor, inplace: bool = False) -> Tensor:
    """`max(input, 0)`."""
    if not input.dtype.is_floating_point:
        require(input.dtype, dtypes.INTEGER, dtypes.FLOATING)
    return assign(input, P.relu(input)) if inplace else P.relu(input)


@functional
def gelu(input: Tensor, approximate: str = "none") -> Tensor:
    """`input` times the normal distribution function of `input`, or its `"tanh"` approximation."""
    if approximate not in ("none", "tanh"):
        raise ArgumentError(f"approximate must be 'none' or 'tanh', not {approximate!r}")
    return P.gelu(floating_only(input), approximate == "tanh")


@functional
def silu(input: Tensor, inplace: bool = False) -> Tensor:
    """`input * sigmoid(input)`."""
    floating_only(input)
    return assign(input, P.silu(input.clone() if input.requires_grad else input)) if inplace else P.silu(input)


@functional
def layer_norm(
    input: Tensor,
    normalized_shape: Sequence[int],
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Tensor:
    """Standardise over the last axes, which have `normalized_shape`, then scale and shift."""
    shape = as_shape(normalized_shape)
    for name, given in (("input", input.shape[-len(shape) :]), ("weight", weight), ("bias", bias)):
        if given is not None and getattr(given, "shape", given) != shape:
            raise ShapeError(f"the {name} does not match normalized_shape {list(shape)}")
    x, scale, shift = promote(floating_only(input), 1.0 if weight is None else weight, 0.0 if bias is None else bias)
    out = P.layer_norm(x, scale, shift, float(eps), float(math.prod(shape)), tuple(range(-len(shape), 0)))
    return out if out.dtype is input.dtype else out.to(input.dtype)


def _renormalize_rows(weight: Tensor, index: Tensor, max_norm: float, norm_type: float) -> None:
    rows = weight.detach()[index]
    sizes = rows.abs()
    norms = sizes.amax(1, True) if math.isinf(norm_type) else sizes.pow(norm_type).sum(1, True).pow(1 / norm_type)
    weight.detach()[index] = rows.where(norms <= max_norm, rows * (max_norm / (norms + 1e-7)))


@functional
def embedding(
    input: Tensor,
    weight: Tensor,
    padding_idx: int | None = None,
    max_norm: float | None = None,
    norm_type: float = 2.0,
    scale_grad_by_freq: bool = False,
    sparse: bool = False,
) -> Tensor:
    """The rows of `weight` that `input` names. The row at `padding_idx` gets no gradient. `sparse` is a hint."""
    if weight.ndim != 2:
        raise ShapeError(f"the weight must be a matrix, not of shape {list(weight.shape)}")
    index = as_index(input).reshape(input.numel(), 1)
    if max_norm is not None:
        _renormalize_rows(weight, index.view(-1), max_norm, norm_type)
    rows = P.gather(weight, index, -2)
    if scale_grad_by_freq:
        counts = rows.new_zeros(len(weight), 1).scatter_add(0, index, rows.new_ones(index.shape)).gather(0, index)
        rows = P.share_gradient(rows, 1 / counts)
    if padding_idx is not None:
        if not -len(weight) <= padding_idx < len(weight):
            raise IndexingError(f"padding_idx {padding_idx} is out of range for {len(weight)} embeddings")
        rows = P.share_gradient(rows, (index != padding_idx % len(weight)).to(rows.dtype))
    return rows.reshape(*input.shape, weight.shape[1])


@functional
def dropout(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """While training, zero each element with probability `p` and scale up the rest."""
    if not 0 <= p <= 1:
        raise ArgumentError(f"the dropout probability must be between 0 and 1, not {p}")
    if not training or p == 0:
        return input
    kept = rand_like(floating_only(input), dtype=dtypes.float32) >= p
    out = P.masked_scale(input, kept, 1 / (1 - p) if p < 1 else 0.0)
    return assign(input, out) if inplace else out


@functional
def embedding_bag(
    input: Tensor, weight: Tensor, offsets: Tensor | None = None, max_norm: float | None = None, norm_type: float = 2,
    scale_grad_by_freq: bool = False, mode: str = "mean", sparse: bool = False,
    per_sample_weights: Tensor | None = None, include_last_offset: bool = False, padding_idx: int | None = None,
) -> Tensor:  # fmt: skip
    """The "sum", "mean" or "max" of each bag of embeddings. Bags are rows of `input`, or start at `offsets` in it."""
    if mode not in ("sum", "mean", "max") or (per_sample_weights is not None and mode != "sum"):
        raise ArgumentError(f"mode must be 'sum', or with no per_sample_weights 'mean' or 'max', not {mode!r}")
    if input.ndim != (2 if offsets is None else 1):
        raise ShapeError("give a matrix with a bag in each row, or a vector and the offsets at which its bags start")
    index, places = input.flatten(), P.iota((input.numel(),), input.device)
    if offsets is None:
        count, bags = len(input), places // max(1, input.shape[1])
    else:
        count, bags = len(offsets) - include_last_offset, searchsorted(offsets.long(), places, right=True) - 1
    if padding_idx is not None:  # What belongs to no bag goes to an extra one.
        bags = bags.masked_fill(index == padding_idx % len(weight), count)
    rows = embedding(index, weight, padding_idx, max_norm, norm_type, scale_grad_by_freq)
    rows = rows if per_sample_weights is None else rows * per_sample_weights.reshape(-1, 1)
    how, into = "amax" if mode == "max" else mode, bags[:, None].expand(rows.shape)
    return rows.new_zeros(count + 1, weight.shape[1]).scatter_reduce(0, into, rows, how, include_self=False)[:count]
