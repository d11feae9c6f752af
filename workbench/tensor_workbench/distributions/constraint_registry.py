"""Transforms from unconstrained values into each constraint. `biject_to` is one to one, and `transform_to` cheaper."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from .._base.errors import ArgumentTypeError, UnsupportedError
from . import constraints as C
from . import transforms as T

__all__ = ["ConstraintRegistry", "biject_to", "transform_to"]
__dir__ = __all__.copy


class ConstraintRegistry:
    """Call it with a constraint to get the transform."""

    def __init__(self) -> None:
        self._registry: dict[type, Callable[[Any], T.Transform]] = {}

    def register(self, constraint: Any, factory: Callable[[Any], T.Transform] | None = None) -> Any:
        """Give the function that makes a transform from a constraint of this class. Without one, this decorates it."""
        if factory is None:
            return lambda factory: self.register(constraint, factory)
        kind = type(constraint) if isinstance(constraint, C.Constraint) else constraint
        if not (isinstance(kind, type) and issubclass(kind, C.Constraint)):
            raise ArgumentTypeError(f"expected a constraint or its class, got {constraint!r}")
        self._registry[kind] = factory
        return factory

    def __call__(self, constraint: C.Constraint) -> T.Transform:
        if type(constraint) not in self._registry:
            raise UnsupportedError(f"no transform into {constraint} is known; add one with register()")
        return self._registry[type(constraint)](constraint)


def _then_scaled(first: T.Transform, loc: Any, scale: Any) -> T.Transform:
    is_unit = isinstance(loc, int | float) and isinstance(scale, int | float) and (loc, scale) == (0, 1)
    return first if is_unit else T.ComposeTransform([first, T.AffineTransform(loc, scale)])


def _registry(into_simplex: type[T.Transform]) -> ConstraintRegistry:
    to = ConstraintRegistry()
    to.register(C.real, lambda c: T.identity_transform)
    to.register(C.independent, lambda c: T.IndependentTransform(to(c.base_constraint), c.reinterpreted_batch_ndims))
    for kind in (C.greater_than, C.greater_than_eq):
        to.register(kind, lambda c: _then_scaled(T.ExpTransform(), c.lower_bound, 1))
    to.register(C.less_than, lambda c: _then_scaled(T.ExpTransform(), c.upper_bound, -1))
    for span in (C.interval, C.half_open_interval):
        to.register(span, lambda c: _then_scaled(T.SigmoidTransform(), c.lower_bound, c.upper_bound - c.lower_bound))
    to.register(C.simplex, lambda c: into_simplex())
    to.register(C.corr_cholesky, lambda c: T.CorrCholeskyTransform())
    to.register(C.cat, lambda c: T.CatTransform(list(map(to, c.cseq)), c.dim, c.lengths))
    to.register(C.stack, lambda c: T.StackTransform(list(map(to, c.cseq)), c.dim))
    return to


biject_to, transform_to = _registry(T.StickBreakingTransform), _registry(T.SoftmaxTransform)
transform_to.register(C.lower_cholesky, lambda c: T.LowerCholeskyTransform())
transform_to.register(C.positive_definite, lambda c: T.PositiveDefiniteTransform())
transform_to.register(C.positive_semidefinite, lambda c: T.PositiveDefiniteTransform())
