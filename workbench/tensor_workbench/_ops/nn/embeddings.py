"""Looking up rows of a table."""

from __future__ import annotations

import math

from ... import _primitives as P
from ..._base import dtypes
from ..._base.errors import ArgumentError, DTypeError, IndexingError, ShapeError
from ..._core.tensor import Tensor
from ..checks import check
from ..promotion import as_index, cast, widened
from ..registry import functional
from ..search import searchsorted


def _renormalize_rows(weight: Tensor, index: Tensor, max_norm: float, norm_type: float) -> None:
    rows = widened(weight.detach()[index])
    sizes = rows.abs()
    norms = sizes.amax(1, True) if math.isinf(norm_type) else sizes.pow(norm_type).sum(1, True).pow(1 / norm_type)
    weight.detach()[index] = rows * P.where(norms > max_norm, max_norm / (norms + 1e-7), 1.0)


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
        counts = index.new_zeros(len(weight), 1).scatter_add(0, index, index.new_ones(index.shape)).gather(0, index)
        rows = P.share_gradient(rows, 1 / counts.to(dtypes.for_computing(rows.dtype)))
    if padding_idx is not None:
        if not -len(weight) <= padding_idx < len(weight):
            raise IndexingError(f"padding_idx {padding_idx} is out of range for {len(weight)} embeddings")
        rows = P.share_gradient(rows, (index != padding_idx % len(weight)).to(rows.dtype))
    return rows.reshape(*input.shape, weight.shape[1])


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
    if per_sample_weights is not None and per_sample_weights.shape != input.shape:
        raise ShapeError("per_sample_weights must have the shape of the input")
    index, places = input.flatten(), P.iota((input.numel(),), input.device)
    if offsets is None:
        count, bags = input.shape[0], places // max(1, input.shape[1])
    else:
        if as_index(offsets).ndim != 1 or len(offsets) < include_last_offset:
            raise ShapeError("offsets must be a vector, with at least one element if include_last_offset=True")
        check(offsets[:1] == 0, "offsets must start at 0")
        check(offsets[1:] >= offsets[:-1], "offsets must not decrease; give where each bag starts, not its length")
        check(offsets <= index.shape[0], "an offset is past the end of the input")
        count, bags = len(offsets) - include_last_offset, searchsorted(offsets.long(), places, right=True) - 1
    if padding_idx is not None:  # What belongs to no bag goes to an extra one.
        bags = bags.masked_fill(index == padding_idx % len(weight), count)
    rows = widened(embedding(index, weight, padding_idx, max_norm, norm_type, scale_grad_by_freq))
    rows = rows if per_sample_weights is None else rows * per_sample_weights.reshape(-1, 1)
    how, into = "amax" if mode == "max" else mode, bags[:, None].expand(rows.shape)
    bagged = rows.new_zeros(count + 1, weight.shape[1]).scatter_reduce(0, into, rows, how, include_self=False)
    return cast(bagged[:count], weight.dtype)


@functional
def one_hot(tensor: Tensor, num_classes: int = -1) -> Tensor:
    """A new last axis with 1 at each index and 0 elsewhere. By default it is just long enough."""
    if tensor.dtype is not dtypes.int64:
        raise DTypeError(f"class indices must be wb.int64, not {tensor.dtype}; call .long()")
    num_classes = int(tensor.max()) + 1 if num_classes == -1 else num_classes
    return tensor.new_zeros((*tensor.shape, num_classes)).scatter(-1, tensor.unsqueeze(-1), 1)
