"""Distributions of correlated vectors, and of their covariance and correlation matrices."""

from __future__ import annotations

import math
from typing import Any

from .. import _ops as ops
from .. import linalg
from .._autograd.modes import no_grad
from .._base import dtypes
from .._base.errors import ArgumentError, ShapeError
from .._core.layout import broadcast
from .._core.tensor import Tensor
from .._ops.checks import check
from ..nn import functional as F
from . import constraints
from ._base import Distribution, ExponentialFamily, Flag, Sizes, derived
from ._bounded import Beta
from ._combined import TransformedDistribution
from ._location import LOG_ROOT_TAU, Normal
from ._positive import Gamma
from .constraints import lower_cholesky, positive, positive_definite, real, real_vector
from .transforms import StickBreakingTransform
from .utils import broadcast_all, lazy_property

# ruff: noqa: RUF012


def half_log_det(factor: Tensor) -> Tensor:
    return factor.diagonal(0, -2, -1).log().sum(-1)


def whitened_square(factor: Tensor, columns: Tensor) -> Tensor:
    """The sum of the squares of `factor⁻¹ @ columns`. One factor for all is one solve, with no copies of it."""
    if factor.ndim > 2 or columns.ndim == 2:
        return linalg.solve_triangular(factor, columns, upper=False).square().sum((-2, -1))
    solved = linalg.solve_triangular(factor, columns.movedim(-2, 0).flatten(1), upper=False)
    return solved.square().sum(0).view(*columns.shape[:-2], columns.shape[-1]).sum(-1)


class _Covariant(Distribution):
    """It has a covariance, given as that matrix, as its inverse, or as its Cholesky factor."""

    arg_constraints = {
        "covariance_matrix": positive_definite, "precision_matrix": positive_definite, "scale_tril": lower_cholesky,
    }  # fmt: skip
    has_rsample = True

    def _set_up_matrix(self, matrices: tuple[Any, ...], batch: Sizes, events: int, validate_args: Flag) -> None:
        given = {name: x for name, x in zip(_Covariant.arg_constraints, matrices, strict=True) if x is not None}
        if len(given) != 1:
            raise ArgumentError("give one of covariance_matrix, precision_matrix and scale_tril")
        [(name, matrix)] = given.items()
        if matrix.ndim < 2 or matrix.shape[-1] != matrix.shape[-2]:
            raise ShapeError(f"{name} must be a square matrix, or a batch of them, not of shape {list(matrix.shape)}")
        setattr(self, name, matrix)  # It is checked before it is broadcast.
        batch = broadcast(tuple(batch), tuple(matrix.shape[:-2]))
        Distribution.__init__(self, batch, matrix.shape[-1:] * events, validate_args)
        setattr(self, name, self._for_all(matrix))
        if name == "precision_matrix":  # Factorising it from the other corner gives the inverse of the wanted factor.
            identity = ops.eye(matrix.shape[-1], dtype=matrix.dtype, device=matrix.device)
            matrix = linalg.solve_triangular(
                linalg.cholesky(matrix.flip(-2, -1)).flip(-2, -1).mT, identity, upper=False
            )
        self._unbroadcasted_scale_tril = linalg.cholesky(matrix) if name == "covariance_matrix" else matrix

    def _for_all(self, matrix: Tensor) -> Tensor:
        return matrix.expand(*self.batch_shape, -1, -1)

    _unbroadcasted_scale_tril: Any = derived(lambda self: self.scale_tril)

    @lazy_property
    def scale_tril(self) -> Tensor:
        return self._for_all(self._unbroadcasted_scale_tril)

    @lazy_property
    def covariance_matrix(self) -> Tensor:
        return self._for_all(self._unbroadcasted_scale_tril @ self._unbroadcasted_scale_tril.mT)

    @lazy_property
    def precision_matrix(self) -> Tensor:
        return self._for_all(ops.cholesky_inverse(self._unbroadcasted_scale_tril))


class Gaussian(_Covariant):
    """What the normal distributions of vectors share. A subclass says how its covariance acts."""

    support = real_vector
    loc: Tensor
    mean = mode = derived(lambda self: self.loc)

    def _root(self) -> Tensor:
        """Columns whose outer products sum to the covariance."""
        return self._unbroadcasted_scale_tril

    def _half_log_det(self) -> Tensor:
        return half_log_det(self._unbroadcasted_scale_tril)

    def _square(self, columns: Tensor) -> Tensor:
        """The trace of `columns.T @ precision @ columns`."""
        return whitened_square(self._unbroadcasted_scale_tril, columns)

    def log_prob(self, value: Tensor) -> Tensor:
        square = self._square((self._checked(value) - self.loc).unsqueeze(-1))
        return -square / 2 - self._half_log_det() - self.event_shape[0] * LOG_ROOT_TAU

    def entropy(self) -> Tensor:
        return (self._half_log_det() + self.event_shape[0] * (0.5 + LOG_ROOT_TAU)).expand(self.batch_shape)


def _applied(matrix: Tensor, vectors: Tensor) -> Tensor:
    return vectors @ matrix.mT if matrix.ndim == 2 else (matrix @ vectors.unsqueeze(-1)).squeeze(-1)


class MultivariateNormal(Gaussian):
    """A normal distribution of vectors, given by its covariance, the inverse of that, or its Cholesky factor."""

    arg_constraints = {"loc": real_vector} | _Covariant.arg_constraints
    variance = derived(lambda self: self._root().square().sum(-1).expand(self.loc.shape))

    def __init__(
        self, loc: Tensor, covariance_matrix: Any = None, precision_matrix: Any = None, scale_tril: Any = None,
        validate_args: Flag = None,
    ) -> None:  # fmt: skip
        self.loc = loc
        self._set_up_matrix((covariance_matrix, precision_matrix, scale_tril), loc.shape[:-1], 1, validate_args)
        if loc.shape[-1:] != self.event_shape:
            raise ShapeError(f"loc has shape {list(loc.shape)}, but the matrix has side {self.event_shape[0]}")
        self.loc = loc.expand(self._extended_shape())

    def rsample(self, sample_shape: Sizes = ()) -> Tensor:
        return self.loc + _applied(self._root(), self._normal(sample_shape, self.loc))


class LowRankMultivariateNormal(Gaussian):
    """A normal distribution whose covariance is `cov_factor @ cov_factor.T + diag(cov_diag)`, which is never formed."""

    arg_constraints = {
        "loc": real_vector, "cov_factor": constraints.independent(real, 2),
        "cov_diag": constraints.independent(positive, 1),
    }  # fmt: skip
    variance = derived(lambda self: self.cov_factor.square().sum(-1) + self.cov_diag)
    covariance_matrix: Any = derived(lambda self: self.cov_factor @ self.cov_factor.mT + self.cov_diag.diag_embed())
    scale_tril: Any = derived(lambda self: linalg.cholesky(self.covariance_matrix))
    precision_matrix: Any = derived(lambda self: ops.cholesky_inverse(self.scale_tril))

    def __init__(self, loc: Tensor, cov_factor: Tensor, cov_diag: Tensor, validate_args: Flag = None) -> None:
        if not loc.ndim or not loc.shape[-1:] == cov_factor.shape[-2:-1] == cov_diag.shape[-1:]:
            shapes = ", ".join(str(list(x.shape)) for x in (loc, cov_factor, cov_diag))
            raise ShapeError(
                f"loc, cov_factor and cov_diag need shapes [..., n], [..., n, k] and [..., n], got {shapes}"
            )
        shape = broadcast(tuple(loc.shape), tuple(cov_factor.shape[:-1]), tuple(cov_diag.shape))
        self.loc, self.cov_factor, self.cov_diag = (
            loc.expand(shape),
            cov_factor.expand(*shape, -1),
            cov_diag.expand(shape),
        )
        super().__init__(shape[:-1], shape[-1:], validate_args)
        # By Woodbury's identity, only a matrix with the side of the rank need be factorised.
        self._factor, self._diagonal = cov_factor, cov_diag
        identity = ops.eye(cov_factor.shape[-1], dtype=loc.dtype, device=loc.device)
        self._capacitance_tril = linalg.cholesky(identity + cov_factor.mT @ (cov_factor / cov_diag.unsqueeze(-1)))

    def _root(self) -> Tensor:
        return ops.cat([self.cov_factor, self.cov_diag.sqrt().diag_embed()], -1)

    def _half_log_det(self) -> Tensor:
        return half_log_det(self._capacitance_tril) + self._diagonal.log().sum(-1) / 2

    def _square(self, columns: Tensor) -> Tensor:
        scaled = columns / self._diagonal.unsqueeze(-1)
        return (columns * scaled).sum((-2, -1)) - whitened_square(self._capacitance_tril, self._factor.mT @ scaled)

    def rsample(self, sample_shape: Sizes = ()) -> Tensor:
        own = self._normal(sample_shape, self.loc)
        common = ops.randn(*own.shape[:-1], self._factor.shape[-1], dtype=own.dtype, device=own.device)
        return self.loc + _applied(self._factor, common) + self._diagonal.sqrt() * own


class LogisticNormal(TransformedDistribution):
    """Vectors of shares, broken off a stick by normal draws. They have one entry more than `loc`."""

    arg_constraints, support = Normal.arg_constraints, constraints.simplex
    loc = derived(lambda self: self.base_dist.base_dist.loc)
    scale = derived(lambda self: self.base_dist.base_dist.scale)

    def __init__(self, loc: Any, scale: Any, validate_args: Flag = None) -> None:
        base = Normal(loc, scale, False)
        super().__init__(base if base.batch_shape else base.expand([1]), StickBreakingTransform(), validate_args)


def _halves(df: Tensor, side: int) -> Tensor:
    """`df / 2`, `(df - 1) / 2` and so on, over which the multivariate gamma function is a product."""
    return (df.unsqueeze(-1) - ops.arange(side, dtype=df.dtype, device=df.device)) / 2


def _log_gammas(df: Tensor, side: int) -> Tensor:
    return _halves(df, side).lgamma().sum(-1) + side * (side - 1) / 4 * math.log(math.pi)


class Wishart(_Covariant, ExponentialFamily):
    """The sum of the outer products of `df` normal vectors that have the given covariance."""

    arg_constraints, support = _Covariant.arg_constraints | {"df": positive}, positive_definite
    mean = derived(lambda self: self.df[..., None, None] * self.covariance_matrix)

    def __init__(
        self, df: Any, covariance_matrix: Any = None, precision_matrix: Any = None, scale_tril: Any = None,
        validate_args: Flag = None,
    ) -> None:  # fmt: skip
        matrices = (covariance_matrix, precision_matrix, scale_tril)
        like = next((x for x in matrices if x is not None), ops.empty(0))
        self.df = ops.as_tensor(df, dtype=like.dtype, device=like.device)
        self._set_up_matrix(matrices, self.df.shape, 2, validate_args)
        self.df = self.df.expand(self.batch_shape)
        check(self.df > self.event_shape[0] - 1, "df must be above the side of the matrix less 1")

    @derived
    def mode(self) -> Tensor:
        factor = self.df - self.event_shape[0] - 1
        return factor.where(factor > 0, math.nan)[..., None, None] * self.covariance_matrix

    @derived
    def variance(self) -> Tensor:
        own = self.covariance_matrix.diagonal(0, -2, -1)
        return self.df[..., None, None] * (self.covariance_matrix.square() + own[..., None] * own[..., None, :])

    def _log_det_scale(self) -> Tensor:
        return 2 * half_log_det(self._unbroadcasted_scale_tril) + self.event_shape[0] * math.log(2)

    def _log_volume(self) -> Tensor:
        return self.df / 2 * self._log_det_scale() + _log_gammas(self.df, self.event_shape[0])

    def _mean_log_det(self) -> Tensor:
        return _halves(self.df, self.event_shape[0]).digamma().sum(-1) + self._log_det_scale()

    def rsample(self, sample_shape: Sizes = (), max_try_correction: int | None = None) -> Tensor:
        """By Bartlett's decomposition. A draw that would round to a singular matrix is moved just off it."""
        squares = Gamma(_halves(self.df, self.event_shape[0]), 0.5, False).rsample(sample_shape)
        root = self._unbroadcasted_scale_tril @ (
            self._normal(sample_shape, self.df).tril(-1) + squares.sqrt().diag_embed()
        )
        draws = root @ root.mT
        margin = draws.detach().diagonal(0, -2, -1) * (4 * self.event_shape[0] * dtypes.finfo(draws.dtype).eps)
        return (draws + draws.mT) / 2 + margin.diag_embed()

    def log_prob(self, value: Tensor) -> Tensor:
        root = linalg.cholesky(self._checked(value))
        trace = whitened_square(self._unbroadcasted_scale_tril, root)
        return (self.df - self.event_shape[0] - 1) * half_log_det(root) - trace / 2 - self._log_volume()

    def entropy(self) -> Tensor:
        side = self.event_shape[0]
        return self._log_volume() - (self.df - side - 1) / 2 * self._mean_log_det() + self.df * side / 2


class LKJCholesky(Distribution):
    """Cholesky factors of correlation matrices, whose density is their determinant to the `concentration - 1`."""

    arg_constraints, support = {"concentration": positive}, constraints.corr_cholesky

    def __init__(self, dim: int, concentration: Any = 1.0, validate_args: Flag = None) -> None:
        if dim < 2:
            raise ArgumentError(f"dim must be at least 2, got {dim}")
        self.dim, [self.concentration] = dim, broadcast_all(concentration)
        super().__init__(self.concentration.shape, (dim, dim), validate_args)

    def _rows(self) -> Tensor:
        return ops.arange(1, self.dim, dtype=self.concentration.dtype, device=self.concentration.device)

    @no_grad()
    def sample(self, sample_shape: Sizes = ()) -> Tensor:
        """By the onion method: each row is a random direction, with a beta draw for what its diagonal leaves."""
        rows = self._rows()
        shares = Beta(rows / 2, self.concentration.unsqueeze(-1) + (self.dim - 1 - rows) / 2, False).sample(
            sample_shape
        )
        shares, directions = F.pad(shares, (1, 0)), F.normalize(self._normal(sample_shape, rows).tril(-1), dim=-1)
        return shares.sqrt().unsqueeze(-1) * directions + (1 - shares).sqrt().diag_embed()

    def log_prob(self, value: Tensor) -> Tensor:
        logs, rest = self._checked(value).diagonal(0, -2, -1)[..., 1:].log(), self.dim - 1
        powers, alpha = (
            2 * self.concentration.unsqueeze(-1) + (self.dim - 3) - self._rows(),
            self.concentration + rest / 2,
        )
        log_volume = rest / 2 * math.log(math.pi) + _log_gammas(2 * alpha - 1, rest) - rest * alpha.lgamma()
        return (powers * logs).sum(-1) - log_volume
