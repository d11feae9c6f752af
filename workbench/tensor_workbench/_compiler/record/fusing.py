"""A tracer that puts primitives on a tape, so that its routine runs fused kernels."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from tensor_workbench_kernels.layout import Layout

from ..._core.tensor import Tensor
from ..._dispatch import keys as K
from ..._ops.random import may_be_counter
from ..cache.signatures import Form, Unplannable
from ..plan.orders import with_unseen
from ..plan.plans import Plan, plan_for
from ..routine.graph import Graph
from ..routine.tracing import Tracer
from ..source import Source
from ..tape import Tape
from .segment import Lazy, Segment

T = TypeVar("T")


def fused(trace: Callable[[Tracer], T]) -> tuple[Tracer, T]:
    return (tracer := Fusing("the backward pass")), trace(tracer)


compiled_graph = functools.partial(Graph, choose=fused, is_compiled=True)


class Fusing:
    is_real = False

    def __init__(self, name: str, reports: bool = True) -> None:
        self.name, self._reports, self.segment = name, reports, Segment(None)
        self.arrays: dict[int, str] = {}  # By the value of each stand-in.
        self.plan: Plan | None = None

    def input(self, form: Form, array: str) -> Lazy:
        shape, strides, dtype, keys = form
        buffer = self.segment.admit(Layout(shape, strides, dtype._numpy), keys & K.BACKENDS)
        self.arrays[buffer.value] = array
        return Lazy(buffer, shape, strides)

    def take(self, op: Any, handler: Callable[..., Any], args: tuple[Any, ...]) -> Any:
        return handler(self.segment, op, *args)

    def write(self, source: Source, kept: list[Tensor], unseen: dict[int, Any]) -> Callable[[Tensor], str]:
        tape, waiting = self.segment.finish(kept)
        captured = {buffer.input: buffer for buffer in self.segment.inputs.values() if buffer.array is not None}
        aliased = any(tensor._data.buffer.input in captured for tensor, _ in waiting)
        if (
            aliased
            or len(waiting) < len(kept)
            or not all(may_be_counter(b.array) for b in captured.values() if b.value != b.input)
        ):
            raise Unplannable("an operator hands out, or writes to, an array of its own")
        arrays = [self.arrays.get(b.input) or source.constant(b.array) for b in self.segment.inputs.values()]  # type: ignore[arg-type]
        numbers = {id(tensor): number for tensor, number in waiting}
        self.call(source, with_unseen(tape, numbers, unseen), [*arrays, *map(source.constant, self.segment.numbers)])
        return lambda tensor: f"o{numbers[id(tensor)]}"

    def call(self, source: Source, tape: Tape, operands: Sequence[str]) -> None:
        """Add the lines that leave the tape's outputs in `o0`, `o1` and so on."""
        self.plan = plan_for(tape, self.name, exact=not self._reports)
        self.plan.call_from(source, operands, self._reports)
