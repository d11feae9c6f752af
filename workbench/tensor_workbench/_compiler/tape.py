"""What the recorder writes and the planner reads: nodes that make values, and reads of those values.

A value is a block of memory that is never changed. Values are numbered in the order of the nodes' results. Nothing
here holds data, so a tape is also the key under which its plan is cached.
"""

from __future__ import annotations

import functools
from typing import Any, NamedTuple

import numpy as np

from tensor_workbench_kernels import expr as E
from tensor_workbench_kernels.layout import Layout

from .._core.layout import Ints
from .._dispatch.keys import CPU

INPUT, FORMULA, PATCH, STRUCTURED, CALL = "input", "formula", "patch", "structured", "call"


class Ref(NamedTuple):
    """A strided look at a value. Strides and offset count bytes."""

    value: int
    shape: Ints
    strides: Ints
    offset: int


class Node(NamedTuple):
    """One operator.

    A formula's `detail` is its program, and an operand that is None is the tape's next run-time number. A patch is
    its first operand with a region, whose shape is `shape` and whose strides and offset are `detail`, replaced by its
    second. A structured node's `detail` is its primitive. A call's `detail` is a function of the operands, such as
    a check, a scatter into the first, or a user's kernel.
    """

    kind: str
    name: str
    results: tuple[Layout, ...]
    operands: tuple[Any, ...] = ()
    detail: Any = None
    shape: Ints = ()
    axes: Ints = ()
    device: int = CPU  # Where its results are. On CUDA, an operand on the CPU is one number.
    can_fail: bool = False
    line: str = ""  # What the error names, if it is raised later than its line.

    @property
    def in_place(self) -> bool:
        """Whether it makes its result by changing a part of its first operand, or of a copy if that is still needed."""
        return self.kind == PATCH or (self.kind == CALL and self.name == "scatter")


class Tape(NamedTuple):
    nodes: tuple[Node, ...]
    outputs: tuple[Ref, ...]
    stores: tuple[tuple[int, int], ...]  # An input, and the value that its memory must hold afterwards.


@functools.cache
def copy_program(dtype: np.dtype) -> E.Program:
    return E.Program("copy", (dtype,), (E.operand(0, dtype),))


def copy_node(source: Ref, layout: Layout, device: int, name: str = "copy") -> Node:
    return Node(FORMULA, name, (layout,), (source,), copy_program(layout.dtype), layout.shape, (), device)


def refs(node: Node) -> list[Ref]:
    return [x for x in node.operands if type(x) is Ref]


def signature(node: Node, values: Any) -> tuple[Any, ...]:
    """A structured node's arguments, as `prepare` takes them. `values` has an array or a layout for each value."""
    return tuple([Layout(x.shape, x.strides, values[x.value].dtype) if type(x) is Ref else x for x in node.operands])


def whole(value: int, layout: Layout) -> Ref:
    return Ref(value, layout.shape, layout.strides, 0)


@functools.lru_cache(maxsize=16384)
def row_major(space: Ints, axes: Ints | None = None) -> Ints:
    """The steps of a count that runs over `axes` of a space, or over all of them."""
    steps, step = [0] * len(space), 1
    for axis in range(-1, -len(space) - 1, -1):
        if space[axis] > 1 and (axes is None or axis in axes):
            steps[axis], step = step, step * space[axis]
    return tuple(steps)


@functools.lru_cache(maxsize=16384)
def compose(column: Ints, space: Ints, anchor: Ints, target: Ints, strides: Ints, offset: int) -> Any:
    """Carry `column`, a set of strides over `space`, to the space `target`: its strides and offset there, or None.

    A point of the target stands for the point of `space` at which `anchor` gives the address that `strides` and
    `offset` give. This one rule lets fusion see through reshapes, transposes, slices and broadcasts.
    """
    runs: list[list[int]] = []  # The anchor's stride, the size and the column's stride; innermost first.
    for step, size, own in sorted(zip(anchor, space, column, strict=True)):
        if size == 1:
            continue
        if not step:
            return None
        if runs and (step, own) == (runs[-1][0] * runs[-1][1], runs[-1][2] * runs[-1][1]):
            runs[-1][1] *= size
        else:
            runs.append([step, size, own])
    carried = []
    for address, times in ((offset, 1), *zip(strides, [size - 1 for size in target], strict=True)):
        total, address = 0, address if times else 0
        for run in reversed(runs):
            count, address = divmod(address, run[0])
            run[1] -= count * times
            total += count * run[2]
        if address:
            return None
        carried.append(total)
    return (tuple(carried[1:]), carried[0]) if all(room > 0 for _, room, _ in runs) else None
