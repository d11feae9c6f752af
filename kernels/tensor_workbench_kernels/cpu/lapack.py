"""Factorisations of real matrices. SciPy's LAPACK is called on each matrix of a batch from native code, on our threads.

The reference takes the other cases, and any call in which a matrix fails, for which it has the words.
"""

from __future__ import annotations

import ctypes
import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from .. import cores, reference
from ..backend import Launch, source_of
from ..expr import Expr, Program, call, operand, position, where
from ..layout import Layout
from ..reference.scientific import ONE_THREAD, on_one_thread
from . import jit, native
from .ir import I64, Function, module
from .launch import add_check, add_copy, add_fill, add_program, kernels
from .steps import Part, Steps

_INT, _DOUBLE = np.dtype(np.intc), np.dtype(np.float64)
_ARGUMENTS = 14  # The most that a routine here takes.
_BLOCK = 32  # Columns of room, with which LAPACK works in blocks.
_LARGEST = 8192  # The size of any workspace then fits an int.


class _Room(NamedTuple):
    """A workspace, and then its size."""

    size: int
    dtype: np.dtype
    counted: bool = True


def _build(symbol: str) -> str:
    """An argument is four words: its slot or -1, its value, and its steps for a matrix and for a unit."""
    f = Function(symbol, 4)
    params, data, lo, hi = f.parameters
    routine, count, units = params[0], params[1], params[2]
    with f.loop(lo, hi) as unit, f.loop(unit * count // units, (unit + 1) * count // units) as matrix:
        pointers = []
        for words in (params + 8 * (3 + 4 * i) for i in range(_ARGUMENTS)):
            array = data[words[0].at_least(0)] + matrix * words[2] + unit * words[3]
            pointers.append((words[0] < 0).select(words + 8, array))
        f.call(routine, None, *pointers)
    return module(f)


@functools.cache
def _address(name: str) -> int | None:
    """None unless the routine takes C's ints."""
    from scipy.linalg import cython_blas, cython_lapack

    capsule = (cython_lapack.__pyx_capi__ | cython_blas.__pyx_capi__)[name]
    signature = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))(capsule)
    pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    return pointer(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, signature) if b" int *" in signature else None


def _program(name: str, expression: Callable[..., Expr]) -> Callable[..., Program]:
    @functools.cache
    def program(*kinds: np.dtype) -> Program:
        return Program(name, kinds, (expression(*[operand(i, kind) for i, kind in enumerate(kinds)]),))

    return program


def _failing_order(diagonal: Expr, order: Expr, info: Expr) -> Expr:
    first = call("amin", where(info > 0, info, where(call("ne", diagonal, diagonal), order, _LARGEST + 1)))
    return where(first > _LARGEST, 0, first)


_NONZERO = _program("failed", lambda x: call("amax", call("ne", x, 0).to(I64)))
_NOT_FINITE = _program("not_finite", lambda x: call("amax", call("ne", x - x, 0).to(I64)))
_BEYOND = _program("beyond", lambda x, last: call("amax", ((x < 1) | (x > last.to(x.dtype))).to(I64)))
_UNLESS_FAILED = _program("unless_failed", lambda x, info: where(call("eq", info, 0), x, math.nan))
_COUNTING, _FAILING_ORDER = _program("count", lambda: (position() + 1).to(_INT)), _program("order", _failing_order)


class _Batch:
    """Steps on matrices that lie by columns, as Fortran wants them."""

    def __init__(self, out: Layout, given: tuple[Layout, ...], shape: tuple[int, ...], wide: bool = True) -> None:
        """If `wide`, small matrices are worked on in double precision, which costs them nothing."""
        self.steps, self.shape, (*_, m, n) = Steps(*given, out), shape, (0, *given[0].shape)
        self.dtype = _DOUBLE if wide and min(m, n) < ONE_THREAD.start else given[0].dtype
        self.work = math.prod(shape) * (m * n * min(m, n) + 1000)
        self.is_alone = min(m, n) >= ONE_THREAD.stop  # LAPACK has threads of its own for these.

    def matrices(self, rows: int, columns: int, source: Part | None = None) -> Part:
        rank = len(self.shape)
        order = (*range(rank), rank + 1, rank)
        made = self.steps.temporary(Layout.dense((*self.shape, rows, columns), self.dtype, order))
        if source is not None:
            add_copy(self.steps, source, made)
        return made

    def vectors(self, size: int, dtype: np.dtype | None = None) -> Part:
        """As rows."""
        return self.steps.temporary(Layout.dense((*self.shape, 1, size), dtype or self.dtype))

    def call(self, name: str, *args: Any, passes: float = 1) -> None:
        """An argument is a number, a letter, a temporary of this batch, or a `_Room`."""
        count, arrays, words = math.prod(self.shape), list[Part](), list[int]()
        work = self.work * passes // 4 if passes else count * 100
        units = 1 if self.is_alone or work < native.PARALLEL_FROM else min(count, 4 * cores.wanted)
        for x in args:
            if type(x) is _Room:
                arrays.append(room := self.steps.temporary(Layout.dense((units, x.size), x.dtype)))
                words += [len(arrays) - 1, 0, 0, room.strides[0], *[-1, x.size, 0, 0] * x.counted]
            elif type(x) is Part:
                arrays.append(x)
                words += [len(arrays) - 1, 0, x.whole.nbytes // count, 0]
            elif type(x) is float:
                words += [-1, np.array(x, self.dtype).view(f"i{self.dtype.itemsize}").item(), 0, 0]
            else:
                words += [-1, ord(x) if type(x) is str else x, 0, 0]
        words += [-1, 0, 0, 0] * (_ARGUMENTS - len(words) // 4)
        params = [_address("sd"[self.dtype == _DOUBLE] + name), count, units, *words]
        self.steps.add(native.bind(jit.kernel("lapack", _build), params, units, work, [], arrays), *arrays)  # type: ignore[arg-type]

    def checked(self, name: str, *args: Any, passes: float = 1) -> None:
        self.call(name, *args, info := self.vectors(1, _INT), passes=passes)
        add_check(self.steps, _NONZERO(_INT), [info])

    def clear(self, x: Part, triangle: str) -> None:
        """Zero what lies above ("U") or below ("L") the diagonal."""
        (m, n), down = x.shape[-2:], int(triangle == "L")
        if (rest := x.sliced(range(down, m), range(1 - down, n))).size:
            self.call("laset", triangle, m - down, n - 1 + down, 0, 0, rest, m, passes=0)

    def stack(self, *parts: Part) -> Steps:
        """Make the result of these, one beneath another. Zeros fill out a short row."""
        result, row = self.steps.given[-1], 0
        for x in parts:
            rows, (height, width) = range(row, row + x.shape[-2]), x.shape[-2:]
            add_copy(self.steps, x, result.sliced(rows, range(width)))
            if width < result.shape[-1]:
                add_fill(self.steps, result.sliced(rows, range(width, result.shape[-1])))
            row += height
        return self.steps

    def store(self, x: Part) -> Steps:
        """Make the result of rows that have an axis more than it has."""
        result = self.steps.given[-1]
        add_copy(self.steps, x.view(result.shape, Layout.dense(result.shape, x.dtype).strides), result)
        return self.steps

    def counting(self, size: int) -> Part:
        add_program(self.steps, _COUNTING(), [made := self.steps.temporary(Layout.dense((size,), _INT))], (size,), ())
        return made


def _turned(x: Part) -> Part:
    return x.arranged(*range(x.ndim - 2), x.ndim - 1, x.ndim - 2)


def _diagonal(x: Part) -> Part:
    """As a row."""
    return x.view((*x.shape[:-2], 1, x.shape[-1]), (*x.strides[:-2], 0, sum(x.strides[-2:])))


def routine(planner: Callable[..., Steps | None]) -> Callable[..., Steps | None]:
    def plan(out: Layout, *args: Any) -> Launch | None:
        arrays, size = [x for x in args if type(x) is Layout], max(args[0].shape[-2:])
        plain = all(x.size and x.dtype.char in "fdlq" for x in arrays) and max(size, *out.shape[-1:], 0) <= _LARGEST
        if not (plain and _address("dgetrf") and (steps := planner(out, *args))):
            return None
        steps.source = functools.partial(source_of, planner)
        launch, general = steps.launch(), reference.kernels[planner.__name__](out, *args)
        is_limited = size >= ONE_THREAD.start and min(args[0].shape[-2:]) < ONE_THREAD.stop
        run = functools.partial(on_one_thread, launch.into) if is_limited else launch.into

        def into(*arrays: Any) -> None:
            try:
                run(*arrays)
                return
            except IndexError:
                pass
            general.into(*arrays)  # type: ignore[union-attr]

        whole = steps.launch(1, into)
        return whole if is_limited else launch.wrapped(whole.run, into)

    kernels[planner.__name__] = plan
    return planner


@routine
def solve(out: Layout, a: Layout, b: Layout, kind: str) -> Steps | None:
    batch, (n, columns) = _Batch(out, (a, b), out.shape[:-2]), out.shape[-2:]
    if out.size // columns * n > 2 * (a.size + out.size) + (1 << 16):  # It would copy one matrix for each system.
        return None
    factors, x = batch.matrices(n, n, batch.steps.given[0]), batch.matrices(n, columns, batch.steps.given[1])
    if kind in ("upper", "lower"):
        batch.call("trsm", "L", kind[0].upper(), "N", "N", n, columns, 1.0, factors, n, x, n)
        return batch.stack(x)
    batch.call("getrf", n, n, factors, n, pivots := batch.vectors(n, _INT), info := batch.vectors(1, _INT))
    batch.call("getrs", "N", n, columns, factors, n, pivots, x, n, _Room(1, _INT, False))
    if kind == "invertible":
        add_check(batch.steps, _NONZERO(_INT), [info])
    else:
        add_program(batch.steps, _UNLESS_FAILED(x.dtype, _INT), [x, info, x], x.shape, ())
    return batch.stack(x)


def _factored(out: Layout, a: Layout, wide: bool = True, turn: bool = False) -> tuple[_Batch, Part, int, int]:
    batch = _Batch(out, (a,), a.shape[:-2], wide)
    source = _turned(batch.steps.given[0]) if turn else batch.steps.given[0]
    return batch, batch.matrices(*source.shape[-2:], source), source.shape[-2], source.shape[-1]  # type: ignore[call-arg,arg-type]


@routine
def lu(out: Layout, a: Layout) -> Steps:
    batch, x, m, n = _factored(out, a, wide=False)
    batch.call("getrf", m, n, x, m, pivots := batch.vectors(min(m, n), _INT), _Room(1, _INT, False))
    return batch.stack(x, pivots)


def _signed(diagonal: Expr, pivot: Expr, row: Expr) -> Expr:
    return where(call("eq", pivot, row), diagonal, -diagonal).to(_DOUBLE)


def _determinant(out: Layout, a: Layout, *programs: Callable[..., Program]) -> Steps:
    """Each program gives one of a matrix's results, from the diagonal of U, the pivots and their places."""
    batch, x, n, _ = _factored(out, a)
    batch.call("getrf", n, n, x, n, pivots := batch.vectors(n, _INT), _Room(1, _INT, False))
    parts, results = [_diagonal(x), pivots, batch.counting(n)], batch.vectors(len(programs), _DOUBLE)
    for i, program in enumerate(programs):
        add_program(
            batch.steps, program(x.dtype, _INT, _INT), [*parts, results.sliced(range(i, i + 1))], pivots.shape, (-1,)
        )
    return batch.store(results)


_PRODUCT = _program("det", lambda *parts: call("prod", _signed(*parts)) + 0.0)  # That clears the sign of -0.
_LOGARITHM = _program("logdet", lambda *parts: call("sum", call("log", call("abs", _signed(*parts)))))
_SIGN = _program("det_sign", lambda *parts: call("prod", call("sign", _signed(*parts))) + 0.0)


@routine
def det(out: Layout, a: Layout) -> Steps:
    return _determinant(out, a, _PRODUCT)


@routine
def slogdet(out: Layout, a: Layout) -> Steps:
    return _determinant(out, a, _LOGARITHM, _SIGN)


@routine
def ldl(out: Layout, a: Layout, hermitian: bool) -> Steps:
    batch, x, n, _ = _factored(out, a, wide=False)
    pivots = batch.vectors(n, _INT)
    batch.call("sytrf", "L", n, x, n, pivots, _Room(n * _BLOCK, x.dtype), _Room(1, _INT, False))
    batch.clear(x, "U")
    return batch.stack(x, pivots)


@routine
def permutation(out: Layout, pivots: Layout, size: int) -> Steps | None:
    if pivots.shape[-1] > size:
        return None
    batch, count = _Batch(out, (pivots,), out.shape[:-1]), pivots.shape[-1]
    batch.dtype, given, places = _DOUBLE, batch.steps.given[0], batch.counting(size)
    own, swaps, order = batch.vectors(count, given.dtype), batch.vectors(count, _INT), batch.vectors(size)
    add_copy(batch.steps, given.arranged(*range(given.ndim - 1), None, -1), own)
    add_check(batch.steps, _BEYOND(own.dtype, _INT), [own, places.sliced(range(size - 1, size))])
    add_copy(batch.steps, own, swaps)
    add_program(batch.steps, _FROM_ZERO(_INT), [places, order], order.shape, ())
    batch.call("laswp", 1, order, size, 1, count, swaps, 1, passes=0)
    return batch.store(order)


_FROM_ZERO = _program("from_zero", lambda x: (x - 1).to(_DOUBLE))


def _cholesky(out: Layout, a: Layout, upper: bool) -> tuple[_Batch, Part, Part]:
    """The factors, and for each the order of the first minor that fails."""
    batch, x, n, _ = _factored(out, a, turn=upper)
    batch.call("potrf", "L", n, x, n, info := batch.vectors(1, _INT))
    parts = [diagonal := _diagonal(x), batch.counting(n), info, orders := batch.vectors(1, _INT)]
    add_program(batch.steps, _FAILING_ORDER(x.dtype, _INT, _INT), parts, diagonal.shape, (-1,))
    return batch, x, orders


@routine
def cholesky(out: Layout, a: Layout, upper: bool) -> Steps:
    batch, x, orders = _cholesky(out, a, upper)
    add_check(batch.steps, _NONZERO(_INT), [orders])
    batch.clear(x, "U")
    return batch.stack(x)


@routine
def cholesky_failure(out: Layout, a: Layout, upper: bool) -> Steps:
    batch, _, orders = _cholesky(out, a, upper)
    return batch.store(orders)


def _reflect(batch: _Batch, x: Part, m: int, n: int) -> Part:
    scales = batch.vectors(min(m, n))
    batch.call("geqrf", m, n, x, m, scales, _Room(n * _BLOCK, x.dtype), _Room(1, _INT, False))
    return scales


@routine
def geqrf(out: Layout, a: Layout) -> Steps:
    batch, x, m, n = _factored(out, a, wide=False)
    return batch.stack(x, _reflect(batch, x, m, n))


@routine
def qr(out: Layout, a: Layout) -> Steps:
    batch, x, m, n = _factored(out, a)
    scales, k = _reflect(batch, x, m, n), min(m, n)
    batch.clear(r := batch.matrices(k, n, x.sliced(range(k), range(n))), "L")
    batch.call("orgqr", m, k, k, x, m, scales, _Room(k * _BLOCK, x.dtype), _Room(1, _INT, False))
    return batch.stack(x.sliced(range(k)), _turned(r))


def _symmetric(out: Layout, a: Layout, upper: bool, job: str) -> tuple[_Batch, Part, Part]:
    batch, x, n, _ = _factored(out, a, turn=upper)
    batch.clear(x, "U")
    add_check(batch.steps, _NOT_FINITE(x.dtype), [x])  # LAPACK might never return.
    rooms = _Room(1 + (6 + _BLOCK) * n + 2 * n * n * (job == "V"), x.dtype), _Room(3 + 5 * n, _INT)
    batch.checked("syevd", job, "L", n, x, n, values := batch.vectors(n), *rooms, passes=20)
    return batch, values, x


@routine
def eigh(out: Layout, a: Layout, upper: bool) -> Steps:
    batch, values, vectors = _symmetric(out, a, upper, "V")
    return batch.stack(values, vectors)


def _singular(out: Layout, a: Layout, job: str) -> tuple[_Batch, Part, Part, Part]:
    batch, x, m, n = _factored(out, a)
    k, values = min(m, n), batch.vectors(min(m, n))
    u, vh = (batch.matrices(m, k), batch.matrices(k, n)) if job == "S" else (values, values)
    add_check(batch.steps, _NOT_FINITE(x.dtype), [x])
    rooms = _Room(4 * k * k * (job == "S") + 10 * k + (m + n) * _BLOCK, x.dtype), _Room(8 * k, _INT, False)
    batch.checked("gesdd", job, m, n, x, m, values, u, m, vh, k, *rooms, passes=20)
    return batch, u, values, vh


@routine
def svd(out: Layout, a: Layout) -> Steps:
    batch, u, values, vh = _singular(out, a, "S")
    return batch.stack(u, values, _turned(vh))


@routine
def spectrum(out: Layout, a: Layout, kind: str) -> Steps | None:
    if kind == "general":
        return None
    if kind == "singular":
        batch, _, values, _ = _singular(out, a, "N")
    else:
        batch, values, _ = _symmetric(out, a, kind == "upper", "N")
    return batch.store(values)
