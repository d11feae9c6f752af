"""The lines that make the host wait for the GPU without asking to."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TypeGuard

from ..._base import kinds
from ..._base.events import Event, is_a
from ..._base.location import Location
from .report import Page, count, duration


def is_hidden_wait(event: Event) -> TypeGuard[Event[kinds.Device]]:
    return is_a(event, kinds.DEVICE) and event.data.get("hidden") is True


@dataclass
class Waits:
    location: Location | None
    times: int = 0
    ns: int = 0
    reasons: dict[str, None] = field(default_factory=dict)

    @property
    def why(self) -> str:
        return ", and ".join(list(self.reasons)[:3]) or "the host needs a result"

    def sentence(self, page: Page) -> str:
        line = f"`{self.location.text[:100]}`, " if self.location and self.location.text else ""
        return (
            f"{line}{page.where(self.location)}, makes the host wait for the GPU {count(self.times, 'time')} "
            f"({duration(self.ns)}), because {self.why}."
        )


def hidden_waits(events: Sequence[Event], lines: Sequence[Location | None]) -> dict[tuple[str, int] | None, Waits]:
    """By file and line, the most frequent first. Each wait empties the queue, however short it was."""
    found: dict[tuple[str, int] | None, Waits] = {}
    for event, line in zip(events, lines, strict=True):
        if is_hidden_wait(event):
            waits = found.setdefault(line and line[:2], Waits(line))
            waits.times, waits.ns = waits.times + 1, waits.ns + event.duration_ns
            if why := event.data.get("why"):
                waits.reasons[str(why)[:100]] = None
    return dict(sorted(found.items(), key=lambda item: (-item[1].times, -item[1].ns)))
