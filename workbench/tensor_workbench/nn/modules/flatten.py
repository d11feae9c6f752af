"""Layers that merge and split axes."""

from __future__ import annotations

from collections.abc import Sequence

from ... import _ops as ops
from ..._core.tensor import Tensor
from ._bases import Configured

__all__ = ["Flatten", "Unflatten"]
__dir__ = __all__.copy


class Flatten(Configured, function=ops.flatten):
    start_dim: int = 1
    end_dim: int = -1


class Unflatten(Configured, function=ops.unflatten):
    dim: int
    unflattened_size: Sequence[int]

    def forward(self, input: Tensor) -> Tensor:
        return input.unflatten(self.dim, self.unflattened_size)
