"""Many launches as one native call, with their temporary arrays in one block of memory.

A chain holds the launches' own plans, so making one for new sizes costs little. Before any kernel runs, it checks that
each stays within the arrays that it is wired to.
"""

from __future__ import annotations

import ctypes
import functools
import itertools
import math
import struct
from collections.abc import Callable, Sequence
from types import BuiltinFunctionType, MethodType
from typing import Any, NamedTuple

import numpy as np

from .. import memory
from ..layout import Layout
from ..sizes import deferred, sample
from . import native
from .ir import I32, I64, Function, Value, Variable, module
from .native import Check, Plan

Place = tuple[int, int]  # An array's number, among the given ones and then the temporary ones, and an offset in bytes.
Link = tuple[Any, Sequence[Place]]
_STARTS_A_LINK, _HAS_A_FLAG = 1, 2
_WORDS = 6
_ON_THE_STACK = memory.ALIGNED_FROM
_BETWEEN_SIGNALS = 100_000_000  # Work: some milliseconds.
_REFUSED = ctypes.addressof(native.REFUSED)
_BYTE = np.dtype(np.uint8)


class _Chain(NamedTuple):
    """The native code reads the first four."""

    plan: bytes
    allocate: Callable[[], np.ndarray]
    before_each: Callable[[], None] | None
    plans: tuple[bytes, ...]
    wiring: tuple[tuple[int, tuple[Place, ...]], ...]  # For each of those, its traits and its arrays.
    sizes: tuple[int, ...]  # Of the temporary arrays.


def _item(sequence: Value, index: Any) -> Value:
    return (sequence + tuple.__basicsize__)[index]


def _reach(check: Check) -> tuple[Value, Value]:
    low, high = Variable(check.ndim.f.constant(0)), Variable(check.itemsize)
    with check.ndim.f.loop(0, check.ndim) as axis:
        span = (check.size(axis) - 1) * check.stride(axis)
        low.set(low.get() + span.at_most(0))
        high.set(high.get() + span.at_least(0))
    return low.get(), high.get()


def _build(symbol: str) -> str:
    """Parameters: the block's size, three counts, an error, each temporary array's offset and size, then the wiring."""
    f = Function(symbol, 3)
    _, given, total = f.parameters
    own, allocate, before_each, plans = (_item(given[0], i) for i in range(4))
    plan, count, stack = Plan(own), total - 1, f.buffer(_ON_THE_STACK)
    size, temporaries, launches, widest, error, message = (plan.params[i] for i in range(_WORDS))
    wiring, data = plan.params + 8 * _WORDS + temporaries * 16, f.words(widest)
    bases, lows, highs, allowed = (f.words(count + temporaries) for _ in range(4))
    for i, check, address, flags in plan.admitted(given + 8, count):
        for table, value in zip((bases, lows, highs, allowed), (address, *_reach(check), flags), strict=True):
            (table + i * 8).store(value)
    with f.loop(0, temporaries) as i:
        for table, word in ((lows, 0), (highs, plan.params[_WORDS + 1 + 2 * i]), (allowed, -1)):
            (table + (count + i) * 8).store(word)

    cursor, work = Variable(wiring), Variable(f.constant(0))
    with f.loop(0, launches) as number:
        inner, places = Plan(_item(plans, number)), cursor.get() + 16
        plan.require(inner.arity.eq(cursor.get()[1]))
        for i, check in inner.checks():
            array, offset, (low, high) = places[2 * i], places[2 * i + 1], _reach(check)
            inside = (offset + low >= lows[array]) & (offset + high <= highs[array])
            plan.require(inside & (allowed[array] & check.flags).eq(check.flags))
        cursor.set(places + inner.arity * 16)
        work.set(work.get() + inner.work)

    block, start, state, since = (Variable(x) for x in (f.constant(0), stack, f.constant(0), f.constant(0)))
    with f.when(size > _ON_THE_STACK):
        block.set(f.call("PyObject_CallNoArgs", I64, allocate))
        with f.when(block.get().eq(0)):
            f.leave(f.constant(0))
        start.set(block.get()[native.DATA])
    with f.loop(0, temporaries) as i:
        (bases + (count + i) * 8).store(start.get() + plan.params[_WORDS + 2 * i])

    def hold_the_gil() -> None:
        with f.when(state.get().ne(0)):
            f.call("PyEval_RestoreThread", None, state.get())
            state.set(f.constant(0))

    def leave_if(failed: Value) -> None:
        with f.when(failed):
            f.call("Py_DecRef", None, block.get())
            f.leave(f.constant(0))

    cursor.set(wiring)
    with f.loop(0, launches) as number:
        inner, places = Plan(_item(plans, number)), cursor.get() + 16
        traits = cursor.get()[0]
        with f.when(since.get() > _BETWEEN_SIGNALS):
            hold_the_gil()
            leave_if(f.call("PyErr_CheckSignals", I32).ne(0))
            since.set(f.constant(0))
        with f.when(before_each.ne(plan.none) & (traits & _STARTS_A_LINK).ne(0)):
            hold_the_gil()
            leave_if((result := f.call("PyObject_CallNoArgs", I64, before_each)).eq(0))
            f.call("Py_DecRef", None, result)
        with f.when((work.get() >= native.UNLOCKED_FROM) & state.get().eq(0)):
            state.set(f.call("PyEval_SaveThread", I64))
        for i, check in inner.checks():
            (data + i * 8).store(bases[places[2 * i]] + places[2 * i + 1] + check.offset)
        with f.when(flagged := (traits & _HAS_A_FLAG).ne(0)):
            data[inner.arity - 2].store(0)
        inner.run(data)
        with f.when(flagged), f.when(is_set := data[inner.arity - 2].load().ne(0)):
            hold_the_gil()
            f.call("PyErr_SetString", None, error, message)
            leave_if(is_set)
        cursor.set(places + inner.arity * 16)
        since.set(since.get() + inner.work)
    hold_the_gil()
    f.call("Py_DecRef", None, block.get())
    plan.succeed()
    return module(f)


def is_native(function: Any) -> bool:
    """Whether it is a launch or a chain, which can be a link."""
    return type(function) is MethodType and type(function.__func__) is BuiltinFunctionType


def _shelves(sizes: Sequence[int], arrays: Sequence[Sequence[int]]) -> tuple[int, ...]:
    """Give each temporary array a stretch of the block, which others have before and after it."""
    last = {array: number for number, used in enumerate(arrays) for array in used}
    shelves, widths, free = dict[int, int](), list[int](), list[int]()
    for number, used in enumerate(arrays):
        for array in used:
            if array not in shelves:
                size = sample(sizes[array])
                if not free:
                    free.append(len(widths))
                    widths.append(0)
                shelf = min(reversed(free), key=lambda k: (widths[k] < size, abs(widths[k] - size)))
                free.remove(shelf)
                shelves[array], widths[shelf] = shelf, max(widths[shelf], size)
        free += [shelves[array] for array in dict.fromkeys(used) if last[array] == number]
    return tuple([shelves.get(array, 0) for array in range(len(sizes))])


@deferred
def _assembled(
    before: tuple[int, ...], sizes: tuple[int, ...], shelves: tuple[int, ...], after: tuple[int, ...]
) -> Any:
    widths = [0] * (max(shelves, default=-1) + 1)
    for size, shelf in zip(sizes, shelves, strict=True):
        widths[shelf] = max(widths[shelf], size)
    # Whole cache lines, and a few more between large arrays, which would otherwise compete for the same sets.
    starts = [0, *itertools.accumulate([(width + 63 & -64) + 576 * (width >= 4096) for width in widths])]
    places = [word for size, shelf in zip(sizes, shelves, strict=True) for word in (starts[shelf], size)]
    words = [*before, *places, *after]
    words[native.HEAD] = starts[-1]
    return struct.pack(f"{len(words)}q", *words), functools.partial(memory.empty, (starts[-1],), _BYTE)


def bind(links: Sequence[Link], given: Sequence[Any], temporaries: Sequence[Layout], flag: bool = False) -> Any:
    """A function of the given arrays that runs each link in turn.

    With `flag`, a launch's last array but one is a word that starts at 0, and the chain raises IndexError if it is set.
    """
    plans, wiring, sizes, count = list[bytes](), list[Any](), [x.nbytes for x in temporaries], len(given)
    for function, places in links:
        if type(inner := function.__self__) is not _Chain:
            plans.append(inner)
            wiring.append((_STARTS_A_LINK | _HAS_A_FLAG * flag, tuple(places)))
            continue
        outer = [*places, *((count + len(sizes) + i, 0) for i in range(len(inner.sizes)))]
        for number, (traits, own) in enumerate(inner.wiring):
            wiring.append(
                (
                    traits & ~_STARTS_A_LINK if number else traits,
                    tuple([(outer[array][0], outer[array][1] + at) for array, at in own]),
                )
            )
        plans += inner.plans
        sizes += inner.sizes
    shelves = _shelves(sizes, [[array - count for array, _ in own if array >= count] for _, own in wiring])
    params = [0, len(sizes), len(plans), max(len(own) for _, own in wiring), id(IndexError), _REFUSED]
    wires = [word for traits, own in wiring for word in (traits, len(own), *itertools.chain(*own))]
    before = (*native.head(0, 0, 0, count, len(params) + 2 * len(sizes) + len(wires)), *params)
    plan, allocate = _assembled(
        before, tuple(sizes), shelves, (*wires, *native.checks([getattr(x, "whole", x) for x in given], ()))
    )
    described = _Chain(plan, allocate, None, tuple(plans), tuple(wiring), tuple(sizes))
    return MethodType(native.built_in("chain", _build), described)


def announcing(function: Any, before_each: Callable[[], None]) -> Callable[..., None]:
    """The chain, with a Python function that it calls before each link."""
    return MethodType(function.__func__, function.__self__._replace(before_each=before_each))


def bytes_given(function: Any, link: int) -> int:
    """The size of the arrays that the kernels of one of a chain's links take."""
    numbers = itertools.accumulate(traits & _STARTS_A_LINK for traits, _ in function.__self__.wiring)
    plans = [plan for plan, number in zip(function.__self__.plans, numbers, strict=True) if number == link + 1]
    return sum(itemsize * math.prod(shape) for plan in plans for itemsize, shape in native.arrays_of(plan))
