"""Older spellings that PyTorch programs still use, and the tensor methods that are only hints."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

from .._autograd.modes import is_grad_enabled
from .._base import dtypes
from .._base.errors import ArgumentError, AutogradError, ends_at_user_line, warn
from .._core.device import set_default_device
from .._core.layout import as_shape, unpack
from .._core.methods import Methods, expose
from .._core.tensor import DType, Tensor, become, fresh, link_view, make, storage_of
from .._dispatch.keys import WRAPPERS
from . import pointwise  # noqa: F401  Declares the methods that are wrapped below.
from .registry import export, exported, plain_method
from .shape import cat

TYPE_NAMES = {
    dtypes.bool: "Bool", dtypes.uint8: "Byte", dtypes.int8: "Char", dtypes.int16: "Short", dtypes.int32: "Int",
    dtypes.int64: "Long", dtypes.float16: "Half", dtypes.bfloat16: "BFloat16", dtypes.float32: "Float",
    dtypes.float64: "Double", dtypes.complex64: "ComplexFloat", dtypes.complex128: "ComplexDouble",
}  # fmt: skip
_TYPES = {f"{name}Tensor": dtype for dtype, name in TYPE_NAMES.items()}


class _TensorType(type):
    """`FloatTensor(2, 3)` takes sizes and `FloatTensor([2, 3])` data. Every CPU tensor of its dtype is an instance."""

    @property
    def dtype(cls) -> DType:
        return _TYPES[cls.__name__]

    def __call__(cls, *args: Any, device: Any = None) -> Tensor:
        return Tensor._construct(cls.dtype, args, device).to(cls.dtype)

    def __instancecheck__(cls, instance: Any) -> bool:
        return isinstance(instance, Tensor) and instance.dtype is cls.dtype and instance.is_cpu


globals().update({name: _TensorType(name, (), {"__doc__": _TensorType.__doc__}) for name in _TYPES})
exported.extend(_TYPES)


def _type(self: Tensor, dtype: Any = None, non_blocking: bool = False) -> Any:
    """The tensor cast to a dtype, or to a type such as `LongTensor` or its name. With no argument, its type's name."""
    if dtype is None:
        return f"torch.{'cuda.' * self.is_cuda}{TYPE_NAMES.get(self.dtype, self.dtype._name.title())}Tensor"
    if isinstance(dtype, str):
        if (name := dtype.rpartition(".")[2]) not in _TYPES:
            raise ArgumentError(f"there is no tensor type {dtype!r}; pass a dtype such as wb.float32")
        return self.to("cuda" if ".cuda." in dtype else "cpu", _TYPES[name])
    return self.to(dtypes.default if dtype is Tensor else getattr(dtype, "dtype", dtype))


expose("type", _type)


@plain_method
def new(self: Tensor, *args: Any, device: Any = None) -> Tensor:
    """A tensor of this one's dtype and device, from sizes or from data."""
    return Tensor._construct(self.dtype, args, device or self.device)


@plain_method
def cuda(self: Tensor, device: Any = None, non_blocking: bool = False) -> Tensor:
    """`self.to("cuda")`."""
    return self.to("cuda" if device is None else device)


@plain_method
def pin_memory(self: Tensor) -> Tensor:
    """A hint. Returns this tensor."""
    return self


@plain_method
def share_memory_(self: Tensor) -> Tensor:
    """A hint, since data is loaded in the calling process. Returns this tensor."""
    return self


@plain_method
def is_pinned(self: Tensor) -> bool:
    """False: no memory is pinned."""
    return False


@plain_method
def set_(self: Tensor, source: Tensor) -> Tensor:
    """Take the memory, shape and strides of another tensor."""
    if self.requires_grad and is_grad_enabled():
        raise AutogradError("set_ cannot change a tensor that requires grad; call it under wb.no_grad()")
    self.data = source
    return self


@plain_method
def apply_(self: Tensor, callable: Callable[[Any], Any]) -> Tensor:
    """Replace each element with what a Python function makes of it. This is slow."""
    return self.copy_(self.new_tensor([callable(x) for x in self.flatten().tolist()]).view(self.shape))


@plain_method
def get_device(self: Tensor) -> int:
    """The index of a CUDA tensor's device, otherwise -1."""
    return 0 if self.is_cuda else -1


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


def _scale_may_come_first(name: str, operands: int, scale: str) -> None:
    """`x.add_(alpha, y)`, as hand-written optimizers still have it."""
    call = getattr(Tensor, name)

    @functools.wraps(call)
    def method(self: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        return (
            call(self, *args[1:], **{scale: args[0]}, **kwargs) if len(args) > operands else call(self, *args, **kwargs)
        )

    setattr(Methods, name, ends_at_user_line(method))


for _name, _form in {
    "add": (1, "alpha"),
    "sub": (1, "alpha"),
    "addcmul": (2, "value"),
    "addcdiv": (2, "value"),
}.items():
    _scale_may_come_first(_name, *_form)
    _scale_may_come_first(f"{_name}_", *_form)


@export
def set_default_tensor_type(t: Any) -> None:
    """The older spelling of `set_default_dtype` and `set_default_device` together."""
    probe = Tensor().type(t)
    dtypes.set_default_dtype(probe.dtype)
    set_default_device(probe.device)


class _VariableType(type):
    def __call__(cls, data: Tensor, requires_grad: bool = False, volatile: bool = False) -> Tensor:
        if volatile:
            warn("volatile=True no longer stops gradients; use `with wb.no_grad():`")
        return data.detach().requires_grad_(requires_grad)

    def __instancecheck__(cls, instance: Any) -> bool:
        return isinstance(instance, Tensor)


class Variable(metaclass=_VariableType):
    """`Variable(x, requires_grad)` is `x.detach().requires_grad_(requires_grad)`. Every tensor is an instance."""
