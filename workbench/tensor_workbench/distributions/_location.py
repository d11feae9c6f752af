"""Distributions of real numbers that have a location and a scale."""

from __future__ import annotations

import math
from typing import Any

from .. import _ops as ops
from .. import special
from .._core.tensor import Tensor
from .._ops.sampling import _standard_gamma
from . import constraints
from ._base import Distribution, ExponentialFamily, Flag, Sizes, derived
from ._bounded import Uniform
from ._combined import TransformedDistribution
from .constraints import positive, real
from .transforms import AffineTransform, ExpTransform
from .utils import euler_constant

LOG_ROOT_TAU = math.log(math.tau) / 2


class _Located(Distribution):
    """`loc + scale * z`. A subclass describes `z`."""

    arg_constraints: Any = {"loc": real, "scale": positive}  # noqa: RUF012
    support: Any = real
    has_rsample = True
    loc: Tensor
    scale: Tensor
    mean = mode = derived(lambda self: self.loc)

    def __init__(self, loc: Tensor | float, scale: Tensor | float, validate_args: Flag = None) -> None:
        self._set_up(validate_args, loc=loc, scale=scale)

    def _standard(self, value: Tensor) -> Tensor:
        return (self._checked(value) - self.loc) / self.scale

    def rsample(self, sample_shape: Sizes = ()) -> Tensor:
        return self.icdf(self._uniform(sample_shape, self.scale))


class Normal(_Located, ExponentialFamily):
    """The bell curve with mean `loc` and standard deviation `scale`."""

    stddev, variance = derived(lambda self: self.scale), derived(lambda self: self.scale.square())

    def rsample(self, sample_shape: Sizes = ()) -> Tensor:
        return self.loc + self.scale * self._normal(
            sample_shape, self.loc if self.loc.is_floating_point() else self.scale
        )

    def log_prob(self, value: Tensor) -> Tensor:
        return -0.5 * self._standard(value).square() - self.scale.log() - LOG_ROOT_TAU

    def cdf(self, value: Tensor) -> Tensor:
        return special.ndtr(self._standard(value))

    def icdf(self, value: Tensor) -> Tensor:
        return self.loc + self.scale * (2 * value - 1).erfinv() * math.sqrt(2)

    def entropy(self) -> Tensor:
        return self.scale.log() + (0.5 + LOG_ROOT_TAU)


class Laplace(_Located):
    """An exponential tail to each side of `loc`."""

    variance = derived(lambda self: 2 * self.scale.square())

    def log_prob(self, value: Tensor) -> Tensor:
        return -self._standard(value).abs() - (2 * self.scale).log()

    def cdf(self, value: Tensor) -> Tensor:
        z = self._standard(value)
        tail = 0.5 * ops.where(z < 0, z, -z).exp()
        return ops.where(z < 0, tail, 1 - tail)

    def icdf(self, value: Tensor) -> Tensor:
        depth = (2 * ops.where(value < 0.5, value, 1 - value)).log()
        return self.loc + self.scale * ops.where(value < 0.5, depth, -depth)

    def entropy(self) -> Tensor:
        return 1 + (2 * self.scale).log()


class Cauchy(_Located):
    """The ratio of two normal draws. It has no mean."""

    mean = derived(lambda self: ops.full_like(self.loc, math.nan))
    variance = derived(lambda self: ops.full_like(self.loc, math.inf))

    def log_prob(self, value: Tensor) -> Tensor:
        return -self._standard(value).square().log1p() - (math.pi * self.scale).log()

    def cdf(self, value: Tensor) -> Tensor:
        return self._standard(value).atan() / math.pi + 0.5

    def icdf(self, value: Tensor) -> Tensor:
        return self.loc + self.scale * (math.pi * (value - 0.5)).tan()

    def entropy(self) -> Tensor:
        return (4 * math.pi * self.scale).log()


class Gumbel(_Located, TransformedDistribution):
    """The distribution of the largest of many draws."""

    mean = derived(lambda self: self.loc + self.scale * euler_constant)
    variance = derived(lambda self: (math.pi * self.scale).square() / 6)

    @derived
    def base_dist(self) -> Distribution:
        return Uniform(ops.zeros_like(self.loc), 1.0, validate_args=False)

    @derived
    def transforms(self) -> list[Any]:
        log = ExpTransform().inv
        return [log, AffineTransform(0, -1), log, AffineTransform(self.loc, -self.scale)]

    def log_prob(self, value: Tensor) -> Tensor:
        z = self._standard(value)
        return -z - (-z).exp() - self.scale.log()

    def cdf(self, value: Tensor) -> Tensor:
        return (-(-self._standard(value)).exp()).exp()

    def icdf(self, value: Tensor) -> Tensor:
        return self.loc - self.scale * (-value.log()).log()

    def sample(self, sample_shape: Sizes = ()) -> Tensor:
        return Distribution.sample(self, sample_shape)

    def entropy(self) -> Tensor:
        return self.scale.log() + (1 + euler_constant)


class StudentT(_Located):
    """A normal draw over the root of a chi-squared one with `df` degrees of freedom, which gives it heavy tails."""

    arg_constraints = {"df": positive, "loc": real, "scale": positive}  # noqa: RUF012
    df: Tensor
    mean = derived(lambda self: self.loc.where(self.df > 1, math.nan))

    def __init__(self, df: Any, loc: Any = 0.0, scale: Any = 1.0, validate_args: Flag = None) -> None:
        self._set_up(validate_args, df=df, loc=loc, scale=scale)

    @derived
    def variance(self) -> Tensor:
        finite = self.scale.square() * self.df / (self.df - 2).where(self.df > 2, 1)
        return finite.where(self.df > 2, math.inf).where(self.df > 1, math.nan)

    def _log_volume(self) -> Tensor:
        half = self.df / 2
        return self.scale.log() + 0.5 * (math.pi * self.df).log() + half.lgamma() - (half + 0.5).lgamma()

    def rsample(self, sample_shape: Sizes = ()) -> Tensor:
        half = (self.df / 2).expand(self._extended_shape(sample_shape))
        return self.loc + self.scale * self._normal(sample_shape, half) * (_standard_gamma(half) / half).rsqrt()

    def log_prob(self, value: Tensor) -> Tensor:
        return -0.5 * (self.df + 1) * (self._standard(value).square() / self.df).log1p() - self._log_volume()

    def entropy(self) -> Tensor:
        half = self.df / 2
        return (half + 0.5) * ((half + 0.5).digamma() - half.digamma()) + self._log_volume()


class GeneralizedPareto(_Located):
    """The excess over a high threshold, `loc`. A positive `concentration` makes its tail heavy."""

    arg_constraints = {"loc": real, "scale": positive, "concentration": real}  # noqa: RUF012
    concentration: Tensor

    def __init__(self, loc: Any, scale: Any, concentration: Any, validate_args: Flag = None) -> None:
        self._set_up(validate_args, loc=loc, scale=scale, concentration=concentration)

    @constraints.dependent_property(is_discrete=False, event_dim=0)
    def support(self) -> constraints.Constraint:
        end = self.loc - self.scale / self.concentration
        return constraints.interval(self.loc, end.where(self.concentration < 0, math.inf))

    @derived
    def mean(self) -> Tensor:
        exists = self.concentration < 1
        return (self.loc + self.scale / (1 - self.concentration).where(exists, 1)).where(exists, math.nan)

    @derived
    def variance(self) -> Tensor:
        c = self.concentration.where(exists := self.concentration < 0.5, 0)
        return (self.scale.square() / ((1 - c).square() * (1 - 2 * c))).where(exists, math.nan)

    def _bent(self, bend: Any, curvature: int, x: Tensor) -> Tensor:
        """`bend(concentration * x) / concentration`, whose limit at a concentration of 0 is `x`."""
        is_flat = self.concentration.abs() < 1e-8
        c = self.concentration.where(~is_flat, 1)
        return ops.where(is_flat, x + curvature * self.concentration * x * x / 2, bend(c * x.where(~is_flat, 0)) / c)

    def log_survival_function(self, value: Tensor) -> Tensor:
        return -self._bent(ops.log1p, -1, self._standard(value))

    def log_cdf(self, value: Tensor) -> Tensor:
        return self.cdf(value).log()

    def log_prob(self, value: Tensor) -> Tensor:
        return (1 + self.concentration) * self.log_survival_function(value) - self.scale.log()

    def cdf(self, value: Tensor) -> Tensor:
        return -self.log_survival_function(value).expm1()

    def icdf(self, value: Tensor) -> Tensor:
        return self.loc + self.scale * self._bent(ops.expm1, 1, -(-value).log1p())

    def entropy(self) -> Tensor:
        return self.scale.log() + self.concentration + 1
