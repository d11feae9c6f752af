"""Run programs as generated kernels."""

from __future__ import annotations

import functools
import math
import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .. import reference, rewrite
from ..backend import Kernels, Launch, conversion, prepare_copy
from ..complex_parts import WORD, lower, lower_to_words
from ..expr import Program, constant, operand
from ..layout import Ints, Layout, common_shape, row_shape
from ..recurrence import recur
from ..reference import allocator, look, read
from . import chain, generate, native, schedule, transpose
from .steps import FLAG, Part, Steps

__all__ = ["allocator", "copy", "kernels", "look", "prepare", "read", "supports", "this"]

this: Any = sys.modules[__name__]
kernels = Kernels("numba", lambda: this)
kernels.shared(recur)
link = chain.bind
_PLAIN = {"operand", "constant", "cast", "where", "add", "sub", "mul", "neg", "conj", "real", "imag", "complex", "abs"}
_TWICE = Program("check", (FLAG.dtype,), (operand(0, FLAG.dtype),) * 2)
Into = tuple[Callable[..., None], str]  # With its source.


@functools.lru_cache(maxsize=4096)
def supports(program: Program) -> bool:
    """Whether kernels can be generated for this program's dtypes."""
    dtypes = {*program.operands, *(node.dtype for node in program.nodes)}
    return all(dtype.name == "bfloat16" or dtype.char in "?bBhHiIlLqQefd" for dtype in dtypes)


def _is_plainly_complex(program: Program) -> bool:
    """NumPy takes the other complex functions, whose special values need more care."""
    on_complex = {node.op for node in program.nodes if any(x.dtype.kind == "c" for x in (node, *node.args))}
    return on_complex <= _PLAIN and supports(lower(program))


def _bind(program: Program, plan: schedule.Schedule, given: Sequence[Layout]) -> Into:
    (kernel, source), count = generate.load(program, plan.pattern), len(program.operands)
    return native.bind(kernel, plan.params, plan.units, plan.work, given[:count], given[count:]), source


def _split(program: Program, plan: schedule.Schedule, given: list[Layout], shape: Ints, axes: Ints) -> Into:
    """Reduce pieces of each row on all threads, then finish from their results."""
    (first, *later), scratch = rewrite.split_rows(program, plan.pattern.once)
    kept, steps = row_shape(shape, axes), Steps(*given)
    layouts = [*given, *(Layout.dense(kept, dtype) for dtype, _ in scratch.values())]
    once = tuple(k in scratch for k in first.values[len(first.program.operands) :])
    begin = schedule.plan(first.program, [layouts[k] for k in first.values], shape, axes, once, plan.parts)
    for dtype, for_each_part in scratch.values():
        steps.temporary(Layout.dense((begin.parts, *kept) if for_each_part else kept, dtype))
    for column, k in enumerate(first.values):
        if k in scratch:
            begin.loops[begin.pattern.kept].strides[column] = steps.parts[k].strides[0]
    own = [steps.parts[k] for k in first.values]
    steps.add(_bind(first.program, begin, own)[0], *own)
    for stage, values, over_parts in later:
        own = [steps.parts[k] for k in values]
        if not over_parts:
            add_program(steps, stage, own, shape, axes)
            continue
        if any(x.spread(shape)[axis] for x in own if x.slot < len(given) for axis in axes):
            raise ValueError(f"an output of {program.name} varies along the row, and has no room to")
        cut = [Layout(row_shape(x.shape, axes), *x[1:]) for x in own]
        finish = schedule.plan(stage, cut, (begin.parts, *kept), (0,), (True,) * len(stage.outputs), 1)
        steps.add(_bind(stage, finish, own)[0], *own)
    return steps.function(), generate.describe(program, plan.pattern)


def _worth_turning(inputs: list[Layout], shape: tuple[int, ...], axes: tuple[int, ...]) -> list[int]:
    """In work on all pairs of short rows, the operands to transpose so that each lane can have a pair to itself."""
    if axes != (-1,) or len(shape) < 3 or shape[-1] > schedule.SHORT_COLUMN or shape[-2] < 16:
        return []
    moving = [i for i, x in enumerate(inputs) if x.spread(shape)[-2] not in (0, x.dtype.itemsize)]
    reused = all(math.prod(inputs[i].shape) * 16 <= math.prod(shape) for i in moving)
    return moving if reused and math.prod(shape[:-1]) >= 1 << 14 else []


def _turned(program: Program, given: list[Layout], shape: Ints, which: list[int]) -> Into:
    """Copy some operands with their last two axes swapped in memory, then launch."""
    steps = Steps(*given)
    parts = list(steps.given)
    for i in which:
        sizes, _, dtype = given[i]
        # Padding keeps the lines of the copy out of one another's cache sets.
        padded = steps.temporary(Layout.dense((*sizes[:-2], sizes[-1], sizes[-2] // 32 * 32 + 48), dtype))
        parts[i] = padded.view(sizes, (*padded.strides[:-2], dtype.itemsize, padded.strides[-2]))
        add_copy(steps, steps.given[i], parts[i])
    source = add_program(steps, program, parts, shape, (-1,))
    return steps.function(), source


def _prepare(program: Program, given: list[Layout], shape: Ints, axes: Ints) -> Into:
    """`given` has the operands' layouts, then the outputs'."""
    if not supports(program):
        steps = Steps(*given)
        parts = [[x.view(*x[:2], 0, WORD)] if x.dtype == np.complex64 else x.real_parts() for x in steps.given]
        source = add_program(steps, lower_to_words(program), [part for own in parts for part in own], shape, axes)
        return steps.function(), source
    count, kept = len(program.operands), row_shape(shape, axes if program.reduces else ())
    for node, x in zip(program.outputs, given[count:], strict=True):
        if x.dtype != node.dtype or (1,) * (len(shape) - x.ndim) + x.shape not in (shape, kept):
            raise ValueError(f"{program.name} cannot store {node.dtype} {shape} in {x.dtype} {x.shape}")
    copies = count == len(given) - 1 == 1 and program.outputs[0].op == "operand"
    if copies and (into := transpose.prepare_transposition(given[0], given[1], shape)):
        return into, transpose.SOURCE
    once = tuple(
        program.reduces and x.size == math.prod(kept) and (per_row or kept != shape)
        for x, per_row in zip(given[count:], program.per_row, strict=True)
    )
    if all(once) and (which := _worth_turning(given[:count], shape, axes)):
        return _turned(program, given, shape, which)
    plan = schedule.plan(program, given, shape, axes, once)
    return _split(program, plan, given, shape, axes) if plan.parts > 1 else _bind(program, plan, given)


def prepare(
    program: Program, inputs: Sequence[Layout | None], shape: Ints, axes: Ints, outputs: Sequence[Layout]
) -> Launch:
    """The launch refuses arrays of any other layout with a ValueError."""
    if 0 in shape or not (supports(program) or _is_plainly_complex(program)):
        return reference.prepare(program, inputs, shape, axes, outputs)
    given = [x or Layout((), (), dtype) for x, dtype in zip(inputs, program.operands, strict=True)]
    if tuple([x.dtype for x in given]) != program.operands:
        raise TypeError(f"{program.name} takes {program.operands}, and cannot run on {[x.dtype for x in given]}")
    if not all(-len(shape) <= axis < 0 for axis in axes):
        raise ValueError(f"axes {axes} are not negative axes of shape {shape}")
    into, source = _prepare(program, [*given, *outputs], shape, axes)
    return native.launch(into, outputs, source)


@functools.lru_cache(maxsize=4096)
def _copier(source: Any, target: Any) -> Callable[..., None]:
    if source[2] == target[2] and source[2].itemsize <= 8:  # Only bits move, so one kernel serves each size.
        source, target = ((*x[:2], np.dtype(f"u{x[2].itemsize}")) for x in (source, target))
    return prepare_copy(this, Layout(*source), Layout(*target)).into


def copy(target: Any, source: Any) -> None:
    if np.may_share_memory(target, source):
        copy(aside := allocator(Layout.of(source).packed())(), source)
        source = aside
    _copier((source.shape, source.strides, source.dtype), (target.shape, target.strides, target.dtype))(source, target)


def add_program(steps: Steps, program: Program, parts: Sequence[Part], shape: Ints, axes: Ints) -> str:
    """`parts` are the operands, then the outputs. Gives the source."""
    into, source = _prepare(program, [*parts], shape, axes) if math.prod(shape) else (None, "")
    if into:
        steps.add(into, *parts)
    return source


def add_check(steps: Steps, program: Program, parts: Sequence[Part]) -> None:
    """Raise IndexError unless a reduction of all of these gives an int64 of 0."""
    shape = common_shape((1,), *[x.shape for x in parts])
    add_program(steps, program, [*parts, verdict := steps.temporary(FLAG)], shape, tuple(range(-len(shape), 0)))
    flagging = _prepare(_TWICE, [FLAG] * 3, FLAG.shape, ())[0], [(slot, 0) for slot in range(3)]
    steps.add(chain.bind([flagging], [FLAG], [FLAG] * 2, flag=True), verdict)


def add_copy(steps: Steps, source: Part, target: Part) -> None:
    add_program(steps, conversion(source.dtype, target.dtype), [source, target], target.shape, ())


@functools.cache
def _filling(value: Any, dtype: np.dtype) -> Program:
    return Program("fill", (), (constant(value, dtype),))


def add_fill(steps: Steps, target: Part, value: Any = 0) -> None:
    add_program(steps, _filling(value, target.dtype), [target], target.shape, ())


def laid(steps: Steps, x: Part, order: Ints | None) -> Part:
    """A copy with its axes in this order."""
    add_copy(steps, x, copy := steps.temporary(Layout.dense(x.shape, x.dtype, order)))
    return copy
