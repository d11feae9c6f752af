"""Helpers for writing a distribution."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from .. import _ops as ops
from .._autograd.modes import enable_grad
from .._base import dtypes
from .._base.errors import ArgumentError, ShapeError
from .._core.tensor import Tensor

__all__ = [
    "broadcast_all", "clamp_probs", "lazy_property", "logits_to_probs", "probs_to_logits", "tril_matrix_to_vec",
    "vec_to_tril_matrix",
]  # fmt: skip
__dir__ = __all__.copy

euler_constant = 0.5772156649015329


def broadcast_all(*values: Any) -> tuple[Tensor, ...]:
    """Tensors and numbers as tensors of one shape. A number takes the dtype of the first floating-point tensor."""
    tensors = [x for x in values if isinstance(x, Tensor)]
    if len(tensors) < len(values):
        if not all(isinstance(x, Tensor) or (hasattr(x, "real") and not getattr(x, "shape", ())) for x in values):
            raise ArgumentError("a distribution's parameters must be tensors or numbers; convert them with wb.tensor")
        dtype = next((x.dtype for x in tensors if x.is_floating_point()), dtypes.default)
        device = tensors[0].device if tensors else None
        tensors = [x if isinstance(x, Tensor) else ops.full((), x, dtype=dtype, device=device) for x in values]
    return tuple(ops.broadcast_tensors(tensors) if len({x.shape for x in tensors}) > 1 else tensors)


def clamp_probs(probs: Tensor) -> Tensor:
    """Probabilities kept just inside 0 and 1."""
    eps = dtypes.finfo(probs.dtype).eps
    return probs.clamp(eps, 1 - eps)


def logits_to_probs(logits: Tensor, is_binary: bool = False) -> Tensor:
    return logits.sigmoid() if is_binary else logits.softmax(-1)


def probs_to_logits(probs: Tensor, is_binary: bool = False) -> Tensor:
    inside = clamp_probs(probs)
    return inside.log() - (-inside).log1p() if is_binary else inside.log()


class lazy_property:
    """An attribute that is computed at its first use, with its history even under `no_grad`."""

    def __init__(self, wrapped: Callable[[Any], Any]) -> None:
        self.wrapped, self.__doc__ = wrapped, wrapped.__doc__

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        if instance is None:
            return self
        with enable_grad():
            value = vars(instance)[self.wrapped.__name__] = self.wrapped(instance)
        return value


def _lower(side: int, diag: int, like: Tensor) -> tuple[Tensor, Tensor]:
    rows, columns = ops.tril_indices(side, side, diag, device=like.device)
    return rows, columns


def tril_matrix_to_vec(mat: Tensor, diag: int = 0) -> Tensor:
    """The entries on and below a diagonal, row after row."""
    return mat[(..., *_lower(mat.shape[-1], diag, mat))]


def _side_of(count: int, diag: int) -> int:
    """The side of the matrix that has this many entries on and below a diagonal."""
    side, found = max(-diag, 0), 0
    while found < count:
        side += 1
        found = sum(max(0, min(side, row + diag + 1)) for row in range(side))
    if found != count:
        raise ShapeError(f"{count} entries do not fill the lower triangle of any square matrix")
    return side


def vec_to_tril_matrix(vec: Tensor, diag: int = 0) -> Tensor:
    """The inverse of `tril_matrix_to_vec`, with zeros above the diagonal."""
    side = _side_of(vec.shape[-1], diag)
    rows, columns = _lower(side, diag, vec)
    return (
        vec.new_zeros(*vec.shape[:-1], side * side)
        .index_copy(-1, rows * side + columns, vec)
        .unflatten(-1, (side, side))
    )


def _sum_rightmost(value: Tensor, dim: int) -> Tensor:
    return value.sum(tuple(range(-dim, 0))) if dim else value


def _standard_normal(shape: Any, dtype: Any, device: Any) -> Tensor:
    return ops.randn(shape, dtype=dtype, device=device)
