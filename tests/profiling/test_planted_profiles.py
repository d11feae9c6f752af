"""Ordinary programs with one slow thing each. The finding must name it, on both libraries."""

import gc
import importlib
import time

import pytest

import tensor_workbench as wb
from tensor_workbench._base.events import Event
from tensor_workbench._traces.costs import Costs


def finding(trace):
    return str(trace).partition("\n")[0]


def stepper(lib, model):
    optimizer = lib.optim.SGD(model.parameters(), lr=0.01)

    def step(x):
        optimizer.zero_grad()
        model(x).sum().backward()
        optimizer.step()

    step(lib.ones(2, 4))
    return step


def test_a_slow_collate_function(lib):
    def collate(items):
        time.sleep(0.05)
        return lib.stack(items)

    loader = importlib.import_module(f"{lib.__name__}.utils.data").DataLoader([lib.ones(4)] * 8, 2, collate_fn=collate)
    step = stepper(lib, lib.nn.Linear(4, 4))
    with wb.magic_trace() as trace:
        for batch in loader:
            step(batch)
    assert "time.sleep(0.05)" in finding(trace)
    assert max(Costs.of(trace).names.items(), key=lambda item: item[1].self_ns)[0] == ("python", collate.__qualname__)


def test_a_logging_hook_on_one_layer(lib):
    model = lib.nn.Sequential(*(lib.nn.Linear(4, 4) for _ in range(3)))
    step = stepper(lib, model)
    model[1].register_forward_hook(lambda *_: time.sleep(0.1))
    with wb.magic_trace() as trace:
        step(lib.ones(2, 4))
    assert "time.sleep(0.1)" in finding(trace) and "layer `1`" in finding(trace)


def test_a_slow_backward_is_charged_to_the_layer_that_made_it(lib):
    class Reverse(lib.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            return x * 1

        @staticmethod
        def backward(ctx, grad):
            time.sleep(0.1)
            return -grad

    class Adversary(lib.nn.Module):
        def forward(self, x):
            return Reverse.apply(x)

    step = stepper(lib, lib.nn.Sequential(lib.nn.Linear(4, 4), Adversary()))
    with wb.magic_trace() as trace:
        step(lib.ones(2, 4))
    assert "in backward" in finding(trace) and "layer `1`" in finding(trace)


def test_a_slow_start_of_a_run_that_outlasts_the_ring(lib):
    step = stepper(lib, lib.nn.Linear(4, 4))
    with wb.magic_trace(limit=200) as trace:
        time.sleep(0.3)
        for _ in range(20):
            step(lib.ones(2, 4))
    assert "time.sleep(0.3)" in finding(trace) and "cover the whole run" in str(trace)


def test_a_caught_call_that_outlasts_the_ring(lib):
    def epoch():
        time.sleep(0.2)
        for _ in range(100):
            lib.ones(2).exp()

    with wb.magic_trace(function=epoch, limit=50) as trace:
        epoch()
    assert "outlasted the ring" in finding(trace) and "time.sleep(0.2)" in finding(trace)


def test_a_full_collection_in_one_step():
    heap = [[i] for i in range(100_000)]
    thresholds = gc.get_threshold()
    with wb.magic_trace() as trace:
        assert gc.get_threshold() == thresholds
        gc.collect()
    assert "Garbage collection took" in finding(trace) and heap


def test_a_bare_name_prefers_the_users_function_to_a_method(lib):
    step = stepper(lib, lib.nn.Linear(4, 4))
    with wb.magic_trace(function="step") as trace:
        step(lib.ones(2, 4))
    assert finding(trace).startswith("Caught: `stepper.<locals>.step`")
    optimizer = lib.optim.SGD([lib.nn.Parameter(lib.ones(1))], lr=0.1)
    with wb.magic_trace(function="step") as trace:
        optimizer.step()
    assert ".step` took" in finding(trace)


def test_skip_passes_over_whole_stalls_and_whole_exceptions():
    def stall(seconds):
        time.sleep(seconds)

    def fail(key):
        return {}[key]

    with wb.magic_trace(slower_than=0.1, skip=1) as slow:
        stall(0.11)
        stall(0.2)
    with wb.magic_trace(exception=KeyError, skip=1) as raised:
        for i in range(3):
            with pytest.raises(KeyError):
                fail(i)
    assert slow.events[slow.events[-1].data["cause"]].duration_ns >= 0.2e9
    assert sum(event.name == fail.__qualname__ for event in raised.events) == 2


def test_an_exception_is_placed_where_it_was_raised():
    def parse():
        return int("twelve")

    with pytest.raises(ValueError), wb.magic_trace() as trace:
        parse()
    assert 'int("twelve")' in finding(trace)


def test_views_allocate_nothing():
    table = wb.zeros(1000, 250)
    with wb.magic_trace() as trace:
        table[wb.arange(2)], table[:500], table.T, table.float(), table.contiguous(), table.reshape(-1)
    assert sum(event.data["bytes"] for event in trace.events if event.name == "alloc") < 5000


def test_a_name_that_fills_the_run_leads():
    spans = [Event("span", name, 0, 1000, parent) for name, parent in [("main", None), ("fetch", 0)]]
    assert "`fetch` has the most self time" in finding(wb.Trace(spans, view="profile"))
