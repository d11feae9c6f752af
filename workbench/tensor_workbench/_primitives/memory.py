"""The primitives that touch a tensor's memory rather than its value."""

from __future__ import annotations

from typing import Any

from tensor_workbench_kernels.layout import memory_order

from .._base.errors import DeviceError
from .._core.device import device as Device
from .._core.primitive import Spec
from .._core.tensor import Tensor
from . import batching
from .formula import Formula
from .linear import declare, effect, linear


@effect
def read(x: Tensor) -> Any:
    """The data as a NumPy array, shared with the tensor if it is on the CPU. Python sees values only through this."""
    raise DeviceError("a tensor on the meta device has a shape but no data; make it on the cpu to read values")


@effect
def store(target: Tensor, value: Tensor) -> None:
    """Overwrite the target's memory with a value of its dtype that broadcasts to it. Only `write` calls this."""


@effect
def store_results(formula: Formula, targets: tuple[Tensor, ...], *args: Tensor) -> None:
    """Run a pointwise formula straight into the targets' memory. Only `update` calls this."""


@effect
def store_scatter(target: Tensor, index: Tensor, source: Tensor, axis: int, mode: str) -> None:
    """`scatter` with the mode "set" or "sum", straight into the target's memory. Only `write_scatter` calls this."""


@declare(batching.trailing, order=lambda x, *_: memory_order((x,), x.shape))
def transfer(x: Tensor, source: Device, device: Device) -> Spec:
    """A copy on another device."""
    return x._data.shape, x.dtype


linear(transfer, x=lambda g, source, device: transfer(g, device, source))
