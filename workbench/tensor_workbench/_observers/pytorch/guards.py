"""Each call of a function compiled by torch.compile: whether it compiled, why, and where its graph broke.

PyTorch's wrapper switches frame evaluation on as a call starts and back as it ends. That switch is the hook, and lies
outside all that the compiler traces or guards.
"""

from __future__ import annotations

import inspect
import logging
import re
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from types import CodeType, FrameType
from typing import Any

import torch

from ..._base import kinds
from ..._base.events import Span
from ..._base.kinds import Miss, Reason
from ..._base.location import STANDARD, owner, user_site
from . import breaks, differences
from .hooks import MissingHook, Session, hook, never_compile, once_imported, patched

_SWITCH = "torch._dynamo.eval_frame._maybe_set_eval_frame"
_RECOMPILE = "torch._dynamo.convert_frame.get_and_maybe_log_recompilation_reasons"
_LIMIT_FIX = "Remove what keeps changing, or raise `torch._dynamo.config.recompile_limit`."
_AT_LIMIT = "PyTorch has reached its recompile limit"
_SKIPPED: Reason = {
    "reason": "PyTorch compiled none of it",
    "fix": "It skips a function that has no tensor operators, is disabled, or failed to compile earlier.",
}


def _subject(function: Any) -> Any:
    """What the user compiled, under PyTorch's wrappers."""
    while not isinstance(function, torch.nn.Module):
        inner = getattr(function, "__self__", None)
        if not isinstance(inner, torch.nn.Module):
            is_wrapper = "_dynamo" in getattr(getattr(function, "__code__", None), "co_filename", "")
            inner = getattr(function, "__wrapped__", None) if is_wrapper else None
        if inner is None:
            break
        function = inner
    return function


def _codes(subject: Any) -> list[CodeType]:
    """The code of a function, or of a model's `forward` methods, outermost first and with what decorates it."""
    classes: Any = dict.fromkeys(map(type, subject.modules())) if isinstance(subject, torch.nn.Module) else ()
    functions = [kind.forward for kind in classes] or [getattr(subject, "func", subject)]
    return [
        f.__code__ for function in functions for f in (function, inspect.unwrap(function)) if hasattr(f, "__code__")
    ]


def _arguments(function: Any, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> dict[str, Any]:
    try:
        return dict(inspect.signature(getattr(function, "forward", function)).bind(*args, **kwargs).arguments)
    except (TypeError, ValueError):
        return {"args": args, **kwargs}


def _name_the_argument(miss: Miss, subject: Any, args: Any) -> None:
    """A decorator's `args[1]` is a parameter that has a name."""
    if count := {"len(args)": "positional", "len(kwargs)": "keyword"}.get(miss["source"]):
        miss |= {"source": f"the number of {count} arguments", "fix": "Pass the same arguments, in the same way."}
    names = ["self"] * any(arg is getattr(subject, "__self__", subject) for arg in args[:1])
    with suppress(TypeError, ValueError):
        parameters = inspect.signature(getattr(subject, "forward", subject)).parameters.values()
        names += [parameter.name for parameter in parameters if parameter.kind < parameter.VAR_POSITIONAL]
    for spelled, name in ((f"args[{i}]", name) for i, name in enumerate(names)):
        miss["source"] = re.sub(rf"\b{re.escape(spelled)}", name, miss["source"])
    miss["source"] = re.sub(r"\bkwargs\['(\w+)'\]", r"\1", miss["source"])


@dataclass
class _Call:
    span: Span[kinds.Call]
    subject: Any
    last_metric: Any
    known_breaks: int
    hiding: ExitStack
    hits: int = 0  # The frames that found their compiled code, and those that did not.
    failed: int = 0
    misses: dict[str, Miss] = field(default_factory=dict)
    limit: str | None = None


@dataclass
class _Record:
    """What Dynamo's records say of a function."""

    subject: Any
    code: CodeType | None
    breaks: list[Reason]
    failures: list[Reason]


class _Calls:
    def __init__(self, session: Session) -> None:
        self.session = session
        self.switch, self.recompiling = hook(_SWITCH), hook(_RECOMPILE)
        self.metrics = hook("torch._dynamo.utils.get_compilation_metrics")
        self.entries = hook("torch._C._dynamo.eval_frame._debug_get_cache_entry_list")
        self.set_guard_hook = hook("torch._C._dynamo.eval_frame.set_guard_complete_hook")
        self.breaks = session.optional("torch._dynamo.utils.graph_break_reasons", "graph breaks")
        self.running: dict[FrameType, _Call] = {}
        self.records: dict[int, _Record] = {}
        self.outer_guard_hook: Callable[[bool], bool] | None = None

    def __call__(self, callback: Any) -> Any:
        frame: Any = sys._getframe(1)
        while frame.f_code is _Calls.__call__.__code__:  # A recording inside this one has the hook.
            frame = frame.f_back
        if frame in self.running:
            self.finish(self.running.pop(frame), frame)
        # A call that returns early switches only once, as it ends, and has not got as far as its clean-ups.
        elif frame.f_code.co_name == "compile_wrapper" and "cleanups" in (local := frame.f_locals):
            call = self.running[frame] = self.start(_subject(local["fn"]))
            callback = callback and call.hiding.enter_context(self.session.recompile(callback))
        return self.switch(callback)

    def guards_ran(self, hit: bool) -> bool:
        for call in self.running.values():
            call.hits += hit
            call.failed += not hit
        return hit if self.outer_guard_hook is None else self.outer_guard_hook(hit)

    def on_recompile(self, entries: list[Any], frame: Any, *args: Any, **kwargs: Any) -> Any:
        reasons = self.recompiling(entries, frame, *args, **kwargs)
        for call in list(self.running.values())[-1:]:
            # Once a function has missed, the tensors that it hands on differ too, which tells nothing new.
            is_first = not call.misses
            for miss in differences.from_nearest(entries, frame.f_locals, reasons):
                if is_first and frame.f_code.co_flags & inspect.CO_VARARGS:
                    _name_the_argument(miss, call.subject, frame.f_locals.get("args", ()))
                if is_first or not any(part in miss["source"] for part in (".shape", ".stride", ".dtype", ".ndim")):
                    call.misses.setdefault(miss["source"], miss)
        return reasons

    def filter(self, record: logging.LogRecord) -> bool:
        if "hit config." in str(record.msg) and isinstance(record.args, tuple) and len(record.args) > 1:
            for call in self.running.values():
                call.limit = f"PyTorch reached its {record.args[0]} of {record.args[1]} and has stopped compiling"
        return True

    def start(self, subject: Any) -> _Call:
        name = getattr(subject, "__name__", type(subject).__name__)
        span = self.session.recorder.begin(kinds.CALL, name, {"library": "torch", "outcome": "replay"}, user_site())
        metrics = self.metrics()
        call = _Call(span, subject, metrics[-1] if metrics else None, len(self.breaks or ()), ExitStack())
        self.session.compiled_depth += 1
        for hide in self.session.hidden_from_compiler:
            call.hiding.enter_context(hide())
        return call

    def finish(self, call: _Call, frame: FrameType) -> None:
        call.hiding.close()
        self.session.compiled_depth -= 1
        self.session.recorder.end(call.span)
        compiles: list[Any] = []
        for metric in reversed(self.metrics()):
            if metric is call.last_metric:
                break
            compiles[:0] = [metric] if metric.co_name else []
        self.explain(call, compiles, self.record(call, compiles))
        for watcher in self.session.watchers("torch_compiled"):
            local = frame.f_locals
            watcher(call.span, _arguments(call.subject, local["args"], local["kwargs"]), local.get("result"))

    def record(self, call: _Call, compiles: list[Any]) -> _Record:
        known = self.records.get(id(call.subject))
        if known is None:
            codes = _codes(call.subject)
            lines = breaks.Lines(code for code in codes if owner[code.co_filename] > STANDARD)
            earlier = breaks.graph_breaks(filter(lines.hold_break, self.breaks or ()))
            failures = breaks.failures(filter(lines.hold_compile, self.metrics()))
            if len(self.records) > 256:
                self.records.clear()
            known = self.records[id(call.subject)] = _Record(call.subject, next(iter(codes), None), earlier, failures)
        if compiles:
            found = breaks.graph_breaks((self.breaks or [])[call.known_breaks :])
            known.breaks += [new for new in found if all(new["location"] != old["location"] for old in known.breaks)]
            known.failures += [new for new in breaks.failures(compiles) if new not in known.failures]
        return known

    def explain(self, call: _Call, compiles: list[Any], record: _Record) -> None:
        data = call.span.expanded()
        entries = self.entries(record.code) if record.code else []
        graphs = call.hits + sum(bool(metric.has_guarded_code) for metric in compiles)
        # The entry that ran last comes first. Its code goes on in another function if its graph broke.
        if graphs > 1 or (entries and any(name.startswith("__resume_at") for name in entries[0].code.co_names)):
            untold: Reason = {"reason": f"graph break: it ran as {graphs} compiled parts", "fix": None}
            data["flushes"] = record.breaks or ([] if record.failures else [untold])
        if compiles or call.misses:
            data["misses"] = list(call.misses.values())
        if call.limit or (call.failed and not compiles):
            notice = call.limit or _AT_LIMIT
            reason: Reason = {"reason": f"{notice}, so inputs unlike earlier ones run eagerly", "fix": _LIMIT_FIX}
            data |= {"outcome": "rerun", "notice": f"{notice}.", "rerun_reasons": [reason]}
            if call.limit:
                self.session.note(f"{notice} `{call.span.name}`.")
            return
        if record.failures and (not entries or graphs > 1 or "flushes" in data):
            data |= {"outcome": "rerun", "rerun_reasons": record.failures}
        elif not call.hits and not any(metric.graph_op_count for metric in compiles) and not entries[: bool(compiles)]:
            data |= {"outcome": "rerun", "rerun_reasons": [_SKIPPED]}
        if any(metric.graph_op_count for metric in compiles):
            data["outcome"] = "compile"


@contextmanager
def observe(session: Session) -> Iterator[None]:
    def start(dynamo: Any) -> None:
        try:
            calls = _Calls(session)
            never_compile(_Calls.__call__)
            never_compile(_Calls.guards_ran)
        except MissingHook as error:
            return session.missing("compiled calls", error)
        logger = logging.getLogger("torch._dynamo.convert_frame")
        logger.addFilter(calls)
        stack.callback(logger.removeFilter, calls)
        stack.enter_context(patched(_SWITCH, calls))
        stack.enter_context(patched(_RECOMPILE, calls.on_recompile))
        calls.outer_guard_hook = calls.set_guard_hook(calls.guards_ran)
        stack.callback(calls.set_guard_hook, calls.outer_guard_hook)

    with ExitStack() as stack:
        stack.enter_context(once_imported("torch._dynamo", start))
        yield
