"""Diagonals and triangles."""

from __future__ import annotations

from typing import Any

import numpy as np

from .. import _primitives as P
from .._base import dtypes
from .._base.errors import ShapeError
from .._core.layout import as_int, as_shape, dense_strides, each_axis
from .._core.tensor import Axis, DType, Operand, Tensor, Tensors
from .creation import finished, ones, tensor
from .joining import cat
from .promotion import cast
from .registry import function, method, operator, updating
from .views import atleast_1d, atleast_2d, movedim, put_view, tensor_list


@operator
def diagonal(input: Tensor, offset: int = 0, dim1: Axis = 0, dim2: Axis = 1) -> Tensor:
    """A view of the diagonal of two axes, which becomes the last axis."""
    corner = ((max(-offset, 0), None, 1), (max(offset, 0), None, 1))
    matrices = movedim(input, (dim1, dim2), (-2, -1))
    return P.diagonal(P.subview(matrices, corner) if offset else matrices)


@operator
def diagonal_scatter(input: Tensor, src: Tensor, offset: int = 0, dim1: Axis = 0, dim2: Axis = 1) -> Tensor:
    """A copy in which `diagonal(offset, dim1, dim2)` holds `src`."""
    shape, axes = diagonal(input, offset, dim1, dim2)._data.shape, each_axis((dim1, dim2), input.ndim)
    steps = dense_strides(input._data.shape, 1)
    strides = (*[step for axis, step in enumerate(steps, -input.ndim) if axis not in axes], sum(steps[i] for i in axes))
    start = offset * steps[axes[1]] if offset > 0 else -offset * steps[axes[0]]
    return put_view(P.restrided, input.flatten(), cast(src, input.dtype), shape, strides, start).view(input.shape)


@method
def fill_diagonal_(input: Tensor, fill_value: Operand, wrap: bool = False) -> Tensor:
    """Set the elements whose indices are all equal. With `wrap`, a tall matrix's diagonal starts again after a gap."""
    if input.ndim < 2 or (input.ndim > 2 and len(set(input.shape)) > 1):
        raise ShapeError(f"expected a matrix, or more dims of one size, not shape {list(input.shape)}")
    for top in range(0, len(input) if wrap else 1, input.shape[1] + 1):
        diagonal = input[top:].diagonal()
        while diagonal.ndim > 1:
            diagonal = diagonal.diagonal()
        diagonal.fill_(fill_value)
    return input


@operator
def diag_embed(input: Tensor, offset: int = 0, dim1: Axis = -2, dim2: Axis = -1) -> Tensor:
    """Matrices, in `dim1` and `dim2`, that have the last axis on a diagonal and zeros elsewhere."""
    x = atleast_1d(input)
    size = x.shape[-1] + abs(offset)
    matrices = x.new_zeros(()).expand(*x.shape[:-1], size, size).diagonal_scatter(x, offset, -2, -1)
    return matrices.movedim((-2, -1), (dim1, dim2))


@operator
def diag(input: Tensor, diagonal: int = 0) -> Tensor:
    """A diagonal of a matrix, or the matrix that has a vector on that diagonal."""
    if input.ndim not in (1, 2):
        raise ShapeError(f"expected a vector or a matrix, not shape {list(input.shape)}; use diagonal or diag_embed")
    return diag_embed(input, diagonal) if input.ndim == 1 else P.compact(input.diagonal(diagonal))


@operator
def diagflat(input: Tensor, offset: int = 0) -> Tensor:
    """The matrix that has all the elements on a diagonal."""
    return diag_embed(input.flatten(), offset)


@function
def block_diag(*tensors: Tensors) -> Tensor:
    """The matrices along the diagonal of one, with zeros elsewhere."""
    if not tensors:
        return ones(1, 0)
    blocks, rows, left = atleast_2d(tensor_list(tensors)), [], 0
    if any(x.ndim > 2 for x in blocks):
        raise ShapeError(f"expected matrices, not shapes {[list(x.shape) for x in blocks]}")
    width = sum(x.shape[1] for x in blocks)
    for x in blocks:
        rows.append(x.new_zeros(()).expand(x.shape[0], width).slice_scatter(x, 1, left, left + x.shape[1]))
        left += x.shape[1]
    return cat(rows)


def _above(x: Tensor, diagonal: int) -> Tensor:
    if x.ndim < 2:
        raise ShapeError(f"expected a matrix or a batch of them, not shape {list(x.shape)}")
    rows, columns = x._data.shape[-2:]
    return P.iota((columns,), x.device) > P.iota((rows, 1), x.device) + max(-rows, min(diagonal, columns))


@updating
def tril(input: Tensor, diagonal: int = 0) -> Tensor:
    """Zero what lies above the given diagonal."""
    return input.masked_fill(_above(input, as_int(diagonal, "diagonal")), 0)


@updating
def triu(input: Tensor, diagonal: int = 0) -> Tensor:
    """Zero what lies below the given diagonal."""
    return input.masked_fill(~_above(input, as_int(diagonal, "diagonal") - 1), 0)


def _triangle(name: str, word: str) -> Any:
    def indices(
        row: int, col: int, offset: int = 0, *, dtype: DType | None = None, device: Any = None, layout: Any = None
    ) -> Tensor:
        row, col = as_shape((row, col))
        edges = np.clip(np.arange(row) + as_int(offset, "offset") + (name == "tril"), 0, col)
        counts, ends = (edges, edges) if name == "tril" else (col - edges, col)
        rows, columns = np.repeat([np.arange(row), ends - counts.cumsum()], counts, 1)
        pairs = np.stack([rows, columns + np.arange(len(rows))])
        return finished(tensor(pairs, dtype=dtypes.resolve(dtype, dtypes.int64), device=device), False, layout)

    indices.__name__ = indices.__qualname__ = f"{name}_indices"
    indices.__doc__ = f"The rows, then the columns, of the {word} triangle of a matrix."
    return function(indices)


tril_indices, triu_indices = _triangle("tril", "lower"), _triangle("triu", "upper")
