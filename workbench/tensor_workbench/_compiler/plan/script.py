"""The text of a plan's function. Native kernels that follow one another become one call, a chain."""

from __future__ import annotations

from typing import Any, NamedTuple

from tensor_workbench_kernels.backend import Launch
from tensor_workbench_kernels.cpu import chain
from tensor_workbench_kernels.layout import Ints, Layout, is_dense, spread
from tensor_workbench_kernels.memory import POOLED_FROM
from tensor_workbench_kernels.sizes import sample, surely_equal

from ..._backends import backend
from ..._dispatch.keys import CPU
from ..source import Source
from ..tape import row_major

About = tuple[str, list[str], Launch, int, int]  # A kernel's name, operators, launch, bytes and operations.
# What outlives a chain is allocated before it and freed after it, so a chain of large arrays would raise the peak.
_MOST_BYTES, _MOST_CALLS = 8 << 20, 512


class Memory:
    """A variable of the function, or a temporary array of a chain."""

    def __init__(self, name: str, layout: Layout, holds: int, device: int, is_input: bool = False) -> None:
        self.name, self.layout, self.holds, self.device, self.is_input = name, layout, holds, device, is_input

    @property
    def whole(self) -> Look:
        return Look(self, *self.layout[:2], 0)


class Look(NamedTuple):
    memory: Memory
    shape: Ints
    strides: Ints
    offset: int

    @property
    def layout(self) -> Layout:
        return Layout(self.shape, self.strides, self.memory.layout.dtype)


class Script:
    def __init__(self) -> None:
        self.source = Source()
        self.is_native = True  # Whether no kernel is NumPy's, whose warnings would need silencing.
        self.may_fail = False  # Whether a native kernel checks values.
        # What is not written yet, because it may join a chain.
        self.calls: list[tuple[Any, list[Look], About]] = []
        self.made: list[Memory] = []
        self.freed: list[Memory] = []
        self.bytes = 0

    def text(self, look: Look) -> str:
        """An expression for the array."""
        memory, constant = look.memory, self.source.constant
        shape, strides, dtype = memory.layout
        if surely_equal(look[1:], (shape, strides, 0)):
            return memory.name
        sizes, steps, offset = map(constant, look[1:])
        if memory.device != CPU or not is_dense(shape, strides, dtype.itemsize) or 0 in shape:
            return f"{constant(backend(memory.device).look)}({memory.name}, {sizes}, {steps}, {offset})"
        if surely_equal(look[1:], (shape[::-1], strides[::-1], 0)):
            return f"{memory.name}.T"
        packed = spread(shape, strides, shape) == tuple(dtype.itemsize * step for step in row_major(shape))
        flat = memory.name if packed else f"{memory.name}.ravel('K')"
        return f"ndarray({sizes}, {constant(dtype)}, {flat}, {offset}, {steps})"

    def allocate(self, memory: Memory) -> None:
        self.made.append(memory)
        self.bytes += size if (size := sample(memory.layout.nbytes)) < POOLED_FROM else _MOST_BYTES

    def free(self, memory: Memory) -> None:
        if self.calls or self.made:
            self.freed.append(memory)
        else:
            self.source.lines.append(f"del {memory.name}")

    def call(self, function: Any, looks: list[Look], about: About, result: Memory | None = None) -> None:
        if chain.is_native(function):
            self.calls.append((function, looks, about))
        else:
            self.is_native = False
            self.end_chain()
            self._write_call(function, looks, about, f"{result.name} = " if result else "")

    def copy(self, target: Memory, look: Look) -> None:
        copy = self.source.constant(backend(target.device).copy)
        self.source.lines.append(f"{copy}({target.name}, {self.text(look)})")

    def end_if_long(self) -> None:
        if self.bytes >= _MOST_BYTES or len(self.calls) >= _MOST_CALLS:
            self.end_chain()

    def end_chain(self) -> None:
        lines, calls, freed = self.source.lines, self.calls, set(self.freed)
        local = dict.fromkeys(x for x in self.made if x in freed and len(calls) > 1)
        for memory in self.made:
            if memory not in local:
                lines.append(
                    f"{memory.name} = {self.source.constant(backend(memory.device).allocator(memory.layout))}()"
                )
        if len(calls) > 1:
            given = dict.fromkeys(x.memory for _, looks, _ in calls for x in looks if x.memory not in local)
            numbers = {memory: number for number, memory in enumerate([*given, *local])}
            wired = [(function, [(numbers[x.memory], x.offset) for x in looks]) for function, looks, _ in calls]
            chained = chain.bind(wired, [x.layout for x in given], [x.layout for x in local])
            run = self.source.running(chained, [about for *_, about in calls])
            lines.append(f"{run}({', '.join(x.name for x in given)})")
        elif calls:
            self._write_call(*calls[0])
        lines += [f"del {memory.name}" for memory in self.freed if memory not in local]
        self.calls, self.made, self.freed, self.bytes = [], [], [], 0

    def _write_call(self, function: Any, looks: list[Look], about: About, assignment: str = "") -> None:
        run = self.source.running(function, [about])
        self.source.lines.append(f"{assignment}{run}({', '.join(map(self.text, looks))})")
