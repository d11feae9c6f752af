"""Merging the traces of several ranks, and what the merged timeline says about their communication."""

from __future__ import annotations

import dataclasses
from collections import Counter, defaultdict
from collections.abc import Iterable

from .._base.events import Event
from .trace import Trace
from .views.report import duration

Interval = tuple[int, int]


def _united(events: Iterable[Event]) -> list[Interval]:
    united: list[Interval] = []
    for start, end in sorted((e.start_ns, e.start_ns + e.duration_ns) for e in events):
        if united and start <= united[-1][1]:
            united[-1] = (united[-1][0], max(end, united[-1][1]))
        else:
            united.append((start, end))
    return united


def _overlap(ranks: list[list[Event]]) -> list[str]:
    total = hidden = 0
    for events in ranks:
        passes: dict[int | None, list[Event]] = defaultdict(list)
        for event in events:
            if event.kind == "backward":
                passes[event.parent].append(event)
        computing = [(nodes[0].start_ns, nodes[-1].start_ns + nodes[-1].duration_ns) for nodes in passes.values()]
        for start, end in _united(e for e in events if e.kind == "collective"):
            total += end - start
            hidden += sum(max(0, min(end, last) - max(start, first)) for first, last in computing)
    if not total:
        return []
    return [
        f"Communication took {duration(total // len(ranks))} a rank, "
        f"and {hidden / total:.0%} of it overlapped backward."
    ]


def _straggler(ranks: list[list[Event]]) -> list[str]:
    arrivals: dict[str, dict[int, int]] = defaultdict(dict)
    for rank, events in enumerate(ranks):
        for event in events:
            if event.kind == "collective" and "sequence" in event.data:
                arrivals[event.data["sequence"]][rank] = event.start_ns
    lateness: Counter[int] = Counter()
    lasts: Counter[int] = Counter()
    for times in arrivals.values():
        if len(times) > 1:
            *_, previous, last = sorted(times, key=times.__getitem__)
            lateness[last] += times[last] - times[previous]
            lasts[last] += 1
    return [
        f"The others wait most for rank {rank}: it came last to {lasts[rank]} of {len(arrivals)} collectives, "
        f"by {duration(late)} in all."
        for rank, late in lateness.most_common(1)
    ]


def _buckets(events: list[Event]) -> list[str]:
    layouts = {e.name: e.data["buckets"] for e in events if e.kind == "mark" and "buckets" in e.data}
    return [
        f"{name.capitalize()}: " + "; ".join(f"[{b[0]}{f' … {b[-1]}' if b[1:] else ''}]" for b in buckets[:12]) + "."
        for name, buckets in layouts.items()
    ]


def merge(traces: list[Trace], offsets_ns: list[int]) -> Trace:
    """One trace with a lane for each rank. Each rank's times move by its offset."""
    events: list[Event] = []
    ranks = []
    for rank, (trace, offset) in enumerate(zip(traces, offsets_ns, strict=True)):
        first = len(events)
        for event in trace.events:
            data = {**event.data, "lane": f"rank {rank} {event.data.get('lane', '')}".strip()}
            if data.get("forward") is not None:
                data["forward"] += first
            parent = None if event.parent is None else event.parent + first
            events.append(dataclasses.replace(event, start_ns=event.start_ns + offset, parent=parent, data=data))
        ranks.append(events[first:])
    dropped = sum((Counter(trace.dropped) for trace in traces), Counter[str]())
    findings = [*_straggler(ranks), *_overlap(ranks), *_buckets(ranks[0])]
    return Trace(events, dropped, {**traces[0].meta, "findings": findings}, view="profile")
