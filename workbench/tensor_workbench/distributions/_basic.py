"""The base class, and the distributions that most programs need."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from .. import _ops as ops
from .._autograd.modes import no_grad
from .._base import dtypes
from .._base.errors import ArgumentError, UnsupportedError
from .._core.layout import Size
from .._core.tensor import Tensor
from ..nn import functional as F
from ..special import ndtr

LOG_ROOT_TAU = math.log(math.tau) / 2


def broadcast(*values: Tensor | float) -> Sequence[Tensor]:
    like = next((x for x in values if isinstance(x, Tensor)), ops.empty(0))
    return ops.broadcast_tensors([x if isinstance(x, Tensor) else like.new_full((), x) for x in values])


def _one_of(probs: Any, logits: Any) -> Tensor:
    if (probs is None) == (logits is None):
        raise ArgumentError("give either probs or logits")
    return broadcast(logits if probs is None else probs)[0]


def _inside(probs: Tensor) -> Tensor:
    eps = dtypes.finfo(probs.dtype).eps
    return probs.clamp(eps, 1 - eps)


class Distribution:
    """A batch of distributions. Only `validate_args=True` checks the parameters, since that reads their values."""

    has_rsample = False

    def __init__(
        self, batch_shape: Sequence[int] = (), event_shape: Sequence[int] = (), validate_args: bool | None = None
    ) -> None:
        self.batch_shape, self.event_shape = Size(batch_shape), Size(event_shape)
        if validate_args and not self._valid().all():
            raise ArgumentError(f"a parameter of this {type(self).__name__} is NaN or out of its range")

    @staticmethod
    def set_default_validate_args(value: bool) -> None:
        """Only False, the default, is accepted."""
        if value:
            raise UnsupportedError("parameters are checked only where validate_args=True is passed")

    def _valid(self) -> Tensor:
        return ops.tensor(True)

    def _shape(self, sample_shape: Sequence[int]) -> tuple[int, ...]:
        return (*sample_shape, *self.batch_shape, *self.event_shape)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        """Draws through which gradients flow to the parameters."""
        raise UnsupportedError(f"draws from a {type(self).__name__} have no gradient; use sample()")

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        """Draws of shape `sample_shape + batch_shape + event_shape`."""
        with no_grad():
            return self.rsample(sample_shape)

    def log_prob(self, value: Tensor) -> Tensor:
        """The logarithm of the density, or of the probability, at a value."""
        raise UnsupportedError(f"{type(self).__name__} does not define log_prob()")

    def entropy(self) -> Tensor:
        """The entropy of each distribution in the batch, in nats."""
        raise UnsupportedError(f"{type(self).__name__} does not define entropy()")

    def _divergence_from(self, other: Any) -> Tensor:
        raise UnsupportedError(f"the divergence between two of {type(self).__name__} is not supported")


class Normal(Distribution):
    """The bell curve with mean `loc` and standard deviation `scale`."""

    has_rsample = True

    def __init__(self, loc: Tensor | float, scale: Tensor | float, validate_args: bool | None = None) -> None:
        self.loc, self.scale = self.mean, self.stddev = broadcast(loc, scale)
        self.mode = self.loc
        super().__init__(self.loc.shape, (), validate_args)

    @property
    def variance(self) -> Tensor:
        return self.scale.square()

    def _valid(self) -> Tensor:
        return (self.scale > 0) & ~self.loc.isnan()

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self.loc + self.scale * ops.randn(
            self._shape(sample_shape), dtype=self.loc.dtype, device=self.loc.device
        )

    def log_prob(self, value: Tensor) -> Tensor:
        return -0.5 * ((value - self.loc) / self.scale).square() - self.scale.log() - LOG_ROOT_TAU

    def entropy(self) -> Tensor:
        return self.scale.log() + (0.5 + LOG_ROOT_TAU)

    def cdf(self, value: Tensor) -> Tensor:
        """The probability of a draw below a value."""
        return ndtr((value - self.loc) / self.scale)

    def icdf(self, value: Tensor) -> Tensor:
        """The inverse of `cdf`."""
        return self.loc + self.scale * (2 * value - 1).erfinv() * math.sqrt(2)

    def expand(self, batch_shape: Sequence[int]) -> Normal:
        """The same distributions, broadcast to a larger batch."""
        return Normal(self.loc.expand(batch_shape), self.scale.expand(batch_shape))

    def _divergence_from(self, other: Normal) -> Tensor:
        return 0.5 * self.variance / other.variance - other.log_prob(self.loc) - self.entropy()


class Uniform(Distribution):
    """Even between `low` and `high`."""

    has_rsample = True

    def __init__(self, low: Tensor | float, high: Tensor | float, validate_args: bool | None = None) -> None:
        self.low, self.high = broadcast(low, high)
        super().__init__(self.low.shape, (), validate_args)

    @property
    def mean(self) -> Tensor:
        return (self.low + self.high) / 2

    def _valid(self) -> Tensor:
        return self.low < self.high

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        fractions = ops.rand(self._shape(sample_shape), dtype=self.low.dtype, device=self.low.device)
        return self.low + (self.high - self.low) * fractions

    def log_prob(self, value: Tensor) -> Tensor:
        return (-self.entropy()).where((self.low <= value) & (value < self.high), -math.inf)

    def entropy(self) -> Tensor:
        return (self.high - self.low).log()


class Bernoulli(Distribution):
    """One with probability `probs`, or `sigmoid(logits)`, and otherwise zero."""

    def __init__(self, probs: Any = None, logits: Any = None, validate_args: bool | None = None) -> None:
        given = _one_of(probs, logits)
        self.probs, self.logits = (given.sigmoid(), given) if probs is None else (given, _inside(given).logit())
        self.mean = self.probs
        super().__init__(given.shape, (), validate_args)

    def _valid(self) -> Tensor:
        return (self.probs >= 0) & (self.probs <= 1)

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self.probs.detach().expand(self._shape(sample_shape)).bernoulli()

    def log_prob(self, value: Tensor) -> Tensor:
        logits, value = broadcast(self.logits, value)
        return -F.binary_cross_entropy_with_logits(logits, value, reduction="none")

    def entropy(self) -> Tensor:
        return -self.log_prob(self.probs)

    def _divergence_from(self, other: Bernoulli) -> Tensor:
        return -other.log_prob(self.probs) - self.entropy()


class Categorical(Distribution):
    """An index into the last axis, in proportion to `probs` or to `exp(logits)`."""

    def __init__(self, probs: Any = None, logits: Any = None, validate_args: bool | None = None) -> None:
        given = _one_of(probs, logits)
        self.probs = given.softmax(-1) if probs is None else given / given.sum(-1, True)
        self.logits = given.log_softmax(-1) if probs is None else _inside(self.probs).log()
        super().__init__(given.shape[:-1], (), validate_args)

    @property
    def mode(self) -> Tensor:
        return self.probs.argmax(-1)

    def _valid(self) -> Tensor:
        return self.probs >= 0

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        draws = self.probs.detach().reshape(-1, self.probs.shape[-1]).multinomial(math.prod(sample_shape), True)
        return draws.T.reshape(self._shape(sample_shape))

    def log_prob(self, value: Tensor) -> Tensor:
        index, logits = broadcast(value.long().unsqueeze(-1), self.logits)
        return logits.gather(-1, index[..., :1]).squeeze(-1)

    def _expected(self, values: Tensor) -> Tensor:
        return (self.probs * values.where(self.probs > 0, 0)).sum(-1)

    def entropy(self) -> Tensor:
        return -self._expected(self.logits)

    def _divergence_from(self, other: Categorical) -> Tensor:
        return self._expected(self.logits - other.logits.where(other.probs > 0, -math.inf))


class Independent(Distribution):
    """A distribution whose last batch axes count as one event, so that `log_prob` sums over them."""

    def __init__(
        self, base_distribution: Distribution, reinterpreted_batch_ndims: int, validate_args: bool | None = None
    ) -> None:
        self.base_dist, batch = base_distribution, base_distribution.batch_shape
        self.reinterpreted_batch_ndims, kept = reinterpreted_batch_ndims, len(batch) - reinterpreted_batch_ndims
        if not 0 <= kept <= len(batch):
            raise ArgumentError(f"a batch of shape {list(batch)} does not have {reinterpreted_batch_ndims} axes")
        super().__init__(batch[:kept], batch[kept:] + base_distribution.event_shape, validate_args)
        self.has_rsample = base_distribution.has_rsample

    @property
    def mean(self) -> Tensor:
        return self.base_dist.mean  # type: ignore[attr-defined]

    def _summed(self, values: Tensor) -> Tensor:
        return values.sum(tuple(range(-count, 0))) if (count := self.reinterpreted_batch_ndims) else values

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self.base_dist.rsample(sample_shape)

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self.base_dist.sample(sample_shape)

    def log_prob(self, value: Tensor) -> Tensor:
        return self._summed(self.base_dist.log_prob(value))

    def entropy(self) -> Tensor:
        return self._summed(self.base_dist.entropy())

    def _divergence_from(self, other: Independent) -> Tensor:
        return self._summed(kl_divergence(self.base_dist, other.base_dist))


def kl_divergence(p: Distribution, q: Distribution) -> Tensor:
    """`KL(p ‖ q)`, for two distributions of one kind."""
    if type(p) is not type(q) or len(p.event_shape) != len(q.event_shape):
        raise UnsupportedError(
            f"the divergence of this {type(p).__name__} from this {type(q).__name__} is not supported"
        )
    return p._divergence_from(q)
