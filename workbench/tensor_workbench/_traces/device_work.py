"""What a GPU did during a trace: its kernels and copies, who launched them, and what the host did while it was idle."""

from __future__ import annotations

import re
from collections.abc import Sequence
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import numpy as np

from .._base.events import Event

KERNEL, COPY, COLLECTIVE = ROLES = ("kernel", "copy", "collective")
# torch.profiler's categories. The capitalised ones are those of PyTorch 1.
_ROLE_OF_CATEGORY = {
    **dict.fromkeys(("kernel", "Kernel"), KERNEL),
    **dict.fromkeys(("gpu_memcpy", "gpu_memset", "Memcpy", "Memset"), COPY),
}
_OPERATOR_CATEGORIES = ("cpu_op", "Operator")
_LAUNCH_IDS, _OPERATOR_IDS = ("correlation", "correlation_id"), ("External id", "external id")
_NOT_THE_HOST = ("Trace", "cuda_sync", "gpu_user_annotation")  # The profiler's own frame, and marks on streams.
_COLLECTIVE = re.compile(r"(void )?[nr]ccl", re.IGNORECASE)
_NAMESPACES = re.compile(r"(\(anonymous namespace\)|\w+)::")
_BACKWARD = "autograd::engine::evaluate_function: "


def role(event: Event) -> str | None:
    """Which of `ROLES` an event has on a device, or None for the host's events."""
    data = event.data
    category = data.get("category")
    if type(category) is str:
        found = _ROLE_OF_CATEGORY.get(category)
    elif event.kind == "span":  # XLA's profiler gives no categories.
        found = KERNEL if "kernel_details" in data else COPY if "memcpy_details" in data else None
    else:
        on_stream = "stream" in data and "cuda stream" in str(data.get("lane"))
        found = {"kernel": KERNEL, "device": COPY}.get(event.kind) if on_stream else None
    return COLLECTIVE if found == KERNEL and _COLLECTIVE.match(event.name) else found


@lru_cache(4096)
def short_name(name: str) -> str:
    """A C++ kernel's name without its return type, namespaces and parameters."""
    if "::" not in name and not name.startswith("void "):
        return name
    name, depth = _NAMESPACES.sub("", name[:2000].removeprefix("void ")), 0
    for at, letter in enumerate(name):
        depth += (letter == "<") - (letter == ">")
        if letter == "(" and not depth:
            return name[:at]
    return name


def _id(value: Any) -> str:
    """Tools write numbers as text or as floats too."""
    return str(value).removesuffix(".0")


def _is_the_hosts(event: Event) -> bool:
    return event.data.get("category") not in _NOT_THE_HOST and "block" not in event.data


def united(start: np.ndarray, end: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The stretches that the intervals cover: their starts, their ends, and the interval that opens each."""
    order = np.argsort(start, kind="stable")
    start, reach = start[order], np.maximum.accumulate(end[order])
    opens = np.flatnonzero(np.concatenate([[True], start[1:] > reach[:-1]])[: len(start)])
    return start[opens], np.concatenate([reach[opens[1:] - 1], reach[-1:]]), order[opens]


class Gap(NamedTuple):
    start: int
    ns: int
    before: int | None  # The work that ended it.


class Wait(NamedTuple):
    """The host's span that fills most of a gap, and for how long. `queued` work was launched before the gap began."""

    event: int | None
    ns: int
    queued: bool = False


class DeviceWork:
    """Events are named by their index. Times count from the first span, be it the host's or a device's."""

    def __init__(self, events: Sequence[Event], roles: dict[int, str], window: tuple[int, int] | None) -> None:
        """`window` is when the device was watched, if that was not all the time."""
        self.events, self.roles = events, roles
        self.start = np.fromiter((event.start_ns for event in events), np.int64, len(events))
        length = np.fromiter((event.duration_ns for event in events), np.int64, len(events))
        work, end = list(roles), self.start + length
        if window:
            first, last = min(window[0], self.start[work].min()), max(window[1], end[work].max())
            self.start = self.start.clip(first, last)
            length = end.clip(first, last) - self.start
        self.on_host = np.fromiter(map(_is_the_hosts, events), bool, len(events)) & (length > 0)
        self.on_host[work] = True
        self.start -= self.start[self.on_host].min()
        self.end = self.start + length
        self.extent = int(self.end[self.on_host].max())
        self.on_host[work] = False
        self.devices: dict[str, list[int]] = {}
        for i in work:
            self.devices.setdefault(_id(events[i].data.get("device", "")), []).append(i)

    def busy(self, work: Sequence[int]) -> int:
        """Work that overlaps on several streams counts once."""
        start, end, _ = united(self.start[work], self.end[work])
        return int((end - start).sum())

    def gaps(self, work: Sequence[int], most: int) -> tuple[list[Gap], int]:
        """The longest idle stretches, and how many there are in all."""
        start, end, opener = united(self.start[work], self.end[work])
        begins = np.concatenate([[0], end])
        lengths = np.append(start, self.extent) - begins
        longest = [k for k in np.argsort(-lengths, kind="stable")[:most].tolist() if lengths[k] > 0]
        gaps = [Gap(int(begins[k]), int(lengths[k]), work[opener[k]] if k < len(start) else None) for k in longest]
        return gaps, int((lengths > 0).sum())

    @cached_property
    def _by_id(self) -> dict[tuple[str, str], int]:
        found: dict[tuple[str, str], int] = {}
        for i, event in enumerate(self.events):
            data = event.data
            if i not in self.roles and data.get("category") not in _NOT_THE_HOST:
                for key in _OPERATOR_IDS if data.get("category") in _OPERATOR_CATEGORIES else _LAUNCH_IDS:
                    if key in data:
                        found[key.lower(), _id(data[key])] = i
        return found

    def launch(self, work: int) -> int | None:
        """The host's call that launched a kernel or a copy."""
        event = self.events[work]
        for key in _LAUNCH_IDS + _OPERATOR_IDS:
            if key in event.data and (found := self._by_id.get((key.lower(), _id(event.data[key])))) is not None:
                return found
        return event.parent if event.parent is not None and self.on_host[event.parent] else None

    def operator(self, at: int | None) -> str:
        """The innermost operator around a span of the host, and the outermost if that is another."""
        names = []
        while at is not None:
            event = self.events[at]
            category = event.data.get("category")
            if category in _OPERATOR_CATEGORIES or (category is None and event.kind in ("op", "kernel", "backward")):
                names.append(event.name.removeprefix(_BACKWARD))
            at = event.parent
        return " in ".join(dict.fromkeys(names[:1] + names[-1:]))

    @cached_property
    def _parents(self) -> np.ndarray:
        return np.fromiter((-1 if event.parent is None else event.parent for event in self.events), np.int64)

    def wait(self, gap: Gap) -> Wait:
        """What the thread that launched the next work did meanwhile, or any thread if that one was mostly idle."""
        launch = None if gap.before is None else self.launch(gap.before)
        if launch is not None and self.end[launch] <= gap.start:
            return Wait(launch, gap.ns, queued=True)
        stop = gap.start + gap.ns
        during = np.flatnonzero(self.on_host & (self.start < stop) & (self.end > gap.start))
        overlap = np.minimum(self.end[during], stop) - np.maximum(self.start[during], gap.start)
        own = dict(zip(during.tolist(), overlap.tolist(), strict=True))
        for parent, ns in zip(self._parents[during].tolist(), overlap.tolist(), strict=True):
            if parent in own:
                own[parent] -= ns
        if launch is not None:
            lane = self.events[launch].data.get("lane")
            same = {i: ns for i, ns in own.items() if self.events[i].data.get("lane") == lane}
            own = same if 2 * sum(same.values()) >= gap.ns else own
        calls: dict[tuple[str, Any], Wait] = {}  # Many short calls of one name add up.
        for i, ns in own.items():
            key = (self.events[i].name, self.events[i].location)
            first, so_far, _ = calls.get(key, Wait(i, 0))
            calls[key] = Wait(first, so_far + ns)
        found = max(calls.values(), key=lambda call: call.ns, default=Wait(None, 0))
        unrecorded = gap.ns - sum(own.values())
        return Wait(found.event, min(found.ns, gap.ns)) if found.ns >= unrecorded else Wait(None, unrecorded)
