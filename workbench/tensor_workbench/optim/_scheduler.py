"""The base class of schedulers, and the schedulers that combine others."""

from __future__ import annotations

import bisect
import types
from collections.abc import Iterable, Sequence
from typing import Any

from .._autograd.modes import no_grad
from .._base.errors import ArgumentError, ArgumentTypeError, UnsupportedError
from .._core.tensor import Tensor
from .optimizer import Optimizer

_FUNCTIONS = {"lr_lambdas": "lr_lambdas", "scale_fn": "_scale_fn_custom"}  # Attributes, and their keys in a state dict.


def require(condition: bool, message: str) -> None:
    if not condition:
        raise ArgumentError(message)


def _copied(rate: Any) -> Any:
    return rate.detach().clone() if isinstance(rate, Tensor) else rate


def set_rate(group: dict[str, Any], rate: Any) -> None:
    """A rate that is a tensor stays the same tensor, which a compiled step or the user may hold."""
    if isinstance(group["lr"], Tensor):
        with no_grad():
            group["lr"].fill_(rate.reshape(()) if isinstance(rate, Tensor) else rate)
    else:
        group["lr"] = rate


def _state_of(function: Any) -> Any:
    """The attributes of a callable object. A function has no state to save."""
    if isinstance(function, list):
        return list(map(_state_of, function))
    return (
        None
        if isinstance(function, types.FunctionType | types.MethodType)
        else dict(getattr(function, "__dict__", {})) or None
    )


def _restore(function: Any, state: Any) -> None:
    if isinstance(state, list):
        for each, own in zip(function, state, strict=True):
            _restore(each, own)
    elif state:
        vars(function).update(state)


class LRScheduler:
    """The base class. A subclass defines `get_lr`, which gives each group's rate for the epoch `last_epoch`."""

    _get_lr_called_within_step = _is_initial = False  # PyTorch's subclasses read these.

    def __init__(self, optimizer: Optimizer, last_epoch: int = -1) -> None:
        self._attach(optimizer)
        for group in optimizer.param_groups:
            if last_epoch != -1 and "initial_lr" not in group:
                raise KeyError("to resume with last_epoch, load the optimizer's state first: it lacks 'initial_lr'")
            group.setdefault("initial_lr", _copied(group["lr"]))
        self.base_lrs = [_copied(group["initial_lr"]) for group in optimizer.param_groups]
        self.last_epoch = last_epoch
        self._initial_step()

    def _attach(self, optimizer: Optimizer) -> None:
        if not isinstance(optimizer, Optimizer):
            raise ArgumentTypeError(f"a scheduler needs an Optimizer, not {type(optimizer).__name__}")
        self.optimizer = optimizer
        for position, group in enumerate(optimizer.param_groups):  # Groups can differ only if each has its own tensor.
            if any(group["lr"] is other["lr"] for other in optimizer.param_groups[:position]):
                group["lr"] = _copied(group["lr"])

    def _initial_step(self) -> None:
        self._step_count, self._is_initial = 0, True
        try:
            self.step()
        finally:
            self._is_initial = False

    def _restart(self) -> None:
        """Begin again, from the rates that the optimizer has now."""
        self.last_epoch = -1
        self._initial_step()

    def _rates(self) -> list[Any]:
        return [_copied(group["lr"]) for group in self.optimizer.param_groups]

    def _set(self, rates: Iterable[Any]) -> None:
        for group, rate in zip(self.optimizer.param_groups, list(rates), strict=False):
            set_rate(group, rate)
        self._last_lr = self._rates()

    def get_lr(self) -> list[float]:
        """Compute each group's rate."""
        raise UnsupportedError(f"{type(self).__name__} does not define get_lr()")

    def get_last_lr(self) -> list[float]:
        """The rates that the last step set."""
        return self._last_lr

    def step(self, epoch: Any = None) -> None:
        """Move to the next epoch, or to the given one."""
        self._update_lr(epoch)

    def _update_lr(self, epoch: Any = None) -> None:
        self._step_count += 1
        self.last_epoch = self.last_epoch + 1 if epoch is None else epoch
        self._get_lr_called_within_step = True
        try:
            self._set(self.get_lr() if epoch is None else getattr(self, "_get_closed_form_lr", self.get_lr)())
        finally:
            self._get_lr_called_within_step = False

    def state_dict(self) -> dict[str, Any]:
        """Everything but the optimizer. Of a callable object it has the attributes, and of a function nothing."""
        state = {name: value for name, value in vars(self).items() if name != "optimizer"}
        for name in _FUNCTIONS.keys() & state.keys():
            state[_FUNCTIONS[name]] = _state_of(state.pop(name))
        return state

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Continue from a state dict, which may be PyTorch's."""
        state = dict(state_dict)
        for name in _FUNCTIONS.keys() & vars(self).keys():
            _restore(getattr(self, name), state.pop(_FUNCTIONS[name], None))
        vars(self).update(state)


class _Combination(LRScheduler):
    def __init__(self, optimizer: Optimizer, schedulers: Sequence[LRScheduler]) -> None:
        require(all(s.optimizer is optimizer for s in schedulers), "the schedulers must share one optimizer")
        require(
            all(hasattr(s, "_step_count") for s in schedulers), "ReduceLROnPlateau needs a metric, so step it apart"
        )
        self.optimizer, self._schedulers, self._step_count = optimizer, list(schedulers), 0
        self._last_lr = self._rates()

    def _advance(self) -> None:
        raise NotImplementedError

    def _update_lr(self, epoch: Any = None) -> None:
        """To reach a given epoch it runs from the start, since each scheduler builds on what the others did."""
        if epoch is not None:
            self._set(group["initial_lr"] for group in self.optimizer.param_groups)
            self._restart()
        for _ in range(1 if epoch is None else epoch):
            self._advance()
        self._last_lr = self._rates()

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"_schedulers": [scheduler.state_dict() for scheduler in self._schedulers]}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        for scheduler, state in zip(self._schedulers, state_dict["_schedulers"], strict=True):
            scheduler.load_state_dict(state)
        super().load_state_dict({"_last_lr": self._rates()} | state_dict | {"_schedulers": self._schedulers})


class SequentialLR(_Combination):
    """One scheduler after another, changing at each milestone."""

    def __init__(
        self, optimizer: Optimizer, schedulers: Sequence[LRScheduler], milestones: Sequence[int], last_epoch: int = -1
    ) -> None:
        require(len(milestones) == len(schedulers) - 1, "there must be one milestone between each two schedulers")
        super().__init__(optimizer, schedulers)
        self._milestones = list(milestones)
        self._update_lr(last_epoch + 1)

    def _restart(self) -> None:
        self.last_epoch = 0
        self._schedulers[bisect.bisect_right(self._milestones, 0)]._restart()

    def _advance(self) -> None:
        self.last_epoch += 1
        current = self._schedulers[bisect.bisect_right(self._milestones, self.last_epoch)]
        if self.last_epoch in self._milestones:
            current._update_lr(0)
        else:
            current.step()


class ChainedScheduler(_Combination):
    """Several schedulers, which all step each time."""

    def __init__(self, schedulers: Sequence[LRScheduler], optimizer: Optimizer | None = None) -> None:
        require(len(schedulers) > 0, "there must be at least one scheduler")
        super().__init__(optimizer or schedulers[0].optimizer, schedulers)

    def _restart(self) -> None:
        for scheduler in self._schedulers:
            scheduler._restart()

    def _advance(self) -> None:
        for scheduler in self._schedulers:
            scheduler.step()
