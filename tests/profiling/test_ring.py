import gc
import sys
import threading
import time
import tracemalloc

import pytest

import tensor_workbench as wb


def names(trace, kind):
    return [event.name for event in trace.events if event.kind == kind]


def step(slow=False):
    if slow:
        time.sleep(0.25)


def test_it_records_calls_lines_operators_kernels_and_memory(tmp_path):
    def forward(x):
        return x + 1

    x = wb.ones(100, 10)
    with wb.magic_trace(tmp_path / "out.fxt") as trace:
        y = forward(x)
        view = y[0]
        del y
        wb.mark("only the view is left", trigger=False)
        del view
    events = trace.events
    chain, event = [], next(event for event in events if event.kind == "kernel")
    while event.parent is not None:
        chain.append((event := events[event.parent]).name)
    assert chain[-3:] == ["return x + 1", forward.__qualname__, "y = forward(x)"] and chain[0] == "add"
    memory = [(e.name, e.data.get("total")) for e in events if e.kind in ("alloc", "mark")]
    assert memory == [("alloc", 4000), ("only the view is left", None), ("free", 0)]
    assert wb.load_trace(tmp_path / "out.fxt").events == events
    assert "the built-in recorder" in str(trace)


def test_one_slow_step_in_ten_thousand_is_caught_with_the_moments_before_it():
    with wb.magic_trace(function=step, slower_than=0.2, limit=500) as trace:
        for i in range(10_000):
            step(slow=i == 9_000)
    trigger = trace.events[-1]
    slow = trace.events[trigger.data["cause"]]
    assert slow.name == "step" and slow.duration_ns > 0.25e9
    assert len(trace.events) < 510 and len(names(trace, "python")) > 100
    assert str(trace).startswith("Caught: `step` took") and "went to `time.sleep(0.25)`" in str(trace)


def test_memory_is_constant():
    def peak(steps):
        x = wb.ones(4)
        tracemalloc.start()
        with wb.magic_trace(limit=200):
            for _ in range(steps):
                step(x + 1 is None)
        found = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return found

    peak(10)
    assert peak(2000) < 1.5 * peak(200)


def test_callers_older_than_the_ring_are_kept_without_their_forgotten_time():
    def train():
        time.sleep(0.1)
        for _ in range(100):
            step()
        wb.mark("here")
        step(slow=True)

    with wb.magic_trace(limit=20) as trace:
        train()
    (outer,) = (event for event in trace.events if event.name == train.__qualname__)
    first_step = next(event for event in trace.events if event.name == "step")
    assert first_step.start_ns - outer.start_ns < 0.1e9
    assert outer.start_ns + outer.duration_ns <= trace.events[-1].start_ns + 0.1e9
    assert trace.events[-1].data["trigger"] == "the mark `here` was reached"


@pytest.mark.parametrize("function", ["step", "add"])
def test_a_named_function_triggers_after_those_skipped(function):
    x = wb.ones(2)
    with wb.magic_trace(function=function, skip=2 if function == "step" else 0) as trace:
        for i in range(9):
            step()
            if i == 2:
                x + 1
    assert names(trace, "python").count("step") == 3


def test_a_caught_exception_triggers():
    with wb.magic_trace(exception=Exception) as trace:
        for _ in (n for n in range(2)):
            pass
        try:
            {}["missing"]
        except KeyError:
            step()
    assert "`KeyError` was raised" in str(trace) and "step" not in names(trace, "python")


@pytest.mark.parametrize("error", [ValueError, KeyboardInterrupt])
def test_an_exception_saves_the_trace_and_restores_the_interpreter(tmp_path, error):
    before = sys.gettrace(), threading.gettrace(), gc.get_threshold(), gc.callbacks.copy()
    with pytest.raises(error), wb.magic_trace(tmp_path / "out.json"):
        step()
        raise error
    assert (sys.gettrace(), threading.gettrace(), gc.get_threshold(), gc.callbacks) == before
    assert sys._getframe().f_trace is None
    assert f"`{error.__name__}` was raised" in str(wb.load_trace(tmp_path / "out.json"))


def test_threads_get_lanes_and_a_trigger_that_never_fires_says_so():
    with wb.magic_trace(slower_than=60) as trace:
        worker = threading.Thread(target=step, name="loader")
        worker.start()
        worker.join()
    assert [e.data["lane"] for e in trace.events if e.name == "step"] == ["loader"]
    assert "No trigger fired" in str(trace)


@pytest.mark.parametrize(
    "options",
    [
        {"slower_than": "1ms"},
        {"limit": 0},
        {"function": 3},
        {"exception": 1},
        {"native": True, "skip": 1},
        {"output": "a.png"},
    ],
)
def test_bad_options_are_refused_before_the_block_runs(options):
    with pytest.raises(wb.WorkbenchError), wb.magic_trace(**options):
        pytest.fail("the block ran")
