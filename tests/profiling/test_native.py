import json
import os
import sys
import time
from pathlib import Path

import pytest

import tensor_workbench as wb
from tensor_workbench._base.events import Event
from tensor_workbench._observers.profiler.native import SETTING, MagicTraceError, perf_map_path
from tensor_workbench_kernels import cpu

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="magic-trace runs only on Linux")


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().split()[2] != "Z"
    except OSError:
        return False


@pytest.fixture
def stand_in(tmp_path, monkeypatch):
    """Puts the stand-in on PATH, gives what it saw, and checks that nothing is left behind."""
    program = tmp_path / "magic-trace"
    program.write_text(f"#!{sys.executable}\n{Path(__file__).with_name('magic_trace_stand_in.py').read_text()}")
    program.chmod(0o755)
    wb.Trace([Event("span", "native frame", 10, 5)]).save(tmp_path / "capture.fxt")
    monkeypatch.delenv(SETTING, raising=False)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    for name, value in {"FAULT": "", "LOG": tmp_path / "log", "CAPTURE": tmp_path / "capture.fxt"}.items():
        monkeypatch.setenv(f"STAND_IN_{name}", str(value))

    def seen():
        return json.loads((tmp_path / "log").read_text())

    yield seen
    deadline = time.monotonic() + 5
    while any(map(is_running, seen()["processes"])):
        assert time.monotonic() < deadline
    assert not os.path.exists(seen()["folder"]) and not perf_map_path().exists()


def test_it_attaches_names_the_kernels_and_shows_the_capture(stand_in, tmp_path):
    mode = wb.get_jit_mode()
    with wb.magic_trace(tmp_path / "out.fxt.gz", native=True) as trace:
        wb.set_jit_mode("always")
        wb.ones(100).exp()
        wb.set_jit_mode(mode)
    assert stand_in()["arguments"][:3] == ["attach", "-pid", str(os.getpid())]
    assert cpu.symbols() and all(f"{a:x} {size:x} {name}\n" in stand_in()["map"] for a, size, name in cpu.symbols())
    assert [event.name for event in wb.load_trace(tmp_path / "out.fxt.gz").events] == ["native frame"]
    assert "Source: magic-trace." in str(trace) and "It has every call" in str(trace)
    assert "-snapshot-size" in stand_in()["arguments"] and "-multi-thread" not in stand_in()["arguments"]


def test_it_says_which_window_it_captured_and_that_it_sampled(stand_in, monkeypatch):
    monkeypatch.setenv("STAND_IN_FAULT", "no Intel PT")
    with wb.magic_trace(native=True) as trace:
        time.sleep(0.01)
    assert "holds the last 5 ns of the block's" in str(trace) and "it is sampled" in str(trace)


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("refuse", "could not attach.*perf_event_paranoid"),
        ("hang before", "did not attach within 2 s.*stand-in starting"),
        ("hang after", "did not finish within 2 s.*Attached"),
        ("bad exit", "exited with status 3.*Attached"),
        ("junk", "no readable capture"),
    ],
)
def test_each_failure_is_reported_with_its_stderr(stand_in, monkeypatch, fault, message):
    monkeypatch.setenv("STAND_IN_FAULT", fault)
    with pytest.raises(MagicTraceError, match=f"(?s){message}"), wb.magic_trace(native=True, timeout=2):
        pass


def test_the_blocks_own_error_comes_first(stand_in, monkeypatch):
    monkeypatch.setenv("STAND_IN_FAULT", "bad exit")
    with pytest.raises(KeyboardInterrupt) as caught, wb.magic_trace(native=True):
        raise KeyboardInterrupt
    assert "status 3" in caught.value.__notes__[0]


def test_a_missing_program_is_named(monkeypatch, tmp_path):
    monkeypatch.setenv(SETTING, str(tmp_path / "absent"))
    with pytest.raises(MagicTraceError, match=r"no magic-trace program at .*absent"), wb.magic_trace(native=True):
        pytest.fail("the block ran")
