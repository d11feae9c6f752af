"""The `batch` events of vmap and dims."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable
from typing import Any, Unpack

from .._autograd.function import tensors_in
from .._base import events, kinds
from .._core.tensor import Tensor
from .._dispatch.keys import STALE_VIEW


def _batched_value(name: str, x: Tensor) -> kinds.BatchedValue:
    shape = x._data.shape
    axes: list[Any] = []
    while x._wrapped is not None and not x._keys & STALE_VIEW:
        level, x, dims = x._wrapped
        axes[:0] = [dim._axis() for dim in dims] if level is None else [level.axis()] if level.name == "vmap" else []
    return {"name": name, "shape": list(shape), "physical": list(x._data.shape), "axes": axes + [None] * len(shape)}


def _copied_bytes(recorder: events.Recorder, span: events.Span) -> int:
    """What the rule copied to line its operands up. A copy's kernel counts its bytes read and written."""
    inside = list(itertools.takewhile(lambda later: later.number > span.number, reversed(recorder.spans)))
    return sum(s.expanded().get("bytes", 0) // 2 for s in inside if s.kind == "kernel" and s.name == "compact")


def reported(
    name: str, rule: str, inputs: Iterable[tuple[str, Any]], run: Callable[[], Any], /, **details: Unpack[kinds.Batch]
) -> Any:
    """Call `run` inside a `batch` event."""
    values = [_batched_value(n, x) for n, value in inputs for x in tensors_in(value)]
    data: kinds.Batch = {"rule": rule, "inputs": values, **details}
    with events.span(kinds.BATCH, name, data) as span:
        result = run()
    data["outputs"] = [_batched_value("out", y) for y in tensors_in(result)]
    recorder = events.current()
    if span and recorder and name != "prim.compact" and (copied := _copied_bytes(recorder, span)):
        data["copied_bytes"] = copied
    return result
