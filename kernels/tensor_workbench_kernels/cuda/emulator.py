"""A GPU in NumPy, for tests and for machines that have none. It runs a kernel's own source.

Every variable holds one value for each thread of the grid, and all threads take each statement together. Memory starts
poisoned, and each access is checked for bounds, alignment, type and conflicts. Streams finish their work at once.
"""

from __future__ import annotations

import contextlib
import functools
import math
import time
import weakref
from collections import Counter
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from ..layout import is_half
from ..numpy_target import FUNCTIONS, quietly
from .array import Array
from .gemm import Gemm, Matrices
from .generate import BLOCK, WARP, Source

_POISON = 0xFF  # NaN as a float, and -1 as an integer.
_ALIGNMENT = 256
_MOST_BLOCKS, _MOST_PARAMETER_BYTES, _MOST_SHARED_BYTES = 2**31 - 1, 4096, 48 << 10
_BLOCKS_AT_ONCE = 1024


class KernelFault(AssertionError):
    """A kernel did what would corrupt memory or be undefined on a GPU."""


def _require(condition: Any, fault: str) -> None:
    if not condition:
        raise KernelFault(fault)


class Memory:
    def __init__(self, nbytes: int) -> None:
        raw = np.full(nbytes + _ALIGNMENT, _POISON, np.uint8)
        self.bytes = raw[-raw.ctypes.data % _ALIGNMENT :][:nbytes]
        self.ptr = self.bytes.ctypes.data


class Pointer(NamedTuple):
    memory: Memory
    offset: int
    grid: _Grid | None = None  # Given if another argument points into the same memory, so that threads might race.

    def places(self, dtype: Any, index: Any, width: int = 1) -> tuple[np.ndarray, np.ndarray]:
        """The memory as elements, and those at which accesses of this width start."""
        size, raw = np.dtype(dtype).itemsize, self.memory.bytes
        _require(index.dtype == np.int64, f"an index is {index.dtype}")
        _require(not ((self.offset + index * size) % (size * width)).any(), "a misaligned access")
        places = index + self.offset // size
        _require(not places.size or 0 <= places.min() <= places.max() <= len(raw) // size - width, "out of bounds")
        return raw[: len(raw) // size * size].view(dtype), places


def _loader(width: int) -> Callable[..., Any]:
    def load(dtype: Any, pointer: Pointer, index: Any, mask: Any) -> Any:
        elements, places = pointer.places(dtype, np.broadcast_to(index, mask.shape)[mask], width)
        values = np.zeros((width, len(mask)), dtype)
        for lane in range(width):
            values[lane, mask] = elements[places + lane]
            if pointer.grid:
                pointer.grid.note_load(elements, places + lane, mask)
        return tuple(values) if width > 1 else values[0]

    return load


def _storer(combine: np.ufunc | None) -> Callable[..., None]:
    def store(pointer: Pointer, index: Any, value: Any, mask: Any) -> None:
        values = [np.broadcast_to(x, mask.shape)[mask] for x in (value if type(value) is tuple else (value,))]
        elements, places = pointer.places(values[0].dtype, np.broadcast_to(index, mask.shape)[mask], len(values))
        for lane, x in enumerate(values):
            if combine:
                _require(x.itemsize >= 4, f"there is no atomic for {x.dtype}")
                combine.at(elements, places, x)
            else:
                if pointer.grid:
                    pointer.grid.check_store(elements, places + lane, mask)
                elements[places + lane] = x
                _require(elements[places + lane].tobytes() == x.tobytes(), "threads race to store different values")

    return store


def _select(mask: Any, a: Any, b: Any) -> Any:
    _require(a.dtype == b.dtype, f"select of {a.dtype} and {b.dtype}")
    return np.where(mask, a, b)


def _quotient(a: Any, b: Any) -> Any:
    _require(a.dtype == b.dtype and np.all(b != 0), "a division by zero, or of mixed types")
    return (a - np.fmod(a, b)) // b


class _Libdevice:
    def __getattr__(self, name: str) -> Callable[..., Any]:
        known = FUNCTIONS | {"fabs": np.abs, "rint": np.rint}
        name = {"fmul_rn": "mulf", "dmul_rn": "mul"}.get(name, name)
        function, dtype = (known[name], np.float64) if name in known else (known[name[:-1]], np.float32)

        def call(*args: Any) -> Any:
            _require(all(x.dtype == dtype for x in args), f"{name} of {args[0].dtype}")
            return function(*args)

        return call


class _Shared:
    """An array for each block. A barrier must come between a write and a read."""

    def __init__(self, grid: _Grid, size: int, dtype: Any) -> None:
        self.grid, self.written_at = grid, -1
        self.values = np.full((grid.blocks, size * np.dtype(dtype).itemsize), _POISON, np.uint8).view(dtype)
        grid.shared_bytes += self.values[0].nbytes
        _require(grid.shared_bytes <= _MOST_SHARED_BYTES, "too much shared memory")

    def _places(self, index: Any) -> Any:
        _require(0 <= index.min() <= index.max() < self.values.shape[1], "out of bounds in shared memory")
        return self.grid.thread // BLOCK, index

    def __setitem__(self, index: Any, value: Any) -> None:
        self.values[self._places(index)], self.written_at = value, self.grid.barriers

    def __getitem__(self, index: Any) -> Any:
        _require(self.written_at < self.grid.barriers, "shared memory is read with no barrier after its write")
        return self.values[self._places(index)]


class _Grid:
    """A kernel's `cuda`."""

    def __init__(self, first: int, blocks: int) -> None:
        self.blocks, self.barriers, self.shared_bytes = blocks, 0, 0
        self.shuffles = 0
        self.loads: list[tuple[np.ndarray, np.ndarray, int, int]] = []  # Addresses, threads and the two counts then.
        self.thread = np.arange(blocks * BLOCK)
        self.threadIdx = SimpleNamespace(x=np.int32(self.thread % BLOCK))
        self.blockIdx = SimpleNamespace(x=np.int32(first + self.thread // BLOCK))
        self.shared = SimpleNamespace(array=functools.partial(_Shared, weakref.proxy(self)))

    def syncthreads(self) -> None:
        self.barriers += 1

    def note_load(self, elements: np.ndarray, places: np.ndarray, mask: Any) -> None:
        addresses = elements.ctypes.data + places * elements.itemsize
        self.loads.append((addresses, self.thread[mask], self.barriers, self.shuffles))

    def check_store(self, elements: np.ndarray, places: np.ndarray, mask: Any) -> None:
        """A thread may overwrite what another has read only if the two have met since."""
        if not places.size:
            return
        order = np.argsort(places)
        stored, writers = elements.ctypes.data + places[order] * elements.itemsize, self.thread[mask][order]
        for addresses, readers, barriers, shuffles in self.loads:
            at = np.searchsorted(stored, addresses).clip(max=len(stored) - 1)
            together = BLOCK if barriers < self.barriers else WARP if shuffles < self.shuffles else 1
            apart = writers[at] // together != readers // together
            _require(not (apart & (stored[at] == addresses)).any(), "a thread overwrites what another may be reading")

    def _from(self, value: Any, threads: Any) -> Any:
        self.shuffles += 1
        _require(value.dtype.name in ("int32", "int64", "float32", "float64"), f"a shuffle of {value.dtype}")
        return np.broadcast_to(value, threads.shape)[threads]

    def shfl_sync(self, lanes: int, value: Any, lane: int) -> Any:
        return self._from(value, self.thread // WARP * WARP + lane % WARP)

    def shfl_xor_sync(self, lanes: int, value: Any, bits: int) -> Any:
        return self._from(value, self.thread ^ (bits % WARP))

    def shfl_up_sync(self, lanes: int, value: Any, distance: int) -> Any:
        return self._from(value, self.thread - distance * (self.thread % WARP >= distance))


_NAMES: dict[str, Any] = {
    **{f"{kind}{bits}": getattr(np, f"{kind}{bits}") for kind in ("int", "uint") for bits in (8, 16, 32, 64)},
    "boolean": np.bool_,
    "float32": np.float32,
    "float64": np.float64,
    "inf": math.inf,
    "nan": math.nan,
    "load": _loader(1),
    "load2": _loader(2),
    "load4": _loader(4),
    "load8": _loader(8),
    "store": _storer(None),
    "atomic_sum": _storer(np.add),
    "atomic_prod": _storer(np.multiply),
    "atomic_amax": _storer(np.maximum),
    "atomic_amin": _storer(np.minimum),
    "select": _select,
    "quotient": _quotient,
    "libdevice": _Libdevice(),
    "bitcast": lambda dtype, x: x.view(dtype),
    "from_half": lambda bits: np.float32(bits.view(np.float16)),
    "to_half": lambda x: np.float16(x).view(np.uint16),
}


class _Finished:
    """A stream or an event, with CuPy's methods."""

    done, ptr, time_ns = True, 0, 0

    def record(self, stream: _Finished) -> None:
        self.time_ns = time.perf_counter_ns()

    def synchronize(self, *ignored: Any) -> None:
        """All work is done already."""

    use = wait_event = synchronize


class Driver:
    """Lower `capacity` to run out of memory."""

    name, emulated, cautious, capability, xp = "Emulated CUDA device", True, False, (8, 0), np

    def __init__(self) -> None:
        self.capacity, self.used = 2 << 30, 0

    def alloc(self, nbytes: int) -> Memory:
        if self.used + nbytes > self.capacity:
            raise MemoryError
        memory = Memory(nbytes)
        self._take(nbytes)
        weakref.finalize(memory, self._take, -nbytes)
        return memory

    def _take(self, nbytes: int) -> None:
        self.used += nbytes

    def mem_info(self) -> tuple[int, int]:
        return max(self.capacity - self.used, 0), self.capacity

    def reserved(self) -> int:
        return self.used

    def synchronize(self) -> None:
        """All work is done already, and nothing is pooled."""

    release = synchronize
    raising = contextlib.nullcontext

    def upload(self, memory: Memory, host: np.ndarray) -> None:
        memory.bytes[:] = host

    def download(self, memory: Memory, offset: int, host: np.ndarray) -> None:
        host[:] = memory.bytes[offset : offset + len(host)]

    def view(self, x: Array) -> np.ndarray:
        """The array as `xp` sees it. NumPy stands in for cuSOLVER, cuFFT and Thrust."""
        if not x.size:
            return np.empty(x.shape, x.dtype)
        return np.ndarray(x.shape, x.dtype, x.base.memory.bytes, x.offset, x.strides)

    def gemm(self, how: Gemm, first: Array, second: Array, out: Array) -> None:
        """What cuBLAS does with these arguments."""

        def seen(x: Array, rows: int, columns: int, matrices: Matrices) -> np.ndarray:
            _require(matrices.lead >= (columns if matrices.transposed else rows), "a leading dimension is too small")
            steps = (matrices.lead, 1) if matrices.transposed else (1, matrices.lead)
            return self.view(
                x.look((how.batch, rows, columns), [s * x.dtype.itemsize for s in (matrices.step, *steps)])
            )

        wide = np.float32 if is_half(out.dtype) else out.dtype
        factors = seen(first, how.m, how.k, how.first), seen(second, how.k, how.n, how.second)
        result = seen(out, how.m, how.n, Matrices(False, how.m, how.m * how.n))
        left, right = (x.astype(wide) for x in factors)
        quietly().run(lambda: np.matmul(left, right, out=result, casting="unsafe"))

    def load(self, source: Source) -> Callable[..., None]:
        code = compile(source.text, f"<tensor_workbench cuda {source.name}>", "exec")

        def launch(blocks: int, values: tuple[Any, ...], sizes: tuple[np.int64, ...]) -> None:
            args = [*values, *sizes]
            _require(0 < blocks <= _MOST_BLOCKS and 8 * len(args) <= _MOST_PARAMETER_BYTES, "beyond a launch's limits")
            given = ["pointer" if type(x) is Array else x.dtype.name for x in args]
            _require(given == [kind for _, kind in source.parameters], f"arguments of the wrong types: {given}")
            uses = Counter(x.base for x in args if type(x) is Array)
            for first in range(0, blocks, _BLOCKS_AT_ONCE):
                grid = _Grid(first, min(blocks - first, _BLOCKS_AT_ONCE))
                scope: dict[str, Any] = _NAMES | {"cuda": grid}
                exec(code, scope)
                pointers = [
                    Pointer(x.base.memory, x.offset, grid if uses[x.base] > 1 else None) if type(x) is Array else x
                    for x in args
                ]
                quietly().run(scope.pop("kernel"), *pointers)

        return launch

    def stream(self, default: bool) -> _Finished:
        return _Finished()

    def event(self, timing: bool) -> _Finished:
        return _Finished()

    def elapsed_ms(self, start: _Finished, end: _Finished) -> float:
        return float(np.float32((end.time_ns - start.time_ns) / 1e6))  # As coarse as a real device gives it.
