"""The `tensor-workbench` command."""

from __future__ import annotations

import argparse
import codecs
import contextlib
import importlib.metadata
import io
import os
import platform
import runpy
import shutil
import subprocess
import sys
import tempfile
import traceback
import webbrowser
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from ._as_torch import as_torch
from ._base.errors import ArgumentError, WorkbenchError, user_frames
from ._observers.profiler import native
from ._observers.profiler.magic_trace import magic_trace
from ._traces import formats
from ._traces.trace import Trace, load_trace, trace

_ASCII = {"µ": "u", "→": "->", "×": "x", "…": "...", "−": "-", "·": "-", "±": "+-"}
_TOUR = "01-tour.ipynb"


def bundled_notebooks() -> Path:
    """Inside the package when it was installed from a wheel, and beside it in a checkout."""
    package = Path(__file__).parent
    return package / "_notebooks" if (package / "_notebooks").is_dir() else package.parents[1] / "notebooks"


def _lab(options: argparse.Namespace) -> int:
    source, folder = bundled_notebooks(), Path(options.folder).expanduser()
    folder.mkdir(parents=True, exist_ok=True)
    files = [path for path in source.iterdir() if path.is_file() and not path.name.startswith(".")]
    missing = [path for path in files if not os.path.lexists(folder / path.name)]
    for path in missing:
        shutil.copyfile(path, folder / path.name)
    print(f"Copied {len(missing)} files to {folder}; {len(files) - len(missing)} were there already.", flush=True)
    if not options.copy_only:
        command = [sys.executable, "-m", "jupyterlab", f"--notebook-dir={folder.resolve()}", *options.rest]
        if source / _TOUR in missing:
            command.append(f"--LabApp.default_url=/lab/tree/{_TOUR}")
        if sys.platform == "win32":  # There `execv` would hand the console back while the server runs.
            return subprocess.call(command)
        os.execv(sys.executable, command)
    return 0


def _run(options: argparse.Namespace) -> int:
    script = Path(options.script)
    if not script.is_file():
        raise FileNotFoundError(f"there is no script {script}")
    recording: Any = contextlib.nullcontext(Trace())
    if options.trace:
        formats.check_destination(options.trace)
        destination = Path(options.trace).expanduser().absolute()  # The script may change folder.
        recording = (magic_trace if options.profile else trace)(limit=options.limit)
    elif options.profile or not options.as_torch:
        raise ArgumentError("say where to save the trace with --trace FILE, or only run the script with --as-torch")
    if options.as_torch:
        as_torch()
    sys.argv = [str(script), *options.rest]
    sys.path.insert(0, str(script.resolve().parent))
    status, recorded = 0, Trace()
    try:
        with recording as recorded:
            recorded.meta["title"] = script.name
            runpy.run_path(str(script.absolute()), run_name="__main__")
    except SystemExit as stop:
        status = stop.code if isinstance(stop.code, int) else int(stop.code is not None)
        if not isinstance(stop.code, int | None):
            print(stop.code, file=sys.stderr)
        failure = f"exited with status {status}"
    except (Exception, KeyboardInterrupt) as error:
        frames = user_frames(error.__traceback__)
        while frames and frames.tb_frame.f_globals.get("__name__") in ("runpy", "contextlib"):
            frames = frames.tb_next
        traceback.print_exception(type(error), error, frames)
        status, failure = 130 if isinstance(error, KeyboardInterrupt) else 1, f"failed with `{type(error).__name__}`"
    if status:
        recorded.meta.setdefault("warnings", []).insert(0, f"The script {failure}.")
    if options.trace:
        recorded.save(destination)
        print(f"Wrote {len(recorded.events):,} events to {options.trace}", file=sys.stderr)
    return status


def _view(options: argparse.Namespace) -> int:
    loaded = load_trace(options.file)
    print(loaded)
    if options.output:
        loaded.save(options.output)
        print(f"Wrote {options.output}")
    elif not options.text:
        page = Path(tempfile.mkdtemp(prefix="tensor-workbench-"), "trace.html")
        page.write_text(loaded.to_html(), "utf-8", "replace")
        print(f"{'Opened' if webbrowser.open(page.as_uri()) else 'Open this in a browser:'} {page.as_uri()}")
    return 0


def _check_kernels() -> str:
    import tensor_workbench as wb

    x = wb.ones(1 << 20, requires_grad=True)
    with trace() as recorded:
        (x * x).sum().backward()
    if x.grad.mean().item() != 2:
        raise RuntimeError("a gradient came out wrong")
    engines = sorted({event.data["engine"] for event in recorded.events if "engine" in event.data} - {"view"})
    return f"a gradient came out right, on {' and '.join(engines)}"


def _check_extension() -> str:
    from jupyter_core.paths import jupyter_path

    for folder in jupyter_path("labextensions", "tensor-workbench"):
        if Path(folder, "package.json").is_file():
            return folder
    raise RuntimeError("JupyterLab cannot see it; install tensor-workbench in the environment that runs Lab")


def _check_cuda() -> str:
    import tensor_workbench as wb

    return wb.cuda.get_device_name() if wb.cuda.is_available() else "no device (optional)"


def _version(distribution: str, optional: bool = False) -> Callable[[], str]:
    def check() -> str:
        if optional and not any(importlib.metadata.distributions(name=distribution)):
            return "not installed (optional)"
        return importlib.metadata.version(distribution)

    return check


def _doctor(options: argparse.Namespace) -> int:
    checks: dict[str, Callable[[], str]] = {
        "Python": lambda: f"{platform.python_version()} on {platform.machine()}, {os.cpu_count()} cores",
        **{name: _version(name) for name in ("tensor-workbench", "numpy", "numba", "jupyterlab")},
        "Kernels": _check_kernels,
        "Lab extension": _check_extension,
        "CUDA": _check_cuda,
        **{name: _version(name, optional=True) for name in ("torch", "mpi4py")},
        "magic-trace": lambda: native.find_program() or "not found (optional: the built-in recorder needs nothing)",
    }
    failed = False
    for name, check in checks.items():
        try:
            print(f"ok    {name:<17} {check()}", flush=True)
        except Exception as error:
            failed = True
            print(f"FAIL  {name:<17} {type(error).__name__}: {error}", flush=True)
    return int(failed)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("tensor-workbench", description="A fast tensor library that explains itself.")
    parser.add_argument("--version", action="version", version=importlib.metadata.version("tensor-workbench"))
    commands = parser.add_subparsers(metavar="COMMAND", required=True)

    def command(name: str, action: Callable[[argparse.Namespace], int] | None, summary: str) -> argparse.ArgumentParser:
        added = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        added.set_defaults(action=action)
        return added

    command("demo", None, "Train a small character model, and write one step's trace as a page.")
    lab = command("lab", _lab, "Copy the notebooks to a folder and open JupyterLab, which gets any other options.")
    lab.add_argument("folder", nargs="?", default="tensor-workbench-notebooks", help="default: %(default)s")
    lab.add_argument("--copy-only", action="store_true", help="do not open JupyterLab")
    run = command("run", _run, "Run a script and save its trace. The script gets what follows --.")
    run.add_argument("script")
    run.add_argument("--as-torch", action="store_true", help="make `import torch` give the workbench")
    run.add_argument("--trace", metavar="FILE", help="a .wbtrace, .fxt, .json or .html file")
    run.add_argument("--profile", action="store_true", help="add Python calls and memory, and keep the last events")
    run.add_argument("--limit", type=int, default=100_000, help="events to keep (default: %(default)s)")
    view = command("view", _view, "Summarise a trace file and open it in a browser.")
    view.add_argument("file")
    view.add_argument("--text", action="store_true", help="print the summary only")
    view.add_argument("-o", "--output", metavar="FILE", help="convert it to this file instead of opening it")
    command("doctor", _doctor, "Check the installation.")
    return parser


def _in_ascii(error: Any) -> tuple[str, int]:
    """Summaries hold signs that some consoles cannot encode."""
    return "".join(_ASCII.get(sign, "?") for sign in error.object[error.start : error.end]), error.end


def main(argv: Sequence[str] | None = None) -> int:
    arguments = list(sys.argv[1:] if argv is None else argv)
    if isinstance(sys.stdout, io.TextIOWrapper) and arguments[:1] != ["run"]:
        codecs.register_error("tensor-workbench", _in_ascii)
        sys.stdout.reconfigure(errors="tensor-workbench")
    if arguments[:1] == ["demo"]:
        from . import _demo

        return _demo.main(arguments[1:]) or 0
    split = arguments.index("--") if "--" in arguments else len(arguments)
    parser = _parser()
    options, unknown = parser.parse_known_args(arguments[:split])
    options.rest = unknown + arguments[split + 1 :]
    if options.rest and options.action not in (_lab, _run):
        parser.error(f"unrecognized arguments: {' '.join(options.rest)}")
    try:
        return int(options.action(options))
    except (WorkbenchError, OSError) as error:
        print(f"tensor-workbench: {error}", file=sys.stderr)
        return 2
