"""Long sessions and accidents. `ENDURANCE=full pytest -s tests/endurance` runs each at full size and prints figures."""

import faulthandler
import multiprocessing
import os
import random
import resource
import runpy
import signal
import subprocess
import sys
import threading
import time
import types
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import llvmlite.binding
import numpy as np
import pytest

import tensor_workbench as wb
from support import require

SESSION = Path(__file__).with_name("session.py")
session = types.SimpleNamespace(**runpy.run_path(str(SESSION)))


def size(quick, full):
    return full if os.environ.get("ENDURANCE") == "full" else quick


def start(code, **environment):
    return subprocess.Popen([sys.executable, "-c", f"{SESSION.read_text()}\n{code}"], env=os.environ | environment)


def run_alone(code):
    """In a process of its own, where no other test has filled a cache or raised the peak."""
    assert start(code, PYTHONHASHSEED="0").wait() == 0


@pytest.mark.parametrize("compiled", [False, True], ids=["eager", "compiled"])
def test_memory_is_flat_over_train_steps(compiled):
    # The warm-up fills a compiled function's history of calls.
    run_alone(f"assert_flat(trainer({compiled}), {1100 if compiled else 50}, {size(1000, 100_000)})")


def test_memory_is_flat_over_steps_of_generation():
    run_alone(f"assert_flat(generator(), 7000, {size(6000, 100_000)})")


CELL = """
class Net(wb.nn.Linear):
    def forward(self, x):
        return super().forward(x).tanh()

net = Net(4, 64)

@wb.compile
def step(x):
    net(x).sum().backward()

with wb.trace() as recorded:
    for _ in range(3):
        step(wb.ones(2, 4))
"""


def test_memory_is_flat_over_reruns_of_a_cell():
    run_alone(f"assert_flat(lambda: exec({CELL!r}, globals()), 50, {size(300, 1000)})")


def test_an_interrupt_at_a_random_moment_leaves_the_next_cell_correct(tmp_path):
    manager = require("jupyter_client").KernelManager(transport="ipc", ip=str(tmp_path / "k"))
    manager.start_kernel()
    client = manager.blocking_client()
    rng = random.Random(0)

    def run(code, on_output=lambda message: None):
        reply = client.execute_interactive(code, output_hook=on_output, stop_on_error=False, timeout=200)["content"]
        return reply.get("ename"), "\n".join(reply.get("traceback", ()))

    def interrupt_once_started(message):
        # Python reports and drops an interrupt that lands in a finaliser. A user would then press the button again.
        text = message["content"].get("text", "")
        if text.startswith("started") or "KeyboardInterrupt" in text:
            time.sleep(rng.uniform(0.01, 0.3))
            manager.interrupt_kernel()

    try:
        client.start_channels()
        client.wait_for_ready(200)
        assert run(SESSION.read_text()) == (None, "")
        for _ in range(size(12, 500)):
            error, traceback = run("print('started', flush=True)\nwhile True: busy()", interrupt_once_started)
            assert error == "KeyboardInterrupt", traceback
            assert run("check()") == (None, ""), traceback
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)


def test_eight_threads_get_right_results():
    def work(number):
        with wb.no_grad():
            session.check_kernel(number // 4)
        return session.losses(session.trainer(number % 2))

    with ThreadPoolExecutor(8) as pool:
        for found in pool.map(work, range(size(24, 800))):
            np.testing.assert_allclose(found, session.EXPECTED, 1e-5)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_gets_right_results():
    def work(number):
        faulthandler.dump_traceback_later(50, file=sys.__stderr__)  # Says where it hangs.
        session.check_kernel(number)
        session.check()

    # Another thread is compiling and launching kernels at the moment of each fork.
    with ThreadPoolExecutor(1) as pool:
        for number in range(300, 300 + size(3, 100)):
            other = pool.submit(session.check_kernel, 2 * number)
            time.sleep(number % 5 * 0.01)
            child = multiprocessing.get_context("fork").Process(target=work, args=(number,), daemon=True)
            child.start()
            child.join(60)
            child.kill()
            assert child.exitcode == 0 and other.exception() is None


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_fork_waits_for_a_thread_that_is_inside_llvm():
    inside = threading.Event()

    def finalise():
        with llvmlite.binding.ffi.lib._lock:
            inside.set()
            time.sleep(0.2)

    threading.Thread(target=finalise).start()
    inside.wait()
    child = multiprocessing.get_context("fork").Process(target=session.check_kernel, args=(2000,))
    child.start()
    child.join(60)
    child.kill()
    assert child.exitcode == 0


def test_two_processes_share_one_kernel_cache(tmp_path):
    code = f"for number in range({size(6, 300)}): check_kernel(number)"
    pair = [start(code, TENSOR_WORKBENCH_CACHE=str(tmp_path)) for _ in range(2)]
    assert [process.wait(600) for process in pair] == [0, 0]
    assert sum(path.is_file() for path in tmp_path.rglob("*")) >= 6


@pytest.mark.parametrize("name", ["a.pt", "a.safetensors", "a.wbtrace", "a.fxt", "a.json", "a.html"])
def test_a_full_disk_loses_no_existing_file(name, tmp_path):
    with wb.trace() as recorded:
        session.eager_step()
    path, limits = tmp_path / name, resource.getrlimit(resource.RLIMIT_FSIZE)
    save = (lambda path: wb.save({"x": wb.ones(999)}, path)) if name.endswith(("pt", "ors")) else recorded.save
    path.write_text("precious")
    assert signal.getsignal(signal.SIGXFSZ) == signal.SIG_IGN  # So a write past the limit fails, as on a full disk.
    resource.setrlimit(resource.RLIMIT_FSIZE, (100, limits[1]))
    try:
        with pytest.raises(OSError, match="too large"):
            save(path)
        session.check_kernel(1000 + len(name))  # A kernel that cannot be cached still runs.
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert [(found.name, found.read_text()) for found in tmp_path.iterdir()] == [(name, "precious")]


LONG_TRACE = """
with wb.{record}(limit={limit}) as recorded:
    assert_flat(wb.ones(2).neg, 2 * {limit}, {count})
assert 0 < len(recorded.events) <= {limit} + 10  # A profile adds the calls that were open at its oldest event.
"""


@pytest.mark.parametrize("record", ["trace", "magic_trace"])
def test_a_long_trace_stays_within_its_bound(record):
    run_alone(LONG_TRACE.format(record=record, limit=size(1000, 100_000), count=size(10_000, 10_000_000)))
