"""Distributions over categories, which lie along the last axis of the parameters."""

from __future__ import annotations

import math
from typing import Any

from .. import _ops as ops
from .._base.errors import ShapeError, UnsupportedError
from .._core.layout import Size
from .._core.tensor import Tensor
from ..nn import functional as F
from . import constraints
from ._base import Distribution, Flag, Sizes, derived, times_log
from ._counts import Binomial, Coin
from .utils import broadcast_all, lazy_property, probs_to_logits

# ruff: noqa: RUF012


class Categorical(Distribution):
    """An index into the last axis, in proportion to `probs` or to `exp(logits)`."""

    arg_constraints = {"probs": constraints.simplex, "logits": constraints.real_vector}
    has_enumerate_support = True
    mean = variance = derived(lambda self: self.probs.new_full(self.batch_shape, math.nan))
    mode = derived(lambda self: self.probs.argmax(-1))

    def __init__(self, probs: Any = None, logits: Any = None, validate_args: Flag = None) -> None:
        [given] = broadcast_all(*Coin._given(probs, logits).values())
        if not given.ndim:
            raise ShapeError("probs or logits needs a last axis, with an entry for each category")
        if probs is None:
            self.logits = (given if given.is_floating_point() else given * 1.0).log_softmax(-1)
        else:
            self.probs = given / given.abs().sum(-1, True)  # A negative one stays so, to be caught.
        super().__init__(given.shape[:-1], (), validate_args)

    @lazy_property
    def probs(self) -> Tensor:
        return self.logits.softmax(-1)

    @lazy_property
    def logits(self) -> Tensor:
        return probs_to_logits(self.probs)

    @property
    def _param(self) -> Tensor:
        return self.logits if "logits" in vars(self) else self.probs

    @property
    def param_shape(self) -> Size:
        return self._param.shape

    @property
    def _num_events(self) -> int:
        return self._param.shape[-1]

    @constraints.dependent_property(is_discrete=True, event_dim=0)
    def support(self) -> constraints.Constraint:
        return constraints.integer_interval(0, self._num_events - 1)

    def sample(self, sample_shape: Sizes = ()) -> Tensor:
        draws = self.probs.detach().reshape(-1, self._num_events).multinomial(math.prod(sample_shape), True)
        return draws.T.reshape(self._extended_shape(sample_shape))

    def log_prob(self, value: Tensor) -> Tensor:
        index, logits = broadcast_all(self._checked(value).long().unsqueeze(-1), self.logits)
        return logits.gather(-1, index[..., :1]).squeeze(-1)

    def entropy(self) -> Tensor:
        return -times_log(self.probs, self.logits).sum(-1)

    def enumerate_support(self, expand: bool = True) -> Tensor:
        return self._enumerated(ops.arange(self._num_events, device=self._param.device), expand)


class OverCategories(Distribution):
    """A distribution of vectors that is built on a `Categorical`."""

    arg_constraints = Categorical.arg_constraints
    probs, logits = derived(lambda self: self._index.probs), derived(lambda self: self._index.logits)
    param_shape, _categorical = derived(lambda self: self._index.param_shape), derived(lambda self: self._index)

    def __init__(self, probs: Any = None, logits: Any = None, validate_args: Flag = None) -> None:
        self._index = Categorical(probs, logits, validate_args)
        super().__init__(self._index.batch_shape, self._index.param_shape[-1:], False)
        self._validate_args = self._index._validate_args


class OneHotCategorical(OverCategories):
    """`Categorical`, with each draw as a vector that has a one at its index."""

    support, has_enumerate_support = constraints.one_hot, True
    mean, variance = derived(lambda self: self.probs), derived(lambda self: self.probs * (1 - self.probs))
    mode = derived(lambda self: self._marked(self._index.mode))

    def _marked(self, index: Tensor) -> Tensor:
        return F.one_hot(index, self.event_shape[0]).to(self.probs.dtype)

    def sample(self, sample_shape: Sizes = ()) -> Tensor:
        return self._marked(self._index.sample(sample_shape))

    def log_prob(self, value: Tensor) -> Tensor:
        return self._index.log_prob(self._checked(value).argmax(-1))

    def entropy(self) -> Tensor:
        return self._index.entropy()

    def enumerate_support(self, expand: bool = True) -> Tensor:
        return self._enumerated(self._marked(ops.arange(self.event_shape[0], device=self.probs.device)), expand)


class OneHotCategoricalStraightThrough(OneHotCategorical):
    """Its draws take the gradient of the probabilities."""

    has_rsample = True

    def rsample(self, sample_shape: Sizes = ()) -> Tensor:
        return self.sample(sample_shape) + (self.probs - self.probs.detach())


class Multinomial(OverCategories):
    """How often each category comes in `total_count` draws."""

    mean = derived(lambda self: self.total_count * self.probs)
    variance = derived(lambda self: self.mean * (1 - self.probs))

    def __init__(self, total_count: int = 1, probs: Any = None, logits: Any = None, validate_args: Flag = None) -> None:
        if not isinstance(total_count, int):
            raise UnsupportedError("total_count must be one int for the whole batch")
        self.total_count = total_count
        super().__init__(probs, logits, validate_args)

    @constraints.dependent_property(is_discrete=True, event_dim=1)
    def support(self) -> constraints.Constraint:
        return constraints.multinomial(self.total_count)

    def sample(self, sample_shape: Sizes = ()) -> Tensor:
        draws = self._index.sample((self.total_count, *sample_shape)).movedim(0, -1)
        counts = draws.new_zeros(self._extended_shape(sample_shape)).scatter_add(-1, draws, ops.ones_like(draws))
        return counts.to(self.probs.dtype)

    def log_prob(self, value: Tensor) -> Tensor:
        value = self._checked(value).to(self.logits.dtype)
        return (value.sum(-1) + 1).lgamma() + (times_log(value, self.logits) - (value + 1).lgamma()).sum(-1)

    def entropy(self) -> Tensor:
        each = Binomial(self.total_count, self.probs, validate_args=False)
        counts = each.enumerate_support(False)
        orders = math.lgamma(self.total_count + 1) - (each.log_prob(counts).exp() * (counts + 1).lgamma()).sum((0, -1))
        return self.total_count * self._index.entropy() - orders
