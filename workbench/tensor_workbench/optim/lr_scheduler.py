"""Schedules for an optimizer's learning rates. Call a scheduler's `step` after the optimizer's."""

from __future__ import annotations

import bisect
import math
from collections import Counter
from collections.abc import Callable, Iterable
from typing import Any

from ._scheduler import ChainedScheduler, LRScheduler, SequentialLR, require, set_rate
from .optimizer import Optimizer

__all__ = [
    "ChainedScheduler", "ConstantLR", "CosineAnnealingLR", "CosineAnnealingWarmRestarts", "CyclicLR", "ExponentialLR",
    "LRScheduler", "LambdaLR", "LinearLR", "MultiStepLR", "MultiplicativeLR", "OneCycleLR", "PolynomialLR",
    "ReduceLROnPlateau", "SequentialLR", "StepLR",
]  # fmt: skip
__dir__ = __all__.copy


def _per_group(optimizer: Optimizer, name: str, value: Any) -> list[Any]:
    count = len(optimizer.param_groups)
    values = list(value) if isinstance(value, list | tuple) else [value] * count
    require(len(values) == count, f"{name} has {len(values)} entries for {count} parameter groups")
    return values


def _require_momentum(optimizer: Optimizer, needed: bool) -> None:
    has_momentum = "momentum" in optimizer.defaults or "betas" in optimizer.defaults
    require(has_momentum or not needed, "this optimizer has no momentum; pass cycle_momentum=False")


def _set_momentum(group: dict[str, Any], momentum: float) -> None:
    group |= {"betas": (momentum, group["betas"][1])} if "betas" in group else {"momentum": momentum}


def _cosine(start: float, end: float, progress: float) -> float:
    return end + (start - end) * (1 + math.cos(math.pi * progress)) / 2


_LRScheduler = LRScheduler


class _Relative(LRScheduler):
    """Changes the rates from what they are now, so that several schedulers can act on one optimizer."""

    _is_smooth = True  # On resuming with `last_epoch`, PyTorch's smooth schedules keep the rate, and the others step.

    def _scale(self, epoch: int) -> float:
        """The multiple of the initial rate at this epoch, if no other scheduler acts."""
        raise NotImplementedError

    def _factor(self, epoch: int) -> float:
        before = self._scale(epoch - 1) if epoch else 1.0
        return self._scale(epoch) / before if before else 0.0

    def get_lr(self) -> list[float]:
        if self._is_initial and self.last_epoch and self._is_smooth:
            return self._rates()
        return [rate * self._factor(self.last_epoch) for rate in self._rates()]

    def _get_closed_form_lr(self) -> list[float]:
        return [rate * self._scale(self.last_epoch) for rate in self.base_lrs]


class StepLR(_Relative):
    """Multiply by `gamma` every `step_size` epochs."""

    _is_smooth = False

    def __init__(self, optimizer: Optimizer, step_size: int, gamma: float = 0.1, last_epoch: int = -1) -> None:
        self.step_size, self.gamma = step_size, gamma
        super().__init__(optimizer, last_epoch)

    def _scale(self, epoch: int) -> float:
        return self.gamma ** (epoch // self.step_size)


class ExponentialLR(StepLR):
    """Multiply by `gamma` every epoch."""

    _is_smooth = True

    def __init__(self, optimizer: Optimizer, gamma: float, last_epoch: int = -1) -> None:
        super().__init__(optimizer, 1, gamma, last_epoch)


class MultiStepLR(_Relative):
    """Multiply by `gamma` at each milestone."""

    _is_smooth = False

    def __init__(
        self, optimizer: Optimizer, milestones: Iterable[int], gamma: float = 0.1, last_epoch: int = -1
    ) -> None:
        self.milestones, self.gamma = Counter(milestones), gamma
        super().__init__(optimizer, last_epoch)

    def _scale(self, epoch: int) -> float:
        return self.gamma ** sum(count for milestone, count in self.milestones.items() if milestone <= epoch)


class ConstantLR(_Relative):
    """Scale by `factor` for the first `total_iters` epochs."""

    _is_smooth = False

    def __init__(self, optimizer: Optimizer, factor: float = 1 / 3, total_iters: int = 5, last_epoch: int = -1) -> None:
        require(0 < factor <= 1, f"factor must be above 0 and at most 1, got {factor}")
        self.factor, self.total_iters = factor, total_iters
        super().__init__(optimizer, last_epoch)

    def _scale(self, epoch: int) -> float:
        return self.factor if epoch < self.total_iters else 1.0


class LinearLR(_Relative):
    """Scale by a factor that moves evenly from `start_factor` to `end_factor`."""

    def __init__(
        self, optimizer: Optimizer, start_factor: float = 1 / 3, end_factor: float = 1.0, total_iters: int = 5,
        last_epoch: int = -1,
    ) -> None:  # fmt: skip
        require(0 < start_factor <= 1 and 0 <= end_factor <= 1, "factors must be at most 1, and the first above 0")
        self.start_factor, self.end_factor, self.total_iters = start_factor, end_factor, total_iters
        super().__init__(optimizer, last_epoch)

    def _scale(self, epoch: int) -> float:
        return self.start_factor + (self.end_factor - self.start_factor) * min(1, epoch / max(1, self.total_iters))


class PolynomialLR(_Relative):
    """Decay to zero over `total_iters` epochs, as a power of the time that is left."""

    def __init__(self, optimizer: Optimizer, total_iters: int = 5, power: float = 1.0, last_epoch: int = -1) -> None:
        self.total_iters, self.power = total_iters, power
        super().__init__(optimizer, last_epoch)

    def _scale(self, epoch: int) -> float:
        return max(0, 1 - epoch / self.total_iters) ** self.power


class LambdaLR(LRScheduler):
    """Use the initial rate times `lr_lambda(epoch)`."""

    def __init__(self, optimizer: Optimizer, lr_lambda: Any, last_epoch: int = -1) -> None:
        self.lr_lambdas: list[Callable[[int], float]] = _per_group(optimizer, "lr_lambda", lr_lambda)
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        return [rate * f(self.last_epoch) for rate, f in zip(self.base_lrs, self.lr_lambdas, strict=True)]


class MultiplicativeLR(LambdaLR):
    """Multiply by `lr_lambda(epoch)` every epoch."""

    def get_lr(self) -> list[float]:
        pairs = zip(self._rates(), self.lr_lambdas, strict=True)
        return [rate * f(self.last_epoch) if self._step_count > 1 else rate for rate, f in pairs]


class CosineAnnealingLR(LRScheduler):
    """Follow a cosine from the initial rate down to `eta_min`, which it reaches after `T_max` epochs."""

    def __init__(self, optimizer: Optimizer, T_max: int, eta_min: float = 0.0, last_epoch: int = -1) -> None:
        self.T_max, self.eta_min = T_max, eta_min
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        if self._step_count == 1:
            return self._rates()
        before, now = (_cosine(1, 0, epoch / self.T_max) for epoch in (self.last_epoch - 1, self.last_epoch))
        low, pairs = self.eta_min, zip(self._rates(), self.base_lrs, strict=True)
        return [low + (rate - low) * now / before if before else rate + (base - low) * now for rate, base in pairs]

    def _get_closed_form_lr(self) -> list[float]:
        return [_cosine(base, self.eta_min, self.last_epoch / self.T_max) for base in self.base_lrs]


class CosineAnnealingWarmRestarts(LRScheduler):
    """Cosine decays of `T_0` epochs, each `T_mult` times as long as the last. `step` takes fractional epochs."""

    def __init__(
        self, optimizer: Optimizer, T_0: int, T_mult: int = 1, eta_min: float = 0.0, last_epoch: int = -1
    ) -> None:
        require(T_0 >= 1 and T_mult >= 1, f"T_0 and T_mult must be at least 1, got {T_0} and {T_mult}")
        self.T_0, self.T_mult, self.eta_min = T_0, T_mult, eta_min
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        self.T_cur, self.T_i = self.last_epoch % self.T_0 if self.T_mult == 1 else self.last_epoch, self.T_0
        while self.T_cur >= self.T_i:
            self.T_cur, self.T_i = self.T_cur - self.T_i, self.T_i * self.T_mult
        return [_cosine(base, self.eta_min, self.T_cur / self.T_i) for base in self.base_lrs]


class OneCycleLR(LRScheduler):
    """Rise to `max_lr`, then fall far below the start, while momentum does the opposite. Step it every batch."""

    def __init__(
        self, optimizer: Optimizer, max_lr: Any, total_steps: int | None = None, epochs: int | None = None,
        steps_per_epoch: int | None = None, pct_start: float = 0.3, anneal_strategy: str = "cos",
        cycle_momentum: bool = True, base_momentum: Any = 0.85, max_momentum: Any = 0.95, div_factor: float = 25.0,
        final_div_factor: float = 1e4, three_phase: bool = False, last_epoch: int = -1,
    ) -> None:  # fmt: skip
        self.total_steps = total_steps or (epochs or 0) * (steps_per_epoch or 0)
        require(self.total_steps > 0, "give total_steps, or both epochs and steps_per_epoch")
        require(0 <= pct_start <= 1, f"pct_start must be from 0 to 1, got {pct_start}")
        require(anneal_strategy in ("cos", "linear"), f"anneal_strategy is 'cos' or 'linear', not {anneal_strategy!r}")
        _require_momentum(optimizer, cycle_momentum)
        self.cycle_momentum, self._anneal_func_type = cycle_momentum, anneal_strategy
        peak = pct_start * self.total_steps - 1
        # The corners of the schedule: a step, and the group's keys that hold the rate and the momentum there.
        self._corners = [(0.0, "initial_lr", "max_momentum"), (peak, "max_lr", "base_momentum")]
        self._corners += [(2 * peak, "initial_lr", "max_momentum")] * three_phase
        self._corners += [(self.total_steps - 1, "min_lr", "max_momentum")]
        for name, value in {"max_lr": max_lr, "base_momentum": base_momentum, "max_momentum": max_momentum}.items():
            for group, own in zip(optimizer.param_groups, _per_group(optimizer, name, value), strict=True):
                group[name] = own if last_epoch == -1 else group.get(name, own)
        for group in optimizer.param_groups if last_epoch == -1 else ():
            group["initial_lr"] = group["max_lr"] / div_factor
            group["min_lr"] = group["initial_lr"] / final_div_factor
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        step, corners = self.last_epoch, self._corners
        require(step <= self.total_steps, f"step {step} is past the end of a schedule of {self.total_steps} steps")
        phase = bisect.bisect_left([corner[0] for corner in corners[1:-1]], step)
        start, end = corners[phase : phase + 2]
        progress = (step - start[0]) / (end[0] - start[0] or 1)
        left = _cosine(1, 0, progress) if self._anneal_func_type == "cos" else 1 - progress
        rates = []
        for group in self.optimizer.param_groups:
            rate, momentum = (group[b] + (group[a] - group[b]) * left for a, b in zip(start[1:], end[1:], strict=True))
            rates.append(rate)
            if self.cycle_momentum:
                _set_momentum(group, momentum)
        return rates


class CyclicLR(LRScheduler):
    """Go back and forth between `base_lr` and `max_lr`, while momentum does the opposite. Step it every batch."""

    def __init__(
        self, optimizer: Optimizer, base_lr: Any, max_lr: Any, step_size_up: int = 2000,
        step_size_down: int | None = None, mode: str = "triangular", gamma: float = 1.0,
        scale_fn: Callable[[float], float] | None = None, scale_mode: str = "cycle", cycle_momentum: bool = True,
        base_momentum: Any = 0.8, max_momentum: Any = 0.9, last_epoch: int = -1,
    ) -> None:  # fmt: skip
        known = scale_fn is not None or mode in ("triangular", "triangular2", "exp_range")
        require(known, f"mode is 'triangular', 'triangular2' or 'exp_range', not {mode!r}")
        _require_momentum(optimizer, cycle_momentum)
        self._attach(optimizer)
        self.total_size = step_size_up + (step_size_up if step_size_down is None else step_size_down)
        self.step_size_up = step_size_up
        self.mode, self.gamma, self.scale_fn, self.scale_mode = mode, gamma, scale_fn, scale_mode
        self.cycle_momentum, self.max_lrs = cycle_momentum, _per_group(optimizer, "max_lr", max_lr)
        self.base_momentums = _per_group(optimizer, "base_momentum", base_momentum)
        self.max_momentums = _per_group(optimizer, "max_momentum", max_momentum)
        for group, rate in zip(optimizer.param_groups, _per_group(optimizer, "base_lr", base_lr), strict=True):
            if last_epoch == -1:
                set_rate(group, rate)
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        (cycles, step), up = divmod(self.last_epoch, self.total_size), self.step_size_up
        height = step / up if step < up else (self.total_size - step) / (self.total_size - up)
        if self.scale_fn is not None:
            height *= self.scale_fn(cycles + 1 if self.scale_mode == "cycle" else self.last_epoch)
        elif self.mode != "triangular":
            height *= 0.5**cycles if self.mode == "triangular2" else self.gamma**self.last_epoch
        for group, low, high in zip(self.optimizer.param_groups, self.base_momentums, self.max_momentums, strict=True):
            if self.cycle_momentum:
                _set_momentum(group, high - (high - low) * height)
        return [low + (high - low) * height for low, high in zip(self.base_lrs, self.max_lrs, strict=True)]


class ReduceLROnPlateau(LRScheduler):
    """Multiply by `factor` when the metric given to `step` has not improved for more than `patience` epochs."""

    def __init__(
        self, optimizer: Optimizer, mode: str = "min", factor: float = 0.1, patience: int = 10, threshold: float = 1e-4,
        threshold_mode: str = "rel", cooldown: int = 0, min_lr: Any = 0, eps: float = 1e-8,
    ) -> None:  # fmt: skip
        require(factor < 1, f"factor must be below 1, got {factor}")
        require(mode in ("min", "max"), f"mode is 'min' or 'max', not {mode!r}")
        require(threshold_mode in ("rel", "abs"), f"threshold_mode is 'rel' or 'abs', not {threshold_mode!r}")
        self._attach(optimizer)
        self.mode, self.factor, self.patience = mode, factor, patience
        self.threshold, self.threshold_mode, self.cooldown, self.eps = threshold, threshold_mode, cooldown, eps
        self.min_lrs = _per_group(optimizer, "min_lr", min_lr)
        self.default_min_lr = None if isinstance(min_lr, list | tuple) else min_lr
        self.last_epoch, self._last_lr = 0, self._rates()
        self._reset()

    def _reset(self) -> None:
        self.best = math.inf if self.mode == "min" else -math.inf
        self.num_bad_epochs = self.cooldown_counter = 0

    @property
    def in_cooldown(self) -> bool:
        return self.cooldown_counter > 0

    def is_better(self, a: float, best: float) -> bool:
        sign = -1 if self.mode == "min" else 1
        margin = sign * self.threshold
        return sign * a > sign * (best * (1 + margin) if self.threshold_mode == "rel" else best + margin)

    def step(self, metrics: Any, epoch: Any = None) -> None:  # type: ignore[override]
        """Take note of this epoch's metric."""
        value, self.last_epoch = float(metrics), self.last_epoch + 1 if epoch is None else epoch
        improved = self.is_better(value, self.best)
        self.best, self.num_bad_epochs = (value, 0) if improved else (self.best, self.num_bad_epochs + 1)
        if self.in_cooldown:
            self.cooldown_counter, self.num_bad_epochs = self.cooldown_counter - 1, 0
        rates = self._rates()
        if self.num_bad_epochs > self.patience:
            if len(rates) != len(self.min_lrs):  # A group has been added.
                require(self.default_min_lr is not None, "the optimizer has a new group; add its floor to min_lrs")
                self.min_lrs = [self.default_min_lr] * len(rates)
            lower = [max(rate * self.factor, least) for rate, least in zip(rates, self.min_lrs, strict=True)]
            rates = [new if old - new > self.eps else old for old, new in zip(rates, lower, strict=True)]
            self.cooldown_counter, self.num_bad_epochs = self.cooldown, 0
        self._set(rates)
