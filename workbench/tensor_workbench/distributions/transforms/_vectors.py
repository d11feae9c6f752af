"""Transforms of vectors and matrices."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from ... import _ops as ops
from ... import linalg
from ..._base import dtypes
from ..._base.errors import ShapeError
from ..._core.layout import Size
from ..._core.tensor import Tensor
from ...nn import functional as F
from .. import constraints
from ..constraints import independent, real, real_vector
from ..utils import _side_of, tril_matrix_to_vec, vec_to_tril_matrix
from ._base import Transform
from ._numbers import TanhTransform, inside_unit


def _ending(shape: Sequence[int], old: Sequence[int], new: Sequence[int]) -> Size:
    kept = len(shape) - len(old)
    if kept < 0 or tuple(shape[kept:]) != tuple(old):
        raise ShapeError(f"expected a shape that ends in {list(old)}, got {list(shape)}")
    return Size((*shape[:kept], *new))


class ReshapeTransform(Transform):
    """Gives the last axes another shape."""

    bijective, _settings = True, ("in_shape", "out_shape")

    def __init__(self, in_shape: Sequence[int], out_shape: Sequence[int], cache_size: int = 0) -> None:
        super().__init__(cache_size)
        if math.prod(in_shape) != math.prod(out_shape):
            raise ShapeError(f"shapes {list(in_shape)} and {list(out_shape)} hold different numbers of elements")
        self.in_shape, self.out_shape = Size(in_shape), Size(out_shape)
        self.domain, self.codomain = independent(real, len(in_shape)), independent(real, len(out_shape))

    def _call(self, x: Tensor) -> Tensor:
        return x.reshape(self.forward_shape(x.shape))

    def _inverse(self, y: Tensor) -> Tensor:
        return y.reshape(self.inverse_shape(y.shape))

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return x.new_zeros(_ending(x.shape, self.in_shape, ()))

    def forward_shape(self, shape: Sequence[int]) -> Any:
        return _ending(shape, self.in_shape, self.out_shape)

    def inverse_shape(self, shape: Sequence[int]) -> Any:
        return _ending(shape, self.out_shape, self.in_shape)


class SoftmaxTransform(Transform):
    """`softmax(x)` along the last axis. It is not one to one."""

    domain, codomain, _settings = real_vector, constraints.simplex, ()

    def _call(self, x: Tensor) -> Tensor:
        return x.softmax(-1)

    def _inverse(self, y: Tensor) -> Tensor:
        return y.log()


def _log_pieces_left(x: Tensor, count: int) -> Tensor:
    return ops.arange(count, 0, -1, dtype=x.dtype, device=x.device).log()


def _before_each(x: Tensor) -> Tensor:
    """The product of the entries before each one along the last axis, and then of them all."""
    return F.pad(x.cumprod(-1), (1, 0), value=1)


class StickBreakingTransform(Transform):
    """Each entry says what share of the rest of a stick to break off, and the result has the remainder too."""

    bijective, domain, codomain, _settings = True, real_vector, constraints.simplex, ()

    def _call(self, x: Tensor) -> Tensor:
        shares = inside_unit((x - _log_pieces_left(x, x.shape[-1])).sigmoid())  # So zeros give equal pieces.
        return F.pad(shares, (0, 1), value=1) * _before_each(1 - shares)

    def _inverse(self, y: Tensor) -> Tensor:
        rest = y.flip(-1).cumsum(-1).flip(-1)[..., 1:].clamp(min=dtypes.finfo(y.dtype).tiny)
        return y[..., :-1].log() - rest.log() + _log_pieces_left(y, y.shape[-1] - 1)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return (F.logsigmoid(_log_pieces_left(x, x.shape[-1]) - x) + y[..., :-1].log()).sum(-1)

    def forward_shape(self, shape: Sequence[int]) -> Any:
        return Size((*shape[:-1], shape[-1] + 1))

    def inverse_shape(self, shape: Sequence[int]) -> Any:
        return Size((*shape[:-1], shape[-1] - 1))


class CorrCholeskyTransform(Transform):
    """From a vector to the Cholesky factor of a correlation matrix: each row breaks a stick of its squared length."""

    bijective, domain, codomain, _settings = True, real_vector, constraints.corr_cholesky, ()

    def _call(self, x: Tensor) -> Tensor:
        eps = dtypes.finfo(x.dtype).eps
        shares = vec_to_tril_matrix(x.tanh().clamp(eps - 1, 1 - eps), -1)
        identity = ops.eye(shares.shape[-1], dtype=x.dtype, device=x.device)
        return (shares + identity) * _before_each((1 - shares.square()).sqrt())[..., :-1]

    def _lengths_left(self, y: Tensor) -> Tensor:
        return tril_matrix_to_vec(y.square().flip(-1).cumsum(-1).flip(-1), -1).sqrt()

    def _inverse(self, y: Tensor) -> Tensor:
        return (tril_matrix_to_vec(y, -1) / self._lengths_left(y)).atanh()

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return (self._lengths_left(y).log() + TanhTransform().log_abs_det_jacobian(x, x)).sum(-1)

    def forward_shape(self, shape: Sequence[int]) -> Any:
        return Size((*shape[:-1], *[_side_of(shape[-1], -1)] * 2))

    def inverse_shape(self, shape: Sequence[int]) -> Any:
        return _ending(shape, [shape[-1]] * 2, [shape[-1] * (shape[-1] - 1) // 2])


class LowerCholeskyTransform(Transform):
    """The lower triangle of a matrix, with the exponential of its diagonal."""

    domain, codomain, _settings = independent(real, 2), constraints.lower_cholesky, ()

    def _call(self, x: Tensor) -> Tensor:
        return x.tril(-1) + x.diagonal(0, -2, -1).exp().diag_embed()

    def _inverse(self, y: Tensor) -> Tensor:
        return y.tril(-1) + y.diagonal(0, -2, -1).log().diag_embed()


class PositiveDefiniteTransform(Transform):
    """The matrix whose Cholesky factor `LowerCholeskyTransform` gives."""

    domain, codomain, _settings = independent(real, 2), constraints.positive_definite, ()

    def _call(self, x: Tensor) -> Tensor:
        factor = LowerCholeskyTransform()(x)
        return factor @ factor.mT

    def _inverse(self, y: Tensor) -> Tensor:
        return LowerCholeskyTransform().inv(linalg.cholesky(y))
