"""Mixed precision: `autocast` picks each operator's dtype, and `GradScaler` keeps small gradients alive."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import optree

from . import _ops as ops
from . import nn  # noqa: F401  Declares the operators that are named below.
from ._autograd.modes import no_grad
from ._backends.cuda_start import start as start_cuda
from ._base import dtypes
from ._base.errors import ArgumentError, warn
from ._core.device import device as Device
from ._core.tensor import DType, Tensor
from ._dispatch import local
from ._dispatch.keys import AUTOCAST, BACKENDS
from ._dispatch.operator import Kernel, Operator, operators
from .optim import Optimizer

__all__ = ["GradScaler", "autocast", "get_autocast_dtype", "is_autocast_enabled"]
__dir__ = __all__.copy

_NARROW = """matmul mm bmm addmm baddbmm einsum nn.linear nn.prelu nn.scaled_dot_product_attention nn.conv1d nn.conv2d
nn.conv3d nn.conv_transpose1d nn.conv_transpose2d nn.conv_transpose3d"""
_WIDE = """prod nn.cross_entropy nn.nll_loss nn.mse_loss nn.l1_loss nn.smooth_l1_loss nn.huber_loss nn.kl_div
nn.binary_cross_entropy nn.binary_cross_entropy_with_logits nn.margin_ranking_loss nn.cosine_embedding_loss
nn.triplet_margin_loss"""


def _casting(narrow: bool, op: Operator, below: Kernel) -> Kernel:
    def cast(x: Any) -> Any:
        if not isinstance(x, Tensor) or not x.is_floating_point() or x.dtype is dtypes.float64:
            return x
        chosen = dict(local.get().autocast).get(x._keys & BACKENDS)
        return x if chosen is None else x.to(chosen if narrow else dtypes.float32)

    def kernel(*args: Any, **kwargs: Any) -> Any:
        args, kwargs = optree.tree_map(cast, (args, kwargs))  # type: ignore[assignment,arg-type]
        return local.run(local.get().but(autocast=()), op.call, *args, **kwargs)

    return kernel


for _narrow, _names in ((True, _NARROW), (False, _WIDE)):
    for _name in operators.keys() & _names.split():
        _reason = "casts its inputs to " + ("the autocast dtype" if _narrow else "float32")
        operators[_name].register(AUTOCAST, functools.partial(_casting, _narrow), layer=True, reason=_reason)


def is_autocast_enabled(device_type: str = "cuda") -> bool:
    """Whether the code is running under `autocast` for this kind of device."""
    return Device(device_type)._keys in dict(local.get().autocast)


def get_autocast_dtype(device_type: str) -> DType:
    """The dtype that `autocast` uses, or would use, on this kind of device."""
    default = dtypes.bfloat16 if device_type == "cpu" else dtypes.float16
    return dict(local.get().autocast).get(Device(device_type)._keys, default)


class autocast(local.Scope):
    """A block or decorator in which products and convolutions run in half precision, and losses in float32."""

    def __init__(
        self, device_type: str, dtype: DType | None = None, enabled: bool = True, cache_enabled: bool | None = None
    ) -> None:
        key = Device(device_type)._keys

        def change(state: local.State) -> local.State:
            others = tuple(pair for pair in state.autocast if pair[0] != key)
            own = (key, dtypes.resolve(dtype, get_autocast_dtype(device_type)))
            return state.but(autocast=(*others, own) if enabled else others)

        super().__init__(change)

    def __call__(self, function: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(function)
        def call(*args: Any, **kwargs: Any) -> Any:
            return local.run(self._change(local.get()), function, *args, **kwargs)

        return call


class GradScaler:
    """Scales the loss up, skips a step whose gradients overflow, and adapts the scale."""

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

    def scale(self, outputs: Any) -> Any:
        """A loss, or several, times the scale."""
        return optree.tree_map(lambda loss: loss * self.get_scale(), outputs) if self._enabled else outputs

    def unscale_(self, optimizer: Optimizer) -> None:
        """Divide the gradients by the scale now, for instance to clip them. Otherwise `step` does."""
        if not self._enabled:
            return
        if optimizer in self._finite:
            raise ArgumentError("these gradients are already unscaled. Call update() at the end of each iteration.")
        grads = [p.grad for group in optimizer.param_groups for p in group["params"] if p.grad is not None]
        with no_grad():
            checks = [grad.div_(self.get_scale()).isfinite().all() for grad in grads]
        self._finite[optimizer] = not checks or bool(ops.stack(checks).all())

    def step(self, optimizer: Optimizer, *args: Any, **kwargs: Any) -> Any:
        """Step the optimizer, unless a gradient is infinite or NaN."""
        if optimizer not in self._finite:
            self.unscale_(optimizer)
        return optimizer.step(*args, **kwargs) if self._finite.get(optimizer, True) else None

    def update(self, new_scale: float | Tensor | None = None) -> None:
        """End the iteration. The scale shrinks after an overflow, and grows after `growth_interval` good steps."""
        if not self._enabled:
            return
        state, finite = self._state, all(self._finite.values())
        self._finite.clear()
        state["_growth_tracker"] = (state["_growth_tracker"] + 1) % state["growth_interval"] if finite else 0
        if new_scale is not None:
            state["scale"] = float(new_scale)
        elif not state["_growth_tracker"]:
            state["scale"] *= state["growth_factor" if finite else "backoff_factor"]

    def state_dict(self) -> dict[str, Any]:
        return dict(self._state) if self._enabled else {}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._state.update(state_dict)
