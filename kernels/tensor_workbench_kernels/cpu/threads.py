"""The thread pool, in native code: kernels of the form `kernel(params, data, lo, hi)` share out units of work.

Each thread starts on its own range, which keeps data in its cache from one kernel to the next, then helps the others.
The caller works too, and waits only for workers that did begin, so a busy or missing worker costs nothing. When
another Python thread holds the pool, the caller works alone.
"""

from __future__ import annotations

import ctypes
import functools
import operator
import threading
from typing import Any

import numpy as np

from .. import cores
from ..locks import at_fork
from . import jit
from .ir import I32, I64, Function, Value, Variable, module

_SPINS = 20_000  # Pauses before a worker sleeps: about half a millisecond.
_YIELD_EVERY = 256
_RECORD = 16  # Words in a record, so that each has its own cache lines.
# The pool's record, then one for each thread.
_BUSY, _THREADS, _TEAM, _KERNEL, _PARAMS, _DATA, _BATCH = range(7)
_STATE, _WAKE, _INDEX, _NEXT, _END = 0, 1, 2, 8, 9
_IDLE, _OFFERED, _WORKING, _ASLEEP = range(4)

pool = np.zeros((1 + cores.MOST, _RECORD), np.int64)
_lock = threading.Lock()
_started = 1


def _atomic(op: str, record: Value, field: int, value: Any) -> Value:
    f = record.f
    return f.emit(f"atomicrmw {op} {(record + 8 * field).pointer()}, {f.alike(record, value)[1]} seq_cst", I64)


def _peek(record: Value, field: int) -> Value:
    return record.f.emit(f"load atomic i64, {(record + 8 * field).pointer()} acquire, align 8", I64)


def _replace(record: Value, field: int, old: int, new: int) -> Value:
    """Compare and swap; true if it did."""
    f = record.f
    pair = f.emit(f"cmpxchg {(record + 8 * field).pointer()}, i64 {old}, i64 {new} seq_cst seq_cst", I64)
    return f.emit(f"extractvalue {{i64, i1}} {pair.ref}, 0", I64).eq(old)


def _pause(f: Function) -> None:
    if jit.target().is_x86:
        f.call("llvm.x86.sse2.pause", None)
    elif jit.target().is_arm:
        f.call("llvm.aarch64.isb", None, "i32 15")


def _thread(shared: Value, index: Value) -> Value:
    return shared + (index + 1) * (8 * _RECORD)


def _work(shared: Value, index: Value) -> None:
    f, team, batch = shared.f, shared[_TEAM], shared[_BATCH]
    with f.loop(index, index + team) as turn:
        owner = _thread(shared, turn % team)
        start = Variable(_atomic("add", owner, _NEXT, batch))
        with f.repeat(lambda: start.get() < owner[_END]):
            stop = (start.get() + batch).at_most(owner[_END])
            f.call(shared[_KERNEL], I64, shared[_PARAMS], shared[_DATA], start.get(), stop)
            start.set(_atomic("add", owner, _NEXT, batch))


def _worker(symbol: str) -> str:
    f = Function(symbol, 1)
    (me,) = f.parameters
    spins = Variable(f.constant(0))
    with f.repeat(lambda: me.ne(0)):
        with f.when(_peek(me, _STATE).eq(_OFFERED)), f.when(_replace(me, _STATE, _OFFERED, _WORKING)):
            _work(me - (me[_INDEX] + 1) * (8 * _RECORD), me[_INDEX])
            _atomic("xchg", me, _STATE, _IDLE)
            spins.set(f.constant(0))
        _pause(f)
        spins.set(spins.get() + 1)
        with f.when((spins.get() % _YIELD_EVERY).eq(0)):  # On a busy machine it may be sharing its caller's core.
            f.call("sched_yield", I32)
        with f.when(spins.get() > _SPINS), f.when(_replace(me, _STATE, _IDLE, _ASLEEP)):
            f.call("PyThread_acquire_lock", I32, me[_WAKE], "i32 1")
            spins.set(f.constant(0))
    return module(f)


def share(shared: Value, kernel: Value, params: Value, data: Value, units: Value) -> None:
    """Emit code that runs `units` units of a kernel on the pool at the address `shared`."""
    f = shared.f
    team = _peek(shared, _THREADS).at_most(units)
    alone = Variable(team <= 1)
    with f.when(team > 1):
        alone.set(~_replace(shared, _BUSY, 0, 1))
    with f.when(alone.get()):
        f.call(kernel, I64, params, data, f.constant(0), units)
    with f.when(~alone.get()):
        batch = (units // (team * 16)).at_least(1)
        for field, value in {_TEAM: team, _KERNEL: kernel, _PARAMS: params, _DATA: data, _BATCH: batch}.items():
            (shared + 8 * field).store(value)
        with f.loop(0, team) as i:
            (_thread(shared, i) + 8 * _NEXT).store(units * i // team)
            (_thread(shared, i) + 8 * _END).store(units * (i + 1) // team)
        with f.loop(1, team) as i, f.when(_atomic("xchg", _thread(shared, i), _STATE, _OFFERED).eq(_ASLEEP)):
            f.call("PyThread_release_lock", None, _thread(shared, i)[_WAKE])
        _work(shared, f.constant(0))
        with f.loop(1, team) as i:
            _replace(_thread(shared, i), _STATE, _OFFERED, _IDLE)
            spins = Variable(f.constant(0))
            with f.repeat(lambda: _peek(_thread(shared, i), _STATE).eq(_WORKING)):
                _pause(f)
                spins.set(spins.get() + 1)
                with f.when(spins.get() > _SPINS // 4):  # The worker may be waiting for this very core.
                    f.call("sched_yield", I32)
        _atomic("xchg", shared, _BUSY, 0)


@functools.cache
def _api(name: str, *arguments: Any) -> Any:
    return ctypes.PYFUNCTYPE(ctypes.c_ssize_t, *arguments)((name, ctypes.pythonapi))


def start() -> None:
    """Start the workers that are wanted and not yet running."""
    global _started
    if pool[0, _THREADS] == cores.wanted:
        return
    jit.provide("PyThread_acquire_lock", "sched_yield")
    worker = jit.load("thread pool", "worker", _worker)
    with _lock:
        while _started < cores.wanted:
            record = pool[1 + _started]
            record[_INDEX], record[_WAKE] = _started, _api("PyThread_allocate_lock")()
            _api("PyThread_acquire_lock", ctypes.c_void_p, ctypes.c_int)(int(record[_WAKE]), 1)
            if _api("PyThread_start_new_thread", ctypes.c_void_p, ctypes.c_void_p)(worker, record.ctypes.data) == -1:
                break
            _started += 1
        pool[0, _THREADS] = min(_started, cores.wanted)


def get_num_threads() -> int:
    """How many threads a large kernel uses."""
    return cores.wanted


def set_num_threads(count: int) -> None:
    """Choose how many threads a large kernel uses. Results do not depend on it."""
    if operator.index(count) < 1:
        raise ValueError(f"the number of threads must be positive, not {count}")
    cores.wanted = min(int(count), cores.MOST)
    if pool[0, _THREADS]:
        start()


def _after_fork() -> None:
    """A child has no workers. Its kernels run on the calling thread until it plans a new launch."""
    global _lock, _started
    _lock, _started = threading.Lock(), 1
    pool[:] = 0


at_fork(after_in_child=_after_fork)
