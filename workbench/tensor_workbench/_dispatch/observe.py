"""Instrumented tables, swapped in while someone records. They add no key and no mode, so they change nothing."""

from __future__ import annotations

import functools
from collections.abc import Callable
from sys import gettrace, settrace
from typing import Any

from .._base import dtypes, events, kinds
from .._base.events import sole
from .._base.location import user_site
from .._base.recorder import SHARE_THEIR_LINE
from .._base.totals import OURS
from . import keys as K
from . import local
from .operator import Kernel, Operator, Table, describe_entry, operators

_LOCAL_CAUSES = {K.PYTHON: "a dispatch mode is active", K.AUTOCAST: "inside autocast"}
_COMPILING = K.RECORD | K.FOLLOW
_LOCAL_CAUSES |= dict.fromkeys((K.RECORD, K.FOLLOW), "inside wb.compile")
_TRAITS = {
    K.FOLLOW: "is not computed yet",
    K.STALE_VIEW: "is a view whose base was written to",
    K.DIMS: "has first-class dims",
    K.TRANSFORM: "belongs to a transform",
    K.AUTOGRAD: "requires grad",
    K.FUNCTION: "is a Tensor subclass",
    K.PYTHON: "has a __torch_dispatch__",
    K.RECORD: "is not computed yet",
    K.CUDA: "is on cuda",
    K.META: "is on meta",
    K.CPU: "is on the cpu",
}
_KEPT = frozenset({int, float, bool, str, type(None), complex, slice, type(...), *map(type, dtypes.ALL)})
_OUTERMOST = frozenset[str]({kinds.OP, kinds.BACKWARD})  # A brief recorder has no spans for operators inside these.
_MOST_DESCRIBED = 256
_begin = events.Recorder.begin
_Seen = tuple  # What is kept of a tensor: its shape, dtype and keys. Sequences are kept as lists.


def _snapshot(value: Any) -> Any:
    if isinstance(value, K.Keyed):
        try:
            return value._data.shape, value.dtype, value._keys  # type: ignore[attr-defined]
        except AttributeError:
            return repr(value), None, value._keys
    if type(value) in _KEPT or isinstance(value, Operator):
        return value
    return [*map(_snapshot, value[:16])] if isinstance(value, (tuple, list)) else _brief(value)


def _brief(value: Any) -> str:
    return (
        repr(value) if type(value).__module__.partition(".")[0] == "tensor_workbench" else f"<{type(value).__name__}>"
    )


def _leaves(name: str, seen: Any) -> list[tuple[str, Any]]:
    if isinstance(seen, list):
        parts = [leaf for i, item in enumerate(seen) for leaf in _leaves(f"{name}[{i}]", item)]
        if any(isinstance(part, _Seen) for _, part in parts):
            return parts
    return [(name, seen)]


def _without_text(seen: Any) -> Any:
    """Traces are shared, and a user's operator may be given any text."""
    return [*map(_without_text, seen)] if isinstance(seen, list) else "<text>" if isinstance(seen, str) else seen


def _value(name: str, seen: Any) -> kinds.Value:
    if not isinstance(seen, _Seen):
        return {"name": name, "value": str(seen)[:80]}
    shape, dtype, keys = seen
    if dtype is None:
        return {"name": name, "value": shape}
    device = K.names(keys & K.BACKENDS)[0].lower()
    tracked = bool(keys & K.AUTOGRAD)
    return {"name": name, "shape": list(shape), "dtype": dtype._name, "device": device, "requires_grad": tracked}


def _describe(
    op: Operator, route: Callable[[], dict[int, kinds.Step]], state: tuple[int, ...], args: Any, kwargs: Any, *out: Any
) -> kinds.Op:
    inputs = [leaf for name, seen in op.schema.named(args, kwargs or {}) for leaf in _leaves(name, seen)]
    if "::" in op.name:
        inputs = [(name, _without_text(seen)) for name, seen in inputs]
    added, allowed, excluded, included = state
    steps: list[kinds.Step] = []
    for key in K.NAMES:
        bringers = [name for name, seen in inputs if isinstance(seen, _Seen) and seen[2] & key]
        if bringers:
            why = f"{bringers[0]} {_TRAITS[key]}"
        else:
            why = (
                _LOCAL_CAUSES.get(key & ~(included & ~_COMPILING), "included locally")
                if key & added
                else "the default device"
            )
        if key & ~allowed and (bringers or key & added):
            reason = "excluded locally" if key & excluded else "grad mode is off"
            steps.append({"key": K.NAMES[key], "why": why, "action": "excluded", "reason": reason})
        elif key in route():
            steps.append({**route()[key], "why": why})
    outputs = [_value(*leaf) for result in out for leaf in _leaves("out", result)]
    return {"inputs": [_value(*leaf) for leaf in inputs], "outputs": outputs, "route": steps}


def _instrument(op: Operator, keys: int) -> Kernel:
    plain, name, kernel_name = op.plain[keys], op.name, op.name.rpartition(".")[2]
    # A device times each of its kernels itself, and the batching view counts copies as they are made.
    has_plans = op.planned is not None and not keys & (K.CUDA | K.META) and name != "prim.compact"
    is_primitive, is_users = name.startswith("prim."), "::" in name
    entries = op.route(keys)
    # Describing reads source files, which would count as the time of the first traced call.
    route = functools.cache(lambda: {key: describe_entry(key, entry) for key, entry in entries})
    described: dict[Any, Any] = {}  # By a plan's signature, which says all that a snapshot would.

    try_plans: Kernel | None = None

    def prepare() -> Kernel:
        nonlocal try_plans
        assert op.planned is not None
        with events.span(kinds.COMPILE, f"an operator's entry{OURS}"):
            try_plans = op.planned()
        return try_plans

    def given(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        named = dict(zip(kwargs, map(_snapshot, kwargs.values()), strict=True)) if kwargs else None
        return _describe, op, route, local.get().masks, [*map(_snapshot, args)], named

    def remember(signature: Any, args: tuple[Any, ...], kwargs: dict[str, Any], result: Any) -> Any:
        if len(described) > _MOST_DESCRIBED:
            described.clear()
        return described.setdefault(signature, (*given(args, kwargs), _snapshot(result)))

    def recorded(recorder: events.Recorder, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        outer, span = recorder.innermost(), None
        if outer is None or outer.kind not in SHARE_THEIR_LINE:
            span = _begin(recorder, kinds.OP, name, None, user_site(4))
        elif not (recorder.brief and outer.kind in _OUTERMOST):
            # An operator that a mode or a user's kernel calls has a line of its own.
            span = _begin(recorder, kinds.OP, name, None, user_site(4) if is_users or local.get().modes else None)
        is_described = span is not None and (not recorder.bare or recorder.inherited)
        try:
            if has_plans and recorder.sees_plans and (ran := (try_plans or prepare())(*args, **kwargs)):
                result, signature, describe, plan, start = ran
                recorder.ran_plan(kernel_name, describe, plan, start, op, signature, args, result)
                if span is not None and is_described:
                    span.data = described.get(signature) or remember(signature, args, kwargs, result)
                return result
            if span is None or not is_described:
                result = plain(*args, **kwargs)
            else:
                span.data = data = given(args, kwargs)
                result = plain(*args, **kwargs)
                if span.data is data:
                    span.data = (*data, _snapshot(result))
                else:  # Someone has added to it meanwhile.
                    span.expanded()["outputs"] = _describe(*data[1:], _snapshot(result))["outputs"]
        except BaseException as error:
            if span is not None:
                recorder.fail(span, error)
            raise
        finally:
            if span is not None:
                recorder.end(span)
        if recorder.on_result is not None and (span is not None or is_primitive):
            recorder.on_result(span or outer, op, args, result)  # type: ignore[arg-type]
        return result

    def observed(*args: Any, **kwargs: Any) -> Any:
        recorder = sole[0] or events.current()
        if recorder is None:
            return plain(*args, **kwargs)
        if (tracer := recorder.tracer) is None or gettrace() is not tracer:
            return recorded(recorder, args, kwargs)
        settrace(None)
        try:
            return recorded(recorder, args, kwargs)
        finally:
            settrace(recorder.tracer)

    return observed


def adopt(op: Operator, recording: bool) -> None:
    if recording and op.observed is None:
        op.observed = Table(lambda keys: _instrument(op, keys))
    op.table = op.observed if recording and op.observed is not None else op.plain


def _switch(recording: bool) -> None:
    for op in list(operators.values()):
        adopt(op, recording)


events.switches.append(_switch)
