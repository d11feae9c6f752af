"""Weight norm and spectral norm, and their older form: a hook that computes the weight before each call."""

from __future__ import annotations

from typing import Any

from ... import _ops as ops
from ..._autograd.modes import no_grad
from ..._base.errors import ArgumentError
from ..._core.tensor import Tensor
from .. import functional as F
from .._module import Module
from ..parameter import Parameter


class WeightNorm(Module):
    def __init__(self, dim: int | None) -> None:
        super().__init__()
        self.dim = None if dim == -1 else dim  # As in PyTorch, -1 stands for the whole tensor.

    def _lengths(self, weight: Tensor) -> Tensor:
        if self.dim is None:
            return weight.norm()
        others = [axis for axis in range(weight.ndim) if axis != self.dim % weight.ndim]
        return weight.norm(2, others, True) if others else weight.abs()

    def forward(self, length: Tensor, direction: Tensor) -> Tensor:
        return direction * (length / self._lengths(direction))

    def right_inverse(self, weight: Tensor) -> tuple[Tensor, Tensor]:
        return self._lengths(weight), weight


class SpectralNorm(Module):
    def __init__(self, module: Module, name: str, n_power_iterations: int, eps: float, dim: int | None) -> None:
        super().__init__()
        if n_power_iterations < 1:
            raise ArgumentError(f"n_power_iterations must be positive, not {n_power_iterations}")
        self.n_power_iterations, self.eps = n_power_iterations, eps
        self.dim = int(getattr(module, "transposed", False)) if dim is None else dim
        matrix = self._matrix(getattr(module, name).detach())
        for buffer, like in (("_u", matrix[:, 0]), ("_v", matrix[0])):
            self.register_buffer(buffer, F.normalize(ops.randn_like(like), dim=0, eps=eps))

    def _matrix(self, weight: Tensor) -> Tensor:
        return weight.movedim(self.dim, 0).reshape(weight.shape[self.dim], -1)

    @no_grad()
    def refine(self, matrix: Tensor, u: Tensor, v: Tensor, times: int) -> None:
        """Power iteration: bring `u`, then `v`, closer to the first singular vectors."""
        for _ in range(times):
            u.copy_(F.normalize(matrix.mv(v), dim=0, eps=self.eps))
            v.copy_(F.normalize(matrix.mH.mv(u), dim=0, eps=self.eps))

    def _largest(self, matrix: Tensor, u: Tensor, v: Tensor, training: bool) -> Tensor:
        self.refine(matrix, u, v, self.n_power_iterations * training)
        # Copies, because a second call refines them before the first one's backward pass.
        return u.clone().vdot(matrix.mv(v.clone()))

    def divide(self, weight: Tensor, u: Tensor, v: Tensor, training: bool) -> Tensor:
        """The older form, which refines `v` first."""
        return weight / self._largest(self._matrix(weight).mH, v, u, training)

    def forward(self, weight: Tensor) -> Tensor:
        if weight.ndim == 1:
            return F.normalize(weight, dim=0, eps=self.eps)
        return weight / self._largest(self._matrix(weight), self._u, self._v, self.training)


class _Recompute:
    """The hook. What the weight is computed from lies in the module, under its name and each suffix."""

    def __init__(self, module: Module, name: str, rule: Module, parts: dict[str, Tensor]) -> None:
        self.name, self.rule, self.names = name, rule, [name + suffix for suffix in parts]
        delattr(module, name)
        for part_name, part in zip(self.names, parts.values(), strict=True):
            module._register("_parameters" if isinstance(part, Parameter) else "_buffers", part_name, part)
        setattr(module, name, self.weight(module, False).detach())
        module.register_forward_pre_hook(self)

    def weight(self, module: Module, training: bool) -> Tensor:
        parts = [getattr(module, name) for name in self.names]
        return self.rule.divide(*parts, training) if isinstance(self.rule, SpectralNorm) else self.rule(*parts)  # type: ignore[call-arg]

    def __call__(self, module: Module, args: Any) -> None:
        setattr(module, self.name, self.weight(module, module.training))


def weight_norm(module: Module, name: str = "weight", dim: int | None = 0) -> Any:
    """Learn the weight as a length `weight_g` and a direction `weight_v`, for each position along `dim`."""
    rule = WeightNorm(dim)
    length, direction = rule.right_inverse(getattr(module, name).detach())
    _Recompute(module, name, rule, {"_g": Parameter(length), "_v": Parameter(direction)})
    return module


def spectral_norm(
    module: Module, name: str = "weight", n_power_iterations: int = 1, eps: float = 1e-12, dim: int | None = None
) -> Any:
    """Divide `weight_orig` by its largest singular value, whose estimate improves with each call in training."""
    rule = SpectralNorm(module, name, n_power_iterations, eps, dim)
    _Recompute(module, name, rule, {"_orig": getattr(module, name), "_u": rule._u, "_v": rule._v})
    return module


def remove_weight_norm(module: Module, name: str = "weight") -> Any:
    """Make the weight an ordinary parameter, with the value that it has now."""
    return _remove(module, name, WeightNorm)


def remove_spectral_norm(module: Module, name: str = "weight") -> Any:
    """Make the weight an ordinary parameter, with the value that it has now."""
    return _remove(module, name, SpectralNorm)


def _remove(module: Module, name: str, kind: type) -> Any:
    for key, entry in module._forward_pre_hooks.items():
        hook = getattr(entry, "function", entry)
        if isinstance(hook, _Recompute) and hook.name == name and isinstance(hook.rule, kind):
            setattr(module, name, Parameter(hook.weight(module, False)))
            for part in hook.names:
                delattr(module, part)
            del module._forward_pre_hooks[key]
            return module
    raise ArgumentError(f"{name!r} of this {type(module).__name__} has no {kind.__name__}")
