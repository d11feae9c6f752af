"""Methods that concern a tensor's memory, or give it other memory in place."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from .._autograd.modes import is_grad_enabled
from .._base.errors import AutogradError
from .._core.methods import expose
from .._core.tensor import Tensor, become, fresh, link_view, make, storage_of
from .._dispatch.keys import WRAPPERS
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


def _mapped(self: Tensor, function: Callable[..., Any], *others: Tensor) -> Tensor:
    values = map(function, *[x.expand(self.shape).flatten().tolist() for x in (self, *others)])
    return self.copy_(self.new_tensor(list(values)).view(self.shape))


@plain_method
def apply_(self: Tensor, callable: Callable[[Any], Any]) -> Tensor:
    """Replace each element with what a Python function makes of it. This is slow."""
    return _mapped(self, callable)


@plain_method
def map_(self: Tensor, tensor: Tensor, callable: Callable[[Any, Any], Any]) -> Tensor:
    """`apply_`, for a function of this tensor's elements and another's."""
    return _mapped(self, callable, tensor)


@plain_method
def map2_(self: Tensor, x: Tensor, y: Tensor, callable: Callable[[Any, Any, Any], Any]) -> Tensor:
    """`apply_`, for a function of this tensor's elements and two others'."""
    return _mapped(self, callable, x, y)


@plain_method
def module_load(self: Tensor, other: Tensor, assign: bool = False) -> Tensor:
    """What a module keeps when it loads `other` into this tensor: `other`, or this memory with its values."""
    return (other if assign else self.copy_(other)).detach()


expose("const_data_ptr", lambda self: self.data_ptr())
expose("resize", lambda self, *sizes: self.reshape(*sizes))
expose("resize_as", lambda self, tensor: self.reshape(tensor.shape))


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


for _name in ("squeeze", "unsqueeze", "t", "transpose", "swapaxes", "swapdims", "as_strided"):
    _viewing_in_place(_name)
