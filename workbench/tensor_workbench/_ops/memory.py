"""Methods that concern a tensor's memory, or give it other memory in place."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from .._autograd.modes import is_grad_enabled
from .._base.errors import AutogradError
from .._core.layout import as_shape, unpack
from .._core.tensor import Tensor, become, fresh, link_view, make, storage_of
from .._dispatch.keys import WRAPPERS
from .joining import cat
from .registry import plain_method


@plain_method
def cuda(self: Tensor, device: Any = None, non_blocking: bool = False) -> Tensor:
    """`self.to("cuda")`."""
    return self.to("cuda" if device is None else device)


@plain_method
def get_device(self: Tensor) -> int:
    """The index of a CUDA tensor's device, otherwise -1."""
    return 0 if self.is_cuda else -1


@plain_method
def pin_memory(self: Tensor) -> Tensor:
    """A hint. Returns this tensor."""
    return self


@plain_method
def is_pinned(self: Tensor) -> bool:
    """False: no memory is pinned."""
    return False


@plain_method
def apply_(self: Tensor, callable: Callable[[Any], Any]) -> Tensor:
    """Replace each element with what a Python function makes of it. This is slow."""
    return self.copy_(self.new_tensor([callable(x) for x in self.flatten().tolist()]).view(self.shape))


@plain_method
def resize_(self: Tensor, *sizes: Any) -> Tensor:
    """Take a new shape, keeping the leading elements that fit. It then has memory of its own, unless it shrinks."""
    if self.requires_grad:
        raise AutogradError("a tensor that requires grad cannot be resized; use .reshape()")
    shape, flat = as_shape(unpack(sizes)), self.reshape(-1)
    extra = math.prod(shape) - len(flat)
    self.data = (cat([flat, flat.new_zeros(extra)]) if extra > 0 else flat[: len(flat) + extra]).view(shape)
    return self


@plain_method
def resize_as_(self: Tensor, the_template: Tensor) -> Tensor:
    """`resize_` to the shape of another tensor."""
    return resize_(self, the_template.shape)


def _viewing_in_place(name: str) -> None:
    def method(self: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        if fresh(self)._keys & WRAPPERS or (self.requires_grad and (self.is_leaf or not is_grad_enabled())):
            raise AutogradError(f"{name}_ cannot reshape this tracked tensor in place; use {name}")
        # A twin takes this tensor's place among its aliases, and this tensor becomes a view of the twin.
        twin = become(make(None, self.dtype, 0), self)
        view = getattr(twin, name)(*args, **kwargs)
        if view is not twin:
            for other in (ref() for ref in storage_of(twin).views):
                if other is not None and other._view and other._view[0] is self:
                    other._view = (twin, *other._view[1:])
            if twin._view:
                link_view(twin, *twin._view)
            link_view(become(self, view), *view._view)
        return self

    method.__name__, method.__doc__ = f"{name}_", f"`{name}`, in place."
    plain_method(method)


for _name in ("squeeze", "unsqueeze", "t", "transpose"):
    _viewing_in_place(_name)
