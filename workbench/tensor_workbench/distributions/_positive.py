"""Distributions of positive numbers."""

from __future__ import annotations

import math
from typing import Any

from .. import _ops as ops
from .. import special
from .._base import dtypes
from .._core.tensor import Tensor
from .._ops.sampling import _standard_gamma
from . import constraints
from ._base import Distribution, ExponentialFamily, Flag, Sizes, derived, nudged
from ._bounded import log_beta
from ._combined import TransformedDistribution
from ._location import Cauchy, Normal
from .constraints import nonnegative, positive, real
from .transforms import AbsTransform, AffineTransform, ExpTransform, PowerTransform
from .utils import broadcast_all, euler_constant

# ruff: noqa: RUF012


class Exponential(ExponentialFamily):
    """The wait for an event that happens at `rate`."""

    arg_constraints, support, has_rsample = {"rate": positive}, nonnegative, True
    rate: Tensor
    mean = stddev = derived(lambda self: 1 / self.rate)
    mode, variance = derived(lambda self: ops.zeros_like(self.rate)), derived(lambda self: self.rate**-2.0)

    def __init__(self, rate: Tensor | float, validate_args: Flag = None) -> None:
        self._set_up(validate_args, rate=rate)

    def rsample(self, sample_shape: Sizes = ()) -> Tensor:
        return self.icdf(self._uniform(sample_shape, self.rate))

    def log_prob(self, value: Tensor) -> Tensor:
        return self.rate.log() - self.rate * self._checked(value)

    def cdf(self, value: Tensor) -> Tensor:
        return -(-self.rate * self._checked(value)).expm1()

    def icdf(self, value: Tensor) -> Tensor:
        return -(-value).log1p() / self.rate

    def entropy(self) -> Tensor:
        return 1 - self.rate.log()


class Gamma(ExponentialFamily):
    """The wait for `concentration` events that happen at `rate`."""

    arg_constraints, support, has_rsample = {"concentration": positive, "rate": positive}, nonnegative, True
    concentration: Tensor
    rate: Tensor
    mean = derived(lambda self: self.concentration / self.rate)
    mode = derived(lambda self: ((self.concentration - 1) / self.rate).clamp(min=0))
    variance = derived(lambda self: self.concentration / self.rate.square())

    def __init__(self, concentration: Any, rate: Any, validate_args: Flag = None) -> None:
        self._set_up(validate_args, concentration=concentration, rate=rate)

    def rsample(self, sample_shape: Sizes = ()) -> Tensor:
        draws = _standard_gamma(self.concentration.expand(self._extended_shape(sample_shape))) / self.rate
        return nudged(draws, dtypes.finfo(draws.dtype).tiny)

    def log_prob(self, value: Tensor) -> Tensor:
        a, value = self.concentration, self._checked(value)
        return a * self.rate.log() + (a - 1).xlogy(value) - self.rate * value - a.lgamma()

    def cdf(self, value: Tensor) -> Tensor:
        return special.gammainc(self.concentration, self.rate * self._checked(value))

    def entropy(self) -> Tensor:
        a = self.concentration
        return a - self.rate.log() + a.lgamma() + (1 - a) * a.digamma()


class Chi2(Gamma):
    """The sum of the squares of `df` normal draws."""

    arg_constraints = {"df": positive} | Gamma.arg_constraints
    df = derived(lambda self: 2 * self.concentration)

    def __init__(self, df: Any, validate_args: Flag = None) -> None:
        super().__init__(df / 2, 0.5, validate_args)


class FisherSnedecor(Distribution):
    """The ratio of two chi-squared draws, each over its degrees of freedom."""

    arg_constraints, support, has_rsample = {"df1": positive, "df2": positive}, positive, True
    df1: Tensor
    df2: Tensor
    mean = derived(lambda self: self.df2 / (self.df2 - 2).where(self.df2 > 2, math.nan))
    mode = derived(lambda self: ((1 - 2 / self.df1) * self.df2 / (self.df2 + 2)).where(self.df1 > 2, math.nan))

    def __init__(self, df1: Any, df2: Any, validate_args: Flag = None) -> None:
        self._set_up(validate_args, df1=df1, df2=df2)

    @derived
    def variance(self) -> Tensor:
        spare = (self.df2 - 4).where(self.df2 > 4, math.nan)
        return 2 * self.mean.square() * (self.df1 + self.df2 - 2) / (self.df1 * spare)

    def rsample(self, sample_shape: Sizes = ()) -> Tensor:
        top, bottom = (Gamma(df / 2, df / 2, False).rsample(sample_shape) for df in (self.df1, self.df2))
        return nudged(top / bottom, dtypes.finfo(top.dtype).tiny)

    def log_prob(self, value: Tensor) -> Tensor:
        a, b, value = self.df1 / 2, self.df2 / 2, self._checked(value)
        return a * (a / b).log() + (a - 1) * value.log() - (a + b) * (a / b * value).log1p() - log_beta(a, b)


class InverseGamma(TransformedDistribution):
    """One over a gamma draw."""

    arg_constraints, support = Gamma.arg_constraints, positive
    concentration, rate = derived(lambda self: self.base_dist.concentration), derived(lambda self: self.base_dist.rate)
    mean = derived(lambda self: self.rate / (self.concentration - 1).clamp(min=0))
    mode = derived(lambda self: self.rate / (self.concentration + 1))
    variance = derived(lambda self: self.mean.square() / (self.concentration - 2).clamp(min=0))

    def __init__(self, concentration: Any, rate: Any, validate_args: Flag = None) -> None:
        base = Gamma(concentration, rate, False)
        super().__init__(base, PowerTransform(base.rate.new_full((), -1)), validate_args)

    def entropy(self) -> Tensor:
        a = self.concentration
        return a + self.rate.log() + a.lgamma() - (1 + a) * a.digamma()


class LogNormal(TransformedDistribution):
    """The exponential of a normal draw."""

    arg_constraints, support, transforms = {"loc": real, "scale": positive}, positive, [ExpTransform()]
    loc, scale = derived(lambda self: self.base_dist.loc), derived(lambda self: self.base_dist.scale)
    mean = derived(lambda self: (self.loc + self.scale.square() / 2).exp())
    mode = derived(lambda self: (self.loc - self.scale.square()).exp())
    variance = derived(lambda self: self.scale.square().expm1() * self.mean.square())

    def __init__(self, loc: Tensor | float, scale: Tensor | float, validate_args: Flag = None) -> None:
        super().__init__(Normal(loc, scale, False), ExpTransform(), validate_args)

    def entropy(self) -> Tensor:
        return self.base_dist.entropy() + self.loc


class _Half(TransformedDistribution):
    """The magnitude of a draw from a distribution that is symmetric about 0."""

    arg_constraints, support = {"scale": positive}, nonnegative
    _whole: Any
    scale, mode = derived(lambda self: self.base_dist.scale), derived(lambda self: ops.zeros_like(self.scale))

    def __init__(self, scale: Tensor | float, validate_args: Flag = None) -> None:
        super().__init__(self._whole(0.0, scale, False), AbsTransform(), validate_args)

    def log_prob(self, value: Tensor) -> Tensor:
        value = self._checked(value)
        return (self.base_dist.log_prob(value) + math.log(2)).where(value >= 0, -math.inf)

    def cdf(self, value: Tensor) -> Tensor:
        return 2 * self.base_dist.cdf(self._checked(value)) - 1

    def icdf(self, value: Tensor) -> Tensor:
        return self.base_dist.icdf((value + 1) / 2)

    def entropy(self) -> Tensor:
        return self.base_dist.entropy() - math.log(2)


class HalfNormal(_Half):
    """The magnitude of a normal draw about 0."""

    _whole = Normal
    mean = derived(lambda self: self.scale * math.sqrt(2 / math.pi))
    variance = derived(lambda self: self.scale.square() * (1 - 2 / math.pi))


class HalfCauchy(_Half):
    """The magnitude of a Cauchy draw about 0."""

    _whole = Cauchy
    mean = variance = derived(lambda self: ops.full_like(self.scale, math.inf))


class Pareto(TransformedDistribution):
    """A power law with exponent `alpha`, from `scale` up."""

    arg_constraints = {"alpha": positive, "scale": positive}
    mean = derived(lambda self: self.scale * self.alpha / (self.alpha - 1).clamp(min=0))
    mode = derived(lambda self: self.scale)
    variance = derived(lambda self: self.mean.square() / (self.alpha * (self.alpha - 2).clamp(min=0)))

    def __init__(self, scale: Any, alpha: Any, validate_args: Flag = None) -> None:
        self.scale, self.alpha = broadcast_all(scale, alpha)
        super().__init__(
            Exponential(self.alpha, False), [ExpTransform(), AffineTransform(0, self.scale)], validate_args
        )

    @constraints.dependent_property(is_discrete=False, event_dim=0)
    def support(self) -> constraints.Constraint:
        return constraints.greater_than_eq(self.scale)

    def entropy(self) -> Tensor:
        return (self.scale / self.alpha).log() + 1 + 1 / self.alpha


class Weibull(TransformedDistribution):
    """The wait for an event whose rate is a power of the time waited."""

    arg_constraints, support = {"scale": positive, "concentration": positive}, positive
    mean = derived(lambda self: self._moment(1))
    mode = derived(lambda self: self.scale * (1 - 1 / self.concentration).clamp(min=0) ** (1 / self.concentration))
    variance = derived(lambda self: self._moment(2) - self.mean.square())

    def __init__(self, scale: Any, concentration: Any, validate_args: Flag = None) -> None:
        self.scale, self.concentration = broadcast_all(scale, concentration)
        steps = [PowerTransform(1 / self.concentration), AffineTransform(0, self.scale)]
        super().__init__(Exponential(ops.ones_like(self.scale), False), steps, validate_args)

    def _moment(self, order: int) -> Tensor:
        return self.scale**order * (1 + order / self.concentration).lgamma().exp()

    def entropy(self) -> Tensor:
        return euler_constant * (1 - 1 / self.concentration) + (self.scale / self.concentration).log() + 1
