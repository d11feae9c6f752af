"""Weight norm and spectral norm, as parametrizations."""

from __future__ import annotations

from typing import Any

from .._module import Module
from . import _weight_norms as norms
from .parametrize import register_parametrization

__all__ = ["spectral_norm", "weight_norm"]
__dir__ = __all__.copy


def weight_norm(module: Module, name: str = "weight", dim: int | None = 0) -> Any:
    """Learn the weight's length and its direction apart, for each position along `dim`."""
    return register_parametrization(module, name, norms.WeightNorm(dim), unsafe=True)


def spectral_norm(
    module: Module, name: str = "weight", n_power_iterations: int = 1, eps: float = 1e-12, dim: int | None = None
) -> Any:
    """Divide the weight by its largest singular value, whose estimate improves with each use in training."""
    rule = norms.SpectralNorm(module, name, n_power_iterations, eps, dim)
    rule.refine(getattr(module, name), rule._u, rule._v, 15)
    return register_parametrization(module, name, rule)
