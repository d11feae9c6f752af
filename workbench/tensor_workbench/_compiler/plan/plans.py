"""A tape's plan, and the cache of them that all compiled functions share."""

from __future__ import annotations

import functools
from collections import OrderedDict
from collections.abc import Callable, Sequence
from types import MethodType
from typing import Any

from tensor_workbench_kernels.lazy import cached_property
from tensor_workbench_kernels.locks import process_lock
from tensor_workbench_kernels.numpy_target import quietly

from ..._base import events, kinds
from ..cache.generic import Shared
from ..history import Progress
from ..source import Source, listed
from ..tape import Tape
from .writer import Kernel, Writer

_MOST_PLANS, _MOST_NODES = 1024, 500_000


class Plan(Shared):
    """Calling it with the tape's inputs and numbers gives its outputs. An error has the failing node as its `node`."""

    def __init__(self, tape: Tape, progress: Callable[[int, int], None] = lambda done, total: None) -> None:
        writer = Writer(tape, progress)
        self.kernels, self._outputs = writer.kernels, len(tape.outputs)
        self._run: Any = writer.source.function(writer.parameters)

    def __call__(self, *operands: Any) -> Any:
        return quietly().run(self._observed(self._run) if events.recorders else self._run, *operands)

    def call_from(self, source: Source, operands: Sequence[str]) -> None:
        """Add a line that leaves the outputs in `o0`, `o1` and so on."""
        run, outputs = source.constant(self._run), listed(f"o{i}" for i in range(self._outputs))
        chosen = f"{source.constant(self._observed)}({run}) if recorders else {run}"
        source.lines.append(f"{outputs} = quietly().run({', '.join([chosen, *operands])})")

    def _observed(self, run: Any) -> Callable[..., Any]:
        """`run` with an event for each kernel."""
        constants = list(run.__self__)
        for kernel in self.kernels:
            if kernel.engine:
                constants[kernel.place] = functools.partial(_observe, kernel, run.__self__[kernel.place])
        return MethodType(run.__func__, tuple(constants))

    @cached_property
    def summary(self) -> list[kinds.FusedKernel]:
        return [{"name": k.name, "operators": k.operators, "source": k.source} for k in self.kernels]


def _observe(kernel: Kernel, run: Callable[..., Any], *args: Any) -> Any:
    name, operators, source, moved, flops, _, engine = kernel
    moved = sum(x.nbytes for x in args) if moved is None else moved
    data: kinds.Kernel = {"engine": engine, "source": source, "operators": operators, "bytes": moved, "flops": flops}
    return events.within(kinds.KERNEL, name, data, None, run, *args)


_plans: OrderedDict[Tape, Plan] = OrderedDict()  # The least recently used first.
_lock = process_lock()
_nodes = 0


def plan_for(tape: Tape, name: str, shared: bool = True) -> Plan:
    global _nodes
    with _lock:
        if shared and (plan := _plans.pop(tape, None)) is not None:
            _plans[tape] = plan
            return plan
    progress = Progress(name)
    try:
        plan = Plan(tape, progress)
    finally:
        progress.close()
    with _lock:
        _nodes += len(tape.nodes) * (shared and _plans.setdefault(tape, plan) is plan)
        while len(_plans) > _MOST_PLANS or _nodes > _MOST_NODES:
            _nodes -= len(_plans.popitem(last=False)[0].nodes)
    return plan
