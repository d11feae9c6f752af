"""Probability distributions, the transforms that make new ones, and the divergences between them."""

from .. import _stored_names
from . import _divergences, constraint_registry, constraints, kl, transforms, utils  # noqa: F401
from ._base import Distribution, ExponentialFamily
from ._bounded import Beta, ContinuousBernoulli, Dirichlet, Kumaraswamy, Uniform, VonMises
from ._categories import Categorical, Multinomial, OneHotCategorical, OneHotCategoricalStraightThrough
from ._combined import Independent, MixtureSameFamily, TransformedDistribution
from ._counts import Bernoulli, Binomial, Geometric, NegativeBinomial, Poisson
from ._location import Cauchy, GeneralizedPareto, Gumbel, Laplace, Normal, StudentT
from ._multivariate import LKJCholesky, LogisticNormal, LowRankMultivariateNormal, MultivariateNormal, Wishart
from ._positive import (
    Chi2,
    Exponential,
    FisherSnedecor,
    Gamma,
    HalfCauchy,
    HalfNormal,
    InverseGamma,
    LogNormal,
    Pareto,
    Weibull,
)
from ._relaxed import ExpRelaxedCategorical, LogitRelaxedBernoulli, RelaxedBernoulli, RelaxedOneHotCategorical
from .constraint_registry import biject_to, transform_to
from .kl import kl_divergence, register_kl
from .transforms import *  # noqa: F403

__all__ = [
    "Bernoulli", "Beta", "Binomial", "Categorical", "Cauchy", "Chi2", "ContinuousBernoulli", "Dirichlet",
    "Distribution", "ExpRelaxedCategorical", "Exponential", "ExponentialFamily", "FisherSnedecor", "Gamma",
    "GeneralizedPareto", "Geometric", "Gumbel", "HalfCauchy", "HalfNormal", "Independent", "InverseGamma",
    "Kumaraswamy", "LKJCholesky", "Laplace", "LogNormal", "LogisticNormal", "LogitRelaxedBernoulli",
    "LowRankMultivariateNormal", "MixtureSameFamily", "Multinomial", "MultivariateNormal", "NegativeBinomial", "Normal",
    "OneHotCategorical", "OneHotCategoricalStraightThrough", "Pareto", "Poisson", "RelaxedBernoulli",
    "RelaxedOneHotCategorical", "StudentT", "TransformedDistribution", "Uniform", "VonMises", "Weibull", "Wishart",
    "biject_to", "constraint_registry", "constraints", "kl", "kl_divergence", "register_kl", "transform_to",
    "transforms", "utils",
]  # fmt: skip
__all__ += transforms.__all__
__dir__ = __all__.copy
_stored_names.publish([__name__])  # This package is imported when it is first used.
