"""Merging the traces of several ranks, and what the merged timeline says about their communication."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable

from .._base import kinds
from .._base.events import Event, is_a, of_kind
from .trace import Trace
from .views.report import duration

Interval = tuple[int, int]


def _united(intervals: Iterable[Interval]) -> list[Interval]:
    united: list[Interval] = []
    for start, end in sorted(intervals):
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
            if event.kind == kinds.BACKWARD:
                passes[event.parent].append(event)
        computing = [(nodes[0].start_ns, nodes[-1].start_ns + nodes[-1].duration_ns) for nodes in passes.values()]
        for start, end in _united(
            (e.start_ns, e.start_ns + e.duration_ns) for e in events if e.kind == kinds.COLLECTIVE
        ):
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
            if is_a(event, kinds.COLLECTIVE) and "sequence" in event.data:
                arrivals[event.data["sequence"]][rank] = event.start_ns
    waits: dict[int, list[Interval]] = defaultdict(list)
    for times in arrivals.values():
        if len(times) > 1:
            *_, previous, last = sorted(times, key=times.__getitem__)
            waits[last].append((times[previous], times[last]))
    # Several collectives may be waiting for a rank at once.
    lateness = Counter({rank: sum(end - start for start, end in _united(late)) for rank, late in waits.items()})
    return [
        f"The others wait most for rank {rank}: it came last to {len(waits[rank])} of {len(arrivals)} collectives, "
        f"by {duration(late)} in all."
        for rank, late in lateness.most_common(1)
    ]


def _buckets(events: list[Event]) -> list[str]:
    layouts = {e.name: e.data["buckets"] for _, e in of_kind(events, kinds.MARK) if "buckets" in e.data}
    return [
        f"{name.capitalize()}: " + "; ".join(f"[{b[0]}{f' … {b[-1]}' if b[1:] else ''}]" for b in buckets[:12]) + "."
        for name, buckets in layouts.items()
    ]


def merge(traces: list[Trace], offsets_ns: list[int]) -> Trace:
    """One trace with a lane for each rank. Each rank's times move by its offset."""
    events: list[Event] = []
    ranks, files = [], dict[str, str]()
    for rank, (trace, offset) in enumerate(zip(traces, offsets_ns, strict=True)):
        first = len(events)
        # Each rank of a notebook has its own file for the same cell.
        same = {
            file: files.setdefault(label, file)
            for file, label in trace.meta.get("labels", {}).items()
            if label[:3] == "In["
        }
        for event in trace.events:
            data = {**event.data, "lane": f"rank {rank} {event.data.get('lane', '')}".strip()}
            if data.get("forward") is not None:
                data["forward"] += first
            parent = None if event.parent is None else event.parent + first
            location = event.location and event.location._replace(file=same.get(event.location[0], event.location[0]))
            events.append(
                Event(event.kind, event.name, event.start_ns + offset, event.duration_ns, parent, location, data)
            )
        ranks.append(events[first:])
    dropped = sum((Counter(trace.dropped) for trace in traces), Counter[str]())
    findings = [*_straggler(ranks), *_overlap(ranks), *_buckets(ranks[0])]
    labels = {file: label for trace in traces for file, label in trace.meta.get("labels", {}).items()}
    meta = {"title": f"{len(traces)} ranks", **traces[0].meta, "labels": labels, "findings": findings}
    return Trace(events, dropped, meta, view="profile")
