"""Optimizers that divide the gradient by the size that it has had."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any

from tensor_workbench_kernels import expr as E
from tensor_workbench_kernels.expr import Expr

from .._primitives.formula import formula
from .._storage.shared import share
from ._elementwise import Elementwise, Exprs, Group, Hint, gradient, moved, sqrt, stored, towards, towards_square


def _rmsprop(
    p: Expr, g: Expr, lr: Expr, decay: Expr, step: Expr, square: Expr, mean: Expr, velocity: Expr,
    rate: Expr, eps: Expr, momentum: Expr,
    *, centered: bool, has_momentum: bool, maximize: bool, decays: str, dtype: Any, kept: Any,
) -> Exprs:  # fmt: skip
    p, g = gradient(p, g, lr, decay, maximize, decays)
    spread = square = towards_square(square, g, rate)
    if centered:  # Rounding can make the difference negative, and overflow can make it NaN.
        mean = towards(mean, g, rate)
        spread = E.where(square < math.inf, E.call("abs", square - mean * mean), square)
    direction = g / (sqrt(spread) + eps)
    velocity = momentum * velocity + direction if has_momentum else direction
    return stored(dtype, kept, moved(p, lr, velocity), square, *[mean] * centered, *[velocity] * has_momentum)


class RMSprop(Elementwise):
    """Steps along the gradient divided by its running root mean square."""

    _rule = staticmethod(formula("rmsprop", _rmsprop))

    def __init__(
        self, params: Iterable[Any], lr: float = 1e-2, alpha: float = 0.99, eps: float = 1e-8, weight_decay: float = 0,
        momentum: float = 0, centered: bool = False, capturable: bool = False, foreach: Hint = None,
        maximize: bool = False, differentiable: bool = False,
    ) -> None:  # fmt: skip
        super().__init__(locals())

    def _buffers(self, group: Group) -> dict[str, Any]:
        optional = {"grad_avg": group["centered"], "momentum_buffer": group["momentum"]}
        return {"square_avg": 0} | {name: 0 if wanted else None for name, wanted in optional.items()}

    def _settings(self, group: Group, fresh: bool) -> tuple[Any, ...]:
        return 1 - group["alpha"], group["eps"], group["momentum"], bool(group["centered"]), bool(group["momentum"])


def _adagrad(
    p: Expr, g: Expr, lr: Expr, decay: Expr, step: Expr, total: Expr, slowing: Expr, eps: Expr,
    *, maximize: bool, decays: str, dtype: Any, kept: Any,
) -> Exprs:  # fmt: skip
    p, g = gradient(p, g, lr, decay, maximize, decays)
    total, rate = total + g * g, lr.to(p.dtype) / (1 + (step.to(p.dtype) - 1) * slowing)
    return stored(dtype, kept, moved(p, rate, g / (sqrt(total) + eps)), total)


class Adagrad(Elementwise):
    """Steps along the gradient divided by the root of the sum of all its squares so far."""

    _rule = staticmethod(formula("adagrad", _adagrad))

    def __init__(
        self, params: Iterable[Any], lr: float = 1e-2, lr_decay: float = 0, weight_decay: float = 0,
        initial_accumulator_value: float = 0, eps: float = 1e-10, foreach: Hint = None, *, maximize: bool = False,
        differentiable: bool = False, fused: Hint = None,
    ) -> None:  # fmt: skip
        super().__init__(locals())

    def share_memory(self) -> None:
        """Make the sums now, in memory that other processes can share."""
        for group in self.param_groups:
            for parameter in group["params"]:
                self._start(parameter, group)
        share(state["sum"] for state in self.state.values())

    def _buffers(self, group: Group) -> dict[str, Any]:
        return {"sum": group["initial_accumulator_value"]}

    def _settings(self, group: Group, fresh: bool) -> tuple[Any, ...]:
        return group["lr_decay"], group["eps"]


def _adadelta(
    p: Expr, g: Expr, lr: Expr, decay: Expr, step: Expr, square: Expr, moves: Expr, rate: Expr, eps: Expr,
    *, maximize: bool, decays: str, dtype: Any, kept: Any,
) -> Exprs:  # fmt: skip
    p, g = gradient(p, g, lr, decay, maximize, decays)
    square = towards_square(square, g, rate)
    delta = sqrt(moves + eps) / sqrt(square + eps) * g
    return stored(dtype, kept, moved(p, lr, delta), square, towards_square(moves, delta, rate))


class Adadelta(Elementwise):
    """Scales the gradient by the ratio of the running sizes of past steps and past gradients."""

    _rule = staticmethod(formula("adadelta", _adadelta))

    def __init__(
        self, params: Iterable[Any], lr: float = 1.0, rho: float = 0.9, eps: float = 1e-6, weight_decay: float = 0,
        foreach: Hint = None, *, capturable: bool = False, maximize: bool = False, differentiable: bool = False,
    ) -> None:  # fmt: skip
        super().__init__(locals())

    def _buffers(self, group: Group) -> dict[str, Any]:
        return {"square_avg": 0, "acc_delta": 0}

    def _settings(self, group: Group, fresh: bool) -> tuple[Any, ...]:
        return 1 - group["rho"], group["eps"]
