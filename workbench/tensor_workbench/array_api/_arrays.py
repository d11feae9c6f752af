"""Making arrays and rearranging them."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from .. import _ops as ops
from .. import linalg
from .._base import dtypes
from .._base.errors import ArgumentError, ShapeError
from .._core.layout import as_shape, each_axis
from .._core.tensor import DType, Number, Tensor
from .._storage import UntypedStorage

Shape = int | Sequence[int]


def asarray(
    obj: Any,
    /,
    *,
    dtype: DType | None = None,
    device: Any = None,
    copy: bool | None = None,
    requires_grad: bool | None = None,
) -> Tensor:
    """`obj` as a tensor. It is copied always, never, or (with None) only if it must be."""
    if isinstance(obj, UntypedStorage):
        obj = obj._values.detach() if dtype is None else obj._values.view(dtype)
    if not isinstance(obj, (Tensor, np.ndarray, np.generic)):
        with contextlib.suppress(TypeError):  # Most objects are not buffers.
            obj = np.asarray(memoryview(obj))
    out = ops.as_tensor(obj, dtype, device)
    shared = out is obj or (isinstance(obj, np.ndarray) and out.is_cpu and out.data_ptr() == obj.ctypes.data)
    if copy is False and not shared:
        raise ArgumentError("this conversion needs a copy; pass copy=None")
    out = out.clone() if copy and shared else out
    return out if requires_grad in (None, out.requires_grad) else out.detach().requires_grad_(requires_grad)


def from_dlpack(x: Any, /, *, device: Any = None, copy: bool | None = None) -> Tensor:
    """A tensor from any CPU array that speaks DLPack."""
    return asarray(np.from_dlpack(x), device=device, copy=copy)


def arange(
    start: Number, /, stop: Number | None = None, step: Number = 1, *, dtype: DType | None = None, device: Any = None
) -> Tensor:
    """The values from `start` up to but not including `stop`."""
    first, last = (0, start) if stop is None else (start, stop)
    away = (last - first) * step < 0  # type: ignore[operator]
    return ops.arange(first, first + 0 * last if away else last, step, dtype=dtype, device=device)


def linspace(
    start: Number, stop: Number, /, num: int, *, dtype: DType | None = None, device: Any = None, endpoint: bool = True
) -> Tensor:
    """`num` evenly spaced values from `start` to `stop`, which is left out unless `endpoint`."""
    return ops.linspace(start, stop, num + (not endpoint), dtype=dtype, device=device)[:num]


def eye(
    n_rows: int, n_cols: int | None = None, /, *, k: int = 0, dtype: DType | None = None, device: Any = None
) -> Tensor:
    """A matrix with ones on its `k`th diagonal."""
    return ops.ones(n_rows, n_rows if n_cols is None else n_cols, dtype=dtype, device=device).tril(k).triu(k)


def full(shape: Shape, fill_value: Number, *, dtype: DType | None = None, device: Any = None) -> Tensor:
    """An array of one value."""
    return ops.full(shape, fill_value, dtype=dtype, device=device)


def _constant(operator: Any) -> Any:
    def function(shape: Shape, *, dtype: DType | None = None, device: Any = None) -> Tensor:
        return operator(shape, dtype=dtype, device=device)

    function.__name__, function.__qualname__, function.__doc__ = operator.__name__, operator.__name__, operator.__doc__
    return function


zeros, ones, empty = map(_constant, (ops.zeros, ops.ones, ops.empty))


def meshgrid(*arrays: Tensor, indexing: str = "xy") -> tuple[Tensor, ...]:
    """A grid of coordinates for each vector."""
    return ops.meshgrid(arrays, indexing=indexing) if arrays else ()


def tril(x: Tensor, /, *, k: int = 0) -> Tensor:
    """Zero what lies above the `k`th diagonal."""
    return x.tril(k)


def triu(x: Tensor, /, *, k: int = 0) -> Tensor:
    """Zero what lies below the `k`th diagonal."""
    return x.triu(k)


def broadcast_to(x: Tensor, /, shape: Shape) -> Tensor:
    """A view that repeats axes of size 1."""
    return x.expand(as_shape(shape))


def concat(arrays: Sequence[Tensor], /, *, axis: int | None = 0) -> Tensor:
    """Join arrays along an axis that they have, or flattened."""
    return ops.cat([x.flatten() for x in arrays] if axis is None else arrays, axis or 0)


def stack(arrays: Sequence[Tensor], /, *, axis: int = 0) -> Tensor:
    """Join arrays of one shape along a new axis."""
    return ops.stack(arrays, axis)


def unstack(x: Tensor, /, *, axis: int = 0) -> tuple[Tensor, ...]:
    """A view of each position along `axis`."""
    return x.unbind(axis)


def expand_dims(x: Tensor, /, axis: Shape = 0) -> Tensor:
    """A view with new axes of size 1 at these places in the result."""
    rank = x.ndim + (len(axis) if isinstance(axis, (tuple, list)) else 1)
    new = each_axis(axis, rank)
    return x[tuple(None if i in new else slice(None) for i in range(-rank, 0))]


def squeeze(x: Tensor, /, axis: Shape) -> Tensor:
    """A view without these axes, which must have size 1."""
    if any(x.shape[i] != 1 for i in each_axis(axis, x.ndim)):
        raise ShapeError(f"only axes of size 1 can be removed, not axis {axis} of shape {list(x.shape)}")
    return x.squeeze(axis)


def flip(x: Tensor, /, *, axis: Shape | None = None) -> Tensor:
    """Reverse these axes, or all."""
    return x.flip(tuple(range(x.ndim)) if axis is None else axis)


def permute_dims(x: Tensor, /, axes: Sequence[int]) -> Tensor:
    """A view with the axes in the given order."""
    return x.permute(axes)


def matrix_transpose(x: Tensor, /) -> Tensor:
    """A view with the last two axes swapped."""
    return x.transpose(-2, -1)


def repeat(x: Tensor, repeats: int | Tensor, /, *, axis: int | None = None) -> Tensor:
    """Repeat each slice along `axis`, or each element, where it stands."""
    return x.repeat_interleave(repeats, axis)


def reshape(x: Tensor, /, shape: Shape, *, copy: bool | None = None) -> Tensor:
    """The same elements in another shape. They are copied always, never, or (with None) only if they must be."""
    return x.view(shape) if copy is False else (x.clone() if copy else x).reshape(shape)


def roll(x: Tensor, /, shift: Shape, *, axis: Shape | None = None) -> Tensor:
    """Shift along axes, or in the flattened array. What leaves one end enters at the other."""
    if isinstance(axis, (tuple, list)):
        return x.roll([shift] * len(axis) if isinstance(shift, int) else shift, axis) if axis else x.clone()
    return x.roll(shift, axis)


def take(x: Tensor, indices: Tensor, /, *, axis: int | None = None) -> Tensor:
    """The slices along `axis` at these positions."""
    if axis is None and x.ndim != 1:
        raise ArgumentError(f"give an axis for shape {list(x.shape)}")
    (place,) = each_axis(axis or 0, x.ndim)
    return x[(..., indices.to(dtypes.int64), *[slice(None)] * (-1 - place))]


def take_along_axis(x: Tensor, indices: Tensor, /, *, axis: int = -1) -> Tensor:
    """The elements at these positions along `axis`."""
    return x.take_along_dim(indices, axis)


def tensordot(x1: Tensor, x2: Tensor, /, *, axes: Any = 2) -> Tensor:
    """Sum products over the last `axes` axes of `x1` and the first of `x2`, or over two lists of axes."""
    return ops.tensordot(x1, x2, axes)


def vecdot(x1: Tensor, x2: Tensor, /, *, axis: int = -1) -> Tensor:
    """The sum along `axis` of the conjugate of `x1` times `x2`."""
    if x1.size(axis) != x2.size(axis):
        raise ShapeError(f"shapes {list(x1.shape)} and {list(x2.shape)} must have one size on axis {axis}")
    return linalg.vecdot(x1, x2, dim=axis)
