"""A trace as a notebook output or a page: the payload that the viewer draws, and fallbacks that need no viewer."""

from __future__ import annotations

import base64
import gzip
import importlib
import json
from collections.abc import Iterator, Sequence
from html import escape
from importlib.resources import files
from typing import Any

from . import exported
from .heap import collector_paused
from .recording import Recording
from .views import VIEWS
from .views.report import Line, Page, Report, clipped, count, json_size

__all__ = ["MIME_TYPE", "VIEWS", "mime_bundle", "payload", "plain_text", "standalone_page"]

MIME_TYPE = "application/vnd.tensor-workbench.trace+json"
PAYLOAD_VERSION = 1
# An output holds the payload twice, once compressed, and a notebook file indents it. All that must fit in 2 MB.
INLINE_BUDGET = 700_000
PAGE_BUDGET = 64_000_000
_CELLS_BUDGET = 60_000
_OUTLINE_LINES = 200
_LINE_LENGTH = 240


@collector_paused()
def _reports(trace: Recording, budget: int) -> tuple[dict[str, Report], Page]:
    """The views that have something to say, the preferred one first, within `budget` bytes together."""
    names = sorted(VIEWS, key=lambda name: name != trace.view)
    trace.events  # noqa: B018 (collecting the events fills in the labels)
    page = Page(trace.meta.get("labels", {}), budget)
    if shown := exported.read(trace.meta.get("exported")):
        return exported.reports(shown, page), page
    reports, used = {}, 0
    for name in names:
        allowance = (budget - used - json_size(page.places)) * 2 // 3
        report = _fitted(name, trace, page, max(allowance, 0))
        if report is not None:
            reports[name] = report
            used += json_size(report.data)
    return reports or {trace.view: Report("Nothing was recorded.")}, page


def _fitted(name: str, trace: Recording, page: Page, allowance: int) -> Report | None:
    build = importlib.import_module(f"{__package__}.views.{name}").build
    known = len(page.places)
    page.budget = allowance
    for _ in range(4):
        page.forget_places(known)
        try:
            report: Report | None = build(trace, page)
        except (AttributeError, LookupError, TypeError, ValueError) as error:
            # Events may come from any file. The other views still have their say.
            return Report(
                clipped(f"This view cannot make sense of the trace's events: {error!r}", _LINE_LENGTH), tone="error"
            )
        if report is None:
            return None
        report.finding = clipped(report.finding, 1000)
        taken = json_size(report.data) + json_size(page.places[known:])
        if taken <= allowance:
            return report
        page.budget = int(page.budget * 0.8 * allowance / taken)
    page.forget_places(known)
    assert report is not None
    return Report(report.finding, {}, report.outline, ["The picture is too large to show here."], report.tone)


def _notes(trace: Recording) -> list[str]:
    notes = [clipped(str(warning), 1000) for warning in trace.meta.get("warnings", ())[:20]]
    if trace.dropped:
        kinds = ", ".join(f"{number:,} {kind}" for kind, number in sorted(trace.dropped.items()))
        kept, lost = count(len(trace.events), "event"), sum(trace.dropped.values())
        notes.append(f"The recording was full: it kept {kept} and dropped {lost:,} ({kinds}).")
    return notes


def _envelope(trace: Recording, reports: dict[str, Report], page: Page) -> dict[str, Any]:
    views = [
        {"id": name, "title": title, "finding": r.finding, "tone": r.tone, "notes": r.notes, "data": r.data or None}
        for name, title in VIEWS.items()
        if (r := reports.get(name))
    ]
    return {
        "version": PAYLOAD_VERSION,
        "title": clipped(str(trace.meta.get("title", "")), _LINE_LENGTH),
        "preferred": next(iter(reports)),
        "notes": _notes(trace),
        "places": page.places,
        "cells": _cells(trace, page),
        "views": views,
    }


def _cells(trace: Recording, page: Page) -> dict[str, Any]:
    """The cells that the places lie in. One that does not fit is known by its id alone."""
    known, room = trace.meta.get("cells"), _CELLS_BUDGET
    cells = {}
    for file in dict.fromkeys(str(place.get("file")) for place in page.places):
        if isinstance(known, dict) and isinstance(cell := known.get(file), dict):
            fields = {key: str(cell.get(key, "")) for key in ("notebook", "id", "source")}
            fits = json_size(fields) <= room
            cells[file] = fields if fits else {key: fields[key][:256] for key in ("notebook", "id")}
            room -= json_size(cells[file])
    return cells


def payload(trace: Recording, budget: int = PAGE_BUDGET) -> dict[str, Any]:
    """The JSON value that the viewer draws, with the text form for a page that is exported from it."""
    reports, page = _reports(trace, budget)
    return _envelope(trace, reports, page) | {"text": _text(trace, reports)}


def mime_bundle(trace: Recording) -> dict[str, Any]:
    reports, page = _reports(trace, INLINE_BUDGET)
    envelope = _envelope(trace, reports, page)
    return {MIME_TYPE: envelope, "text/html": _html(envelope, reports), "text/plain": _text(trace, reports)}


def plain_text(trace: Recording) -> str:
    return _text(trace, _reports(trace, INLINE_BUDGET)[0])


def standalone_page(trace: Recording) -> str:
    reports, page = _reports(trace, PAGE_BUDGET)
    envelope = _envelope(trace, reports, page)
    return (
        '<!doctype html>\n<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">'
        f"<title>{escape(envelope['title'] or 'Trace')} · Tensor Workbench</title>"
        f'<body data-tensor-workbench-page style="margin:0">{_html(envelope, reports)}</body></html>\n'
    )


def _pruned(outline: Sequence[Line]) -> list[Line]:
    """The outline's first lines, level by level, so that detail gives way before the overview does."""
    top: list[Line] = []
    queue, room = [(outline, top)], _OUTLINE_LINES
    for lines, kept in queue:
        for line in lines[:room]:
            children: list[Line] = []
            kept.append(Line(clipped(line.text, _LINE_LENGTH), children))
            if line.children:
                queue.append((line.children, children))
        if len(lines) > room and (room or kept is top):
            kept.append(Line(f"… and {len(lines) - room:,} more"))
        room = max(room - len(lines), 0)
    return top


def _text(trace: Recording, reports: dict[str, Report]) -> str:
    def indented(lines: Sequence[Line], depth: int) -> Iterator[str]:
        for line in lines:
            yield "  " * depth + line.text
            yield from indented(line.children, depth + 1)

    first = next(iter(reports.values()))
    return "\n".join([first.finding, *indented(_pruned(first.outline), 1), *first.notes, *_notes(trace)])


def _prose(text: str) -> str:
    parts = escape(text).split("`")
    return "".join(f"<code>{part}</code>" if i % 2 else part for i, part in enumerate(parts))


def _details(lines: Sequence[Line]) -> str:
    return "".join(
        f'<details><summary>{_prose(line.text)}</summary><div style="margin-left:1.5em">{_details(line.children)}</div>'
        "</details>"
        if line.children
        else f'<div style="white-space:pre-wrap">{_prose(line.text)}</div>'
        for line in lines
    )


def _html(envelope: dict[str, Any], reports: dict[str, Report]) -> str:
    """Markup that survives a sanitiser, and a script that swaps it for the viewer where scripts may run."""
    first = next(iter(reports.values()))
    notes = "".join(f"<p><em>{_prose(note)}</em></p>" for note in first.notes + envelope["notes"])
    packed = base64.b64encode(gzip.compress(json.dumps(envelope).encode(), 3, mtime=0)).decode()
    viewer = files(__package__).joinpath("viewer.js").read_text("utf-8")
    return (
        f'<div class="tensor-workbench-fallback"><p><strong>{_prose(first.finding)}</strong></p>'
        f"{_details(_pruned(first.outline))}{notes}"
        f'<script type="application/x-tensor-workbench">{packed}</script></div><script>{viewer}</script>'
    )
