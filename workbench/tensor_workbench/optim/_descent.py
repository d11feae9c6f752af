"""Optimizers that step along the gradient or its sign."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from tensor_workbench_kernels import expr as E
from tensor_workbench_kernels.expr import Expr

from .._base.errors import ArgumentError
from .._core.tensor import DType, Tensor
from .._primitives.formula import formula
from ._elementwise import Elementwise, Exprs, Group, Hint, gradient, moved, scalar, stored
from .optimizer import rate_of


def _sgd(
    p: Expr, g: Expr, lr: Expr, decay: Expr, velocity: Expr, momentum: Expr, share: Expr,
    *, has_momentum: bool, nesterov: bool, maximize: bool, decays: str, dtype: Any, kept: Any,
) -> Exprs:  # fmt: skip
    p, g = gradient(p, g, lr, decay, maximize, decays)
    if not has_momentum:
        return stored(dtype, kept, moved(p, lr, g))
    velocity = momentum * velocity + share * g
    return stored(dtype, kept, moved(p, lr, g + momentum * velocity if nesterov else velocity), velocity)


class SGD(Elementwise):
    """Stochastic gradient descent, with optional momentum."""

    _rule = staticmethod(formula("sgd", _sgd))

    def __init__(
        self, params: Iterable[Any], lr: float = 1e-3, momentum: float = 0, dampening: float = 0,
        weight_decay: float = 0, nesterov: bool = False, *, maximize: bool = False, foreach: Hint = None,
        differentiable: bool = False, fused: Hint = None,
    ) -> None:  # fmt: skip
        if nesterov and (not momentum or dampening):
            raise ArgumentError("Nesterov momentum needs a momentum and no dampening")
        super().__init__(locals())

    def _state_dtype(self, parameter: Tensor) -> DType:
        return parameter.dtype

    def _first_counts(self, group: Group) -> dict[str, Any]:
        return {}

    def _count(self, state: dict[str, Any], p: Tensor, group: Group) -> tuple[Any, ...]:
        return ()

    def _buffers(self, group: Group) -> dict[str, Any]:
        return {"momentum_buffer": 0 if group["momentum"] else None}

    def _settings(self, group: Group, fresh: bool) -> tuple[Any, ...]:
        momentum = float(group["momentum"])
        return momentum, 1.0 if fresh else 1 - group["dampening"], bool(momentum), group["nesterov"]


def _asgd(
    p: Expr, g: Expr, lr: Expr, decay: Expr, rate: Expr, share: Expr, average: Expr, shrink: Expr,
    *, maximize: bool, decays: str, dtype: Any, kept: Any,
) -> Exprs:  # fmt: skip
    p, g = gradient(p, g, lr, decay, maximize, decays)
    p, share = moved(p * (1 - shrink * rate.to(p.dtype)), rate, g), share.to(p.dtype)
    return stored(dtype, kept, p, E.where(share < 1, (1 - share) * average + share * p, p))


class ASGD(Elementwise):
    """SGD with a falling rate. The state `ax` is the mean of the parameter since step `t0`."""

    _rule, _counters = staticmethod(formula("asgd", _asgd)), ("step", "eta", "mu")

    def __init__(
        self, params: Iterable[Any], lr: float = 1e-2, lambd: float = 1e-4, alpha: float = 0.75, t0: float = 1e6,
        weight_decay: float = 0, foreach: Hint = None, maximize: bool = False, differentiable: bool = False,
        capturable: bool = False,
    ) -> None:  # fmt: skip
        super().__init__(locals())

    def _first_counts(self, group: Group) -> dict[str, Any]:
        return {"step": 0, "eta": scalar(group["lr"]), "mu": 1}

    def _count(self, state: dict[str, Any], p: Tensor, group: Group) -> tuple[Any, ...]:
        rate, share, lr = state["eta"], state["mu"], scalar(rate_of(group))
        step = state["step"].add_(1).to(rate.dtype)
        used = rate.clone(), share.clone()
        rate.copy_(lr / (1 + group["lambd"] * lr * step) ** group["alpha"])
        share.copy_(1 / (step - group["t0"]).clamp(min=1))
        return used

    def _buffers(self, group: Group) -> dict[str, Any]:
        return {"ax": 0}

    def _settings(self, group: Group, fresh: bool) -> tuple[Any, ...]:
        return (group["lambd"],)


def _rprop(
    p: Expr, g: Expr, lr: Expr, decay: Expr, step: Expr, last: Expr, size: Expr, shrink: Expr, grow: Expr, least: Expr,
    most: Expr, *, maximize: bool, decays: str, dtype: Any, kept: Any,
) -> Exprs:  # fmt: skip
    p, g = gradient(p, g, lr, decay, maximize, decays)
    agreement = g * last
    size = size * E.where(agreement > 0, grow, E.where(agreement < 0, shrink, 1))
    size, g = E.call("minimum", E.call("maximum", size, least), most), E.where(agreement < 0, 0, g)
    return stored(dtype, kept, p - E.where(g > 0, size, E.where(g < 0, -size, g)), g, size)


class Rprop(Elementwise):
    """Steps along the gradient's sign, by a size that grows while that sign holds and shrinks when it turns."""

    _rule = staticmethod(formula("rprop", _rprop))

    def __init__(
        self, params: Iterable[Any], lr: float = 1e-2, etas: tuple[float, float] = (0.5, 1.2),
        step_sizes: tuple[float, float] = (1e-6, 50), *, capturable: bool = False, foreach: Hint = None,
        maximize: bool = False, differentiable: bool = False,
    ) -> None:  # fmt: skip
        if not 0 < etas[0] < 1 < etas[1]:
            raise ArgumentError(f"etas must be a factor between 0 and 1, then one above 1, got {etas}")
        super().__init__(locals())

    def _buffers(self, group: Group) -> dict[str, Any]:
        return {"prev": 0, "step_size": scalar(group["lr"])}

    def _settings(self, group: Group, fresh: bool) -> tuple[Any, ...]:
        return *group["etas"], *group["step_sizes"]
