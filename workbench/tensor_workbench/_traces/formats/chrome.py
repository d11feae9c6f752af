"""Chrome's trace event JSON, as torch.profiler, viztracer and Perfetto know it."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

from ..._base.events import Data, Event
from ..recording import Recording
from .common import MAX_TIME, Reading, header, lane_numbers, lane_of, overlapping
from .native import array, encode

_BEGIN, _END, _INSTANT, _ASYNC = ("B", "b", "S"), ("E", "e", "F"), ("i", "I", "n", "R"), ("b", "e", "n", "S", "F")
_FLOWS = ("s", "t", "f")
_DECIMAL = re.compile(r"(-?\d{1,19})\.?(\d*)")
_EXACT = 2.0**53 / 1000  # Microseconds whose nanoseconds a double still holds.
_LATEST = MAX_TIME // 1000


def write(trace: Recording) -> Iterator[bytes]:
    events = trace.events
    # A double cannot hold the nanoseconds of a wall clock.
    origin = min((event.start_ns for event in events), default=0)
    yield f'{{"tensorWorkbench":{encode(header(trace) | {"origin_ns": origin})},"traceEvents":'.encode()
    yield from array(_records(events, origin))
    yield b"}\n"


def _records(events: list[Event], origin: int) -> Iterator[Data]:
    lanes = lane_numbers(events)
    for lane, tid in lanes.items():
        yield {"ph": "M", "name": "thread_name", "pid": 1, "tid": tid, "args": {"name": lane or "main"}}
    apart = overlapping(events)
    for i, event in enumerate(events):
        ts = (event.start_ns - origin) / 1000
        record = {"ph": "X", "name": event.name, "cat": event.kind, "pid": 1, "tid": lanes[lane_of(event)], "ts": ts}
        if event.duration_ns or event.kind not in ("mark", "alloc", "counter"):
            record["dur"] = event.duration_ns / 1000
        else:
            record |= {"ph": "i", "s": "t"}
        if i in apart:
            record |= {"ph": "b", "id": i}
        yield record | {"args": event.data, "parent": event.parent, "location": event.location}
        if i in apart:
            del record["dur"]
            yield record | {"ph": "e", "ts": (event.start_ns + event.duration_ns - origin) / 1000}
        if event.kind == "alloc" and "total" in event.data:
            yield {"ph": "C", "name": "memory", "pid": 1, "ts": ts, "args": {"bytes": event.data["total"]}}


def _nanoseconds(microseconds: Any) -> int:
    if type(microseconds) is float and -_EXACT < microseconds < _EXACT:
        return round(microseconds * 1000)
    if type(microseconds) is int:
        ns = microseconds * 1000
    elif type(microseconds) is str and (exact := _DECIMAL.fullmatch(microseconds)):
        ns = int(exact[1] + exact[2][:3].ljust(3, "0"))
    else:
        whole, part = divmod(float(microseconds), 1)
        ns = int(whole) * 1000 + round(part * 1000)
    if not -MAX_TIME < ns < MAX_TIME:
        raise ValueError
    return ns


def read(records: list[Any], reading: Reading) -> None:
    names, lanes, own = reading.names, reading.lanes, reading.header
    for record in records:
        try:
            phase, data = record["ph"], record.get("args")
            if type(data) is not dict:
                data = {}
            if phase == "X" and own is None:
                # Nearly all of a large file: whole spans, whose times a double holds.
                try:
                    start, duration = record["ts"], record["dur"]
                    if 0 <= duration < _EXACT and 0 <= start < (_EXACT if type(start) is float else _LATEST):
                        data["category"] = names[record["cat"]]
                        span = Event(
                            "span", names[record["name"]], round(start * 1000), round(duration * 1000), None, None, data
                        )
                        lanes[record["pid"], record["tid"]].complete.append(span)
                        continue
                except (KeyError, TypeError):
                    pass
            _read_any(record, phase, data, reading)
        except (KeyError, TypeError, ValueError, OverflowError):
            if own is not None:
                reading.skip_own()
            elif record != {}:  # Writers end an array with `{}` to avoid a trailing comma.
                reading.skipped += 1


def _read_any(record: Data, phase: Any, data: Data, reading: Reading) -> None:
    names, lanes, own = reading.names, reading.lanes, reading.header
    if phase == "M":
        _name(record, data, reading)
        return
    if phase in _FLOWS:
        return
    start, name = _nanoseconds(record["ts"]), names[record.get("name", "")]
    ours = own is not None and "parent" in record
    duration = _nanoseconds(record.get("dur", 0)) if phase == "X" or ours else 0
    if duration < 0:  # Perfetto's way to say that a span never ended.
        phase, duration = "B", 0
    if own is not None and ours:
        start += int(own.get("origin_ns", 0))
        reading.add(names[record["cat"]], name, start, duration, record["parent"], record["location"], data)
        return
    if "cat" in record:
        data["category"] = names[record["cat"]]
    process, thread = record.get("pid", 0), record.get("tid", 0)
    if phase in _ASYNC:
        thread = f"async {record.get('cat', '')} {record.get('id', record.get('id2', ''))}"
    if phase == "X":
        lanes[process, thread].complete.append(Event("span", name, start, duration, None, None, data))
    elif phase in _BEGIN or phase in _INSTANT or (phase == "C" and own is None):
        lanes[process, thread].edges.append((start, _opening(phase, name, start, data)))
    elif phase in _END and (own is None or phase != "e"):  # The beginning of an async span of ours gave its length.
        lanes[process, thread].edges.append((start, data))


def _opening(phase: str, name: str, start: int, data: Data) -> Event:
    if name == "[memory]" and "Bytes" in data:  # torch.profiler's allocations.
        change = int(data["Bytes"])
        device = "cuda" if data.get("Device Type") == 1 else "cpu"
        data = {"bytes": abs(change), "total": int(data.get("Total Allocated", 0)), "device": device}
        return Event("alloc", "alloc" if change > 0 else "free", start, 0, data=data)
    return Event("span" if phase in _BEGIN else "counter" if phase == "C" else "mark", name, start, 0, data=data)


def _name(record: Data, args: Data, reading: Reading) -> None:
    process = record.get("pid", 0)
    if args.get("name", args.get("labels")) is None:
        return
    if record.get("name") == "thread_name":
        reading.thread_names[process, record.get("tid", 0)] = reading.names[args["name"]]
    elif record.get("name") == "process_name":
        reading.process_names.setdefault(process, reading.names[args["name"]])
    elif record.get("name") == "process_labels":  # torch.profiler names every process alike, and labels it `GPU 0`.
        reading.process_names[process] = reading.names[args["labels"]]
