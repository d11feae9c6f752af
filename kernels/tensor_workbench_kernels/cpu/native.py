"""Kernels as built-in Python functions of arrays, with a native launcher in between.

The launcher checks each array against the layout that the launch was planned for, so a wrong argument is an exception
and never a stray access. It reads NumPy's objects directly, whose layout is fixed for all of NumPy 2.
"""

from __future__ import annotations

import ctypes
import functools
import struct
from collections.abc import Callable, Iterator, Sequence
from types import MethodType
from typing import Any

import numpy as np

from ..backend import Launch
from ..layout import Layout
from ..memory import allocator
from ..sizes import deferred
from . import jit, threads
from .ir import BOOL, I32, I64, Function, Value, Variable, module

PARALLEL_FROM = 200_000  # Work, in simple operations on one element, from which threads pay.
UNLOCKED_FROM = 20_000  # The same, for releasing the GIL.
_TYPE, DATA, _NDIM, _SHAPE, _STRIDES, _DTYPE, _FLAGS = 1, 2, 3, 4, 5, 7, 8  # Words of an array object.
_ITEMSIZE, _WRITEABLE, _FASTCALL = 5, 0x400, 0x80
_BYTES = bytes.__basicsize__ - 1  # Where a bytes object's contents start.
HEAD = 11  # The words of a plan before its kernel's parameters. After those come the checks.
_POOL = threads.pool.ctypes.data
_MISMATCH = ctypes.create_string_buffer(b"an array is read-only, or not of the layout that this launch was planned for")
REFUSED = ctypes.create_string_buffer(b"an index is out of range, or a value failed its check")
_API = "PyErr_SetString PyErr_CheckSignals PyType_IsSubtype PyEval_SaveThread PyEval_RestoreThread PyObject_CallNoArgs"
_API += " Py_IncRef Py_DecRef PyThread_release_lock sched_yield"


class Check:
    """What a plan says of one array."""

    def __init__(self, words: Value) -> None:
        self.itemsize, self.flags, self.offset, self.ndim = (words[i] for i in range(4))
        self.size = lambda axis: words[4 + axis]
        self.stride = lambda axis: words[4 + self.ndim + axis]


class Plan:
    """Emits the code that reads a launch's plan. That is a bytes object, which is bound as its first argument."""

    def __init__(self, given: Value) -> None:
        self.f, self.words = given.f, given + _BYTES
        self.kernel, self.units, self.work, self.arity, self.first_check, self.pool = (self.words[i] for i in range(6))
        self.array_type, self.scalar_type, self.error, self.message, self.none = (self.words[i] for i in range(6, HEAD))
        self.params = self.words + HEAD * 8

    def require(self, condition: Value) -> None:
        with self.f.when(~condition):
            self.f.call("PyErr_SetString", None, self.error, self.message)
            self.f.leave(self.f.constant(0))

    def checks(self) -> Iterator[tuple[Value, Check]]:
        """The body of the loop that takes this becomes that of a native one."""
        cursor = Variable(self.words + self.first_check * 8)
        with self.f.loop(0, self.arity) as i:
            yield i, (check := Check(cursor.get()))
            cursor.set(cursor.get() + (4 + 2 * check.ndim) * 8)

    def admitted(self, args: Value, count: Value) -> Iterator[tuple[Value, Check, Value, Value]]:
        """`checks`, with the address and the flags of each argument, once it has passed its own."""
        f = self.f
        self.require(count.eq(self.arity))
        for i, check in self.checks():
            item = args[i]
            address, flags = Variable(item + 8 * DATA), Variable(f.constant(0))  # A scalar holds its value there.
            known = Variable(item[_TYPE].eq(self.array_type))
            with f.when(~known.get()):
                known.set(f.call("PyType_IsSubtype", I32, item[_TYPE], self.array_type).ne(0))
            with f.when(is_array := known.get()):
                ndim = (item + 8 * _NDIM).load(I32).to(I64)
                self.require(ndim.eq(check.ndim) & item[_DTYPE][_ITEMSIZE].eq(check.itemsize))
                alike, elements = Variable(f.constant(True, BOOL)), Variable(f.constant(1))
                with f.loop(0, ndim) as axis:
                    self.require(item[_SHAPE][axis].eq(size := check.size(axis)))
                    alike.set(alike.get() & (item[_STRIDES][axis].eq(check.stride(axis)) | (size <= 1)))
                    elements.set(elements.get() * size)
                self.require(alike.get() | elements.get().eq(0))  # NumPy gives an empty array any strides.
                address.set(item[DATA])
                flags.set((item + 8 * _FLAGS).load(I32).to(I64))
            with f.when(~is_array):
                self.require(f.call("PyType_IsSubtype", I32, item[_TYPE], self.scalar_type).ne(0) & check.ndim.eq(0))
            self.require((flags.get() & check.flags).eq(check.flags))
            yield i, check, address.get() + check.offset, flags.get()

    def run(self, data: Value) -> None:
        with self.f.when(self.work < PARALLEL_FROM):
            self.f.call(self.kernel, I64, self.params, data, self.f.constant(0), self.units)
        with self.f.when(self.work >= PARALLEL_FROM):
            threads.share(self.pool, self.kernel, self.params, data, self.units)

    def succeed(self) -> None:
        self.f.call("Py_IncRef", None, self.none)
        self.f.leave(self.none)


def _launcher(symbol: str) -> str:
    f = Function(symbol, 3)
    _, given, total = f.parameters
    plan, data = Plan(given[0]), f.words(total)
    for i, _, address, _ in plan.admitted(given + 8, total - 1):
        (data + i * 8).store(address)
    with f.when(plan.work < UNLOCKED_FROM):
        f.call(plan.kernel, I64, plan.params, data, f.constant(0), plan.units)
        plan.succeed()
    state = f.call("PyEval_SaveThread", I64)
    plan.run(data)
    f.call("PyEval_RestoreThread", None, state)
    plan.succeed()
    return module(f)


@functools.cache
def built_in(kind: str, build: Callable[[str], str]) -> Any:
    jit.provide(*_API.split())
    name = ctypes.create_string_buffer(b"kernel")
    method = (ctypes.c_int64 * 4)(ctypes.addressof(name), jit.load(kind, kind, build), _FASTCALL, 0)
    # These must outlive every function and worker, even while the interpreter shuts down.
    ctypes.pythonapi.Py_IncRef(ctypes.py_object((name, method, threads.pool, _MISMATCH, REFUSED)))
    signature = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)
    create = signature(("PyCFunction_NewEx", ctypes.pythonapi))
    return create(method, None, None)


def head(kernel: int, units: int, work: int, arity: int, params: int) -> list[int]:
    objects = [id(np.ndarray), id(np.generic), id(ValueError), ctypes.addressof(_MISMATCH), id(None)]
    return [kernel, units, work, arity, HEAD + params, _POOL, *objects]


def checks(inputs: Sequence[Any], outputs: Sequence[Any]) -> list[int]:
    """Of layouts, or of parts of arrays, for which the launch is given the whole."""
    words = []
    for flags, layouts in ((0, inputs), (_WRITEABLE, outputs)):
        for x in layouts:
            (shape, strides, dtype), offset = (x, 0) if type(x) is Layout else (x.whole, x.offset)
            words += [dtype.itemsize, flags, offset, len(shape), *shape, *strides]
    return words


def arrays_of(plan: bytes) -> Iterator[tuple[int, Sequence[int]]]:
    """The size of an element and the shape of each array in a plan."""
    words = memoryview(plan).cast("q")
    at = words[4]
    while at < len(words):
        yield words[at], words[at + 4 : at + 4 + words[at + 3]]
        at += 4 + 2 * words[at + 3]


@deferred
def _packed(words: tuple[int, ...]) -> bytes:
    if words[2] >= PARALLEL_FROM and words[1] > 1:
        threads.start()
    return struct.pack(f"{len(words)}q", *words)


def bind(
    kernel: int, params: Sequence[int], units: int, work: int, inputs: Sequence[Layout], outputs: Sequence[Layout]
) -> Callable[..., None]:
    """A function of the input and output arrays that runs `kernel(params, addresses, lo, hi)` over `units` units."""
    plan = (*head(kernel, units, work, len(inputs) + len(outputs), len(params)), *params, *checks(inputs, outputs))
    return MethodType(built_in("launcher", _launcher), _packed(plan))


def launch(into: Callable[..., None], outputs: Sequence[Layout], source: Any) -> Launch:
    return Launch.filling(into, [*map(allocator, outputs)], "numba", source)
