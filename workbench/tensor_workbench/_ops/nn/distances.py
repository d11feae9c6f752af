"""Lengths of vectors, and distances between them."""

from __future__ import annotations

import numpy as np

from ..._base.errors import ShapeError
from ..._core.layout import broadcast
from ..._core.tensor import Axes, Axis, Tensor
from ..norms import cdist
from ..promotion import rounded_once
from ..registry import functional
from .padding import constant


@functional
@rounded_once
def normalize(input: Tensor, p: float = 2.0, dim: Axes = 1, eps: float = 1e-12) -> Tensor:
    """Scale to unit `p`-norm along an axis."""
    return input / input.norm(p, dim, True).clamp(min=eps)


@functional
@rounded_once
def cosine_similarity(x1: Tensor, x2: Tensor, dim: Axis = 1, eps: float = 1e-8) -> Tensor:
    """The cosine of the angle between vectors along an axis."""
    shape = broadcast(x1.shape, x2.shape)
    return (normalize(x1.expand(shape), 2, dim, eps) * normalize(x2.expand(shape), 2, dim, eps)).sum(dim)


@functional
@rounded_once
def pairwise_distance(x1: Tensor, x2: Tensor, p: float = 2.0, eps: float = 1e-6, keepdim: bool = False) -> Tensor:
    """The `p`-norm of `x1 - x2 + eps` over the last axis."""
    return (x1 - x2 + eps).norm(p, -1, keepdim)


@functional
@rounded_once
def pdist(input: Tensor, p: float = 2) -> Tensor:
    """The `p`-norm distance between each two rows."""
    if input.ndim != 2:
        raise ShapeError("the input must be a matrix, with a point in each row")
    first, second = np.triu_indices(len(input), 1)
    return cdist(input, input, p, "donot_use_mm_for_euclid_dist").view(-1)[constant(first * len(input) + second, input)]
