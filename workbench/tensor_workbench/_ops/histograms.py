"""Counting values in bins."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from .._base import dtypes
from .._base.errors import ArgumentError, ShapeError
from .._core.layout import as_int
from .._core.tensor import Tensor, Tensors
from .checks import check
from .creation import linspace
from .joining import stack
from .promotion import as_index, floating_only
from .registry import function, operator, stage
from .search import searchsorted


class Histogram(NamedTuple):
    hist: Tensor
    bin_edges: Any


@operator
def bincount(input: Tensor, weights: Tensor | None = None, minlength: int = 0) -> Tensor:
    """How often each non-negative integer occurs, or the sum of its weights."""
    index = as_index(input)
    if index.ndim != 1 or (weights is not None and weights.shape != index.shape):
        raise ShapeError("the input must be a vector, with weights of the same length if there are any")
    low, high = _bounds(index).tolist() if index._data.size else (0, -1)
    if as_int(minlength, "minlength") < 0 or low < 0:
        raise ArgumentError("the input and minlength must not be negative")
    return _tally(index, weights, max(minlength, high + 1))


@stage
def _bounds(index: Tensor) -> Tensor:
    return stack(index.aminmax())


@stage
def _tally(index: Tensor, weights: Tensor | None, size: int) -> Tensor:
    if weights is None or not index.numel():
        weights = index.new_ones(()).expand(index.shape)
    elif weights.dtype is not dtypes.float32:
        weights = weights.double()
    return weights.new_zeros(size).scatter_add(0, index, weights)


@operator
def histc(input: Tensor, bins: int = 100, min: float = 0, max: float = 0) -> Tensor:
    """Counts in equal bins from `min` to `max`, or across the data if those are equal."""
    if as_int(bins, "bins") < 1 or not -math.inf < min <= max < math.inf:
        raise ArgumentError(f"expected at least one bin over a finite range, not {bins} from {min} to {max}")
    x = floating_only(input).detach().flatten().double()
    low, high = x.aminmax() if min == max and x.numel() else (x.new_full((), min), x.new_full((), max))
    check((high - low).isfinite(), "the data is not finite; give min and max")
    low, high = low - (low == high).double(), high + (low == high).double()
    inside = (x >= low) & (x <= high)
    index = ((x - low) * bins / (high - low)).nan_to_num().clamp(0, bins - 1).long()
    return index.new_zeros(bins).scatter_add(0, index, inside.long()).to(input.dtype)


def _edges(x: Tensor, bins: Any, limits: Sequence[float] | None) -> Tensor:
    if isinstance(bins, Tensor):
        if bins.ndim != 1 or len(bins) < 2 or limits is not None:
            raise ArgumentError("the edges must be a vector of at least two, given without a range")
        check(bins[1:] >= bins[:-1], "the edges must not decrease")
        return bins.detach().clone()
    if as_int(bins, "bins") < 1:
        raise ArgumentError(f"bins must be positive, not {bins}")
    low, high = x.aminmax() if limits is None and x.numel() else (x.new_full((), end) for end in limits or (0, 1))
    check(low.isfinite() & high.isfinite() & (low <= high), "the range must be finite and rising; give one that is")
    margin = (low == high) * 0.5
    return linspace(low - margin, high + margin, bins + 1, dtype=x.dtype, device=x.device)


@function
def histogramdd(
    input: Tensor, bins: Tensors | Any, range: Sequence[float] | None = None, weight: Tensor | None = None,
    density: bool = False,
) -> Histogram:  # fmt: skip
    """Counts of points, whose coordinates lie along the last axis, in a grid of bins. A last bin includes its end."""
    if (
        floating_only(input).ndim < 2
        or not input.shape[-1]
        or (weight is not None and weight.shape != input.shape[:-1])
    ):
        raise ShapeError("expected points along the last of at least two dims, with one weight each if there are any")
    columns = input.detach().flatten(0, -2).unbind(1)
    bins = bins if isinstance(bins, (tuple, list)) else [bins] * len(columns)
    if len(bins) != len(columns) or (range is not None and len(range) != 2 * len(columns)):
        raise ArgumentError(f"bins needs an entry, and range two, for each of {len(columns)} coordinates")
    edges = tuple(_edges(x, bins[i], range and range[2 * i : 2 * i + 2]) for i, x in enumerate(columns))
    amounts = columns[0].new_ones(columns[0].shape) if weight is None else weight.detach().flatten()
    places: Any = 0
    for x, edge in zip(columns, edges, strict=True):
        places = places * (len(edge) - 1) + (searchsorted(edge, x, right=True) - 1).clamp(0, len(edge) - 2)
        amounts = amounts.where((x >= edge[0]) & (x <= edge[-1]), 0)
    shape = [len(edge) - 1 for edge in edges]
    counts = (
        input.new_zeros(math.prod(shape), dtype=dtypes.float64).scatter_add(0, places, amounts.double()).view(shape)
    )
    if density:
        volumes = math.prod(edge.diff().view(-1, *[1] * i) for i, edge in enumerate(reversed(edges)))
        counts = counts / counts.sum() / volumes
    return Histogram(counts.to(input.dtype), edges)


@operator
def histogram(
    input: Tensor, bins: Tensor | int = 100, *, range: Sequence[float] | None = None, weight: Tensor | None = None,
    density: bool = False,
) -> Histogram:  # fmt: skip
    """Counts of all the elements in a number of equal bins, or between the given edges, and those edges."""
    counts, (edges,) = histogramdd(
        input.reshape(-1, 1), [bins], range, weight if weight is None else weight.flatten(), density
    )
    return Histogram(counts, edges)
