"""The NaN view: where a NaN or an infinity was born, from which values, and how it reached the loss."""

from __future__ import annotations

from typing import Any

from ..._base import kinds
from ..._base.events import Event, of_kind
from ..recording import Recording
from .report import Line, Page, Report, count

_BIRTHS_SHOWN = 12
_PATH_ENDS = 15
_NAMES = {"nan": "A NaN", "inf": "An infinity", "-inf": "A negative infinity"}


def build(trace: Recording, page: Page) -> Report | None:
    births = of_kind(trace.events, kinds.NAN)
    if not births:
        return _all_clear(trace) if trace.view == "nans" else None
    shown = births[:_BIRTHS_SHOWN]
    notes = [f"{count(len(births) - len(shown), 'later birth')} are not shown."] if len(births) > len(shown) else []
    data = {"births": [_encode(index, event, page) for index, event in shown]}
    outline = _details(births[0][1], page) + [Line(_sentence(e, page), _details(e, page)) for _, e in shown[1:]]
    return Report(_sentence(births[0][1], page), data, outline, notes, "error")


def _all_clear(trace: Recording) -> Report:
    if unseen := trace.meta.get("unseen"):
        return Report(f"Cannot tell: the values of `{unseen[0]}` tensors could not be read.", tone="warning")
    if any(str(note).startswith(("Passed over", "Gradients over")) for note in trace.meta.get("warnings", ())):
        return Report("No NaN or unintended infinity reached a result.", tone="good")
    return Report("No NaN or unintended infinity was born.", tone="good")


def _sentence(event: Event[kinds.Nan], page: Page) -> str:
    data = event.data
    what, holder = _NAMES.get(str(data.get("value")), "A NaN"), data.get("holder")
    held = f"`{holder}` at {data.get('holder_index')}"
    if not event.name:
        return f"{what} is in {held}, though no result was spoiled by it."
    operator = f"the backward of `{event.name}`" if data.get("phase") == "backward" else f"`{event.name}`"
    about = [kind] if (kind := data.get("layer_class")) and kind != data.get("layer") else []
    about += [f"its call {data['layer_call'] + 1}"] if data.get("layer_call", 0) > data.get("passes", 0) else []
    call = f" ({', '.join(about)})" * bool(about)
    layer = f" in the layer `{data['layer']}`{call}" if "layer" in data else ""
    where = f"{layer}, {page.where(event.location)}"
    when = f", in step {data['step']:,}" if "step" in data and data.get("passes") else ""
    if data.get("passes"):
        when += f", after {count(data['passes'], 'backward pass', 'backward passes')}"
    if data.get("given"):
        origin = f"was already in {held}" if holder else "came in with the data"
        return f"{what} {origin}: {operator} was the first to read it{where}{when}."
    # What follows a value in brackets is a remark for the picture.
    values = [(str(value["name"]), str(value["value"]).partition("(")[0].strip()) for value in data.get("inputs", ())]
    inputs = " and ".join([f"{name if ' ' in name else f'`{name}`'} = {value}" for name, value in values if value][:3])
    index = f", and written to {held}" if holder else f" at index {data['index']}" if data.get("index") else ""
    return f"{what} was born in {operator}{where}{f', from {inputs}' * bool(inputs)}{index}{when}."


def _path(event: Event[kinds.Nan]) -> list[kinds.NanStep]:
    path = list(event.data.get("path", ()))
    if len(path) > 2 * _PATH_ENDS + 1:
        path[_PATH_ENDS:-_PATH_ENDS] = [{"name": f"… {len(path) - 2 * _PATH_ENDS:,} more"}]
    return path


def _encode(index: int, event: Event[kinds.Nan], page: Page) -> dict[str, Any]:
    data = event.data
    return {
        "event": index if event.parent is None else event.parent,
        "name": event.name or data.get("holder"),
        "place": page.place(event.location),
        "layer": data.get("layer"),
        "phase": data.get("phase", "forward"),
        "value": str(data.get("value", "nan")),
        "index": data.get("holder_index", data.get("index")),
        "inputs": [{"name": v.get("name"), "value": str(v.get("value"))} for v in data.get("inputs", ())[:12]],
        "explanation": data.get("explanation") or "",
        "path": [{"name": step.get("name"), "place": page.place(step.get("location"))} for step in _path(event)],
    }


def _details(event: Event[kinds.Nan], page: Page) -> list[Line]:
    lines = [Line(f"{page.where(event.location)}: {event.location.text}")] if event.location else []
    lines += [Line(sentence) for sentence in str(event.data.get("explanation") or "").replace(". ", ".\n").splitlines()]
    steps = [
        Line(
            f"{step.get('name')}, {page.where(step.get('location'))}" if step.get("location") else str(step.get("name"))
        )
        for step in _path(event)
    ]
    return [*lines, Line("its path onward:", steps)] if steps else lines
