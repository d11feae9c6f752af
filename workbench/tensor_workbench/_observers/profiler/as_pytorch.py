"""`torch.profiler`'s interface over our profiler, for programs that run under `as_torch`."""

from __future__ import annotations

import bisect
import enum
import itertools
import os
import time
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from ..._base import events, kinds
from ..._base.errors import ArgumentError, UnsupportedError
from ..._traces.formats import chrome
from ..._traces.trace import Trace
from ..._traces.views.report import clipped, duration, size
from .magic_trace import magic_trace

__all__ = [
    "ProfilerAction",
    "ProfilerActivity",
    "profile",
    "record_function",
    "schedule",
    "supported_activities",
    "tensorboard_trace_handler",
]

ProfilerActivity = enum.Enum("ProfilerActivity", "CPU CUDA XPU MTIA HPU PrivateUse1")
ProfilerAction = enum.Enum("ProfilerAction", "NONE WARMUP RECORD RECORD_AND_SAVE", start=0)
_LIMIT = 1_000_000
_SUMMED = ("count", "cpu_time_total", "self_cpu_time_total", "device_time_total", "cpu_memory_usage", "flops")
_SAME = {"self_device_time_total": "device_time_total", "self_cpu_memory_usage": "cpu_memory_usage", "name": "key"}


def record_function(name: str, args: str | None = None) -> AbstractContextManager[None]:
    """A block, or as a decorator a function, that traces show under this name."""
    return events.block(name)


def supported_activities() -> set[ProfilerActivity]:
    return {ProfilerActivity.CPU, ProfilerActivity.CUDA}


def schedule(
    *, wait: int, warmup: int, active: int, repeat: int = 0, skip_first: int = 0, skip_first_wait: int = 0
) -> Callable[[int], ProfilerAction]:
    """Pass over `skip_first` steps, then `repeat` times (0: always) wait, warm up and record for so many steps."""
    if min(wait, warmup, active - 1, repeat, skip_first) < 0:
        raise ArgumentError("schedule(): active must be at least 1, and the other counts at least 0")

    def action(step: int) -> ProfilerAction:
        cycle, position = divmod(step - skip_first + wait * bool(skip_first_wait), wait + warmup + active)
        if step < skip_first or 0 < repeat <= cycle or position < wait:
            return ProfilerAction.NONE
        if position < wait + warmup:
            return ProfilerAction.WARMUP
        return ProfilerAction.RECORD_AND_SAVE if position == wait + warmup + active - 1 else ProfilerAction.RECORD

    return action


def tensorboard_trace_handler(dir_name: str, worker_name: str | None = None, use_gzip: bool = False) -> Any:
    """An `on_trace_ready` that writes each recording to a new file in the folder."""

    def write(profiler: profile) -> None:
        os.makedirs(dir_name, exist_ok=True)
        name = f"{worker_name or os.getpid()}.{time.time_ns()}.pt.trace.json{'.gz' * use_gzip}"
        profiler.export_chrome_trace(os.path.join(dir_name, name))

    return write


@dataclass
class FunctionEvent:
    """A call of an operator, a backward node or a named block, or the sum of several. Times are in microseconds."""

    key: str
    input_shapes: list[Any] = field(default_factory=list)
    count: int = 0
    cpu_time_total: float = 0
    self_cpu_time_total: float = 0
    device_time_total: float = 0
    cpu_memory_usage: float = 0
    flops: float = 0

    @property
    def cpu_time(self) -> float:
        return self.cpu_time_total / max(self.count, 1)

    @property
    def device_time(self) -> float:
        return self.device_time_total / max(self.count, 1)

    def __getattr__(self, name: str) -> Any:
        spelled = name.replace("cuda", "device")
        if _SAME.get(spelled, spelled) == name:
            raise AttributeError(f"a profiler's event has no {name}")
        return getattr(self, _SAME.get(spelled, spelled))

    def add(self, other: FunctionEvent) -> Self:
        for name in _SUMMED:
            setattr(self, name, getattr(self, name) + getattr(other, name))
        return self


class EventList(list[FunctionEvent]):
    @property
    def self_cpu_time_total(self) -> float:
        return sum(event.self_cpu_time_total for event in self)

    def key_averages(self, group_by_input_shape: bool = False, group_by_stack_n: int = 0) -> EventList:
        if group_by_stack_n:
            raise UnsupportedError("key_averages() cannot group by stack; display the profiler's `trace` for lines")
        sums: dict[tuple[str, str], FunctionEvent] = {}
        for event in self:
            shapes = event.input_shapes if group_by_input_shape else []
            sums.setdefault((event.key, str(shapes)), FunctionEvent(event.key, shapes)).add(event)
        return EventList(sums.values())

    def total_average(self) -> FunctionEvent:
        total = FunctionEvent("Total")
        for event in self:
            total.add(event)
        return total

    def table(
        self, sort_by: str | None = None, row_limit: int = 100, max_name_column_width: int = 55, **layout: Any
    ) -> str:
        """The rows as text. PyTorch's other options only lay its table out, and ours has one layout."""
        rows = sorted(self, key=lambda event: -getattr(event, sort_by)) if sort_by else self
        whole = self.self_cpu_time_total
        columns: dict[str, Callable[[FunctionEvent], Any]] = {
            "Name": lambda event: clipped(event.key, max_name_column_width),
            "Self CPU %": lambda event: f"{event.self_cpu_time_total / (whole or 1):.2%}",
            "Self CPU": lambda event: duration(event.self_cpu_time_total * 1e3),
            "CPU total": lambda event: duration(event.cpu_time_total * 1e3),
            "CPU time avg": lambda event: duration(event.cpu_time * 1e3),
            "CPU Mem": lambda event: size(event.cpu_memory_usage),
            "# of Calls": lambda event: event.count,
        }
        if any(event.device_time_total for event in self):
            columns["CUDA total"] = lambda event: duration(event.device_time_total * 1e3)
        if any(event.input_shapes for event in self):
            columns["Input Shapes"] = lambda event: event.input_shapes
        shown = rows if row_limit < 0 else rows[:row_limit]
        cells = [[*columns], *([str(cell(event)) for cell in columns.values()] for event in shown)]
        widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
        lines = ["  ".join(map(str.rjust, row, widths)) for row in cells]
        text = "\n".join([lines[0], "-" * len(lines[0]), *lines[1:], f"Self CPU time total: {duration(whole * 1e3)}\n"])
        return text.replace("µ", "u")

    def __str__(self) -> str:
        return self.table()


def _function_events(trace: Trace) -> EventList:
    found, payers = EventList(), dict[int | None, FunctionEvent]()
    timed: list[tuple[int, int, FunctionEvent]] = []  # What runs on the recording thread, in order.
    blocks = []
    for index, event in enumerate(trace.events):
        payer, data, micros = payers.get(event.parent), event.data, event.duration_ns / 1e3
        if payer is None and (event.kind in (kinds.OP, kinds.BACKWARD, kinds.CALL) or data.get("block")):
            is_operator = event.kind == kinds.OP and "::" not in event.name and event.name.islower()
            name = f"aten::{event.name.rpartition('.')[2]}" if is_operator else event.name
            shapes = [value.get("shape", []) for value in data.get("inputs", ())]
            found.append(payer := FunctionEvent(name, shapes, 1, micros, micros))
            if data.get("block"):
                blocks.append((event.start_ns, event.start_ns + event.duration_ns, payer))
            elif "lane" not in data:
                timed.append((event.start_ns, event.start_ns + event.duration_ns, payer))
        if payer is not None:
            payers[index] = payer
            payer.flops += data.get("flops") or 0
            payer.device_time_total += micros if event.kind == kinds.KERNEL and data.get("engine") == "cuda" else 0
            payer.cpu_memory_usage += data["bytes"] if event.name == "alloc" and data["device"] == "cpu" else 0
    for start, end, block in sorted(blocks, key=lambda block: block[1] - block[0]):  # Inner ones first.
        first, last = (bisect.bisect_left(timed, time, key=lambda entry: entry[0]) for time in (start, end))
        block.self_cpu_time_total -= sum(inner.cpu_time_total for *_, inner in timed[first:last])
        timed[first:last] = [(start, end, block)]
    return found


class profile:
    """Record with `wb.magic_trace`. `trace` is the latest recording, with all our views.

    Shapes, memory, FLOPs, modules and devices are always recorded. `with_stack` adds Python's calls and lines.
    """

    def __init__(
        self,
        enabled: bool = True,
        *,
        activities: Iterable[ProfilerActivity] | None = None,
        schedule: Callable[[int], ProfilerAction] | None = None,
        on_trace_ready: Callable[[profile], Any] | None = None,
        record_shapes: bool = False,
        profile_memory: bool = False,
        with_stack: bool = False,
        with_flops: bool = False,
        with_modules: bool = False,
        acc_events: bool = False,
        use_device: str | None = None,
    ) -> None:
        self._enabled, self._python, self._accumulates = enabled, with_stack, acc_events
        self._schedule, self._on_trace_ready = schedule, on_trace_ready
        self._recording: ExitStack | None = None
        self._step = ExitStack()
        self._earlier = EventList()
        self.trace, self.step_num, self.current_action = Trace(), 0, ProfilerAction.NONE

    def start(self) -> None:
        self.current_action = self._schedule(self.step_num) if self._schedule else ProfilerAction.RECORD
        if not self._enabled or self.current_action in (ProfilerAction.NONE, ProfilerAction.WARMUP):
            return self._finish()
        if self._recording is None:
            self._earlier = self.events() if self._accumulates else EventList()
            self._recording = ExitStack()
            self.trace = self._recording.enter_context(magic_trace(limit=_LIMIT, python=self._python))
        if self._schedule:
            self._step.enter_context(events.block("ProfilerStep*"))

    def step(self) -> None:
        """Tell the schedule that the next step begins."""
        self._step.close()
        if self.current_action is ProfilerAction.RECORD_AND_SAVE:
            self._finish()
        self.step_num += 1
        self.start()

    def stop(self) -> None:
        self._step.close()
        self._finish()

    def _finish(self) -> None:
        recording, self._recording = self._recording, None
        if recording is not None:
            recording.close()
            if self._on_trace_ready:
                self._on_trace_ready(self)

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()

    def events(self) -> EventList:
        return EventList(itertools.chain(self._earlier, _function_events(self.trace)))

    def key_averages(self, group_by_input_shape: bool = False, group_by_stack_n: int = 0) -> EventList:
        return self.events().key_averages(group_by_input_shape, group_by_stack_n)

    def table(self, *args: Any, **kwargs: Any) -> str:
        return self.events().table(*args, **kwargs)

    def export_chrome_trace(self, path: str | os.PathLike[str]) -> None:
        if os.fspath(path).endswith((".json", ".json.gz")):
            self.trace.save(path)
        else:
            Path(path).write_bytes(b"".join(chrome.write(self.trace)))

    def _repr_mimebundle_(self, include: Any = None, exclude: Any = None) -> dict[str, Any]:
        return self.trace._repr_mimebundle_()
