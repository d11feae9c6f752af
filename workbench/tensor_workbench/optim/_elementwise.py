"""Optimizers that treat each element alike, so that a parameter's whole update is one kernel.

`foreach`, `fused` and `capturable` are hints: the update is always fused, and its step count is always a tensor.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from typing import Any, ClassVar

from tensor_workbench_kernels import expr as E
from tensor_workbench_kernels.expr import Expr

from .. import _ops as ops
from .._autograd.modes import enable_grad, no_grad
from .._autograd.write import update
from .._base import dtypes
from .._base.errors import ArgumentError, UnsupportedError
from .._core.tensor import Tensor
from .._primitives.formula import formula
from .optimizer import Optimizer, rate_of

Group = dict[str, Any]
Hint = bool | None
Exprs = tuple[Expr, ...]


class _Elementwise(Optimizer):
    """`_rule(p, g, step, lr, sign, decay, *buffers, *settings)` gives the new parameter, then the new buffers.

    A buffer that a group does not need is passed as 0 and not returned.
    """

    _rule: ClassVar[Any]
    _counts_steps = True

    def __init__(self, arguments: dict[str, Any]) -> None:
        settings = {name: value for name, value in arguments.items() if name not in ("self", "params", "__class__")}
        for name, value in settings.items():
            if isinstance(value, int | float) and not value >= 0:
                raise ArgumentError(f"{name} must not be negative, got {value}")
        if not all(0 <= beta < 1 for beta in settings.get("betas", ())):
            raise ArgumentError(f"betas must be at least 0 and below 1, got {settings['betas']}")
        if settings["differentiable"]:
            raise UnsupportedError("differentiable=True is not supported; write the update with wb.func.grad")
        super().__init__(arguments["params"], settings)

    def _buffers(self, group: Group) -> dict[str, Any]:
        """Each buffer's first value, or None if this group does not need it."""
        raise NotImplementedError

    def _settings(self, group: Group, fresh: bool) -> tuple[Any, ...]:
        """The rule's last arguments. `fresh` says that the buffers were just made."""
        raise NotImplementedError

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        loss = None
        if closure is not None:
            with enable_grad():
                loss = closure()
        self._update_all()
        return loss

    @no_grad()
    def _update_all(self) -> None:
        for group in self.param_groups:
            common = (rate_of(group), -1.0 if group["maximize"] else 1.0, group["weight_decay"])
            buffers, settings = self._buffers(group), self._settings(group, False)
            needed = [name for name, first in buffers.items() if first is not None]
            for p in group["params"]:
                if p.grad is None:
                    continue
                state = self.state[p] if needed else {}
                missing = [name for name in needed if state.get(name) is None]
                if missing:
                    state.update({name: ops.full_like(p, buffers[name]) for name in missing})
                    if self._counts_steps:
                        place = "cpu" if p.is_cuda else p.device  # A kernel then takes it by value.
                        state.setdefault("step", ops.zeros((), dtype=dtypes.float32, device=place))
                step = state["step"].add_(1) if self._counts_steps else 0
                tensors: list[Any] = [p, p.grad, *[state[name] if name in needed else 0 for name in buffers]]
                self._update(tensors, (step, *common), self._settings(group, True) if missing else settings)

    def _update(self, tensors: list[Any], common: tuple[Any, ...], settings: tuple[Any, ...]) -> None:
        p, g, *held = tensors
        targets = (p, *[x for x in held if isinstance(x, Tensor)])
        if not p.dtype.is_complex:
            return update(self._rule, targets, p, g, *common, *held, *settings)
        # The real and imaginary parts count as separate elements.
        p, g, *held = (ops.view_as_real(x) if isinstance(x, Tensor) else x for x in tensors)
        results = self._rule(p, g, *common, *held, *settings)
        for target, parts in zip(targets, results if isinstance(results, tuple) else (results,), strict=True):
            target.copy_(ops.view_as_complex(parts))


def _sqrt(x: Expr) -> Expr:
    return E.call("sqrt", x)


def _towards(old: Expr, new: Expr, rate: Expr) -> Expr:
    return old + rate * (new - old)


def _log(beta: float) -> float:
    return math.log(beta) if beta else -math.inf


def _debiased(x: Expr, step: Expr, log_beta: Expr) -> Expr:
    """`x / (1 - beta ** step)`, in a form that float32 computes well for a beta near 1."""
    return x * (-1 / E.call("expm1", step.to(x.dtype) * log_beta))


def _moved(p: Expr, lr: Expr, direction: Expr) -> Expr:
    return p - lr.to(p.dtype) * direction


def _sgd(
    p: Expr, g: Expr, step: Expr, lr: Expr, sign: Expr, decay: Expr, velocity: Expr, momentum: Expr, share: Expr,
    *, has_momentum: bool, nesterov: bool,
) -> Exprs:  # fmt: skip
    g = sign * g + decay * p
    if not has_momentum:
        return (_moved(p, lr, g),)
    velocity = momentum * velocity + share * g
    return _moved(p, lr, g + momentum * velocity if nesterov else velocity), velocity


class SGD(_Elementwise):
    """Stochastic gradient descent, with optional momentum."""

    _rule, _counts_steps = staticmethod(formula("sgd", _sgd)), False

    def __init__(
        self, params: Iterable[Any], lr: float = 1e-3, momentum: float = 0, dampening: float = 0,
        weight_decay: float = 0, nesterov: bool = False, *, maximize: bool = False, foreach: Hint = None,
        differentiable: bool = False, fused: Hint = None,
    ) -> None:  # fmt: skip
        if nesterov and (not momentum or dampening):
            raise ArgumentError("Nesterov momentum needs a momentum and no dampening")
        super().__init__(locals())

    def _buffers(self, group: Group) -> dict[str, Any]:
        return {"momentum_buffer": 0 if group["momentum"] else None}

    def _settings(self, group: Group, fresh: bool) -> tuple[Any, ...]:
        return group["momentum"], 1.0 if fresh else 1 - group["dampening"], bool(group["momentum"]), group["nesterov"]


def _adam(
    p: Expr, g: Expr, step: Expr, lr: Expr, sign: Expr, decay: Expr, mean: Expr, square: Expr, peak: Expr,
    rate1: Expr, rate2: Expr, log_beta1: Expr, log_beta2: Expr, eps: Expr, *, amsgrad: bool, decoupled: bool,
) -> Exprs:  # fmt: skip
    p, g = (_moved(p, lr, decay * p), sign * g) if decoupled else (p, sign * g + decay * p)
    mean, square = _towards(mean, g, rate1), _towards(square, g * g, rate2)
    peak = E.call("maximum", peak, square) if amsgrad else square
    direction = _debiased(mean, step, log_beta1) / (_sqrt(_debiased(peak, step, log_beta2)) + eps)
    return (_moved(p, lr, direction), mean, square, peak)[: 3 + amsgrad]


class Adam(_Elementwise):
    """Steps along the running mean of the gradient, divided by its running root mean square."""

    _rule = staticmethod(formula("adam", _adam))

    def __init__(
        self, params: Iterable[Any], lr: float = 1e-3, betas: tuple[float, float] = (0.9, 0.999), eps: float = 1e-8,
        weight_decay: float = 0, amsgrad: bool = False, *, foreach: Hint = None, maximize: bool = False,
        capturable: bool = False, differentiable: bool = False, fused: Hint = None,
        decoupled_weight_decay: bool = False,
    ) -> None:  # fmt: skip
        super().__init__(locals())

    def _buffers(self, group: Group) -> dict[str, Any]:
        return {"exp_avg": 0, "exp_avg_sq": 0, "max_exp_avg_sq": 0 if group["amsgrad"] else None}

    def _settings(self, group: Group, fresh: bool) -> tuple[Any, ...]:
        beta1, beta2 = group["betas"]
        variant = (group["amsgrad"], group["decoupled_weight_decay"])
        return 1 - beta1, 1 - beta2, _log(beta1), _log(beta2), group["eps"], *variant


class AdamW(Adam):
    """Adam whose weight decay shrinks the parameter itself, rather than joining the gradient."""

    def __init__(
        self, params: Iterable[Any], lr: float = 1e-3, betas: tuple[float, float] = (0.9, 0.999), eps: float = 1e-8,
        weight_decay: float = 1e-2, amsgrad: bool = False, *, maximize: bool = False, foreach: Hint = None,
        capturable: bool = False, differentiable: bool = False, fused: Hint = None,
    ) -> None:  # fmt: skip
        _Elementwise.__init__(self, locals() | {"decoupled_weight_decay": True})


def _radam(
    p: Expr, g: Expr, step: Expr, lr: Expr, sign: Expr, decay: Expr, mean: Expr, square: Expr,
    rate1: Expr, rate2: Expr, log_beta1: Expr, log_beta2: Expr, eps: Expr, *, decoupled: bool,
) -> Exprs:  # fmt: skip
    p, g = (_moved(p, lr, decay * p), sign * g) if decoupled else (p, sign * g + decay * p)
    mean, square = _towards(mean, g, rate1), _towards(square, g * g, rate2)
    # How many gradients the running square has in effect seen, now and in the limit. The terms nearly cancel.
    count, wide = step.to(dtypes.float64._numpy), log_beta2.to(dtypes.float64._numpy)
    limit = -2 / E.call("expm1", wide) - 1
    seen = limit - 2 * count / E.call("expm1", -count * wide)
    trust = ((seen - 4) * (seen - 2) * limit / ((limit - 4) * (limit - 2) * seen)).to(p.dtype)
    scale = _sqrt(trust * -E.call("expm1", count * wide).to(p.dtype)) / (_sqrt(square) + eps)
    return _moved(p, lr, _debiased(mean, step, log_beta1) * E.where(seen > 5, scale, 1)), mean, square


class RAdam(_Elementwise):
    """Adam that warms itself up: it trusts the running square only as far as that has settled."""

    _rule = staticmethod(formula("radam", _radam))

    def __init__(
        self, params: Iterable[Any], lr: float = 1e-3, betas: tuple[float, float] = (0.9, 0.999), eps: float = 1e-8,
        weight_decay: float = 0, decoupled_weight_decay: bool = False, *, foreach: Hint = None, maximize: bool = False,
        capturable: bool = False, differentiable: bool = False,
    ) -> None:  # fmt: skip
        super().__init__(locals())

    def _buffers(self, group: Group) -> dict[str, Any]:
        return {"exp_avg": 0, "exp_avg_sq": 0}

    def _settings(self, group: Group, fresh: bool) -> tuple[Any, ...]:
        beta1, beta2 = group["betas"]
        return 1 - beta1, 1 - beta2, _log(beta1), _log(beta2), group["eps"], group["decoupled_weight_decay"]


def _adamax(
    p: Expr, g: Expr, step: Expr, lr: Expr, sign: Expr, decay: Expr, mean: Expr, peak: Expr,
    rate1: Expr, log_beta1: Expr, beta2: Expr, eps: Expr,
) -> Exprs:  # fmt: skip
    g = sign * g + decay * p
    mean, peak = _towards(mean, g, rate1), E.call("maximum", beta2 * peak, E.call("abs", g) + eps)
    return _moved(p, lr, _debiased(mean, step, log_beta1) / peak), mean, peak


class Adamax(_Elementwise):
    """Adam with a decaying maximum in place of the root mean square."""

    _rule = staticmethod(formula("adamax", _adamax))

    def __init__(
        self, params: Iterable[Any], lr: float = 2e-3, betas: tuple[float, float] = (0.9, 0.999), eps: float = 1e-8,
        weight_decay: float = 0, foreach: Hint = None, *, maximize: bool = False, differentiable: bool = False,
        capturable: bool = False,
    ) -> None:  # fmt: skip
        super().__init__(locals())

    def _buffers(self, group: Group) -> dict[str, Any]:
        return {"exp_avg": 0, "exp_inf": 0}

    def _settings(self, group: Group, fresh: bool) -> tuple[Any, ...]:
        return 1 - group["betas"][0], _log(group["betas"][0]), group["betas"][1], group["eps"]


def _rmsprop(
    p: Expr, g: Expr, step: Expr, lr: Expr, sign: Expr, decay: Expr, square: Expr, mean: Expr, velocity: Expr,
    rate: Expr, eps: Expr, momentum: Expr, *, centered: bool, has_momentum: bool,
) -> Exprs:  # fmt: skip
    g = sign * g + decay * p
    square, mean = _towards(square, g * g, rate), _towards(mean, g, rate)
    velocity = momentum * velocity + g / (_sqrt(square - mean * mean if centered else square) + eps)
    return _moved(p, lr, velocity), square, *[mean] * centered, *[velocity] * has_momentum


class RMSprop(_Elementwise):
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
        return 1 - group["alpha"], group["eps"], group["momentum"], group["centered"], bool(group["momentum"])


def _adagrad(
    p: Expr, g: Expr, step: Expr, lr: Expr, sign: Expr, decay: Expr, total: Expr, slowing: Expr, eps: Expr
) -> Exprs:
    g = sign * g + decay * p
    total = total + g * g
    return _moved(p, lr, g / ((_sqrt(total) + eps) * (1 + (step.to(p.dtype) - 1) * slowing))), total


class Adagrad(_Elementwise):
    """Steps along the gradient divided by the root of the sum of all its squares so far."""

    _rule = staticmethod(formula("adagrad", _adagrad))

    def __init__(
        self, params: Iterable[Any], lr: float = 1e-2, lr_decay: float = 0, weight_decay: float = 0,
        initial_accumulator_value: float = 0, eps: float = 1e-10, foreach: Hint = None, *, maximize: bool = False,
        differentiable: bool = False, fused: Hint = None,
    ) -> None:  # fmt: skip
        super().__init__(locals())

    def _buffers(self, group: Group) -> dict[str, Any]:
        return {"sum": group["initial_accumulator_value"]}

    def _settings(self, group: Group, fresh: bool) -> tuple[Any, ...]:
        return group["lr_decay"], group["eps"]


def _adadelta(
    p: Expr, g: Expr, step: Expr, lr: Expr, sign: Expr, decay: Expr, square: Expr, moves: Expr, rate: Expr, eps: Expr
) -> Exprs:
    g = sign * g + decay * p
    square = _towards(square, g * g, rate)
    delta = g * _sqrt((moves + eps) / (square + eps))
    return _moved(p, lr, delta), square, _towards(moves, delta * delta, rate)


class Adadelta(_Elementwise):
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
