import base64
import json

import numpy as np
import pytest

import tensor_workbench as wb
from tensor_workbench._base.events import Event
from tensor_workbench._base.location import Location
from tensor_workbench._traces import display
from tensor_workbench._traces.ranks import merge

SOURCE = "y = f(x)\n# a comment\ny.backward()\n"


def sample(kernel_ns=400, file="cell.py"):
    first, last = Location(file, 1, "", "y = f(x)"), Location(file, 3, "", "y.backward()")
    inside_a_library = Location("site-packages/layers.py", 9)
    events = [
        Event("line", first.text, 0, 600 + kernel_ns, None, first),
        Event("python", "f", 50, 550 + kernel_ns, 0, first),
        Event("python", "f", 100, 500 + kernel_ns, 1, first),
        Event("op", "matmul", 200, 400 + kernel_ns, 2, inside_a_library),
        Event("kernel", "gemm", 300, 300 + kernel_ns, 3, inside_a_library, {"bytes": 800, "flops": 2000}),
        Event("compile", "gemm", 300, 300, 4, inside_a_library),
        Event("alloc", "alloc", 600, 0, 3, inside_a_library, {"bytes": 64, "total": 64}),
        Event("line", last.text, 5000, 300, None, last),
        Event("backward", "MatmulBackward", 5000, 250, 7, inside_a_library, {"forward": 3}),
    ]
    return wb.Trace(events, meta={"sources": {file: SOURCE}}, view="profile")


def view(trace, budget=display.PAGE_BUDGET):
    return next(view for view in display.payload(trace, budget)["views"] if view["id"] == trace.view)


def column(bars, name, dtype):
    return np.frombuffer(base64.b64decode(bars[name]), dtype)


def test_time_is_split_by_activity_name_kernel_and_line():
    data = view(sample())["data"]
    assert data["split"] == {"Python": 250 + 4000, "Dispatch": 350, "Compile": 300, "Kernels": 400}
    (recursive,) = (row for row in data["names"] if row["name"] == "f")
    assert (recursive["calls"], recursive["self"], recursive["total"]) == (2, 150, 950)
    assert [(row["gbs"], row["gflops"]) for row in data["kernels"]] == [(2, 5)]
    (file,) = data["files"]
    assert [(row["text"], row.get("forward"), row.get("backward"), row.get("allocated")) for row in file["lines"]] == [
        ("y = f(x)", 1000, 250, 64),
        ("# a comment", None, None, None),
        ("y.backward()", 50, 0, 0),
    ]


def test_lanes_are_apart_and_overlapping_spans_do_not_share_a_row():
    spans = [("main", 0), ("stream 7", 0), ("stream 7", 50), ("stream 7", 200)]
    trace = wb.Trace([Event("span", "a", start, 100, data={"lane": lane}) for lane, start in spans], view="profile")
    assert view(trace)["data"]["bars"]["lanes"] == [{"name": "main", "rows": [1]}, {"name": "stream 7", "rows": [2, 1]}]


@pytest.mark.parametrize("name", ["short", "a long and different name " * 5 + "{}"])
def test_an_inline_output_merges_short_spans_to_stay_small_and_says_so(name):
    events = [Event("span", name.format(i), i * 100, 60) for i in range(80_000)] + [Event("span", "long", 10**7, 10**6)]
    bundle = wb.Trace(events, view="profile")._repr_mimebundle_()
    assert len(json.dumps(bundle, indent=1)) < 2_000_000 and "are merged" in bundle["text/plain"]
    bars = bundle[display.MIME_TYPE]["views"][0]["data"]["bars"]
    shown = column(bars, "event", "<i4")
    assert np.where(shown < 0, -shown, 1).sum() == len(events) and shown[-1] == 80_000


def test_diff_matches_lines_across_cells_and_files(tmp_path):
    sample(400).save(tmp_path / "before.wbtrace")
    changed = wb.diff(tmp_path / "before.wbtrace", sample(2400, "other.py"))
    moved = {e.name: e.data["after_ns"] - e.data["before_ns"] for e in changed.events if e.data["of"] != "compile"}
    assert {name: ns for name, ns in moved.items() if ns} == {"y = f(x)": 2000, "matmul": 2000, "gemm": 2000}
    assert "`y = f(x)`" in str(changed)
    short, long = (wb.Trace([Event("op", "add", 0, ns)]) for ns in (1000, 4000))
    assert str(wb.diff(long, short)).startswith("4.00× faster: 4.00 µs → 1.00 µs. The largest saving is `add`")
    with pytest.raises(TypeError, match="after must be a trace"):
        wb.diff(short, 3)


def test_the_summary_chart_has_the_same_figures():
    split, time, bandwidth, rate = wb.plot_profile(sample()).data
    assert dict(zip(split.y, split.x, strict=True))["Compile"] == 300e-6
    assert (time.y, bandwidth.x, rate.x) == (("gemm",), (2,), (5,))


def test_ranks_share_their_cells_and_lose_only_the_time_that_they_wait():
    def rank(file, arrival):
        at = Location(file, 1, "", "loss.backward()")
        events = [Event("op", "distributed.wait", arrival, 1000 - arrival, None, at)]
        for n in range(3):
            events.append(
                Event("collective", "all_reduce", arrival, 1000, None, at, {"sequence": n, "lane": "network"})
            )
        return wb.Trace(events, meta={"labels": {file: "In[1]"}})

    report = view(merge([rank("a.py", 0), rank("b.py", 900)], [0, 0]))
    assert "rank 1: it came last to 3 of 3 collectives, by 900 ns in all" in report["finding"]
    assert report["data"]["split"] == {"Communication": 1100}
    assert [(file["label"], file["lines"][0]["forward"]) for file in report["data"]["files"]] == [("In[1]", 1100)]
