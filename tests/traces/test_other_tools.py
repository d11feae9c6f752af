"""Files as other tools really write them, and our files as those tools need them."""

import io
import json
import warnings

import pytest

import tensor_workbench as wb
from support import require
from tensor_workbench._base.events import Event
from tensor_workbench._traces.display import MIME_TYPE
from tensor_workbench._traces.formats import TraceFileError, json_stream
from views import samples

BADLY_WRITTEN = {
    rb'"name": "lib\site-packages\new.py(3): f"': r"lib\site-packages\new.py(3): f",
    b'"name": "{"kind": "cpu"}(3): f"': '{"kind": "cpu"}(3): f',
    b'"name": "C:\\"': "C:\\",
    b'"name": "one " quote"': 'one " quote',
    b'"name": "f", "args": {"occupancy": N/A, "rate": -inf}': "f",
    b'"name": "f", "args": {"Input Dims": [[1, 2], , []]}': "f",
    b'"name": "\x01\xfe(0): f"': "\x01\ufffd(0): f",
    b'"name" "f"': None,
}


@pytest.mark.parametrize("chunk", [40, 2**20])
@pytest.mark.parametrize("position", [0, 2, 4])
@pytest.mark.parametrize("odd", BADLY_WRITTEN)
def test_a_badly_written_event_loses_no_other(tmp_path, monkeypatch, odd, position, chunk):
    monkeypatch.setattr(json_stream, "_CHUNK", chunk)
    middles, names = [b'"name": "sound"'] * 4, ["sound"] * 4
    middles.insert(position, odd)
    names[position:position] = filter(None, [BADLY_WRITTEN[odd]])
    rows = [b'{\n "ph": "X", %s, "pid": 1, "ts": %d, "dur": 5\n}' % (text, 10 * i) for i, text in enumerate(middles)]
    (tmp_path / "t.json").write_bytes(b'{"traceEvents": [\n' + b",\n".join(rows) + b'\n],\n"traceName": "t"}')
    with warnings.catch_warnings(record=True, action="always") as caught:
        assert [event.name for event in wb.load_trace(tmp_path / "t.json").events] == names
    assert len(caught) == (b"\xfe" not in odd)


@pytest.mark.parametrize("quote", ['"', ""])
def test_wall_clock_times_keep_their_nanoseconds(tmp_path, quote):
    starts = range(1_750_000_000_000_000_001, 1_750_000_000_000_050_000, 1370)
    rows = [f'{{"ph": "X", "dur": 1.36, "ts": {quote}{ns // 1000}.{ns % 1000:03}{quote}}}' for ns in starts]
    (tmp_path / "t.json").write_text(f"[{', '.join(rows)}]")
    assert [event.start_ns for event in wb.load_trace(tmp_path / "t.json").events] == list(starts)


def overlapping():
    spans = [("op", 0, 50), ("collective", 10, 60), ("collective", 20, 80), ("op", 60, 30), ("op", 80, 40)]
    return wb.Trace([Event(kind, f"{kind} {start}", start * 1000, ns * 1000) for kind, start, ns in spans])


def test_spans_that_overlap_are_async_events_in_json(tmp_path):
    overlapping().save(tmp_path / "t.json")
    records = json.loads((tmp_path / "t.json").read_text())["traceEvents"]
    assert [record["name"] for record in records if record["ph"] == "X"] == ["op 0", "op 60"]
    edges = [(record["ph"], record["id"], record["ts"]) for record in records if record["ph"] in "be"]
    assert edges == [("b", 1, 10), ("e", 1, 70), ("b", 2, 20), ("e", 2, 100), ("b", 4, 80), ("e", 4, 120)]
    assert wb.load_trace(tmp_path / "t.json").events == overlapping().events


def test_spans_that_overlap_are_async_events_in_fxt(tmp_path):
    require("fxt")
    from fxt.reader import parse_records

    overlapping().save(tmp_path / "t.fxt")
    (provider,) = parse_records(io.BytesIO((tmp_path / "t.fxt").read_bytes())).records_by_provider.values()
    edges = [(r.correlation_id, r.timestamp_ns // 1000) for r in provider.records if "Async" in type(r).__name__]
    assert edges == [(1, 10), (1, 70), (2, 20), (2, 100), (4, 80), (4, 120)]
    assert wb.load_trace(tmp_path / "t.fxt").events == overlapping().events


def test_a_page_without_events_gives_its_views(tmp_path):
    original = samples.guards()._repr_mimebundle_()
    (tmp_path / "page.html").write_text(original["text/html"], "utf-8")
    trace = wb.load_trace(tmp_path / "page.html")
    assert str(trace).splitlines()[0] == original["text/plain"].splitlines()[0] and "not the events" in str(trace)
    assert json.dumps(trace._repr_mimebundle_()[MIME_TYPE]["views"]) == json.dumps(original[MIME_TYPE]["views"])
    (tmp_path / "page.html").write_text(original["text/html"].replace('workbench">H4sI', 'workbench">AAAA'), "utf-8")
    with pytest.raises(TraceFileError, match="damaged"):
        wb.load_trace(tmp_path / "page.html")
