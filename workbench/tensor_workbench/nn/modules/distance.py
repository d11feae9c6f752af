"""Distances as layers."""

from __future__ import annotations

from .. import functional as F
from .loss import (
    _Comparison,
)

__all__ = ["CosineSimilarity", "PairwiseDistance"]
__dir__ = __all__.copy


class CosineSimilarity(_Comparison, function=F.cosine_similarity):
    dim: int = 1
    eps: float = 1e-8


class PairwiseDistance(_Comparison, function=F.pairwise_distance):
    p: float = 2.0
    eps: float = 1e-6
    keepdim: bool = False
