"""Spans for the user's functions and lines, from `sys.monitoring` where it exists and `sys.settrace` elsewhere.

With either, a frame that is declined is heard of no more, so the library's own calls cost one look-up at most.
"""

from __future__ import annotations

import contextlib
import inspect
import selectors
import sys
import threading
from collections.abc import Iterator
from time import perf_counter_ns
from types import CodeType, FrameType
from typing import Any

from ..._base import kinds
from ..._base.events import Span
from ..._base.location import LIBRARY, USER, Site, owner, treat_as_user
from .ring import Ring

# Lines shorter than this share a span, charged to the one that is running when it fills: a tight loop is sampled.
_SHORTEST_LINE_NS = 10_000
_INSTALLED_DEPTH = 3
_COMPREHENSIONS = frozenset({"<genexpr>", "<listcomp>", "<setcomp>", "<dictcomp>"})
# Queues, events, futures and semaphores all wait on a condition.
_SELECTORS = [getattr(selectors, name) for name in ("DefaultSelector", "PollSelector") if hasattr(selectors, name)]
_WAITS = (threading.Condition.wait, threading.Thread.join, *(selector.select for selector in _SELECTORS))
_WAIT_CODES = frozenset(id(function.__code__) for function in _WAITS)
_NOTIFY, _START = threading.Condition.notify.__code__, threading.Thread.start.__code__
_MONITORING: Any = getattr(sys, "monitoring", None)


def _opener() -> FrameType | None:
    """The frame whose `with` statement is being entered."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        code = frame.f_code
        is_manager = code.co_flags & inspect.CO_GENERATOR or code.co_name in ("__enter__", "start")
        if code.co_filename != contextlib.__file__ and not (is_manager and owner[code.co_filename] == LIBRARY):
            break
        frame = frame.f_back
    return frame


class _Frame:
    """One running frame. Calling it makes it that frame's trace function."""

    __slots__ = ("call", "calls", "depth", "line")

    def __init__(self, calls: _Calls, call: Span | None, depth: int) -> None:
        self.calls, self.call, self.depth = calls, call, depth
        self.line: Span | None = None

    def __call__(self, frame: FrameType, event: str, argument: Any) -> Any:
        ring, line = self.calls.ring, self.line
        if ring.caught is not None:
            return None
        if event == "line":
            site: Site = (frame.f_code, frame.f_lasti)
            if line is not None:
                if line is ring.spans[-1] and perf_counter_ns() - line.start_ns < _SHORTEST_LINE_NS:
                    line.site = site
                    return self
                ring.end(line)
            self.line = ring.begin(kinds.LINE, "line", None, site)
        elif event == "return":
            self.finish(frame)
        elif event == "exception" and not self.depth:
            ring.raised(argument[1], argument[2] or argument[1].__traceback__, line)
        return self

    def finish(self, frame: FrameType | None) -> None:
        calls, call = self.calls, self.call
        for span in (self.line, call):
            if span is not None:
                calls.ring.end(span)
        if call is not None and call is calls.wait:
            calls.ring.tally.note_wait(call.start_ns, call.end_ns)
            calls.wait = calls.awaited = None
        self.line = self.call = None
        if frame is not None:
            calls.running.pop(frame, None)


class _Calls:
    """Decides which frames get spans."""

    def __init__(self, ring: Ring) -> None:
        self.ring = ring
        self.function = ring.triggers.function and ring.triggers.function.rpartition(".")[2]
        self.running: dict[FrameType, _Frame] = {}
        self.wait: Span[kinds.Python] | None = None  # The recording thread's, and the condition that it waits on.
        self.awaited: object = None

    def never_wants(self, code: CodeType) -> bool:
        """Comprehensions are part of their line: a generator would make a span for each item."""
        is_plumbing = owner[code.co_filename] == LIBRARY or code.co_filename == contextlib.__file__
        return code.co_name in _COMPREHENSIONS or (is_plumbing and code.co_name != self.function)

    def enter(self, frame: FrameType) -> _Frame | None:
        ring, code = self.ring, frame.f_code
        is_users, is_named = owner[code.co_filename] == USER, code.co_name == self.function
        if is_named:
            ring.triggers.meet(code.co_qualname, is_users)
        if is_users:
            site = (code, max(frame.f_lasti, 0))
            call = None if code.co_name == "<module>" else ring.begin(kinds.PYTHON, code.co_qualname, None, site)
            return self.running.setdefault(frame, _Frame(self, call, 0))
        if code is _NOTIFY and self.wait is not None and frame.f_locals["self"] is self.awaited:
            self.wait.expanded().setdefault("woken_by", threading.current_thread().name)
        # Of other people's code, the first few calls below the user's say what it does; all of it would fill the ring.
        calling = frame.f_back
        while calling and calling.f_code.co_name in _COMPREHENSIONS:
            calling = calling.f_back
        above = calling and self.running.get(calling)
        depth = above.depth + 1 if above else _INSTALLED_DEPTH + 1
        waits = id(code) in _WAIT_CODES
        if depth > _INSTALLED_DEPTH and not (is_named or waits):
            return None
        parent = ring.innermost()
        if parent is None and not is_named and threading.get_ident() != ring.thread:
            return None
        call = ring.begin(kinds.PYTHON, code.co_qualname, {"waits": True} if waits else None, parent and parent.site)
        if waits and call.lane is None:
            self.wait, self.awaited = call, frame.f_locals["self"]
            if isinstance(self.awaited, threading.Thread):
                call.expanded()["woken_by"] = self.awaited.name
            elif frame.f_back and (starting := frame.f_back.f_back) and starting.f_code is _START:
                call.expanded()["woken_by"] = starting.f_locals["self"].name  # It may run on for a long while.
            ring.tally.note_wait(call.start_ns, None)
        return self.running.setdefault(frame, _Frame(self, call, depth))


@contextlib.contextmanager
def _by_trace_function(calls: _Calls, opener: FrameType | None) -> Iterator[None]:
    ring, function = calls.ring, calls.function

    def on_call(frame: FrameType, event: str, argument: Any) -> Any:
        code = frame.f_code
        if owner[code.co_filename] == LIBRARY and code.co_name != function:  # The usual case, with no call.
            return None
        if ring.caught is not None:
            sys.settrace(None)
            return None
        running = None if calls.never_wants(code) else calls.enter(frame)
        if running and running.depth:
            frame.f_trace_lines = False
        return running

    before = sys.gettrace(), threading.gettrace(), opener and opener.f_trace
    try:
        if opener:
            opener.f_trace = calls.running[opener]
        threading.settrace(on_call)
        sys.settrace(on_call)
        # From Python 3.12, each change of the trace function rewrites all code that runs after it.
        ring.tracer = None if _MONITORING else on_call
        yield
    finally:
        ring.tracer = None
        sys.settrace(before[0])
        threading.settrace(before[1])
        if opener:
            opener.f_trace = before[2]


@contextlib.contextmanager
def _by_monitoring(calls: _Calls, opener: FrameType | None, tool: int) -> Iterator[None]:
    monitoring, happens, ring, running = _MONITORING, _MONITORING.events, calls.ring, calls.running
    watched: dict[int, CodeType] = {}

    def watch(code: CodeType, lines: bool) -> None:
        watched[id(code)] = code
        monitoring.set_local_events(tool, code, happens.PY_RETURN | happens.PY_YIELD | happens.LINE * lines)

    def on_start(code: CodeType, offset: int, *thrown: BaseException) -> Any:
        if ring.caught is not None or calls.never_wants(code):
            return None if thrown else monitoring.DISABLE
        if (entered := calls.enter(sys._getframe(1))) and id(code) not in watched:
            watch(code, not entered.depth)
        return None

    def on(event: str, may_disable: bool) -> Any:
        def callback(code: CodeType, position: int, value: Any = None) -> Any:
            frame = sys._getframe(1)
            if (found := running.get(frame)) and not found(frame, event, (None, value, None)) and may_disable:
                return monitoring.DISABLE
            return None

        return callback

    callbacks = {
        **dict.fromkeys((happens.PY_START, happens.PY_RESUME, happens.PY_THROW), on_start),
        **dict.fromkeys((happens.PY_RETURN, happens.PY_YIELD, happens.PY_UNWIND), on("return", False)),
        happens.LINE: on("line", True),
        happens.RAISE: on("exception", False),
    }
    everywhere = happens.PY_START | happens.PY_RESUME | happens.PY_THROW | happens.PY_UNWIND
    monitoring.use_tool_id(tool, "tensor-workbench")
    try:
        for event, callback in callbacks.items():
            monitoring.register_callback(tool, event, callback)
        monitoring.restart_events()
        if opener:
            watch(opener.f_code, True)
        monitoring.set_events(tool, everywhere | happens.RAISE * bool(ring.triggers.exception))
        yield
    finally:
        monitoring.set_events(tool, 0)
        for code in list(watched.values()):
            monitoring.set_local_events(tool, code, 0)
        for event in callbacks:
            monitoring.register_callback(tool, event, None)
        monitoring.free_tool_id(tool)


def _defines(frame: FrameType | None, name: str) -> bool:
    """Whether the user has a plain function of this name in sight, or is about to define one."""
    scopes = [vars(sys.modules["__main__"]), frame.f_globals if frame else {}]
    codes = [scope[name].__code__ for scope in scopes if inspect.isfunction(scope.get(name))]
    codes += filter(inspect.iscode, frame.f_code.co_consts) if frame else ()
    return any(code.co_name == name and owner[code.co_filename] == USER for code in codes)


@contextlib.contextmanager
def python_calls(ring: Ring) -> Iterator[None]:
    """Record this thread, from the caller's next line on, and other threads."""
    opener, calls = _opener(), _Calls(ring)
    if opener and opener.f_globals.get("__name__") == "__main__" and owner[opener.f_code.co_filename] != USER:
        treat_as_user(opener.f_code.co_filename)  # As under `python -c`.
    if opener and owner[opener.f_code.co_filename] != USER:
        opener = None
    if (name := ring.triggers.function) and _defines(opener, name):
        ring.triggers.meet(name, True)
    lines = _Frame(calls, None, 0)
    if opener:
        calls.running[opener] = lines
    # The other numbers are meant for debuggers, coverage and optimisers.
    tool = next((tool for tool in (2, 3, 4) if _MONITORING and _MONITORING.get_tool(tool) is None), None)
    try:
        with _by_trace_function(calls, opener) if tool is None else _by_monitoring(calls, opener, tool):
            yield
    finally:
        lines.finish(None)
        calls.running.clear()
