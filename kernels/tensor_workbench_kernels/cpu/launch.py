"""Run programs as generated kernels."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .. import memory, numpy_target
from ..expr import REDUCTIONS, Expr, Program, operand
from . import generate, jit, native, schedule
from .native import Layout

_MOST_PLANS = 8192
_plans: dict[tuple[Any, ...], Launch] = {}


def allocator(layout: Layout) -> Callable[[], np.ndarray]:
    shape, strides, dtype = layout
    if math.prod(shape) * dtype.itemsize >= memory.POOLED_FROM:
        return functools.partial(memory.empty, shape, dtype, strides)
    if layout == Layout.dense(shape, dtype):
        return functools.partial(np.empty, shape, dtype)
    return lambda: np.ndarray(shape, dtype, None, 0, strides)


class Launch:
    """A kernel planned for arrays of certain layouts. Arrays of any other layout are refused with a ValueError.

    `launch(*operands)` returns fresh outputs; `launch.into(*operands, *outputs)` fills given ones, and is quickest.
    """

    def __init__(self, into: Callable[..., None], outputs: Sequence[Layout], source: str) -> None:
        self.into, self.outputs, self.source = into, tuple(outputs), source
        self.allocators = [allocator(layout) for layout in outputs]

    def __call__(self, *operands: Any) -> list[np.ndarray]:
        outputs = [allocate() for allocate in self.allocators]
        self.into(*operands, *outputs)
        return outputs


@functools.lru_cache(maxsize=4096)
def supports(program: Program) -> bool:
    """Whether kernels can be generated for this program's dtypes."""
    dtypes = {*program.operands, *(node.dtype for node in program.nodes)}
    return all(dtype.name == "bfloat16" or (dtype.kind in "biuf" and dtype.itemsize <= 8) for dtype in dtypes)


def _memory_order(operands: Sequence[Layout], shape: tuple[int, ...]) -> list[int] | None:
    """The order of axes in which all full-size operands are dense, if there is one."""
    full = [layout for layout in operands if (1,) * (len(shape) - len(layout.shape)) + layout.shape == shape]
    if not full:
        return None
    strides = full[0].spread(shape)
    moving = iter(sorted((d for d, n in enumerate(shape) if n > 1), key=lambda d: -strides[d]))
    order = [next(moving) if n > 1 else d for d, n in enumerate(shape)]
    dense = all(x.spread(shape) == Layout.dense(shape, x.dtype, order).spread(shape) for x in full)
    return order if dense else None


def _bind(
    program: Program, plan: schedule.Schedule, inputs: Sequence[Layout], outputs: Sequence[Layout]
) -> tuple[Callable[..., None], str]:
    source = generate.describe(program, plan.pattern)
    kernel = jit.load(program.name, source, functools.partial(generate.build, program, plan.pattern))
    return native.bind(kernel, plan.params, plan.units, plan.work, inputs, outputs), source


def _split(
    program: Program,
    plan: schedule.Schedule,
    inputs: list[Layout],
    outputs: list[Layout],
    shape: tuple[int, ...],
    axes: Sequence[int],
) -> Launch:
    """Reduce pieces of each row on all threads, then finish from their results."""
    once, count = plan.pattern.once, len(inputs)
    full, final = ([i for i, flag in enumerate(once) if flag == wanted] for wanted in (False, True))
    reductions = [node for node in program.nodes if node.op in REDUCTIONS]
    kept = tuple(1 if d - len(shape) in axes else n for d, n in enumerate(shape))

    first = Program(program.name, program.operands, (*(program.outputs[i] for i in full), *reductions))
    written = [outputs[i] for i in full]
    one_piece = [Layout.dense(kept, node.dtype) for node in reductions]
    flags = (False,) * len(full) + (True,) * len(reductions)
    first_plan = schedule.plan(first, [*inputs, *written, *one_piece], shape, axes, flags, plan.parts)
    pieces = [Layout.dense((first_plan.parts, *kept), node.dtype) for node in reductions]
    for column, piece in enumerate(pieces, count + len(full)):
        first_plan.loops[first_plan.pattern.kept].strides[column] = piece.strides[0]
    begin, _ = _bind(first, first_plan, inputs, [*written, *pieces])

    # Only operands that are constant along the row can be read outside a reduction.
    steady = [i for i, x in enumerate(inputs) if not any(x.spread(shape)[axis] for axis in axes)]
    new: dict[Expr, Expr] = {}
    for node in program.nodes:
        if node.op in REDUCTIONS:
            new[node] = Expr(node.op, (operand(reductions.index(node), node.dtype),), node.dtype)
        elif node.op == "operand" and node.value in steady:
            new[node] = operand(len(pieces) + steady.index(node.value), node.dtype)
        elif node.op not in ("operand", "position") and all(arg in new for arg in node.args):
            new[node] = Expr(node.op, tuple(new[arg] for arg in node.args), node.dtype, node.value)
    if any(program.outputs[i] not in new for i in final):
        raise ValueError(f"an output of {program.name} varies along the row, and has no room to")
    read, results = [*pieces, *(inputs[i] for i in steady)], [outputs[i] for i in final]
    second = Program(program.name, tuple(x.dtype for x in read), tuple(new[program.outputs[i]] for i in final))
    cut = [Layout(tuple(map(min, x.shape, kept[len(kept) - len(x.shape) :])), *x[1:]) for x in read[len(pieces) :]]
    layouts = [*pieces, *cut, *results]
    second_plan = schedule.plan(second, layouts, pieces[0].shape, (0,), (True,) * len(final), 1)
    finish, _ = _bind(second, second_plan, read, results)
    allocators = [allocator(piece) for piece in pieces]

    def into(*arrays: Any) -> None:
        partial = [allocate() for allocate in allocators]
        begin(*arrays[:count], *[arrays[count + i] for i in full], *partial)
        finish(*partial, *[arrays[i] for i in steady], *[arrays[count + i] for i in final])

    return Launch(into, outputs, generate.describe(program, plan.pattern))


def _worth_turning(inputs: list[Layout], shape: tuple[int, ...], axes: tuple[int, ...]) -> list[int]:
    """In work on all pairs of short rows, the operands to transpose so that each lane can have a pair to itself."""
    if axes != (-1,) or len(shape) < 3 or shape[-1] > schedule.SHORT_COLUMN or shape[-2] < 16:
        return []
    moving = [i for i, x in enumerate(inputs) if x.spread(shape)[-2] not in (0, x.dtype.itemsize)]
    reused = all(math.prod(inputs[i].shape) * 16 <= math.prod(shape) for i in moving)
    return moving if reused and math.prod(shape[:-1]) >= 1 << 14 else []


def _turned(
    program: Program, inputs: list[Layout], outputs: list[Layout], shape: tuple[int, ...], which: list[int]
) -> Launch:
    """Copy some operands with their last two axes swapped in memory, then launch."""
    layouts, copies = list(inputs), []
    for i in which:
        sizes, _, dtype = inputs[i]
        # Padding keeps the lines of the copy out of one another's cache sets.
        padded = Layout.dense((*sizes[:-2], sizes[-1], sizes[-2] // 32 * 32 + 48), dtype)
        layouts[i] = Layout(sizes, (*padded.strides[:-2], dtype.itemsize, padded.strides[-2]), dtype)
        copy = prepare(Program("copy", (dtype,), (operand(0, dtype),)), [inputs[i]], sizes, (), [layouts[i]])
        copies.append((i, allocator(padded), copy.into))
    launch = prepare(program, layouts, shape, (-1,), outputs)

    def into(*arrays: Any) -> None:
        arguments = list(arrays)
        for i, allocate, fill in copies:
            arguments[i] = allocate()[..., : inputs[i].shape[-2]].mT
            fill(arrays[i], arguments[i])
        launch.into(*arguments)

    return Launch(into, outputs, launch.source)


def _empty(program: Program, shape: tuple[int, ...], axes: tuple[int, ...], outputs: list[Layout]) -> Launch:
    def into(*arrays: Any) -> None:
        count = len(program.operands)
        if any(array.size for array in arrays[count:]):
            values = numpy_target.quietly().run(numpy_target.function(program), shape, axes, *arrays[:count])
            for array, value in zip(arrays[count:], values, strict=True):
                if array.size:
                    array[...] = value

    return Launch(into, outputs, numpy_target.source(program))


def prepare(
    program: Program,
    operands: Sequence[Any],
    shape: tuple[int, ...],
    axes: tuple[int, ...] = (),
    out: Sequence[Any] | None = None,
) -> Launch:
    """Plan and compile `run` for these arguments. Only the `shape`, `strides` and `dtype` of each array are read.

    An entry of `out` with size 1 along the row axes receives one value per row.
    """
    inputs, shape = [Layout.of(x) for x in operands], tuple(shape)
    if not supports(program) or tuple(x.dtype for x in inputs) != tuple(program.operands):
        raise TypeError(f"{program.name} takes {program.operands}, and cannot run on {[x.dtype for x in inputs]}")
    if not all(-len(shape) <= axis < 0 for axis in axes):
        raise ValueError(f"axes {axes} are not negative axes of shape {shape}")
    reduces = any(node.op in REDUCTIONS for node in program.nodes)
    kept = tuple(1 if reduces and d - len(shape) in axes else n for d, n in enumerate(shape))
    order = None if reduces else _memory_order(inputs, shape)
    outputs = []
    for node, per_row, given in zip(
        program.outputs, program.per_row, out or [None] * len(program.outputs), strict=True
    ):
        layout = Layout.dense(kept if per_row else shape, node.dtype, order) if given is None else Layout.of(given)
        if layout.dtype != node.dtype or (1,) * (len(shape) - len(layout.shape)) + layout.shape not in (shape, kept):
            raise ValueError(f"{program.name} cannot store {node.dtype} {shape} in {layout.dtype} {layout.shape}")
        outputs.append(layout)
    if 0 in shape:
        return _empty(program, shape, axes, outputs)
    once = tuple(
        reduces and math.prod(x.shape) == math.prod(kept) and (per_row or kept != shape)
        for x, per_row in zip(outputs, program.per_row, strict=True)
    )
    if all(once) and (which := _worth_turning(inputs, shape, tuple(axes))):
        return _turned(program, inputs, outputs, shape, which)
    plan = schedule.plan(program, [*inputs, *outputs], shape, axes, once)
    if plan.parts > 1:
        return _split(program, plan, inputs, outputs, shape, axes)
    into, source = _bind(program, plan, inputs, outputs)
    return Launch(into, outputs, source)


def planned(
    program: Program,
    operands: Sequence[Any],
    shape: tuple[int, ...],
    axes: tuple[int, ...] = (),
    out: Sequence[Any] | None = None,
) -> Launch:
    """`prepare`, remembered by layout."""
    key: tuple[Any, ...] = (program, shape, axes)
    for x in operands:
        key += (x.shape, x.strides, x.dtype)
    for x in out or ():
        key += (None,) if x is None else (x.shape, x.strides, x.dtype)
    launch = _plans.get(key)
    if launch is None:
        if len(_plans) >= _MOST_PLANS:
            _plans.clear()
        launch = _plans[key] = prepare(program, operands, shape, axes, out)
    return launch


def run(
    program: Program,
    operands: Sequence[Any],
    shape: tuple[int, ...],
    axes: tuple[int, ...] = (),
    out: Sequence[Any] | None = None,
) -> list[np.ndarray]:
    """Evaluate as `numpy_target.run` does, into the arrays of `out` where it has them.

    An output may be the very memory of an operand, but must not overlap one otherwise. Fresh outputs are C-contiguous,
    except that pointwise results follow the order of axes that their full-size operands share.
    """
    launch = planned(program, operands, shape, axes, out)
    if out is None:
        outputs = [allocate() for allocate in launch.allocators]
    else:
        outputs = [allocate() if x is None else x for x, allocate in zip(out, launch.allocators, strict=True)]
    launch.into(*operands, *outputs)
    return outputs
