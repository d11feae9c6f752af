"""Powers, products and measures of matrices."""

from __future__ import annotations

import itertools
import math
from typing import Any

from ... import _primitives as P
from ..._base import dtypes
from ..._base.errors import ArgumentError, ShapeError
from ..._core.layout import as_int
from ..._core.tensor import Axes, Axis, DType, Tensor, Tensors
from ..joining import cat
from ..norms import in_linalg, matrix_norm, vector_norm
from ..products import cross as any_cross
from ..promotion import rounded_once, widened
from ..views import atleast_1d, tensor_list
from .operands import square
from .solving import inv
from .spectral import svdvals


@in_linalg
@rounded_once
def matrix_power(A: Tensor, n: int) -> Tensor:
    """A multiplied by itself `n` times. A negative `n` takes powers of the inverse."""
    if A.ndim < 2 or A.shape[-1] != A.shape[-2]:
        raise ShapeError(f"expected square matrices, not shape {list(A.shape)}")
    if not as_int(n, "n"):
        return P.where(A.new_ones((), dtype=dtypes.bool), P.identity_like(A), A)  # Its gradient is zero, not absent.
    base = out = inv(A) if n < 0 else A.clone()
    for bit in bin(abs(n))[3:]:
        out = out @ out @ base if bit == "1" else out @ out
    return out


@in_linalg
@rounded_once
def matrix_exp(A: Tensor) -> Tensor:
    """The matrix exponential."""
    return P.matrix_exp(square(A))


def _product(chain: list[Tensor], best: dict[tuple[int, int], tuple[int, int]], i: int, j: int) -> Tensor:
    split = best[i, j][1]
    return widened(chain[i]) if split == i else _product(chain, best, i, split) @ _product(chain, best, split, j)


@in_linalg
def multi_dot(tensors: Tensors) -> Tensor:
    """The product of several matrices, in the cheapest order. The first and the last may be vectors."""
    chain = tensor_list(tensors)
    if len(chain) < 2 or any(x.ndim != 2 for x in chain[1:-1]) or {chain[0].ndim, chain[-1].ndim} - {1, 2}:
        raise ShapeError(f"expected two or more matrices, not shapes {[list(x.shape) for x in chain]}")
    sizes = [math.prod(chain[0].shape[:-1]), *[len(x) for x in chain[1:]], math.prod(chain[-1].shape[1:])]

    best: dict[tuple[int, int], tuple[int, int]] = {}  # The cost of `chain[i:j]`, and where its last product splits it.
    for i, j in sorted(itertools.combinations(range(len(sizes)), 2), key=lambda span: span[1] - span[0]):
        costs = ((best[i, k][0] + best[k, j][0] + sizes[i] * sizes[k] * sizes[j], k) for k in range(i + 1, j))
        best[i, j] = min(costs, default=(0, i))
    return _product(chain, best, 0, len(chain)).to(chain[0].dtype)


@in_linalg
def norm(A: Tensor, ord: Any = None, dim: Axes = None, keepdim: bool = False, *, dtype: DType | None = None) -> Tensor:
    """`vector_norm` over one dim and `matrix_norm` over two. With neither `ord` nor `dim`, the 2-norm of everything."""
    rank = A.ndim if dim is None else len(dim) if isinstance(dim, (tuple, list)) else 1
    if ord is None or (rank == 1 and not isinstance(ord, str)):
        return vector_norm(A, 2 if ord is None else ord, dim, keepdim, dtype=dtype)
    return matrix_norm(A, ord, tuple(range(A.ndim)) if dim is None else dim, keepdim, dtype=dtype)


@in_linalg
@rounded_once
def cond(A: Tensor, p: Any = None) -> Tensor:
    """The condition number in a matrix norm, by default the 2-norm."""
    if p in (None, 2, -2):
        sizes = svdvals(A)
        if not sizes.shape[-1]:
            return sizes.sum(-1)
        return sizes[..., -1] / sizes[..., 0] if p == -2 else sizes[..., 0] / sizes[..., -1]
    inverse = P.solve(square(A), P.identity_like(A), "general")
    return (matrix_norm(A, p) * matrix_norm(inverse.nan_to_num(0), p)).masked_fill(
        inverse.isnan().any((-2, -1)), math.inf
    )


@in_linalg
@rounded_once
def vecdot(x: Tensor, y: Tensor, *, dim: Axis = -1) -> Tensor:
    """The sum along `dim` of the conjugate of `x` times `y`."""
    product = x.conj() * y
    return product.sum(dim, dtype=product.dtype)


@in_linalg
def cross(input: Tensor, other: Tensor, *, dim: Axis = -1) -> Tensor:
    """The cross product along `dim`."""
    return any_cross(input, other, dim)


@in_linalg
def diagonal(A: Tensor, *, offset: int = 0, dim1: Axis = -2, dim2: Axis = -1) -> Tensor:
    """A view of each matrix's diagonal."""
    return A.diagonal(offset, dim1, dim2)


@in_linalg
def vander(x: Tensor, *, N: int | None = None) -> Tensor:
    """The first `N` powers of each element, from 0 up, along a new last axis."""
    x = atleast_1d(x)
    count = x.shape[-1] if N is None else as_int(N, "N")
    if count < 0:
        raise ArgumentError(f"N must not be negative, but is {N}")
    factors = [x.new_ones(*x.shape, 1), x.unsqueeze(-1).expand(*x.shape, max(count - 1, 0))]
    return cat(factors, -1)[..., :count].cumprod(-1)
