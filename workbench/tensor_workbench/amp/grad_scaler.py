"""Scaling the loss, so that half-precision gradients do not round to zero."""

from __future__ import annotations

from typing import Any

import optree

from .. import _ops as ops
from .._autograd.modes import no_grad
from .._backends.cuda_start import start as start_cuda
from .._base import dtypes
from .._base.errors import ArgumentError, warn
from .._core.device import device as Device
from .._core.tensor import Tensor
from ..optim import Optimizer

__all__ = ["GradScaler"]
__dir__ = __all__.copy

_UPDATE = "Call update() at the end of each iteration."


class GradScaler:
    """Scales the loss up, skips a step whose gradients overflow, and adapts the scale."""

    _stepped: frozenset[Optimizer] = frozenset()  # Since the last update.

    def __init__(
        self, device: str = "cuda", init_scale: float = 2.0**16, growth_factor: float = 2.0,
        backoff_factor: float = 0.5, growth_interval: int = 2000, enabled: bool = True,
    ) -> None:  # fmt: skip
        if not 0 < backoff_factor < 1 < growth_factor:
            raise ArgumentError("backoff_factor must be between 0 and 1, and growth_factor above 1")
        if enabled and Device(device).type == "cuda" and start_cuda():
            warn("GradScaler is turned off, since CUDA is not available. GradScaler('cpu') scales on the CPU.")
            enabled = False
        self._enabled = enabled
        self._state: dict[str, Any] = {
            "scale": float(init_scale), "growth_factor": growth_factor, "backoff_factor": backoff_factor,
            "growth_interval": growth_interval, "_growth_tracker": 0,
        }  # fmt: skip
        self._finite: dict[Optimizer, bool] = {}  # For each optimizer unscaled since the last update.

    def is_enabled(self) -> bool:
        return self._enabled

    def get_scale(self) -> float:
        return self._state["scale"] if self._enabled else 1.0

    def get_growth_factor(self) -> float:
        return self._state["growth_factor"]

    def set_growth_factor(self, new_factor: float) -> None:
        self._state["growth_factor"] = new_factor

    def get_backoff_factor(self) -> float:
        return self._state["backoff_factor"]

    def set_backoff_factor(self, new_factor: float) -> None:
        self._state["backoff_factor"] = new_factor

    def get_growth_interval(self) -> int:
        return self._state["growth_interval"]

    def set_growth_interval(self, new_interval: int) -> None:
        self._state["growth_interval"] = new_interval

    def scale(self, outputs: Any) -> Any:
        """A loss, or several, times the scale. A half-precision loss is widened first."""
        if not self._enabled:
            return outputs
        return optree.tree_map(lambda loss: loss.to(dtypes.for_computing(loss.dtype)) * self.get_scale(), outputs)

    def unscale_(self, optimizer: Optimizer) -> None:
        """Divide the gradients by the scale now, for instance to clip them. Otherwise `step` does."""
        if not self._enabled:
            return
        if optimizer in self._finite:
            raise ArgumentError(f"these gradients are already unscaled. {_UPDATE}")
        params = {id(p): p for group in optimizer.param_groups for p in group["params"]}
        grads = [p.grad for p in params.values() if p.grad is not None]
        if any(grad.dtype is dtypes.float16 for grad in grads):
            raise ArgumentError("unscaling float16 gradients would round them to zero; keep the parameters in float32")
        with no_grad():
            checks = [grad.div_(self.get_scale()).isfinite().all() for grad in grads]
        self._finite[optimizer] = not checks or bool(ops.stack(checks).all())

    def step(self, optimizer: Optimizer, *args: Any, **kwargs: Any) -> Any:
        """Step the optimizer, unless a gradient is infinite or NaN."""
        if not self._enabled:
            return optimizer.step(*args, **kwargs)
        if any(map(callable, (*args, kwargs.get("closure")))):
            raise ArgumentError("a closure would compute gradients that nothing unscales; call it before step()")
        if optimizer in self._stepped:
            raise ArgumentError(f"step() has already been called since the last update(). {_UPDATE}")
        if optimizer not in self._finite:
            self.unscale_(optimizer)
        self._stepped |= {optimizer}
        return optimizer.step(*args, **kwargs) if self._finite[optimizer] else None

    def update(self, new_scale: float | Tensor | None = None) -> None:
        """End the iteration. The scale shrinks after an overflow, and grows after `growth_interval` good steps."""
        if not self._enabled:
            return
        state, checked = self._state, list(self._finite.values())
        if new_scale is not None:
            state["scale"] = float(new_scale)
        elif not checked:
            raise ArgumentError("there is nothing to update the scale from; call step() or unscale_() first")
        elif not all(checked):
            state.update(scale=state["scale"] * state["backoff_factor"], _growth_tracker=0)
        elif state["_growth_tracker"] + 1 < state["growth_interval"]:
            state["_growth_tracker"] += 1
        else:
            grown = state["scale"] * state["growth_factor"]
            state.update(
                scale=grown if grown <= dtypes.finfo(dtypes.float32).max else state["scale"], _growth_tracker=0
            )
        self._finite, self._stepped = {}, frozenset()

    def state_dict(self) -> dict[str, Any]:
        return dict(self._state) if self._enabled else {}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        if self._enabled and not state_dict:
            raise ArgumentError("this state dict is empty, because the scaler that gave it was turned off")
        self._state.update(state_dict)
