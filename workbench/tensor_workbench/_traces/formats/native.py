"""Our own format: one JSON object, a header and then the events."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator
from typing import Any

from ..recording import Recording
from .common import MAX_TIME, Reading, header

encode = json.JSONEncoder(separators=(",", ":"), default=str).encode


def array(items: Iterable[Any]) -> Iterator[bytes]:
    """A JSON array with an item on each line."""
    yield b"["
    for i, item in enumerate(items):
        yield f"{',' if i else ''}\n{encode(item)}".encode()
    yield b"\n]"


def write(trace: Recording) -> Iterator[bytes]:
    events = trace.events
    yield f'{{"tensorWorkbench":{encode(header(trace))},"events":'.encode()
    yield from array(
        {
            "kind": event.kind,
            "name": event.name,
            "start_ns": event.start_ns,
            "duration_ns": event.duration_ns,
            "parent": event.parent,
            "location": event.location,
            "data": event.data,
        }
        for event in events
    )
    yield b"}\n"


def read(items: list[Any], reading: Reading) -> None:
    names = reading.names
    for item in items:
        try:
            start, duration, data = int(item["start_ns"]), int(item.get("duration_ns", 0)), item.get("data", {})
            if not (abs(start) < MAX_TIME and 0 <= duration < MAX_TIME and type(data) is dict):
                raise ValueError
            kind, name = names[item["kind"]], names[item.get("name", "")]
            reading.add(kind, name, start, duration, item.get("parent"), item.get("location"), data)
        except (KeyError, TypeError, ValueError, OverflowError):
            reading.skip_own()
