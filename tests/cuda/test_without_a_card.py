"""What only a card would bring about: one that is too old, a long recording, and the script that verifies hardware."""

import itertools
import os
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import pytest

import tensor_workbench as wb
import tensor_workbench_kernels.cuda
from tensor_workbench_kernels.cuda import drivers, emulator, runtime

HARDWARE = Path(__file__).with_name("hardware.py")


@pytest.mark.parametrize("capability", [(7, 0), (7, 5)])
def test_a_card_that_is_too_old_is_not_available(monkeypatch, capability):
    card = SimpleNamespace(name="Tesla V100", capability=capability)
    stand_in = SimpleNamespace(Driver=lambda cautious: card)
    monkeypatch.setattr(tensor_workbench_kernels.cuda, "hardware", stand_in, raising=False)
    monkeypatch.setattr(drivers.importlib.util, "find_spec", lambda name: True)
    if capability == (7, 5):
        assert drivers._driver("") is card
        return
    with pytest.raises(runtime.Unavailable, match=r"V100 has compute capability 7\.0.*7\.5 and later"):
        drivers._driver("")


def test_a_lane_is_exact_an_hour_into_a_recording(monkeypatch):
    clock = itertools.count(time.perf_counter_ns(), 1500)
    monkeypatch.setattr(emulator, "time", SimpleNamespace(perf_counter_ns=lambda: next(clock)))
    x = wb.ones(8, device="cuda")

    def steps():
        for _ in range(3):
            x.exp()

    steps()
    with wb.trace() as t:
        steps()
        clock = itertools.count(next(clock) + 3600 * 10**9, 1500)
        steps()
    kernels = [event for event in t.events if event.kind == "kernel"]
    early, late = (
        [(e.start_ns - part[0].start_ns, e.duration_ns) for e in part] for part in (kernels[:3], kernels[3:])
    )
    assert early == late and early[2][0] > 0


def test_work_on_a_stream_gets_the_device_view():
    with wb.trace(view="device") as t:
        wb.ones(64).cuda().exp().cpu()
    assert "The top kernel is" in str(t) and "from `prim.exp`" in str(t) and "emulated" in str(t)


def check(folder, startup, *options):
    """Run the script with a module that Python finds only through PYTHONPATH, and runs as each stage starts."""
    (folder / "sitecustomize.py").write_text(f"import os\nif 'TEST_ON_HARDWARE' in os.environ:\n    {startup}")
    command = [sys.executable, HARDWARE, "--dry-run", *options]
    done = subprocess.run(command, cwd=folder, env=os.environ | {"PYTHONPATH": "."}, capture_output=True, text=True)
    assert done.stdout == (folder / "cuda-results.txt").read_text("utf-8")
    return done


def test_the_hardware_check_keeps_the_path_that_it_inherits(tmp_path):
    done = check(tmp_path, "print('it was found')", "--stage", "device")
    assert "it was found" in done.stdout and "passed  device\nThis was the emulator" in done.stdout
    assert not done.returncode


def test_a_stage_that_is_stopped_says_where_it_was(tmp_path):
    hang = "import signal, time; signal.signal(signal.SIGINT, signal.SIG_IGN); time.sleep(600)"
    done = check(tmp_path, hang, "--stage", "launches", "--seconds", "0.2")
    assert 'sitecustomize.py", line 3' in done.stdout and "RAN OUT OF TIME  launches" in done.stdout
    assert done.returncode


def test_a_failure_is_told_before_the_stage_ends(tmp_path):
    (tmp_path / "conftest.py").write_text(HARDWARE.with_name("conftest.py").read_text())
    (tmp_path / "test_it.py").write_text("import os\ndef test_a(): assert 1 + 1 == 3\ndef test_b(): os._exit(9)")
    environment = os.environ | {"TEST_ON_HARDWARE": "1", "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    environment.pop("PYTEST_XDIST_WORKER", None)
    done = subprocess.run([sys.executable, "-m", "pytest"], cwd=tmp_path, env=environment, capture_output=True)
    assert done.returncode == 9 and b"FAILED test_it.py::test_a" in done.stdout and b"1 + 1 == 3" in done.stdout
