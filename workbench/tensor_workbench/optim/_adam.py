"""Adam and its variants, which divide a running mean of the gradient by a running measure of its size."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any

from tensor_workbench_kernels import expr as E
from tensor_workbench_kernels.expr import Expr

from .. import _ops as ops
from .._autograd.write import update
from .._base import dtypes
from .._core.tensor import Tensor
from .._primitives.formula import formula
from ._elementwise import (
    Builtin,
    Elementwise,
    Exprs,
    Group,
    Hint,
    gradient,
    moved,
    sqrt,
    stored,
    towards,
    towards_square,
)

Betas = tuple[float, float]


def _gathered(step: Expr, log_beta: Expr) -> Expr:
    """`1 - beta ** step`, in a form that float32 computes well for a beta near 1."""
    return -E.call("expm1", step.to(log_beta.dtype) * log_beta)


def _root(square: Expr, step: Expr, log_beta: Expr) -> Expr:
    return sqrt(square) * (1 / sqrt(_gathered(step, log_beta)))


class _Moments(Elementwise):
    def _buffers(self, group: Group) -> dict[str, Any]:
        return {"exp_avg": 0, "exp_avg_sq": 0}

    def _settings(self, group: Group, fresh: bool) -> tuple[Any, ...]:
        """The rate of each running mean, the logarithm of each beta, and epsilon."""
        betas = [float(beta) for beta in group["betas"]]
        return *[1 - beta for beta in betas], *[math.log(b) if b else -math.inf for b in betas], float(group["eps"])


def _adam(
    p: Expr, g: Expr, lr: Expr, decay: Expr, step: Expr, mean: Expr, square: Expr, peak: Expr,
    rate1: Expr, rate2: Expr, log_beta1: Expr, log_beta2: Expr, eps: Expr,
    *, amsgrad: bool, maximize: bool, decays: str, dtype: Any, kept: Any,
) -> Exprs:  # fmt: skip
    p, g = gradient(p, g, lr, decay, maximize, decays)
    mean, square = towards(mean, g, rate1), towards_square(square, g, rate2)
    peak = E.call("maximum", peak, square) if amsgrad else square
    p = moved(p, lr.to(p.dtype) / _gathered(step, log_beta1), mean / (_root(peak, step, log_beta2) + eps))
    return stored(dtype, kept, p, mean, square, *[peak] * amsgrad)


class Adam(_Moments):
    """Steps along the running mean of the gradient, divided by its running root mean square."""

    _rule = staticmethod(formula("adam", _adam))

    def __init__(
        self, params: Iterable[Any], lr: float = 1e-3, betas: Betas = (0.9, 0.999), eps: float = 1e-8,
        weight_decay: float = 0, amsgrad: bool = False, *, foreach: Hint = None, maximize: bool = False,
        capturable: bool = False, differentiable: bool = False, fused: Hint = None,
        decoupled_weight_decay: bool = False,
    ) -> None:  # fmt: skip
        super().__init__(locals())

    def _buffers(self, group: Group) -> dict[str, Any]:
        return {"exp_avg": 0, "exp_avg_sq": 0, "max_exp_avg_sq": 0 if group["amsgrad"] else None}

    def _settings(self, group: Group, fresh: bool) -> tuple[Any, ...]:
        return *super()._settings(group, fresh), bool(group["amsgrad"])


class AdamW(Adam):
    """Adam whose weight decay shrinks the parameter itself, rather than joining the gradient."""

    def __init__(
        self, params: Iterable[Any], lr: float = 1e-3, betas: Betas = (0.9, 0.999), eps: float = 1e-8,
        weight_decay: float = 1e-2, amsgrad: bool = False, *, maximize: bool = False, foreach: Hint = None,
        capturable: bool = False, differentiable: bool = False, fused: Hint = None,
    ) -> None:  # fmt: skip
        Builtin.__init__(self, locals() | {"decoupled_weight_decay": True})

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        for group in self.param_groups:  # The state may be Adam's.
            group["decoupled_weight_decay"] = True


def _radam(
    p: Expr, g: Expr, lr: Expr, decay: Expr, step: Expr, mean: Expr, square: Expr,
    rate1: Expr, rate2: Expr, log_beta1: Expr, log_beta2: Expr, eps: Expr,
    *, maximize: bool, decays: str, dtype: Any, kept: Any,
) -> Exprs:  # fmt: skip
    p, g = gradient(p, g, lr, decay, maximize, decays)
    mean, square = towards(mean, g, rate1), towards_square(square, g, rate2)
    # How many gradients the running square has in effect seen, now and in the limit. The terms nearly cancel.
    count, wide = step.to(dtypes.float64._numpy), log_beta2.to(dtypes.float64._numpy)
    limit = -2 / E.call("expm1", wide) - 1
    seen = limit - 2 * count / E.call("expm1", -count * wide)
    trust = ((seen - 4) * (seen - 2) * limit / ((limit - 4) * (limit - 2) * seen)).to(p.dtype)
    scale = sqrt(trust * _gathered(count, wide).to(p.dtype)) / (sqrt(square) + eps)
    p = moved(p, lr.to(p.dtype) / _gathered(step, log_beta1), mean * E.where(seen > 5, scale, 1))
    return stored(dtype, kept, p, mean, square)


class RAdam(_Moments):
    """Adam that warms itself up: it trusts the running square only as far as that has settled."""

    _rule = staticmethod(formula("radam", _radam))

    def __init__(
        self, params: Iterable[Any], lr: float = 1e-3, betas: Betas = (0.9, 0.999), eps: float = 1e-8,
        weight_decay: float = 0, decoupled_weight_decay: bool = False, *, foreach: Hint = None, maximize: bool = False,
        capturable: bool = False, differentiable: bool = False,
    ) -> None:  # fmt: skip
        super().__init__(locals())


def _nesterov_momentum(step: Expr, beta: Expr, warming: Expr) -> Expr:
    return beta * (1 - 0.5 * E.call("exp", step.to(beta.dtype) * warming * math.log(0.96)))


_times_momentum = formula(
    "nadam_product", lambda product, step, beta, warming: product * _nesterov_momentum(step, beta, warming)
)


def _nadam(
    p: Expr, g: Expr, lr: Expr, decay: Expr, step: Expr, product: Expr, mean: Expr, square: Expr,
    rate1: Expr, rate2: Expr, log_beta1: Expr, log_beta2: Expr, eps: Expr, warming: Expr,
    *, maximize: bool, decays: str, dtype: Any, kept: Any,
) -> Exprs:  # fmt: skip
    p, g = gradient(p, g, lr, decay, maximize, decays)
    mean, square, product = towards(mean, g, rate1), towards_square(square, g, rate2), product.to(p.dtype)
    now, later = (_nesterov_momentum(count, 1 - rate1, warming) for count in (step, step + 1))
    ahead = (1 - now) / (1 - product) * g + later / (1 - product * later) * mean
    return stored(dtype, kept, moved(p, lr, ahead / (_root(square, step, log_beta2) + eps)), mean, square)


class NAdam(_Moments):
    """Adam with Nesterov's momentum, which warms up at the pace of `momentum_decay`."""

    _rule, _counters = staticmethod(formula("nadam", _nadam)), ("step", "mu_product")

    def __init__(
        self, params: Iterable[Any], lr: float = 2e-3, betas: Betas = (0.9, 0.999), eps: float = 1e-8,
        weight_decay: float = 0, momentum_decay: float = 4e-3, decoupled_weight_decay: bool = False, *,
        foreach: Hint = None, maximize: bool = False, capturable: bool = False, differentiable: bool = False,
    ) -> None:  # fmt: skip
        super().__init__(locals())

    def _first_counts(self, group: Group) -> dict[str, Any]:
        return {"step": 0, "mu_product": 1}

    def _count(self, state: dict[str, Any], p: Tensor, group: Group) -> tuple[Any, ...]:
        step, product = state["step"].add_(1), state["mu_product"]
        update(_times_momentum, (product,), product, step, float(group["betas"][0]), group["momentum_decay"])
        return step, product

    def _settings(self, group: Group, fresh: bool) -> tuple[Any, ...]:
        return *super()._settings(group, fresh), group["momentum_decay"]


def _adamax(
    p: Expr, g: Expr, lr: Expr, decay: Expr, step: Expr, mean: Expr, peak: Expr,
    rate1: Expr, rate2: Expr, log_beta1: Expr, log_beta2: Expr, eps: Expr,
    *, maximize: bool, decays: str, dtype: Any, kept: Any,
) -> Exprs:  # fmt: skip
    p, g = gradient(p, g, lr, decay, maximize, decays)
    mean, peak = towards(mean, g, rate1), E.call("maximum", (1 - rate2) * peak, E.call("abs", g) + eps)
    return stored(dtype, kept, moved(p, lr.to(p.dtype) / _gathered(step, log_beta1), mean / peak), mean, peak)


class Adamax(_Moments):
    """Adam with a decaying maximum in place of the root mean square."""

    _rule = staticmethod(formula("adamax", _adamax))

    def __init__(
        self, params: Iterable[Any], lr: float = 2e-3, betas: Betas = (0.9, 0.999), eps: float = 1e-8,
        weight_decay: float = 0, foreach: Hint = None, *, maximize: bool = False, differentiable: bool = False,
        capturable: bool = False,
    ) -> None:  # fmt: skip
        super().__init__(locals())

    def _buffers(self, group: Group) -> dict[str, Any]:
        return {"exp_avg": 0, "exp_inf": 0}


def _sparse_adam(
    p: Expr, g: Expr, lr: Expr, decay: Expr, step: Expr, used: Expr, mean: Expr, square: Expr,
    rate1: Expr, rate2: Expr, log_beta1: Expr, log_beta2: Expr, eps: Expr,
    *, maximize: bool, decays: str, dtype: Any, kept: Any,
) -> Exprs:  # fmt: skip
    p, g = gradient(p, g, lr, decay, maximize, decays)
    mean, square = E.where(used, towards(mean, g, rate1), mean), E.where(used, towards_square(square, g, rate2), square)
    rate = lr.to(p.dtype) * sqrt(_gathered(step, log_beta2)) / _gathered(step, log_beta1)
    return stored(dtype, kept, E.where(used, moved(p, rate, mean / (sqrt(square) + eps)), p), mean, square)


class SparseAdam(_Moments):
    """Adam for embeddings. It leaves alone each row whose gradient is all zeros, and that row's running means."""

    _rule = staticmethod(formula("sparse_adam", _sparse_adam))

    def __init__(
        self, params: Iterable[Any], lr: float = 1e-3, betas: Betas = (0.9, 0.999), eps: float = 1e-8,
        maximize: bool = False,
    ) -> None:  # fmt: skip
        super().__init__(locals())

    def _count(self, state: dict[str, Any], p: Tensor, group: Group) -> tuple[Any, ...]:
        used = p.grad != 0
        return state["step"].add_(1), ops.any(used, tuple(range(1, p.ndim)), True) if p.ndim > 1 else used
