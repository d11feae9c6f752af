"""Shapes, axes and strides. Strides count bytes, as NumPy's do."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Sequence
from typing import Any, TypeGuard

import numpy as np

from tensor_workbench_kernels import sizes
from tensor_workbench_kernels.layout import Ints as Ints
from tensor_workbench_kernels.layout import dense_strides as dense_strides
from tensor_workbench_kernels.layout import is_contiguous as is_contiguous
from tensor_workbench_kernels.layout import view_strides as view_strides
from tensor_workbench_kernels.layout import with_size as with_size

from .._base import dtypes
from .._base.errors import ArgumentError, ArgumentTypeError, IndexingError, OutOfMemoryError, ShapeError, type_name

_LARGEST = 1 << 46  # Elements. No machine holds more, and sizes beyond it overflow inside kernels.


class Size(tuple[int, ...]):
    """A tensor's shape."""

    __slots__ = ()

    def numel(self) -> int:
        return math.prod(self)

    def __getitem__(self, index: Any) -> Any:
        item = tuple.__getitem__(self, index)
        return Size(item) if type(index) is slice else item

    def __add__(self, other: Any) -> Size:
        return Size((*self, *other)) if isinstance(other, tuple) else NotImplemented

    def __repr__(self) -> str:
        return f"{dtypes.library}.Size({list(self)})"


class MetaArray:
    """An array's layout without its data. It answers the attributes that NumPy's arrays do."""

    __slots__ = ("__weakref__", "dtype", "ndim", "offset", "shape", "strides")

    def __init__(self, shape: Ints, dtype: np.dtype, strides: Ints | None = None, offset: int = 0) -> None:
        self.shape, self.dtype, self.offset, self.ndim = shape, dtype, offset, len(shape)
        self.strides = dense_strides(shape, dtype.itemsize) if strides is None else strides

    @property
    def size(self) -> int:
        return math.prod(self.shape)


def require_possible(shape: Ints) -> int:
    size = math.prod(shape)
    if size > _LARGEST or (not size and math.prod(filter(None, shape)) > _LARGEST):
        raise OutOfMemoryError(f"a tensor of shape {list(shape)} is too large for any memory; check the sizes")
    return size


def is_apart(space: Ints, strides: Ints) -> bool:
    """Whether no two points have one address, as those of overlapping windows do."""
    reach = 0
    for stride, size in sorted((abs(stride), size) for stride, size in zip(strides, space, strict=True) if size > 1):
        if stride <= reach:
            return False
        reach += stride * (size - 1)
    return True


def has_repeats(data: Any) -> bool:
    """Whether several elements share one address, as after `expand`."""
    strides = data.strides
    return 0 in strides and data.size > 0 and any(n > 1 and not s for n, s in zip(data.shape, strides, strict=True))


@functools.lru_cache(maxsize=4096)
def broadcast(*shapes: Ints) -> Ints:
    result = [1] * max(map(len, shapes), default=0)
    for shape in shapes:
        for axis in range(-len(shape), 0):
            if result[axis] == 1:
                result[axis] = shape[axis]
            elif shape[axis] not in (1, result[axis]):
                listed = " and ".join(str(list(s)) for s in shapes if s)
                raise ShapeError(
                    f"shapes {listed} do not broadcast: on axis {axis}, sizes {result[axis]} and {shape[axis]} "
                    "must match or one of them must be 1"
                )
    return tuple(result)


def as_int(value: Any, what: str) -> Any:
    try:
        return value if type(value) is sizes.Size else operator.index(value)
    except TypeError:
        raise ArgumentTypeError(f"{what} must be an integer, not {type_name(value)}") from None


def is_int(value: Any) -> TypeGuard[int]:
    """Whether it is a plain `int`, or the unknown that stands for one while a plan is made."""
    return value.__class__ is int


def axis_of(dim: Any, ndim: int) -> int:
    """An axis counted from the end, as primitives take it: that stays right when batch axes are put in front."""
    if type(dim) is not int:
        dim = as_int(dim, "dim")
    rank = ndim or 1
    if not -rank <= dim < rank:
        raise IndexingError(f"dim {dim} is out of range for {ndim} dimensions; use {-rank} to {rank - 1}")
    return dim - rank if dim >= 0 else dim


def each_axis(dims: Any, ndim: int) -> Ints:
    axes = tuple([axis_of(dim, ndim) for dim in dims]) if isinstance(dims, (tuple, list)) else (axis_of(dims, ndim),)
    if len(set(axes)) != len(axes):
        raise ArgumentError(f"dims {list(dims)} name an axis more than once")
    return axes


_ALL_AXES = [tuple(range(-ndim, 0)) for ndim in range(8)]


def axes_of(dims: Any, ndim: int) -> Ints:
    """The sorted axes of a reduction. None, or none at all, means every axis."""
    if dims is None and ndim < len(_ALL_AXES):
        return _ALL_AXES[ndim]
    axes = () if dims is None else each_axis(dims, ndim)
    return tuple(sorted(axes)) if axes and ndim else tuple(range(-ndim, 0))


def unpack(values: Sequence[Any]) -> Sequence[Any]:
    """Accept both `f(2, 3)` and `f((2, 3))`."""
    return values[0] if len(values) == 1 and isinstance(values[0], (tuple, list)) else values


def as_ints(values: Sequence[Any], what: str = "a size") -> Ints:
    return tuple([n if type(n) is int else as_int(n, what) for n in unpack(values)])


def as_shape(values: Any) -> Ints:
    shape = as_ints(values if isinstance(values, (tuple, list)) else (values,))
    if any(n < 0 for n in shape):
        raise ShapeError(f"shape {list(shape)} has a negative size")
    return shape
