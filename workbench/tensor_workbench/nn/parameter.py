"""Tensors that a module registers when they are assigned to it."""

from __future__ import annotations

from typing import Any

from .. import _ops as ops
from .._base.errors import ArgumentTypeError
from .._core.tensor import Tensor

__all__ = ["Buffer", "Parameter"]
__dir__ = __all__.copy


def _contents(owner: type, data: Tensor | None) -> Tensor:
    if data is not None and not isinstance(data, Tensor):
        raise ArgumentTypeError(f"{owner.__name__} wraps a Tensor, not {type(data).__name__}. Call wb.tensor first.")
    return ops.empty(0) if data is None else data


class Parameter(Tensor):
    """A tensor that is learned. It shares the memory of `data`, and has no history."""

    __torch_function__: Any = None  # Results are plain tensors.

    def __new__(cls, data: Tensor | None = None, requires_grad: bool = True) -> Parameter:
        return Tensor._make_subclass(cls, _contents(cls, data), requires_grad)

    def __init__(self, data: Tensor | None = None, requires_grad: bool = True) -> None:
        pass

    def __repr__(self) -> str:
        return f"Parameter containing:\n{self.detach().requires_grad_(self.requires_grad)!r}"


class Buffer(Tensor):
    """State that is not learned. A module leaves it out of its state dict unless it is `persistent`."""

    __torch_function__: Any = None  # Results are plain tensors.

    def __new__(cls, data: Tensor | None = None, *, persistent: bool = True) -> Buffer:
        data = _contents(cls, data)
        return Tensor._make_subclass(cls, data, data.requires_grad)

    def __init__(self, data: Tensor | None = None, *, persistent: bool = True) -> None:
        self.persistent = persistent
