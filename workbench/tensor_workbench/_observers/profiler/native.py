"""Attaches the user's `magic-trace` program to this process, for native frames."""

from __future__ import annotations

import os
import shutil
import signal
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ..._base.errors import WorkbenchError, warn
from ..._traces import formats
from ..._traces.recording import Recording
from ..._traces.trace import Trace

SETTING = "TENSOR_WORKBENCH_MAGIC_TRACE"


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


class _Capture:
    """One run of the program. Its output goes to a file, since a pipe could fill, or close before it is done."""

    def __init__(self, program: str, folder: Path, timeout: float) -> None:
        self.timeout, self.log, self.output = timeout, folder / "stderr", folder / "capture.fxt"
        command = [program, "attach", "-pid", str(os.getpid()), "-multi-thread", "-o", str(self.output)]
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
        with _perf_map():
            self.process.send_signal(signal.SIGINT)  # Once: a second one would stop it decoding.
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
        captured = capture.collect()
        trace.events.extend(captured.events)
        trace.meta["warnings"] = captured.meta.get("warnings", [])

    with tempfile.TemporaryDirectory(prefix="magic-trace-") as folder, _perf_map():
        capture = _Capture(program, Path(folder), timeout)
        try:
            capture.wait_until_attached()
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
