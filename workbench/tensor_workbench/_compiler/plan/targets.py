"""What differs between devices when a tape runs. A node's `device` is a dispatch key, and a tape may mix them."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from tensor_workbench_kernels import cpu, numpy_target
from tensor_workbench_kernels.cpu.launch import allocator

from ..._dispatch.keys import CPU, CUDA


class Target(NamedTuple):
    engine: str  # For events. It is empty if the kernels report themselves.
    allocator: Callable[..., Callable[[], Any]]
    prepare: Callable[..., Any]  # As `cpu.prepare`.
    copy: Callable[[Any, Any], Any]
    direct: dict[str, Callable[..., Any]]  # Structured primitives that a plan calls on arrays, with no tensors made.
    # These serve the interpreter.
    evaluate: Callable[..., Any]  # As `numpy_target.run`.
    assign: Callable[[Any, Any], Any]
    read: Callable[[Any], np.ndarray]


@functools.cache
def target(device: int) -> Target:
    if device == CPU:
        return Target("numba", allocator, cpu.prepare, cpu.copy, {}, numpy_target.run, np.copyto, np.asarray)
    from tensor_workbench_kernels.cuda import array, launch, structured

    def on_device(layout: cpu.Layout) -> Callable[[], Any]:
        return functools.partial(array.empty, layout.shape, layout.dtype, layout.strides)

    direct = {"matmul": structured.matmul}
    return Target("", on_device, launch.Prepared, structured.copy, direct, launch.run, structured.copy, structured.read)


def device_of(array: Any) -> int:
    return CPU if isinstance(array, np.ndarray) else CUDA
