"""What a view is given and what it returns."""

from __future__ import annotations

import json
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ..._base.location import Location, file_label


class Line(NamedTuple):
    """A line of the outline that stands in for a view as plain text and as HTML without scripts."""

    text: str
    children: Sequence[Line] = ()


@dataclass
class Report:
    """A view's answer. In `finding`, `notes` and the outline, backticks mark code."""

    finding: str
    data: dict[str, Any] = field(default_factory=dict)
    outline: Sequence[Line] = ()
    notes: list[str] = field(default_factory=list)
    tone: str = "info"  # or "good", "warning", "error"


class Table:
    """Values that many rows share, stored once and referred to by index."""

    def __init__(self) -> None:
        self.values: list[Any] = []
        self._index: dict[Hashable, int] = {}

    def add(self, value: Any) -> int:
        key = value if isinstance(value, str) else (repr(value),)
        index = self._index.setdefault(key, len(self.values))
        if index == len(self.values):
            self.values.append(value)
        return index


class Page:
    """What the views of one trace share. A view's data should come to at most `budget` bytes of JSON."""

    def __init__(self, labels: Mapping[str, str], budget: int) -> None:
        self.budget = budget
        self.places: list[dict[str, Any]] = []
        self._labels = labels
        self._index: dict[tuple[str, int], int] = {}

    def place(self, location: Location | Mapping[str, Any] | None) -> int | None:
        """The index by which every view refers to a line of source."""
        location = as_location(location)
        if location is None:
            return None
        file, line, function, text = location
        index = self._index.setdefault((file, line), len(self.places))
        if index == len(self.places):
            label = self._labels.get(file) or file_label(file)
            self.places.append({"file": file, "label": label, "line": line, "function": function, "text": text[:300]})
        return index

    def forget_places(self, keep: int) -> None:
        del self.places[keep:]
        self._index = {key: index for key, index in self._index.items() if index < keep}

    def where(self, location: Location | Mapping[str, Any] | None) -> str:
        """A line as sentences name it: `In[7] line 3`."""
        location = as_location(location)
        if location is None:
            return "an unknown line"
        return f"{self._labels.get(location.file) or file_label(location.file)} line {location.line}"


def as_location(value: Any) -> Location | None:
    """A location, from an event's field or from the object that stands for one inside data."""
    if isinstance(value, Mapping) and "file" in value:
        line = value.get("line")
        function, text = str(value.get("function") or ""), str(value.get("text") or "")
        return Location(str(value["file"]), line if isinstance(line, int) else 0, function, text)
    return value if isinstance(value, Location) else None


def json_size(value: Any) -> int:
    return len(json.dumps(value, separators=(",", ":")))


def count(number: int, noun: str, plural: str = "") -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def duration(ns: float) -> str:
    for unit, scale in (("s", 1e9), ("ms", 1e6), ("µs", 1e3)):
        if abs(ns) >= scale * 0.9995:
            return f"{_three_digits(ns / scale)} {unit}"
    return f"{ns:.0f} ns"


def size(nbytes: float) -> str:
    for unit, scale in (("TB", 1e12), ("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if abs(nbytes) >= scale * 0.9995:
            return f"{_three_digits(nbytes / scale)} {unit}"
    return f"{nbytes:.0f} B"


def share(part: float, whole: float) -> str:
    return "<1%" if 0 < part < whole / 200 else f"{part / whole if whole else 0:.0%}"


def clipped(text: str, length: int) -> str:
    return text if len(text) <= length else text[: length - 1] + "…"


def quoted(code: str) -> str:
    """Code or a name, short enough for a sentence."""
    return f"`{clipped(code, 64).replace('`', chr(39))}`"


def _three_digits(value: float) -> str:
    return f"{value:.{0 if abs(value) >= 99.95 else 1 if abs(value) >= 9.995 else 2}f}"
