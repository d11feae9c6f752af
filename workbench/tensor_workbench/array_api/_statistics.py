"""Reductions, searching, sorting and sets."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from .. import _ops as ops
from .._base import dtypes
from .._base.errors import ArgumentError
from .._core.layout import with_size
from .._core.tensor import DType, Operand, Tensor
from ._types import isdtype, promoted

Axes = int | tuple[int, ...] | None


def reduced(operator: Callable[..., Tensor], x: Tensor, axis: Axes, keepdims: bool, **options: Any) -> Tensor:
    """To the standard an empty tuple means no axis, and to PyTorch every axis."""
    if axis == ():
        x, axis, keepdims = x[None], 0, False
    return operator(x, dim=axis, keepdim=keepdims, **options)


def total_dtype(x: Tensor, dtype: DType | None) -> DType | None:
    return dtypes.uint64 if dtype is None and isdtype(x.dtype, "unsigned integer") else dtype


def _named(name: str, operator: Any, function: Any) -> Any:
    function.__name__, function.__qualname__, function.__doc__ = name, name, operator.__doc__.replace("dim", "axis")
    return function


def _plain(name: str, operator: Any, prepare: Callable[[Tensor], Tensor] = lambda x: x) -> Any:
    def function(x: Tensor, /, *, axis: Axes = None, keepdims: bool = False) -> Tensor:
        return reduced(operator, prepare(x), axis, keepdims)

    return _named(name, operator, function)


def _total(operator: Any) -> Any:
    def function(x: Tensor, /, *, axis: Axes = None, dtype: DType | None = None, keepdims: bool = False) -> Tensor:
        return reduced(operator, x, axis, keepdims, dtype=total_dtype(x, dtype))

    return _named(operator.__name__, operator, function)


def _spread(operator: Any) -> Any:
    def function(x: Tensor, /, *, axis: Axes = None, correction: float = 0.0, keepdims: bool = False) -> Tensor:
        return reduced(operator, x, axis, keepdims, correction=correction)

    function.__name__ = function.__qualname__ = operator.__name__
    function.__doc__ = f"`wb.{operator.__name__}`, with no correction by default."
    return function


def _running(name: str, operator: Any, initial: int) -> Any:
    def function(
        x: Tensor, /, *, axis: int | None = None, dtype: DType | None = None, include_initial: bool = False
    ) -> Tensor:
        if axis is None and x.ndim > 1:
            raise ArgumentError(f"give an axis for shape {list(x.shape)}")
        out = operator(x, axis or 0, dtype=total_dtype(x, dtype))
        return (
            ops.cat([out.new_full(with_size(x.shape, axis or 0, 1), initial), out], axis or 0)
            if include_initial
            else out
        )

    return _named(name, operator, function)


max, min, mean = _plain("max", ops.amax), _plain("min", ops.amin), _plain("mean", ops.mean)
argmax, argmin = _plain("argmax", ops.argmax), _plain("argmin", ops.argmin)
all, any = _plain("all", ops.all, Tensor.bool), _plain("any", ops.any, Tensor.bool)
sum, prod, std, var = _total(ops.sum), _total(ops.prod), _spread(ops.std), _spread(ops.var)
cumulative_sum, cumulative_prod = _running("cumulative_sum", ops.cumsum, 0), _running("cumulative_prod", ops.cumprod, 1)


def count_nonzero(x: Tensor, /, *, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """How many elements are not zero."""
    return reduced(ops.sum, x.bool(), axis, keepdims)


def diff(
    x: Tensor, /, *, axis: int = -1, n: int = 1, prepend: Tensor | None = None, append: Tensor | None = None
) -> Tensor:
    """The differences between neighbours along `axis`, taken `n` times."""
    return x.diff(n, axis, prepend, append)


def nonzero(x: Tensor, /) -> tuple[Tensor, ...]:
    """For each axis, the indices of the nonzero elements."""
    if not x.ndim:
        raise ArgumentError("a 0-d array has no indices")
    return x.nonzero(as_tuple=True)


def searchsorted(x1: Tensor, x2: Operand, /, *, side: str = "left", sorter: Tensor | None = None) -> Tensor:
    """Where each value of `x2` would go in the sorted vector `x1`."""
    return ops.searchsorted(*promoted(x1, x2), side=side, sorter=sorter)


def isin(x1: Operand, x2: Operand, /, *, invert: bool = False) -> Tensor:
    """Whether each element of `x1` is in `x2`."""
    return ops.isin(*promoted(x1, x2), invert=invert)


def argsort(x: Tensor, /, *, axis: int = -1, descending: bool = False, stable: bool = True) -> Tensor:
    """The indices that sort along `axis`."""
    return x.argsort(axis, descending, stable)


def sort(x: Tensor, /, *, axis: int = -1, descending: bool = False, stable: bool = True) -> Tensor:
    """The sorted values along `axis`."""
    return x.sort(axis, descending, stable).values


class UniqueAll(NamedTuple):
    values: Tensor
    indices: Tensor
    inverse_indices: Tensor
    counts: Tensor


class UniqueCounts(NamedTuple):
    values: Tensor
    counts: Tensor


class UniqueInverse(NamedTuple):
    values: Tensor
    inverse_indices: Tensor


def unique_all(x: Tensor, /) -> UniqueAll:
    """The distinct elements, where each first is, each element's number among them, and their counts."""
    values, inverse, counts = x.unique(True, True, True)
    return UniqueAll(values, inverse.flatten().argsort(stable=True)[counts.cumsum(0) - counts], inverse, counts)


def unique_counts(x: Tensor, /) -> UniqueCounts:
    """The distinct elements and their counts."""
    return UniqueCounts(*x.unique(return_counts=True))


def unique_inverse(x: Tensor, /) -> UniqueInverse:
    """The distinct elements, and each element's number among them."""
    return UniqueInverse(*x.unique(return_inverse=True))


def unique_values(x: Tensor, /) -> Tensor:
    """The distinct elements."""
    return x.unique()
