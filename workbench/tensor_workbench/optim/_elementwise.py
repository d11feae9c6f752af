"""What the optimizers that treat each element alike have in common: a parameter's whole update is one kernel.

`foreach`, `fused` and `capturable` are hints: the update is always fused, and its step count is always a tensor.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, ClassVar

from tensor_workbench_kernels import expr as E
from tensor_workbench_kernels.expr import Expr

from .. import _ops as ops
from .._autograd.modes import enable_grad, no_grad
from .._base import dtypes, events, kinds
from .._base.errors import ArgumentError, UnsupportedError
from .._core.tensor import DType, Tensor
from .._dispatch import local
from .._ops.updates import Updates
from .optimizer import Optimizer, counter_device, rate_of

Group = dict[str, Any]
Hint = bool | None
Exprs = tuple[Expr, ...]


class Builtin(Optimizer):
    """Its settings are its constructor's arguments, and `_update_group` is its step."""

    def __init__(self, arguments: dict[str, Any]) -> None:
        settings = {name: value for name, value in arguments.items() if name not in ("self", "params", "__class__")}
        for name, value in settings.items():
            if isinstance(value, Tensor) and value.numel() != 1:
                raise ArgumentError(f"{name} must be one number, not a tensor of shape {list(value.shape)}")
            if isinstance(value, int | float | Tensor) and name != "beta2_decay" and not value >= 0:
                raise ArgumentError(f"{name} must not be negative, got {value}")
        if not all(0 <= beta < 1 for beta in settings.get("betas", ())):
            raise ArgumentError(f"betas must be at least 0 and below 1, got {settings['betas']}")
        if settings.get("differentiable"):
            raise UnsupportedError("differentiable=True is not supported; write the update with wb.func.grad")
        super().__init__(arguments["params"], settings)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        for parameter, entries in self.state.items():
            for name in self._counters:  # PyTorch once kept these as Python numbers.
                if isinstance(entries.get(name), int | float):
                    entries[name] = counter(parameter, name, entries[name])

    def _state_dtype(self, parameter: Tensor) -> DType:
        """The square of an ordinary gradient is too small or too large for float16."""
        return dtypes.float32 if parameter.dtype is dtypes.float16 else parameter.dtype

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        loss = None
        if closure is not None:
            with enable_grad():
                loss = closure()
        # Each update is one kernel, so putting it off would gain nothing.
        if events.recorders and (recorder := events.current()) and recorder.sees_plans:
            local.at_once(events.within, kinds.OP, f"{type(self).__name__}.step", None, None, self._update_all)
        else:
            local.at_once(self._update_all)
        return loss

    @no_grad()
    def _update_all(self) -> None:
        for group in self.param_groups:
            self._update_group(group)

    def _update_group(self, group: Group) -> None:
        raise NotImplementedError


def counter(parameter: Tensor, name: str, value: Any) -> Tensor:
    is_wide = name != "step" and parameter.dtype.to_real() is dtypes.float64
    return ops.full((), value, dtype=dtypes.float64 if is_wide else dtypes.float32, device=counter_device(parameter))


def scalar(setting: Any) -> Any:
    return setting.reshape(()) if isinstance(setting, Tensor) and setting.ndim else setting


class Elementwise(Builtin):
    """`_rule(p, g, lr, decay, *counters, *buffers, *settings, form)` gives the new parameter, then the new buffers.

    A buffer that a group does not need is passed as 0 and not returned. `form` is the last four, static, parameters:
    see `gradient` and `stored`.
    """

    _rule: ClassVar[Any]

    def _buffers(self, group: Group) -> dict[str, Any]:
        """Each buffer's first value, or None if this group does not need it."""
        raise NotImplementedError

    def _settings(self, group: Group, fresh: bool) -> tuple[Any, ...]:
        """The rule's own arguments. `fresh` says that the buffers were just made."""
        raise NotImplementedError

    def _first_counts(self, group: Group) -> dict[str, Any]:
        return {"step": 0}

    def _count(self, state: dict[str, Any], p: Tensor, group: Group) -> tuple[Any, ...]:
        """Advance the state that is one number, and give what the rule takes of it."""
        return (state["step"].add_(1),)

    def _start(self, p: Tensor, group: Group) -> None:
        state = self.state[p]
        for name, first in self._first_counts(group).items():
            state.setdefault(name, counter(p, name, first))
        for name, first in self._buffers(group).items():
            if first is not None and state.get(name) is None:
                start = first * (1 + 1j) if p.is_complex() else first
                state[name] = ops.empty_like(p, dtype=self._state_dtype(p)).fill_(start)

    def _update_group(self, group: Group) -> None:
        decay = scalar(group.get("weight_decay", 0))
        kind = "" if not decay else "decoupled" if group.get("decoupled_weight_decay") else "coupled"
        common, form = (scalar(rate_of(group)), decay), (bool(group["maximize"]), kind)
        buffers, settings, rule = self._buffers(group), self._settings(group, False), self._rule
        needed = [name for name, first in buffers.items() if first is not None]
        slots = [0 if first is None else ... for first in buffers.values()]
        updates: dict[Any, Updates] = {}
        for p in group["params"]:
            if (g := p.grad) is None:
                continue
            state, fresh = self.state[p] if needed else {}, False
            held: list[Tensor] = []
            for name in needed:
                if state.get(name) is None:
                    self._start(p, group)
                    fresh = True
                held.append(state[name])
            counts, types = self._count(state, p, group), (p.dtype, held[0].dtype if held else p.dtype)
            own = self._settings(group, True) if fresh else settings
            if p.dtype.is_complex:
                operands = [state[name] if name in needed else 0 for name in buffers]
                _update_pairs(rule, (p, *held), g, (*common, *counts), operands, (*own, *form))
                continue
            if (case := (fresh, types)) not in updates:
                updates[case] = Updates(rule, (..., ..., *common, *[...] * len(counts), *slots, *own, *form, *types))
            updates[case].run((p, *held), p, g, *counts, *held)


def _update_pairs(
    rule: Any, targets: tuple[Tensor, ...], g: Tensor, before: tuple[Any, ...], held: list[Any], after: tuple[Any, ...]
) -> None:
    """The real and imaginary parts of a complex parameter count as separate elements."""
    p, g, *held = (ops.view_as_real(x) if isinstance(x, Tensor) else x for x in (targets[0], g, *held))
    results = rule(p, g, *before, *held, *after, p.dtype, p.dtype)
    for target, parts in zip(targets, results if isinstance(results, tuple) else (results,), strict=True):
        target.copy_(ops.view_as_complex(parts))


def gradient(p: Expr, g: Expr, lr: Expr, decay: Expr, maximize: bool, decays: str) -> tuple[Expr, Expr]:
    """The parameter and the gradient after weight decay. An infinite parameter, such as a masked logit, stays so."""
    g = -g if maximize else g
    if decays == "decoupled":
        return p * (1 - lr.to(p.dtype) * decay.to(p.dtype)), g
    return p, g + E.where(E.call("abs", p) < math.inf, decay.to(p.dtype) * p, 0) if decays else g


def stored(dtype: Any, kept: Any, p: Expr, *buffers: Expr) -> Exprs:
    return p.to(dtype), *[buffer.to(kept) for buffer in buffers]


def sqrt(x: Expr) -> Expr:
    return E.call("sqrt", x)


def towards(old: Expr, new: Expr, rate: Expr) -> Expr:
    return (1 - rate) * old + rate * new


def towards_square(old: Expr, new: Expr, rate: Expr) -> Expr:
    """The rate goes in first, so that only a result that is too large overflows. An infinite one then stays so."""
    return (1 - rate) * old + (rate * new) * new


def moved(p: Expr, lr: Expr, direction: Expr) -> Expr:
    return p - lr.to(p.dtype) * direction
