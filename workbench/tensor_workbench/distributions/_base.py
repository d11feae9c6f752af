"""The base classes of distributions."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NoReturn, Self

from .. import _ops as ops
from .._autograd.engine import grad
from .._autograd.modes import enable_grad, no_grad
from .._base import dtypes
from .._base.errors import ArgumentError, ShapeError, UnsupportedError
from .._core.layout import Size, broadcast
from .._core.tensor import Tensor
from .._ops.checks import check
from . import constraints
from .utils import _sum_rightmost, broadcast_all, lazy_property

Flag = bool | None
Sizes = Sequence[int]


class derived:
    """A property that an instance may also set."""

    def __init__(self, compute: Callable[[Any], Any]) -> None:
        self.compute, self.__doc__ = compute, compute.__doc__

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return self if instance is None else self.compute(instance)


def times_log(weight: Tensor, logarithm: Tensor) -> Tensor:
    """Their product, in which what is impossible counts for nothing if it has no weight."""
    return weight * logarithm.where((weight != 0) | logarithm.isfinite(), 0)


def nudged(x: Tensor, low: float, high: float | None = None) -> Tensor:
    """A draw that rounding put on the edge of its range, moved inside. Its gradient is kept."""
    return x + (x.clamp(low, high) - x).detach().nan_to_num(0)


class Distribution:
    """A batch of distributions. Parameters and values are checked, unless `validate_args` is False.

    A subclass lists its parameters in `arg_constraints`, and the set that its draws lie in as `support`.
    """

    has_rsample = has_enumerate_support = False
    arg_constraints: Any = {}  # noqa: RUF012
    support: Any = None
    _validate_args = True

    def __init__(self, batch_shape: Sizes = (), event_shape: Sizes = (), validate_args: Flag = None) -> None:
        self._batch_shape, self._event_shape = Size(batch_shape), Size(event_shape)
        if validate_args is not None:
            self._validate_args = validate_args
        for name, constraint in self.arg_constraints.items() if self._validate_args else ():
            is_unused = name not in vars(self) and isinstance(getattr(type(self), name, None), lazy_property)
            if not (is_unused or constraints.is_dependent(constraint)):
                message = f"the parameter {name} of this {type(self).__name__} is NaN or outside {constraint}"
                check(constraint.check(getattr(self, name)), message)

    def _set_up(self, validate_args: Flag, **parameters: Any) -> None:
        """For a distribution of numbers: take these parameters, broadcast together."""
        values = broadcast_all(*parameters.values())
        vars(self).update(zip(parameters, values, strict=True))
        Distribution.__init__(self, values[0].shape, (), validate_args)

    @staticmethod
    def set_default_validate_args(value: bool) -> None:
        """Choose whether distributions check their parameters and values where `validate_args` is not given."""
        if value not in (True, False):
            raise ArgumentError(f"validation is on or off; pass True or False, not {value!r}")
        Distribution._validate_args = value

    @derived
    def batch_shape(self) -> Size:
        return self._batch_shape

    @derived
    def event_shape(self) -> Size:
        return self._event_shape

    def _lacks(self, what: str) -> NoReturn:
        raise UnsupportedError(f"{type(self).__name__} does not define {what}")

    mean: Any = derived(lambda self: self._lacks("a mean"))
    mode: Any = derived(lambda self: self._lacks("a mode"))
    variance: Any = derived(lambda self: self._lacks("a variance"))
    stddev: Any = derived(lambda self: self.variance.sqrt())

    def _extended_shape(self, sample_shape: Sizes = ()) -> Size:
        return Size((*sample_shape, *self.batch_shape, *self.event_shape))

    def _uniform(self, sample_shape: Sizes, like: Tensor) -> Tensor:
        """Draws of this distribution's shape, from strictly between 0 and 1."""
        draws = ops.rand(self._extended_shape(sample_shape), dtype=like.dtype, device=like.device)
        return draws.clamp(min=dtypes.finfo(like.dtype).eps / 4)

    def _normal(self, sample_shape: Sizes, like: Tensor) -> Tensor:
        return ops.randn(self._extended_shape(sample_shape), dtype=like.dtype, device=like.device)

    def _validate_sample(self, value: Tensor) -> None:
        name, event = type(self).__name__, self.event_shape
        if value.shape[value.ndim - len(event) :] != event or value.ndim < len(event):
            raise ShapeError(f"a value of this {name} must end in the shape {list(event)}, got {list(value.shape)}")
        broadcast(tuple(value.shape), tuple(self._extended_shape()))
        if (support := self.support) is not None:
            check(support.check(value), f"a value given to this {name} is NaN or outside its support, {support}")

    def _checked(self, value: Any) -> Tensor:
        value = value if isinstance(value, Tensor) else ops.as_tensor(value)
        if self._validate_args:
            self._validate_sample(value)
        return value

    def _get_checked_instance(self, cls: type, _instance: Any = None) -> Any:
        return object.__new__(type(self)) if _instance is None else _instance

    def expand(self, batch_shape: Sizes, _instance: Any = None) -> Self:
        """The same distributions, broadcast to a larger batch. No memory is copied."""
        made, old, new = self._get_checked_instance(Distribution, _instance), self.batch_shape, Size(batch_shape)
        if not self.arg_constraints and not any(isinstance(part, Distribution) for part in vars(self).values()):
            self._lacks("expand(), or the arg_constraints that would name its parameters")
        for name, value in vars(self).items():
            if isinstance(value, Distribution):
                value = value.expand(new + value.batch_shape[len(old) :])
            elif isinstance(value, Tensor) and name in self.arg_constraints:
                value = value.expand(new + value.shape[value.ndim - self.arg_constraints[name].event_dim :])
            vars(made).setdefault(name, value)
        made._batch_shape = made.batch_shape = new
        return made

    def rsample(self, sample_shape: Sizes = ()) -> Tensor:
        """Draws through which gradients flow to the parameters."""
        raise UnsupportedError(f"draws from a {type(self).__name__} have no gradient; use sample()")

    def sample(self, sample_shape: Sizes = ()) -> Tensor:
        """Draws of shape `sample_shape + batch_shape + event_shape`."""
        with no_grad():
            return self.rsample(sample_shape)

    def sample_n(self, n: int) -> Tensor:
        """The older spelling of `sample((n,))`."""
        return self.sample((n,))

    def log_prob(self, value: Tensor) -> Tensor:
        """The logarithm of the density, or of the probability, at a value."""
        self._lacks("log_prob()")

    def cdf(self, value: Tensor) -> Tensor:
        """The probability of a draw at or below a value."""
        self._lacks("cdf()")

    def icdf(self, value: Tensor) -> Tensor:
        """The inverse of `cdf`."""
        self._lacks("icdf()")

    def entropy(self) -> Tensor:
        """The entropy of each distribution in the batch, in nats."""
        self._lacks("entropy()")

    def perplexity(self) -> Tensor:
        return self.entropy().exp()

    def enumerate_support(self, expand: bool = True) -> Tensor:
        """Every possible value, along a new first axis."""
        self._lacks("enumerate_support()")

    def _enumerated(self, values: Tensor, expand: bool) -> Tensor:
        values = values.view(len(values), *[1] * len(self.batch_shape), *self.event_shape)
        return values.expand(self._extended_shape([len(values)])) if expand else values

    def __repr__(self) -> str:
        given = {name: vars(self)[name] for name in self.arg_constraints if name in vars(self)}
        shown = [f"{name}: {x.item() if x.numel() == 1 else x.shape}" for name, x in given.items()]
        return f"{type(self).__name__}({', '.join(shown)})"


class ExponentialFamily(Distribution):
    """A subclass that gives `_natural_params`, `_log_normalizer` and `_mean_carrier_measure` gets its entropy."""

    _natural_params: Any = derived(lambda self: self._lacks("_natural_params"))
    _mean_carrier_measure: Any = derived(lambda self: self._lacks("_mean_carrier_measure"))

    def _log_normalizer(self, *natural_params: Tensor) -> Tensor:
        self._lacks("_log_normalizer()")

    def _tangent_at(self, others: Sequence[Any]) -> Tensor:
        """The plane that touches the log-normalizer at this distribution's natural parameters, at other ones."""
        with enable_grad():
            own = [x * 1 if x.requires_grad else x.detach().requires_grad_() for x in self._natural_params]
            height = self._log_normalizer(*own)
            slopes = grad(height.sum(), own, create_graph=True)
        for x, slope, other in zip(own, slopes, others, strict=True):
            height = height + _sum_rightmost(slope * (other - x), x.ndim - len(self.batch_shape))
        return height

    def entropy(self) -> Tensor:
        return self._tangent_at([0] * len(self._natural_params)) - self._mean_carrier_measure
