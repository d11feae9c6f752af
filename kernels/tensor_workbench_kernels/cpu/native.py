"""Kernels as built-in Python functions of arrays, with a native launcher in between.

The launcher checks each array against the layout that the launch was planned for, so a wrong argument is an exception
and never a stray access. It reads NumPy's objects directly, whose layout is fixed for all of NumPy 2.
"""

from __future__ import annotations

import ctypes
import functools
import struct
from collections.abc import Callable, Sequence
from types import MethodType
from typing import Any

import numpy as np

from ..backend import Launch
from ..layout import Layout
from ..memory import allocator
from ..sizes import deferred, sample
from . import jit, threads
from .ir import I32, I64, Function, Value, Variable, module

PARALLEL_FROM = 200_000  # Work, in simple operations on one element, from which threads pay.
_UNLOCKED_FROM = 20_000  # The same, for releasing the GIL.
_TYPE, _DATA, _NDIM, _SHAPE, _STRIDES, _DTYPE, _FLAGS = 1, 2, 3, 4, 5, 7, 8  # Words of an array object.
_ITEMSIZE, _WRITEABLE, _FASTCALL = 5, 0x400, 0x80
_BYTES = (
    bytes.__basicsize__ - 1
)  # Where a bytes object's contents start. A launch's plan is one, bound as its first argument.
_POOL = threads.pool.ctypes.data
_MISMATCH = ctypes.create_string_buffer(b"an array is read-only, or not of the layout that this launch was planned for")
_REFUSED = ctypes.create_string_buffer(b"an index is out of range, or a value failed its check")
# The words that start a plan. Then come the kernel's parameters, a check for each array, and any plans within it.
KERNEL, UNITS, WORK, ARITY, CHECKS, POOL, END, HEAD = 0, 1, 2, 3, 4, 5, 13, 14


def run(plan: Value, data: Value) -> Value:
    """Emit code that runs a plan's kernel. Its value is the kernel's, which only a kernel of one unit can give."""
    f, status, params = plan.f, Variable(plan.f.constant(0)), plan + HEAD * 8
    alone = (plan[WORK] < PARALLEL_FROM) | plan[UNITS].eq(1)
    with f.when(alone):
        status.set(f.call(plan[KERNEL], I64, params, data, f.constant(0), plan[UNITS]))
    with f.when(~alone):
        threads.share(plan[POOL], plan[KERNEL], params, data, plan[UNITS])
    return status.get()


def _launcher(symbol: str) -> str:
    f = Function(symbol, 3)
    _, given, total = f.parameters
    plan, args, count = given[0] + _BYTES, given + 8, total - 1
    kernel, units, work, arity, checks, _, array_type, scalar_type, error, message, none = (plan[i] for i in range(11))
    status, params = Variable(f.constant(0)), plan + HEAD * 8

    def require(condition: Value) -> None:
        with f.when(~condition):
            f.call("PyErr_SetString", None, error, message)
            f.leave(f.constant(0))

    require(count.eq(arity))
    data = f.words(count)
    cursor = Variable(plan + checks * 8)
    with f.loop(0, count) as i:
        item, check = args[i], cursor.get()
        itemsize, flags, offset, ndim = check[0], check[1], check[2], check[3]
        known = Variable(item[_TYPE].eq(array_type))
        with f.when(~known.get()):
            known.set(f.call("PyType_IsSubtype", I32, item[_TYPE], array_type).ne(0))
        is_array = known.get()
        with f.when(is_array):
            require((item + 8 * _NDIM).load(I32).to(I64).eq(ndim) & item[_DTYPE][_ITEMSIZE].eq(itemsize))
            require(((item + 8 * _FLAGS).load(I32).to(I64) & flags).eq(flags))
            with f.loop(0, ndim) as axis:
                size, stride = check[4 + axis], check[4 + ndim + axis]
                require(item[_SHAPE][axis].eq(size) & (item[_STRIDES][axis].eq(stride) | (size <= 1)))
            (data + i * 8).store(item[_DATA] + offset)
        with f.when(~is_array):
            require(f.call("PyType_IsSubtype", I32, item[_TYPE], scalar_type).ne(0) & (ndim | flags).eq(0))
            (data + i * 8).store(
                item + 8 * _DATA + offset
            )  # A scalar holds its value where an array holds its address.
        cursor.set(check + (4 + 2 * ndim) * 8)
    with f.when(work < _UNLOCKED_FROM):
        status.set(f.call(kernel, I64, params, data, f.constant(0), units))
    with f.when(work >= _UNLOCKED_FROM):
        state = f.call("PyEval_SaveThread", I64)
        status.set(run(plan, data))
        f.call("PyEval_RestoreThread", None, state)
    with f.when(status.get().ne(0)):
        f.call("PyErr_SetString", None, plan[11], plan[12])
        f.leave(f.constant(0))
    f.call("Py_IncRef", None, none)
    f.leave(none)
    return module(f)


@functools.cache
def _launch() -> Any:
    jit.provide("PyErr_SetString", "PyType_IsSubtype", "PyEval_SaveThread", "PyEval_RestoreThread", "Py_IncRef")
    jit.provide("PyThread_release_lock", "sched_yield")
    name = ctypes.create_string_buffer(b"kernel")
    method = (ctypes.c_int64 * 4)(ctypes.addressof(name), jit.load("launcher", "launcher", _launcher), _FASTCALL, 0)
    # These must outlive every function and worker, even while the interpreter shuts down.
    ctypes.pythonapi.Py_IncRef(ctypes.py_object((name, method, threads.pool, _MISMATCH, _REFUSED)))
    signature = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)
    create = signature(("PyCFunction_NewEx", ctypes.pythonapi))
    return create(method, None, None)


@deferred
def _packed(words: tuple[int, ...], within: tuple[bytes, ...]) -> bytes:
    if words[WORK] >= PARALLEL_FROM and words[UNITS] > 1:
        threads.start()
    if not within:
        return struct.pack(f"{len(words)}q", *words)
    work = sum([_WORD.unpack_from(plan, 8 * WORK)[0] for plan in within])
    head = struct.pack(f"{len(words)}q", *words[:WORK], work, *words[WORK + 1 :])
    return b"".join([head, *[_WORD.pack(len(plan)) + plan for plan in within]])


_WORD = struct.Struct("q")


def bind(
    kernel: int, params: Sequence[int], units: int, work: int, inputs: Sequence[Layout], outputs: Sequence[Layout]
) -> Callable[..., None]:
    """A function of the input and output arrays that runs `kernel(params, addresses, lo, hi)` over `units` units."""
    return bind_each(kernel, params, units, work, [(x, False) for x in inputs] + [(x, True) for x in outputs])


def bind_each(
    kernel: int, params: Sequence[int], units: int, work: int, arrays: Sequence[tuple[Any, bool]], within: Any = ()
) -> Callable[..., None]:
    """`bind`, given each array with whether it is written. It raises IndexError if the kernel returns anything but 0.

    The plans of the bound functions `within` follow its own, each after its length.
    """
    plan = [kernel, units, work, len(arrays), HEAD + len(params)]
    plan += [_POOL, id(np.ndarray), id(np.generic), id(ValueError), ctypes.addressof(_MISMATCH)]
    plan += [id(None), id(IndexError), ctypes.addressof(_REFUSED), 0, *params]
    for x, is_written in arrays:
        shape, strides, dtype = getattr(x, "whole", x)
        plan += [dtype.itemsize, _WRITEABLE * is_written, getattr(x, "offset", 0), len(shape), *shape, *strides]
    plan[END] = len(plan)
    return MethodType(_launch(), _packed(tuple(plan), tuple([each.__self__ for each in within])))


def is_bound(function: Any) -> bool:
    return type(function) is MethodType and function.__func__ is _launch()


def writes(bound: Any) -> list[bool]:
    """For each array of a bound function, whether it is written."""
    words, flags = memoryview(sample(bound.__self__)).cast("q"), []
    at = words[CHECKS]
    for _ in range(words[ARITY]):
        flags.append(bool(words[at + 1]))
        at += 4 + 2 * words[at + 3]
    return flags


def launch(into: Callable[..., None], outputs: Sequence[Layout], source: Any) -> Launch:
    return Launch.filling(into, [*map(allocator, outputs)], "numba", source)
