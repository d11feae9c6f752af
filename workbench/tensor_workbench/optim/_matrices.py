"""Optimizers that use the rows and columns of a parameter."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any

from .. import _ops as ops
from .._base import dtypes
from .._base.errors import ArgumentError, DTypeError, ShapeError
from .._core.tensor import Tensor
from ._elementwise import Builtin, Group, Hint, counter, scalar


def _with_gradients(group: Group) -> list[Tensor]:
    params = [p for p in group["params"] if p.grad is not None]
    if any(p.is_complex() for p in params):
        raise DTypeError("this optimizer takes no complex parameters; learn their real and imaginary parts apart")
    return params


def _root_mean_square(x: Tensor) -> Tensor:
    return x.norm() / math.sqrt(max(x.numel(), 1))


class Adafactor(Builtin):
    """Scales the gradient as RMSprop does, but keeps the running square of a matrix as one row and one column."""

    def __init__(
        self, params: Iterable[Any], lr: float = 1e-2, beta2_decay: float = -0.8,
        eps: tuple[float | None, float] = (None, 1e-3), d: float = 1.0, weight_decay: float = 0.0, *,
        foreach: Hint = None, maximize: bool = False,
    ) -> None:  # fmt: skip
        if beta2_decay > 0 or min(eps[0] or 0, eps[1]) < 0 or d < 1:
            raise ArgumentError("beta2_decay must not be positive, eps not negative, and d at least 1")
        super().__init__(locals())

    def _update_group(self, group: Group) -> None:
        lr, (least, least_size) = scalar(group["lr"]), group["eps"]
        for p in _with_gradients(group):
            state, wide = self.state[p], dtypes.for_computing(p.dtype)
            g, floor = p.grad.to(wide), dtypes.finfo(p.dtype).eps if least is None else least
            # A square that overflowed would make every later mean NaN.
            square = g.square().clamp(max=dtypes.finfo(wide).max / (2 * max(g.numel(), 1)))
            means = (
                {"row_var": square.mean(-1, True), "col_var": square.mean(-2, True)}
                if p.ndim > 1
                else {"variance": square}
            )
            if not state:
                state["step"] = counter(p, "step", 0)
                state.update({name: ops.zeros_like(mean, dtype=self._state_dtype(p)) for name, mean in means.items()})
            step = state["step"].add_(1).to(wide)
            for name, mean in means.items():
                means[name] = state[name].to(wide).lerp(mean, step ** group["beta2_decay"])
                state[name].copy_(means[name])
            if p.ndim > 1:
                rows = means["row_var"]
                means["variance"] = rows / rows.mean(-2, True).clamp(min=floor) * means["col_var"]
            direction = g * means["variance"].clamp(min=floor * floor).rsqrt()
            size = _root_mean_square(p.to(wide).nan_to_num(math.nan, 0, 0)).clamp(min=least_size)
            rate = size * step.rsqrt().clamp(max=lr) / (_root_mean_square(direction) / group["d"]).clamp(min=1)
            p.copy_(p.to(wide) * (1 - lr * group["weight_decay"]) + direction * (rate if group["maximize"] else -rate))


def _orthogonalised(x: Tensor, coefficients: tuple[float, float, float], steps: int, eps: float) -> Tensor:
    """Newton-Schulz iterations, which bring each singular value near 1. They are defined to run in bfloat16."""
    if x.shape[0] > x.shape[1]:
        return _orthogonalised(x.T, coefficients, steps, eps).T
    a, b, c = coefficients
    x = x.to(dtypes.bfloat16)
    x = x / x.norm().clamp(min=eps)
    for _ in range(steps):
        gram = x @ x.T
        x = ops.addmm(x, ops.addmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x


class Muon(Builtin):
    """For matrices only. Steps along the nearest orthogonal matrix to the gradient's running mean."""

    def __init__(
        self, params: Iterable[Any], lr: float = 1e-3, weight_decay: float = 0.1, momentum: float = 0.95,
        nesterov: bool = True, ns_coefficients: tuple[float, float, float] = (3.4445, -4.775, 2.0315),
        eps: float = 1e-7, ns_steps: int = 5, adjust_lr_fn: str | None = None,
    ) -> None:  # fmt: skip
        if adjust_lr_fn not in (None, "original", "match_rms_adamw"):
            raise ArgumentError(f"adjust_lr_fn is 'original' or 'match_rms_adamw', not {adjust_lr_fn!r}")
        super().__init__(locals())

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        super().add_param_group(param_group)
        if shapes := [list(p.shape) for p in param_group["params"] if p.ndim != 2]:
            self.param_groups.pop()
            raise ShapeError(f"Muon takes only 2D parameters, not one of shape {shapes[0]}; give the others to AdamW")

    def _update_group(self, group: Group) -> None:
        lr, momentum = scalar(group["lr"]), group["momentum"]
        for p in _with_gradients(group):
            state, (rows, columns) = self.state[p], p.shape
            if not state:
                state["momentum_buffer"] = ops.zeros_like(p, dtype=self._state_dtype(p))
            g = p.grad.to(state["momentum_buffer"].dtype)
            mean = state["momentum_buffer"].lerp_(g, 1 - momentum)
            ahead = g.lerp(mean, momentum) if group["nesterov"] else mean
            direction = _orthogonalised(ahead, group["ns_coefficients"], group["ns_steps"], group["eps"])
            like_adamw = group["adjust_lr_fn"] == "match_rms_adamw"
            gain = 0.2 * math.sqrt(max(rows, columns)) if like_adamw else math.sqrt(max(1, rows / columns))
            wide = dtypes.for_computing(p.dtype)
            p.copy_(p.to(wide) * (1 - lr * group["weight_decay"]) - direction.to(wide) * (lr * gain))
