"""One kernel for all of LAPACK: for each matrix of a batch, it follows a short script of copies and calls.

A script is only numbers, so new sizes compile nothing. The routines are SciPy's, through its table for Cython.
"""

from __future__ import annotations

import ctypes
import functools
import itertools
import math
import struct
from typing import Any, NamedTuple

import numpy as np

from .. import cores
from ..layout import Ints, Layout, view_strides
from ..sizes import deferred, rough
from . import chain, jit, native
from .ir import F32, F64, I32, I64, Function, Value, module
from .launch import laid
from .steps import FLAG, Steps

KINDS = (F32, F64, I32, I64)
_CALL, _COPY, _COPY_IF = range(3)
_ARGUMENTS = 14  # The most that a routine here takes.
_LENGTH = 2 + 2 * _ARGUMENTS  # The words of an instruction.
_TILE, _ANY = 8, 1 << 40


class Matrix(NamedTuple):
    """One of each batch: of the kernel's array number `slot`, or in its workspace, which is number 0."""

    slot: int
    start: int
    shape: Ints
    strides: Ints
    dtype: np.dtype

    @property
    def turned(self) -> Matrix:
        return self._replace(shape=self.shape[::-1], strides=self.strides[::-1])

    @property
    def diagonal(self) -> Matrix:
        return self._replace(shape=(1, min(self.shape)), strides=(0, sum(self.strides)))

    def part(self, top: int, height: int, width: int, left: int = 0) -> Matrix:
        if top + height > self.shape[0] or left + width > self.shape[1]:
            raise ValueError(f"a part of {height} by {width} leaves a matrix of shape {self.shape}")
        return self._replace(start=self.start + top * self.strides[0] + left * self.strides[1], shape=(height, width))


def _copy(words: Value, bases: Value, flag: Value) -> None:
    """Elements outside a band become zeros. If it is to check, one that is NaN or beyond a limit stops the kernel."""
    f = words.f
    (rows, columns, lowest, highest, checks), limit = (words[i] for i in range(1, 6)), (words + 48).load(F64)
    source, target = (bases[words[i]] + words[i + 1] for i in (7, 12))
    (down, across), (own_down, own_across) = (words[9], words[10]), (words[14], words[15])
    for (s, given), (t, wanted) in itertools.product(enumerate(KINDS), repeat=2):
        with f.when(words[11].eq(s) & words[16].eq(t)), f.loop(0, rows, _TILE) as top, f.loop(0, columns) as j:
            column, own = source + j * across + top * down, target + j * own_across + top * own_down
            with f.when(is_whole := top + _TILE <= rows):
                for i in range(_TILE):
                    (own + i * own_down).store((column + i * down).load(given).to(wanted))
            with f.when(~is_whole), f.loop(0, rows - top) as row:
                (own + row * own_down).store((column + row * down).load(given).to(wanted))
    for t, kind in enumerate(KINDS):
        with f.when(words[16].eq(t)), f.loop(0, columns) as j:
            own, first = target + j * own_across, (j - highest).at_least(0).at_most(rows)
            stop = (j - lowest + 1).at_least(first).at_most(rows)
            for start, end in ((0, first), (stop, rows)):
                with f.loop(start, end) as row:
                    (own + row * own_down).store(f.constant(0, kind))
            with f.when(checks.ne(0)), f.loop(first, stop) as row:
                is_within = abs((own + row * own_down).load(kind).to(F64)) <= limit
                with f.when(~is_within):
                    flag.store(1)
                    f.leave(f.constant(0))


def _build(symbol: str) -> str:
    """Parameters: four counts, each array's step from one matrix to the next, then the script."""
    f = Function(symbol, 4)
    params, data, lo, hi = f.parameters
    count, units, arrays, length = (params[i] for i in range(4))
    bases, script = f.words(arrays), params + 8 * (4 + arrays)
    with f.loop(lo, hi) as unit, f.loop(unit * count // units, (unit + 1) * count // units) as matrix:
        with f.loop(0, arrays) as slot:  # The flag comes before the last.
            (bases + slot * 8).store(
                data[slot + slot.eq(arrays - 1).to(I64)] + slot.eq(0).select(unit, matrix) * params[4 + slot]
            )
        with f.loop(script, script + length * (8 * _LENGTH), 8 * _LENGTH) as words:
            with f.when(words[0].eq(_CALL)):
                places = [words + 16 * (1 + i) for i in range(_ARGUMENTS)]
                f.call(words[1], None, *[at[0].eq(0).select(at + 8, bases[0] + at[1]) for at in places])
            with f.when(
                words[0].eq(_COPY)
                | (words[0].eq(_COPY_IF) & (bases[0] + words[17] * words[0].eq(_COPY_IF).to(I64)).load(I32).ne(0))
            ):
                _copy(words, bases, data[arrays - 1])
    return module(f)


@functools.cache
def address(name: str) -> int | None:
    """None unless the routine takes C's ints."""
    from scipy.linalg import cython_blas, cython_lapack

    capsule = (cython_lapack.__pyx_capi__ | cython_blas.__pyx_capi__)[name]
    signature = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))(capsule)
    pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    return pointer(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, signature) if b" int *" in signature else None


def _word(number: float, dtype: np.dtype = F64) -> int:
    return struct.unpack("q", struct.pack("d" if dtype == F64 else "f4x", number))[0]


@deferred
def _units(count: int, is_shared: bool) -> int:
    return min(count, 4 * cores.wanted) if is_shared else 1


class Script:
    """`given` has a matrix for each operand, and then for the result. One with no axes for rows is a single row."""

    def __init__(self, batch: Ints, arrays: list[Layout], dtype: np.dtype) -> None:
        self.steps, self.count, self.dtype = Steps(*arrays), math.prod(batch), dtype
        self.given: list[Matrix] = []
        self._parts: list[Any] = []
        self._apart: list[int] = []
        self._words: list[int] = []
        self._size = 64
        for slot, x in enumerate(self.steps.given, 1):
            own = x.shape[len(batch) :] if slot == len(arrays) else x.shape[-2:]
            lead = Layout(
                batch,
                Layout(x.shape[: x.ndim - len(own)], x.strides[: x.ndim - len(own)], x.dtype).spread(batch),
                x.dtype,
            )
            if (apart := view_strides(lead, (self.count,))) is None:
                x = laid(self.steps, x.broadcast((*batch, *own)), None)
                apart = (math.prod(own) * x.dtype.itemsize,)
            self._parts.append(x)
            self._apart += apart
            self.given.append(Matrix(slot, 0, (1, 1, *own)[-2:], (0, 0, *x.strides[x.ndim - len(own) :])[-2:], x.dtype))

    def matrix(self, rows: int, columns: int, dtype: np.dtype | None = None) -> Matrix:
        """In the workspace, by columns."""
        dtype, start = dtype or self.dtype, self._size
        self._size += (rows * columns * dtype.itemsize + 63) // 64 * 64
        return Matrix(0, start, (rows, columns), (dtype.itemsize, rows * dtype.itemsize), dtype)

    def call(self, name: str, *args: Any) -> None:
        """An argument is a number, a letter, or a matrix in the workspace."""
        words = [_CALL, address("sd"[self.dtype == F64] + name)]
        for x in args:
            value = _word(x, self.dtype) if type(x) is float else ord(x) if type(x) is str else x
            words += (1, x.start) if type(x) is Matrix else (0, value)
        self._words += [*words, *[0] * (_LENGTH - len(words))]  # type: ignore[list-item]

    def copy(
        self, source: Matrix, target: Matrix, keep: str = "", limit: float | None = None, when: Matrix | None = None
    ) -> Matrix:
        """It may `keep` only the "lower" or the "upper" triangle, or "nothing". `when` is an int that may be zero."""
        band = {"": (-_ANY, _ANY), "lower": (-_ANY, 0), "upper": (0, _ANY), "nothing": (1, 0)}[keep]
        if source.shape != target.shape:
            raise ValueError(f"cannot copy a matrix of shape {source.shape} to one of {target.shape}")
        words = [_COPY_IF if when else _COPY, *target.shape, *band, int(limit is not None), _word(limit or 0)]
        for x in (source, target):
            words += (x.slot, x.start, *x.strides, KINDS.index(x.dtype))
        self._words += [*words, when.start if when else 0, *[0] * (_LENGTH - len(words) - 1)]
        return target

    def finish(self, work: int, may_share: bool) -> Steps:
        """`work` is one matrix's. The launch raises IndexError if a check fails."""
        work *= self.count
        units = _units(self.count, may_share and rough(work) >= native.PARALLEL_FROM)
        room = Layout.dense((units, self._size), np.dtype(np.uint8))
        *operands, result = parts = self._parts
        params = [
            self.count,
            units,
            len(parts) + 1,
            len(self._words) // _LENGTH,
            self._size,
            *self._apart,
            *self._words,
        ]
        bound = native.bind(jit.kernel("lapack", _build), params, units, work, [room, *operands, FLAG], [result])
        slots = [len(parts), *range(len(operands)), len(parts) + 1, len(operands)]
        self.steps.add(chain.bind([(bound, [(slot, 0) for slot in slots])], parts, [room, FLAG], flag=True), *parts)
        return self.steps
