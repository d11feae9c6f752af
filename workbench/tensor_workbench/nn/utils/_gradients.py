"""Operations on all of a model's parameters, or their gradients, at once. `foreach` is a hint."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from ... import _ops as ops
from ..._autograd.modes import no_grad
from ..._base.dtypes import float16
from ..._base.errors import ArgumentError, warn
from ..._core.tensor import Tensor

Tensors = Tensor | Iterable[Tensor]


def _listed(tensors: Tensors) -> list[Tensor]:
    return [tensors] if isinstance(tensors, Tensor) else list(tensors)


def _gradients(parameters: Tensors) -> list[Tensor]:
    return [parameter.grad for parameter in _listed(parameters) if parameter.grad is not None]


def get_total_norm(
    tensors: Tensors, norm_type: float = 2.0, error_if_nonfinite: bool = False, foreach: bool | None = None
) -> Tensor:
    """The norm of the tensors taken as one vector. That of float16 tensors, which it may not fit, is a float32."""
    with no_grad():
        norms = [(x.float() if x.dtype is float16 else x).norm(float(norm_type)) for x in _listed(tensors)]
        total = ops.stack(norms).norm(float(norm_type)) if norms else ops.zeros(())
    if error_if_nonfinite and not total.isfinite():
        raise ArgumentError(f"the total norm is {total.item()}, so the gradients cannot be clipped")
    return total


def clip_grads_with_norm_(
    parameters: Tensors, max_norm: float, total_norm: Tensor, foreach: bool | None = None
) -> None:
    """Scale gradients whose norm is known to be `total_norm` down to at most `max_norm`."""
    with no_grad():
        scale = (max_norm / (total_norm + 1e-6)).clamp(max=1.0)
        for grad in _gradients(parameters):
            grad.mul_(scale)


def clip_grad_norm_(
    parameters: Tensors, max_norm: float, norm_type: float = 2.0, error_if_nonfinite: bool = False,
    foreach: bool | None = None,
) -> Tensor:  # fmt: skip
    """Scale the gradients together so that their norm is at most `max_norm`. Returns the norm that they had."""
    is_generator, parameters = isinstance(parameters, Iterator), _listed(parameters)
    if is_generator and not parameters:
        warn("nothing was clipped: `parameters` is an empty generator, perhaps because it has been used already")
    total = get_total_norm(_gradients(parameters), norm_type, error_if_nonfinite)
    clip_grads_with_norm_(parameters, max_norm, total)
    return total


def clip_grad_value_(parameters: Tensors, clip_value: float, foreach: bool | None = None) -> None:
    """Clamp each element of each gradient to ±`clip_value`."""
    with no_grad():
        for grad in _gradients(parameters):
            grad.clamp_(-clip_value, clip_value)


def parameters_to_vector(parameters: Iterable[Tensor]) -> Tensor:
    """All the parameters, flattened and joined."""
    return ops.cat([parameter.reshape(-1) for parameter in parameters])


def vector_to_parameters(vec: Tensor, parameters: Iterable[Tensor]) -> None:
    """Set the parameters from a vector laid out as `parameters_to_vector` lays it out."""
    parameters = list(parameters)
    for parameter, part in zip(parameters, vec.detach().split([p.numel() for p in parameters]), strict=True):
        parameter.data = part.view(parameter.shape)
