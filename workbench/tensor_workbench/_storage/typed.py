"""The older storages, which count in the elements of one dtype: `FloatStorage` and its family."""

from __future__ import annotations

from typing import Any

from .. import _ops as ops
from .._base import dtypes
from .._base.errors import ArgumentError
from .._core.tensor import DType, Tensor
from .._ops.registry import plain_method
from .._ops.tensor_types import TYPE_NAMES
from .untyped import TypedStorage, UntypedStorage


def from_file(filename: Any, shared: bool | None = None, size: int | None = 0, *, dtype: DType | None = None) -> Tensor:
    """A vector over the first `size` elements of a file. If `shared`, writes reach the file."""
    dtype = dtypes.resolve(dtype)
    return UntypedStorage.from_file(filename, bool(shared), (size or 0) * dtype.itemsize)._values.view(dtype).detach()


class _StorageType(type):
    """Makes a `TypedStorage` from a size or from values. Every CPU storage of its dtype is an instance."""

    dtype: DType

    def __call__(cls, values: Any = 0) -> TypedStorage:
        make: Any = ops.zeros if hasattr(values, "__index__") else ops.tensor
        return TypedStorage._of(make(values, dtype=cls.dtype, device="cpu"))

    def __instancecheck__(cls, instance: Any) -> bool:
        return isinstance(instance, TypedStorage) and instance.dtype is cls.dtype and instance.device.type == "cpu"

    def from_buffer(cls, buffer: Any, byte_order: str = "native") -> TypedStorage:
        """A copy of these bytes."""
        if byte_order not in ("native", "little"):
            raise ArgumentError(f"byte_order must be 'native' or 'little', not {byte_order!r}; swap the bytes first")
        return TypedStorage._of(ops.frombuffer(buffer, dtype=cls.dtype).clone())

    def from_file(cls, filename: Any, shared: bool = False, size: int = 0) -> TypedStorage:
        return TypedStorage._of(from_file(filename, shared, size, dtype=cls.dtype))


STORAGE_NAMES = {dtype: f"{name}Storage" for dtype, name in TYPE_NAMES.items()}
STORAGE_TYPES = {
    name: _StorageType(name, (), {"dtype": dtype, "__doc__": _StorageType.__doc__})
    for dtype, name in STORAGE_NAMES.items()
}
globals().update(STORAGE_TYPES, Storage=STORAGE_TYPES["FloatStorage"])
__all__ = ["Storage", "from_file", *STORAGE_TYPES]  # noqa: F822


@plain_method
def storage_type(self: Tensor) -> Any:
    """The class, such as `FloatStorage`, of this tensor's `storage()`."""
    return STORAGE_TYPES.get(STORAGE_NAMES.get(self.dtype, ""), TypedStorage)
