"""Continuous stand-ins for discrete draws, through which gradients flow. They sharpen as `temperature` falls."""

from __future__ import annotations

import math
from typing import Any

from .. import _ops as ops
from .._core.tensor import Tensor
from ..nn import functional as F
from . import constraints
from ._base import Flag, Sizes, derived
from ._categories import OverCategories
from ._combined import TransformedDistribution
from ._counts import Coin
from .transforms import ExpTransform, SigmoidTransform


class LogitRelaxedBernoulli(Coin):
    """The logit of a `RelaxedBernoulli`."""

    support, has_rsample = constraints.real, True

    def __init__(self, temperature: Any, probs: Any = None, logits: Any = None, validate_args: Flag = None) -> None:
        self.temperature = ops.as_tensor(temperature)
        self._set_up(validate_args, **self._given(probs, logits))

    def rsample(self, sample_shape: Sizes = ()) -> Tensor:
        return (self.logits + self._uniform(sample_shape, self.logits).logit()) / self.temperature

    def log_prob(self, value: Tensor) -> Tensor:
        noise = self._checked(value) * self.temperature - self.logits
        return self.temperature.log() + F.logsigmoid(noise) + F.logsigmoid(-noise)


class ExpRelaxedCategorical(OverCategories):
    """The logarithm of a `RelaxedOneHotCategorical`."""

    support, has_rsample = constraints.real_vector, True

    def __init__(self, temperature: Any, probs: Any = None, logits: Any = None, validate_args: Flag = None) -> None:
        self.temperature = ops.as_tensor(temperature)
        super().__init__(probs, logits, validate_args)

    def rsample(self, sample_shape: Sizes = ()) -> Tensor:
        gumbels = -(-self._uniform(sample_shape, self.logits).log()).log()
        return ((self.logits + gumbels) / self.temperature).log_softmax(-1)

    def log_prob(self, value: Tensor) -> Tensor:
        scores, count = self.logits - self._checked(value) * self.temperature, self.event_shape[0]
        return scores.log_softmax(-1).sum(-1) + math.lgamma(count) + (count - 1) * self.temperature.log()


class _Relaxed(TransformedDistribution):
    probs, logits = derived(lambda self: self.base_dist.probs), derived(lambda self: self.base_dist.logits)
    temperature = derived(lambda self: self.base_dist.temperature)


class RelaxedBernoulli(_Relaxed):
    """Numbers between 0 and 1, which are above a half with probability `probs`."""

    arg_constraints, support = Coin.arg_constraints, constraints.unit_interval

    def __init__(self, temperature: Any, probs: Any = None, logits: Any = None, validate_args: Flag = None) -> None:
        super().__init__(LogitRelaxedBernoulli(temperature, probs, logits, False), SigmoidTransform(), validate_args)


class RelaxedOneHotCategorical(_Relaxed):
    """Vectors of shares, whose largest is a draw from a `Categorical`."""

    arg_constraints, support = OverCategories.arg_constraints, constraints.simplex

    def __init__(self, temperature: Any, probs: Any = None, logits: Any = None, validate_args: Flag = None) -> None:
        super().__init__(ExpRelaxedCategorical(temperature, probs, logits, False), ExpTransform(), validate_args)
