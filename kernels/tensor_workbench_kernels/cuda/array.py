"""A strided look at device memory, and transfers to and from the host."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ..layout import Ints, dense_strides, is_contiguous, reach
from . import runtime
from .runtime import Buffer


class Array:
    """It answers the attributes that NumPy's arrays do. Strides and the offset count bytes."""

    __slots__ = ("__weakref__", "address", "base", "dtype", "ndim", "offset", "shape", "size", "strides")

    def __init__(self, base: Buffer, shape: Ints, dtype: np.dtype, strides: Ints, offset: int = 0) -> None:
        self.base, self.shape, self.dtype, self.strides, self.offset = base, shape, dtype, strides, offset
        self.ndim, self.size, self.address = len(shape), math.prod(shape), base.address + offset

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    @property
    def is_contiguous(self) -> bool:
        return is_contiguous(self)

    def look(self, shape: Sequence[int], strides: Sequence[int], shift: int = 0, dtype: Any = None) -> Array:
        """Another view of the buffer, which is checked to lie within it."""
        view = Array(
            self.base,
            tuple(shape),
            self.dtype if dtype is None else np.dtype(dtype),
            tuple(strides),
            self.offset + shift,
        )
        start, end = reach(view.shape, view.strides, view.dtype.itemsize)
        if end and not 0 <= view.offset + start <= view.offset + end <= self.base.nbytes:
            raise ValueError(f"a view of shape {view.shape} and strides {view.strides} leaves its buffer")
        return view

    def __iter__(self) -> Iterator[Array]:
        return (self.look(self.shape[1:], self.strides[1:], i * self.strides[0]) for i in range(self.shape[0]))

    def reshape(self, shape: Ints) -> Array:
        """Of a contiguous array."""
        return self.look(shape, dense_strides(shape, self.dtype.itemsize))

    def transpose(self, axes: Sequence[int]) -> Array:
        return self.look([self.shape[i] for i in axes], [self.strides[i] for i in axes])

    def swap(self, first: int = -1, second: int = -2) -> Array:
        axes = list(range(self.ndim))
        axes[first], axes[second] = axes[second], axes[first]
        return self.transpose(axes)

    def narrow(self, axis: int, start: int, size: int, step: int = 1) -> Array:
        shape, strides = list(self.shape), list(self.strides)
        shape[axis], strides[axis] = size, strides[axis] * step
        return self.look(shape, strides, start * self.strides[axis] if size else 0)

    def flip(self, axis: int) -> Array:
        return self.narrow(axis, self.shape[axis] - 1, self.shape[axis], -1)

    def parts(self) -> list[Array]:
        """The real and imaginary parts, or a real array itself."""
        if self.dtype.kind != "c":
            return [self]
        half = self.dtype.itemsize // 2
        return [self.look(self.shape, self.strides, shift, f"f{half}") for shift in (0, half)]

    def overlaps(self, other: Any) -> bool:
        if not isinstance(other, Array) or not (self.size and other.size):
            return False
        (start, end), (low, high) = (reach(x.shape, x.strides, x.dtype.itemsize) for x in (self, other))
        return self.address + start < other.address + high and other.address + low < self.address + end

    def __array_function__(self, function: Any, types: Any, args: tuple[Any, ...], kwargs: Any) -> Any:
        if function is not np.may_share_memory:
            return NotImplemented
        return self.overlaps(args[1] if args[0] is self else args[0])


def empty(shape: Ints, dtype: Any, strides: Ints | None = None) -> Array:
    """`strides` may put the axes in another order, but must leave no gaps."""
    dtype = np.dtype(dtype)
    return Array(
        Buffer(math.prod(shape) * dtype.itemsize), shape, dtype, strides or dense_strides(shape, dtype.itemsize)
    )


def upload(host: np.ndarray) -> Array:
    out = empty(host.shape, host.dtype)
    if out.size:
        with runtime.during("transfer", to="cuda", bytes=out.nbytes, stream=runtime.current_stream().number):
            runtime.driver().upload(out.base.memory, np.ascontiguousarray(host).reshape(-1).view(np.uint8))
    return out


def download(x: Array, why: str = "") -> np.ndarray:
    """Copy a contiguous array to the host, which waits for the stream. `why` marks a wait that nobody asked for."""
    out = np.empty(x.shape, x.dtype)
    if x.size:
        stream = runtime.current_stream().number
        with runtime.during("transfer", to="cpu", bytes=x.nbytes, stream=stream, hidden=bool(why), why=why):
            runtime.driver().download(x.base.memory, x.offset, out.reshape(-1).view(np.uint8))
    return out
