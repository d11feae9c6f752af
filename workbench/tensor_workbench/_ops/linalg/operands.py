"""What the functions of matrices require of their operands."""

from __future__ import annotations

from ..._base import dtypes
from ..._base.errors import DTypeError, ShapeError
from ..._core.tensor import Tensor


def matrices(a: Tensor) -> Tensor:
    if a.ndim < 2:
        raise ShapeError(f"expected a matrix or a batch of them, not shape {list(a.shape)}")
    if a.dtype._category < dtypes.FLOATING or a.itemsize < 4:
        raise DTypeError(f"expected float32, float64 or complex matrices, not {a.dtype}; convert with .float()")
    return a


def square(a: Tensor) -> Tensor:
    if matrices(a).shape[-1] != a.shape[-2]:
        raise ShapeError(f"expected square matrices, not shape {list(a.shape)}")
    return a


def holds_vectors(a: Tensor, b: Tensor) -> bool:
    return b.ndim == 1 or b.shape == a.shape[:-1]
