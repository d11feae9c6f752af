"""Run a program on arrays. Each layout is planned once: as one launch, or as a few that share out long rows."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from .. import expr as E
from ..numpy_target import quietly
from ..reference import is_half
from .array import Array, Ints, dense_strides, empty
from .functions import identity
from .lower import lower
from .schedule import VECTOR_BYTES, Index, Launch, Layout, choose


def _row_shape(shape: Ints, axes: Ints) -> Ints:
    return tuple([1 if axis in axes else size for axis, size in enumerate(shape, -len(shape))])


def _partials(node: E.Expr) -> list[E.Expr]:
    """What each part of a row must report for this reduction."""
    return [E.call(node.op.replace("arg", "a"), *node.args), node] if node.op.startswith("arg") else [node]


def _total(op: str, values: E.Expr, places: E.Expr | None = None) -> E.Expr:
    if places is None:
        return E.call(op, values)
    best = E.call("eq", values, E.call(op.replace("arg", "a"), values)) | E.call("ne", values, values)
    return E.call("amin", E.where(best, places, identity("amin", E.INT64)))


class Split:
    """Few and long rows. Several teams each reduce a part of a row, and later kernels finish from their results.

    A stage is a plan and which values it takes: the operands, the outputs, then the scratch arrays.
    """

    def __init__(self, program: E.Program, layouts: Sequence[Layout], shape: Ints, axes: Ints, parts: int) -> None:
        self.program, self.layouts, count = program, list(layouts), len(program.operands)
        self.scratch: list[tuple[Ints, np.dtype]] = []
        self.stages: list[tuple[Launch | Split, list[int]]] = []
        depth: dict[E.Expr, int] = {}
        for node in program.nodes:
            depth[node] = max([depth[x] for x in node.args], default=0) + (node.op in E.REDUCTIONS)
        first = [node for node in program.nodes if node.op in E.REDUCTIONS and depth[node] == 1]
        outputs, row = dict(enumerate(program.outputs, count)), _row_shape(shape, axes)
        whole = {k: node for k, node in outputs.items() if self.moves(layouts[k], axes)}
        deep = max(depth.values()) > 1
        # An output may take an operand's memory, so it is written by the last kernel that reads the row.
        again = deep or any(depth[node] for node in whole.values())

        reports = {node: {self.add((*row, parts), x.dtype): x for x in _partials(node)} for node in first}
        stored = {k: x for report in reports.values() for k, x in report.items()} | ({} if again else whole)
        self.stage(stored, {}, shape, axes, parts)
        totals = {n: _total(n.op, *[E.operand(k, x.dtype) for k, x in reports[n].items()]) for n in first}
        if again:
            kept = {self.add(row, node.dtype): node for node in first}
            self.stage(kept, totals, (*row, parts), (-1,))
            self.stage(outputs if deep else whole, {n: E.operand(k, n.dtype) for k, n in kept.items()}, shape, axes)
        if not deep and (per_row := {k: node for k, node in outputs.items() if k not in whole}):
            self.stage(per_row, totals, (*row, parts), (-1,))

    @staticmethod
    def moves(layout: Layout, axes: Ints) -> bool:
        return any(layout and -axis <= len(layout[0]) and layout[0][axis] > 1 and layout[1][axis] for axis in axes)

    def add(self, shape: Ints, dtype: np.dtype) -> int:
        self.scratch.append((shape, dtype))
        self.layouts.append((shape, dense_strides(shape, dtype.itemsize), 0))
        return len(self.layouts) - 1

    def stage(
        self, stored: dict[int, E.Expr], known: dict[E.Expr, E.Expr], shape: Ints, axes: Ints, parts: int = 1
    ) -> None:
        """Store these nodes in the values of these numbers, with `known` in place of some reductions."""
        new = dict(known)
        for node in E.walk(tuple(stored.values())):
            new.setdefault(node, E.Expr(node.op, tuple(new[x] for x in node.args), node.dtype, node.value))
        read: dict[int, E.Expr] = {}
        renumbered: dict[E.Expr, E.Expr] = {}
        for node in E.walk(tuple(new[x] for x in stored.values())):
            if node.op == "operand":
                renumbered[node] = read.setdefault(node.value, E.operand(len(read), node.dtype))
            else:
                renumbered[node] = E.Expr(node.op, tuple(renumbered[x] for x in node.args), node.dtype, node.value)
        kinds, results = tuple(x.dtype for x in read.values()), tuple(renumbered[new[x]] for x in stored.values())
        program, taken = E.Program(self.program.name, kinds, results), [*read, *stored]
        layouts = tuple(self.seen(k, shape) for k in taken)
        made = (
            choose(program, layouts, shape, axes, parts=parts)[0]()
            if parts > 1
            else plan(program, layouts, shape, axes)
        )
        self.stages.append((made, taken))

    def seen(self, k: int, shape: Ints) -> Layout:
        """A value's layout, with or without a last axis for the parts, as the stage's shape has."""
        layout, with_parts = self.layouts[k], len(self.scratch[0][0])
        if layout is None:
            return None
        sizes, strides, misalignment = layout
        if len(sizes) == with_parts:
            return layout if len(shape) == with_parts else (sizes[:-1], strides[:-1], misalignment)
        if len(shape) < with_parts:
            return layout
        return (*(n if step else 1 for n, step in zip(sizes, strides, strict=True)), 1), (*strides, 0), misalignment

    @property
    def text(self) -> str:
        return "\n".join(stage.text for stage, _ in self.stages)

    def __call__(self, *given: Any) -> None:
        values = [*given, *[empty(*scratch) for scratch in self.scratch]]
        for stage, taken in self.stages:
            stage(*[values[k] for k in taken])


@functools.lru_cache(maxsize=8192)
def plan(program: E.Program, layouts: tuple[Layout, ...], shape: Ints, axes: Ints, *how: Any) -> Launch | Split:
    make, parts = choose(program, layouts, shape, axes, *how)
    return Split(program, layouts, shape, axes, parts) if parts > 1 else make()


def _by_value(value: Any, dtype: np.dtype) -> list[Any]:
    # Nothing is read from an empty array, so any number can stand for it.
    value = 0 if type(value) is Array else value.flat[0] if isinstance(value, np.ndarray) else value
    if type(value) is not dtype.type:
        value = quietly().run(dtype.type, value)
    if dtype.kind == "c":
        return [value.real, value.imag]
    return [value.view(np.uint16) if is_half(dtype) else np.uint8(value) if dtype.kind == "b" else value]


def _layouts(values: Sequence[Any]) -> tuple[Layout, ...]:
    return tuple([(x.shape, x.strides, x.address % VECTOR_BYTES) if type(x) is Array else None for x in values])


def run(
    program: E.Program,
    operands: Sequence[Any],
    shape: Ints,
    axes: Ints = (),
    out: Sequence[Array] | None = None,
    index: Index | None = None,
    store: str = "store",
) -> Sequence[Array]:
    """As `numpy_target.run`, into `out` if it is given. An operand that is not on the device is one number."""
    values: list[Any] = []
    for x, kind in zip(operands, program.operands, strict=True):
        values += x.parts() if type(x) is Array and x.size else _by_value(x, kind)
    if out is None:
        results = zip(program.outputs, program.per_row, strict=True)
        out = [empty(_row_shape(shape, axes) if per_row else shape, node.dtype) for node, per_row in results]
    for x in out:
        values += x.parts()
    if any(x.size for x in out):
        plan(lower(program), _layouts(values), shape, axes, index, store)(*values)
    return out


class Prepared:
    """A program of real numbers, compiled for arrays of certain layouts. An input that is None is passed by value."""

    def __init__(
        self, program: E.Program, inputs: Sequence[Any], shape: Ints, axes: Ints, outputs: Sequence[Any]
    ) -> None:
        self.program, self.shape, self.axes = program, shape, axes
        self.layouts = tuple(x and (x.shape, x.strides, 0) for x in (*inputs, *outputs))
        self.planned = plan(lower(program), self.layouts, shape, axes, None, "store")
        self.source = self.planned.text
        kinds = [(k, program.operands[k]) for k, x in enumerate(inputs) if x is None]
        # Each number's place and dtype, and the type that needs no converting.
        self.numbers = [(k, kind, None if is_half(kind) or kind.kind == "b" else kind.type) for k, kind in kinds]

    def into(self, *given: Any) -> None:
        """Takes the operands, then the outputs."""
        if _layouts(given) != self.layouts:  # A slice may start at any alignment.
            count = len(self.program.operands)
            run(self.program, given[:count], self.shape, self.axes, given[count:])
            return
        values = list(given)
        for k, kind, ready in self.numbers:
            if type(values[k]) is not ready:
                (values[k],) = _by_value(values[k], kind)
        self.planned(*values)
