"""Eigenvalues and singular values, and what is computed from them."""

from __future__ import annotations

from typing import Any, NamedTuple

from ... import _primitives as P
from ..._base import dtypes
from ..._base.errors import ArgumentError
from ..._core.tensor import Operand, Tensor
from ..norms import in_linalg, may_be_differentiated
from .operands import holds_vectors, matrices, square
from .orthogonal import completed


class Eigen(NamedTuple):
    eigenvalues: Tensor
    eigenvectors: Tensor


class SVD(NamedTuple):
    U: Tensor
    S: Tensor
    Vh: Tensor


class LeastSquares(NamedTuple):
    solution: Tensor
    residuals: Tensor
    rank: Tensor
    singular_values: Tensor


@in_linalg
def svd(A: Tensor, full_matrices: bool = True) -> SVD:
    """`A = U @ diag(S) @ Vh`, with S descending. U and Vh are square if `full_matrices`."""
    u, s, v = P.unpack_svd(P.svd(matrices(A)), A)
    u, v = (completed(u), completed(v)) if full_matrices else (u, v)
    return SVD(P.compact(u), P.compact(s.squeeze(-2)), P.compact(v.mH))


@in_linalg
def svdvals(A: Tensor) -> Tensor:
    """The singular values, largest first."""
    return svd(A, False).S if may_be_differentiated(A) else P.spectrum(matrices(A), "singular")


@in_linalg
def eigh(A: Tensor, UPLO: str = "L") -> Eigen:
    """The ascending eigenvalues and the eigenvectors of a Hermitian matrix, read from one triangle."""
    if UPLO not in ("L", "U", "l", "u"):
        raise ArgumentError(f"UPLO must be 'L' or 'U', not {UPLO!r}")
    values, vectors = P.unpack_eig(P.eigh(square(A), UPLO in "Uu"))
    return Eigen(P.compact(values.squeeze(-2).real), P.compact(vectors))


@in_linalg
def eigvalsh(A: Tensor, UPLO: str = "L") -> Tensor:
    """The ascending eigenvalues of a Hermitian matrix."""
    if may_be_differentiated(A) or UPLO not in ("L", "U"):
        return eigh(A, UPLO).eigenvalues
    return P.spectrum(square(A), "upper" if UPLO == "U" else "lower")


@in_linalg
def eig(A: Tensor) -> Eigen:
    """The eigenvalues and eigenvectors of a square matrix, as complex numbers."""
    values, vectors = P.unpack_eig(P.eig(square(A)))
    return Eigen(P.compact(values.squeeze(-2)), P.compact(vectors))


@in_linalg
def eigvals(A: Tensor) -> Tensor:
    """The eigenvalues of a square matrix, as complex numbers."""
    return eig(A).eigenvalues if may_be_differentiated(A) else P.spectrum(square(A), "general")


def _significant(a: Tensor, sizes: Tensor, atol: Any, rtol: Any) -> Tensor:
    """Which singular values are above both tolerances."""
    if not sizes.shape[-1]:
        return sizes > 0
    floor = sizes.new_zeros(()) + (0 if atol is None else atol)
    if rtol is None:
        rtol = (floor <= 0) * (dtypes.finfo(a.dtype).eps * max(a.shape[-2:]))
    return sizes > (sizes.amax(-1) * rtol).maximum(floor).unsqueeze(-1)


@in_linalg
def pinv(
    A: Tensor,
    rcond: Operand | None = None,
    hermitian: bool = False,
    *,
    atol: Operand | None = None,
    rtol: Operand | None = None,
) -> Tensor:
    """The pseudo-inverse. Singular values up to `atol`, or `rtol` (or `rcond`) times the largest, count as zero."""
    if not matrices(A).numel():
        return A.mH.clone()
    if hermitian:
        values, left = eigh(A.detach())
        right = left.mH
    else:
        left, values, right = svd(A.detach(), False)
    kept = _significant(A, values.abs(), atol, rcond if rtol is None else rtol)
    return P.pseudo_inverse(A, right.mH @ (P.where(kept, 1 / values, 0.0).unsqueeze(-1) * left.mH))


@in_linalg
def matrix_rank(
    A: Tensor,
    tol: Operand | None = None,
    hermitian: bool = False,
    *,
    atol: Operand | None = None,
    rtol: Operand | None = None,
) -> Tensor:
    """How many singular values are above `atol` (or `tol`) and above `rtol` times the largest."""
    sizes = eigvalsh(A.detach()).abs() if hermitian else svdvals(A.detach())
    return _significant(A, sizes, tol if atol is None else atol, rtol if tol is None else 0.0).sum(-1)


@in_linalg
def lstsq(A: Tensor, B: Tensor, rcond: float | None = None, *, driver: str | None = None) -> LeastSquares:
    """The smallest X that minimises `norm(A @ X - B)`. Every driver uses the SVD and fills every field."""
    if driver not in (None, "gels", "gelsy", "gelsd", "gelss"):
        raise ArgumentError(f"driver must be None, 'gels', 'gelsy', 'gelsd' or 'gelss', not {driver!r}")
    columns = B.unsqueeze(-1) if holds_vectors(A, B) else B
    if may_be_differentiated(A) or not matrices(A).numel():
        x, sizes = pinv(A, rcond) @ columns, svdvals(A)
    else:
        left, sizes, right = svd(A, False)
        x = right.mH @ (
            P.where(_significant(A, sizes, None, rcond), 1 / sizes, 0.0).unsqueeze(-1) * (left.mH @ columns)
        )
    residuals = (A @ x - columns).abs().square().sum(-2)
    return LeastSquares(
        x if columns is B else x.squeeze(-1), residuals, _significant(A, sizes, None, rcond).sum(-1), sizes
    )
