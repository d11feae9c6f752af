"""Weighted sums of picked elements. With its two transposes, each is the derivative of the others."""

from __future__ import annotations

from typing import Any

from tensor_workbench_kernels.layout import Layout

from .._base.errors import ShapeError
from .._core.layout import Ints
from .._core.primitive import Spec
from .._core.tensor import Tensor
from . import batching
from .linear import bilinear, declare


def _by_columns(x: Layout, *_: Any) -> Ints | None:
    """Packed columns stay so, and a kernel then takes many rows at once."""
    is_turned = min(x.shape[-2:]) > 1 and x.strides[-2] == x.dtype.itemsize
    return (*range(x.ndim - 2), x.ndim - 1, x.ndim - 2) if is_turned else None


def _work(out: Layout, x: Layout, *_: Any) -> int:
    return 16 * (out.size + x.size)


def _require_fit(x: Tensor, weights_shape: Ints, index: Tensor, count: int) -> None:
    if weights_shape != index._data.shape or (*x._data.shape[:-2], count) != (*weights_shape[:-2], weights_shape[-1]):
        raise ShapeError(f"weights {list(weights_shape)} and places {list(index.shape)} do not fit {list(x.shape)}")


@declare(batching.expanding, order=_by_columns, work=_work)
def mix(x: Tensor, weights: Tensor, index: Tensor) -> Spec:
    """For rows `[..., rows, size]` and `[..., terms, count]` of the others, the weighted sums of the picked elements.

    An index that is out of range picks a zero.
    """
    _require_fit(x, weights._data.shape, index, index._data.shape[-1])
    return (*x._data.shape[:-1], index._data.shape[-1]), x.dtype


@declare(batching.expanding, order=_by_columns, work=_work)
def unmix(y: Tensor, weights: Tensor, index: Tensor, size: int) -> Spec:
    """The transpose of `mix` in x."""
    _require_fit(y, weights._data.shape, index, y._data.shape[-1])
    return (*y._data.shape[:-1], size), y.dtype


@declare(batching.expanding, work=_work)
def weigh(y: Tensor, x: Tensor, index: Tensor) -> Spec:
    """The transpose of `mix` in the weights."""
    _require_fit(y, index._data.shape, index, y._data.shape[-1])
    if x._data.shape[:-1] != y._data.shape[:-1]:
        raise ShapeError(f"shapes {list(x.shape)} and {list(y.shape)} must match except on the last dim")
    return index._data.shape, x.dtype


bilinear(
    mix,
    x=lambda g, x_shape, weights, index: unmix(g, weights, index, x_shape[-1]),
    weights=lambda g, x, index: weigh(g, x, index),
)
bilinear(unmix, y=lambda g, weights, index: mix(g, weights, index), weights=lambda g, y, index: weigh(y, g, index))
bilinear(weigh, y=lambda g, x, index: mix(x, g, index), x=lambda g, y, x_shape, index: unmix(y, g, index, x_shape[-1]))
