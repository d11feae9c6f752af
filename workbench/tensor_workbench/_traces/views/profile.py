"""The profile view: a flame timeline, and time and memory by activity, line, name and kernel."""

from __future__ import annotations

import heapq
import statistics
from collections import Counter
from collections.abc import Sequence
from typing import Any

from ..._base import kinds
from ..._base.events import Event, of_kind
from ..._base.location import Location
from ..._base.totals import COLLECTION, OTHER
from ..costs import Costs, LineCost, charged_lines, own_files
from ..recording import Recording
from .profile_timeline import Timeline, hue
from .profile_waits import Waits, hidden_waits
from .report import Line, Page, Report, count, duration, json_size, quoted, share, size

_WHOLE_FILE_UP_TO = 60
_OUTLINE_ROWS = 10


def build(trace: Recording, page: Page) -> Report | None:
    events = trace.events
    # The calls of `explain()` alone make a poor timeline, which the guards view draws better.
    if all(event.kind in kinds.INSTANTS or (event.kind, trace.view) == (kinds.CALL, "guards") for event in events):
        return None
    trigger = next((event for _, event in of_kind(events, kinds.MARK) if "trigger" in event.data), None)
    link = trigger and trigger.data.get("cause")
    cause = link if type(link) is int and 0 <= link < len(events) else None
    # The tables describe the call that was caught, not the ordinary ones before it.
    within = cause if cause is not None and events[cause].kind != kinds.LINE else None
    is_cut = within is not None and "clipped" in events[within].data
    within = None if is_cut else within
    sources, charged = trace.meta.get("sources", {}), charged_lines(events, own_files(trace))
    costs, timeline = Costs.of(trace, within), Timeline(events, cause)
    waits = hidden_waits(events, charged)
    rows = max(min(page.budget // 4000, 500), 3)
    data: dict[str, Any] = {
        "total": costs.ns,
        "split": {} if costs.activities[OTHER] * 2 > costs.ns else {k: ns for k, ns in costs.activities.items() if ns},
        "names": _names(costs, rows),
        "kernels": _kernels(costs, rows),
        "layers": _layers(costs, rows),
        "files": _files(costs, waits, sources, page, rows * 2),
        "memory": timeline.memory(max(page.budget // 200, 8)),
        "marks": timeline.marks(),
        "cause": cause,
    }
    data["bars"] = timeline.bars(page, page.budget - json_size(data) - 200 * len(costs.lines), charged)
    if cause is not None:
        data["focus"] = [events[cause].start_ns - timeline.origin, events[cause].duration_ns]
    # Lanes of ranks run side by side, each with a clock of its own.
    clock = costs.ns if "totals" in trace.meta or (trace.meta.get("own_files") and data["split"]) else timeline.extent
    hidden = [f"Hidden synchronisation: {found.sentence(page)}" for found in list(waits.values())[:_OUTLINE_ROWS]]
    finding = " ".join(_findings(trace)[:2] or [*hidden[:1], _finding(costs, data, page, clock)])
    if trigger:
        finding = _caught(events, trigger, cause, page)
        if is_cut:
            finding += f" That call outlasted the ring. Of the whole run, {_costliest(costs, data, page)}"
        elif within is not None:
            finding += f" {_costliest(costs, data, page)}"
    notes = (
        hidden[not trigger :]
        + _meanwhile(costs, page)
        + _notes(trace, timeline, None if within is None else events[within])
    )
    return Report(finding, data, _outline(costs, data, page), notes, "warning" if trigger or hidden else "info")


def _names(costs: Costs, most: int) -> list[dict[str, Any]]:
    named = list(costs.names.items())
    by_self = heapq.nlargest(most // 2 + 1, named, key=lambda item: item[1].self_ns)
    by_total = heapq.nlargest(most // 2 + 1, named, key=lambda item: item[1].total_ns)
    return [
        {
            "name": name[:200],
            "kind": kind[:20],
            "hue": hue(kind, name, cost.activity),
            "calls": cost.calls,
            "self": cost.self_ns,
            "total": cost.total_ns,
        }
        for (kind, name), cost in dict(by_self + by_total).items()
    ]


def _kernels(costs: Costs, most: int) -> list[dict[str, Any]]:
    """Bytes per nanosecond are GB/s. Self time leaves out the compile that a first call may hold."""
    kernels = [(name, cost) for (kind, name), cost in costs.names.items() if kind == kinds.KERNEL and cost.self_ns]
    return [
        {
            "name": name[:200],
            "engine": cost.engine[:20],
            "calls": cost.calls,
            "self": cost.self_ns,
            "gbs": round(cost.bytes / cost.self_ns, 3),
            "gflops": round(cost.flops / cost.self_ns, 3),
        }
        for name, cost in heapq.nlargest(most // 2 + 1, kernels, key=lambda item: item[1].self_ns)
    ]


def _layers(costs: Costs, most: int) -> list[dict[str, Any]]:
    return [
        {"name": name[:200], "calls": cost.calls, "self": cost.ns, "backward": cost.backward_ns}
        for name, cost in heapq.nlargest(most // 2 + 1, costs.layers.items(), key=lambda item: item[1].ns)
    ]


def _files(
    costs: Costs, waits: dict[Any, Waits], sources: dict[str, str], page: Page, most: int
) -> list[dict[str, Any]]:
    """Each file's costly lines among their neighbours, the costliest file first."""
    by_file: dict[str, dict[int, LineCost]] = {}
    for cost in heapq.nlargest(most, costs.lines.values(), key=lambda cost: (cost.location[:2] in waits, cost.ns)):
        by_file.setdefault(cost.location.file, {})[cost.location.line] = cost
    files = []
    for file, measured in by_file.items():
        text = dict(enumerate(sources.get(file, "").rstrip().split("\n"), 1)) if file in sources else {}
        first = next((line for line, code in text.items() if code.strip()), 0)  # A magic's own line is blank here.
        text = {line: code for line, code in text.items() if line >= first}
        near = {line + step for line in measured for step in (-1, 0, 1)}
        shown = measured.keys() | (text.keys() if len(text) <= _WHOLE_FILE_UP_TO else near & text.keys())
        lines = []
        for line in sorted(shown):
            cost = measured.get(line) or LineCost(Location(file, line))
            row: dict[str, Any] = {"line": line, "text": text.get(line, cost.location.text)[:200]}
            if line in measured:
                row |= {"forward": cost.forward_ns, "backward": cost.backward_ns, "allocated": cost.allocated}
                row["place"] = page.place(cost.location)
            if found := waits.get((file, line)):
                row["waits"] = [found.times, found.why]
            lines.append(row)
        files.append({"label": page.where(Location(file, 0)).removesuffix(" line 0"), "lines": lines})
    return files


def _costliest(costs: Costs, data: dict[str, Any], page: Page) -> str:
    line = max(costs.lines.values(), key=lambda cost: cost.ns, default=None)
    if line and line.ns:
        backward = f", {share(line.backward_ns, line.ns)} of that in backward" if line.backward_ns else ""
        text = f"{quoted(line.location.text)}, " if line.location.text else ""
        return f"{share(line.ns, costs.ns)} went to {text}{page.where(line.location)}{backward}.{_also(costs, line)}"
    top = data["names"]
    return f"{quoted(top[0]['name'])} has the most self time, {duration(top[0]['self'])}." if top else ""


def _also(costs: Costs, line: LineCost) -> str:
    """What a line does not tell: that the collector stopped it, or which layer in it is the costly one."""
    if (paused := sum(row.wall_ns for row in costs.rows if row.name == COLLECTION)) > costs.ns / 4:
        return f" Garbage collection took {share(paused, costs.ns)}."
    inside = Counter[str]()
    for row in costs.rows:
        if row.layer is not None and row.location and row.location[:2] == line.location[:2]:
            inside[row.layer] += row.wall_ns
    for name, ns in inside.most_common(1) if 2 * inside.total() > line.ns else ():
        which = "The costliest layer there is" if len(inside) > 1 else "That is in the layer"
        kind = next((row.name for row in costs.rows if (row.layer, row.kind) == (name, kinds.MODULE)), name)
        portion = f", at {share(ns, costs.ns)}" * (len(inside) > 1)
        return f" {which} {quoted(name)}{f' ({kind[:60]})' * (kind != name)}{portion}."
    return ""


def _finding(costs: Costs, data: dict[str, Any], page: Page, extent: float) -> str:
    if not data["split"]:
        spans, lanes = sum(cost.calls for cost in costs.names.values()), len(data["bars"]["lanes"])
        return (
            f"{count(spans, 'span')} in {count(lanes, 'lane')} over {duration(extent)}. {_costliest(costs, data, page)}"
        )
    largest = max(data["split"], key=data["split"].get)
    where = {"Compile": "compiling", "Python": "in Python"}.get(largest, f"in {largest.lower()}")
    ns = data["split"][largest]
    waited = sum(row.wall_ns for row in costs.rows if row.awaits is not None and row.kind == kinds.PYTHON)
    if largest == "Python" and waited > ns / 2:
        ns, where = waited, "waiting"
    return f"{duration(extent)}, {share(ns, costs.ns)} of it {where}. {_costliest(costs, data, page)}"


def _caught(events: Sequence[Event], trigger: Event[kinds.Mark], cause: int | None, page: Page) -> str:
    sentence = f"Caught: {trigger.data['trigger']}"
    if cause is not None and events[cause].kind != kinds.LINE:
        slow = events[cause]
        usual = [
            e.duration_ns
            for e in events[:cause]
            if (e.name, e.kind) == (slow.name, slow.kind) and "clipped" not in e.data
        ]
        if usual:
            before = count(len(usual), "call")
            return f"{sentence}, against a median of {duration(statistics.median(usual))} in the {before} before it."
    at = trigger.location
    return f"{sentence}, at {page.where(at)}{f' ({quoted(at.text)})' if at.text else ''}." if at else f"{sentence}."


def _findings(trace: Recording) -> list[str]:
    """What whoever made the trace found in it, such as which rank the others wait for."""
    found = trace.meta.get("findings")
    return [str(sentence)[:2000] for sentence in found[:8]] if isinstance(found, list) else []


def _meanwhile(costs: Costs, page: Page) -> list[str]:
    """Another thread may sleep or may compete for the interpreter, and the recording cannot tell which."""
    aside = Counter[Location]()
    for row in costs.rows:
        if row.beside and row.location and row.kind == kinds.PYTHON:
            aside[row.location] += row.self_ns - row.wall_ns
    return [
        f"Meanwhile, another thread spent {duration(ns)} in {page.where(line)}. If it computes, it slows this one."
        for line, ns in aside.most_common(1)
        if ns > costs.ns / 2
    ]


def _notes(trace: Recording, timeline: Timeline, within: Event | None) -> list[str]:
    about = [f"Source: {str(trace.meta.get('source', 'wb.trace(), which records no Python calls'))[:200]}."]
    if any(lane.endswith("(emulated)") for lane in timeline.lanes):
        about.append("The CUDA device is emulated, so its times say nothing about a GPU's.")
    if isinstance(overwritten := trace.meta.get("overwritten"), int) and overwritten:
        about.append(f"The ring had already overwritten {count(overwritten, 'earlier event')}.")
    if "totals" in trace.meta and not within:
        about.append(f"The split and the tables cover the whole run, and the timeline {duration(timeline.extent)}.")
    if within:
        about.append(f"The split and the tables describe the call of `{within.name[:100]}` that was caught.")
    notes = [*_findings(trace)[2:], " ".join(about)]
    if timeline.merged:
        notes.append(
            f"To keep this output small, {timeline.merged:,} spans shorter than {duration(timeline.grain)} are merged "
            "into paler bars. The tables count them all, and a saved trace keeps them all."
        )
    if timeline.hidden:
        notes.append(f"{count(timeline.hidden, 'span')} are too deep, or in too many lanes, to be drawn.")
    return notes


def _outline(costs: Costs, data: dict[str, Any], page: Page) -> list[Line]:
    def line(cost: LineCost) -> str:
        extras = [f"backward {duration(cost.backward_ns)}"] * bool(cost.backward_ns)
        extras += [f"allocated {size(cost.allocated)}"] * bool(cost.allocated)
        more = f"  ({', '.join(extras)})" if extras else ""
        return f"{duration(cost.ns):>8}  {page.where(cost.location)}  `{cost.location.text[:100]}`{more}"

    def name(row: dict[str, Any]) -> str:
        calls = count(row["calls"], "call")
        return (
            f"{duration(row['self']):>8}  `{row['name']}`  ({row['kind']}, {duration(row['total'])} in total, {calls})"
        )

    def kernel(row: dict[str, Any]) -> str:
        rates = [f"{row[key]:.3g} {unit}" for key, unit in (("gbs", "GB/s"), ("gflops", "GFLOP/s")) if row[key]]
        return f"{duration(row['self']):>8}  `{row['name']}`  {', '.join(rates)}"

    sections = {
        "Lines": map(line, heapq.nlargest(_OUTLINE_ROWS, costs.lines.values(), key=lambda cost: cost.ns)),
        "Layers": (f"{duration(row['self']):>8}  `{row['name']}`" for row in data["layers"][:_OUTLINE_ROWS]),
        "Self time": map(name, data["names"][:_OUTLINE_ROWS]),
        "Kernels": map(kernel, data["kernels"][:_OUTLINE_ROWS]),
    }
    summary = [f"{part} {duration(ns)} ({share(ns, costs.ns)})" for part, ns in data["split"].items()]
    summary += [f"peak memory {size(data['memory']['peak'])}"] if data["memory"] else []
    outline = [Line(", ".join(summary))] if summary else []
    return outline + [Line(title, lines) for title, rows in sections.items() if (lines := list(map(Line, rows)))]
