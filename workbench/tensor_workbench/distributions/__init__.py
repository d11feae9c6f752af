"""The probability distributions that variational autoencoders, samplers and policy gradients use."""

from ._basic import Bernoulli, Categorical, Distribution, Independent, Normal, Uniform, kl_divergence
from ._more import Beta, Dirichlet, Exponential, Laplace, LogNormal, MultivariateNormal, OneHotCategorical

__all__ = [
    "Bernoulli", "Beta", "Categorical", "Dirichlet", "Distribution", "Exponential", "Independent", "Laplace",
    "LogNormal", "MultivariateNormal", "Normal", "OneHotCategorical", "Uniform", "kl_divergence",
]  # fmt: skip
