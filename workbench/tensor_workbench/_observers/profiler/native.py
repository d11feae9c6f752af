"""Attaches the user's `magic-trace` program to this process, for native frames."""

from __future__ import annotations

import os
import shutil
import signal
import subprocess
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ..._base.errors import WorkbenchError, warn
from ..._traces import formats
from ..._traces.recording import Recording
from ..._traces.trace import Trace
from ..._traces.views.report import duration

SETTING = "TENSOR_WORKBENCH_MAGIC_TRACE"
_LARGEST_RING_KB = 32 * 1024


class MagicTraceError(WorkbenchError, RuntimeError):
    """The magic-trace program is missing, or failed."""


def find_program() -> str | None:
    found = shutil.which(os.path.expanduser(os.environ.get(SETTING) or "magic-trace"))
    return found and os.path.abspath(found)


def perf_map_path() -> Path:
    return Path(f"/tmp/perf-{os.getpid()}.map")  # perf looks nowhere else.


@contextmanager
def _perf_map() -> Iterator[None]:
    """Name the kernels compiled so far. Python may be writing the same file, so it is added to."""
    from tensor_workbench_kernels import cpu

    path = perf_map_path()
    ours = not os.path.lexists(path)
    try:
        with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND | os.O_NOFOLLOW, 0o600), "w") as file:
            file.writelines(f"{address:x} {size:x} {name}\n" for address, size, name in cpu.symbols())
    except OSError as error:
        warn(f"kernels will have no names in the capture, since {path} could not be written: {error}")
    try:
        yield
    finally:
        if ours:
            path.unlink(missing_ok=True)


def _ring_kb() -> int:
    """The largest ring that the kernel will lock for this user, up to what decodes in time. It is a power of two."""
    import resource

    def setting(name: str, default: int) -> int:
        with suppress(OSError, ValueError):
            return int(Path("/proc/sys/kernel", name).read_text())
        return default

    locked = resource.getrlimit(resource.RLIMIT_MEMLOCK)[0]
    if os.geteuid() == 0 or setting("perf_event_paranoid", 2) < 0 or locked == resource.RLIM_INFINITY:
        return _LARGEST_RING_KB
    # perf's own buffer takes one processor's share of the allowance.
    room = setting("perf_event_mlock_kb", 516) * ((os.cpu_count() or 1) - 1) + locked // 1024
    return min(1 << max(room.bit_length() - 1, 8), _LARGEST_RING_KB)


def _window(captured: Recording, block_ns: int, is_sampled: bool) -> str:
    """Its clock is not ours, but a capture ends where the block does."""
    start = min((event.start_ns for event in captured.events), default=0)
    ns = max((event.start_ns + event.duration_ns for event in captured.events), default=0) - start
    part = f"the last {duration(ns)} of the block's" if ns < 0.95 * block_ns else "all of the block's"
    how = (
        "Intel PT is not available, so it is sampled and short calls are missing" if is_sampled else "It has every call"
    )
    return f"The capture holds {part} {duration(block_ns)}, on its thread. {how}."


class _Capture:
    """One run of the program. Its output goes to a file, since a pipe could fill, or close before it is done."""

    def __init__(self, program: str, folder: Path, timeout: float) -> None:
        self.timeout, self.log, self.output = timeout, folder / "stderr", folder / "capture.fxt"
        # Only this thread: `-multi-thread` would divide the ring among all, and a notebook's kernel has many idle ones.
        command = [program, "attach", "-pid", str(threading.get_native_id()), "-snapshot-size", f"{_ring_kb()}K"]
        command += ["-o", str(self.output)]
        with open(self.log, "wb") as log:
            try:
                # In a session of its own, so that Ctrl-C does not reach it and its helpers can be ended with it.
                self.process = subprocess.Popen(
                    command, cwd=folder, stdin=subprocess.DEVNULL, stdout=log, stderr=log, start_new_session=True
                )
            except OSError as error:
                raise MagicTraceError(f"{program} could not be started: {error}") from None

    def said(self) -> str:
        with open(self.log, "rb") as log:
            log.seek(max(self.log.stat().st_size - 4000, 0))
            return log.read().decode(errors="replace").strip()

    def failure(self, what: str) -> MagicTraceError:
        return MagicTraceError(
            f"magic-trace {what}. Leave out `native` to use the built-in recorder.\n"
            f"Its stderr:\n{self.said() or '(nothing)'}"
        )

    def wait_until_attached(self) -> None:
        deadline = time.monotonic() + self.timeout
        with open(self.log, "rb") as log:
            heard = b""
            while b"Attached" not in (heard := heard[-8:] + log.read()):
                if self.process.poll() is not None:
                    raise self.failure(f"could not attach, and exited with status {self.process.returncode}")
                if time.monotonic() > deadline:
                    raise self.failure(f"did not attach within {self.timeout:g} s")
                time.sleep(0.01)

    def collect(self) -> Recording:
        self.process.send_signal(signal.SIGINT)  # First, since any work uses up the ring. A second would stop decoding.
        with _perf_map():
            try:
                status = self.process.wait(self.timeout)
            except subprocess.TimeoutExpired:
                raise self.failure(f"did not finish within {self.timeout:g} s; a larger `timeout` may help") from None
        if status:
            raise self.failure(f"exited with status {status}")
        try:
            return formats.load(self.output)
        except (OSError, formats.TraceFileError) as error:
            raise self.failure(f"left no readable capture ({error})") from None

    def kill(self) -> None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()


@contextmanager
def native_frames(trace: Trace, timeout: float) -> Iterator[None]:
    """Add to `trace` what magic-trace captures of the block."""
    program = find_program()
    if program is None:
        where = f"at {os.environ[SETTING]}, where {SETTING} points" if os.environ.get(SETTING) else "on PATH"
        raise MagicTraceError(
            f"there is no magic-trace program {where}. Install it and put it on PATH or in {SETTING}, "
            "or leave out `native` to use the built-in recorder"
        )

    def collect() -> None:
        block_ns, captured = time.perf_counter_ns() - start, capture.collect()
        trace.events.extend(captured.events)
        window = _window(captured, block_ns, b"use sampling" in capture.log.read_bytes())
        trace.meta["warnings"] = [window, *captured.meta.get("warnings", [])]

    with tempfile.TemporaryDirectory(prefix="magic-trace-") as folder, _perf_map():
        capture = _Capture(program, Path(folder), timeout)
        try:
            capture.wait_until_attached()
            start = time.perf_counter_ns()
            try:
                yield
            except BaseException as error:
                try:
                    collect()
                except MagicTraceError as failure:
                    error.add_note(str(failure))
                raise
            collect()
        finally:
            capture.kill()
