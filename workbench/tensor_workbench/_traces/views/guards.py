"""The guards view: what each call of a compiled function did, and what changed when it missed."""

from __future__ import annotations

from collections import Counter
from typing import Any

from ..._base import kinds
from ..._base.events import Event, of_kind
from ..recording import Recording
from .report import Line, Page, Report, Table, as_location, count, duration, json_size, quoted

Call = Event[kinds.Call]

_OUTCOMES = ("replay", "rerun", "compile")
_SETTLED_AFTER = 8
_MERGE_FROM = 240
_ITEMS_PER_CALL = 200
_SOURCE_LENGTH = 20_000


def build(trace: Recording, page: Page) -> Report | None:
    calls = of_kind(trace.events, kinds.CALL)
    if not calls:
        return Report("No compiled function was called.") if trace.view == "guards" else None
    events = [event for _, event in calls]
    runs = _runs(calls)
    shared, encoded, room = Table(), list[dict[str, Any]](), page.budget - 6000
    for run in reversed(runs):
        known = len(shared.values)
        entry = _encode(run, shared, page)
        room -= json_size([entry, shared.values[known:]])
        if room < 0 and encoded:
            break
        encoded.append(entry)
    notes = []
    if len(encoded) < len(runs):
        notes.append(f"To keep this output small, the strip starts at call {encoded[-1]['number']:,}.")
    totals: list[dict[str, Any]] = [
        {"outcome": outcome, "calls": len(times), "ns": sum(times)}
        for outcome in _OUTCOMES
        if (times := [event.duration_ns for event in events if event.data.get("outcome") == outcome])
    ]
    causes = Counter(str(miss.get("source")) for event in events for miss in event.data.get("misses", ()))
    finding, tone = _finding(events, page)
    data = {"totals": totals, "causes": causes.most_common(4), "calls": encoded[::-1], "shared": shared.values}
    summary = ", ".join(f"{total['calls']:,} {total['outcome']} ({duration(total['ns'])})" for total in totals)
    return Report(finding, data, [Line(f"calls: {summary}"), *_outline(_runs(calls, merge=True), page)], notes, tone)


class _Run:
    """Calls in a row of one function, from one line, of which only the first has anything to tell."""

    def __init__(self, number: int, index: int, event: Call) -> None:
        self.number, self.index, self.event = number, index, event
        self.calls, self.ns = 1, event.duration_ns

    def takes(self, event: Call) -> bool:
        first = self.event
        same = (event.name, event.location) == (first.name, first.location)
        same = same and {**event.data, "layer_call": 0} == {**first.data, "layer_call": 0}
        return same and event.data.get("outcome") != "compile"


def _runs(calls: list[tuple[int, Call]], merge: bool = False) -> list[_Run]:
    runs: list[_Run] = []
    for number, (index, event) in enumerate(calls, 1):
        if (merge or len(calls) > _MERGE_FROM) and runs and runs[-1].takes(event):
            runs[-1].calls += 1
            runs[-1].ns += event.duration_ns
        else:
            runs.append(_Run(number, index, event))
    return runs


def _encode(run: _Run, shared: Table, page: Page) -> dict[str, Any]:
    event = run.event

    def reasons(items: list[kinds.Reason]) -> int:
        return shared.add([{**item, "location": page.place(item.get("location"))} for item in items[:_ITEMS_PER_CALL]])

    kernels = [
        {**kernel, "source": shared.add(str(kernel.get("source") or "")[:_SOURCE_LENGTH])}
        for kernel in event.data.get("kernels", [])[:_ITEMS_PER_CALL]
    ]
    return {
        "number": run.number,
        "calls": run.calls,
        "ns": run.ns,
        "event": run.index,
        "name": event.name,
        "place": page.place(event.location),
        "outcome": event.data.get("outcome", "rerun"),
        "library": event.data.get("library"),
        "notice": event.data.get("error") or event.data.get("notice"),
        "misses": shared.add(event.data.get("misses", [])[:_ITEMS_PER_CALL]),
        "reruns": reasons(event.data.get("rerun_reasons", [])),
        "flushes": reasons(event.data.get("flushes", [])),
        "kernels": shared.add(kernels),
    }


def _change(miss: kinds.Miss) -> str:
    return f"`{miss.get('source')}` went from {miss.get('old')} to {miss.get('new')}"


def _settled(name: str, events: list[Call]) -> str:
    """What may vary, if the latest calls of a function of ours have all replayed although something does."""
    latest = [event.data for event in events if event.name == name][-_SETTLED_AFTER:]
    is_settled = all(data.get("outcome") == "replay" and data.get("library") != "torch" for data in latest)
    return latest[-1].get("notice", "") if is_settled else ""


def _finding(events: list[Call], page: Page) -> tuple[str, str]:
    # A call that would have rerun anyway lost nothing by its miss, and misses are over once a replay admits them.
    varies = {name: notice for name in dict.fromkeys(e.name for e in events) if (notice := _settled(name, events))}
    costly = [e for e in events if e.data.get("outcome") == "compile" or not e.data.get("rerun_reasons")]
    costly = [event for event in costly if event.name not in varies]
    missed = [event for event in costly if event.data.get("misses")]
    if missed and all(miss.get("warm_up") for miss in missed[0].data["misses"]):
        del missed[0]
    if missed:
        causes = Counter((event.name, str(miss.get("source"))) for event in missed for miss in event.data["misses"])
        [((name, source), times)] = causes.most_common(1)
        missed, calls = [e for e in missed if e.name == name], sum(event.name == name for event in events)
        event, miss = next(
            (e, miss) for e in reversed(missed) for miss in e.data["misses"] if str(miss.get("source")) == source
        )
        where = page.where(event.location)
        notice = next((f" {e.data['notice']}" for e in reversed(events) if e.name == name and e.data.get("notice")), "")
        last = next(e for e in reversed(events) if e.name == name).data
        slow = last.get("rerun_reasons") or last.get("flushes")
        if slow and not notice and (last.get("library") == "torch" or (slow[0].get("location") and slow[0].get("fix"))):
            notice = f" Besides, {_reason(slow[0], page)}."
        if len(missed) == 1:
            verb = "recompiled" if event.data.get("outcome") == "compile" else "missed its guards"
            others = len(event.data["misses"]) - 1
            more = f" (and {count(others, 'other difference')})" if others else ""
            return f"`{name}` {verb} once: {_change(miss)}{more}, {where}.{notice}", "info"
        verb = "recompiled" if all(e.data.get("outcome") == "compile" for e in missed) else "missed its guards"
        cause = f": `{source}` changed {count(times, 'time')}, last from {miss.get('old')} to {miss.get('new')}"
        if times == 1:
            cause = f", each time for another reason. First {_change(miss)}"
        return (
            f"`{name}` {verb} in {len(missed):,} of {count(calls, 'call')}, which cost "
            f"{duration(sum(e.duration_ns for e in missed))}{cause}, {where}.{notice}"
        ), "warning"
    # A function of ours may have settled since. PyTorch's run uncompiled for some inputs and not for others.
    telling = [event for event in events if event.data.get("library") == "torch" and event.data.get("rerun_reasons")]
    for event in reversed({event.name: event for event in events + telling}.values()):
        if reasons := event.data.get("rerun_reasons") or event.data.get("flushes"):
            why = _reason(reasons[0], page).removeprefix("graph break: ")
            return f"`{event.name}` {_slow_path(event, events)}: {why}.", "warning"
    names = {event.name for event in events}
    subject = f"`{events[0].name}`" if len(names) == 1 else count(len(names), "compiled function")
    replays = sorted(event.duration_ns for event in events if event.data.get("outcome") == "replay")
    if not replays:
        return f"{subject} ran {count(len(events), 'time')} with no guard miss, and has not replayed yet.", "info"
    typical = duration(replays[(len(replays) - 1) // 2])
    ending = f". {next(iter(varies.values()))}" if varies else ", with no miss."
    return f"{subject} replayed {len(replays):,} of {count(len(events), 'call')}, in {typical} each{ending}", "good"


def _reason(item: kinds.Reason, page: Page) -> str:
    text = str(item.get("reason")).rstrip(".")
    if item.get("source") and str(item["source"]) not in text:
        text += f" (`{item['source']}`)"
    at = as_location(item.get("location"))
    return text + (f", {page.where(at)}" if at else "") + (f" ({quoted(at.text)})" if at and at.text else "")


def _slow_path(event: Call, events: list[Call]) -> str:
    if event.data.get("library") != "torch":
        return "reruns its Python on every call"
    calls = [other for other in events if other.name == event.name]
    if event.data.get("rerun_reasons"):
        eager = sum("rerun_reasons" in call.data for call in calls)
        return (
            f"ran {'partly ' * bool(event.data.get('flushes'))}uncompiled in {eager:,} of {count(len(calls), 'call')}"
        )
    lines = len(event.data.get("flushes", ()))
    return f"has graph breaks at {lines} lines. The first" if lines > 1 else "has a graph break"


def _outline(runs: list[_Run], page: Page) -> list[Line]:
    def fix(item: kinds.Miss | kinds.Reason) -> str:
        return f". Fix: {item['fix']}" if item.get("fix") else ""

    lines = []
    for run in runs[-60:]:
        event, data = run.event, run.event.data
        details = [
            Line(f"`{m.get('source')}`: {m.get('old')} → {m.get('new')}{fix(m)}") for m in data.get("misses", ())
        ]
        stays, flushed = ("", "") if data.get("library") == "torch" else ("stays on rerun: ", "flushed: ")
        details += [Line(f"{stays}{_reason(item, page)}{fix(item)}") for item in data.get("rerun_reasons", ())]
        details += [Line(f"{flushed}{_reason(item, page)}{fix(item)}") for item in data.get("flushes", ())]
        if data.get("outcome") == "compile" and (kernels := data.get("kernels")):
            fused = [Line(f"{kernel.get('name')}: {', '.join(kernel.get('operators', ()))}") for kernel in kernels]
            details.append(Line(count(len(kernels), "kernel"), fused))
        numbers = f"call {run.number}" if run.calls == 1 else f"calls {run.number} to {run.number + run.calls - 1}"
        where = page.where(event.location)
        lines.append(Line(f"{numbers} of {event.name}, {where}: {data.get('outcome')}  [{duration(run.ns)}]", details))
    return lines
