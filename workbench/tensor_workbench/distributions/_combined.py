"""Distributions that are made of others."""

from __future__ import annotations

from typing import Any

from .. import _ops as ops
from .._autograd.modes import no_grad
from .._base.errors import ArgumentError, ShapeError, UnsupportedError
from .._core.layout import broadcast
from .._core.tensor import Tensor
from . import constraints
from ._base import Distribution, Flag, Sizes, derived
from .transforms import ComposeTransform, Transform
from .transforms._base import widened
from .utils import _sum_rightmost


class Independent(Distribution):
    """A distribution whose last batch axes count as one event, so that `log_prob` sums over them."""

    has_rsample: Any = derived(lambda self: self.base_dist.has_rsample)
    has_enumerate_support: Any = derived(
        lambda s: not s.reinterpreted_batch_ndims and s.base_dist.has_enumerate_support
    )
    mean, mode = derived(lambda self: self.base_dist.mean), derived(lambda self: self.base_dist.mode)
    variance = derived(lambda self: self.base_dist.variance)

    def __init__(
        self, base_distribution: Distribution, reinterpreted_batch_ndims: int, validate_args: Flag = None
    ) -> None:
        self.base_dist, batch = base_distribution, base_distribution.batch_shape
        self.reinterpreted_batch_ndims, kept = reinterpreted_batch_ndims, len(batch) - reinterpreted_batch_ndims
        if not 0 <= kept <= len(batch):
            raise ArgumentError(f"a batch of shape {list(batch)} does not have {reinterpreted_batch_ndims} axes")
        super().__init__(batch[:kept], batch[kept:] + base_distribution.event_shape, validate_args)

    @constraints.dependent_property
    def support(self) -> Any:
        return widened(self.base_dist.support, len(self.event_shape))

    def rsample(self, sample_shape: Sizes = ()) -> Tensor:
        return self.base_dist.rsample(sample_shape)

    def sample(self, sample_shape: Sizes = ()) -> Tensor:
        return self.base_dist.sample(sample_shape)

    def log_prob(self, value: Tensor) -> Tensor:
        return _sum_rightmost(self.base_dist.log_prob(value), self.reinterpreted_batch_ndims)

    def entropy(self) -> Tensor:
        return _sum_rightmost(self.base_dist.entropy(), self.reinterpreted_batch_ndims)

    def enumerate_support(self, expand: bool = True) -> Tensor:
        if self.reinterpreted_batch_ndims:
            raise UnsupportedError("the values of several independent draws together cannot be listed")
        return self.base_dist.enumerate_support(expand)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.base_dist}, {self.reinterpreted_batch_ndims})"


class TransformedDistribution(Distribution):
    """The draws of `base_distribution`, put through one transform or a list of them."""

    base_dist: Any
    transforms: Any
    has_rsample: Any = derived(lambda self: self.base_dist.has_rsample)

    def __init__(self, base_distribution: Distribution, transforms: Any, validate_args: Flag = None) -> None:
        self.transforms = [transforms] if isinstance(transforms, Transform) else list(transforms)
        if not all(isinstance(step, Transform) for step in self.transforms):
            raise ArgumentError("transforms must be a Transform or a list of them")
        whole, base = ComposeTransform(self.transforms), base_distribution
        shape, events, taken = base._extended_shape(), len(base.event_shape), whole.domain.event_dim
        if len(shape) < taken:
            raise ShapeError(f"the transform takes {taken} dimensions, but a draw has shape {list(shape)}")
        result = whole.forward_shape(shape)
        if (needed := whole.inverse_shape(result)) != shape:  # The transform's parameters have a larger batch.
            base = base.expand(needed[: len(needed) - events])
        self.base_dist = Independent(base, taken - events) if taken > events else base
        kept = len(result) - whole.codomain.event_dim - max(events - taken, 0)
        super().__init__(result[:kept], result[kept:], validate_args)

    @constraints.dependent_property(is_discrete=False)
    def support(self) -> Any:
        return widened(
            self.transforms[-1].codomain if self.transforms else self.base_dist.support, len(self.event_shape)
        )

    def _forward(self, x: Tensor) -> Tensor:
        for step in self.transforms:
            x = step(x)
        return x

    @no_grad()
    def sample(self, sample_shape: Sizes = ()) -> Tensor:
        return self._forward(self.base_dist.sample(sample_shape))

    def rsample(self, sample_shape: Sizes = ()) -> Tensor:
        return self._forward(self.base_dist.rsample(sample_shape))

    def log_prob(self, value: Tensor) -> Tensor:
        y, events = self._checked(value), len(self.event_shape)
        total: Any = 0.0
        for step in reversed(self.transforms):
            x, events = step.inv(y), events + step.domain.event_dim - step.codomain.event_dim
            total, y = total - _sum_rightmost(step.log_abs_det_jacobian(x, y), events - step.domain.event_dim), x
        return total + _sum_rightmost(self.base_dist.log_prob(y), events - len(self.base_dist.event_shape))

    def _upright(self, probability: Tensor) -> Tensor:
        """A falling transform exchanges what lies below a value with what lies above."""
        sign = ComposeTransform(self.transforms).sign
        if isinstance(sign, Tensor):
            return ops.where(sign > 0, probability, 1 - probability)
        return probability if sign > 0 else 1 - probability

    def cdf(self, value: Tensor) -> Tensor:
        return self._upright(self.base_dist.cdf(ComposeTransform(self.transforms).inv(self._checked(value))))

    def icdf(self, value: Tensor) -> Tensor:
        return self._forward(self.base_dist.icdf(self._upright(value)))


class MixtureSameFamily(Distribution):
    """A `Categorical` chooses among the distributions along the last batch axis of `component_distribution`."""

    mean = derived(lambda self: self._averaged(self.component_distribution.mean))

    def __init__(self, mixture_distribution: Any, component_distribution: Any, validate_args: Flag = None) -> None:
        self.mixture_distribution, self.component_distribution = mixture_distribution, component_distribution
        if not hasattr(mixture_distribution, "_num_events") or not isinstance(component_distribution, Distribution):
            raise ArgumentError("a mixture takes a Categorical, and a Distribution that holds its components")
        weights, batch = mixture_distribution.param_shape, component_distribution.batch_shape
        if weights[-1:] != batch[-1:]:
            raise ShapeError(f"weights of shape {list(weights)} do not fit components of batch shape {list(batch)}")
        if (full := broadcast(tuple(weights), tuple(batch))) != batch:
            self.component_distribution = component_distribution.expand(full)
        super().__init__(full[:-1], component_distribution.event_shape, validate_args)

    @constraints.dependent_property
    def support(self) -> Any:
        each = self.component_distribution.support
        return each and constraints.MixtureSameFamilyConstraint(each)

    def _for_each(self, x: Tensor) -> Tensor:
        return x.unsqueeze(-1 - len(self.event_shape))

    def _averaged(self, values: Tensor) -> Tensor:
        weights = self.mixture_distribution.probs[(..., *[None] * len(self.event_shape))]
        return (weights * values).sum(-1 - len(self.event_shape))

    @derived
    def variance(self) -> Tensor:
        parts = self.component_distribution
        return self._averaged(parts.variance + (parts.mean - self._for_each(self.mean)).square())

    @no_grad()
    def sample(self, sample_shape: Sizes = ()) -> Tensor:
        chosen = self.mixture_distribution.expand(self.batch_shape).sample(sample_shape)
        index = chosen[(..., None, *[None] * len(self.event_shape))].expand(*chosen.shape, 1, *self.event_shape)
        return self.component_distribution.sample(sample_shape).gather(chosen.ndim, index).squeeze(chosen.ndim)

    def log_prob(self, value: Tensor) -> Tensor:
        logs = self.component_distribution.log_prob(self._for_each(self._checked(value)))
        return (logs + self.mixture_distribution.logits.log_softmax(-1)).logsumexp(-1)

    def cdf(self, value: Tensor) -> Tensor:
        return self._averaged(self.component_distribution.cdf(self._for_each(value)))

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.mixture_distribution}, {self.component_distribution})"
