"""Tensors that a module registers when they are assigned to it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, ClassVar, Self

from .. import _ops as ops
from .._base.errors import ArgumentError, ArgumentTypeError, type_name
from .._core.tensor import Tensor
from .._dispatch import local
from .._dispatch.keys import FUNCTION

__all__ = [
    "Buffer",
    "Parameter",
    "UninitializedBuffer",
    "UninitializedParameter",
    "UninitializedTensorMixin",
    "is_lazy",
]
__dir__ = __all__.copy


def _contents(owner: type, data: Tensor | None) -> Tensor:
    if data is not None and not isinstance(data, Tensor):
        raise ArgumentTypeError(f"{owner.__name__} wraps a Tensor, not {type_name(data)}. Call wb.tensor first.")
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


class UninitializedTensorMixin:
    """A place for a tensor whose shape is not known yet. It can be moved, cast and saved, and nothing else."""

    cls_to_become: ClassVar[Any]
    _ALLOWED = frozenset({"to", "detach", "clone", "empty_like", "copy_", "cpu", "cuda", "type"})

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func.__name__ not in cls._ALLOWED:
            raise ArgumentError(f"this {cls.__name__} has no shape yet; call the lazy module once on an example")
        with local.excluding(FUNCTION):
            return func(*args, **(kwargs or {}))

    def materialize(self: Any, shape: Sequence[int], device: Any = None, dtype: Any = None) -> None:
        """Become an ordinary tensor of this shape, in place."""
        self.data = ops.empty(tuple(shape), device=device or self.device, dtype=dtype or self.dtype)
        self.__class__ = self.cls_to_become
        self._keys &= ~FUNCTION

    def __repr__(self) -> str:
        return f"<{type(self).__name__}>"


class UninitializedParameter(UninitializedTensorMixin, Parameter):
    """A parameter of a lazy module, before its first call."""

    cls_to_become = Parameter

    def __new__(cls, requires_grad: bool = True, device: Any = None, dtype: Any = None) -> Self:
        return Tensor._make_subclass(cls, ops.empty(0, device=device, dtype=dtype), requires_grad)

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        pass


class UninitializedBuffer(UninitializedTensorMixin, Buffer):
    """A buffer of a lazy module, before its first call."""

    cls_to_become = Tensor

    def __new__(
        cls, requires_grad: bool = False, device: Any = None, dtype: Any = None, persistent: bool = True
    ) -> Self:
        return Tensor._make_subclass(cls, ops.empty(0, device=device, dtype=dtype), requires_grad)

    def __init__(
        self, requires_grad: bool = False, device: Any = None, dtype: Any = None, persistent: bool = True
    ) -> None:
        self.persistent = persistent


def is_lazy(param: Any) -> bool:
    """Whether this tensor is still waiting for its shape."""
    return isinstance(param, UninitializedTensorMixin)
