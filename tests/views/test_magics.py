"""The magics and displays, in an IPython shell."""

import pickle

import pytest
from IPython.core.error import UsageError

import tensor_workbench as wb
from support import require
from tensor_workbench._traces.display import MIME_TYPE


def shown(captured):
    return next(output.data for output in captured.outputs if MIME_TYPE in output.data)


def test_a_cell_is_traced_with_its_own_line_numbers(ipython):
    result, captured = ipython("%%trace -o t\n\nx = wb.ones(3, requires_grad=True)\ny = x.exp()\ny.shape")
    assert result.result == (3,)
    bundle, trace = shown(captured), ipython.shell.user_ns["t"]
    exp = next(event for event in trace.events if event.name == "exp")
    assert (exp.location.line, exp.location.text) == (4, "y = x.exp()")
    for fallback in ("text/plain", "text/html"):
        assert f"In[{result.execution_count}] line 4: y = x.exp()" in bundle[fallback]
        assert "(float32[3]) → float32[3] via Autograd" in bundle[fallback]


@pytest.mark.parametrize("magic", ["trace", "batching", "guards", "magic_trace", "nans"])
def test_each_magic_takes_a_line_or_a_cell(ipython, magic):
    preferred = {"trace": "dispatch", "magic_trace": "profile"}.get(magic, magic)
    for cell in (f"%{magic} y = wb.ones(2) * len({{1, 2}})", f"%%{magic}\ny = wb.ones(2) * 2"):
        result, captured = ipython(cell)
        result.raise_error()
        assert shown(captured)[MIME_TYPE]["preferred"] == preferred
        assert ipython.shell.user_ns.pop("y").tolist() == [2, 2]


def test_a_line_magic_sees_local_names(ipython):
    result, _ = ipython("def f(x):\n    y = %trace x + 1\n    return y.item()\nf(wb.ones(()))")
    assert result.result == 2


def test_a_failing_cell_shows_its_trace_and_a_traceback_of_the_users_lines(ipython):
    ipython("def project(x):\n    return x @ wb.ones(5, 2)")
    result, captured = ipython("%%trace\nx = wb.ones(2, 3).exp()\nproject(x)")
    assert isinstance(result.error_in_exec, RuntimeError)
    assert shown(captured)["text/plain"].startswith("`matmul` failed at In[2] line 2")
    assert "exp(" in shown(captured)["text/plain"]
    assert "----> 3 project(x)" in captured.stdout and "----> 2     return x @" in captured.stdout
    assert ".py" not in captured.stdout and "run_cell_magic" not in captured.stdout


def test_an_interrupted_cell_stops_recording(ipython):
    _, captured = ipython("%%trace -o t\nwb.ones(2)\nraise KeyboardInterrupt")
    recorded = len(ipython.shell.user_ns["t"].events)
    ipython("wb.ones(2)")
    assert "ones" in shown(captured)["text/plain"] and len(ipython.shell.user_ns["t"].events) == recorded


def test_a_full_recording_says_what_it_dropped(ipython, tmp_path):
    _, captured = ipython(f"%%trace --limit 10 --save '{tmp_path}/a b.wbtrace'\nfor _ in range(50): wb.ones(2)")
    assert "it kept 10 events and dropped" in shown(captured)["text/plain"]
    assert len(wb.load_trace(tmp_path / "a b.wbtrace").events) == 10


@pytest.mark.parametrize(
    ("cell", "message"),
    [
        ("%trace", "needs a statement"),
        ("%%trace --limt 3\nran = 1", "no option --limt"),
        ("%%trace --limit many\nran = 1", "needs a number"),
        ("%%trace -o 1x\nran = 1", "variable name"),
        ("%%trace x = 1\nran = 1", "put code on the next line"),
        ("%%magic_trace nowhere/out.fxt\nran = 1", "no folder"),
        ("%%trace\nran = 1\nx +* 1", "invalid syntax on line 3: x +* 1"),
        ("%dispatch_table ad", "did you mean add"),
    ],
)
def test_bad_arguments_are_refused_before_anything_runs(ipython, cell, message):
    error = ipython(cell)[0].error_in_exec
    assert isinstance(error, UsageError) and message in str(error)
    assert "ran" not in ipython.shell.user_ns


def test_dispatch_table_gives_each_key_and_its_reason(ipython):
    table = ipython("%dispatch_table add")[0].result
    text = str(table)
    for entry in table.meta["table"]["entries"]:
        assert entry["key"] in text and entry["reason"] in text


def test_any_error_in_a_cell_is_shown_without_the_magic_and_can_still_be_pickled(ipython):
    result, captured = ipython("%%trace\nx = wb.ones(2)\n{}['key']")
    assert "----> 3 {}['key']" in captured.stdout and "run_cell_magic" not in captured.stdout
    assert pickle.loads(pickle.dumps(result.error_in_exec)).args == ("key",)


@pytest.mark.parametrize("cell", ["wb.ones(3)[7]", "%%magic_trace --native\nwb.ones(3)"])
def test_our_errors_show_none_of_our_frames(ipython, monkeypatch, cell):
    monkeypatch.setenv("TENSOR_WORKBENCH_MAGIC_TRACE", "absent")
    printed = ipython(cell)[1].stdout
    assert "Error: " in printed and ".py" not in printed


def test_an_error_that_the_code_caught_is_a_note(ipython):
    _, captured = ipython("%%trace\ntry: wb.ones(3).view(7)\nexcept RuntimeError: wb.ones(3).sum()")
    first, *_, note = shown(captured)["text/plain"].splitlines()
    assert first.startswith("4 operators") and note.startswith("`view` failed") and note.endswith("The code went on.")


def test_dispatch_table_takes_the_users_name_for_a_function(ipython):
    table = ipython("from tensor_workbench.nn import functional as F\n%dispatch_table F.gelu")[0].result
    assert str(table).startswith("`nn.gelu` is written with `prim.gelu`, which runs")


def test_dispatch_table_takes_the_users_name_for_a_function_of_pytorchs(ipython):
    require("torch")
    ipython("import torch as T, torch.nn.functional as F\nfrom torch import softmax\nact, x = F.relu, T.ones(1)")
    operators = {
        "F.gelu": "gelu",
        "act": "relu",
        "softmax": "softmax.int",
        "T.linalg.norm": "linalg_norm",
        "F.cross_entropy": "cross_entropy_loss",
        "F.max_pool2d": "max_pool2d",
        "x.add_": "add_.Tensor",
        "T.Tensor.__matmul__": "matmul",
        "T.ops.aten.add.Scalar": "add.Scalar",
    }
    for name, operator in operators.items():
        result, _ = ipython(f"%dispatch_table {name}")
        result.raise_error()
        assert result.result.meta["table"]["operator"] == f"aten::{operator}"
    assert "not one operator" in str(ipython("%dispatch_table F.normalize")[0].error_in_exec)


def test_each_place_keeps_its_cell(ipython):
    helper, cell = "def f():\n    return wb.ones(2)", "pass\n%trace f().exp()"
    ipython.shell.run_cell(f"\n\n{helper}", store_history=True, cell_id="first")
    payload = shown(ipython(cell)[1])[MIME_TYPE]
    found = {place["text"]: (place["line"], payload["cells"][place["file"]]) for place in payload["places"]}
    assert found["return wb.ones(2)"] == (2, {"notebook": "", "id": "first", "source": helper})
    assert found["f().exp()"] == (2, {"notebook": "", "id": "", "source": cell})


INTERRUPTED_ON_ENTRY = """
import sys

def interrupt(frame, event, function):
    if event == "c_return" and function is next and frame.f_locals.get("self") is block:
        raise KeyboardInterrupt

block = wb.trace()
sys.setprofile(interrupt)
with block:
    pass
"""


def test_an_interrupt_as_a_block_begins_leaves_nothing_recording(ipython):
    result, _ = ipython(INTERRUPTED_ON_ENTRY)
    assert isinstance(result.error_in_exec, KeyboardInterrupt)
    assert not wb._base.events.recorders
