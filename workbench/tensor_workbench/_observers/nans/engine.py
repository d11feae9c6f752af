"""`wb.find_nans`: shows the engine's values to the hunt."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from ..._base.errors import ArgumentError
from ..._base.events import Recorder, Span, Watcher
from ..._core.tensor import Tensor
from ..._dispatch.keys import CUDA, WRAPPERS
from ..._dispatch.operator import operators
from ..._primitives.memory import read
from ..._primitives.views import View
from ..._traces.trace import Trace
from .hunt import Hunt, Step, Value

_WRITES = {"prim.store": 0, "prim.store_results": 1}  # Which argument they write to.


def _key(tensor: Tensor) -> int:
    base = getattr(tensor._data, "base", None)
    return id(tensor._data if base is None else base)


def _values(name: str, given: Any) -> Iterator[Value]:
    if isinstance(given, Tensor):
        if given.dtype.is_floating_point or given.dtype.is_complex:
            array = read(given.detach()) if given._keys & CUDA else given._data
            if isinstance(array, np.ndarray):
                yield Value(name, array, _key(given))
    elif isinstance(given, float | int) and not isinstance(given, bool):
        yield Value(name, np.array(given, np.float64))
    elif isinstance(given, tuple | list):
        for i, item in enumerate(given):
            if isinstance(item, Tensor):
                yield from _values(f"{name}[{i}]", item)


def _as_called(span: Span) -> tuple[str, Span | None]:
    """The name of the outermost operator that `span` is part of, and the backward node that runs it, if any."""
    name, above = span.name, span.parent
    while above is not None and above.kind in ("op", "batch", "kernel"):
        name, above = above.name if above.kind == "op" else name, above.parent
    return name.removeprefix("prim.").removeprefix(
        "nn."
    ), above if above is not None and above.kind == "backward" else None


def _step(span: Span, primitive: str) -> Step:
    name, node = _as_called(span)
    if node is not None:
        forward = node.expanded().get("forward")
        name = _as_called(forward)[0] if isinstance(forward, Span) else node.name.removesuffix("Backward").lower()
    return Step(primitive if name.startswith("store") else name, primitive, span.site, node is not None, span)


class NanObserver(Watcher):
    def __init__(self, hunt: Hunt) -> None:
        self.hunt = hunt
        self.busy = False

    def torch_operator(self, span: Span, func: Any, args: tuple[Any, ...], kwargs: Any, result: Any) -> None:
        from ..pytorch import nans

        node = span.parent if span.parent and span.parent.kind == "backward" else None
        nans.check_operator(self.hunt, span, node, func, args, result)

    def torch_compiled(self, span: Span, arguments: Any, result: Any) -> None:
        from ..pytorch import nans

        nans.check_compiled(self.hunt, span, arguments, result)

    def operator(self, span: Span, op: Any, args: tuple[Any, ...], result: Any) -> None:
        # A transform's wrapped call comes again with plain tensors, and a composite is the sum of its primitives.
        name = span.name
        if self.busy or not (name.startswith("prim.") or "::" in name) or name not in operators:
            return
        if any(isinstance(arg, Tensor) and arg._keys & WRAPPERS for arg in (*args, result)):
            return
        if isinstance(operators[name], View):
            return self.hunt.alias(_key(args[0]), _key(result))
        self.busy = True
        try:
            self.observe(span, args, result)
        finally:
            self.busy = False

    def observe(self, span: Span, args: tuple[Any, ...], result: Any) -> None:
        operator, primitive = operators[span.name], span.name.removeprefix("prim.")
        named = list(operator.schema.named(args, {}))
        if span.name in _WRITES:
            result = named.pop(_WRITES[span.name])[1]
            primitive = getattr(args[0], "name", primitive).removeprefix("prim.")
        outputs = [value for value in _values("out", result) if value.key is not None]
        if "::" in span.name:  # If a user's kernel calls operators, they have been seen.
            outputs = [value for value in outputs if value.key not in self.hunt.carriers]
        if outputs:
            inputs = [value for name, arg in named if name != "axis" for value in _values(name, arg)]
            self.hunt.observe(_step(span, primitive), inputs, outputs)


@contextmanager
def find_nans(*, limit: int = 20_000) -> Iterator[Trace]:
    """Find where a NaN or an infinity was born in the block, forward or backward: `with wb.find_nans() as t: ...`.

    Every result is checked, however long the block runs; the trace keeps the last `limit` events besides the findings.
    Compiled functions run operator by operator meanwhile, so that each value can be seen.
    """
    if not isinstance(limit, int) or limit < 100:
        raise ArgumentError(f"find_nans(): limit must be an int of at least 100, not {limit!r}")
    hunt, recorder = Hunt(), Recorder(limit, ring=True)
    recorder.watch(NanObserver(hunt))
    recorder.needs_values = True
    with Trace(view="nans").record(recorder) as trace:
        try:
            yield trace
        finally:
            trace.meta.setdefault("warnings", []).extend(hunt.report(recorder))
            recorder.unwatch()
