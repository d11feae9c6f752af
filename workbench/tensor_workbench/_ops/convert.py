"""Conversion between dtypes and devices, and exchange with Python, NumPy, DLPack, copy and pickle."""

from __future__ import annotations

import weakref
from typing import Any

import numpy as np

from .. import _primitives as P
from .._base import dtypes
from .._base.errors import (
    ArgumentError,
    ArgumentTypeError,
    AutogradError,
    DeviceError,
    DTypeError,
    ShapeError,
    ends_at_user_line,
    type_name,
)
from .._base.foreign import is_pytorch_tensor, values_of
from .._core import device as devices
from .._core.device import CPU
from .._core.device import memory_format as Format
from .._core.methods import expose
from .._core.tensor import DType, Tensor, copied_from, make, storage_of
from .._dispatch import local
from .._dispatch.keys import RECORD
from .creation import tensor
from .promotion import cast
from .registry import export, method, plain_method

_DLPACK_CUDA = 2


class _Barrier(np.ndarray):
    pass


@method
def to(
    input: Tensor,
    *args: Any,
    device: Any = None,
    dtype: DType | None = None,
    non_blocking: bool = False,
    copy: bool = False,
    memory_format: Format | None = None,
) -> Tensor:
    """This tensor on a device, in a dtype, or like another tensor. It is not copied unless it must be."""
    flags = [arg for arg in args if isinstance(arg, bool)]
    for arg in args:
        if isinstance(arg, Tensor):
            device, dtype = arg.device, arg.dtype
        elif isinstance(arg, (dtypes.dtype, type)):
            dtype = dtypes.resolve(arg)
        elif arg is not None and not isinstance(arg, bool):
            device = arg
    out = input if dtype is None else cast(input, dtypes.resolve(dtype))
    if device is not None and (target := devices.resolve(device)) is not input.device:
        out = P.transfer(out, input.device, target)
    if memory_format not in (None, Format.preserve_format):
        out = out.contiguous(memory_format)
    return P.clone(out) if out is input and (copy or flags[1:] == [True]) else out


@method
def type_as(input: Tensor, other: Tensor) -> Tensor:
    """This tensor with the dtype and device of `other`."""
    return to(input, other.device, other.dtype)


def _shorthand(name: str, target: Any) -> None:
    def convert(input: Tensor, memory_format: Format | None = None) -> Tensor:
        return to(input, target, memory_format=memory_format)

    convert.__name__, convert.__qualname__, convert.__doc__ = name, name, f"`self.to({target!r})`."
    method(convert)


for _name, _target in {
    "float": dtypes.float32,
    "double": dtypes.float64,
    "half": dtypes.float16,
    "bfloat16": dtypes.bfloat16,
    "long": dtypes.int64,
    "int": dtypes.int32,
    "short": dtypes.int16,
    "char": dtypes.int8,
    "byte": dtypes.uint8,
    "bool": dtypes.bool,
    "cfloat": dtypes.complex64,
    "cdouble": dtypes.complex128,
    "cpu": "cpu",
}.items():
    _shorthand(_name, _target)


@plain_method
@ends_at_user_line
def item(self: Tensor) -> Any:
    """The only element, as a Python number."""
    if self._data.size != 1:
        raise ShapeError(f"a tensor of shape {list(self.shape)} is not one number; reduce it, or use .tolist()")
    return P.read(self).item()


@plain_method
def tolist(self: Tensor) -> Any:
    """The elements as nested lists of Python numbers."""
    return P.read(self).tolist()


@plain_method
@ends_at_user_line
def numpy(self: Tensor, *, force: bool = False) -> np.ndarray:
    """A NumPy array that shares this tensor's memory."""
    if not force and self.requires_grad:
        raise AutogradError("numpy() would lose the history of a tensor that requires grad; use .detach().numpy()")
    if self.is_cuda and not force:
        raise DeviceError("NumPy cannot share the memory of a tensor on cuda; use .cpu().numpy()")
    # NumPy looks through views to the owner, except past two of another class. So this one lives as long as any of it.
    array = P.read(self).view(_Barrier).view().view(np.ndarray)
    if self._view and copied_from(self) is not None:
        array.flags.writeable = False  # A write would reach only the copy that this view holds.
    storage = storage_of(self)
    storage.outsiders = [*(storage.outsiders if storage.outsiders and storage.is_exposed() else ()), weakref.ref(array)]
    return array


@plain_method
def data_ptr(self: Tensor) -> int:
    """The address of the first element."""
    return _cuda().array_of(self).address if self.is_cuda else P.read(self).ctypes.data


@plain_method
@ends_at_user_line
def __bool__(self: Tensor) -> bool:
    if self._data.size != 1:
        raise ShapeError(f"the truth of a tensor of shape {list(self.shape)} is ambiguous; use .any() or .all()")
    return bool(P.read(self))


@plain_method
def __index__(self: Tensor) -> int:
    if self._data.size != 1 or self.dtype._category > dtypes.INTEGER:
        raise ArgumentTypeError("only an integer tensor with one element can stand for an index")
    return int(item(self))


@plain_method
def __contains__(self: Tensor, element: Any) -> bool:
    return bool((self == element).any())


@plain_method
def __array__(self: Tensor, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
    return np.array(numpy(self), dtype, copy=copy)


@plain_method
def __array_wrap__(self: Tensor, array: Any, context: Any = None, return_scalar: bool = False) -> Tensor:
    return as_tensor(np.asarray(array))


@plain_method
def __dlpack__(
    self: Tensor, /, *, stream: Any = None, max_version: Any = None, dl_device: Any = None, copy: bool | None = None
) -> Any:
    if self.requires_grad:
        raise BufferError("a tensor that requires grad cannot be exported; use .detach()")
    array = _cuda().exported(self) if self.is_cuda else numpy(self)
    return array.__dlpack__(stream=stream, max_version=max_version, dl_device=dl_device, copy=copy)


@plain_method
def __dlpack_device__(self: Tensor) -> tuple[int, int]:
    return (_DLPACK_CUDA, 0) if self.is_cuda else P.read(self).__dlpack_device__()


def _cuda() -> Any:
    devices.resolve("cuda")
    from .._backends import cuda

    return cuda


def _cuda_array_interface(self: Tensor) -> dict[str, Any]:
    if not self.is_cuda or _cuda().is_emulated():
        raise AttributeError("only a tensor on a real CUDA device has __cuda_array_interface__")
    if self.requires_grad:
        raise AutogradError("a tensor that requires grad cannot be exported; use .detach()")
    return _cuda().exported(self).__cuda_array_interface__


expose("__cuda_array_interface__", property(_cuda_array_interface))
expose("__float__", lambda self: float(item(self)))
expose("__int__", lambda self: int(item(self)))
expose("__complex__", lambda self: complex(item(self)))
expose("__reversed__", lambda self: self.flip(0) if self.ndim else self)


@export
@ends_at_user_line
def from_numpy(ndarray: np.ndarray) -> Tensor:
    """A tensor that shares the array's memory."""
    if not isinstance(ndarray, np.ndarray):
        raise ArgumentTypeError(f"from_numpy takes an ndarray, not {type_name(ndarray)}; use wb.tensor()")
    dtype = dtypes.from_numpy(ndarray.dtype)
    if not ndarray.flags.aligned or any(stride < 0 or stride % dtype.itemsize for stride in ndarray.strides):
        raise ArgumentError("the array has negative or unaligned strides, which a tensor cannot share; pass a .copy()")
    made = make(ndarray.view(np.ndarray), dtype, CPU._keys)
    storage_of(made).outsiders = [object]  # Whoever made the array may keep it for good.
    if ndarray.base is not None:
        storage_of(made).extent = made._data
    if local.get().included & RECORD:  # Tells the compiler that NumPy can see this memory.
        P.read(made)
    return made


@export
def frombuffer(buffer: Any, *, dtype: DType, count: int = -1, offset: int = 0, requires_grad: bool = False) -> Tensor:
    """A vector that shares the memory of a buffer, or copies one that is read-only or unaligned."""
    values = np.frombuffer(buffer, dtypes.resolve(dtype)._numpy, count, offset)
    return from_numpy(np.require(values, requirements=("A", "W"))).requires_grad_(requires_grad)


@export
def from_dlpack(ext_tensor: Any) -> Tensor:
    """A tensor that shares the memory of any CPU or CUDA array that speaks DLPack."""
    if not hasattr(ext_tensor, "__dlpack__"):
        raise DTypeError(f"{type(ext_tensor).__name__} has no __dlpack__; pass the array itself, not a capsule")
    if hasattr(ext_tensor, "__dlpack_device__") and ext_tensor.__dlpack_device__()[0] == _DLPACK_CUDA:
        return _cuda().imported(ext_tensor)
    return from_numpy(np.from_dlpack(ext_tensor))


@export
def as_tensor(data: Any, dtype: DType | None = None, device: Any = None) -> Tensor:
    """`data` as a tensor, sharing its memory and history where it can."""
    if is_pytorch_tensor(data):
        data = data.detach() if data.is_cuda else values_of(data)
    if isinstance(data, np.ndarray) and data.dtype.isnative and min(data.strides, default=0) >= 0:
        data = from_numpy(data)
    elif not isinstance(data, Tensor) and hasattr(data, "__cuda_array_interface__"):
        data = _cuda().imported(data)
    return to(data, device, dtype) if isinstance(data, Tensor) else tensor(data, dtype=dtype, device=device)


@export
def is_tensor(obj: Any) -> bool:
    """Whether `obj` is a tensor."""
    return isinstance(obj, Tensor)
