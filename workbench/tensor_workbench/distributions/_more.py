"""Distributions that are built from the basic ones, or from uniform and normal draws."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from .. import _ops as ops
from .. import linalg
from .._base.errors import ArgumentError
from .._core.tensor import Tensor
from ..nn import functional as F
from ._basic import LOG_ROOT_TAU, Categorical, Distribution, Normal, broadcast


class OneHotCategorical(Distribution):
    """`Categorical`, with each draw as a vector that has a one at its index."""

    def __init__(self, probs: Any = None, logits: Any = None, validate_args: bool | None = None) -> None:
        self._index = Categorical(probs, logits, validate_args)
        self.probs, self.logits, self.mean = self._index.probs, self._index.logits, self._index.probs
        super().__init__(self._index.batch_shape, self.probs.shape[-1:])

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return F.one_hot(self._index.sample(sample_shape), self.event_shape[0]).to(self.probs)

    def log_prob(self, value: Tensor) -> Tensor:
        return self._index.log_prob(value.argmax(-1))

    def entropy(self) -> Tensor:
        return self._index.entropy()

    def _divergence_from(self, other: OneHotCategorical) -> Tensor:
        return self._index._divergence_from(other._index)


class LogNormal(Distribution):
    """The exponential of a normal draw."""

    has_rsample = True

    def __init__(self, loc: Tensor | float, scale: Tensor | float, validate_args: bool | None = None) -> None:
        self.base_dist = Normal(loc, scale, validate_args)
        self.loc, self.scale = self.base_dist.loc, self.base_dist.scale
        super().__init__(self.loc.shape)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self.base_dist.rsample(sample_shape).exp()

    def log_prob(self, value: Tensor) -> Tensor:
        return self.base_dist.log_prob(value.log()) - value.log()

    def entropy(self) -> Tensor:
        return self.base_dist.entropy() + self.loc


class Exponential(Distribution):
    """The wait for an event that happens at `rate`."""

    has_rsample = True

    def __init__(self, rate: Tensor | float, validate_args: bool | None = None) -> None:
        [self.rate] = broadcast(rate)
        super().__init__(self.rate.shape, (), validate_args)

    def _valid(self) -> Tensor:
        return self.rate > 0

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self.rate.new_empty(self._shape(sample_shape)).exponential_() / self.rate

    def log_prob(self, value: Tensor) -> Tensor:
        return self.rate.log() - self.rate * value

    def entropy(self) -> Tensor:
        return 1 - self.rate.log()


class Laplace(Distribution):
    """An exponential tail to each side of `loc`."""

    has_rsample = True

    def __init__(self, loc: Tensor | float, scale: Tensor | float, validate_args: bool | None = None) -> None:
        self.loc, self.scale = broadcast(loc, scale)
        self.mean = self.loc
        super().__init__(self.loc.shape, (), validate_args)

    def _valid(self) -> Tensor:
        return self.scale > 0

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        up, down = self.loc.new_empty(2, *self._shape(sample_shape)).exponential_()
        return self.loc + self.scale * (up - down)

    def log_prob(self, value: Tensor) -> Tensor:
        return -(2 * self.scale).log() - (value - self.loc).abs() / self.scale

    def entropy(self) -> Tensor:
        return 1 + (2 * self.scale).log()


class MultivariateNormal(Distribution):
    """A normal distribution of vectors, given by its covariance, the inverse of that, or its Cholesky factor."""

    has_rsample = True

    def __init__(
        self, loc: Tensor, covariance_matrix: Any = None, precision_matrix: Any = None, scale_tril: Any = None,
        validate_args: bool | None = None,
    ) -> None:  # fmt: skip
        if sum(matrix is not None for matrix in (covariance_matrix, precision_matrix, scale_tril)) != 1:
            raise ArgumentError("give one of covariance_matrix, precision_matrix and scale_tril")
        if scale_tril is None:
            scale_tril = linalg.cholesky(covariance_matrix if precision_matrix is None else precision_matrix.inverse())
        batch = ops.broadcast_shapes(loc.shape[:-1], scale_tril.shape[:-2])
        self.loc = self.mean = self.mode = loc.expand(*batch, -1)
        self.scale_tril = scale_tril.expand(*batch, -1, -1)
        super().__init__(batch, loc.shape[-1:], validate_args)

    @property
    def covariance_matrix(self) -> Tensor:
        return self.scale_tril @ self.scale_tril.mT

    def _valid(self) -> Tensor:
        return self.scale_tril.diagonal(0, -2, -1) > 0

    def _log_volume(self) -> Tensor:
        return self.scale_tril.diagonal(0, -2, -1).log().sum(-1) + self.event_shape[0] * LOG_ROOT_TAU

    def _half_square(self, columns: Tensor) -> Tensor:
        return linalg.solve_triangular(self.scale_tril, columns, upper=False).square().sum((-2, -1)) / 2

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self.loc + (self.scale_tril @ self.loc.new_empty(*self._shape(sample_shape), 1).normal_()).squeeze(-1)

    def log_prob(self, value: Tensor) -> Tensor:
        return -self._half_square((value - self.loc).unsqueeze(-1)) - self._log_volume()

    def entropy(self) -> Tensor:
        return self._log_volume() + self.event_shape[0] / 2

    def _divergence_from(self, other: MultivariateNormal) -> Tensor:
        return other._half_square(self.scale_tril) - other.log_prob(self.loc) - self.entropy()


class Dirichlet(Distribution):
    """Vectors of shares that sum to 1. Its draws have no gradient."""

    def __init__(self, concentration: Tensor, validate_args: bool | None = None) -> None:
        self.concentration, self.mean = concentration, concentration / concentration.sum(-1, True)
        super().__init__(concentration.shape[:-1], concentration.shape[-1:], validate_args)

    def _valid(self) -> Tensor:
        return self.concentration > 0

    def _log_volume(self) -> Tensor:
        return self.concentration.lgamma().sum(-1) - self.concentration.sum(-1).lgamma()

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        from scipy.special import gammaincinv

        # A gamma draw for `a` is one for `a + 1` times `u ** (1 / a)`. As a logarithm, that cannot underflow.
        a = self.concentration.detach().cpu().double()
        quantiles, u = a.new_empty(2, *self._shape(sample_shape)).uniform_(math.ulp(1))
        larger = ops.from_numpy(gammaincinv(a.numpy() + 1, quantiles.numpy()))
        return (larger.log() + u.log() / a).softmax(-1).to(self.concentration)

    def log_prob(self, value: Tensor) -> Tensor:
        return (self.concentration - 1).xlogy(value).sum(-1) - self._log_volume()

    def entropy(self) -> Tensor:
        a = self.concentration
        return self._log_volume() - ((a - 1) * (a.digamma() - a.sum(-1, True).digamma())).sum(-1)


class Beta(Distribution):
    """The first share of a `Dirichlet` of two. Its draws have no gradient."""

    def __init__(self, concentration1: Any, concentration0: Any, validate_args: bool | None = None) -> None:
        self.concentration1, self.concentration0 = both = broadcast(concentration1, concentration0)
        self._shares = Dirichlet(ops.stack(both, -1), validate_args)
        self.mean = self._shares.mean[..., 0]
        super().__init__(self.mean.shape)

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self._shares.sample(sample_shape)[..., 0]

    def log_prob(self, value: Tensor) -> Tensor:
        return self._shares.log_prob(ops.stack([value, 1 - value], -1))

    def entropy(self) -> Tensor:
        return self._shares.entropy()
