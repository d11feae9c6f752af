"""What each view says about known events."""

import json
import random

import pytest

from tensor_workbench._base.events import Event
from tensor_workbench._traces.display import MIME_TYPE, payload
from tensor_workbench._traces.trace import Trace
from tensor_workbench._traces.views.call_tree import call_tree
from views import samples
from views.samples import call, line, miss, op


def view(trace, name=None):
    return next(view for view in payload(trace)["views"] if view["id"] == (name or trace.view))


def outline(node):
    name = f"×{node.repeats}" if node.kind == "loop" else node.name
    return [name, *map(outline, node.children)] if node.children else name


def test_nested_loops_fold():
    body = [op("a", line(1, "A")), *[op("b", line(2, "B")), op("c", line(3, "C"))] * 40]
    [loop] = call_tree(body * 7).children
    assert outline(loop) == ["×7", ["A", "a"], ["×40", ["B", "b"], ["C", "c"]]]
    innermost = loop.children[1].children[0].children[0]
    assert (innermost.calls, innermost.ns, loop.ns) == (280, 280_000, 567_000)


def test_a_fold_keeps_the_last_shapes_and_leaves_out_the_failing_iteration():
    events = [op("cat", line(1, "A"), size=n) for n in range(1, 6)] + [op("cat", line(1, "A"), error="E: no")]
    [only] = call_tree(events).children
    loop, failure = only.children
    assert loop.children[0].last["outputs"][0]["shape"] == [5]
    assert failure.failed and not loop.failed


@pytest.mark.parametrize("seed", range(20))
def test_folding_loses_no_event_and_no_time(seed):
    pick = random.Random(seed)
    events = []
    for _ in range(30):
        body = [
            op(pick.choice("ab"), line(pick.randrange(3), ""), ns=pick.randrange(99)) for _ in range(pick.randint(1, 4))
        ]
        events += body * pick.randint(1, 5)

    def leaves(node):
        return [leaf for child in node.children for leaf in leaves(child)] if node.children else [node]

    found = leaves(call_tree(events))
    assert sorted(index for node in found for index in node.events) == list(range(len(events)))
    for node in found:
        assert node.ns == sum(events[index].duration_ns for index in node.events)
        assert {(events[i].name, events[i].location) for i in node.events} == {(node.name, node.location)}


def test_an_output_stays_small_says_so_and_keeps_the_failure():
    events = [op(f"op{n}", line(n, f"line {n}"), size=n) for n in range(12_000)]
    bundle = Trace([*events, op("last", line(0, "boom"), error="ShapeError: no")], {"op": 5})._repr_mimebundle_()
    assert len(json.dumps(bundle, indent=1)) < 2_000_000
    dispatch = bundle[MIME_TYPE]["views"][0]
    assert "left out" in dispatch["notes"][0] and "dropped 5" in bundle["text/plain"]
    assert "last" in [row["name"] for row in dispatch["data"]["rows"]]
    assert dispatch["finding"] == "`last` failed at model.py line 0 with ShapeError: no"


def test_deep_nesting_and_senseless_data_do_not_raise():
    deep = Trace([Event("module", "M", 0, 1, n - 1 if n else None) for n in range(5000)])
    assert view(deep)["data"]["rows"]
    assert "cannot make sense" in view(Trace([op("add", route=7)]))["finding"]


def test_batching_puts_fallbacks_first_and_charges_backward_to_its_forward_line():
    trace = samples.batching()
    report = view(trace)
    assert "`mine` has no batching rule, so the backward of model.py line 2" in report["finding"]
    assert "3 times, taking 75%" in report["finding"]
    fallback, product = report["data"]["rows"]
    assert fallback["name"] == "mine"
    assert [report["data"]["axes"][n]["label"] for n in product["contracted"]] == ["k"]
    assert "physical [i=3, k=7], [k=7, j=5] → [i=3, j=5]; rule matmul, copied 84 B, contracts k" in str(trace)


def test_guards_list_every_difference_with_its_fix():
    first, *rest = str(samples.guards()).splitlines()
    assert first == (
        "`step` recompiled once: `x.dtype` went from float32 to float64 (and 1 other difference), model.py line 3."
    )
    assert "    `scale`: 1 → 2. Fix: keep `scale` fixed" in rest


def test_guards_name_the_commonest_cause_and_merge_quiet_calls():
    storm = [call("compile", misses=[miss("n", n, n + 1)]) for n in range(9)]
    events = [*storm, call("compile", misses=[miss("m", 0, 1)]), *(call("replay") for _ in range(5000))]
    report = view(Trace(events, view="guards"))
    assert "`n` changed 9 times, last from 8 to 9" in report["finding"]
    assert [entry["calls"] for entry in report["data"]["calls"]] == [1] * 10 + [5000]


def test_guards_say_why_a_function_reruns():
    trace = Trace(
        [call("rerun", rerun_reasons=[{"reason": "it calls a C function", "source": "print"}])], view="guards"
    )
    assert "it calls a C function (`print`)" in view(trace)["finding"]


def test_a_nan_has_its_line_inputs_and_path():
    text = str(samples.nans())
    assert text.startswith("A NaN was born in `log`, model.py line 4, from `input` = -1.0 at index [2].")
    assert "sum, model.py line 5" in text


@pytest.mark.parametrize("name", ["dispatch", "batching", "guards", "nans"])
def test_a_view_with_nothing_to_show_says_so(name):
    assert str(Trace(view=name)).startswith("No ")


def test_backward_nodes_gather_under_their_forward_lines():
    a, b, back = line(1, "A"), line(2, "B"), line(3, "back")
    nodes = [("B2", b, 1), ("Leaf", back, None), ("B1", b, 1), ("A1", a, 0)]
    events = [op("a", a), op("b", b), Event("transform", "backward", 0, 40, None, back)]
    events += [Event("backward", name, 0, 10, 2, where, {"forward": forward}) for name, where, forward in nodes]
    assert outline(call_tree(events).children[-1]) == ["back", ["B", "B2", "Leaf", "B1"], ["A", "A1"]]
