"""A map from any matrix to one with orthonormal rows or columns."""

from __future__ import annotations

from ... import _ops as ops
from ... import linalg
from ..._base import dtypes
from ..._base.errors import ShapeError
from ..._core.tensor import Tensor
from .. import functional as F
from .._module import Module


def _orthonormal(x: Tensor) -> Tensor:
    """The columns of `x`, made orthonormal in order."""
    q, r = linalg.qr(x)
    return q * r.diagonal(0, -2, -1).sgn()[..., None, :]


class Orthogonal(Module):
    """With a `base`, the map starts from that matrix, and so is well behaved around the present weight."""

    def __init__(self, weight: Tensor, orthogonal_map: str, use_trivialization: bool) -> None:
        super().__init__()
        self.shape, self.orthogonal_map = weight.shape, orthogonal_map
        if use_trivialization:
            self.register_buffer("base", None)

    def forward(self, x: Tensor) -> Tensor:
        is_wide = x.shape[-2] < x.shape[-1]
        x = x.mT if is_wide else x
        rows, columns = x.shape[-2:]
        if self.orthogonal_map == "householder":
            vectors, signs = x.tril(-1), x.diagonal(0, -2, -1).int()  # Rounding keeps gradients off the signs.
            q = linalg.householder_product(vectors, 2 / (1 + vectors.square().sum(-2))) * signs[..., None, :]
        else:
            lower = F.pad(x.tril(), (0, rows - columns))
            skew, one = lower - lower.mH, ops.eye(rows, dtype=x.dtype, device=x.device)
            is_cayley = self.orthogonal_map == "cayley"
            q = (linalg.solve(one - skew / 2, one + skew / 2) if is_cayley else linalg.matrix_exp(skew))[..., :columns]
        q = self.base @ q if hasattr(self, "base") else q
        return q.mT if is_wide else q

    def right_inverse(self, weight: Tensor) -> Tensor:
        if weight.shape != self.shape:
            raise ShapeError(f"expected a matrix of shape {list(self.shape)}, got {list(weight.shape)}")
        is_wide = weight.shape[-2] < weight.shape[-1]
        q = weight.mT if is_wide else weight
        rows, columns = q.shape[-2:]
        if not hasattr(self, "base"):
            if self.orthogonal_map != "householder":
                raise NotImplementedError("without a trivialization, only the householder map can be given a value")
            vectors, scales = ops.geqrf(q)
            diagonal = vectors.diagonal(0, -2, -1)
            diagonal.copy_(diagonal.sign() * ops.where(scales == 0, -1, 1))
            return vectors.mT if is_wide else vectors
        q = ops.cat([q, ops.randn(*q.shape[:-1], rows - columns, dtype=q.dtype, device=q.device)], -1)
        error = q.mH @ q - ops.eye(rows, dtype=q.dtype, device=q.device)
        self.base = q if error.abs().max() <= 10 * rows * dtypes.finfo(q.dtype).eps else _orthonormal(q)
        start = ops.zeros_like(weight)
        start.diagonal(0, -2, -1).fill_(-1)  # Every map takes this to the identity.
        return start
