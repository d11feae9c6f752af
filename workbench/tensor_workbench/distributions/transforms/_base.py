"""The base class of transforms, and those that are made of others."""

from __future__ import annotations

import copy
import math
from collections.abc import Sequence
from typing import Any, ClassVar

from ... import _ops as ops
from ..._base.errors import ArgumentError, ShapeError, UnsupportedError
from ..._core.layout import Size
from ..._core.tensor import Tensor
from .. import constraints
from ..utils import _sum_rightmost


def _same(a: Any, b: Any) -> bool:
    if isinstance(a, Tensor) or isinstance(b, Tensor):
        return a is b or bool((a == b).all())
    return bool(a == b)


class Transform:
    """A subclass gives `_call`, `_inverse`, `log_abs_det_jacobian`, `domain` and `codomain`.

    With `cache_size=1` it remembers its last pair, so that the inverse of a result is the very tensor that gave it.
    """

    bijective: Any = False
    domain: Any
    codomain: Any
    _settings: ClassVar[tuple[str, ...] | None] = None  # The attributes by which two are equal. None: only itself.
    _cached_x_y: tuple[Any, Any] = (None, None)

    def __init__(self, cache_size: int = 0) -> None:
        if cache_size not in (0, 1):
            raise ArgumentError(f"cache_size must be 0 or 1, got {cache_size}")
        self._cache_size = cache_size

    @property
    def event_dim(self) -> int:
        if self.domain.event_dim != self.codomain.event_dim:
            raise ArgumentError("this transform changes the number of dimensions; ask its domain or its codomain")
        return self.domain.event_dim

    @property
    def inv(self) -> Transform:
        return _InverseTransform(self)

    @property
    def sign(self) -> Any:
        """1 if it rises and -1 if it falls."""
        raise UnsupportedError(f"{type(self).__name__} does not define sign")

    def with_cache(self, cache_size: int = 1) -> Transform:
        if cache_size == self._cache_size:
            return self
        twin = copy.copy(self)
        Transform.__init__(twin, cache_size)
        return twin

    def _call(self, x: Tensor) -> Tensor:
        raise UnsupportedError(f"{type(self).__name__} does not define _call()")

    def _inverse(self, y: Tensor) -> Tensor:
        raise UnsupportedError(f"{type(self).__name__} does not define _inverse()")

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        """`log |dy/dx|`, for an input and its result."""
        raise UnsupportedError(f"{type(self).__name__} does not define log_abs_det_jacobian()")

    def __call__(self, x: Tensor) -> Tensor:
        if not self._cache_size:
            return self._call(x)
        if x is not self._cached_x_y[0]:
            self._cached_x_y = x, self._call(x)
        return self._cached_x_y[1]

    def _inv_call(self, y: Tensor) -> Tensor:
        if not self._cache_size:
            return self._inverse(y)
        if y is not self._cached_x_y[1]:
            self._cached_x_y = self._inverse(y), y
        return self._cached_x_y[0]

    def forward_shape(self, shape: Sequence[int]) -> Any:
        return shape

    def inverse_shape(self, shape: Sequence[int]) -> Any:
        return shape

    def __eq__(self, other: object) -> bool:
        if self._settings is None or type(self) is not type(other) or "_settings" not in vars(type(self)):
            return self is other
        return all(_same(getattr(self, name), getattr(other, name)) for name in self._settings)

    def __hash__(self) -> int:
        return id(self) if "_settings" not in vars(type(self)) else hash(type(self))

    def __repr__(self) -> str:
        return f"{type(self).__name__}()"


class _InverseTransform(Transform):
    _settings = ("_inv",)
    domain, codomain = property(lambda self: self._inv.codomain), property(lambda self: self._inv.domain)
    bijective, sign = property(lambda self: self._inv.bijective), property(lambda self: self._inv.sign)
    inv = property(lambda self: self._inv)

    def __init__(self, transform: Transform) -> None:
        super().__init__()
        self._inv = transform

    def with_cache(self, cache_size: int = 1) -> Transform:
        return self._inv.with_cache(cache_size).inv

    def _call(self, x: Tensor) -> Tensor:
        return self._inv._inv_call(x)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return -self._inv.log_abs_det_jacobian(y, x)

    def forward_shape(self, shape: Sequence[int]) -> Any:
        return self._inv.inverse_shape(shape)

    def inverse_shape(self, shape: Sequence[int]) -> Any:
        return self._inv.forward_shape(shape)

    def __repr__(self) -> str:
        return f"_InverseTransform({self._inv!r})"


def widened(constraint: Any, event_dim: int) -> Any:
    """The constraint, with at least this many axes counted as one event."""
    is_wide_enough = constraint is None or constraint.event_dim >= event_dim
    return constraint if is_wide_enough else constraints.independent(constraint, event_dim - constraint.event_dim)


def _start_of(parts: Sequence[Transform]) -> Any:
    """The domain of a chain, whose events are as wide as any of its steps needs."""
    events = 0
    for part in reversed(parts):
        events = max(events + part.domain.event_dim - part.codomain.event_dim, part.domain.event_dim)
    return widened(parts[0].domain, events) if parts else constraints.real


class ComposeTransform(Transform):
    """One transform after another."""

    _settings = ("parts",)
    domain, codomain = property(lambda self: _start_of(self.parts)), property(lambda self: self.inv.domain)
    bijective = property(lambda self: all(part.bijective for part in self.parts))
    sign = property(lambda self: math.prod(part.sign for part in self.parts))
    inv = property(lambda self: ComposeTransform([part.inv for part in reversed(self.parts)]))

    def __init__(self, parts: Sequence[Transform], cache_size: int = 0) -> None:
        super().__init__()
        self.parts = [part.with_cache(cache_size) if cache_size else part for part in parts]

    def with_cache(self, cache_size: int = 1) -> Transform:
        return ComposeTransform([part.with_cache(cache_size) for part in self.parts])

    def _call(self, x: Tensor) -> Tensor:
        for part in self.parts:
            x = part(x)
        return x

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        terms, events = [], self.domain.event_dim
        for left, part in zip(range(len(self.parts), 0, -1), self.parts, strict=True):
            result = part(x) if left > 1 else y
            terms.append(_sum_rightmost(part.log_abs_det_jacobian(x, result), events - part.domain.event_dim))
            x, events = result, events + part.codomain.event_dim - part.domain.event_dim
        return sum(terms[1:], terms[0]) if terms else ops.zeros_like(x)

    def forward_shape(self, shape: Sequence[int]) -> Any:
        for part in self.parts:
            shape = part.forward_shape(shape)
        return Size(shape)

    def inverse_shape(self, shape: Sequence[int]) -> Any:
        return self.inv.forward_shape(shape)

    def __repr__(self) -> str:
        return f"ComposeTransform({self.parts})"


identity_transform = ComposeTransform([])


class IndependentTransform(Transform):
    """Another transform, with more of the last axes counted as one event, over which its determinant is taken."""

    _settings = ("base_transform", "reinterpreted_batch_ndims")
    bijective = property(lambda self: self.base_transform.bijective)
    sign = property(lambda self: self.base_transform.sign)

    def __init__(self, base_transform: Transform, reinterpreted_batch_ndims: int, cache_size: int = 0) -> None:
        super().__init__(cache_size)
        self.base_transform, self.reinterpreted_batch_ndims = base_transform, reinterpreted_batch_ndims
        self.domain = constraints.independent(base_transform.domain, reinterpreted_batch_ndims)
        self.codomain = constraints.independent(base_transform.codomain, reinterpreted_batch_ndims)

    def _call(self, x: Tensor) -> Tensor:
        if x.ndim < self.domain.event_dim:
            raise ShapeError(f"expected at least {self.domain.event_dim} dimensions, got shape {list(x.shape)}")
        return self.base_transform(x)

    def _inverse(self, y: Tensor) -> Tensor:
        return self.base_transform.inv(y)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return _sum_rightmost(self.base_transform.log_abs_det_jacobian(x, y), self.reinterpreted_batch_ndims)

    def forward_shape(self, shape: Sequence[int]) -> Any:
        return self.base_transform.forward_shape(shape)

    def inverse_shape(self, shape: Sequence[int]) -> Any:
        return self.base_transform.inverse_shape(shape)


class _SideBySide(Transform):
    """A transform for each part of a tensor along `dim`."""

    bijective = property(lambda self: all(part.bijective for part in self.transforms))

    def __init__(self, tseq: Sequence[Transform], dim: int = 0, cache_size: int = 0) -> None:
        super().__init__(cache_size)
        self.transforms, self.dim = list(tseq), dim

    def _parts(self, x: Tensor) -> Sequence[Tensor]:
        raise NotImplementedError

    def _joined(self, parts: Sequence[Tensor], dim: int) -> Tensor:
        raise NotImplementedError

    def _call(self, x: Tensor) -> Tensor:
        return self._joined([t(part) for t, part in zip(self.transforms, self._parts(x), strict=True)], self.dim)

    def _inverse(self, y: Tensor) -> Tensor:
        return self._joined([t.inv(part) for t, part in zip(self.transforms, self._parts(y), strict=True)], self.dim)

    def _determinants(self, x: Tensor, y: Tensor) -> list[Tensor]:
        events = max(t.domain.event_dim for t in self.transforms)
        triples = zip(self.transforms, self._parts(x), self._parts(y), strict=True)
        return [_sum_rightmost(t.log_abs_det_jacobian(a, b), events - t.domain.event_dim) for t, a, b in triples]


class CatTransform(_SideBySide):
    """A transform for each stretch along `dim`."""

    domain = property(lambda self: constraints.cat([t.domain for t in self.transforms], self.dim, self.lengths))
    codomain = property(lambda self: constraints.cat([t.codomain for t in self.transforms], self.dim, self.lengths))
    length = property(lambda self: sum(self.lengths))

    def __init__(
        self, tseq: Sequence[Transform], dim: int = 0, lengths: Sequence[int] | None = None, cache_size: int = 0
    ) -> None:
        super().__init__(tseq, dim, cache_size)
        self.lengths = list(lengths or [1] * len(self.transforms))

    def _parts(self, x: Tensor) -> Sequence[Tensor]:
        return x.split(self.lengths, self.dim)

    def _joined(self, parts: Sequence[Tensor], dim: int) -> Tensor:
        return ops.cat(parts, dim)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        terms, axis = self._determinants(x, y), self.dim % x.ndim - x.ndim + self.domain.event_dim
        return ops.cat(terms, axis) if axis < 0 else sum(terms[1:], terms[0])


class StackTransform(_SideBySide):
    """A transform for each position along `dim`."""

    domain = property(lambda self: constraints.stack([t.domain for t in self.transforms], self.dim))
    codomain = property(lambda self: constraints.stack([t.codomain for t in self.transforms], self.dim))

    def _parts(self, x: Tensor) -> Sequence[Tensor]:
        return x.unbind(self.dim)

    def _joined(self, parts: Sequence[Tensor], dim: int) -> Tensor:
        return ops.stack(parts, dim)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return ops.stack(self._determinants(x, y), self.dim)
