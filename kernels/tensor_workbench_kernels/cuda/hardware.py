"""The driver of a real GPU: CuPy's memory pool, streams and libraries, and kernels that Numba-CUDA compiled."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Callable
from typing import Any

import cupy
import cupyx
import numpy as np

from ..layout import reach
from . import runtime
from .array import Array
from .gemm import Gemm
from .generate import BLOCK, Source

# For each dtype: its name in CUDA, the precision of its sums, and the type of the two factors that cuBLAS asks for.
_BLAS = {
    "float16": ("CUDA_R_16F", "CUBLAS_COMPUTE_32F", np.float32),
    "bfloat16": ("CUDA_R_16BF", "CUBLAS_COMPUTE_32F", np.float32),
    "float32": ("CUDA_R_32F", "CUBLAS_COMPUTE_32F", np.float32),
    "float64": ("CUDA_R_64F", "CUBLAS_COMPUTE_64F", np.float64),
    "complex64": ("CUDA_C_32F", "CUBLAS_COMPUTE_32F", np.complex64),
    "complex128": ("CUDA_C_64F", "CUBLAS_COMPUTE_64F", np.complex128),
}


@functools.cache
def _product(dtype: np.dtype) -> Callable[[Gemm, int, int, int], None]:
    from cupy_backends.cuda.libs import cublas

    name, precision, factor = _BLAS[dtype.name]
    kind, compute = getattr(cupy.cuda.runtime, name), getattr(cublas, precision)
    factors = np.array([1, 0], factor)
    one = factors.ctypes.data

    def multiply(how: Gemm, a: int, b: int, out: int) -> None:
        m, n, k, batch, first, second = how
        cublas.gemmStridedBatchedEx(
            cupy.cuda.device.get_cublas_handle(), int(first.transposed), int(second.transposed), m, n, k,
            one, a, kind, first.lead, first.step, b, kind, second.lead, second.step,
            one + factors.itemsize, out, kind, m, m * n, batch, compute, cublas.CUBLAS_GEMM_DEFAULT,
        )  # fmt: skip

    return multiply


class Driver:
    """Work goes to CuPy's current stream. `cautious` leaves launches to Numba and products to `cupy.matmul`."""

    emulated, xp = False, cupy

    def __init__(self, cautious: bool) -> None:
        try:
            self.name = cupy.cuda.runtime.getDeviceProperties(0)["name"].decode()
        except RuntimeError as error:
            problem = f"no GPU was found ({error}); check that nvidia-smi shows one, with CUDA 13 or later"
            raise runtime.Unavailable(problem) from None
        self.device, self.pool = cupy.cuda.Device(0), cupy.get_default_memory_pool()
        self.capability = divmod(int(self.device.compute_capability), 10)
        self.cautious = cautious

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
        memory.copy_from_host_async(host.ctypes.data, host.nbytes)

    def download(self, memory: Any, offset: int, host: np.ndarray) -> None:
        (memory + offset).copy_to_host_async(host.ctypes.data, host.nbytes)
        cupy.cuda.get_current_stream().synchronize()

    def gemm(self, how: Gemm, first: Array, second: Array, out: Array) -> None:
        _product(out.dtype)(how, first.address, second.address, out.address)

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

    def load(self, source: Source) -> Callable[..., None]:
        from . import ptx

        if self.cautious:
            function, signature = ptx.function(source)
            jitted = ptx.cuda.jit(signature)(function)

            def by_numba(blocks: int, values: tuple[Any, ...], sizes: tuple[np.int64, ...]) -> None:
                stream = cupy.cuda.get_current_stream().ptr
                with warnings.catch_warnings(action="ignore"):  # Of small grids.
                    configured = jitted[blocks, BLOCK, ptx.cuda.external_stream(stream) if stream else 0]
                configured(*[np.int64(x.address) if type(x) is Array else x for x in values], *sizes)

            return by_numba
        (symbol, code), module = ptx.compiled(source, self.capability), cupy.cuda.function.Module()
        module.load(code)
        kernel = module.get_function(symbol)

        def launch(blocks: int, values: tuple[Any, ...], sizes: tuple[np.int64, ...]) -> None:
            # CuPy passes a Python int as 64 bits, and a NumPy scalar as its own type.
            kernel((blocks,), (BLOCK,), (*[x.address if type(x) is Array else x for x in values], *sizes))

        return launch

    def stream(self, default: bool) -> Any:
        return cupy.cuda.Stream.null if default else cupy.cuda.Stream(non_blocking=True)

    def event(self, timing: bool) -> Any:
        return cupy.cuda.Event(disable_timing=not timing)

    def elapsed_ms(self, start: Any, end: Any) -> float:
        return cupy.cuda.get_elapsed_time(start, end)
