import gzip
import io
import json
import random
import struct
import warnings
from pathlib import Path

import pytest

from support import require
from tensor_workbench._base.events import Event
from tensor_workbench._base.location import Location
from tensor_workbench._traces import formats
from tensor_workbench._traces.formats import TraceFileError, fxt, json_stream
from tensor_workbench._traces.trace import Trace, load_trace

FIXTURES = Path(__file__).parent / "fixtures"
SUFFIXES = [".wbtrace", ".fxt", ".json"]


def sample():
    line = Location("train.py", 3, "step", "y = x @ w")
    shapes = {"inputs": [{"name": "x", "shape": [2, 3]}], "inferred": True}
    start = 1_700_000_000_123_456_789
    events = [
        Event("op", "matmul", start, 5_001, None, line, shapes),
        Event("kernel", "gemm µ<b>", start + 1, 4_000, 0, line, {"flops": 2**40, "offset": -3, "rate": 0.5}),
        Event("alloc", "alloc", start + 2, 0, 1, line, {"bytes": 64, "total": 64}),
        Event("backward", "MatmulBackward", start + 6_000, 700, None, line, {"forward": 0, "lane": "worker"}),
    ]
    return Trace(events, {"op": 2}, {"title": "A step", "labels": {"train.py": "In[1]"}}, "dispatch")


def complete(name, ts, dur, tid=1, **more):
    return {"ph": "X", "name": name, "ts": ts, "dur": dur, "pid": 1, "tid": tid, **more}


@pytest.fixture
def read(tmp_path):
    def read(content, **options):
        path = tmp_path / "misleading.txt"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return load_trace(path, **options)

    return read


def saved(tmp_path, suffix, trace=None):
    (trace or sample()).save(tmp_path / f"saved{suffix}")
    return (tmp_path / f"saved{suffix}").read_bytes()


def outline(trace):
    return [(e.name, e.start_ns, e.duration_ns, e.parent) for e in trace.events]


@pytest.mark.parametrize("packing", ["", ".gz"])
@pytest.mark.parametrize("suffix", [*SUFFIXES, ".html"])
def test_every_format_keeps_everything_and_is_told_by_content(tmp_path, read, suffix, packing):
    loaded, original = read(saved(tmp_path, suffix + packing)), sample()
    assert (loaded.events, loaded.dropped, loaded.view) == (original.events, original.dropped, original.view)
    assert loaded.meta == original.meta


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_files_of_version_1_still_read(suffix):
    assert load_trace(FIXTURES / f"version-1{suffix}").events == sample().events


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_later_version_is_refused(tmp_path, read, suffix):
    with pytest.raises(TraceFileError, match=r"version 2.*upgrade"):
        read(saved(tmp_path, suffix).replace(b'"version":1', b'"version":2'))


@pytest.mark.parametrize("suffix", [".wbtrace", ".json"])
def test_our_json_reads_the_same_with_its_keys_sorted(tmp_path, read, suffix):
    assert read(json.dumps(json.loads(saved(tmp_path, suffix)), sort_keys=True, indent=2)).events == sample().events


def test_an_independent_reader_accepts_our_fxt(tmp_path):
    require("fxt")
    from fxt.models import DurationCompleteEventRecord
    from fxt.reader import parse_records

    many = [Event("op", f"op {i}", i * 10, 5, data={"lane": f"lane {i % 300}"}) for i in range(34_000)]
    for trace in (sample(), Trace(many)):  # The second overflows the tables of strings and threads.
        result = parse_records(io.BytesIO(saved(tmp_path, ".fxt", trace)))
        (provider,) = result.records_by_provider.values()
        spans = [r for r in provider.records if isinstance(r, DurationCompleteEventRecord)]
        # That reader gives a span's end, which is what the format stores, as `duration_ns`.
        assert [(s.name, s.timestamp_ns, s.duration_ns) for s in spans] == [
            (e.name, e.start_ns, e.start_ns + e.duration_ns) for e in trace.events if e.duration_ns
        ]
        assert load_trace(tmp_path / "saved.fxt").events == trace.events


def test_our_chrome_json_is_plain_json(tmp_path):
    spans = [r for r in json.loads(saved(tmp_path, ".json"))["traceEvents"] if r["ph"] == "X"]
    assert [(r["name"], r["ts"], r["dur"]) for r in spans][::2] == [("matmul", 0, 5.001), ("MatmulBackward", 6, 0.7)]


def test_a_capture_in_the_manner_of_magic_trace(read):
    def words(*values):
        return struct.pack(f"<{len(values)}Q", *values)

    def string(text):
        return words(2 | 2 << 4 | 1 << 16 | len(text) << 32) + text.ljust(8, b"\0")

    def edge(begins, time):
        return words(4 | 2 << 4 | (2 if begins else 3) << 16 | 1 << 24 | 1 << 48, time)

    # A long initialization record, two ticks a nanosecond, one string slot used again, and events out of order.
    content = fxt.MAGIC + words(1 | 4 << 4, 2 * 10**9, 0, 0) + words(3 | 3 << 4 | 1 << 16, 7, 8)
    content += string(b"inner") + edge(True, 20) + edge(False, 20) + string(b"outer") + edge(True, 10) + edge(False, 40)
    trace = read(content)
    assert outline(trace) == [("outer", 5, 15, None), ("inner", 10, 0, 0)]
    assert {(e.kind, e.data["lane"]) for e in trace.events} == {("span", "thread 8")}


RECORDS = [
    complete("child", 2, 1.5, args={"n": [{"ph": "X"}, {"ph": "X"}]}),
    complete("parent", 2, 8, cat="fee"),
    {"ph": "B", "name": "other", "ts": "1", "pid": 1, "tid": 2},
    {"ph": "E", "ts": 4, "pid": 1, "tid": 2},
    {"ph": "M", "name": "thread_name", "pid": 1, "tid": 2, "args": {"name": "stream 7"}},
]
ARRAY = json.dumps(RECORDS, indent=1)


@pytest.mark.parametrize("chunk", [7, 150, 2**20])
@pytest.mark.parametrize(
    "content",
    [
        ARRAY,
        json.dumps({"before": [{"ph": 1}], "n": 123456.789, "traceEvents": RECORDS, "after": [{"ph": 1}, {"ph": 2}]}),
        "\ufeff" + ARRAY,
        ARRAY.replace("\n", "\r\n"),
        ARRAY[:-1],
        ARRAY[:-1] + ",\n",
        ARRAY[:-1] + ",{}]",
        ARRAY.encode("utf-16"),
        gzip.compress(ARRAY.encode()),
    ],
    ids=["array", "object", "bom", "crlf", "unclosed", "comma", "empty-last", "utf-16", "gzip"],
)
@pytest.mark.filterwarnings("error")
def test_spellings_of_chrome_json_read_the_same(read, monkeypatch, content, chunk):
    monkeypatch.setattr(json_stream, "_CHUNK", chunk)
    trace = read(content)
    assert outline(trace) == [("parent", 2000, 8000, None), ("child", 2000, 1500, 0), ("other", 1000, 3000, None)]
    assert [e.data["lane"] for e in trace.events] == ["thread 1", "thread 1", "stream 7"]


def test_a_trace_of_torch_profiler(tmp_path):
    torch = require("torch")
    with torch.profiler.profile(profile_memory=True) as profile:
        torch.ones(64, 64) @ torch.ones(64, 64)
    profile.export_chrome_trace(str(tmp_path / "torch.json"))
    events = load_trace(tmp_path / "torch.json").events
    (mm,) = (e for e in events if e.name == "aten::mm")
    assert events[mm.parent].name == "aten::matmul"
    assert max(e.data["total"] for e in events if e.kind == "alloc") >= 3 * 64 * 64 * 4


@pytest.mark.parametrize("suffix", [*SUFFIXES, ".fxt.gz", ".json.gz"])
def test_a_truncated_file_gives_what_is_whole_and_a_warning(tmp_path, read, suffix):
    events = [Event("op", f"op {i}", i * 10, 5) for i in range(3000)]
    content = saved(tmp_path, suffix, Trace(events))
    with pytest.warns(UserWarning, match="truncated"):
        trace = read(content[: len(content) // 2 + 3])
    assert 1000 < len(trace.events) < 2000 and trace.events == events[: len(trace.events)]
    assert "truncated" in str(trace)


def test_damaged_records_and_unfinished_spans_are_reported(read):
    records = [complete("a", 0, 9), complete("b", "soon", 1), complete("c", 1e999, 1), 5, {"ph": "B", "ts": 2}]
    with pytest.warns(UserWarning) as caught:
        trace = read(json.dumps(records))
    assert [e.duration_ns for e in trace.events] == [9000, 7000]
    assert "1 spans never end" in str(caught[0].message) and "3 damaged" in str(caught[1].message)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "empty"),
        (bytes(range(256)), "not a trace"),
        (b'{"cells": []}', "not a trace"),
        (b"[1, 2, 3]", "not a trace"),
        (b"<html>hello</html>", "web page"),
        (b'[{"ph": "X",\n"ts" 1, "and so on": "and on"}]', "line 2"),
        (b"[] []", "more follows"),
        (b"[" * 100_000, "100 deep"),
        (b'[{"args":' + b"[" * 150 + b"]" * 150 + b"}]", "100 deep"),
        (json.dumps([{"ph": "B", "ts": 0}] * 10_001), "10,000 deep"),
        (gzip.compress(b"[" + b" " * 2_000_000), "unpacks to more than 1,000,000"),
        (fxt.MAGIC + bytes(64), "no whole event"),
    ],
    ids=lambda value: value[:12] if isinstance(value, str) else "",
)
def test_nonsense_and_excess_are_refused(read, content, message):
    with pytest.raises(TraceFileError, match=message):
        read(content, max_bytes=1_000_000)


def test_a_failed_save_leaves_the_old_file(tmp_path, monkeypatch):
    def failing(trace):
        yield b"half"
        raise OSError("disk full")

    before = saved(tmp_path, ".fxt")
    monkeypatch.setitem(formats._WRITERS, ".fxt", failing)
    with pytest.raises(OSError, match="disk full"):
        sample().save(tmp_path / "saved.fxt")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [before]
    with pytest.raises(ValueError, match=r"\.wbtrace"):
        sample().save(tmp_path / "saved.png")


def mutated(content, rng):
    content = bytearray(content)
    for _ in range(rng.randint(1, 4)):
        at = rng.randrange(len(content))
        content[at : at + rng.choice([0, 1, 1, 1, 8])] = rng.choice([rng.randbytes(1), rng.randbytes(8), b"9", b""])
    return bytes(content[: rng.choice([None, None, rng.randrange(len(content))])])


def retyped(value, rng):
    if rng.random() < 0.04:
        return rng.choice([None, -1, 10**30, 1e999, "x", "\ud800", [], [[1]], {}, {"file": 1}, True])
    if isinstance(value, dict):
        return {key: retyped(item, rng) for key, item in value.items()}
    return [retyped(item, rng) for item in value] if isinstance(value, list) else value


@pytest.mark.parametrize("own", [True, False])
@pytest.mark.parametrize("suffix", [*SUFFIXES, ".json.gz"])
def test_fuzzed_files_are_refused_or_give_a_trace_that_displays(tmp_path, read, suffix, own):
    content, rng, loaded = saved(tmp_path, suffix), random.Random(0), 0
    if not own:
        content = content.replace(b"tensor-workbench", b"another-producer").replace(b"tensorWorkbench", b"other")
    for i in range(400):
        is_text = suffix in (".json", ".wbtrace")
        candidate = json.dumps(retyped(json.loads(content), rng)) if is_text and i % 2 else mutated(content, rng)
        try:
            with warnings.catch_warnings(action="ignore"):
                trace = read(candidate)
        except TraceFileError:
            continue
        loaded += 1
        assert all(e.duration_ns >= 0 and (e.parent is None or e.parent < n) for n, e in enumerate(trace.events))
        assert str(trace)
    assert loaded > 10 or (suffix == ".wbtrace" and not own)
