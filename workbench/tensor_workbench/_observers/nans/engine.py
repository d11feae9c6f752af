"""`wb.find_nans`: shows the engine's values to the hunt."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property, partial
from typing import Any

import numpy as np

from ..._autograd.modes import is_grad_enabled
from ..._base import kinds
from ..._base.errors import ArgumentError
from ..._base.events import Data, Recorder, Span, Watcher
from ..._core.tensor import Tensor
from ..._dispatch.keys import CUDA, META, WRAPPERS
from ..._primitives.memory import read
from ..._primitives.views import View
from ..._traces.trace import Trace
from .hunt import Hunt
from .values import Step, Value

_WRITES = {"prim.store": 0, "prim.store_results": 1}  # Which argument they write to.
_PARTS = (kinds.OP, kinds.BATCH, kinds.KERNEL)


def _memory(tensor: Tensor) -> Any:
    base = getattr(tensor._data, "base", None)
    return tensor._data if base is None else base


def _array(tensor: Tensor) -> np.ndarray:
    return np.asarray(read(tensor.detach()) if tensor._keys & CUDA else tensor._data)


def _values(name: str, given: Any) -> Iterator[Value]:
    if isinstance(given, Tensor):
        if (given.dtype.is_floating_point or given.dtype.is_complex) and not given._keys & (META | WRAPPERS):
            yield Value(name, id(_memory(given)), partial(_array, given), given.dtype._name, partial(_memory, given))
    elif isinstance(given, float | int) and not isinstance(given, bool):
        yield Value.number(name, given)
    elif isinstance(given, tuple | list):
        for i, item in enumerate(given):
            if isinstance(item, Tensor):
                yield from _values(f"{name}[{i}]", item)


def _as_called(span: Span) -> tuple[str, Span | None]:
    """The name of the outermost operator that `span` is part of, and the backward node that runs it, if any."""
    name, above = span.name, span.parent
    while above is not None and above.kind in _PARTS:
        name, above = above.name if above.kind == kinds.OP else name, above.parent
    node = above if above is not None and above.kind == kinds.BACKWARD else None
    return name.removeprefix("prim.").removeprefix("nn."), node


def _step(span: Span, primitive: str) -> Step:
    name, node = _as_called(span)
    if node is not None:
        forward = node.expanded().get("forward")
        name = _as_called(forward)[0] if isinstance(forward, Span) else node.name.removesuffix("Backward").lower()
    return Step(primitive if name.startswith("store") else name, primitive, span, node is not None, is_grad_enabled())


def _is_in_a_pass(span: Span | None) -> bool:
    while span is not None and (span.kind, span.name) != (kinds.TRANSFORM, "backward"):
        span = span.parent
    return span is not None


class _Finder(Watcher):
    def __init__(self, hunt: Hunt) -> None:
        self.hunt = hunt
        self.busy = False
        hunt.readers.append(_values)

    @cached_property
    def _of_torch(self) -> Any:
        from ..pytorch.nans import Checker

        return Checker(self.hunt)

    def torch_operator(self, span: Span, func: Any, args: tuple[Any, ...], kwargs: Data, result: Any) -> None:
        self._of_torch.operator(span, func, args, kwargs, result)

    def torch_compiled(self, span: Span[kinds.Call], arguments: Data, result: Any) -> None:
        self._of_torch.compiled(span, arguments, result)

    def operator(self, span: Span, op: Any, args: tuple[Any, ...], result: Any) -> None:
        # A transform's wrapped call comes again with plain tensors, and a composite is the sum of its primitives.
        if self.busy or not (op.name.startswith("prim.") or "::" in op.name) or isinstance(op, View):
            return
        if any(isinstance(arg, Tensor) and arg._keys & WRAPPERS for arg in (*args, result)):
            return
        self.busy = True
        try:
            self._observe(span, op, args, result)
        finally:
            self.busy = False

    def _observe(self, span: Span, op: Any, args: tuple[Any, ...], result: Any) -> None:
        hunt, primitive = self.hunt, op.name.removeprefix("prim.")
        named = list(op.schema.named(args, {}))
        if op.name in _WRITES:
            result = named.pop(_WRITES[op.name])[1]
            primitive = getattr(args[0], "name", primitive).removeprefix("prim.")
        outputs = [value for value in _values("out", result) if value.key is not None]
        if "::" in op.name:  # If a user's kernel calls operators, they have been seen.
            outputs += [v for name, arg in named if name in getattr(op, "mutates", ()) for v in _values(name, arg)]
            outputs = [value for value in outputs if not (value.key in hunt.carriers and value.is_bad)]
        if not outputs:
            return
        if _is_in_a_pass(span) != hunt.in_pass:
            hunt.cross()
        step = _step(span, primitive)
        inputs = [value for name, arg in named if name != "axis" for value in _values(name, arg)]
        if primitive == "full":
            hunt.seed = outputs[0].key
        elif step.tracked and outputs[0].array.size == 1:
            hunt.scalar = abs(outputs[0].array.item())
        hunt.observe(step, inputs, outputs)


@contextmanager
def find_nans(*, limit: int = 20_000) -> Iterator[Trace]:
    """Find where a NaN or an infinity was born in the block, forward or backward: `with wb.find_nans() as t: ...`.

    Every result is checked, however long the block runs; the trace keeps the last `limit` events besides the findings.
    Compiled functions run operator by operator meanwhile, so that each value can be seen.
    """
    if not isinstance(limit, int) or limit < 100:
        raise ArgumentError(f"find_nans(): limit must be an int of at least 100, not {limit!r}")
    recorder = Recorder(limit, ring=True)
    finder = _Finder(hunt := Hunt(recorder))
    recorder.watch(finder)
    recorder.needs_values = True
    with Trace(view="nans").record(recorder) as trace:
        try:
            yield trace
        finally:
            finder.busy = True
            trace.meta.setdefault("warnings", []).extend(hunt.finish())
            trace.meta["unseen"] = sorted(hunt.unseen)
            recorder.unwatch()
