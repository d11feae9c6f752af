"""`wb.cuda`: errors, memory, streams, exchange with other libraries, and what the trace shows of them."""

import contextlib
import gc
import os
import subprocess
import sys
import threading

import numpy as np
import pytest

import tensor_workbench as wb
from tensor_workbench._core.primitive import Primitive
from tensor_workbench._dispatch import keys, operator


def python(code, **environment):
    done = subprocess.run([sys.executable, "-c", code], env=os.environ | environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.fixture(autouse=True)
def no_leftovers():
    gc.collect()
    wb.cuda.empty_cache()


def test_every_primitive_has_a_kernel():
    primitives = [op for op in operator.operators.values() if isinstance(op, Primitive)]
    assert len(primitives) > 50
    assert [op.name for op in primitives if op.entry(keys.CUDA).action == "missing"] == []


def test_without_a_device_the_error_says_what_is_missing():
    code = "import tensor_workbench as wb\nprint(wb.cuda.is_available(), wb.cuda.device_count())\n"
    code += "try: wb.ones(1).cuda()\nexcept wb.DeviceError as error: print(error)"
    said = python(code, TENSOR_WORKBENCH_CUDA="", CUDA_VISIBLE_DEVICES="")
    assert said.startswith("False 0") and ("cuda extra is not installed" in said or "no GPU was found" in said)


def test_the_engine_needs_no_notebook():
    code = (
        "import sys, tensor_workbench as wb\nwith wb.trace() as t: wb.compile(wb.sin)(wb.ones(9).cuda()).sum().item()\n"
    )
    assert python(code + "print({'IPython', 'plotly', 'ipywidgets', 'tbb'} & set(sys.modules))") == "set()\n"


def test_mixed_devices_are_named():
    here, there = wb.ones(2, 2), wb.ones(2, 2, device="cuda")
    for attempt in (
        lambda: here + there,
        lambda: there @ here,
        lambda: wb.cat([here, there]),
        lambda: here.add_(there),
    ):
        with pytest.raises(wb.DeviceError, match=r"cuda.* and cpu|cpu and cuda"):
            attempt()
    assert here.tolist() == [[1, 1], [1, 1]]
    assert (there * wb.tensor(3.0)).is_cuda and here.copy_(there * 2).sum() == 8
    with pytest.raises(wb.DeviceError, match=r"\.cpu\(\)"):
        there.numpy()
    with pytest.raises(wb.DeviceError, match="CUDA_VISIBLE_DEVICES"):
        here.to("cuda:1")


@contextlib.contextmanager
def room_for(driver, nbytes):
    wb.cuda.empty_cache()
    if driver.emulated:
        before, driver.capacity = driver.capacity, driver.used + nbytes
    else:
        driver.pool.set_limit(driver.pool.total_bytes() + nbytes)
    try:
        yield
    finally:
        setattr(driver, "capacity", before) if driver.emulated else driver.pool.set_limit(0)


@pytest.mark.parametrize("wrap", [lambda f: f, wb.compile], ids=["eager", "compiled"])
def test_work_goes_on_after_memory_runs_out(driver, wrap):
    work, x = wrap(lambda x: (x[:, None] * x).cumsum(0)[-1]), wb.ones(600, device="cuda")
    expected, failures = work(x).tolist(), wb.cuda.memory_stats()["num_ooms"]
    for _ in range(2):
        with room_for(driver, 1 << 20), pytest.raises(wb.cuda.OutOfMemoryError, match="cannot allocate 1,440,000"):
            work(x)
    assert work(x).tolist() == expected and wb.cuda.memory_stats()["num_ooms"] > failures


def test_more_than_the_card_holds_is_refused():
    with pytest.raises(wb.cuda.OutOfMemoryError, match="are free"):
        wb.empty(wb.cuda.mem_get_info()[1] * 2, dtype=wb.uint8, device="cuda")
    assert wb.ones(3, device="cuda").sum().item() == 3


def test_memory_is_counted(actions):
    gc.collect()  # Or what earlier tests left might be freed meanwhile.
    actions.clear()
    wb.cuda.reset_peak_memory_stats()
    before = wb.cuda.memory_allocated()
    view = wb.zeros(1000, device="cuda")[10:]
    assert wb.cuda.memory_allocated() - before == 4000 <= wb.cuda.memory_reserved()
    del view
    assert (wb.cuda.memory_allocated(), wb.cuda.max_memory_allocated()) == (before, before + 4000)
    assert [(action, data["bytes"]) for action, data in actions if "address" in data] == [
        ("alloc", 4000),
        ("free", 4000),
    ]


def test_streams_order_their_work(large):
    side, start, end = wb.cuda.Stream(), wb.cuda.Event(True), wb.cuda.Event(True)
    x = wb.zeros(1 << 24 if large else 8, device="cuda")
    side.wait_stream(wb.cuda.current_stream())
    with side:
        seen = []
        (thread := threading.Thread(target=lambda: seen.append(wb.cuda.current_stream()))).start()
        thread.join()
        assert seen == [wb.cuda.default_stream()] and wb.cuda.current_stream() == side
        start.record()
        for _ in range(50):
            x += 1
        end.record()
    wb.cuda.current_stream().wait_event(end)
    assert x.min().item() == 50 and end.query() and side.query() and start.elapsed_time(end) > 0
    with pytest.raises(wb.ArgumentError, match="enable_timing"):
        start.elapsed_time(wb.cuda.Event())


def test_memory_is_not_reused_while_another_stream_has_it(driver, monkeypatch):
    if not driver.emulated:
        pytest.skip("only the emulator can hold a stream back")
    side, x = wb.cuda.Stream(), wb.ones(1000, device="cuda")
    x.record_stream(side)
    held = wb.cuda.memory_reserved()
    with monkeypatch.context() as patch:
        patch.setattr(type(driver.event(False)), "done", False)
        del x
        wb.ones(1, device="cuda")
        assert wb.cuda.memory_reserved() == held
    wb.ones(1, device="cuda")
    assert wb.cuda.memory_reserved() == held - 4000


def every_action():
    side = wb.cuda.Stream()
    with side:
        x = wb.ones(8).cuda() * 2
    event = side.record_event()
    wb.cuda.current_stream().wait_event(event)
    event.synchronize()
    side.synchronize()
    del event
    for _ in range(2):
        x.sum().item()
    x.cpu()
    wb.cuda.synchronize()


ACTIONS = {"create stream", "create event", "record event", "wait event", "delete event", "transfer"}
ACTIONS |= {"sync", "sync stream", "sync event"}


def test_callbacks_hear_every_action_and_cannot_break_one(actions):
    every_action()
    assert {action for action, _ in actions} - {"compile"} == ACTIONS | {"alloc", "free", "kernel"}
    stop = wb.cuda.register_callback(lambda action, data: 1 / 0)
    with pytest.warns(UserWarning, match="ZeroDivisionError"):
        x = wb.ones(2, device="cuda")
        stop()
    assert x.tolist() == [1, 1]


def test_the_profile_has_a_lane_for_each_stream_and_names_hidden_waits(driver, tmp_path):
    with wb.trace(view="profile") as trace:
        every_action()
    assert {event.name for event in trace.events if event.kind == "device"} >= ACTIONS
    kernels = {event.name: event for event in trace.events if event.data.get("engine") == "cuda"}
    lanes = [kernels[name].data["lane"] for name in ("sum", "mul")]
    assert lanes[0] == "cuda stream 0" + " (emulated)" * driver.emulated != lanes[1]
    assert all(event.duration_ns > 0 and "cuda.threadIdx" in event.data["source"] for event in kernels.values())
    assert [event.location.text for event in trace.events if event.data.get("hidden")] == ["x.sum().item()"] * 2
    trace.save(tmp_path / "device.wbtrace")
    for shown in (trace, wb.load_trace(tmp_path / "device.wbtrace")):
        assert "makes the host wait for the GPU 2 times" in shown._repr_mimebundle_()["text/plain"]


def test_memory_is_shared_with_other_libraries(driver):
    x = wb.arange(12.0, device="cuda").view(3, 4)
    if driver.emulated:
        assert not hasattr(x, "__cuda_array_interface__")
        with pytest.raises(wb.UnsupportedError, match="emulator"):
            x.__dlpack__()
        return
    cupy = driver.xp
    for export in (cupy.from_dlpack, cupy.asarray):
        export(x.T[1:])[...] += 1
    np.testing.assert_array_equal(x[0].cpu(), [0, 3, 4, 5])
    theirs = cupy.zeros((3, 4), np.float32)
    for adopt in (wb.from_dlpack, wb.as_tensor):
        adopt(theirs[:, 1:]).add_(1)
    assert theirs[0].tolist() == [0, 2, 2, 2]
