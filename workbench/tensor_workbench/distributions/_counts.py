"""Distributions of counts, most of them of tosses of a coin."""

from __future__ import annotations

import math
from typing import Any

from .. import _ops as ops
from .._autograd.modes import no_grad
from .._base.errors import ArgumentError, UnsupportedError
from .._core.layout import Size
from .._core.tensor import Tensor
from .._ops.checks import check
from .._ops.sampling import _standard_gamma
from ..nn import functional as F
from . import constraints
from ._base import Distribution, ExponentialFamily, Flag, Sizes, derived, times_log
from .constraints import nonnegative, nonnegative_integer, real, unit_interval
from .utils import lazy_property, probs_to_logits

# ruff: noqa: RUF012


class Coin(Distribution):
    """A distribution with a chance, which is given as `probs` or as `logits`. The other is computed when it is used."""

    arg_constraints = {"probs": unit_interval, "logits": real}

    @staticmethod
    def _given(probs: Any, logits: Any) -> dict[str, Any]:
        if (probs is None) == (logits is None):
            raise ArgumentError("give either probs or logits")
        return {"logits": logits} if probs is None else {"probs": probs}

    @lazy_property
    def probs(self) -> Tensor:
        return self.logits.sigmoid()

    @lazy_property
    def logits(self) -> Tensor:
        return probs_to_logits(self.probs, is_binary=True)

    @property
    def param_shape(self) -> Size:
        return self.batch_shape

    def _log_chance(self, heads: Tensor, tails: Tensor) -> Tensor:
        """Of this many heads and tails, in one given order."""
        return times_log(heads, F.logsigmoid(self.logits)) + times_log(tails, F.logsigmoid(-self.logits))

    def _toss_entropy(self) -> Tensor:
        return -self._log_chance(self.probs, 1 - self.probs)


class Bernoulli(Coin, ExponentialFamily):
    """One with probability `probs`, or `sigmoid(logits)`, and otherwise zero."""

    support, has_enumerate_support = constraints.boolean, True
    mean, variance = derived(lambda self: self.probs), derived(lambda self: self.probs * (1 - self.probs))
    mode = derived(lambda self: (self.probs > 0.5).to(self.probs.dtype).where(self.probs != 0.5, math.nan))

    def __init__(self, probs: Any = None, logits: Any = None, validate_args: Flag = None) -> None:
        self._set_up(validate_args, **self._given(probs, logits))

    def sample(self, sample_shape: Sizes = ()) -> Tensor:
        return self.probs.detach().expand(self._extended_shape(sample_shape)).bernoulli()

    def log_prob(self, value: Tensor) -> Tensor:
        value = self._checked(value).to(self.logits.dtype)
        return self._log_chance(value, 1 - value)

    def entropy(self) -> Tensor:
        return self._toss_entropy()

    def enumerate_support(self, expand: bool = True) -> Tensor:
        return self._enumerated(self.probs.new_tensor([0, 1]), expand)


class _Tosses(Coin):
    total_count: Tensor

    def _set_up_tosses(self, total_count: Any, probs: Any, logits: Any, validate_args: Flag) -> None:
        self._set_up(validate_args, total_count=total_count, **(given := self._given(probs, logits)))
        self.total_count = self.total_count.to(getattr(self, *given).dtype)


def _log_choices(heads: Tensor, tails: Tensor) -> Tensor:
    return (heads + tails + 1).lgamma() - (heads + 1).lgamma() - (tails + 1).lgamma()


class Binomial(_Tosses):
    """The number of heads in `total_count` tosses."""

    arg_constraints, has_enumerate_support = {"total_count": nonnegative_integer} | Coin.arg_constraints, True
    mean, variance = derived(lambda self: self.total_count * self.probs), derived(lambda s: s.mean * (1 - s.probs))
    mode = derived(lambda self: ((self.total_count + 1) * self.probs).floor().minimum(self.total_count))

    def __init__(self, total_count: Any = 1, probs: Any = None, logits: Any = None, validate_args: Flag = None) -> None:
        self._set_up_tosses(total_count, probs, logits, validate_args)

    @constraints.dependent_property(is_discrete=True, event_dim=0)
    def support(self) -> constraints.Constraint:
        return constraints.integer_interval(0, self.total_count)

    @no_grad()
    def sample(self, sample_shape: Sizes = ()) -> Tensor:
        shape = self._extended_shape(sample_shape)
        return ops.binomial(self.total_count.expand(shape), self.probs.expand(shape))

    def log_prob(self, value: Tensor) -> Tensor:
        heads = self._checked(value).to(self.total_count.dtype)
        return _log_choices(heads, self.total_count - heads) + self._log_chance(heads, self.total_count - heads)

    def enumerate_support(self, expand: bool = True) -> Tensor:
        count = self.total_count
        if count.min() != count.max():
            raise UnsupportedError("the values can be listed only if total_count is the same throughout the batch")
        return self._enumerated(ops.arange(int(count.max()) + 1, dtype=count.dtype, device=count.device), expand)

    def entropy(self) -> Tensor:
        logs = self.log_prob(self.enumerate_support(False))
        return -times_log(logs.exp(), logs).sum(0)


class NegativeBinomial(_Tosses):
    """The number of heads before `total_count` tails."""

    arg_constraints = {"total_count": nonnegative, "probs": constraints.half_open_interval(0.0, 1.0), "logits": real}
    support = nonnegative_integer
    mean = derived(lambda self: self.total_count * self.logits.exp())
    mode = derived(lambda self: ((self.total_count - 1) * self.logits.exp()).floor().clamp(min=0))
    variance = derived(lambda self: self.mean / (-self.logits).sigmoid())

    def __init__(self, total_count: Any, probs: Any = None, logits: Any = None, validate_args: Flag = None) -> None:
        self._set_up_tosses(total_count, probs, logits, validate_args)

    @no_grad()
    def sample(self, sample_shape: Sizes = ()) -> Tensor:
        count = self.total_count.expand(self._extended_shape(sample_shape))
        return ops.poisson((_standard_gamma(count.where(count > 0, 1)) * self.logits.exp()).where(count > 0, 0))

    def log_prob(self, value: Tensor) -> Tensor:
        heads, tails = self._checked(value).to(self.total_count.dtype), self.total_count
        return _log_choices(heads, tails - 1).where(heads + tails > 0, 0) + self._log_chance(heads, tails)


class Geometric(Coin):
    """The number of tails before the first head."""

    support = nonnegative_integer
    mean, mode = derived(lambda self: 1 / self.probs - 1), derived(lambda self: ops.zeros_like(self.probs))
    variance = derived(lambda self: self.mean / self.probs)

    def __init__(self, probs: Any = None, logits: Any = None, validate_args: Flag = None) -> None:
        self._set_up(validate_args, **self._given(probs, logits))
        if self._validate_args and probs is not None:
            check(self.probs > 0, "the parameter probs of this Geometric must be above 0")

    @no_grad()
    def sample(self, sample_shape: Sizes = ()) -> Tensor:
        return (self._uniform(sample_shape, self.probs).log() / (-self.probs).log1p()).floor()

    def log_prob(self, value: Tensor) -> Tensor:
        return self.probs.log() + times_log(self._checked(value), (-self.probs).log1p())

    def entropy(self) -> Tensor:
        return self._toss_entropy() / self.probs


class Poisson(ExponentialFamily):
    """The number of events in a time in which `rate` are expected."""

    arg_constraints, support = {"rate": nonnegative}, nonnegative_integer
    rate: Tensor
    mean = variance = derived(lambda self: self.rate)
    mode = derived(lambda self: self.rate.floor())

    def __init__(self, rate: Tensor | float, validate_args: Flag = None) -> None:
        self._set_up(validate_args, rate=rate)

    def sample(self, sample_shape: Sizes = ()) -> Tensor:
        return ops.poisson(self.rate.detach().expand(self._extended_shape(sample_shape)))

    def log_prob(self, value: Tensor) -> Tensor:
        value = self._checked(value)
        return value.xlogy(self.rate) - self.rate - (value + 1).lgamma()
