"""The cache, the thread pool and the buffer pool."""

import contextlib
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from launching import run, structured
from tensor_workbench_kernels import cpu, memory
from tensor_workbench_kernels.cpu import cache
from tensor_workbench_kernels.expr import Program, call, operand

F32 = np.dtype("f4")
SUM = Program("sum", (F32,), (call("sum", operand(0, F32)),))
PRELUDE = """
import contextlib, os, sys
import numpy as np
from tensor_workbench_kernels import cpu
from tensor_workbench_kernels.expr import Program, call, operand
from tensor_workbench_kernels.layout import Layout
seen = set()
cpu.jit.on_compile = lambda name, cache: contextlib.nullcontext(seen.add(cache))
x = np.ones(1 << 20, "f4")
def work(name="sum"):
    program = Program(name, (x.dtype,), (call(name, operand(0, x.dtype)),))
    return cpu.prepare(program, [Layout.of(x)], x.shape, (-1,), [Layout.dense((1,), x.dtype)]).run(x).item()
"""


def python(code, **environment):
    command = [sys.executable, "-c", PRELUDE + code]
    done = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True, timeout=200)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout.strip()


def test_a_corrupt_unwritable_or_foreign_cache_costs_only_a_recompile(tmp_path):
    def outcome(folder):
        return python("print(work(), *sorted(seen))", TENSOR_WORKBENCH_CACHE=str(folder))

    assert outcome(tmp_path) == "1048576.0 miss"
    assert outcome(tmp_path) == "1048576.0 disk"
    files = sorted(tmp_path.iterdir())
    another_python = "sys.implementation.cache_tag = 'another'\nprint(work(), *sorted(seen))"
    assert python(f"import sys\n{another_python}", TENSOR_WORKBENCH_CACHE=str(tmp_path)) == "1048576.0 miss"
    files[0].write_bytes(files[0].read_bytes()[:-9])
    files[1].write_bytes(files[2].read_bytes())
    assert outcome(tmp_path) == "1048576.0 disk miss"
    assert outcome(files[0] / "below a file") == "1048576.0 miss"


def test_cached_numba_kernels_load_without_numba(tmp_path):
    code = """
import tensor_workbench as wb
from tensor_workbench import _primitives as P
wb.set_jit_mode("always")
x, index, image = wb.ones(64), wb.tensor([2, 0]), wb.ones(1, 1, 64)
results = [
    P.gather(x, index, -1), P.scatter(x[:4], index, x[:2], -1, "sum"), P.cumsum(x[:3], -1),
    P.window_spread(image, (1,), (1,), (0,), (64,)), P.pool_argmax(image, (2,), (2,), (0,), (1,), (3,)),
]
print(*(int(y.sum()) for y in results), "numba" in sys.modules)
"""
    assert python(code, TENSOR_WORKBENCH_CACHE=str(tmp_path)) == "2 6 6 64 6 True"
    assert python(code, TENSOR_WORKBENCH_CACHE=str(tmp_path)) == "2 6 6 64 6 False"


def test_the_cache_forgets_what_was_used_longest_ago(tmp_path, monkeypatch):
    monkeypatch.setenv("TENSOR_WORKBENCH_CACHE", str(tmp_path))
    for age, key in enumerate("abc"):
        cache.write(key, bytes(1000))
        os.utime(tmp_path / f"{key}.kernel", (age, age))
    assert cache.read("a") == bytes(1000)
    cache.trim(2500)
    assert [cache.read(key) is not None for key in "abc"] == [True, False, True]


def test_compiles_are_reported_and_named(monkeypatch):
    names = []
    monkeypatch.setattr(cpu.jit, "on_compile", lambda name, cache: contextlib.nullcontext(names.append(name)))
    program = Program("unique", (F32,), (operand(0, F32) + 0.8125,))
    for size in (5, 500):
        run(program, [np.ones(size, F32)], (size,))
    assert names.count("unique") == 1
    assert any(name == "unique" and address and size for address, size, name in cpu.symbols())


def test_results_do_not_depend_on_threads_or_on_who_else_is_launching():
    x, before = np.random.default_rng(0).standard_normal((500, 600)).astype(F32), cpu.get_num_threads()

    def work(_):
        return run(SUM, [x], x.shape, (-2, -1))[0].tobytes() + structured(cpu, "matmul", x[:70], x.T).tobytes()

    try:
        cpu.set_num_threads(1)
        expected = work(0)
        cpu.set_num_threads(5)
        with ThreadPoolExecutor(4) as callers:
            assert set(callers.map(work, range(100))) == {expected}
    finally:
        cpu.set_num_threads(before)
    with pytest.raises(ValueError, match="positive"):
        cpu.set_num_threads(0)


def test_a_forked_child_runs_and_compiles():
    code = """
work()
if not (child := os.fork()):
    os._exit(0 if (work(), work("amax")) == (1 << 20, 1) else 1)
print(os.waitpid(child, 0)[1], work())
"""
    assert python(code) == "0 1048576.0"


def test_kernels_are_right_on_a_processor_without_vector_extensions():
    files = [str(Path(__file__).with_name(f"test_{name}.py")) for name in ("functions", "programs", "structured")]
    chosen = "(casts and float) or (exact and int8) or (rounded and float32) or special or epilogue"
    python(f"import pytest; sys.exit(pytest.main(['-q', '-k', {chosen!r}, *{files}]))", NUMBA_CPU_NAME="generic")


def test_a_buffer_is_reused_only_when_nothing_refers_to_it():
    memory.release()
    shape = (memory.POOLED_FROM,)
    first = memory.empty(shape, F32)
    address, view = first.ctypes.data, memoryview(first[10:])
    del first
    second = memory.empty(shape, F32)
    assert second.ctypes.data != address
    del view
    assert memory.empty(shape, "i4").ctypes.data == address


def test_the_pool_is_bounded(monkeypatch):
    memory.release()
    monkeypatch.setattr(memory, "POOL_LIMIT", 8 << 20)
    arrays = [memory.empty((size << 20,), "u1") for size in (1, 2, 3, 3, 9, 4)]
    assert 0 < memory._held <= 8 << 20
    assert len({array.ctypes.data for array in arrays}) == len(arrays)


@pytest.mark.parametrize("shape", [(1 << 55,), (1 << 40, 1 << 40)])
def test_an_impossible_size_is_a_memory_error(shape):
    with pytest.raises(MemoryError, match="cannot allocate"):
        memory.empty(shape, F32)
