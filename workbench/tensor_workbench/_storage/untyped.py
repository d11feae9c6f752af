"""`UntypedStorage`, and the tensor methods that speak of it."""

from __future__ import annotations

import copy
import mmap
import os
from collections.abc import Iterator, Sequence
from typing import Any, Self

import numpy as np

from tensor_workbench_kernels.layout import dense_strides

from .. import _ops as ops
from .._autograd.modes import is_grad_enabled
from .._base import dtypes
from .._base.errors import ArgumentError, ArgumentTypeError, AutogradError, DeviceError
from .._core.device import device as Device
from .._core.layout import as_int, as_ints, as_shape, unpack
from .._core.tensor import Tensor, storage_of
from .._ops.registry import plain_method
from . import shared
from .memory import aliases, holding, locate, move, over, span


class UntypedStorage:
    """The bytes that a tensor and its views lie in. Make one from a size, or from a sequence of bytes."""

    dtype = dtypes.uint8

    def __init__(self, size: int | Sequence[int] = 0, *, device: Any = None) -> None:
        make: Any = ops.zeros if hasattr(size, "__index__") else ops.tensor
        values = list(size) if isinstance(size, bytes | bytearray) else size
        self._values: Tensor = make(values, dtype=dtypes.uint8, device=device or "cpu")

    @classmethod
    def _of(cls, values: Tensor) -> Self:
        made = object.__new__(cls)
        made._values = values
        return made

    @staticmethod
    def from_file(filename: str | os.PathLike[str], shared: bool = False, nbytes: int = 0) -> UntypedStorage:
        """The first `nbytes` of a file, mapped into memory. If `shared`, writes reach the file, which grows to fit."""
        return UntypedStorage._of(holding(_mapped(filename, shared, nbytes)))

    @property
    def device(self) -> Device:
        return self._values.device

    @property
    def is_cuda(self) -> bool:
        return self._values.is_cuda

    def data_ptr(self) -> int:
        """The address of the first byte, or 0 if there is no memory."""
        return self._values.data_ptr() if len(self) and not self._values.is_meta else 0

    def nbytes(self) -> int:
        return self._values.nbytes

    def element_size(self) -> int:
        return self._values.itemsize

    def __len__(self) -> int:
        return len(self._values)

    size = __len__

    def untyped(self) -> UntypedStorage:
        return self

    def tolist(self) -> list[Any]:
        return self._values.tolist()

    def __iter__(self) -> Iterator[Any]:
        return iter(self.tolist())

    def __getitem__(self, index: int | slice) -> Any:
        """An element, or a storage of its own over a stretch of this one's memory."""
        if not isinstance(index, slice):
            return self._values[index].item()
        if index.step not in (None, 1):
            raise ArgumentError(f"a storage has no gaps, so a slice of one cannot have a step of {index.step}")
        part = self._values[index].detach()
        if part.is_cpu:
            part = holding(part.numpy().view(np.uint8)).view(part.dtype).detach()
        return self._of(part)

    def __setitem__(self, index: int | slice, value: Any) -> None:
        self._values[index] = value

    def fill_(self, value: Any) -> Self:
        self._values.fill_(value)
        return self

    def copy_(self, source: UntypedStorage, non_blocking: bool = False) -> Self:
        if len(source) != len(self):
            raise ArgumentError(f"a storage of size {len(source)} does not fit one of size {len(self)}")
        self._values.copy_(source._values)
        return self

    def clone(self) -> Self:
        return self._of(self._values.clone())

    __copy__ = clone

    def __deepcopy__(self, memo: dict[Any, Any]) -> Self:
        return self._of(copy.deepcopy(self._values, memo))

    def to(self, *, device: Any, non_blocking: bool = False) -> Self:
        moved = self._values.to(device)
        return self if moved is self._values else self._of(moved)

    def cpu(self) -> Self:
        return self.to(device="cpu")

    def cuda(self, device: Any = None, non_blocking: bool = False) -> Self:
        return self.to(device="cuda" if device is None else device)

    def share_memory_(self) -> Self:
        """Move to memory that other processes can share. The tensors in this storage move with it."""
        self._values.share_memory_()
        return self

    def is_shared(self) -> bool:
        return self._values.is_shared()

    def resizable(self) -> bool:
        return shared.segment_of(self._values) is None

    def resize_(self, size: int) -> Self:
        """Grow or shrink, keeping the contents. It never shrinks from under a tensor."""
        if not self.resizable():
            raise ArgumentError("shared memory cannot be resized, since the other processes would not follow")
        values, self._values = self._values, ops.zeros(size, dtype=self._values.dtype, device=self.device)
        kept = min(size, len(values))
        self._values[:kept] = values[:kept]
        others = [tensor for tensor in aliases([values])[0] if tensor is not values]
        try:
            if others:
                move(others, locate(self._values)[0])
        except BaseException:
            self._values = values
            raise
        self._values._storage = storage_of(values)
        return self

    def __repr__(self) -> str:
        return f"[wb.{type(self).__name__}(device={self.device}) of size {len(self)}]"


class TypedStorage(UntypedStorage):
    """A storage that counts in the elements of a dtype, as `Tensor.storage` gives it."""

    @property
    def dtype(self) -> dtypes.dtype:  # type: ignore[override]
        return self._values.dtype

    def untyped(self) -> UntypedStorage:
        return self._values.untyped_storage()


def _mapped(filename: str | os.PathLike[str], writes_through: bool, size: int) -> np.ndarray:
    with open(filename, "a+b" if writes_through else "rb") as file:
        if (found := os.fstat(file.fileno()).st_size) < size:
            if not writes_through:
                raise ArgumentError(f"{filename} has {found} bytes, which is fewer than the {size} to be mapped")
            file.truncate(size)
        if not size:
            return np.zeros(0, np.uint8)
        if writes_through:
            return shared.attach(os.dup(file.fileno()), size).bytes(0, size)
        return np.ndarray((size,), np.uint8, mmap.mmap(file.fileno(), size, access=mmap.ACCESS_COPY))


def is_storage(obj: Any) -> bool:
    """Whether `obj` is a storage."""
    return isinstance(obj, UntypedStorage)


@plain_method
def untyped_storage(self: Tensor) -> Any:
    """The bytes that this tensor and its views lie in."""
    return UntypedStorage._of(locate(self)[0])


@plain_method
def storage(self: Tensor) -> Any:
    """`untyped_storage`, counted in this tensor's elements."""
    whole = locate(self)[0]
    return TypedStorage._of(over(whole, self.dtype, 0, (len(whole) // self.itemsize,), (1,)))


@plain_method
def storage_offset(self: Tensor) -> int:
    """How many elements into its storage this tensor starts."""
    return locate(self)[1] // self.itemsize


@plain_method
def set_(
    self: Tensor,
    source: Any = None,
    storage_offset: int | None = None,
    size: Sequence[int] | None = None,
    stride: Sequence[int] | None = None,
) -> Tensor:
    """Take the memory of a storage or of another tensor: as it is, or with this offset, size and stride."""
    if self.requires_grad and is_grad_enabled():
        raise AutogradError("set_ cannot change a tensor that requires grad; call it under wb.no_grad()")
    source = self.new_empty(0) if source is None else source
    if not isinstance(source, Tensor | UntypedStorage):
        raise ArgumentTypeError(f"set_ takes a tensor or a storage, not {type(source).__name__}")
    if source.device != self.device:
        raise DeviceError(f"a tensor on {self.device} cannot take memory on {source.device}; move one with .to()")
    if isinstance(source, UntypedStorage) or size is not None:
        values = source if isinstance(source, Tensor) else source._values
        shape = (values.nbytes // self.itemsize,) if size is None else as_shape(size)
        strides = as_ints((stride,), "a stride") if stride else dense_strides(shape, 1)
        skipped = as_int(storage_offset or 0, "storage_offset") * self.itemsize
        needed = skipped + span(shape, strides) * self.itemsize if len(shape) == len(strides) else 0
        if isinstance(source, UntypedStorage) and needed > source.nbytes() and source.resizable():
            values = source.resize_(-(-needed // source.element_size()))._values
        whole, start = locate(values)
        source = over(whole, self.dtype, start + skipped, shape, strides)
    self.data = source
    return self


@plain_method
def resize_(self: Tensor, *sizes: Any, memory_format: Any = None) -> Tensor:
    """Take a new shape over the same storage, from the same place in it. If that is too small, it grows."""
    shape = as_shape(unpack(sizes))
    if shape == self.shape and memory_format is None:
        return self
    if self.requires_grad:
        raise AutogradError("a tensor that requires grad cannot be resized; use .reshape()")
    strides = ops.empty(shape, device="meta", memory_format=memory_format).stride()
    start, needed = storage_offset(self), span(shape, strides)
    if not untyped_storage(self).nbytes() or self.is_meta:  # There is nothing to keep, and nobody to share it with.
        self.data = ops.empty_strided(shape, strides, dtype=self.dtype, device=self.device)
        return self
    if needed and (start + needed) * self.itemsize > untyped_storage(self).nbytes():
        untyped_storage(self).resize_((start + needed) * self.itemsize)
    return set_(self, untyped_storage(self), start, shape, strides)


@plain_method
def resize_as_(self: Tensor, the_template: Tensor, *, memory_format: Any = None) -> Tensor:
    """`resize_` to the shape of another tensor."""
    return resize_(self, the_template.shape, memory_format=memory_format)


@plain_method
def is_set_to(self: Tensor, tensor: Tensor) -> bool:
    """Whether both tensors are the same view of the same memory."""
    return (self.data_ptr(), self.shape, self.stride()) == (tensor.data_ptr(), tensor.shape, tensor.stride())


@plain_method
def share_memory_(self: Tensor) -> Tensor:
    """Move this tensor's storage, with all its views, to memory that other processes can share."""
    shared.share([self])
    return self


@plain_method
def is_shared(self: Tensor) -> bool:
    """Whether this tensor is in memory that other processes can share."""
    return shared.segment_of(self) is not None
