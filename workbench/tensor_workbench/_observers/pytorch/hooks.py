"""Reaching into PyTorch safely: probing private names, patching them for a while, and waiting for an import."""

from __future__ import annotations

import importlib.util
import inspect
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field
from typing import Any

from ..._base.events import Recorder
from ..._traces.trace import Trace


class MissingHook(Exception):
    """This PyTorch lacks a private name."""


@dataclass
class Session:
    """What the parts of one recording share."""

    trace: Trace
    recorder: Recorder
    batched_depth: int = 0  # How many vmaps, or operators on dims, are running.
    compiled_depth: int = 0
    # Each is entered around every call of a compiled function, to take away what the compiler must not see.
    hidden_from_compiler: list[Callable[[], AbstractContextManager[Any]]] = field(default_factory=list)
    # Gives, for the time of one compiled call, what to compile with instead of Dynamo's own callback.
    recompile: Callable[[Any], AbstractContextManager[Any]] = nullcontext

    def watchers(self, method: str) -> list[Callable[..., None]]:
        """That method of this recording's watchers. A recording around it has hooks of its own."""
        return [getattr(watcher, method) for watcher in self.recorder.watchers if watcher.overrides(method)]

    def note(self, sentence: str) -> None:
        if sentence not in (notes := self.trace.meta.setdefault("warnings", [])):
            notes.append(sentence)

    def missing(self, what: str, error: Exception) -> None:
        self.note(f"Missing here: PyTorch's {what}, since this version lacks `{getattr(error, 'name', error)}`.")

    def optional(self, path: str, what: str) -> Any:
        try:
            return hook(path)
        except MissingHook as error:
            return self.missing(what, error)


# By recorder: what a thread other than its own enters, for its operators to be seen.
for_other_threads: dict[Recorder, Callable[[], AbstractContextManager[Any]]] = {}


def hook(path: str) -> Any:
    """The object with this dotted name, from the modules that are already imported."""
    parts = path.split(".")
    known = max(n for n in range(1, len(parts) + 1) if ".".join(parts[:n]) in sys.modules)
    found = sys.modules[".".join(parts[:known])]
    for part in parts[known:]:
        if not hasattr(found, part):
            raise MissingHook(path)
        found = getattr(found, part)
    return found


@contextmanager
def patched(path: str, replacement: Any) -> Iterator[None]:
    module, _, name = path.rpartition(".")
    owner = hook(module)
    original = vars(owner).get(name) or hook(path)  # A static method must go back as one.
    try:
        setattr(owner, name, replacement)
        yield
    finally:
        setattr(owner, name, original)


def never_compile(function: Any, callees: bool = True) -> None:
    """Keep torch.compile out of a function that runs amid compiled code, those defined in it, and their `callees`."""
    frames = "torch._C._dynamo.eval_frame"
    skip, outer = hook(f"{frames}._FrameAction.SKIP"), inspect.unwrap(function).__code__
    below = skip if callees else hook(f"{frames}._FrameAction.DEFAULT")
    for code in (outer, *filter(inspect.iscode, outer.co_consts)):
        hook(f"{frames}.set_code_exec_strategy")(code, hook(f"{frames}._FrameExecStrategy")(skip, below))


class _Watcher:
    """An import finder that finds nothing itself, but calls back when one module has been run."""

    def __init__(self, name: str, then: Callable[[Any], None]) -> None:
        self.name, self.then = name, then
        self.searching, self.watching = False, True

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name != self.name or self.searching:
            return None
        self.searching = True
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self.searching = False
        loader: Any = spec and spec.loader
        if not hasattr(loader, "exec_module") or not hasattr(loader, "__dict__"):
            return spec
        run = loader.exec_module

        def run_and_tell(module: Any) -> None:
            vars(loader).pop("exec_module", None)
            run(module)
            if self.watching:
                self.then(module)

        loader.exec_module = run_and_tell
        return spec


@contextmanager
def once_imported(name: str, then: Callable[[Any], None]) -> Iterator[None]:
    """Call `then` with the module now, or as soon as something in the block imports it."""
    if name in sys.modules:
        then(sys.modules[name])
        yield
        return
    watcher = _Watcher(name, then)
    try:
        sys.meta_path.insert(0, watcher)
        yield
    finally:
        watcher.watching = False
        sys.meta_path.remove(watcher)
