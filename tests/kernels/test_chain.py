"""Several launches as one native call."""

import signal
import sys
import threading

import numpy as np
import pytest

import tensor_workbench as wb
from tensor_workbench_kernels import cpu
from tensor_workbench_kernels import expr as E
from tensor_workbench_kernels.cpu import chain
from tensor_workbench_kernels.layout import Layout

F32 = np.dtype(np.float32)
NEXT = E.Program("next", (F32,), (E.operand(0, F32) + 1,))


def counting(size, steps):
    """Adds `steps`, by way of a temporary array for each step but the last."""
    layout = Layout.dense((size,), F32)
    into, slots = cpu.prepare(NEXT, [layout], (size,), (), [layout]).into, [0, *range(2, steps + 1), 1]
    return chain.bind(
        [(into, [(slot, 0) for slot in slots[i : i + 2]]) for i in range(steps)], [layout] * 2, [layout] * steps
    )


@pytest.mark.parametrize("size", [3, 5000, 300_000])
def test_chains_nest_and_temporaries_share_memory(size):
    layout, x = Layout.dense((size,), F32), np.arange(2 * size, dtype=F32)
    links = [(counting(size, 5), [(0, 4 * size), (1, 0)]), (counting(size, 7), [(1, 0), (0, 0)])]
    both = chain.bind(links, [Layout.of(x)], [layout])
    both(x)
    assert np.array_equal(x[:size], x[size:] + 12)
    assert both.__self__.allocate().nbytes <= 3 * (4 * size + 640)


def test_no_kernel_runs_if_one_would_leave_its_array_or_write_to_a_read_only_one():
    x, step = np.zeros(8, F32), counting(4, 2)
    for offset in (-4, 20):
        with pytest.raises(ValueError, match="layout"):
            chain.bind([(step, [(0, 0), (0, 16)]), (step, [(0, offset), (0, 0)])], [Layout.of(x)], [])(x)
    good = chain.bind([(step, [(0, 0), (0, 16)])], [Layout.of(x)], [])
    for bad in (x[:7], np.zeros(8), np.broadcast_to(x, 8), None):
        with pytest.raises(ValueError, match="layout"):
            good(bad)
    assert not x.any()


@pytest.mark.skipif(sys.platform == "win32", reason="there is no timer signal")
def test_a_signal_ends_a_long_chain():
    def stop(*_):
        raise KeyboardInterrupt

    if threading.current_thread() is not threading.main_thread():
        pytest.skip("only the main thread has signals")
    x, step = np.zeros(1 << 20, F32), counting(1 << 20, 2)
    long, old = chain.bind([(step, [(0, 0), (0, 0)])] * 2000, [Layout.of(x)], []), signal.signal(signal.SIGVTALRM, stop)
    try:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0.01)
        with pytest.raises(KeyboardInterrupt):
            long(x)
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, old)
    assert x[0] < 4000


def test_a_plan_is_one_call_whose_kernels_each_have_a_span(monkeypatch):
    def recurrence(x, weight):
        for _ in range(20):
            x = (x @ weight).tanh().softmax(-1)
        return x

    bound, bind = [], chain.bind
    monkeypatch.setattr(chain, "bind", lambda links, *rest: bound.append(len(links)) or bind(links, *rest))
    x, weight, compiled = wb.randn(7, 9), wb.randn(9, 9), wb.compile(recurrence)
    wb.testing.assert_close(compiled(x, weight), recurrence(x, weight))
    with wb.trace() as trace:
        compiled(x, weight)
    kernels = [event for event in trace.events if event.kind == "kernel"]
    assert bound == [40] and [event.name for event in kernels] == ["matmul", "tanh_softmax"] * 20


def test_a_bad_index_within_a_chain_is_named_and_changes_nothing():
    def walk(table, noise, total):
        place = (noise.cumsum(0)[-1:] > 0).long()  # Too much work for the recorder to look ahead.
        total += 1
        for _ in range(20):
            place = table.gather(0, place)
        return place

    good, bad, noise, total = wb.tensor([1, 2, 0]), wb.tensor([1, 2, 7]), wb.ones(40_000), wb.zeros(())
    with pytest.raises(wb.IndexingError, match=r"index 7 is out of range .* at .*table\.gather"):
        wb.compile(walk)(bad, noise, total)
    assert total.item() == 0
    compiled = wb.compile(walk)
    assert [compiled(good, noise, total).item() for _ in range(3)] == [0] * 3
    with pytest.raises(wb.IndexingError, match="index 7 is out of range") as raised:
        compiled(bad, noise, total)
    assert "table.gather" in str(raised.traceback[-1].statement) and total.item() == 4
