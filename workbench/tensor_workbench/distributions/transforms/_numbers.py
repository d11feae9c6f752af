"""Transforms of single numbers."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from ... import _ops as ops
from ..._base import dtypes
from ..._core.layout import Size, broadcast
from ..._core.tensor import Tensor
from ...nn import functional as F
from .. import constraints
from ..constraints import positive, real, unit_interval
from ..utils import _sum_rightmost, broadcast_all
from ._base import Transform, widened


def inside_unit(y: Tensor) -> Tensor:
    limits = dtypes.finfo(y.dtype)
    return y.clamp(limits.tiny, 1 - limits.eps)


class _Rising(Transform):
    bijective, domain = True, real
    sign: Any = 1


class ExpTransform(_Rising):
    """`exp(x)`."""

    codomain, _settings = positive, ()

    def _call(self, x: Tensor) -> Tensor:
        return x.exp()

    def _inverse(self, y: Tensor) -> Tensor:
        return y.log()

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return x


class SigmoidTransform(_Rising):
    """`sigmoid(x)`, kept just inside 0 and 1."""

    codomain, _settings = unit_interval, ()

    def _call(self, x: Tensor) -> Tensor:
        return inside_unit(x.sigmoid())

    def _inverse(self, y: Tensor) -> Tensor:
        return inside_unit(y).logit()

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return F.logsigmoid(x) + F.logsigmoid(-x)


class SoftplusTransform(_Rising):
    """`log(1 + exp(x))`."""

    codomain, _settings = positive, ()

    def _call(self, x: Tensor) -> Tensor:
        return F.softplus(x)

    def _inverse(self, y: Tensor) -> Tensor:
        return y + (-(-y).expm1()).log()

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return F.logsigmoid(x)


class TanhTransform(_Rising):
    """`tanh(x)`. Large inputs round to ±1, whose inverse is infinite, unless it has `cache_size=1`."""

    codomain, _settings = constraints.interval(-1.0, 1.0), ()

    def _call(self, x: Tensor) -> Tensor:
        return x.tanh()

    def _inverse(self, y: Tensor) -> Tensor:
        return y.atanh()

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return math.log(4) + F.logsigmoid(2 * x) + F.logsigmoid(-2 * x)


class AbsTransform(Transform):
    """`|x|`."""

    domain, codomain, _settings = real, positive, ()

    def _call(self, x: Tensor) -> Tensor:
        return x.abs()

    def _inverse(self, y: Tensor) -> Tensor:
        return y


class _Parametric(_Rising):
    def forward_shape(self, shape: Sequence[int]) -> Any:
        shapes = [tuple(getattr(getattr(self, name), "shape", ())) for name in self._settings or ()]
        return Size(broadcast(tuple(shape), *shapes))

    inverse_shape = forward_shape


class PowerTransform(_Parametric):
    """`x ** exponent`."""

    domain, codomain, _settings = positive, positive, ("exponent",)  # type: ignore[assignment]
    sign = property(lambda self: self.exponent.sign())

    def __init__(self, exponent: Any, cache_size: int = 0) -> None:
        super().__init__(cache_size)
        [self.exponent] = broadcast_all(exponent)

    def _call(self, x: Tensor) -> Tensor:
        return x**self.exponent

    def _inverse(self, y: Tensor) -> Tensor:
        return y ** (1 / self.exponent)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return self.exponent.abs().log() + (self.exponent - 1).xlogy(x)


class AffineTransform(_Parametric):
    """`loc + scale * x`."""

    _settings = ("loc", "scale", "event_dim")
    sign = property(
        lambda self: self.scale.sign() if isinstance(self.scale, Tensor) else int(math.copysign(1, self.scale))
    )

    def __init__(self, loc: Any, scale: Any, event_dim: int = 0, cache_size: int = 0) -> None:
        super().__init__(cache_size)
        self.loc, self.scale = loc, scale
        self.domain = self.codomain = widened(real, event_dim)

    def _call(self, x: Tensor) -> Tensor:
        return self.loc + self.scale * x

    def _inverse(self, y: Tensor) -> Tensor:
        return (y - self.loc) / self.scale

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        each = self.scale.abs().log() if isinstance(self.scale, Tensor) else math.log(abs(self.scale))
        return _sum_rightmost(ops.zeros_like(y) + each, self.event_dim)


class CumulativeDistributionTransform(_Rising):
    """A distribution's `cdf`."""

    domain: Any = property(lambda self: self.distribution.support)
    codomain, _settings = unit_interval, ("distribution",)

    def __init__(self, distribution: Any, cache_size: int = 0) -> None:
        super().__init__(cache_size)
        self.distribution = distribution

    def _call(self, x: Tensor) -> Tensor:
        return self.distribution.cdf(x)

    def _inverse(self, y: Tensor) -> Tensor:
        return self.distribution.icdf(y)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return self.distribution.log_prob(x)
