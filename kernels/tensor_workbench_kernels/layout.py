"""How elements lie in memory. Strides count bytes, as NumPy's do."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

Ints = tuple[int, ...]


class Layout(NamedTuple):
    """All that a kernel is told of an array before it runs."""

    shape: Ints
    strides: Ints
    dtype: np.dtype

    @classmethod
    def of(cls, array: Any) -> Layout:
        return cls(array.shape, array.strides, array.dtype)

    @classmethod
    def dense(cls, shape: Sequence[int], dtype: np.dtype, order: Sequence[int] | None = None) -> Layout:
        """Packed with its axes in `order`, outermost first."""
        return cls(shape := tuple(shape), dense_strides(shape, dtype.itemsize, tuple(order) if order else None), dtype)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def spread(self, shape: Sequence[int]) -> Ints:
        """The strides after broadcasting to `shape`."""
        if any(n not in (1, full) for n, full in zip(self.shape[::-1], (*shape[::-1], -1), strict=False)):
            raise ValueError(f"shape {self.shape} does not broadcast to {tuple(shape)}")
        return spread(self.shape, self.strides, tuple(shape))

    def packed(self, dtype: np.dtype | None = None) -> Layout:
        """Without gaps, and with the axes in the same order."""
        return Layout.dense(self.shape, dtype or self.dtype, memory_order((self,), self.shape))


def is_half(dtype: np.dtype) -> bool:
    return dtype.itemsize == 2 and dtype.kind not in "iu"


def with_size(shape: Ints, axis: int, size: int) -> Ints:
    sizes = list(shape)
    sizes[axis] = size
    return tuple(sizes)


def common_shape(*shapes: Ints) -> Ints:
    """Of shapes that are known to broadcast."""
    columns = itertools.zip_longest(*[shape[::-1] for shape in shapes], fillvalue=1)
    return tuple([next((size for size in sizes if size != 1), 1) for sizes in columns])[::-1]


def row_shape(shape: Ints, axes: Ints) -> Ints:
    """With 1 along the axes, which count from the end."""
    return tuple([1 if axis in axes else size for axis, size in enumerate(shape, -len(shape))])


def with_row_axes(results: Sequence[Layout], shape: Ints, axes: Ints) -> list[Layout]:
    """A reduction's results as a launch gives them: it keeps the axes that it reduces."""
    return [x if x.ndim == len(shape) else Layout.dense(row_shape(shape, axes), x.dtype) for x in results]


@functools.lru_cache(maxsize=8192)
def dense_strides(shape: Ints, itemsize: int, order: Ints | None = None) -> Ints:
    strides = [0] * len(shape)
    for axis in reversed(order or range(len(shape))):
        strides[axis], itemsize = itemsize, itemsize * (shape[axis] or 1)
    return tuple(strides)


@functools.lru_cache(maxsize=16384)
def spread(shape: Ints, strides: Ints, space: Ints) -> Ints:
    """The strides after broadcasting to `space`: 0 wherever nothing moves."""
    return (0,) * (len(space) - len(shape)) + tuple(s if n > 1 else 0 for n, s in zip(shape, strides, strict=True))


def is_contiguous(data: Any) -> bool:
    dense = dense_strides(data.shape, data.dtype.itemsize)
    if data.strides == dense or 0 in data.shape:
        return True
    return all(size == 1 or a == b for size, a, b in zip(data.shape, data.strides, dense, strict=True))


@functools.lru_cache(maxsize=16384)
def is_dense(shape: Ints, strides: Ints, itemsize: int) -> bool:
    """Whether the elements fill one stretch of memory, once each, in any order of axes."""
    for stride, size in sorted(zip(strides, shape, strict=True)):
        if size > 1:
            if stride != itemsize:
                return False
            itemsize *= size
    return True


@functools.lru_cache(maxsize=8192)
def reach(shape: Ints, strides: Ints, itemsize: int) -> tuple[int, int]:
    """The bytes that an array touches, as a start and an end counted from its first element."""
    if 0 in shape:
        return 0, 0
    spans = [(n - 1) * stride for n, stride in zip(shape, strides, strict=True)]
    return sum(min(span, 0) for span in spans), sum(max(span, 0) for span in spans) + itemsize


def view_strides(data: Any, shape: Ints) -> Ints | None:
    """The strides that show `data` in another shape of the same size, or None if it takes a copy."""
    if is_contiguous(data):
        return dense_strides(shape, data.dtype.itemsize)
    runs: list[list[int]] = []  # Stretches of evenly spaced elements, as [count, stride], outermost first.
    for size, stride in zip(data.shape, data.strides, strict=True):
        if size != 1:
            if runs and runs[-1][1] == size * stride:
                runs[-1] = [runs[-1][0] * size, stride]
            else:
                runs.append([size, stride])
    strides, left, stride = [], 1, data.dtype.itemsize
    for size in reversed(shape):
        if left == 1 and size != 1:
            left, stride = runs.pop()
        if left % size:
            return None
        strides.append(stride)
        left, stride = left // size, stride * size
    return tuple(reversed(strides))


def memory_order(operands: Sequence[Layout], shape: Ints) -> Ints | None:
    """The order of a pointwise result's axes, outermost first, or None for the plain one.

    Of two axes, the first operand that moves along both says which is the outer. Axes of size 1 keep their places.
    """
    columns = [spread(x.shape, x.strides, shape) for x in operands]
    order = moving = [axis for axis, n in enumerate(shape) if n > 1]
    for axis in moving[-2::-1]:
        place = at = order.index(axis)
        for inner, other in enumerate(order[at + 1 :], at + 1):
            gap = next((abs(s[other]) - abs(s[axis]) for s in columns if 0 != s[other] != s[axis] != 0), 0)
            if gap < 0:
                break
            place = inner if gap else place
        order = [*order[:at], *order[at + 1 : place + 1], axis, *order[place + 1 :]]
    if order == moving:
        return None
    placed = iter(order)
    return tuple([next(placed) if n > 1 else axis for axis, n in enumerate(shape)])
