"""The contents of a trace: what views analyse and what formats read and write."""

from __future__ import annotations

import linecache
from collections.abc import Iterable, Mapping
from typing import Any

from .._base.cells import cell_of
from .._base.events import Event, Recorder
from .._base.location import USER, cell_number, file_label, owner, real_file
from .heap import collector_paused

_LONGEST_CELL = 200_000


class Recording:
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

    def _collect(self) -> None:
        # Spans become events on first use, so that a traced step does not pay for it.
        recorder = self._recorder
        if recorder is None:
            return
        with collector_paused():
            self._events = recorder.events()
        self._dropped = dict(+recorder.dropped)
        lines = [*(event.location for event in self._events), *recorder.cited.values()]
        if self._dropped:
            totals = recorder.totals()
            self.meta["totals"] = [row.as_data() for row in totals]
            lines += [row.location for row in totals]
        files = {name: real_file(name) for name in {line.file for line in lines if line}}
        self.meta["labels"] = {name: file_label(name) for name in files}
        self.meta["own_files"] = sorted(name for name, file in files.items() if owner[file] == USER)
        # A notebook holds its cells anyway. Of other files, a trace has only the lines that ran.
        cells = {
            name: "".join(linecache.getlines(file)) for name, file in files.items() if cell_number(file) is not None
        }
        self.meta["sources"] = {name: text for name, text in cells.items() if len(text) <= _LONGEST_CELL}
        if homes := {name: cell._asdict() for name, file in files.items() if (cell := cell_of(file))}:
            self.meta["cells"] = homes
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
