"""The driver of a real GPU: CuPy's memory pool, streams and libraries, and kernels that Numba-CUDA compiled."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any

import cupy
import cupyx
import numpy as np

from . import ptx, runtime
from .array import Array, reach
from .generate import BLOCK, Source


class Driver:
    emulated, xp = False, cupy

    def __init__(self, numba_launcher: bool) -> None:
        try:
            self.name = cupy.cuda.runtime.getDeviceProperties(0)["name"].decode()
        except RuntimeError as error:
            raise runtime.Unavailable(f"no GPU was found ({error}); check that nvidia-smi shows one") from None
        self.device, self.pool = cupy.cuda.Device(0), cupy.get_default_memory_pool()
        self.capability = divmod(int(self.device.compute_capability), 10)
        self.numba_launcher = numba_launcher

    def alloc(self, nbytes: int) -> Any:
        return self.pool.malloc(nbytes)

    def mem_info(self) -> tuple[int, int]:
        return self.device.mem_info

    def reserved(self) -> int:
        return self.pool.total_bytes()

    def release(self) -> None:
        self.pool.free_all_blocks()

    def synchronize(self) -> None:
        self.device.synchronize()

    def raising(self) -> Any:
        """A context in which a solver that fails raises."""
        return cupyx.errstate(linalg="raise")

    def upload(self, memory: Any, host: np.ndarray) -> None:
        # Pageable memory has been read by the time that the call returns.
        memory.copy_from_host_async(host.ctypes.data, host.nbytes, runtime.current_stream().handle)

    def download(self, memory: Any, offset: int, host: np.ndarray) -> None:
        stream = runtime.current_stream().handle
        (memory + offset).copy_to_host_async(host.ctypes.data, host.nbytes, stream)
        stream.synchronize()

    def pointer(self, x: Array) -> np.int64:
        return np.int64(x.address)

    def view(self, x: Array) -> Any:
        if not x.size:
            return cupy.empty(x.shape, x.dtype)
        return cupy.ndarray(x.shape, x.dtype, x.base.memory + x.offset, x.strides)

    def adopt(self, foreign: Any) -> Array:
        """Another library's array, which is not copied."""
        x = cupy.from_dlpack(foreign) if hasattr(foreign, "__dlpack__") else cupy.asarray(foreign)
        if x.device.id or any(stride < 0 or stride % x.itemsize for stride in x.strides):
            raise NotImplementedError("the array is on another GPU, or has negative or unaligned strides; copy it")
        return Array(runtime.Buffer(reach(x.shape, x.strides, x.itemsize)[1], x.data), x.shape, x.dtype, x.strides)

    def load(self, source: Source) -> Callable[[int, list[Any]], None]:
        if self.numba_launcher:
            function, signature = ptx.function(source)
            jitted, external = ptx.cuda.jit(signature)(function), ptx.cuda.external_stream

            def launch(blocks: int, args: list[Any]) -> None:
                stream = runtime.current_stream()
                jitted[blocks, BLOCK, external(stream.handle.ptr) if stream.number else 0](*args)

            return launch
        text, module = ptx.compiled(source, self.capability), cupy.cuda.function.Module()
        module.load(text.encode() + b"\0")
        kernel = module.get_function(re.findall(r"\.entry (\w+)", text)[0])
        return lambda blocks, args: kernel((blocks,), (BLOCK,), tuple(args), stream=runtime.current_stream().handle)

    def stream(self, default: bool) -> Any:
        return cupy.cuda.Stream.null if default else cupy.cuda.Stream(non_blocking=True)

    def event(self, timing: bool) -> Any:
        return cupy.cuda.Event(disable_timing=not timing)

    def elapsed_ms(self, start: Any, end: Any) -> float:
        return cupy.cuda.get_elapsed_time(start, end)
