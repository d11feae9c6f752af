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

__all__ = ["AveragedModel", "get_ema_avg_fn", "get_ema_multi_avg_fn", "update_bn"]
__dir__ = __all__.copy


def get_ema_avg_fn(decay: float = 0.999) -> Callable[..., Tensor]:
    """An `avg_fn` for an exponential moving average."""
    return lambda average, current, count: average.lerp(current, 1 - decay)


def get_ema_multi_avg_fn(decay: float = 0.999) -> Callable[..., None]:
    """A `multi_avg_fn` for an exponential moving average."""
    return _over_lists(get_ema_avg_fn(decay))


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
                if started and averaged and own.is_floating_point():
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
