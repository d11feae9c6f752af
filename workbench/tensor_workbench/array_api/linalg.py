"""The standard's linear algebra extension."""

from __future__ import annotations

from typing import Any

from .. import linalg as _linalg
from .._core.tensor import DType, Tensor
from ..linalg import (
    cholesky,
    det,
    diagonal,
    eig,
    eigh,
    eigvals,
    eigvalsh,
    inv,
    matrix_power,
    matrix_rank,
    pinv,
    qr,
    slogdet,
    svd,
    svdvals,
)
from . import _elementwise, _statistics, _types
from ._arrays import matrix_transpose, tensordot, vecdot

__all__ = [
    "cholesky",
    "cross",
    "det",
    "diagonal",
    "eig",
    "eigh",
    "eigvals",
    "eigvalsh",
    "inv",
    "matmul",
    "matrix_norm",
    "matrix_power",
    "matrix_rank",
    "matrix_transpose",
    "outer",
    "pinv",
    "qr",
    "slogdet",
    "solve",
    "svd",
    "svdvals",
    "tensordot",
    "trace",
    "vecdot",
    "vector_norm",
]
__dir__ = __all__.copy

matmul = _elementwise.FUNCTIONS["matmul"]


def cross(x1: Tensor, x2: Tensor, /, *, axis: int = -1) -> Tensor:
    """The cross product along `axis`."""
    rank = max(x1.ndim, x2.ndim)
    return _linalg.cross(x1[(None,) * (rank - x1.ndim)], x2[(None,) * (rank - x2.ndim)], dim=axis)


def outer(x1: Tensor, x2: Tensor, /) -> Tensor:
    """The outer product of two vectors."""
    return x1.outer(x2)


def solve(x1: Tensor, x2: Tensor, /) -> Tensor:
    """The X for which `x1 @ X = x2`. Only a one-dimensional `x2` is a vector."""
    a, b = _types.promoted(x1, x2)
    return _linalg.solve(a, b[None] if 1 < b.ndim == a.ndim - 1 else b)


def trace(x: Tensor, /, *, offset: int = 0, dtype: DType | None = None) -> Tensor:
    """The sum of a diagonal of each matrix."""
    return _statistics.sum(diagonal(x, offset=offset), axis=-1, dtype=dtype)


def matrix_norm(x: Tensor, /, *, keepdims: bool = False, ord: Any = "fro") -> Tensor:
    """The norm of each matrix."""
    return _linalg.matrix_norm(x, ord, keepdim=keepdims)


def vector_norm(x: Tensor, /, *, axis: Any = None, keepdims: bool = False, ord: float = 2) -> Tensor:
    """The `ord`-norm over `axis`, or over everything."""
    return _statistics.reduced(_linalg.vector_norm, x, axis, keepdims, ord=ord)
