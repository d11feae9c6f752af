"""The QR factorisation, and the reflections that make it."""

from __future__ import annotations

from typing import NamedTuple

from ... import _primitives as P
from ..._base.errors import ArgumentError, ShapeError
from ..._core.tensor import Tensor
from ..creation import eye
from ..joining import cat
from ..norms import in_linalg
from .operands import matrices


class QR(NamedTuple):
    Q: Tensor
    R: Tensor


def completed(q: Tensor) -> Tensor:
    """Orthonormal columns, and after them as many more as make a square. Those carry no gradient."""
    rows, known = q.shape[-2:]
    if rows == known:
        return q
    padded = cat([q.detach(), q.new_zeros(*q.shape[:-1], rows - known)], -1)
    return cat([q, P.unpack_qr(P.qr(padded), padded)[0][..., known:]], -1)


@in_linalg
def qr(A: Tensor, mode: str = "reduced") -> QR:
    """Orthonormal columns Q and an upper triangular R. Q is thin, square if "complete", and left out if "r"."""
    if mode not in ("reduced", "complete", "r"):
        raise ArgumentError(f"mode must be 'reduced', 'complete' or 'r', not {mode!r}")
    q, r = P.unpack_qr(P.qr(matrices(A)), A)
    if mode == "complete":
        q, r = completed(q), cat([r, r.new_zeros(*r.shape[:-2], A.shape[-2] - r.shape[-2], r.shape[-1])], -2)
    return QR(A.new_empty(0) if mode == "r" else q.contiguous(), r.triu())


def reflected(reflectors: Tensor, tau: Tensor, x: Tensor, adjoint: bool = False) -> Tensor:
    """`Q @ x`, or `Q.mH @ x`, for the Q that is a product of Householder reflections."""
    count, rows = tau.shape[-1] if tau.ndim else -1, matrices(reflectors).shape[-2]
    if not 0 <= count <= min(reflectors.shape[-2:]) or tau.shape[:-1] != reflectors.shape[:-2] or x.size(-2) != rows:
        raise ShapeError("tau needs one scale for each reflector, and the operand as many rows as a reflector has")
    # Each reflection takes a multiple of its vector from `x`, and those multiples solve one triangular system.
    vectors, scales = P.triangles(reflectors[..., :count])[0], (tau.conj_physical() if adjoint else tau).unsqueeze(-1)
    overlaps = scales * (vectors.mH @ vectors)
    system = (overlaps.tril(-1) if adjoint else overlaps.triu(1)) + P.identity_like(overlaps)
    return x - vectors @ P.solve(system, scales * (vectors.mH @ x), "lower" if adjoint else "upper")


@in_linalg
def householder_product(A: Tensor, tau: Tensor) -> Tensor:
    """The leading columns of the Q whose reflectors lie below the diagonal of A, as `geqrf` leaves them."""
    if matrices(A).shape[-2] < A.shape[-1]:
        raise ShapeError(f"expected at least as many rows as columns, not shape {list(A.shape)}")
    return reflected(A, tau, eye(*A.shape[-2:], dtype=A.dtype, device=A.device))
