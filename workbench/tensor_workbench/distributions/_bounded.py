"""Distributions on an interval, the simplex and the circle."""

from __future__ import annotations

import math
from typing import Any

from .. import _ops as ops
from .. import special
from .._autograd.modes import no_grad
from .._base import dtypes
from .._base.errors import ShapeError
from .._core.tensor import Tensor
from .._ops.sampling import _standard_gamma
from . import constraints
from ._base import Distribution, ExponentialFamily, Flag, Sizes, derived, nudged
from ._combined import TransformedDistribution
from ._counts import Coin
from .constraints import positive, real, unit_interval
from .transforms import AffineTransform, PowerTransform
from .utils import broadcast_all, euler_constant

# ruff: noqa: RUF012


def log_beta(a: Any, b: Any) -> Tensor:
    return a.lgamma() + b.lgamma() - (a + b).lgamma()


def _inside(shares: Tensor) -> Tensor:
    limits = dtypes.finfo(shares.dtype)
    return nudged(shares, limits.tiny, 1 - limits.eps / 2)


class Uniform(Distribution):
    """Even between `low` and `high`."""

    has_rsample = True
    low: Tensor
    high: Tensor
    mean, mode = derived(lambda self: (self.low + self.high) / 2), derived(lambda self: self.high * math.nan)
    variance = derived(lambda self: (self.high - self.low).square() / 12)

    def __init__(self, low: Tensor | float, high: Tensor | float, validate_args: Flag = None) -> None:
        self._set_up(validate_args, low=low, high=high)

    @derived
    def arg_constraints(self) -> dict[str, constraints.Constraint]:
        return {"low": constraints.less_than(self.high), "high": constraints.greater_than(self.low)}

    @constraints.dependent_property(is_discrete=False, event_dim=0)
    def support(self) -> constraints.Constraint:
        return constraints.interval(self.low, self.high)

    def rsample(self, sample_shape: Sizes = ()) -> Tensor:
        return self.icdf(self._uniform(sample_shape, self.low))

    def log_prob(self, value: Tensor) -> Tensor:
        value = self._checked(value)
        return (-self.entropy()).where((self.low <= value) & (value < self.high), -math.inf)

    def cdf(self, value: Tensor) -> Tensor:
        return ((self._checked(value) - self.low) / (self.high - self.low)).clamp(0, 1)

    def icdf(self, value: Tensor) -> Tensor:
        return self.low + (self.high - self.low) * value

    def entropy(self) -> Tensor:
        return (self.high - self.low).log()


class Dirichlet(ExponentialFamily):
    """Vectors of shares that sum to 1."""

    arg_constraints = {"concentration": constraints.independent(positive, 1)}
    support, has_rsample = constraints.simplex, True
    mean = derived(lambda self: self.concentration / self.concentration.sum(-1, True))
    variance = derived(lambda self: self.mean * (1 - self.mean) / (self.concentration.sum(-1, True) + 1))

    def __init__(self, concentration: Tensor, validate_args: Flag = None) -> None:
        if not concentration.ndim:
            raise ShapeError("concentration needs a last axis, with an entry for each share")
        self.concentration = concentration
        super().__init__(concentration.shape[:-1], concentration.shape[-1:], validate_args)

    @derived
    def mode(self) -> Tensor:
        """Where every concentration is below 1, each corner is a mode, and this is the first."""
        excess = (self.concentration - 1).clamp(min=0)
        corner = ops.arange(self.event_shape[0], device=excess.device) == 0
        return ops.where((self.concentration < 1).all(-1, True), corner.to(excess.dtype), excess / excess.sum(-1, True))

    def _log_volume(self) -> Tensor:
        return self.concentration.lgamma().sum(-1) - self.concentration.sum(-1).lgamma()

    def _mean_logs(self) -> Tensor:
        return self.concentration.digamma() - self.concentration.sum(-1, True).digamma()

    def rsample(self, sample_shape: Sizes = ()) -> Tensor:
        # A gamma draw for `a` is one for `a + 1` times `u ** (1 / a)`. As a logarithm, that cannot underflow.
        a = self.concentration.expand(self._extended_shape(sample_shape))
        return _inside((_standard_gamma(a + 1).log() + self._uniform(sample_shape, a).log() / a).softmax(-1))

    def log_prob(self, value: Tensor) -> Tensor:
        return (self.concentration - 1).xlogy(self._checked(value)).sum(-1) - self._log_volume()

    def entropy(self) -> Tensor:
        return self._log_volume() - ((self.concentration - 1) * self._mean_logs()).sum(-1)


class Beta(ExponentialFamily):
    """The first share of a `Dirichlet` of two."""

    arg_constraints = {"concentration1": positive, "concentration0": positive}
    support, has_rsample = unit_interval, True
    concentration1: Tensor
    concentration0: Tensor
    _shares = derived(lambda self: Dirichlet(ops.stack([self.concentration1, self.concentration0], -1), False))
    mean, mode = derived(lambda self: self._shares.mean[..., 0]), derived(lambda self: self._shares.mode[..., 0])
    variance = derived(lambda self: self._shares.variance[..., 0])

    def __init__(self, concentration1: Any, concentration0: Any, validate_args: Flag = None) -> None:
        self._set_up(validate_args, concentration1=concentration1, concentration0=concentration0)

    def rsample(self, sample_shape: Sizes = ()) -> Tensor:
        return self._shares.rsample(sample_shape)[..., 0]

    def log_prob(self, value: Tensor) -> Tensor:
        a, b, value = self.concentration1, self.concentration0, self._checked(value)
        return (a - 1).xlogy(value) + special.xlog1py(b - 1, -value) - log_beta(a, b)

    def entropy(self) -> Tensor:
        return self._shares.entropy()


class Kumaraswamy(TransformedDistribution):
    """Much like `Beta`, but with a `cdf` and an `icdf` in closed form."""

    arg_constraints, support = Beta.arg_constraints, unit_interval
    mean, variance = derived(lambda self: self._moment(1)), derived(lambda self: self._moment(2) - self.mean.square())

    def __init__(self, concentration1: Any, concentration0: Any, validate_args: Flag = None) -> None:
        a, b = self.concentration1, self.concentration0 = broadcast_all(concentration1, concentration0)
        steps = [PowerTransform(1 / b), AffineTransform(1.0, -1.0), PowerTransform(1 / a)]
        super().__init__(Uniform(ops.zeros_like(a), 1.0, False), steps, validate_args)

    def _moment(self, order: int) -> Tensor:
        return self.concentration0 * log_beta(1 + order / self.concentration1, self.concentration0).exp()

    @derived
    def mode(self) -> Tensor:
        a, b = self.concentration1, self.concentration0
        return (((a - 1) / (a * b - 1)) ** (1 / a)).where((a >= 1) & (b >= 1), math.nan)

    def log_prob(self, value: Tensor) -> Tensor:
        a, b, value = self.concentration1, self.concentration0, self._checked(value)
        return (a * b).log() + (a - 1).xlogy(value) + special.xlog1py(b - 1, -(value**a))

    def entropy(self) -> Tensor:
        a, b = self.concentration1, self.concentration0
        return (1 - 1 / b) + (1 - 1 / a) * ((b + 1).digamma() + euler_constant) - (a * b).log()


class ContinuousBernoulli(Coin, ExponentialFamily):
    """On the unit interval, with a density proportional to `exp(logits * x)`.

    Between the probabilities `lims`, and wherever else the closed forms would cancel, series take their place.
    """

    support, has_rsample = unit_interval, True

    def __init__(
        self, probs: Any = None, logits: Any = None, lims: tuple[float, float] = (0.499, 0.501),
        validate_args: Flag = None,
    ) -> None:  # fmt: skip
        self._lims = lims
        self._set_up(validate_args, **self._given(probs, logits))

    def _of_slope(self, closed_form: Any, series: Any) -> Tensor:
        slope = self.logits
        is_flat = slope.abs() < max(4 * (self._lims[1] - 0.5), dtypes.finfo(slope.dtype).eps ** (1 / 8))
        return ops.where(is_flat, series(slope), closed_form(slope.where(~is_flat, 1)))

    def _log_volume(self) -> Tensor:
        return self._of_slope(
            lambda t: t.relu() + (-(-t.abs()).expm1() / t.abs()).log(), lambda t: t / 2 + t**2 / 24 - t**4 / 2880
        )

    @derived
    def mean(self) -> Tensor:
        return self._of_slope(
            lambda t: 0.5 + 0.5 / (t / 2).tanh() - 1 / t, lambda t: 0.5 + t / 12 - t**3 / 720 + t**5 / 30240
        )

    @derived
    def variance(self) -> Tensor:
        return self._of_slope(lambda t: t**-2 - (2 * (t / 2).sinh()) ** -2, lambda t: 1 / 12 - t**2 / 240 + t**4 / 6048)

    def rsample(self, sample_shape: Sizes = ()) -> Tensor:
        return self.icdf(self._uniform(sample_shape, self.logits))

    def log_prob(self, value: Tensor) -> Tensor:
        return self.logits * self._checked(value) - self._log_volume()

    def _falling(self, value: Tensor, of_falling: Any, bend: int) -> Tensor:
        """A rising density is a falling one turned round, and a falling one cannot overflow."""
        rises, is_flat = self.logits > 0, self.logits.abs() < 1e-8
        result = of_falling((-self.logits.abs()).where(~is_flat, -1), ops.where(rises, 1 - value, value))
        nearly_even = value + bend * self.logits * value * (1 - value) / 2
        return ops.where(is_flat, nearly_even, ops.where(rises, 1 - result, result)).clamp(0, 1)

    def cdf(self, value: Tensor) -> Tensor:
        return self._falling(self._checked(value), lambda t, x: (t * x).expm1() / t.expm1(), -1)

    def icdf(self, value: Tensor) -> Tensor:
        return self._falling(value, lambda t, u: (u * t.expm1()).log1p() / t, 1)

    def entropy(self) -> Tensor:
        return self._log_volume() - self.logits * self.mean


class VonMises(Distribution):
    """Angles that gather about `loc`. Its variance is the circular one."""

    arg_constraints, support = {"loc": real, "concentration": positive}, real
    loc: Tensor
    concentration: Tensor
    mean = mode = derived(lambda self: self.loc)
    variance = derived(lambda self: 1 - special.i1e(self.concentration) / special.i0e(self.concentration))

    def __init__(self, loc: Any, concentration: Any, validate_args: Flag = None) -> None:
        self._set_up(validate_args, loc=loc, concentration=concentration)

    @no_grad()
    def sample(self, sample_shape: Sizes = ()) -> Tensor:
        """By Best and Fisher's rejection from a wrapped Cauchy distribution, which keeps two draws in three or more."""
        k = self.concentration.double().expand(self._extended_shape(sample_shape))
        spread = (1 + (1 + 4 * k * k).sqrt()) / (2 * k)
        angles, waiting = ops.zeros_like(k), k > 0
        while waiting.any():
            turn, chance = math.pi * (2 * self._uniform(sample_shape, k) - 1), self._uniform(sample_shape, k)
            cosine = (1 + spread * turn.cos()) / (spread + turn.cos())
            gap = k * (spread - cosine)
            angles = ops.where(waiting, turn.sign() * cosine.clamp(-1, 1).acos(), angles)
            waiting = waiting & ((gap / chance).log() + 1 < gap)
        return ((angles + self.loc + math.pi) % math.tau - math.pi).to(self.loc.dtype)

    def log_prob(self, value: Tensor) -> Tensor:
        drop = 2 * ((self._checked(value) - self.loc) / 2).sin().square()
        return -self.concentration * drop - (math.tau * special.i0e(self.concentration)).log()
