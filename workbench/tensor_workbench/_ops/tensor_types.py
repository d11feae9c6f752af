"""The older spellings of dtypes and of tensors: `FloatTensor`, `.type()` and `Variable`."""

from __future__ import annotations

from types import SimpleNamespace
from typing import Any

from .._autograd.engine import after_backward
from .._base import dtypes
from .._base.errors import ArgumentError, warn
from .._core.device import set_default_device
from .._core.methods import expose
from .._core.tensor import DType, Tensor
from .registry import export, exported, plain_method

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


exported.update({name: _TensorType(name, (), {"__doc__": _TensorType.__doc__}) for name in _TYPES})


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

    _execution_engine = SimpleNamespace(queue_callback=after_backward)
