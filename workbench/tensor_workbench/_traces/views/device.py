"""The device view: how busy each GPU was, its kernels and copies by time, and the host's call behind each idle gap."""

from __future__ import annotations

from collections import Counter
from typing import Any

import numpy as np

from ..._base.totals import number
from ..device_work import COLLECTIVE, COPY, ROLES, DeviceWork, Gap, role, short_name, united
from ..recording import Recording
from .report import Line, Page, Report, clipped, count, duration, quoted, share, size

_BINS = 480
_MOST_DEVICES = 16
_MOST_GAPS = 12
_OUTLINE_ROWS = 10
_ANNOTATIONS = ("user_annotation", "python_function")

Row = dict[str, Any]


def build(trace: Recording, page: Page) -> Report | None:
    roles = {i: found for i, event in enumerate(trace.events) if (found := role(event))}
    if not roles:
        return Report("No work ran on a GPU.") if trace.view == "device" else None
    window = trace.meta.get("device_window")
    work = DeviceWork(trace.events, roles, window and (int(window[0]), int(window[1])))
    names = trace.meta.get("devices")
    names = names if isinstance(names, dict) else {}
    ranked = sorted(work.devices, key=lambda key: -work.busy(work.devices[key]))[:_MOST_DEVICES]
    devices = [_device(work, key, str(names.get(key, ""))) for key in ranked]
    gaps, gap_count = work.gaps(work.devices[ranked[0]], _MOST_GAPS)
    most = max(min(page.budget // 6000, 200), 3)
    data = {
        "extent": work.extent,
        "devices": devices,
        "kernels": _totals(work, [i for i in roles if roles[i] != COPY], page, most),
        "copies": _totals(work, [i for i in roles if roles[i] == COPY], page, most),
        "gaps": [_gap(work, gap, page) for gap in gaps],
    }
    notes = _notes(work, devices, gap_count)
    whole = (
        max(e.start_ns + e.duration_ns for e in trace.events) - min(e.start_ns for e in trace.events) if window else 0
    )
    if whole > 1.1 * work.extent:
        notes.insert(0, f"The device was watched for {duration(work.extent)} of the recording's {duration(whole)}.")
    return Report(_finding(data, page), data, _outline(data), notes)


def _device(work: DeviceWork, key: str, name: str) -> Row:
    """For each role, the percentage of each stretch of the trace that the device spent on it."""
    own = work.devices[key]
    edges = np.linspace(0, max(work.extent, 1), _BINS + 1)
    tracks = {}
    for kind in ROLES:
        if chosen := [i for i in own if work.roles[i] == kind]:
            start, end, _ = united(work.start[chosen], work.end[chosen])
            done = np.cumsum(end - start)
            so_far = np.interp(edges, np.stack([start, end], 1).ravel(), np.stack([done - (end - start), done], 1).flat)
            percent = np.ceil(np.diff(so_far) / edges[1] * 100 - 1e-6)  # Rounded up, so that a short kernel shows.
            tracks[kind] = {"busy": int(done[-1]), "percent": percent.astype(int).tolist()}
    busy = work.busy(own)
    computing = work.busy([i for i in own if work.roles[i] != COLLECTIVE])
    label = clipped(f"GPU {key}".strip(), 20)
    return {"label": label, "name": clipped(name, 60), "busy": busy, "exposed": busy - computing, "tracks": tracks}


def _totals(work: DeviceWork, chosen: list[int], page: Page, most: int) -> list[Row]:
    events = work.events
    by_name: dict[str, list[int]] = {}
    for i in chosen:
        by_name.setdefault(events[i].name, []).append(i)
    times = Counter({name: sum(events[i].duration_ns for i in calls) for name, calls in by_name.items()})
    rows = []
    for name, ns in times.most_common(most):
        calls = by_name[name]
        operators: Counter[str] = Counter()
        for i in calls:
            operators[work.operator(work.launch(i))] += events[i].duration_ns
        longest = max(calls, key=lambda i: events[i].duration_ns)
        launch = work.launch(longest)
        rows.append(
            {
                "name": clipped(short_name(name), 200),
                "full": clipped(name, 600),
                "role": work.roles[longest],
                "calls": len(calls),
                "ns": ns,
                "bytes": sum(number(events[i].data.get("bytes")) for i in calls),
                "operators": [[clipped(op, 120), time] for op, time in operators.most_common(6) if op],
                "event": longest,
                "place": page.place(events[longest if launch is None else launch].location),
            }
        )
    return rows


def _gap(work: DeviceWork, gap: Gap, page: Page) -> Row:
    wait = work.wait(gap)
    event = None if wait.event is None else work.events[wait.event]
    if wait.queued:
        why = "its next work had been launched already, and waited for another stream or device"
    elif event is None:
        why = "the host was in no recorded call"
    else:
        call, operator = quoted(event.name), work.operator(wait.event).split(" in ")[-1]
        if event.data.get("category") in _ANNOTATIONS:
            call = f"Python, under {call}"
        elif operator and operator != event.name:
            call += f" under {quoted(operator)}"
        why = f"the host spent {share(wait.ns, gap.ns)} of it in {call}"
    return {
        "start": gap.start,
        "ns": gap.ns,
        "why": why,
        "before": None if gap.before is None else clipped(short_name(work.events[gap.before].name), 200),
        "event": wait.event,
        "place": page.place(event.location if event else None),
    }


def _finding(data: Row, page: Page) -> str:
    first, extent = data["devices"][0], data["extent"]
    who = "The GPU" if len(data["devices"]) == 1 else f"{first['label']}, the busiest,"
    finding = f"{who} was busy for {duration(first['busy'])} over {duration(extent)} ({share(first['busy'], extent)})"
    copying = first["tracks"].get(COPY, {}).get("busy", 0)
    for ns, what in ((copying, "on copies"), (first["exposed"], "on communication alone")):
        if 4 * ns >= first["busy"] > 0:
            finding += f", {duration(ns)} of that {what}"
    finding += "."
    for top in data["kernels"][:1]:
        by = f" from {quoted(top['operators'][0][0].split(' in ')[0])}" if len(top["operators"]) == 1 else ""
        finding += (
            f" The top kernel is {quoted(top['name'])}, {duration(top['ns'])} in {count(top['calls'], 'call')}{by}."
        )
    for gap in data["gaps"][:1]:
        place = None if gap["place"] is None else page.places[gap["place"]]
        where = f", at {place['label']} line {place['line']}" if place else ""
        if 20 * gap["ns"] >= extent:
            finding += f" The longest idle gap is {duration(gap['ns'])}: {gap['why']}{where}."
    return finding


def _notes(work: DeviceWork, devices: list[Row], gaps: int) -> list[str]:
    first = devices[0]
    idle = f"{first['label']} was idle for {duration(work.extent - first['busy'])} in {count(gaps, 'gap')}."
    notes = [f"{idle} Busy time counts work that overlaps on several streams once; the tables count each kernel."]
    if len(work.devices) > len(devices):
        notes.append(f"The {len(devices)} busiest of {len(work.devices):,} devices are drawn.")
    if str(work.events[next(iter(work.roles))].data.get("lane")).endswith("(emulated)"):
        notes.append("The CUDA device is emulated, so its times say nothing about a GPU's.")
    return notes


def _outline(data: Row) -> list[Line]:
    def work(row: Row) -> str:
        about = [count(row["calls"], "call")] + [size(row["bytes"])] * bool(row["bytes"])
        about += [f"from `{operator}`" for operator, _ in row["operators"][:2]]
        return f"{duration(row['ns']):>8}  `{clipped(row['name'], 80)}`  ({', '.join(about)})"

    sections = {
        "Devices": [f"{duration(d['busy']):>8}  {d['label']} {d['name']}".rstrip() for d in data["devices"]],
        "Kernels": list(map(work, data["kernels"][:_OUTLINE_ROWS])),
        "Copies": list(map(work, data["copies"][:_OUTLINE_ROWS])),
        "Idle gaps": [f"{duration(g['ns']):>8}  at {duration(g['start'])}: {g['why']}" for g in data["gaps"][:5]],
    }
    return [Line(title, list(map(Line, rows))) for title, rows in sections.items() if rows]
