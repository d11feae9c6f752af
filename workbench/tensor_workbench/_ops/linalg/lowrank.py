"""The leading singular values of a large matrix, from its products with random vectors (Halko and others, 2011)."""

from __future__ import annotations

from ..._base.errors import ArgumentError
from ..._core.tensor import Tensor
from ..registry import function
from ..sampling import randn
from .operands import matrices
from .orthogonal import qr
from .spectral import svd


@function
def svd_lowrank(
    A: Tensor, q: int | None = 6, niter: int | None = 2, M: Tensor | None = None
) -> tuple[Tensor, Tensor, Tensor]:
    """U, S and V of rank `q` for which `U @ diag(S) @ V.mH` is near `A - M`. More iterations bring it nearer."""
    a = matrices(A if M is None else A - M)
    basis = qr(a @ randn(a.shape[-1], 6 if q is None else q, dtype=a.dtype, device=a.device)).Q
    for _ in range(2 if niter is None else niter):
        basis = qr(a @ qr(a.mH @ basis).Q).Q
    u, s, vh = svd(basis.mH @ a, False)
    return basis @ u, s, vh.mH


@function
def pca_lowrank(A: Tensor, q: int | None = None, center: bool = True, niter: int = 2) -> tuple[Tensor, Tensor, Tensor]:
    """`svd_lowrank` of rows less their mean. The columns of V are the principal directions."""
    most = min(matrices(A).shape[-2:])
    if not 0 <= (q := min(6, most) if q is None else q) <= most or niter < 0:
        raise ArgumentError(f"q must be from 0 to {most}, and niter must not be negative")
    return svd_lowrank(A, q, niter, A.mean(-2, True) if center else None)
