"""The parts of `wb.linalg` that are also plain functions and methods, some with older conventions."""

from __future__ import annotations

from typing import Any, NamedTuple

from .. import _primitives as P
from .._base.errors import ShapeError
from .._core.layout import unpack
from .._core.tensor import Axes, Tensor, Tensors
from . import linalg
from .linalg import pca_lowrank, svd_lowrank  # noqa: F401
from .norms import norm
from .registry import function, operator


class USV(NamedTuple):
    U: Tensor
    S: Tensor
    V: Tensor


@operator
def inverse(input: Tensor) -> Tensor:
    """`linalg.inv`."""
    return linalg.inv(input)


@operator
def pinverse(input: Tensor, rcond: float = 1e-15) -> Tensor:
    """`linalg.pinv`."""
    return linalg.pinv(input, rcond)


@operator
def det(input: Tensor) -> Tensor:
    """`linalg.det`."""
    return linalg.det(input)


@operator
def slogdet(input: Tensor) -> linalg.SignLog:
    """`linalg.slogdet`."""
    return linalg.slogdet(input)


@operator
def logdet(input: Tensor) -> Tensor:
    """The logarithm of the determinant."""
    sign, size = linalg.slogdet(input)
    return size + (sign if sign.is_complex() else sign.detach()).log()


@operator
def matrix_power(input: Tensor, n: int) -> Tensor:
    """`linalg.matrix_power`."""
    return linalg.matrix_power(input, n)


@operator
def matrix_exp(input: Tensor) -> Tensor:
    """`linalg.matrix_exp`."""
    return linalg.matrix_exp(input)


class Reflectors(NamedTuple):
    a: Tensor
    tau: Tensor


class Solution(NamedTuple):
    solution: Tensor
    cloned_coefficient: Tensor


@operator
def svd(input: Tensor, some: bool = True, compute_uv: bool = True) -> USV:
    """`linalg.svd`, but thin by default, and with V in place of its adjoint. Without `compute_uv`, both are zeros."""
    if not compute_uv:
        u, v = (input.new_zeros(*input.shape[:-2], n, n) for n in linalg.matrices(input).shape[-2:])
        return USV(u, linalg.svdvals(input), v)
    u, s, vh = linalg.svd(input, not some)
    return USV(u, s, vh.mH)


@operator
def qr(input: Tensor, some: bool = True) -> linalg.QR:
    """`linalg.qr`."""
    return linalg.qr(input, "reduced" if some else "complete")


@operator
def geqrf(input: Tensor) -> Reflectors:
    """The QR factorisation as LAPACK packs it: R, the reflectors of Q below its diagonal, and their scales."""
    return Reflectors(*map(P.compact, P.unpack_row(P.geqrf(linalg.matrices(input)))))


@operator
def orgqr(input: Tensor, input2: Tensor) -> Tensor:
    """`linalg.householder_product`."""
    return linalg.householder_product(input, input2)


@operator
def ormqr(input: Tensor, input2: Tensor, input3: Tensor, left: bool = True, transpose: bool = False) -> Tensor:
    """The Q of `geqrf`, or its adjoint, times `input3`, or the other way round."""
    if left:
        return linalg.reflected(input, input2, input3, transpose)
    return linalg.reflected(input, input2, input3.mH, not transpose).mH.resolve_conj()


@operator
def lu(A: Tensor, pivot: bool = True, get_infos: bool = False) -> tuple[Tensor, ...]:
    """`linalg.lu_factor`, or with `get_infos` its `_ex` form."""
    return tuple(linalg.lu_factor_ex(A, pivot=pivot, check_errors=not get_infos))[: 2 + get_infos]


@operator
def lu_solve(input: Tensor, LU_data: Tensor, LU_pivots: Tensor) -> Tensor:
    """`linalg.lu_solve`."""
    return linalg.lu_solve(LU_data, LU_pivots, input)


@function
def lu_unpack(LU_data: Tensor, LU_pivots: Tensor, unpack_data: bool = True, unpack_pivots: bool = True) -> linalg.PLU:
    """P, L and U from what `linalg.lu_factor` gave. Those that are not asked for are empty."""
    if LU_data.ndim < 2:
        raise ShapeError(f"expected a matrix or a batch of them, not shape {list(LU_data.shape)}")
    triangles = P.triangles(LU_data) if unpack_data else (LU_data.new_empty(0), LU_data.new_empty(0))
    order = linalg.permutation_matrix(LU_data, LU_pivots) if unpack_pivots else LU_data.new_empty(0)
    return linalg.PLU(order, *triangles)


@operator
def triangular_solve(
    input: Tensor, A: Tensor, upper: bool = True, transpose: bool = False, unitriangular: bool = False
) -> Solution:
    """`linalg.solve_triangular`, and a copy of A."""
    x = linalg.solve_triangular(A.mT if transpose else A, input, upper=upper != transpose, unitriangular=unitriangular)
    return Solution(x, P.compact(A.expand(*x.shape[:-2], -1, -1)))


@operator
def cholesky(input: Tensor, upper: bool = False) -> Tensor:
    """`linalg.cholesky`."""
    return linalg.cholesky(input, upper=upper)


@function
def chain_matmul(*matrices: Tensors) -> Tensor:
    """`linalg.multi_dot`."""
    chain: Any = unpack(matrices)
    return chain[0].clone() if len(chain) == 1 else linalg.multi_dot(chain)


@function
def vander(x: Tensor, N: int | None = None, increasing: bool = False) -> Tensor:
    """A row of `N` powers for each element of a vector, by default from the highest down."""
    if x.ndim != 1:
        raise ShapeError(f"expected a vector, not shape {list(x.shape)}")
    return linalg.vander(x, N=N) if increasing else linalg.vander(x, N=N).flip(1)


@function
def frobenius_norm(input: Tensor, dim: Axes, keepdim: bool = False) -> Tensor:
    """The 2-norm over `dim`."""
    return norm(input, "fro", dim, keepdim)


@function
def nuclear_norm(input: Tensor, dim: Axes = None, keepdim: bool = False) -> Tensor:
    """The sum of a matrix's singular values."""
    return norm(input, "nuc", None, dim) if isinstance(dim, bool) else norm(input, "nuc", dim, keepdim)


@operator
def cholesky_inverse(input: Tensor, upper: bool = False) -> Tensor:
    """The inverse of a matrix, given its Cholesky factor."""
    return cholesky_solve(P.identity_like(input), input, upper)


@operator
def cholesky_solve(input: Tensor, input2: Tensor, upper: bool = False) -> Tensor:
    """Solve `A @ X = input`, given the Cholesky factor of A."""
    low = input2.mH if upper else input2
    return linalg.solve_triangular(low.mH, linalg.solve_triangular(low, input, upper=False), upper=True)
