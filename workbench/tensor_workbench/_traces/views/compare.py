"""The compare view: how far two runs are apart at each layer, forward and backward."""

from __future__ import annotations

from ..._base.events import Event, of_kind
from ..._base.kinds import DIFFERENCE
from ..model.tree import figure
from ..recording import Recording
from .report import Line, Page, Report

_FIGURES = ("inputs", "weights", "outputs", "gradient", "weight_gradients")
_BYTES_FOR_A_CALL = 260
_BEFORE_THE_CULPRIT = 150  # Lines of text.


def build(trace: Recording, page: Page) -> Report | None:
    if "comparison" not in trace.meta:
        return None
    comparison, calls = trace.meta["comparison"], [event for _, event in of_kind(trace.events, DIFFERENCE)]
    culprit = next((i for i, event in enumerate(calls) if event.data["culprit"]), 0)
    room = max(page.budget // _BYTES_FOR_A_CALL, 1)
    shown = calls[max(min(culprit - room // 2, len(calls) - room), 0) :][:room]
    rows = [
        {**event.data, "name": event.name, "place": page.place(event.location)}
        | {name: (value := event.data.get(name)) and float(f"{value:.3g}") for name in (*_FIGURES, "allowed")}
        for event in shown
    ]
    notes = [f"The picture shows {len(shown):,} of the {len(calls):,} calls."] if len(shown) < len(calls) else []
    outline = [_line(event) for event in calls[max(culprit - _BEFORE_THE_CULPRIT, 0) :]]
    data = {"calls": rows, "sides": comparison["sides"]} if rows else {}
    return Report(comparison["finding"], data, outline, notes, comparison["tone"])


def _line(event: Event) -> Line:
    difference = event.data
    parts = [
        f"{name.replace('_', ' ')} {figure(event.data[name])}" for name in _FIGURES if event.data[name] is not None
    ]
    call = f", call {difference['call'] + 1}" if difference["call"] else ""
    return Line(f"`{event.name}` ({difference['type']}){call}: {', '.join(parts)}{'  ← first' * difference['culprit']}")
