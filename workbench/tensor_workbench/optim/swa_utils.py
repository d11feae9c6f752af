"""A copy of a model whose weights are an average of its past ones."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable
from typing import Any

from .. import _ops as ops
from .._autograd.modes import no_grad
from .._core.tensor import Tensor
from ..nn import Module
from ..nn.modules.batchnorm import _BatchNorm
from ._scheduler import LRScheduler, require
from .lr_scheduler import _cosine, _per_group
from .optimizer import Optimizer

__all__ = [
    "SWALR", "AveragedModel", "get_ema_avg_fn", "get_ema_multi_avg_fn", "get_swa_avg_fn", "get_swa_multi_avg_fn",
    "update_bn",
]  # fmt: skip
__dir__ = __all__.copy


def get_ema_avg_fn(decay: float = 0.999) -> Callable[..., Tensor]:
    """An `avg_fn` for an exponential moving average."""
    require(0 <= decay <= 1, f"decay must be from 0 to 1, got {decay}")
    return lambda average, current, count: average.lerp(current, 1 - decay)


def get_ema_multi_avg_fn(decay: float = 0.999) -> Callable[..., None]:
    """A `multi_avg_fn` for an exponential moving average."""
    return _over_lists(get_ema_avg_fn(decay))


def get_swa_avg_fn() -> Callable[..., Tensor]:
    """An `avg_fn` for the plain mean."""
    return _mean


def get_swa_multi_avg_fn() -> Callable[..., None]:
    """A `multi_avg_fn` for the plain mean."""
    return _over_lists(_mean)


def _over_lists(avg_fn: Callable[..., Tensor]) -> Callable[..., None]:
    def update(averages: list[Tensor], currents: list[Tensor], count: Tensor) -> None:
        for average, current in zip(averages, currents, strict=True):
            average.copy_(avg_fn(average, current, count))

    return update


def _mean(average: Tensor, current: Tensor, count: Tensor) -> Tensor:
    return average + (current - average) / (count + 1)


class AveragedModel(Module):
    """By default the mean of the weights at each `update_parameters`. Buffers are copied, unless `use_buffers`."""

    def __init__(
        self, model: Module, device: Any = None, avg_fn: Any = None, multi_avg_fn: Any = None, use_buffers: bool = False
    ) -> None:
        super().__init__()
        require(avg_fn is None or multi_avg_fn is None, "give only one of avg_fn and multi_avg_fn")
        self.module = copy.deepcopy(model).to(device)
        self.register_buffer("n_averaged", ops.tensor(0, device=device))
        self.avg_fn, self.multi_avg_fn, self.use_buffers = avg_fn, multi_avg_fn, use_buffers

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return self.module(*args, **kwargs)

    @no_grad()
    def update_parameters(self, model: Module) -> None:
        """Take the model's present weights into the average."""
        averages, currents, started = [], [], bool(self.n_averaged)
        for members, averaged in ((Module.parameters, True), (Module.buffers, self.use_buffers)):
            for own, theirs in zip(members(self.module), members(model), strict=True):
                if started and averaged and (own.is_floating_point() or own.is_complex()):
                    averages.append(own)
                    currents.append(theirs.to(own.device))
                else:
                    own.copy_(theirs)
        (self.multi_avg_fn or _over_lists(self.avg_fn or _mean))(averages, currents, self.n_averaged)
        self.n_averaged.add_(1)


@no_grad()
def update_bn(loader: Iterable[Any], model: Module, device: Any = None) -> None:
    """Measure the statistics of each batch norm afresh, over all the loader's batches."""
    momenta = {norm: norm.momentum for norm in model.modules() if isinstance(norm, _BatchNorm)}
    training = model.training
    try:
        for norm in momenta:
            norm.reset_running_stats()
            norm.momentum = None
        for batch in loader if momenta else ():
            model.train()((batch[0] if isinstance(batch, list | tuple) else batch).to(device))
    finally:
        model.train(training)
        for norm, momentum in momenta.items():
            norm.momentum = momentum


class SWALR(LRScheduler):
    """Move each rate to `swa_lr` over `anneal_epochs` epochs, and keep it there."""

    def __init__(
        self, optimizer: Optimizer, swa_lr: Any, anneal_epochs: int = 10, anneal_strategy: str = "cos",
        last_epoch: int = -1,
    ) -> None:  # fmt: skip
        require(anneal_strategy in ("cos", "linear"), f"anneal_strategy is 'cos' or 'linear', not {anneal_strategy!r}")
        require(anneal_epochs >= 0, f"anneal_epochs must not be negative, got {anneal_epochs}")
        for group, rate in zip(optimizer.param_groups, _per_group(optimizer, "swa_lr", swa_lr), strict=True):
            group["swa_lr"] = rate
        self.anneal_epochs, self._anneal_strategy = anneal_epochs, anneal_strategy
        super().__init__(optimizer, last_epoch)

    def _left(self, step: int) -> float:
        """The share of the way to `swa_lr` that remains."""
        progress = min(1.0, max(0, step) / self.anneal_epochs) if self.anneal_epochs else 1.0
        return _cosine(1, 0, progress) if self._anneal_strategy == "cos" else 1 - progress

    def get_lr(self) -> list[float]:
        before, now = self._left(self._step_count - 2), self._left(self._step_count - 1)
        kept = now / before if before else 0.0
        return [group["swa_lr"] + (group["lr"] - group["swa_lr"]) * kept for group in self.optimizer.param_groups]
