"""A recording of events, which shows itself in a notebook."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any, TypeVar, overload

from .._base.errors import ArgumentError, ArgumentTypeError
from .._base.events import Event, Recorder, recording
from .._base.location import file_label
from . import display
from .heap import collector_paused, full_collections_rarer

T = TypeVar("T")

# What records other libraries. Each is entered around every recording.
sources: list[Callable[[Trace, Recorder], AbstractContextManager[None]]] = []


class Trace:
    """Events, parents first, and what is known about their recording.

    `dropped` counts by kind the events that were not kept. `view` names the tab that opens first. `meta` holds JSON
    values, among them `title`, `warnings` (sentences to show) and `labels` (such as `In[7]`, by file).
    """

    def __init__(
        self,
        events: Iterable[Event] = (),
        dropped: Mapping[str, int] | None = None,
        meta: Mapping[str, Any] | None = None,
        view: str = "dispatch",
    ) -> None:
        self._events = list(events)
        self._dropped = dict(dropped or {})
        self._recorder: Recorder | None = None
        self._live = False
        self.meta = dict(meta or {})
        self.view = view

    @contextmanager
    def record(self, recorder: Recorder) -> Iterator[Trace]:
        """Take this trace's events from what `recorder` sees during the block."""
        self._recorder, self._live = recorder, True
        try:
            with recording(recorder), full_collections_rarer(), ExitStack() as stack:
                for source in sources:
                    stack.enter_context(source(self, recorder))
                yield self
        finally:
            self._live = False

    def _collect(self) -> None:
        # Spans become events on first use, so that a traced step does not pay for it.
        recorder = self._recorder
        if recorder is None:
            return
        with collector_paused():
            self._events = recorder.events()
        self._dropped = dict(+recorder.dropped)
        files = {event.location.file for event in self._events if event.location}
        self.meta["labels"] = {file: file_label(file) for file in files}
        if not self._live:
            self._recorder = None

    @property
    def events(self) -> list[Event]:
        self._collect()
        return self._events

    @property
    def dropped(self) -> dict[str, int]:
        self._collect()
        return self._dropped

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the trace in the format that the file's suffix names; `.html` gives a self-contained page."""
        from . import formats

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


@overload
def trace(
    *, limit: int = 100_000, view: str = "dispatch", title: str | None = None
) -> AbstractContextManager[Trace]: ...
@overload
def trace(input: T) -> T: ...
def trace(input: Any = None, *, limit: int = 100_000, view: str = "dispatch", title: str | None = None) -> Any:
    """Record what the block does: `with wb.trace() as t: ...`, then display `t`, print it or `t.save(path)`.

    The first `limit` events are kept and the rest counted. `view` names the tab that opens first.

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
    return Trace(meta={"title": title} if title else None, view=view).record(Recorder(limit))
