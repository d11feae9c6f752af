"""A tape's plan, and the cache of them that all compiled functions share."""

from __future__ import annotations

import gc
from collections import OrderedDict
from collections.abc import Callable, Sequence
from typing import Any

from tensor_workbench_kernels import sizes
from tensor_workbench_kernels.lazy import cached_property
from tensor_workbench_kernels.locks import process_lock
from tensor_workbench_kernels.numpy_target import quietly

from ..._base import events, kinds
from ..cache.generic import Shared
from ..history import Progress
from ..source import Source, listed, observed
from ..tape import INPUT, Tape
from .interpreter import interpret
from .writer import Unexplained, Writer

_MOST_PLANS, _MOST_NODES = 1024, 500_000
_SLACK, _LONG = 3, 500


class Plan(Shared):
    """Calling it with the tape's inputs and numbers gives its outputs. An error has the failing node as its `node`."""

    def __init__(self, tape: Tape, progress: Callable[[int, int], None] = lambda done, total: None) -> None:
        writer, self._tape = Writer(tape, progress), tape
        self.kernels, self._outputs = writer.source.kernels, len(tape.outputs)
        self.fused, self.spared = writer.fused, writer.spared  # The launches, and the passes' elements, that it saves.
        self._is_native = writer.script.is_native
        self._run: Any = writer.source.function(writer.parameters)

    def __call__(self, *operands: Any) -> Any:
        try:
            return quietly().run(observed(self._run) if events.recorders else self._run, *operands)
        except Unexplained as error:
            refusal, count = error, sum(node.kind == INPUT for node in self._tape.nodes)
        interpret(self._tape, operands[:count], operands[count:])
        raise refusal

    def call_from(self, source: Source, operands: Sequence[str], reports: bool = True) -> None:
        """Add a line that leaves the outputs in `o0`, `o1` and so on. If it `reports`, each kernel has a span."""
        run, outputs = source.constant(self._run), listed(f"o{i}" for i in range(self._outputs))
        chosen = f"{source.constant(observed)}({run}) if recorders else {run}" if reports else run
        source.kernels += () if reports else self.kernels
        opening = f"({chosen})(" if self._is_native else f"quietly().run({chosen}, "
        source.lines.append(f"{outputs} = {opening}{', '.join(operands)})")

    @cached_property
    def summary(self) -> list[kinds.FusedKernel]:
        return [{"name": k.name, "operators": k.operators, "source": k.launch.source} for k in self.kernels]


_plans: OrderedDict[Tape, Plan] = OrderedDict()  # The least recently used first.
_lock = process_lock()
_nodes = 0


def plan_for(tape: Tape, name: str, exact: bool = False) -> Plan:
    """If `exact`, a plan over unknown sizes makes the very choices that one for each size would."""
    global _nodes
    shared = not (unknowns := sizes.deriving and sizes.unknowns_in(tape))
    if unknowns and not exact:
        unknowns[0].derivation.slack = _SLACK
    with _lock:
        if shared and (plan := _plans.pop(tape, None)) is not None:
            _plans[tape] = plan
            return plan
    progress = Progress(name)
    # A long tape makes so many objects, none of them garbage, that the collector would walk the whole process for them.
    pauses = len(tape.nodes) > _LONG and gc.isenabled()
    try:
        if pauses:
            gc.disable()
        plan = Plan(tape, progress)
    finally:
        if pauses:
            gc.enable()
        progress.close()
    with _lock:
        _nodes += len(tape.nodes) * (shared and _plans.setdefault(tape, plan) is plan)
        while len(_plans) > _MOST_PLANS or _nodes > _MOST_NODES:
            _nodes -= len(_plans.popitem(last=False)[0].nodes)
    return plan
