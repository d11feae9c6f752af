"""The Fuchsia trace format, which magic-trace writes and Perfetto reads: records of little-endian 64-bit words."""

from __future__ import annotations

import math
import struct
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

from ..._base.events import Data, Event
from ..._base.kinds import SUMMARIES
from ..recording import Recording
from .common import FORMAT, MAX_TIME, Reading, TraceFileError, Truncated, header, lane_numbers, lane_of, overlapping
from .json_stream import decode
from .native import encode

MAGIC = struct.pack("<Q", 0x0016547846040010)

_METADATA, _INITIALIZATION, _STRING, _THREAD, _EVENT, _BLOB, _KERNEL_OBJECT, _LARGE = 0, 1, 2, 3, 4, 5, 7, 15
_INSTANT, _COUNTER, _BEGIN, _END, _COMPLETE, _ASYNC_BEGIN, _ASYNC_INSTANT, _ASYNC_END = range(8)
_NULL, _INT32, _UINT32, _INT64, _UINT64, _DOUBLE, _TEXT, _POINTER, _KOID, _BOOL = range(10)
_INLINE = 0x8000  # In a string reference: the text follows, and the rest is its length.
_LONGEST = 32_000  # Bytes of text that fit in a record.
_PLAIN_ARGUMENTS = 11  # An event holds 15, and four are ours.
_PARENT, _LOCATION, _JSON, _LENGTH = "wb.parent", "wb.location", "wb.json", "wb.duration_ns"


def _record(kind: int, fields: int, body: bytes = b"") -> bytes:
    """A record or an argument: its type, its size in words, 48 bits of fields and a padded body."""
    body += bytes(-len(body) % 8)
    return struct.pack("<Q", kind | (len(body) // 8 + 1) << 4 | fields << 16) + body


class _Writer:
    """Interns strings. Their records gather in `pending`, to be written before the record that uses them."""

    def __init__(self) -> None:
        self.pending: list[bytes] = []
        self.strings = {"": 0}

    def string(self, text: str) -> int:
        index = self.strings.get(text)
        if index is None:
            index = self.strings[text] = len(self.strings)
            raw = text.encode("utf-8", "replace")[:_LONGEST].decode("utf-8", "ignore").encode()
            self.pending.append(_record(_STRING, index | len(raw) << 16, raw))
        return index

    def argument(self, name: str, value: Any) -> bytes:
        key = self.string(name)
        if isinstance(value, bool):
            return _record(_BOOL, key | value << 16)
        if isinstance(value, int):
            if 0 <= value < 2**32:
                return _record(_UINT32, key | value << 16)
            return _record(_INT64 if value < 0 else _UINT64, key, struct.pack("<Q", value % 2**64))
        if isinstance(value, float):
            return _record(_DOUBLE, key, struct.pack("<d", value))
        return _record(_TEXT, key | self.string(value) << 16)

    def flush(self, record: bytes) -> bytes:
        done, self.pending = b"".join([*self.pending, record]), []
        if len(self.strings) > _INLINE - 64:  # The table is full: its slots are used again.
            self.strings = {"": 0}
        return done

    def event(self, kind: int, category: str, name: str, time: int, thread: int, arguments: Data, *tail: int) -> bytes:
        reference = thread if thread < 256 else 0
        fields = kind | len(arguments) << 4 | reference << 8 | self.string(category) << 16 | self.string(name) << 32
        body = struct.pack("<Q", time) + (b"" if reference else struct.pack("<QQ", 1, thread + 1))
        body += b"".join([self.argument(*item) for item in arguments.items()]) + struct.pack(f"<{len(tail)}Q", *tail)
        return self.flush(_record(_EVENT, fields, body))


def _arguments(event: Event) -> Data:
    """An event's fields as arguments. What the format has no type for goes into one JSON text."""
    plain: Data = {}
    rest: Data = {}
    for key, value in event.data.items() if event.kind not in SUMMARIES else ():
        fits = isinstance(value, str | float) or (isinstance(value, int) and -(2**63) <= value < 2**64)
        (plain if fits and len(plain) < _PLAIN_ARGUMENTS else rest)[key] = value
    while rest and len(text := encode(rest)) > _LONGEST:
        del rest[max(rest, key=lambda key: len(encode(rest[key])))]
    if rest:
        plain[_JSON] = text
    if event.location:
        plain[_LOCATION] = encode(event.location._replace(text=event.location.text[:2000]))
    if event.parent is not None:
        plain[_PARENT] = event.parent
    return plain


def write(trace: Recording) -> Iterator[bytes]:
    events, writer = trace.events, _Writer()
    origin = min(min((event.start_ns for event in events), default=0), 0)  # Times have no sign.
    yield MAGIC + _record(_METADATA, 1 | len(FORMAT) << 36, FORMAT.encode()) + _record(_METADATA, 2)
    yield _record(_INITIALIZATION, 0, struct.pack("<Q", 10**9))
    # A model's summaries are too long for a record, and ride in the header.
    summaries = {i: event.data for i, event in enumerate(events) if event.kind in SUMMARIES}
    described = encode(header(trace) | ({"summaries": summaries} if summaries else {})).encode()
    for at in range(0, len(described), _LONGEST):
        piece = described[at : at + _LONGEST]
        yield writer.flush(_record(_BLOB, writer.string(FORMAT) | len(piece) << 16 | 1 << 32, piece))
    yield writer.flush(_record(_KERNEL_OBJECT, 1 | writer.string("python") << 8, struct.pack("<Q", 1)))
    lanes = lane_numbers(events)
    for lane, thread in lanes.items():
        process = _record(_KOID, writer.string("process"), struct.pack("<Q", 1))
        fields = 2 | writer.string(lane or "main") << 8 | 1 << 24
        yield writer.flush(_record(_KERNEL_OBJECT, fields, struct.pack("<Q", thread + 1) + process))
        if thread < 256:
            yield _record(_THREAD, thread, struct.pack("<QQ", 1, thread + 1))
    apart = overlapping(events)
    for i, event in enumerate(events):
        start, thread = event.start_ns - origin, lanes[lane_of(event)]
        if i in apart:
            arguments = _arguments(event) | {_LENGTH: event.duration_ns}
            yield writer.event(_ASYNC_BEGIN, event.kind, event.name, start, thread, arguments, i)
            yield writer.event(_ASYNC_END, event.kind, event.name, start + event.duration_ns, thread, {}, i)
        elif event.duration_ns or event.kind not in ("mark", "alloc", "counter"):
            end = start + event.duration_ns
            yield writer.event(_COMPLETE, event.kind, event.name, start, thread, _arguments(event), end)
        else:
            yield writer.event(_INSTANT, event.kind, event.name, start, thread, _arguments(event))
        if event.kind == "alloc" and isinstance(total := event.data.get("total"), int):
            yield writer.event(_COUNTER, "memory", "memory", start, thread, {"bytes": total}, 0)


@dataclass
class _Provider:
    strings: dict[int, str] = field(default_factory=lambda: {0: ""})
    threads: dict[int, tuple[int, int]] = field(default_factory=dict)
    ticks_per_second: int = 10**9


class _Reader:
    def __init__(self, raw: bytes, reading: Reading) -> None:
        self.raw, self.reading = raw, reading
        self.words = memoryview(raw)[: len(raw) // 8 * 8].cast("Q")
        self.provider = _Provider()
        self.providers = {0: self.provider}
        self.described: list[bytes] = []
        self.json = lru_cache(4096)(lambda text: decode(text)[0])

    def read(self) -> None:
        words, reading = self.words, self.reading
        at, total, count = 1, len(words), 0
        while at < total:
            head = words[at]
            kind = head & 15
            end = at + (head >> 4 & (0xFFFFFFFF if kind == _LARGE else 0xFFF))
            if end == at:
                reading.warnings.append(f"The file is damaged at byte {at * 8:,}; what follows was left out.")
                return
            if end > total:
                raise Truncated
            try:
                if kind == _EVENT:
                    self.event(head, at + 1, end)
                else:
                    self.other(kind, head >> 16, at + 1, end)
            except TraceFileError:
                raise
            except (LookupError, TypeError, ValueError, OverflowError):
                if kind == _EVENT and reading.header:
                    reading.skip_own()
                else:
                    reading.skipped += 1
            at = end
            count += 1
            if not count & 0xFFFF:
                reading.check_count(count)
        if len(self.raw) % 8:
            raise Truncated

    def string(self, reference: int, at: int) -> tuple[str, int]:
        if reference < _INLINE:
            return self.provider.strings[reference], at
        length = reference - _INLINE
        return self.reading.names[self.raw[at * 8 : at * 8 + length].decode("utf-8", "replace")], at + (length + 7) // 8

    def arguments(self, count: int, at: int) -> tuple[Data, int]:
        words, strings = self.words, self.provider.strings
        data: Data = {}
        for _ in range(count):
            head = words[at]
            kind, key, small = head & 15, head >> 16 & 0xFFFF, head >> 32
            name, body = (strings[key], at + 1) if key < _INLINE else self.string(key, at + 1)
            if kind == _UINT32:
                data[name] = small
            elif kind == _TEXT:
                data[name] = strings[small] if small < _INLINE else self.string(small & 0xFFFF, body)[0]
            elif kind in (_UINT64, _POINTER, _KOID):
                data[name] = words[body]
            elif kind == _INT32:
                data[name] = small - (small >> 31 << 32)
            elif kind == _INT64:
                data[name] = words[body] - (words[body] >> 63 << 64)
            elif kind == _DOUBLE:
                number = struct.unpack("<d", struct.pack("<Q", words[body]))[0]
                data[name] = number if math.isfinite(number) else str(number)
            elif kind in (_NULL, _BOOL):
                data[name] = bool(small & 1) if kind == _BOOL else None
            at += head >> 4 & 0xFFF
        return data, at

    def event(self, head: int, at: int, end: int) -> None:
        words, provider, reading = self.words, self.provider, self.reading
        if self.described:
            self.claim()
        kind, rate = head >> 16 & 15, provider.ticks_per_second
        start = stop = words[at] if rate == 10**9 else words[at] * 10**9 // rate
        if reference := head >> 24 & 0xFF:
            thread, at = provider.threads[reference], at + 1
        else:
            thread, at = (words[at + 1], words[at + 2]), at + 3
        category, at = self.string(head >> 32 & 0xFFFF, at)
        name, at = self.string(head >> 48, at)
        data, at = self.arguments(head >> 20 & 15, at)
        if kind == _COMPLETE:
            stop = max(words[at] if rate == 10**9 else words[at] * 10**9 // rate, start)
        if at + (kind == _COUNTER or kind >= _COMPLETE) > end or stop >= MAX_TIME:
            raise ValueError
        if reading.header:
            if kind == _ASYNC_BEGIN:
                stop = min(start + max(int(data.pop(_LENGTH)), 0), MAX_TIME - 1)
            if kind not in (_COUNTER, _ASYNC_END):
                parent, where = data.pop(_PARENT, None), data.pop(_LOCATION, None)
                if _JSON in data:
                    data.update(self.json(data.pop(_JSON)))
                reading.add(category, name, start, stop - start, parent, where and self.json(where), data)
            return
        if category:
            data["category"] = category
        if kind > _ASYNC_END:
            return
        lane = reading.lanes[thread if kind < _ASYNC_BEGIN else (thread[0], f"async {category} {words[at]}")]
        if kind == _COMPLETE:
            lane.complete.append(Event("span", name, start, stop - start, None, None, data))
        elif kind in (_END, _ASYNC_END):
            lane.edges.append((start, data))
        else:
            role = "span" if kind in (_BEGIN, _ASYNC_BEGIN) else "counter" if kind == _COUNTER else "mark"
            lane.edges.append((start, Event(role, name, start, 0, None, None, data)))

    def other(self, kind: int, fields: int, at: int, end: int) -> None:
        words, provider, reading = self.words, self.provider, self.reading
        if kind == _STRING:
            provider.strings[fields & 0x7FFF] = self.string(_INLINE | min(fields >> 16 & 0x7FFF, (end - at) * 8), at)[0]
            provider.strings[0] = ""
        elif kind == _THREAD:
            provider.threads[fields & 0xFF] = words[at], words[at + 1]
        elif kind == _INITIALIZATION:
            provider.ticks_per_second = words[at] or 10**9
        elif kind == _METADATA and fields & 15 in (1, 2):
            self.provider = self.providers.setdefault(fields >> 4 & 0xFFFFFFFF, _Provider())
        elif kind == _BLOB:
            name, at = self.string(fields & 0xFFFF, at)
            if name == FORMAT:
                self.described.append(self.raw[at * 8 : at * 8 + (fields >> 16 & 0x7FFF)])
        elif kind == _KERNEL_OBJECT:
            self.claim()
            name, after = self.string(fields >> 8 & 0xFFFF, at + 1)
            if fields & 0xFF == 1:
                reading.process_names[words[at]] = name
            elif fields & 0xFF == 2:
                reading.thread_names[self.arguments(fields >> 24 & 15, after)[0].get("process"), words[at]] = name

    def claim(self) -> None:
        if self.described:
            text, self.described = b"".join(self.described).decode(), []
            self.reading.claim(decode(text)[0])


def read(raw: bytes, reading: Reading) -> None:
    _Reader(raw, reading).read()
