"""The LU and LDL factorisations, and the solvers that report a failure in `info` instead of raising."""

from __future__ import annotations

from typing import NamedTuple

from ... import _primitives as P
from ..._base import dtypes
from ..._base.errors import ArgumentError, DTypeError, LinAlgError, ShapeError, UnsupportedError
from ..._core.layout import broadcast
from ..._core.tensor import Tensor
from ..checks import check
from ..norms import in_linalg
from ..promotion import as_index
from .operands import matrices, square
from .solving import solution, solve_triangular


class PLU(NamedTuple):
    P: Tensor
    L: Tensor
    U: Tensor


class LUFactors(NamedTuple):
    LU: Tensor
    pivots: Tensor


class LUInfo(NamedTuple):
    LU: Tensor
    pivots: Tensor
    info: Tensor


class LDLFactors(NamedTuple):
    LD: Tensor
    pivots: Tensor


class LDLInfo(NamedTuple):
    LD: Tensor
    pivots: Tensor
    info: Tensor


class SolutionInfo(NamedTuple):
    result: Tensor
    info: Tensor


class InverseInfo(NamedTuple):
    inverse: Tensor
    info: Tensor


def _with_info(packed: Tensor, check_errors: bool) -> tuple[Tensor, Tensor, Tensor]:
    """The factors, the pivots, and the place from 1 of the first pivot that is zero."""
    factors, pivots = P.unpack_row(packed)
    pivots = pivots.real.to(dtypes.int32)
    singular = (factors.diagonal(0, -2, -1) == 0) & (pivots > 0)
    info = ((singular.cumsum(-1) == 0).sum(-1) + 1) * singular.any(-1)
    try:
        check(info == 0 if check_errors else True, "the matrix is singular; use wb.linalg.pinv or lstsq")
    except ArgumentError as error:
        raise LinAlgError(error.args[0]) from None
    return P.compact(factors), pivots, info.to(dtypes.int32)


@in_linalg
def lu_factor_ex(A: Tensor, *, pivot: bool = True, check_errors: bool = False) -> LUInfo:
    """`lu_factor`, with the place of the first zero on the diagonal of U in place of an error."""
    if not pivot:
        raise UnsupportedError("elimination without pivoting is not supported; pass pivot=True")
    return LUInfo(*_with_info(P.lu(matrices(A)), check_errors))


@in_linalg
def lu_factor(A: Tensor, *, pivot: bool = True) -> LUFactors:
    """L and U in one matrix, and the row, from 1, with which each was swapped. A singular matrix raises."""
    return LUFactors(*lu_factor_ex(A, pivot=pivot, check_errors=True)[:2])


def _order(LU: Tensor, pivots: Tensor) -> Tensor:
    if pivots.shape != (*LU.shape[:-2], min(LU.shape[-2:])):
        raise ShapeError(f"pivots of shape {list(pivots.shape)} do not fit factors of shape {list(LU.shape)}")
    return P.permutation(as_index(pivots), LU.shape[-2])


def permutation_matrix(LU: Tensor, pivots: Tensor) -> Tensor:
    return (P.iota((LU.shape[-2], 1), LU.device) == _order(LU, pivots).unsqueeze(-2)).to(LU.dtype)


@in_linalg
def lu(A: Tensor, *, pivot: bool = True) -> PLU:
    """`A = P @ L @ U`: a permutation, a lower triangle with ones on its diagonal, and an upper triangle."""
    factors, pivots, _ = lu_factor_ex(A, pivot=pivot)
    return PLU(permutation_matrix(factors, pivots), *P.triangles(factors))


@in_linalg
def lu_solve(LU: Tensor, pivots: Tensor, B: Tensor, *, left: bool = True, adjoint: bool = False) -> Tensor:
    """`solve`, given what `lu_factor` made of A. With `adjoint`, the matrix is `A.mH`."""
    if not left:
        return lu_solve(LU, pivots, matrices(B).mH, adjoint=not adjoint).mH.resolve_conj()
    if matrices(B).shape[-2] != square(LU).shape[-1]:
        raise ShapeError(f"shapes {list(LU.shape)} and {list(B.shape)} do not fit one system")
    order = _order(LU, pivots).unsqueeze(-1)
    shape = broadcast(order.shape, B.shape)
    if adjoint:
        x = solve_triangular(LU.mH, solve_triangular(LU.mH, B, upper=False), upper=True, unitriangular=True)
        return x.gather(-2, order.argsort(-2).expand(shape))
    x = solve_triangular(LU, B.expand(shape).gather(-2, order.expand(shape)), upper=False, unitriangular=True)
    return solve_triangular(LU, x, upper=True)


@in_linalg
def solve_ex(A: Tensor, B: Tensor, *, left: bool = True, check_errors: bool = False) -> SolutionInfo:
    """`solve`, with the place of the first zero pivot in place of an error."""
    info = lu_factor_ex(square(A).detach(), check_errors=check_errors).info
    return SolutionInfo(solution(A, B, "general", left), info)


@in_linalg
def inv_ex(A: Tensor, *, check_errors: bool = False) -> InverseInfo:
    """`inv`, with the place of the first zero pivot in place of an error."""
    return InverseInfo(*solve_ex(A, P.identity_like(square(A)).expand(A.shape), check_errors=check_errors))


@in_linalg
def ldl_factor_ex(A: Tensor, *, hermitian: bool = False, check_errors: bool = False) -> LDLInfo:
    """`ldl_factor`, with the place of the first zero on the diagonal of D in place of an error."""
    return LDLInfo(*_with_info(P.ldl(square(A), bool(hermitian)), check_errors))


@in_linalg
def ldl_factor(A: Tensor, *, hermitian: bool = False) -> LDLFactors:
    """`L @ D @ L.T` of a symmetric or Hermitian matrix, read from its lower triangle, as LAPACK's sytrf packs it."""
    return LDLFactors(*ldl_factor_ex(A, hermitian=hermitian, check_errors=True)[:2])


@in_linalg
def ldl_solve(LD: Tensor, pivots: Tensor, B: Tensor, *, hermitian: bool = False) -> Tensor:
    """`solve`, given what `ldl_factor` made of A."""
    if pivots.shape != square(LD).shape[:-1] or matrices(B).shape[-2] != LD.shape[-1]:
        raise ShapeError(f"pivots {list(pivots.shape)} and B {list(B.shape)} do not fit factors {list(LD.shape)}")
    if B.dtype is not LD.dtype:
        raise DTypeError(f"both operands must have one dtype, not {LD.dtype} and {B.dtype}; convert one with .to()")
    batch = broadcast(LD.shape[:-2], B.shape[:-2])
    return P.ldl_solve(*[x.expand(*batch, -1, -1) for x in (LD, as_index(pivots).unsqueeze(-2), B)], bool(hermitian))
