"""Weight norm, spectral norm and orthogonality, as parametrizations."""

from __future__ import annotations

import functools
from typing import Any

from ..._base.errors import ArgumentError
from ..._core.tensor import Tensor
from .._module import Module
from . import _weight_norms as norms
from ._orthogonal import Orthogonal
from .parametrize import is_parametrized, register_parametrization

__all__ = ["orthogonal", "spectral_norm", "weight_norm"]
__dir__ = __all__.copy


def weight_norm(module: Module, name: str = "weight", dim: int | None = 0) -> Any:
    """Learn the weight's length and its direction apart, for each position along `dim`."""
    register_parametrization(module, name, norms.WeightNorm(dim), unsafe=True)
    module.register_load_state_dict_pre_hook(functools.partial(_rename_older_keys, name))
    return module


def _rename_older_keys(name: str, module: Module, state_dict: dict[str, Any], prefix: str, *rest: Any) -> None:
    older = [f"{prefix}{name}_g", f"{prefix}{name}_v"]
    if is_parametrized(module, name) and all(key in state_dict for key in older):
        for number, key in enumerate(older):
            state_dict[f"{prefix}parametrizations.{name}.original{number}"] = state_dict.pop(key)


def orthogonal(
    module: Module, name: str = "weight", orthogonal_map: str | None = None, *, use_trivialization: bool = True
) -> Any:
    """Keep the weight's rows or columns orthonormal. The map is "matrix_exp", "cayley" or "householder"."""
    weight = getattr(module, name, None)
    if not isinstance(weight, Tensor) or weight.ndim < 2:
        raise ArgumentError(f"{type(module).__name__} has no matrix named {name!r}")
    usual = "matrix_exp" if weight.shape[-1] == weight.shape[-2] or weight.is_complex() else "householder"
    if orthogonal_map not in (None, "matrix_exp", "cayley", *["householder"] * (not weight.is_complex())):
        raise ArgumentError(f"the map is 'matrix_exp', 'cayley' or, if real, 'householder', not {orthogonal_map!r}")
    rule = Orthogonal(weight, orthogonal_map or usual, use_trivialization)
    return register_parametrization(module, name, rule, unsafe=True)


def spectral_norm(
    module: Module, name: str = "weight", n_power_iterations: int = 1, eps: float = 1e-12, dim: int | None = None
) -> Any:
    """Divide the weight by its largest singular value, whose estimate improves with each use in training."""
    rule = norms.SpectralNorm(module, name, n_power_iterations, eps, dim)
    if getattr(module, name).ndim == 1:  # Its norm is exact.
        del rule._u, rule._v
    else:
        rule.refine(rule._matrix(getattr(module, name)), rule._u, rule._v, 15)
    return register_parametrization(module, name, rule)
