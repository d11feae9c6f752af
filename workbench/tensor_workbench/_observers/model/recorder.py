"""A recorder whose only events are the summaries of a model's run, made when it ends."""

from __future__ import annotations

import gc
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from threading import get_ident
from typing import Any

from ..._base import kinds
from ..._base.events import Data, Event, Recorder, Span
from ..._traces.model import facts
from ..._traces.trace import Trace
from ...amp import GradScaler
from ...optim import optimizer as optimizers
from .accounts import Line
from .books import Books
from .library import training_hooks
from .threads import Threads
from .watcher import ModelWatcher

_MOST_GROWING = 8


class _Summaries(Recorder):
    def __init__(self) -> None:
        super().__init__(limit=0)
        self.brief = self.bare = self.needs_values = self.sees_plans = True
        self.uncompiled = ""  # The latest function of `wb.compile` that ran operator by operator.
        self.watcher: ModelWatcher | None = None
        self.compiling: dict[int, list[Span]] = {}  # For each thread that is followed.
        self.summaries: list[Event] = []

    def _overflow(self, span: Span) -> None:
        if span.kind == kinds.COMPILE and span.thread in self.compiling:
            self.compiling[span.thread].append(span)

    def run_compiled(self, name: str, function: Callable[..., Any], args: Any, kwargs: Data) -> Any:
        if self.sees_compiled and self.watcher and get_ident() == self.thread:
            return self.watcher.follow(name, function, args, kwargs)
        self.uncompiled = name
        return function(*args, **kwargs)

    def where(self, line: Line) -> facts.Where:
        location = self._locate(line)
        if location is not None:
            self.cited[location.file] = location
        return location and location.as_data()

    def events(self) -> list[Event]:
        return self.summaries

    def sum_up(self, books: Books) -> None:
        steps, parents = books.memory.step, books.accounts.parents()
        run: facts.RunFacts = {
            "library": " and ".join(library.name for library in books.growth.libraries),
            "devices": sorted(books.memory.devices),
            "uncompiled": self.uncompiled,
            "probed": books.probed,
            "unfused": books.unfused,
            "steps": steps,
            "passes": books.passes,
            "updates": books.updates,
            "warm_up_ns": sum(account.drop_warm_up(steps) for account in parents),
            "optimizer_ns": books.outside.ns[facts.OPTIMIZER],
            "paused_ns": books.clock.paused_ns,
        }
        memory = books.memory.facts(self.where, lambda account: account.name if account in parents else facts.OUTSIDE)
        memory["growth"] = sorted(books.growth.found.values(), key=lambda growth: -growth["bytes"])[:_MOST_GROWING]
        events: list[Event] = [Event(facts.MODEL, "", 0, 0, data=run), Event(facts.MEMORY, "", 0, 0, data=memory)]
        for account, parent in parents.items():
            events.append(
                Event(facts.LAYER, account.name, 0, 0, None, self._locate(account.line), account.facts(parent))
            )
        if books.values:
            sketches, values = books.values.facts(list(parents))
            events.append(Event(facts.SKETCHES, "", 0, 0, data=sketches))
            events += [Event(facts.VALUES, account.name, 0, 0, data=data) for account, data in values.items()]
        self.summaries = events


def _blind_spots(recorder: _Summaries, watcher: ModelWatcher) -> Iterator[str]:
    if recorder.uncompiled:
        yield f"`{recorder.uncompiled}` ran uncompiled, so that its layers could be seen."
    if watcher.thread != recorder.thread:
        yield "The thread that recorded called no model, so this is of the first thread that did."
    if watcher.elsewhere:
        yield f"Not recorded: {watcher.elsewhere:,} calls of layers on other threads."
    if probed := watcher.books.probed:
        yield (
            f"`{probed}` was compiled again, to return its layers' tensors too. "
            "That hides each layer's time and memory, so those have no tabs here."
        )
        return
    compiled = [account.name for account in watcher.books.accounts.called if account.compiled]
    for name in [*watcher.compiled_functions, *compiled][:1]:
        yield (
            f"PyTorch compiled `{name}`, which hides the layers and some of the memory inside it. "
            'To see them uncompiled, record under `torch.compiler.set_stance("force_eager")`.'
        )


@contextmanager
def record(trace: Trace) -> Iterator[Trace]:
    def make(thread: int) -> ModelWatcher:
        books = Books(recorder.where, values=trace.view == "values")
        books.clock.compiling = recorder.compiling.setdefault(thread, [])
        return ModelWatcher(recorder, books, thread)

    recorder = _Summaries()
    recorder.watch(threads := Threads(make))
    recorder.watcher, recorder.sees_compiled = threads.home, trace.view == "values"
    gc.callbacks.append(threads.collection)
    try:
        with training_hooks(threads.home.engine, optimizers, GradScaler, threads), trace.record(recorder):
            threads.home.books.clock.start()
            yield trace
    finally:
        gc.callbacks.remove(threads.collection)
        recorder.unwatch()
        watcher = threads.finish()
        recorder.sum_up(watcher.books)
        trace.meta.setdefault("warnings", []).extend(_blind_spots(recorder, watcher))
