"""Spans for the user's functions and lines.

A trace function, unlike a profile function, can decline a frame and then hears no more of it, so the library's own
calls cost one look-up each.
"""

from __future__ import annotations

import contextlib
import sys
import sysconfig
import threading
from collections.abc import Callable, Iterator
from time import perf_counter_ns
from types import FrameType
from typing import Any

from ..._base.events import Span
from ..._base.location import Site, is_library
from .ring import Ring

LIBRARY, INSTALLED, USER = range(3)
# Lines shorter than this share a span, charged to the one that is running when it fills: a tight loop is sampled.
_SHORTEST_LINE_NS = 10_000
_INSTALLED_DEPTH = 3
_COMPREHENSIONS = frozenset({"<genexpr>", "<listcomp>", "<setcomp>", "<dictcomp>"})
_INSTALLED = tuple({sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")})

TraceFunction = Callable[[FrameType, str, Any], Any]


class Owners(dict[str, int]):
    """Whose code each file is."""

    def __missing__(self, file: str) -> int:
        generated = file.startswith("<") and not file.startswith(("<ipython", "<stdin", "<python-input"))
        installed = generated or file.startswith(_INSTALLED) or "-packages" in file
        owner = self[file] = (
            LIBRARY if is_library[file] or file == contextlib.__file__ else INSTALLED if installed else USER
        )
        return owner


def caller() -> FrameType | None:
    """The frame whose `with` statement is being entered."""
    frame: FrameType | None = sys._getframe(1)
    while frame and (is_library[frame.f_code.co_filename] or frame.f_code.co_filename == contextlib.__file__):
        frame = frame.f_back
    return frame


class _Frame:
    """The trace function of one running frame."""

    __slots__ = ("call", "depth", "line", "ring")

    def __init__(self, ring: Ring, call: Span | None, depth: int) -> None:
        self.ring, self.call, self.depth = ring, call, depth
        self.line: Span | None = None

    def __call__(self, frame: FrameType, event: str, argument: Any) -> Any:
        ring, line = self.ring, self.line
        if ring.caught:
            frame.f_trace = None
            return None
        if event == "line":
            site: Site = (frame.f_code, frame.f_lasti)
            if line is not None:
                if line is ring.spans[-1] and perf_counter_ns() - line.start_ns < _SHORTEST_LINE_NS:
                    line.site = site
                    return self
                ring.end(line)
            self.line = ring.begin("line", "line", None, site)
        elif event == "return":
            self.finish()
        elif event == "exception" and not self.depth and ring.triggers.catches(argument[0]):
            ring.trigger("exception", f"`{argument[0].__name__}` was raised", line)
        return self

    def finish(self) -> None:
        for span in (self.line, self.call):
            if span is not None:
                self.ring.end(span)
        self.line = self.call = None


def _tracer(ring: Ring, owners: Owners) -> TraceFunction:
    function = ring.triggers.function and ring.triggers.function.rpartition(".")[2]

    def on_call(frame: FrameType, event: str, argument: Any) -> Any:
        code = frame.f_code
        owner = owners[code.co_filename]
        if owner == LIBRARY and code.co_name != function:
            return None
        if ring.caught:
            sys.settrace(None)
            return None
        if code.co_name in _COMPREHENSIONS:  # Part of their line; a generator would make a span for each item.
            return None
        if owner == USER:
            site = (code, max(frame.f_lasti, 0))
            is_cell = code.co_name == "<module>"
            return _Frame(ring, None if is_cell else ring.begin("python", code.co_qualname, None, site), 0)
        # Of other people's code, the first few calls below the user's say what it does; all of it would fill the ring.
        calling = frame.f_back
        while calling and calling.f_code.co_name in _COMPREHENSIONS:
            calling = calling.f_back
        above = calling and calling.f_trace
        depth = above.depth + 1 if isinstance(above, _Frame) else _INSTALLED_DEPTH + 1
        if depth > _INSTALLED_DEPTH and code.co_name != function:
            return None
        frame.f_trace_lines = False
        parent = ring.innermost()
        return _Frame(ring, ring.begin("python", code.co_qualname, None, parent.site if parent else None), depth)

    return on_call


@contextlib.contextmanager
def python_calls(ring: Ring, owners: Owners) -> Iterator[None]:
    """Record this thread, from the caller's next line on, and threads that start meanwhile."""
    frame, tracer, lines = caller(), _tracer(ring, owners), _Frame(ring, None, 0)
    if frame and frame.f_globals.get("__name__") == "__main__":
        owners[frame.f_code.co_filename] = USER  # As under `python -c`.
    if frame and owners[frame.f_code.co_filename] != USER:
        frame = None
    before = sys.gettrace(), threading.gettrace(), frame and frame.f_trace
    try:
        if frame:
            frame.f_trace = lines
        threading.settrace(tracer)
        sys.settrace(tracer)
        # From Python 3.12, each change of the trace function rewrites all code that runs after it.
        ring.tracer = tracer if sys.version_info < (3, 12) else None
        yield
    finally:
        ring.tracer = None
        sys.settrace(before[0])
        threading.settrace(before[1])
        if frame:
            frame.f_trace = before[2]
        lines.finish()
