"""The one attribution: every event's line, layer and call, in both libraries and every recorder."""

import concurrent.futures
import functools
import importlib
import queue
import threading
import time

import pytest

import tensor_workbench as wb
from support import require
from tensor_workbench._traces.costs import Costs

RECORDERS = {
    "trace": wb.trace,
    "profile": wb.magic_trace,
    "armed profile": functools.partial(wb.magic_trace, slower_than=600),
    "nans": wb.find_nans,
}


def finding(trace):
    return str(trace).partition("\n")[0]


def network(lib, pause=0):
    class Gate(lib.nn.Module):
        def forward(self, x):
            time.sleep(pause)
            return x.tanh()

    class Net(lib.nn.Module):
        def __init__(self):
            super().__init__()
            self.layers = lib.nn.ModuleList(lib.nn.Sequential(lib.nn.Linear(4, 4), lib.nn.ReLU()) for _ in range(2))
            self.gate = Gate()

        def forward(self, x):
            for layer in self.layers:
                x = self.gate(layer(x))
            return x

    return Net()


def places(trace, *kinds, name=""):
    chosen = [e for e in trace.events if e.kind in kinds and name in e.name.lower()]
    return [(e.data.get("layer"), e.data.get("layer_call")) for e in chosen]


@pytest.mark.parametrize("recorder", RECORDERS)
def test_backward_takes_the_line_layer_and_call_of_its_forward(lib, recorder):
    model, x = network(lib), lib.ones(2, 4)
    with RECORDERS[recorder]() as trace:
        model(x).sum().backward()
    assert places(trace, "backward", name="tanh") == [("gate", 1), ("gate", 0)]
    assert set(places(trace, "op", "kernel", name="tanh")) == {("gate", 0), ("gate", 1)}
    assert {e.location.text for e in trace.events if e.data.get("layer") == "gate" and e.kind == "backward"} == {
        "return x.tanh()"
    }
    layers = Costs.of(trace).layers
    assert layers["layers.1.0"].backward_ns > 0 and layers["gate"].calls == 2


def test_a_part_that_is_called_directly_has_its_path_in_the_model(lib):
    model, x = network(lib), lib.ones(2, 4)
    with wb.trace() as part:
        model.layers[1](x)
    with wb.trace() as forward:
        model.forward(x)
    assert places(part, "module") == [("layers.1", 0), ("layers.1.0", 0), ("layers.1.1", 0)]
    assert places(forward, "module")[:2] == [("layers.0", 0), ("layers.0.0", 0)]


def test_two_models_and_modules_made_on_the_fly_get_names_of_their_own(lib):
    actor, critic, x = lib.nn.Sequential(lib.nn.Tanh()), lib.nn.Sequential(lib.nn.Tanh()), lib.ones(2)
    with wb.trace() as trace:
        for _ in range(2):
            lib.nn.MSELoss()(actor(x), critic(x))
    names = ["Sequential", "0", "critic", "critic.0", "MSELoss"]
    assert places(trace, "module") == [(name, call) for call in range(2) for name in names]


def test_a_checkpointed_layer_runs_again_in_backward(lib):
    checkpoint = importlib.import_module(f"{lib.__name__}.utils.checkpoint").checkpoint
    model, x = network(lib, 0.02), lib.ones(2, 4, requires_grad=True)
    with wb.magic_trace() as trace:
        checkpoint(model.gate, x, use_reentrant=False).sum().backward()
    gate = Costs.of(trace).layers["gate"]
    assert gate.calls == 1 and min(gate.forward_ns, gate.backward_ns) >= 0.02e9


@pytest.mark.parametrize("recorder", [wb.trace, wb.magic_trace])
def test_a_full_recording_keeps_its_totals_in_a_file(lib, recorder, tmp_path):
    model, x = network(lib, 0.002), lib.ones(2, 4)
    with recorder(limit=60) as trace:
        for _ in range(20):
            model(x).sum().backward()
    trace.save(tmp_path / "full.fxt")
    costs = Costs.of(wb.load_trace(tmp_path / "full.fxt"))
    assert len(trace.events) < 80 and costs.layers["gate"].calls == 40 and costs.layers["gate"].forward_ns > 0.08e9
    assert costs.layers["layers.0.0"].backward_ns > 0


def test_the_parts_add_up_to_the_clock_around_named_blocks_and_python_operators():
    torch = require("torch")

    class Slow(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            time.sleep(0.05)
            return x * 2

        @staticmethod
        def backward(ctx, grad):
            time.sleep(0.05)
            return grad * 2

    x = torch.ones(2, requires_grad=True)
    with wb.magic_trace() as trace:
        start = time.perf_counter_ns()
        with torch.profiler.record_function("step"):
            Slow.apply(x).sum().backward()
        clock = time.perf_counter_ns() - start
    assert Costs.of(trace).ns == pytest.approx(clock, rel=0.2) and "time.sleep(0.05)" in finding(trace)


def test_the_time_that_a_thread_waits_goes_to_the_one_that_woke_it():
    batches, stop = queue.Queue(), threading.Event()

    def heartbeat():
        while not stop.is_set():
            time.sleep(0.011)

    def produce():
        time.sleep(0.2)
        batches.put(1)

    with wb.magic_trace() as trace:
        for work in (heartbeat, produce, stop.wait):
            threading.Thread(target=work).start()
        batches.get()
        stop.set()
    lines = {cost.location.text: cost.ns for cost in Costs.of(trace).lines.values()}
    assert "Meanwhile, another thread" in str(trace)
    assert "time.sleep(0.2)" in finding(trace) and lines["time.sleep(0.011)"] < lines["time.sleep(0.2)"] / 4


@pytest.mark.parametrize("limit", [100_000, 20])
def test_threads_that_work_at_once_count_once(limit):
    def load(i):
        time.sleep(0.02)

    with wb.magic_trace(limit=limit) as trace, concurrent.futures.ThreadPoolExecutor(4) as pool:
        start = time.perf_counter_ns()
        list(pool.map(load, range(24)))
        clock = time.perf_counter_ns() - start
    assert Costs.of(trace).ns < 2 * clock and "time.sleep(0.02)" in finding(trace)


def test_a_profile_runs_the_plans_that_would_run_unobserved():
    layer, x = wb.nn.Linear(16, 8), wb.ones(4, 16)

    def step():
        layer.zero_grad()
        layer(x).sum().backward()
        return layer.weight.grad

    expected = [step() for _ in range(10)][-1]
    with wb.magic_trace() as trace:
        assert wb.equal(step(), expected)
    plans = {e.name: e.data for e in trace.events if e.data.get("engine") == "plan"}
    assert plans["linear"]["flops"] == 2 * 4 * 16 * 8 + 4 * 8 and plans["LinearBackward"]["layer"] == "Linear"
    assert Costs.of(trace).layers["Linear"].allocated >= 4 * (4 * 8 + 16 * 8)
    with wb.find_nans() as outer, wb.magic_trace():
        layer.weight.data.fill_(1)
        layer(x * 3e38)
    assert "was born in `linear`" in str(outer)


def test_making_a_plan_is_compiling_and_not_dispatch():
    x = wb.ones(1, 1, 1, 1, 1, 1, 3, dtype=wb.float64)  # No other test has planned this.
    with wb.magic_trace() as trace:
        for _ in range(8):
            wb.nn.functional.softsign(x)
    [plan] = [event for event in trace.events if event.name == "a plan"]
    assert plan.kind == "compile" and "error" not in plan.data
