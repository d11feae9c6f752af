"""The sets that parameters and draws lie in. `check` gives a mask, with one entry for each event."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from .. import _ops as ops
from .. import linalg
from .._base.errors import ArgumentError, ShapeError, UnsupportedError
from .._core.tensor import Tensor

__all__ = [
    "Constraint", "MixtureSameFamilyConstraint", "boolean", "cat", "corr_cholesky", "dependent", "dependent_property",
    "greater_than", "greater_than_eq", "half_open_interval", "independent", "integer_interval", "interval",
    "is_dependent", "less_than", "lower_cholesky", "lower_triangular", "multinomial", "nonnegative",
    "nonnegative_integer", "one_hot", "positive", "positive_definite", "positive_integer", "positive_semidefinite",
    "real", "real_vector", "simplex", "square", "stack", "symmetric", "unit_interval",
]  # fmt: skip
__dir__ = __all__.copy


def _all(mask: Tensor, count: int) -> Tensor:
    return mask.all(tuple(range(-count, 0))) if count else mask


def _tolerance(value: Tensor) -> float:
    """For a sum that should be 1. In half precision, rounding each term is enough to miss by more than 1e-6."""
    return 1e-2 if value.itemsize < 4 else 1e-6 * max(1.0, value.shape[-1] ** 0.5 / 4)


class Constraint:
    """A set of values. `event_dim` is how many of the last axes make one value."""

    is_discrete: bool = False
    event_dim: int = 0

    def check(self, value: Tensor) -> Tensor:
        raise UnsupportedError(f"{type(self).__name__} does not define check()")

    def __repr__(self) -> str:
        """It reads no tensor's values, since every check puts it in a message."""
        shown = {name: "a tensor" if isinstance(value, Tensor) else value for name, value in vars(self).items()}
        return f"{type(self).__name__.lstrip('_')}({', '.join(f'{name}={value}' for name, value in shown.items())})"


class _Dependent(Constraint):
    """Stands for a set that depends on other values, and so cannot be checked."""

    def __init__(self, *, is_discrete: bool = False, event_dim: int = 0) -> None:
        self.is_discrete, self.event_dim = is_discrete, event_dim

    def __call__(self, *, is_discrete: bool = False, event_dim: int = 0) -> Any:
        return _Dependent(is_discrete=is_discrete, event_dim=event_dim)

    def check(self, value: Tensor) -> Tensor:
        raise ArgumentError("a dependent constraint cannot be checked; ask an instance of the distribution for it")


class _DependentProperty(property, _Dependent):
    """A property that gives an instance's constraint, and on the class is `dependent`."""

    def __init__(self, fn: Any = None, *, is_discrete: bool = False, event_dim: int = 0) -> None:
        property.__init__(self, fn)
        self.is_discrete, self.event_dim = is_discrete, event_dim

    def __call__(self, fn: Callable[[Any], Any]) -> Any:  # type: ignore[override]
        return _DependentProperty(fn, is_discrete=self.is_discrete, event_dim=self.event_dim)


def is_dependent(constraint: Any) -> bool:
    return isinstance(constraint, _Dependent)


class _Real(Constraint):
    def check(self, value: Tensor) -> Tensor:
        return value == value


class _Boolean(Constraint):
    is_discrete = True

    def check(self, value: Tensor) -> Tensor:
        return (value == 0) | (value == 1)


class _GreaterThan(Constraint):
    def __init__(self, lower_bound: Any) -> None:
        self.lower_bound = lower_bound

    def check(self, value: Tensor) -> Tensor:
        return value > self.lower_bound


class _GreaterThanEq(_GreaterThan):
    def check(self, value: Tensor) -> Tensor:
        return value >= self.lower_bound


class _LessThan(Constraint):
    def __init__(self, upper_bound: Any) -> None:
        self.upper_bound = upper_bound

    def check(self, value: Tensor) -> Tensor:
        return value < self.upper_bound


class _Interval(Constraint):
    def __init__(self, lower_bound: Any, upper_bound: Any) -> None:
        self.lower_bound, self.upper_bound = lower_bound, upper_bound

    def check(self, value: Tensor) -> Tensor:
        return (value >= self.lower_bound) & (value <= self.upper_bound)


class _HalfOpenInterval(_Interval):
    def check(self, value: Tensor) -> Tensor:
        return (value >= self.lower_bound) & (value < self.upper_bound)


def _whole(mask: Tensor, value: Tensor) -> Tensor:
    return mask & (value % 1 == 0) if value.is_floating_point() else mask


class _IntegerInterval(_Interval):
    is_discrete = True

    def check(self, value: Tensor) -> Tensor:
        return _whole(super().check(value), value)


class _IntegerGreaterThan(_GreaterThanEq):
    is_discrete = True

    def check(self, value: Tensor) -> Tensor:
        return _whole(super().check(value), value)


class _Simplex(Constraint):
    event_dim = 1

    def check(self, value: Tensor) -> Tensor:
        return (value >= 0).all(-1) & ((value.sum(-1) - 1).abs() < _tolerance(value))


class _OneHot(Constraint):
    is_discrete, event_dim = True, 1

    def check(self, value: Tensor) -> Tensor:
        return boolean.check(value).all(-1) & (value.sum(-1) == 1)


class _Multinomial(_LessThan):
    """Counts that sum to at most the bound."""

    is_discrete, event_dim = True, 1

    def check(self, value: Tensor) -> Tensor:
        return (value >= 0).all(-1) & (value.sum(-1) <= self.upper_bound)


class _Square(Constraint):
    event_dim = 2

    def check(self, value: Tensor) -> Tensor:
        is_square = value.shape[-1] == value.shape[-2]
        return self._holds(value) if is_square else _all(ops.zeros_like(value).bool(), 2)

    def _holds(self, matrix: Tensor) -> Tensor:
        return _all(ops.ones_like(matrix).bool(), 2)


class _Symmetric(_Square):
    def _holds(self, matrix: Tensor) -> Tensor:
        return _all(ops.isclose(matrix, matrix.mT, atol=1e-6), 2)


class _PositiveSemidefinite(_Symmetric):
    def _holds(self, matrix: Tensor) -> Tensor:
        return super()._holds(matrix) & (linalg.eigvalsh(matrix.detach().nan_to_num()) >= 0).all(-1)


class _PositiveDefinite(_Symmetric):
    def _holds(self, matrix: Tensor) -> Tensor:
        return super()._holds(matrix) & (linalg.cholesky_ex(matrix.detach())[1] == 0)


class _LowerTriangular(Constraint):
    event_dim = 2

    def check(self, value: Tensor) -> Tensor:
        return _all(value.tril() == value, 2)


class _LowerCholesky(_LowerTriangular):
    def check(self, value: Tensor) -> Tensor:
        return super().check(value) & (value.diagonal(0, -2, -1) > 0).all(-1)


class _CorrCholesky(_LowerCholesky):
    """The Cholesky factor of a correlation matrix, whose rows have length 1."""

    def check(self, value: Tensor) -> Tensor:
        return super().check(value) & ((value.detach().norm(2, -1) - 1).abs() <= 10 * _tolerance(value)).all(-1)


class _Wrapper(Constraint):
    base_constraint: Constraint

    @property
    def is_discrete(self) -> bool:  # type: ignore[override]
        return self.base_constraint.is_discrete


class _IndependentConstraint(_Wrapper):
    """Another constraint, with more of the last axes counted as one event."""

    def __init__(self, base_constraint: Constraint, reinterpreted_batch_ndims: int) -> None:
        self.base_constraint, self.reinterpreted_batch_ndims = base_constraint, reinterpreted_batch_ndims

    @property
    def event_dim(self) -> int:  # type: ignore[override]
        return self.base_constraint.event_dim + self.reinterpreted_batch_ndims

    def check(self, value: Tensor) -> Tensor:
        if value.ndim < self.event_dim:
            raise ShapeError(f"expected at least {self.event_dim} dimensions, got shape {list(value.shape)}")
        return _all(self.base_constraint.check(value), self.reinterpreted_batch_ndims)


class MixtureSameFamilyConstraint(_Wrapper):
    """The union of the supports of a mixture's components."""

    def __init__(self, base_constraint: Constraint) -> None:
        self.base_constraint = base_constraint

    @property
    def event_dim(self) -> int:  # type: ignore[override]
        return self.base_constraint.event_dim

    def check(self, value: Tensor) -> Tensor:
        return self.base_constraint.check(value.unsqueeze(-1 - self.event_dim)).any(-1)


class _Cat(Constraint):
    """A constraint for each stretch along an axis."""

    def __init__(self, cseq: Sequence[Constraint], dim: int = 0, lengths: Sequence[int] | None = None) -> None:
        self.cseq, self.dim, self.lengths = list(cseq), dim, list(lengths or [1] * len(cseq))
        self.is_discrete, self.event_dim = any(c.is_discrete for c in cseq), max(c.event_dim for c in cseq)

    def check(self, value: Tensor) -> Tensor:
        parts = zip(self.cseq, value.split(self.lengths, self.dim), strict=True)
        return ops.cat([constraint.check(part) for constraint, part in parts], self.dim)


class _Stack(Constraint):
    """A constraint for each position along an axis."""

    def __init__(self, cseq: Sequence[Constraint], dim: int = 0) -> None:
        self.cseq, self.dim, inner = list(cseq), dim, max(c.event_dim for c in cseq)
        self.is_discrete, self.event_dim = any(c.is_discrete for c in cseq), inner + (dim + inner < 0)

    def check(self, value: Tensor) -> Tensor:
        parts = zip(self.cseq, value.unbind(self.dim), strict=True)
        return ops.stack([constraint.check(part) for constraint, part in parts], self.dim)


dependent, independent, cat, stack = _Dependent(), _IndependentConstraint, _Cat, _Stack
dependent_property: Any = _DependentProperty
greater_than, greater_than_eq, less_than = _GreaterThan, _GreaterThanEq, _LessThan
interval, half_open_interval, integer_interval = _Interval, _HalfOpenInterval, _IntegerInterval
real, positive, nonnegative, unit_interval = _Real(), _GreaterThan(0.0), _GreaterThanEq(0.0), _Interval(0.0, 1.0)
boolean, nonnegative_integer, positive_integer = _Boolean(), _IntegerGreaterThan(0), _IntegerGreaterThan(1)
real_vector, simplex, one_hot, multinomial = independent(real, 1), _Simplex(), _OneHot(), _Multinomial
square, symmetric, lower_triangular = _Square(), _Symmetric(), _LowerTriangular()
positive_semidefinite, positive_definite = _PositiveSemidefinite(), _PositiveDefinite()
lower_cholesky, corr_cholesky = _LowerCholesky(), _CorrCholesky()
