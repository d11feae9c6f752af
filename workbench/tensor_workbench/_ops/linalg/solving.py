"""Inverses, determinants and linear systems."""

from __future__ import annotations

import math
from typing import NamedTuple

from ... import _primitives as P
from ..._base.errors import ArgumentError, DTypeError, ShapeError
from ..._core.tensor import Axes, Tensor
from ..norms import in_linalg
from .operands import holds_vectors, square


class SignLog(NamedTuple):
    sign: Tensor
    logabsdet: Tensor


def _solved(a: Tensor, b: Tensor, kind: str, left: bool) -> Tensor:
    if b.ndim < 2 or b.shape[-2 if left else -1] != a.shape[-1]:
        raise ShapeError(f"shapes {list(a.shape)} and {list(b.shape)} do not fit {'AX = B' if left else 'XA = B'}")
    if b.dtype is not a.dtype:
        raise DTypeError(f"both operands must have one dtype, not {a.dtype} and {b.dtype}; convert one with .to()")
    return _solved_once(a, b, kind) if left else _solved_once(a.mT, b.mT, kind).mT


def _solved_once(a: Tensor, b: Tensor, kind: str) -> Tensor:
    """The systems that share a matrix become more columns for it."""
    rank = max(a.ndim, b.ndim)
    own, theirs = ((1,) * (rank - x.ndim) + x._data.shape for x in (a, b))
    shared = [axis for axis in range(rank - 2) if own[axis] == 1 < theirs[axis]]
    if not (shared and b.numel()):
        return P.solve(a, b, kind)
    places = list(range(rank - 1 - len(shared), rank - 1))
    columns = b.view(theirs).movedim(shared, places)
    x = P.solve(a.view(own).squeeze(shared), columns.flatten(places[0]), kind)
    return x.unflatten(-1, columns.shape[places[0] :]).movedim(places, shared).contiguous()


def solution(a: Tensor, b: Tensor, kind: str, left: bool) -> Tensor:
    if holds_vectors(a, b):
        axis = -1 if left else -2
        return _solved(a, b.unsqueeze(axis), kind, left).squeeze(axis)
    return _solved(a, b, kind, left)


@in_linalg
def solve(A: Tensor, B: Tensor, *, left: bool = True) -> Tensor:
    """The X for which `A @ X = B`, or `X @ A = B`. A singular matrix raises LinAlgError."""
    return solution(square(A), B, "invertible", left)


@in_linalg
def solve_triangular(A: Tensor, B: Tensor, *, upper: bool, left: bool = True, unitriangular: bool = False) -> Tensor:
    """`solve`, reading only one triangle of A, and taking its diagonal to be ones if `unitriangular`."""
    triangle = square(A).triu(int(unitriangular)) if upper else square(A).tril(-int(unitriangular))
    triangle = triangle + P.identity_like(A) if unitriangular else triangle
    return _solved(triangle, B, "upper" if upper == left else "lower", left)


@in_linalg
def inv(A: Tensor) -> Tensor:
    """The inverse. A singular matrix raises LinAlgError."""
    return P.solve(square(A), P.identity_like(A), "invertible")


@in_linalg
def det(A: Tensor) -> Tensor:
    """The determinant."""
    return P.det(square(A))


@in_linalg
def slogdet(A: Tensor) -> SignLog:
    """The determinant's sign, and the logarithm of its size."""
    log, sign = P.slogdet(square(A)).unbind(-1)
    if A.is_complex():
        return SignLog((log.imag * 1j).exp() * (sign != 0), log.real)
    return SignLog(sign.contiguous(), log.contiguous())


@in_linalg
def cholesky(A: Tensor, *, upper: bool = False) -> Tensor:
    """The lower triangular L for which `L @ L.mH = A`, or its adjoint. A must be positive-definite."""
    low = P.cholesky(square(A), bool(upper))
    return low.mH if upper else low


class CholeskyInfo(NamedTuple):
    L: Tensor
    info: Tensor


@in_linalg
def cholesky_ex(A: Tensor, *, upper: bool = False, check_errors: bool = False) -> CholeskyInfo:
    """`cholesky`, which gives NaN and the order of the first bad minor in place of an error."""
    info = P.cholesky_failure(square(A), bool(upper))
    failed = (info > 0)[..., None, None]
    factor = cholesky(A if check_errors else P.where(failed, P.identity_like(A), A), upper=upper)
    return CholeskyInfo(factor.masked_fill(failed, math.nan), info)


def _as_square(A: Tensor, rows: int) -> Tensor:
    """The matrix whose rows are the first axes of A."""
    if math.prod(A.shape[:rows]) != math.prod(A.shape[rows:]):
        raise ShapeError(f"the first {rows} dims of shape {list(A.shape)} must hold as many elements as the others")
    return A.reshape([math.prod(A.shape[:rows])] * 2)


@in_linalg
def tensorinv(A: Tensor, ind: int = 2) -> Tensor:
    """The inverse for `tensordot` over `ind` axes."""
    if ind < 1:
        raise ArgumentError(f"ind must be positive, not {ind}")
    return inv(_as_square(A, ind)).reshape(A.shape[ind:] + A.shape[:ind])


@in_linalg
def tensorsolve(A: Tensor, B: Tensor, dims: Axes = None) -> Tensor:
    """The X for which `tensordot(A, X, X.ndim)` is B, after moving `dims` of A to its end."""
    A = A if dims is None else A.movedim(dims, tuple(range(-len(dims), 0)))
    return solve(_as_square(A, B.ndim), B.flatten()).reshape(A.shape[B.ndim :])
