"""A recording of events, which shows itself in a notebook."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any, TypeVar, overload

from .._base.errors import ArgumentError, ArgumentTypeError
from .._base.events import Recorder, recording
from . import display, formats
from .heap import collections_rarer
from .recording import Recording

T = TypeVar("T")

# What records other libraries. Each is entered around every recording.
sources: list[Callable[[Trace, Recorder], AbstractContextManager[None]]] = []
# By view, the recordings that need an observer of their own.
recordings: dict[str, Callable[[Trace], AbstractContextManager[Trace]]] = {}


class Trace(Recording):
    """A recording that shows and saves itself. It has `events`, `dropped`, `meta` and `view`."""

    @contextmanager
    def record(self, recorder: Recorder) -> Iterator[Trace]:
        """Take this trace's events from what `recorder` sees during the block."""
        self._recorder, self._live = recorder, True
        try:
            with recording(recorder), ExitStack() as stack:
                if self.view != "profile":  # A profile shows collections for what they are.
                    stack.enter_context(collections_rarer())
                for source in sources:
                    stack.enter_context(source(self, recorder))
                yield self
        finally:
            self._live = False

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the trace in the format that the file's suffix names; `.html` gives a self-contained page."""
        formats.save(self, path)

    def to_html(self) -> str:
        """A page with every view, which needs neither a kernel nor a network."""
        return display.standalone_page(self)

    def _repr_mimebundle_(self, include: Any = None, exclude: Any = None) -> dict[str, Any]:
        return display.mime_bundle(self)

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(repr(self) if printer.indentation else str(self))

    def __str__(self) -> str:
        return display.plain_text(self)

    def __repr__(self) -> str:
        return f"<Trace of {len(self.events):,} events>"


def load_trace(path: str | os.PathLike[str], *, max_bytes: int = formats.MAX_BYTES) -> Trace:
    """Read a trace of ours, a Fuchsia trace (magic-trace's) or Chrome trace JSON (torch.profiler's, viztracer's).

    The file may be gzipped. A truncated one gives the events that are whole, and a warning. One that is not a trace,
    or unpacks to more than `max_bytes`, raises a ValueError.
    """
    found = formats.load(path, max_bytes)
    return Trace(found.events, found.dropped, found.meta, found.view)


@overload
def trace(
    *, limit: int = 100_000, view: str = "dispatch", title: str | None = None
) -> AbstractContextManager[Trace]: ...
@overload
def trace(input: T) -> T: ...
def trace(input: Any = None, *, limit: int = 100_000, view: str = "dispatch", title: str | None = None) -> Any:
    """Record what the block does: `with wb.trace() as t: ...`, then display `t`, print it or `t.save(path)`.

    The first `limit` events are kept and the rest counted. `view` names the tab that opens first. The views
    `"layers"`, `"memory"` and `"values"` sum up a model's whole run instead, and keep no operators.

    Given a matrix, it is PyTorch's function of the same name: the sum of the diagonal.
    """
    if input is not None:
        if not hasattr(input, "requires_grad") or (limit, view, title) != (100_000, "dispatch", None):
            raise ArgumentTypeError("trace(): give it a matrix alone, or only keywords to record a `with` block")
        return input.trace()
    if not isinstance(limit, int):
        raise ArgumentTypeError(f"trace(): limit must be an int, not {type(limit).__name__}")
    if limit < 1:
        raise ArgumentError(f"trace(): limit must be at least 1, not {limit}")
    if view not in display.VIEWS:
        raise ArgumentError(f"trace(): there is no view {view!r}; choose one of {', '.join(display.VIEWS)}")
    made = Trace(meta={"title": title} if title else None, view=view)
    return recordings[view](made) if view in recordings else made.record(Recorder(limit))
