"""The operators that a followed call has noted since its last flush, and the two ways to run them."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from tensor_workbench_kernels.sizes import Derivation

from ..._core.tensor import Tensor, become, fresh, link_view
from ..._dispatch import keys as K
from ..._dispatch import local
from ..cache.signatures import Unplannable, argument, call
from ..plan.plans import Plan
from ..record.fusing import Fusing, compiled_graph
from ..routine.results import Routine, refuse_hard_writes
from ..routine.tracing import Input, stand_in, trace
from ..source import Source, listed
from .steps import Pending

LONGEST = 4096  # Of `calls`. A loop that is longer than this repeats its segments.
# What a call's result is known by: its place in `calls`. Strings, since the numbers of a signature may be sizes.
NAMES = [f"v{place}" for place in range(LONGEST + 1)]
_INPUTS = [f"x{number}" for number in range(2 * LONGEST)]
# In microseconds, as measured on one machine: what putting operators off saves, and what it costs. Only their ratios
# matter. Counting instead of timing keeps a run's roundings the same each time.
_ELEMENT, _LAUNCH, _NODE = 0.0001, 0.35, 3.0
_STEP, _INPUT, FLUSH, UNPLANNED_STEP, NEW_SIZES = 0.8, 0.5, 5.0, 6.0, 4.0
_REFUSED = (object,), "", None


class Segment:
    """`calls` has each step's `call`, and after it the name of each of its tensors, with perhaps None in between."""

    __slots__ = ("calls", "failure", "follower", "holders", "inputs", "writes")

    def __init__(self, follower: Any) -> None:
        self.follower = follower
        self.calls: list[Any] = []
        self.inputs: dict[int, tuple[Any, str, Tensor]] = {}  # By its id, each real tensor after its form and name.
        self.holders: list[weakref.ref[Tensor]] = []
        self.writes = False
        self.failure = ""

    def admit(self, tensor: Tensor) -> tuple[Any, str, Any]:
        """The form and the name of a tensor. One whose operators cannot wait gets a form that no step has."""
        data, inputs = tensor._data, self.inputs
        if type(data) is Pending:
            return (data.result[0], data.name, None) if data.segment is self else _REFUSED
        if (key := id(tensor)) in inputs:
            return inputs[key]
        if (storage := tensor._storage) is not None and storage.outsiders and storage.is_exposed():
            return _REFUSED
        found = inputs[key] = (data.shape, data.strides, tensor.dtype, tensor._keys), _INPUTS[len(inputs)], tensor
        return found

    def form(self, tensor: Tensor) -> Any:
        return self.admit(tensor)[0]


def _parsed(calls: Sequence[Any]) -> Iterator[tuple[str, Any, list[str]]]:
    starts = [place for place, item in enumerate(calls) if type(item) is tuple]
    for start, end in zip(starts, [*starts[1:], len(calls)], strict=True):
        yield NAMES[start], calls[start], [name for name in calls[start + 1 : end] if name]


def rerun(calls: Sequence[Any], values: dict[str, Tensor], keys: int, made: Callable[[str, Tensor], Tensor]) -> None:
    """Make the calls, with these keys included. `made` is told of each result, and gives what to use for it."""
    parsed = list(_parsed(calls))
    last = {name: step for step, _, names in parsed for name in names}
    for step, (op, token, *items), names in parsed:
        given, state = iter([values[name] for name in names]), local.state_of(token)
        args = [argument(item, "", lambda *_: next(given)) for item in items]  # noqa: B023
        result = local.run(state.but(included=state.included | keys) if keys else state, call, op, op.call, *args)
        several = isinstance(result, tuple | list)
        for name, value in [(f"{step}.{i}", x) for i, x in enumerate(result)] if several else [(step, result)]:
            value = value if value is None else made(name, value)
            if name in last and value is not None:
                values[name] = value
        for name in names:
            if last[name] == step:
                values.pop(name, None)


def run_unplanned(segment: Segment, holders: list[Tensor]) -> None:
    """Operator by operator, as if none had waited."""
    waiting = {tensor._data.name: tensor for tensor in holders if type(tensor._data) is Pending}

    def made(name: str, result: Tensor) -> Tensor:
        if (holder := waiting.get(name)) is None:
            return result
        grad, holder._keys = holder._grad, holder._keys & ~K.FOLLOW
        become(holder, result)._grad = grad
        vars(holder).update(vars(result))
        if result._view:
            link_view(holder, *result._view)
        return holder

    rerun(segment.calls, {name: tensor for _, name, tensor in segment.inputs.values()}, 0, made)


class Planned(NamedTuple):
    run: Callable[..., Any]  # Of the segment's inputs and its live holders.
    plan: Plan
    gain: float  # Over running its operators at once.


def planned(name: str, signature: Any, derivation: Derivation | None) -> Planned:
    calls, forms, live = signature
    tracer, source = Fusing(name), Source()
    results: dict[str, Any] = dict.fromkeys(live)
    inputs = [Input.of(x, stand_in(tracer, form, f"{x}._data")) for x, form in zip(_INPUTS, forms, strict=False)]
    tracked = []

    def made(name: str, result: Tensor) -> Tensor:
        tracked.append(result._edge is not None)
        if name in results:
            results[name] = result
        return result

    def run() -> None:
        rerun(calls, {each.text: each.tensor for each in inputs}, K.RECORD, made)
        for tensor in results.values():
            fresh(tensor)

    trace(tracer, local.State(), run)
    if any(each.tensor._edge is not each.edge for each in inputs):
        raise Unplannable("an input is given a new history")
    source.lines += [f"{listed(f'(_, _, {each.text})' for each in inputs)} = inputs"] * bool(inputs)
    source.lines += [f"{listed(f'h{i}' for i in range(len(live)))} = holders"] * bool(live)
    refuse_hard_writes(source, inputs)
    # A draw brings its generator's counter along, so the plan would not know that it is an input too.
    for brought in (buffer.array for buffer in tracer.segment.inputs.values() if buffer.array is not None):
        alike = [each.text for each in inputs if each.tensor._data.shape == brought.shape]
        source.lines += [f"if {name}._data is {source.constant(brought)}: return MISS" for name in alike]
    holders = {id(tensor): f"h{i}" for i, tensor in enumerate(results.values())}
    if len(holders) < len(live):
        raise Unplannable("two results are one tensor")
    Routine(source, inputs, list(results.values()), holders).run(tracer, compiled_graph, derivation)
    plan: Any = tracer.plan
    gain = plan.spared * _ELEMENT + plan.fused * _LAUNCH + sum(tracked) * _NODE
    return Planned(
        source.function(["inputs", "holders"]), plan, gain - _STEP * len(tracked) - _INPUT * len(inputs) - FLUSH
    )
