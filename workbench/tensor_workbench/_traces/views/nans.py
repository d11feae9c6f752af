"""The NaN view: where a NaN or an infinity was born, from which values, and how it reached the loss."""

from __future__ import annotations

from typing import Any

from ..._base.events import Event
from ..recording import Recording
from .report import Line, Page, Report, count

_BIRTHS_SHOWN = 12
_PATH_ENDS = 15
_NAMES = {"nan": "A NaN", "inf": "An infinity", "-inf": "A negative infinity"}


def build(trace: Recording, page: Page) -> Report | None:
    births = [(index, event) for index, event in enumerate(trace.events) if event.kind == "nan"]
    if not births:
        return Report("No NaN or unintended infinity was born.", tone="good") if trace.view == "nans" else None
    shown = births[:_BIRTHS_SHOWN]
    notes = [f"{count(len(births) - len(shown), 'later birth')} are not shown."] if len(births) > len(shown) else []
    data = {"births": [_encode(index, event, page) for index, event in shown]}
    outline = _details(births[0][1], page) + [Line(_sentence(e, page), _details(e, page)) for _, e in shown[1:]]
    return Report(_sentence(births[0][1], page), data, outline, notes, "error")


def _sentence(event: Event, page: Page) -> str:
    data = event.data
    where = f"the backward of `{event.name}`" if data.get("phase") == "backward" else f"`{event.name}`"
    # What follows a value in brackets is a remark for the picture.
    values = [
        (value.get("name"), str(value.get("value")).partition("(")[0].strip()) for value in data.get("inputs", ())
    ]
    inputs = " and ".join([f"`{name}` = {value}" for name, value in values if value][:3])
    when = f", after {count(data['passes'], 'backward pass', 'backward passes')}" if data.get("passes") else ""
    index = f" at index {data['index']}" if data.get("index") else ""
    what = _NAMES.get(str(data.get("value")), "A NaN")
    if data.get("given"):
        return f"{what} came in with the data: {where} was the first to read it, {page.where(event.location)}{when}."
    born = f"{what} was born in {where}, {page.where(event.location)}"
    return f"{born}, from {inputs}{index}{when}." if inputs else f"{born}{index}{when}."


def _path(event: Event) -> list[dict[str, Any]]:
    path = list(event.data.get("path", ()))
    if len(path) > 2 * _PATH_ENDS + 1:
        path[_PATH_ENDS:-_PATH_ENDS] = [{"name": f"… {len(path) - 2 * _PATH_ENDS:,} more"}]
    return path


def _encode(index: int, event: Event, page: Page) -> dict[str, Any]:
    data = event.data
    return {
        "event": index if event.parent is None else event.parent,
        "name": event.name,
        "place": page.place(event.location),
        "phase": data.get("phase", "forward"),
        "value": str(data.get("value", "nan")),
        "index": data.get("index"),
        "inputs": [{"name": v.get("name"), "value": str(v.get("value"))} for v in data.get("inputs", ())[:12]],
        "explanation": data.get("explanation") or "",
        "path": [{"name": step.get("name"), "place": page.place(step.get("location"))} for step in _path(event)],
    }


def _details(event: Event, page: Page) -> list[Line]:
    lines = [Line(f"{page.where(event.location)}: {event.location.text}")] if event.location else []
    lines += [Line(sentence) for sentence in str(event.data.get("explanation") or "").replace(". ", ".\n").splitlines()]
    steps = [
        Line(f"{step.get('name')}, {page.where(step['location'])}" if step.get("location") else str(step.get("name")))
        for step in _path(event)
    ]
    return [*lines, Line("its path onward:", steps)] if steps else lines
