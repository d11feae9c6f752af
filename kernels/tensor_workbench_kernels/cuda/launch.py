"""Run a program on arrays. Each layout is planned once: as one launch, or as a few that share out long rows."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from .. import expr as E
from .. import rewrite
from ..complex_parts import lower
from ..layout import Ints, dense_strides, is_half, row_shape
from ..lazy import cached_property
from ..numpy_target import quietly
from .array import Array, empty
from .schedule import VECTOR_BYTES, Index, Launch, Layout, choose, kinds_of


class Split:
    """`rewrite.split_rows`, with several teams on each row."""

    def __init__(self, program: E.Program, layouts: Sequence[Layout], shape: Ints, axes: Ints, parts: int) -> None:
        once = tuple(not self.moves(x, axes) for x in layouts[len(program.operands) :])
        (stages, scratch), row = rewrite.split_rows(program, once), row_shape(shape, axes)
        self.scratch = [((*row, parts) if for_each_part else row, dtype) for dtype, for_each_part in scratch.values()]
        self.layouts = [*layouts, *((size, dense_strides(size, kind.itemsize), 0) for size, kind in self.scratch)]
        self.stages: list[tuple[Launch | Split, list[int]]] = []
        for stage, taken, over_parts in stages:
            space, along = ((*row, parts), (-1,)) if over_parts else (shape, axes)
            how = stage, tuple(self.seen(k, space) for k in taken), space, along
            self.stages.append((plan(*how) if self.stages else choose(*how, parts=parts)[0](), taken))

    @staticmethod
    def moves(layout: Layout, axes: Ints) -> bool:
        return any(layout and -axis <= len(layout[0]) and layout[0][axis] > 1 and layout[1][axis] for axis in axes)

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
        out = [empty(row_shape(shape, axes) if per_row else shape, node.dtype) for node, per_row in results]
    for x in out:
        values += x.parts()
    if any(x.size for x in out):
        plan(lower(program), _layouts(values), shape, axes, index, store)(*values)
    return out


class Prepared:
    """A program, compiled for arrays of certain layouts. An input that is None is passed by value."""

    def __init__(
        self, program: E.Program, inputs: Sequence[Any], shape: Ints, axes: Ints, outputs: Sequence[Any]
    ) -> None:
        self.program, self.shape, self.axes = program, shape, axes
        self.layouts = tuple(x and (x.shape, x.strides, 0) for x in (*inputs, *outputs))
        self.is_plain = 0 not in shape and all(node.dtype.kind != "c" for node in program.nodes)
        kinds = [(k, program.operands[k]) for k, x in enumerate(inputs) if x is None]
        # Each number's place and dtype, and the type that needs no converting.
        self.numbers = [(k, kind, None if is_half(kind) or kind.kind == "b" else kind.type) for k, kind in kinds]

    @cached_property
    def planned(self) -> Launch | Split:
        kinds, layouts = kinds_of(self.program), list[Layout]()
        for x, kind in zip(self.layouts, kinds, strict=True):  # A complex array is two real ones.
            layouts += [x, x and (*x[:2], kind.itemsize // 2)] if kind.kind == "c" else [x]
        return plan(lower(self.program), tuple(layouts), self.shape, self.axes, None, "store")

    def into(self, *given: Any) -> None:
        """Takes the operands, then the outputs."""
        if _layouts(given) != self.layouts or not self.is_plain:  # A slice may start at any alignment.
            count = len(self.program.operands)
            run(self.program, given[:count], self.shape, self.axes, given[count:])
            return
        values = list(given)
        for k, kind, ready in self.numbers:
            if type(values[k]) is not ready:
                (values[k],) = _by_value(values[k], kind)
        self.planned(*values)
