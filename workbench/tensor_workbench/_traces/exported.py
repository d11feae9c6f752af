"""The views of an exported page, which stand in for a trace whose events did not travel with them."""

from __future__ import annotations

from typing import Any

import msgspec

from .views import VIEWS
from .views.report import Line, Page, Report, json_size


class _View(msgspec.Struct):
    id: str
    finding: str
    tone: str
    notes: list[str]
    data: dict[str, Any] | None


class Exported(msgspec.Struct):
    """The payload that the viewer draws, and the text form of its first view."""

    version: int
    title: str
    preferred: str
    notes: list[str]
    places: list[dict[str, Any]]
    views: list[_View]
    text: str = ""


def read(payload: Any) -> Exported | None:
    try:
        found = msgspec.convert(payload, Exported)
    except msgspec.ValidationError:
        return None
    found.views = sorted((view for view in found.views if view.id in VIEWS), key=lambda v: v.id != found.preferred)
    return found if found.version == 1 and found.views else None


def reports(exported: Exported, page: Page) -> dict[str, Report]:
    page.places, room = exported.places, page.budget - json_size(exported.places)
    found = {}
    for view in exported.views:
        room -= json_size(view.data)
        notes = view.notes if room >= 0 else [*view.notes, "The picture is too large to show here."]
        found[view.id] = Report(view.finding, view.data if view.data and room >= 0 else {}, (), notes, view.tone)
    outline = [Line(line[2:]) for line in exported.text.splitlines() if line.startswith("  ")]
    found[exported.views[0].id].outline = outline
    return found
