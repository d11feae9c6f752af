"""Follows the memory of tensors from its first sight until it is freed, and keeps a bounded history of it."""

from __future__ import annotations

import weakref
from collections import Counter, deque
from collections.abc import Callable
from typing import Any, NamedTuple

from ..._traces.model.facts import FORWARD, OTHER, PARAMETER, SAVED, USES, Holder, MemoryFacts, Shape, Stretch, Where
from .accounts import Account, Clock, Line, Thinned
from .flow import Source
from .library import Library

_LONGEST_STRETCH = 40_000  # Changes.
_MOST_CHANGES, _MOST_STRETCHES, _MOST_STEPS, _MOST_HOLDERS = 20_000, 8, 200, 100_000


class Buffer(weakref.ref[Any]):
    """One allocation. `step` is None if it is older than the recording."""

    __slots__ = (
        "account", "bytes", "counted", "cut", "key", "line", "operator", "saved_in", "shape", "source", "step", "use",
        "within",
    )  # fmt: skip
    key: int
    bytes: int
    step: int | None
    use: int
    account: Account
    line: Line
    operator: str
    counted: int | None  # The holder that has it in the totals.
    saved_in: int | None  # The latest step that saved it.
    within: Account | None
    source: Source
    shape: Shape | None
    cut: Any


Operands = list[tuple[Any, Buffer | None]]


class Level(NamedTuple):
    """How a step ended."""

    peak: list[int]
    left: int
    loose: int  # Of that, what is neither weights, gradients nor state.


def _highest(kept: Level, dropped: Level) -> Level:
    return kept._replace(peak=max(kept.peak, dropped.peak, key=sum))


class Memory:
    def __init__(self, clock: Clock, outside: Account) -> None:
        self.buffers: dict[int, Buffer] = {}
        self.devices: set[str] = set()
        self.step = 0
        self.levels = Thinned[Level](_MOST_STEPS, _highest)
        self.by_use = [0] * len(USES)  # As of the last stretch.
        self.peak = 0
        self.running, self.phase = outside, FORWARD
        self._clock, self._outside = clock, outside
        self.freed: deque[Buffer] = deque()  # Any thread may add to it.
        self._changes: list[tuple[int, Buffer, int, Account, int]] = []
        self._relabelled: list[Buffer] = []
        self._holders: dict[tuple[Any, ...], int] = {}
        self._examples: list[tuple[int, Account, str, Line]] = []
        self._held: Counter[int] = Counter()
        self._step_peak = [0] * len(USES)
        self._stretches: list[tuple[int, int, Any, list[tuple[int, int, int, Account, int, Account | None]]]] = []

    def find(self, library: Library, tensor: Any) -> Buffer | None:
        found = library.storage(tensor)
        return found and self.buffers.get(id(found[0]))

    def see(self, library: Library, tensor: Any, line: Line = None, operator: str | None = None) -> Buffer | None:
        """The tensor's buffer. Without an operator, one that is new was made where we could not see."""
        found = library.storage(tensor)
        if found is None:
            return None
        storage, nbytes = found
        buffer = self.buffers.get(id(storage))
        if buffer is not None and buffer() is storage:
            if nbytes > buffer.bytes and operator:  # It was resized.
                self._changes.append((self._clock.ns, buffer, nbytes - buffer.bytes, self.running, self.phase))
                buffer.bytes = nbytes
            return buffer
        buffer = Buffer(storage, self.freed.append)
        self.buffers[id(storage)] = buffer
        buffer.key, buffer.bytes, buffer.use, buffer.operator = id(storage), nbytes, OTHER, operator or ""
        buffer.counted = buffer.saved_in = buffer.source = buffer.shape = buffer.cut = None
        if (operator is None or not self.devices) and tensor.ndim:
            self.devices.add(tensor.device.type)
        if operator is None and line is None:
            buffer.step, buffer.account, buffer.line, buffer.within = None, self._outside, None, None
            self._relabelled.append(buffer)
        else:
            buffer.step, buffer.account, buffer.line, buffer.within = self.step, self.running, line, self.running
            self.running.made += nbytes
            self._changes.append((self._clock.ns, buffer, nbytes, self.running, self.phase))
        return buffer

    def label(self, library: Library, tensor: Any, use: int, account: Account) -> None:
        """Say what a tensor is for. That holds from the start of the step, since it may be known only at its end."""
        buffer = self.see(library, tensor)
        if buffer is not None and buffer.use != use and buffer.use >= SAVED:
            buffer.use, buffer.account, buffer.within = use, account, None
            self.devices.update([tensor.device.type] if use == PARAMETER else [])
            self._relabelled.append(buffer)

    def save(self, library: Library, tensor: Any, account: Account, line: Line, is_made: bool) -> None:
        """A layer keeps the tensor for its backward. The first to do so holds it."""
        buffer = self.see(library, tensor, line if is_made or self.step else None)
        if buffer is None or buffer.use < SAVED:
            return
        if buffer.saved_in != self.step:
            buffer.saved_in = self.step
            # What was there before stays anyway, and may be a whole data set.
            account.saved += buffer.bytes if buffer.step is not None else min(buffer.bytes, tensor.nbytes)
            if buffer.step == self.step and (buffer.within is not self._outside or tensor.nbytes * 2 > buffer.bytes):
                buffer.use, buffer.account = SAVED, account
                self._relabelled.append(buffer)
        if buffer.within is not None and buffer.within is not account:
            around = set(account.lineage())
            buffer.within = next((block for block in buffer.within.lineage() if block in around), None)

    def collect(self) -> None:
        """Note what has been freed."""
        freed, changes = self.freed, self._changes
        while freed:
            buffer = freed.popleft()
            if self.buffers.get(buffer.key) is buffer:
                del self.buffers[buffer.key]
            changes.append((self._clock.ns, buffer, -buffer.bytes, self.running, self.phase))
        if len(changes) > _LONGEST_STRETCH:
            self._close_stretch()

    def end_step(self) -> Level:
        self.collect()
        self._close_stretch()
        level = Level(self._step_peak, sum(self.by_use), self.by_use[SAVED] + self.by_use[OTHER])
        self.levels.add(self.step, level)
        self.step, self._step_peak = self.step + 1, [0] * len(USES)
        return level

    def holder(self, buffer: Buffer) -> int:
        line = buffer.line if len(self._holders) < _MOST_HOLDERS else None
        key = buffer.use, buffer.account, buffer.operator, line and id(line[0]), line and line[1]
        if key not in self._holders:
            self._holders[key] = len(self._examples)
            self._examples.append((buffer.use, buffer.account, buffer.operator, line))
        return self._holders[key]

    def _close_stretch(self) -> None:
        changes, relabelled, held, examples = self._changes, self._relabelled, self._held, self._examples
        self._changes, self._relabelled = [], []
        changed: Counter[int] = Counter()  # Buffers hash as their storage does, and so not at all once it is gone.
        if relabelled:
            for _, buffer, change, _, _ in changes:
                changed[id(buffer)] += change
        for buffer in relabelled:
            if buffer.counted is None and buffer.step is not None:
                continue
            is_gone = self.buffers.get(buffer.key) is not buffer and changed[id(buffer)] != 0
            opening = (0 if is_gone else buffer.bytes) - changed[id(buffer)]
            for holder, sign in ((buffer.counted, -1), (self.holder(buffer), 1)):
                if holder is not None:
                    held[holder] += sign * opening
                    self.by_use[examples[holder][0]] += sign * opening
                    buffer.counted = holder
        opened, by_use, rows = +held, self.by_use, []
        total = peak = sum(by_use)
        at_peak = list(by_use)
        for ns, buffer, change, running, phase in changes:
            if buffer.counted is None:
                buffer.counted = self.holder(buffer)
            held[buffer.counted] += change
            by_use[buffer.use] += change
            total += change
            if total > peak:
                peak, at_peak = total, list(by_use)
            rows.append((ns, buffer.counted, change, running, phase, buffer.within if buffer.use == SAVED else None))
        self._step_peak = max(self._step_peak, at_peak, key=sum)
        self.peak = max(self.peak, peak)
        stretches = self._stretches
        stretches.append((self.step, peak, opened, rows))
        while len(stretches) > _MOST_STRETCHES or sum(len(stretch[3]) for stretch in stretches) > _MOST_CHANGES:
            highest = max(range(len(stretches)), key=lambda i: stretches[i][1])
            if not (spare := [i for i in range(1, len(stretches) - 1) if i != highest]):
                break
            del stretches[spare[0]]

    def facts(self, where: Callable[[Line], Where], name: Callable[[Account], str]) -> MemoryFacts:
        """All but the growth."""
        stretches: list[Stretch] = [
            {
                "step": step,
                "opening": list(opened.items()),
                "ns": [row[0] for row in rows],
                "holder": [row[1] for row in rows],
                "change": [row[2] for row in rows],
                "running": [name(row[3]) for row in rows],
                "phase": [row[4] for row in rows],
                "within": [name(row[5]) if row[5] else None for row in rows],
            }
            for step, _, opened, rows in self._stretches
        ]
        holders: list[Holder] = [
            {"use": use, "layer": name(account), "operator": operator, "location": where(line)}
            for use, account, operator, line in self._examples
        ]
        steps = self.levels.items.items()
        return {
            "holders": holders,
            "stretches": stretches,
            "steps": [{"step": step, "peak": level.peak, "left": level.left} for step, level in steps],
            "growth": [],
        }
