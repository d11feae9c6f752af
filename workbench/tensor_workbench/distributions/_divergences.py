"""The divergences between the built-in distributions."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable
from typing import Any

from .. import _ops as ops
from .. import special
from .._base.errors import ShapeError
from .._core.tensor import Tensor
from .._ops.checks import check
from ..nn import functional as F
from ._base import ExponentialFamily, times_log
from ._bounded import Beta, ContinuousBernoulli, Dirichlet, Uniform, log_beta
from ._categories import Categorical, OneHotCategorical
from ._combined import Independent, TransformedDistribution
from ._counts import Bernoulli, Binomial, Geometric, Poisson
from ._location import Cauchy, Gumbel, Laplace, Normal
from ._multivariate import Gaussian, Wishart, whitened_square
from ._positive import Exponential, Gamma, HalfNormal, Pareto
from .kl import _KL_REGISTRY, kl_divergence, register_kl, unsupported
from .utils import _sum_rightmost, euler_constant


def _alike(*classes: type) -> Callable[[Any], Any]:
    return lambda function: [register_kl(cls, cls)(function) for cls in classes][-1]


def _of_ratio(ratio: Tensor) -> Tensor:
    return ratio - 1 - ratio.log()


@_alike(Normal)
def _normal(p: Normal, q: Normal) -> Tensor:
    return (_of_ratio((p.scale / q.scale).square()) + ((p.loc - q.loc) / q.scale).square()) / 2


@_alike(Cauchy)
def _cauchy(p: Cauchy, q: Cauchy) -> Tensor:
    return (((p.scale - q.scale).square() + (p.loc - q.loc).square()) / (4 * p.scale * q.scale)).log1p()


@_alike(Dirichlet)
def _dirichlet(p: Dirichlet, q: Dirichlet) -> Tensor:
    return q._log_volume() - p._log_volume() + ((p.concentration - q.concentration) * p._mean_logs()).sum(-1)


def _impossible_where_zero(q: Any, logs: Tensor, chances: Tensor) -> Tensor:
    """A probability that was given as 0 has a logit that is only very low. One that merely rounds to 0 is possible."""
    was_given = next(name for name in vars(q) if name in ("probs", "logits")) == "probs"
    return logs.where(chances > 0, -math.inf) if was_given else logs


@_alike(Bernoulli)
def _toss(p: Any, q: Any) -> Tensor:
    heads, tails = (
        times_log(
            ours, F.logsigmoid(sign * p.logits) - _impossible_where_zero(q, F.logsigmoid(sign * q.logits), theirs)
        )
        for sign, ours, theirs in ((1, p.probs, q.probs), (-1, 1 - p.probs, 1 - q.probs))
    )
    return heads + tails


@_alike(Binomial)
def _binomial(p: Binomial, q: Binomial) -> Tensor:
    check(p.total_count >= q.total_count, "the divergence from a Binomial of more tosses is not supported")
    return (p.total_count * _toss(p, q)).where(p.total_count == q.total_count, math.inf)


@_alike(Categorical)
def _categorical(p: Categorical, q: Categorical) -> Tensor:
    return times_log(p.probs, p.logits - _impossible_where_zero(q, q.logits, q.probs)).sum(-1)


@_alike(Poisson)
def _poisson(p: Poisson, q: Poisson) -> Tensor:
    return p.rate.xlogy(p.rate) - p.rate.xlogy(q.rate) - p.rate + q.rate


@_alike(Gaussian)
def _gaussian(p: Gaussian, q: Gaussian) -> Tensor:
    if p.event_shape != q.event_shape:
        raise ShapeError(f"one distribution's vectors have {p.event_shape[0]} entries, the other's {q.event_shape[0]}")
    squares = q._square(p._root()) + q._square((p.loc - q.loc).unsqueeze(-1))
    return q._half_log_det() - p._half_log_det() + (squares - p.event_shape[0]) / 2


@_alike(Wishart)
def _wishart(p: Wishart, q: Wishart) -> Tensor:
    trace = whitened_square(q._unbroadcasted_scale_tril, p._unbroadcasted_scale_tril) - p.event_shape[0]
    return q._log_volume() - p._log_volume() + ((p.df - q.df) * p._mean_log_det() + p.df * trace) / 2


@_alike(Independent)
def _independent(p: Independent, q: Independent) -> Tensor:
    if p.reinterpreted_batch_ndims != q.reinterpreted_batch_ndims:
        raise unsupported(p, q)
    return _sum_rightmost(kl_divergence(p.base_dist, q.base_dist), p.reinterpreted_batch_ndims)


@_alike(TransformedDistribution, HalfNormal)
def _transformed(p: TransformedDistribution, q: TransformedDistribution) -> Tensor:
    if p.event_shape != q.event_shape or p.transforms != q.transforms:
        raise unsupported(p, q)
    return kl_divergence(p.base_dist, q.base_dist)


@_alike(ExponentialFamily)
def _bregman(p: ExponentialFamily, q: ExponentialFamily) -> Tensor:
    if type(p) is not type(q):
        raise unsupported(p, q)
    return q._log_normalizer(*q._natural_params) - p._tangent_at(q._natural_params)


def _infinite(p: Any, q: Any) -> Tensor:
    return p.mean.new_full(ops.broadcast_shapes(p.batch_shape, q.batch_shape), math.inf)


register_kl(Beta, Beta)(lambda p, q: _dirichlet(p._shares, q._shares))
register_kl(Exponential, Exponential)(lambda p, q: _of_ratio(q.rate / p.rate))
register_kl(Geometric, Geometric)(lambda p, q: _toss(p, q) / p.probs)
register_kl(OneHotCategorical, OneHotCategorical)(lambda p, q: _categorical(p._index, q._index))
register_kl(Bernoulli, Poisson)(lambda p, q: q.rate - p.probs.xlogy(q.rate) - p.entropy())
register_kl(Poisson, Bernoulli)(_infinite)
register_kl(Poisson, Binomial)(_infinite)


# The other pairs are of distributions of one number. Each is the cross entropy less the entropy, and the cross entropy
# takes only a few expectations under `p`. These are tables of them, by its class.
def _uniform_mean_log(low: Tensor, high: Tensor) -> Tensor:
    return (high.xlogy(high) - low.xlogy(low)) / (high - low) - 1


def _normal_distance(p: Normal, to: Tensor) -> Tensor:
    z = (p.loc - to) / p.scale
    return p.scale * (math.sqrt(2 / math.pi) * (-z * z / 2).exp() + z * special.erf(z / math.sqrt(2)))


Table = dict[type, Callable[..., Any]]
_RANGES: Table = {
    **dict.fromkeys((Normal, Laplace, Gumbel), lambda p: (-math.inf, math.inf)),
    **dict.fromkeys((Exponential, Gamma), lambda p: (0.0, math.inf)),
    **dict.fromkeys((Beta, ContinuousBernoulli), lambda p: (0.0, 1.0)),
    Pareto: lambda p: (p.scale, math.inf),
    Uniform: lambda p: (p.low, p.high),
}
_LOG: Table = {  # Of log(x).
    Beta: lambda p: p._shares._mean_logs()[..., 0],
    Exponential: lambda p: -p.rate.log() - euler_constant,
    Gamma: lambda p: p.concentration.digamma() - p.rate.log(),
    Pareto: lambda p: p.scale.log() + 1 / p.alpha,
    Uniform: lambda p: _uniform_mean_log(p.low, p.high),
}
_LOG_REST: Table = {Uniform: lambda p: _uniform_mean_log(1 - p.high, 1 - p.low)}  # Of log(1 - x).
_DISTANCE: Table = {  # Of |x - to|.
    Normal: _normal_distance,
    Laplace: lambda p, to: (p.loc - to).abs() + p.scale * (-(p.loc - to).abs() / p.scale).exp(),
}
_LOG_DECAY: Table = {  # The logarithm of the expectation of exp(-x / s).
    Exponential: lambda p, s: -(1 / (p.rate * s)).log1p(),
    Gamma: lambda p, s: -p.concentration * (1 / (p.rate * s)).log1p(),
    Gumbel: lambda p, s: (1 + p.scale / s).lgamma() - p.loc / s,
    Normal: lambda p, s: (p.scale / s).square() / 2 - p.loc / s,
    Uniform: lambda p, s: (-((p.low - p.high) / s).expm1() * s / (p.high - p.low)).log() - p.low / s,
}


def _looked_up(table: Table, p: Any) -> Any:
    """Raises LookupError if the table has nothing for the distribution."""
    return next((table[cls] for cls in type(p).__mro__ if cls in table), None) or table[type(p)]


def _of(table: Table, p: Any, *args: Any) -> Any:
    return _looked_up(table, p)(p, *args)


def _gamma_cross_entropy(p: Any, q: Gamma) -> Tensor:
    a = q.concentration
    return a.lgamma() - a * q.rate.log() - (a - 1) * _of(_LOG, p) + q.rate * p.mean


def _beta_cross_entropy(p: Any, q: Beta) -> Tensor:
    a, b = q.concentration1, q.concentration0
    return log_beta(a, b) - (a - 1) * _of(_LOG, p) - (b - 1) * _of(_LOG_REST, p)


_CROSS_ENTROPY: Table = {  # By the class of `q`.
    Normal: lambda p, q: q.entropy() + ((p.variance + (p.mean - q.loc).square()) / q.variance - 1) / 2,
    Laplace: lambda p, q: (2 * q.scale).log() + _of(_DISTANCE, p, q.loc) / q.scale,
    Gumbel: lambda p, q: (
        q.scale.log() + (p.mean - q.loc) / q.scale + (_of(_LOG_DECAY, p, q.scale) + q.loc / q.scale).exp()
    ),
    Exponential: lambda p, q: q.rate * p.mean - q.rate.log(),
    Gamma: _gamma_cross_entropy,
    Beta: _beta_cross_entropy,
    ContinuousBernoulli: lambda p, q: q._log_volume() - q.logits * p.mean,
    Pareto: lambda p, q: (q.alpha + 1) * _of(_LOG, p) - q.alpha.log() - q.alpha * q.scale.log(),
    Uniform: lambda p, q: q.entropy(),
}


def _between_families(p: Any, q: Any) -> Tensor:
    (low, high), (least, most) = _of(_RANGES, p), _of(_RANGES, q)
    numbers = [x if isinstance(x, float) else None for x in (low, high, least, most)]
    is_unbounded = (numbers[0] == -math.inf != numbers[2]) or (numbers[1] == math.inf != numbers[3])
    if is_unbounded or (numbers[0] == 0 and isinstance(q, Pareto)):
        return _infinite(p, q)
    try:
        divergence = _looked_up(_CROSS_ENTROPY, q)(p, q) - p.entropy()
    except LookupError:
        raise unsupported(p, q) from None
    return divergence.where(ops.as_tensor((low >= least) & (high <= most), device=divergence.device), math.inf)


for _pair in itertools.product(_RANGES, repeat=2):
    if _pair not in _KL_REGISTRY:
        register_kl(*_pair)(_between_families)
