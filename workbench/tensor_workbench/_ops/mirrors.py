"""Views that no strides can express, so that each holds a copy. A write to either side reaches the other."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from .._core.tensor import Tensor, link_view, storage_of


class Mirror:
    """A step in a chain of views, made of a primitive that is its own inverse."""

    copies = True

    def __init__(self, primitive: Callable[..., Tensor]) -> None:
        self.retake = primitive

    def put(self, parent: Tensor, value: Tensor, *parameters: Any) -> Tensor:
        return self.retake(value, *parameters)

    def __call__(self, x: Tensor, *parameters: Any) -> Tensor:
        out = self.retake(x, *parameters)
        link_view(out, x if out.requires_grad == x.requires_grad else x.detach(), self, parameters)
        storage_of(out).copies = True
        return out
