"""Gradient clipping, flat views of parameters, computed weights, and batches of sequences."""

from . import fusion, parametrizations, parametrize, rnn
from ._gradients import (
    clip_grad_norm_,
    clip_grad_value_,
    clip_grads_with_norm_,
    get_total_norm,
    parameters_to_vector,
    vector_to_parameters,
)
from ._weight_norms import remove_norm as _remove_norm
from ._weight_norms import spectral_norm, weight_norm

remove_spectral_norm = remove_weight_norm = _remove_norm
clip_grad_norm = clip_grad_norm_  # The older spelling.

__all__ = [
    "clip_grad_norm", "clip_grad_norm_", "clip_grad_value_", "clip_grads_with_norm_", "fusion",
    "get_total_norm",
    "parameters_to_vector", "parametrizations", "parametrize", "remove_spectral_norm", "remove_weight_norm", "rnn",
    "spectral_norm", "vector_to_parameters", "weight_norm",
]  # fmt: skip
