"""Runs of large pointwise lines as one kernel each, which rounds nothing anew and stores only what is needed later."""

from __future__ import annotations

import functools
from typing import Any, NamedTuple

from tensor_workbench_kernels import cpu
from tensor_workbench_kernels.backend import Launch
from tensor_workbench_kernels.expr import Expr, Program, operand
from tensor_workbench_kernels.layout import Ints, Layout, with_row_axes
from tensor_workbench_kernels.sizes import rough

from ..._backends import jit
from ..._backends.seam import is_exact
from ..._dispatch.keys import CPU
from ..._primitives.formula import Formula
from ..._primitives.views import View
from .lines import Line, Slot

_FUSED_FROM = 1 << 15  # Elements. Below that, a pass over them costs less than a kernel of its own takes to compile.
_LONGEST = 48


class Fused(NamedTuple):
    """It stands as a line's operator. The line's arguments are the program's operands."""

    members: list[Line]
    program: Program
    shape: Ints
    axes: Ints
    call: Any = None

    def launch(self, line: Line) -> Launch:
        inputs = [Layout.of(x) if type(x) is Slot else None for x in line.args]
        outputs = with_row_axes([*map(Layout.of, line.results)], self.shape, self.axes)
        return cpu.prepare(self.program, inputs, self.shape, self.axes, outputs)


@functools.lru_cache(maxsize=1024)
def _composed(steps: tuple[tuple[Program, Ints], ...], count: int, stored: Ints) -> Program:
    """Values are numbered: `count` operands, then the results of each program, which comes with those that it takes."""
    values: dict[int, Expr] = {}
    made = count
    for program, taken in steps:
        new: dict[Expr, Expr] = {}
        for node in program.nodes:
            if node.op == "operand":
                new[node] = values.setdefault(taken[node.value], operand(taken[node.value], node.dtype))
            else:
                new[node] = Expr(node.op, tuple([new[x] for x in node.args]), node.dtype, node.value)
        for number, kind in zip(taken, program.operands, strict=True):
            values.setdefault(number, operand(number, kind))
        values.update(enumerate([new[node] for node in program.outputs], made))
        made += len(program.outputs)
    kinds = tuple([values[number].dtype for number in range(count)])
    return Program(steps[-1][0].name, kinds, tuple([values[number] for number in stored]))


def _plan(line: Line) -> Any:
    """That of a formula which may join a run."""
    if line.device != CPU or not isinstance(line.op, Formula):
        return None
    plan = line.op.plan_for(line.signature)
    is_large = rough(Layout(plan.shape, (), line.results[0].dtype).size) >= max(_FUSED_FROM, jit.threshold)
    is_alike = not plan.program.reduces or (is_exact(plan.program) and all(plan.program.per_row))
    return plan if is_large and is_alike and cpu.supports(plan.program) else None


def _fuse(run: list[Line], later: set[str]) -> Line:
    results = [x for line in run for x in line.results]
    operands: dict[int, Any] = {}
    arguments = [line.args[: line.op.arity] for line in run]
    keys = [
        [id(x) if type(x) is Slot else -(i * _LONGEST + k) for k, x in enumerate(args)]
        for i, args in enumerate(arguments)
    ]
    for args, own in zip(arguments, keys, strict=True):
        operands.update({key: x for key, x in zip(own, args, strict=True) if type(x) is not Slot or x not in results})
    numbers = {key: i for i, key in enumerate([*operands, *map(id, results)])}
    plans = [line.op.plan_for(line.signature) for line in run]
    steps = tuple([(plan.program, tuple(map(numbers.get, own))) for plan, own in zip(plans, keys, strict=True)])
    stored = [x for x in results if x.name in later]
    program = _composed(steps, len(operands), tuple([numbers[id(x)] for x in stored]))
    return Line(Fused(run, program, plans[-1].shape, plans[-1].axes), CPU, tuple(operands.values()), stored)


def fused(lines: list[Line], wanted: set[str]) -> list[Line]:
    """What does not depend on an open run goes before it, and views of its results after it."""
    order: list[list[Line]] = []
    run: list[Line] = []
    views: list[list[Line]] = []
    for line in lines:
        plan, made = _plan(line), [x for each in run for x in each.results]
        reads = [x for x in line.args if type(x) is Slot and x.root in made]
        if run and isinstance(line.op, View) and reads:
            views.append([line])
            continue
        fits = run and plan and plan.shape == run[0].results[0].shape and len(run) < _LONGEST
        joins = fits and not any(x.owner for x in reads) and (reads or not plan.program.reduces)
        if run and not joins and (reads or plan or not line.results):
            order, run, views = [*order, run, *views], [], []
        (run if plan else (order := [*order, []])[-1]).append(line)
        if plan and plan.program.reduces:
            order, run, views = [*order, run, *views], [], []
    result, later = list[Line](), set(wanted)
    for run in reversed([*order, *[run] * bool(run), *views]):  # noqa: B020
        result.append(_fuse(run, later) if run[1:] else run[0])
        later.update(x.name for x in result[-1].args if type(x) is Slot)
    return result[::-1]
