"""Each call of a function compiled by torch.compile: whether it compiled, why, and where its graph broke.

PyTorch's wrapper switches frame evaluation on as a call starts and back as it ends. That switch is the hook, and lies
outside all that the compiler traces or guards.
"""

from __future__ import annotations

import logging
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from types import FrameType
from typing import Any
from weakref import WeakKeyDictionary

import torch

from ..._base import kinds
from ..._base.events import Data, Span
from ..._base.location import line_in, user_site
from . import differences
from .hooks import MissingHook, Session, hook, never_compile, once_imported, patched

_SWITCH = "torch._dynamo.eval_frame._maybe_set_eval_frame"
_LIMIT_FIX = "Remove what keeps changing, or raise `torch._dynamo.config.recompile_limit`."
_BREAK_FIX = "Move this out of the compiled function, or write it with tensor operators."
# By function or module, and across recordings: the arguments that it was compiled for, and whether it gave up.
_entries: WeakKeyDictionary[Any, list[differences.Facts]] = WeakKeyDictionary()
_at_limit: WeakKeyDictionary[Any, str] = WeakKeyDictionary()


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


class _Calls:
    def __init__(self, session: Session) -> None:
        self.session = session
        self.switch = hook(_SWITCH)
        self.metrics = hook("torch._dynamo.utils.get_compilation_metrics")
        self.breaks = session.optional("torch._dynamo.utils.graph_break_reasons", "graph breaks")
        self.running: dict[FrameType, tuple[Span, Any, int, ExitStack]] = {}
        self.gave_up: str | None = None

    def __call__(self, callback: Any) -> Any:
        frame: Any = sys._getframe(1)
        while frame.f_code is _Calls.__call__.__code__:  # A recording inside this one has the hook.
            frame = frame.f_back
        if frame in self.running:
            self.finish(frame, frame.f_locals)
        # A call that returns early switches only once, as it ends, and has not got as far as its clean-ups.
        elif frame.f_code.co_name == "compile_wrapper" and "cleanups" in frame.f_locals:
            self.start(frame)
        return self.switch(callback)

    def filter(self, record: logging.LogRecord) -> bool:
        if "hit config." in str(record.msg) and isinstance(record.args, tuple) and len(record.args) > 1:
            self.gave_up = f"PyTorch reached its {record.args[0]} of {record.args[1]} and has stopped compiling"
        return True

    def start(self, frame: FrameType) -> None:
        hiding = ExitStack()
        self.session.compiled_depth += 1
        subject = _subject(frame.f_locals["fn"])
        name = getattr(subject, "__name__", type(subject).__name__)
        span = self.session.recorder.begin(kinds.CALL, name, {"library": "torch", "outcome": "replay"}, user_site())
        metrics = self.metrics()
        self.running[frame] = span, metrics[-1] if metrics else None, len(self.breaks or ()), hiding
        for hide in self.session.hidden_from_compiler:
            hiding.enter_context(hide())

    def finish(self, frame: FrameType, local: dict[str, Any]) -> None:
        span, last_metric, known_breaks, hiding = self.running.pop(frame)
        hiding.close()
        self.session.compiled_depth -= 1
        self.session.recorder.end(span)
        compiles: list[Any] = []
        for metric in reversed(self.metrics()):
            if metric is last_metric:
                break
            compiles.insert(0, metric)
        subject, data = _subject(local["fn"]), span.expanded()
        if not (compiles or self.gave_up or _at_limit or self.session.watchers("torch_compiled")):
            return
        named = differences.arguments(subject, local["args"], local["kwargs"])
        try:
            self.explain(data, subject, named, [metric for metric in compiles if metric.co_name], span.name)
        except TypeError:  # A callable that cannot be weakly referenced has no history.
            data["outcome"] = "compile" if compiles else "replay"
        if compiles and self.breaks is not None:
            data["flushes"] = list(
                {str(found): found for found in map(_graph_break, self.breaks[known_breaks:])}.values()
            )
        for observer in self.session.watchers("torch_compiled"):
            observer(span, named, local.get("result"))

    def explain(self, data: Data, subject: Any, named: dict[str, Any], compiles: list[Any], name: str) -> None:
        if self.gave_up:
            _at_limit[subject], self.gave_up = self.gave_up, None
        elif compiles:
            _at_limit.pop(subject, None)
            now = differences.facts(named)
            reasons = [metric.recompile_reason for metric in compiles if metric.recompile_reason]
            entries = _entries.get(subject, []) if reasons else []
            misses = differences.from_nearest(entries, now)
            told = differences.from_guard(reasons[0], named, subject) if reasons else None
            # Dynamo's words for an argument say no more than the difference does.
            known = {miss["source"].partition("[")[0] for miss in misses}
            of_argument = told and (told["source"] in now or told["source"].startswith("args["))
            if told and not any(of_argument or source in told["source"] for source in known):
                misses.insert(0, told)
            data |= {"outcome": "compile", "misses": misses}
            _entries[subject] = [*entries[-63:], now]
        if notice := _at_limit.get(subject):
            reason = {"reason": f"{notice}; inputs unlike those it has compiled for run eagerly", "fix": _LIMIT_FIX}
            data |= {"outcome": "rerun", "notice": f"{notice}.", "rerun_reasons": [reason]}
            self.session.note(f"{notice} `{name}`.")


def _graph_break(found: Any) -> Data:
    at = found.user_stack[-1] if found.user_stack else None
    where = at and line_in(at.filename, at.lineno, at.name)
    reason = found.reason.partition("\n")[0]
    return {"reason": f"graph break: {reason}", "location": where and where._asdict(), "fix": _BREAK_FIX}


@contextmanager
def observe(session: Session) -> Iterator[None]:
    def start(dynamo: Any) -> None:
        try:
            calls = _Calls(session)
            never_compile(_Calls.__call__)
        except MissingHook as error:
            return session.missing("compiled calls", error)
        logger = logging.getLogger("torch._dynamo.convert_frame")
        logger.addFilter(calls)
        stack.callback(logger.removeFilter, calls)
        stack.enter_context(patched(_SWITCH, calls))

    with ExitStack() as stack:
        stack.enter_context(once_imported("torch._dynamo", start))
        yield
