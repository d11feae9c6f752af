"""What a compiled function remembers of its calls, so that it can explain itself afterwards."""

from __future__ import annotations

import sys
import time
from collections import Counter, deque
from dataclasses import asdict, dataclass
from typing import Any

from tensor_workbench_kernels.locks import process_lock

from .._base import kinds
from .._base.errors import warn
from .._base.events import Event
from .._base.location import Site, file_label, locate

_MOST_REPLAYS, _MOST_OTHERS, _MOST_SOURCES = 1000, 200, 10_000
_STORM = 8
_PATIENCE, _REFRESH = 1.0, 0.25  # Seconds.

# Its start and end, its line, and its event's data or `(function, *arguments)` that gives that.
Call = tuple[int, int, Site | None, Any]
_lock = process_lock()


def reason(text: str, fix: str = "", site: Site | None = None) -> kinds.Reason:
    location = locate(site)
    return {"reason": text, "fix": fix, "location": location.as_data() if location else None}


class RecompileWarning(UserWarning):
    """A compiled function keeps missing its guards."""


@dataclass
class Stats:
    """Each call replays, reruns its Python with kernels that it has, or compiles. `kernels` counts those compiled."""

    calls: int
    replays: int
    reruns: int
    compiles: int
    kernels: int

    def __getitem__(self, name: str) -> int:
        return asdict(self)[name]


class History:
    def __init__(self, name: str) -> None:
        self.name = name
        # Kept apart, so that no number of cheap calls pushes a costly one out.
        self.replayed: deque[Call] = deque(maxlen=_MOST_REPLAYS)
        self.followed: deque[Call] = deque(maxlen=_MOST_OTHERS)
        self.others: deque[Call] = deque(maxlen=_MOST_OTHERS)
        self.replays = self.reruns = self.compiles = self.kernels = 0
        self.costly: deque[tuple[int, list[kinds.Miss]]] = deque(maxlen=_STORM)
        self.warned = False
        self._sources: set[int] = set()

    def stats(self) -> Stats:
        return Stats(self.replays + self.reruns + self.compiles, self.replays, self.reruns, self.compiles, self.kernels)

    def add(self, data: kinds.Call, sources: set[int], call: tuple[int, int, Site | None], static: bool) -> None:
        """Count a call that ran its Python. It compiled if any of the kernels, known by these hashes, is new."""
        with _lock:
            new = sources - self._sources
            if len(self._sources) > _MOST_SOURCES:
                self._sources.clear()
            self._sources |= sources
            compiled = bool(new) or not self.others
            self.kernels += len(new)
            self.compiles += compiled
            self.reruns += not compiled
            data["outcome"] = "compile" if compiled else "rerun"
            self.others.append((*call, data))
        # A function that reruns anyway loses nothing by a miss, and kernels take sizes and floats at run time.
        costly = [miss for miss in data["misses"] if static or not miss.get("run_time")]
        if costly and (compiled or not data["rerun_reasons"]):
            self._note_misses(costly)

    def _note_misses(self, misses: list[kinds.Miss]) -> None:
        """Warn, once, when at least half of the latest calls have missed."""
        calls = self.stats().calls
        self.costly.append((calls, misses))
        if self.warned or len(self.costly) < _STORM or calls - self.costly[0][0] >= 2 * _STORM:
            return
        self.warned = True
        found = [miss for _, each in self.costly for miss in each]
        [(source, times)] = Counter(miss["source"] for miss in found).most_common(1)
        miss = next(miss for miss in reversed(found) if miss["source"] == source)
        warn(
            f"{self.name} keeps missing its guards: `{source}` changed in {times} recent calls, last from "
            f"{miss['old']} to {miss['new']}. Fix: {str(miss['fix']).rstrip('.')}. Its .explain() shows each call.",
            RecompileWarning,
        )

    def trace(self) -> Any:
        from .._traces.trace import Trace

        calls = sorted([*self.others.copy(), *self.followed.copy(), *self.replayed.copy()], key=lambda call: call[0])
        events = [
            Event(
                "call",
                self.name,
                start,
                end - start,
                None,
                locate(site),
                data if type(data) is dict else data[0](*data[1:]),
            )
            for start, end, site, data in calls
        ]
        labels = {event.location.file: file_label(event.location.file) for event in events if event.location}
        dropped = self.stats().calls - len(events)
        return Trace(events, {"call": dropped} if dropped > 0 else {}, {"title": self.name, "labels": labels}, "guards")


class Progress:
    """One line on stderr, which appears only if compiling has taken over a second."""

    def __init__(self, name: str) -> None:
        self.name, self.start, self.shown = name, time.monotonic(), 0.0

    def __call__(self, done: int, total: int) -> None:
        now = time.monotonic()
        if now - self.start > _PATIENCE and now - self.shown > _REFRESH:
            self.shown = now
            self.show(f"Compiling {self.name}: kernel {done + 1} of {total}", "")

    def close(self) -> None:
        if self.shown:
            self.show(f"Compiled {self.name} in {time.monotonic() - self.start:.1f} s", "\n")

    def show(self, text: str, end: str) -> None:
        print(f"\r{text:<{len(self.name) + 36}}", end=end, file=sys.stderr, flush=True)
