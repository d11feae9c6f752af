"""What stops the ring: a slow span, a named function or an exception."""

from __future__ import annotations

from dataclasses import dataclass, field

from ..._base import kinds
from ..._base.events import Span
from ..._traces.views.report import duration

# A bare name such as "step" may fit several things. Only the best kind that has been met counts.
FUNCTION, METHOD, OPERATOR, INSTALLED = range(4)


@dataclass
class Triggers:
    slower_than_ns: float | None = None
    function: str | None = None
    exception: type[BaseException] | tuple[type[BaseException], ...] = ()
    skip: int = 0
    exact: bool = False  # `function` is a whole qualified name.
    best_fit: int = INSTALLED
    _fits: dict[str, int] = field(default_factory=dict)
    # By open span: the time in it that has been answered for, by a trigger that was skipped or by the recorder.
    _excused: dict[Span, int] = field(default_factory=dict)

    @property
    def watch_spans(self) -> bool:
        return self.function is not None or self.slower_than_ns is not None

    def catches(self, raised: type[BaseException]) -> bool:
        """The end of a loop or a generator is an exception only to someone who names it."""
        if raised in (StopIteration, StopAsyncIteration, GeneratorExit):
            return raised in (self.exception if isinstance(self.exception, tuple) else (self.exception,))
        return issubclass(raised, self.exception)

    def _names(self, qualified: str) -> bool:
        return qualified == self.function or (not self.exact and qualified.endswith(f".{self.function}"))

    def meet(self, qualified: str, is_users: bool) -> None:
        """A Python function whose name may fit has been entered."""
        if self._names(qualified):
            is_plain = qualified.rpartition("<locals>.")[2] == self.function
            fit = self._fits[qualified] = INSTALLED if not is_users else FUNCTION if is_plain else METHOD
            self.best_fit = min(self.best_fit, fit)

    def excuse(self, span: Span) -> None:
        """One stall makes each of its callers slow too, and must count once."""
        fresh = span.end_ns - span.start_ns - self._excused.pop(span, 0)
        while span.parent is not None:
            span = span.parent
            self._excused[span] = self._excused.get(span, 0) + fresh

    def reason(self, span: Span) -> str | None:
        """Why this span, which has just ended, fires, if it does."""
        taken = span.end_ns - span.start_ns
        fresh = taken - self._excused.get(span, 0) if self._excused else taken
        fires = fresh >= (self.slower_than_ns or 0)
        if fires and self.function is not None:
            fit = self._fits.get(span.name, INSTALLED) if span.kind == kinds.PYTHON else OPERATOR
            fires = span.kind != kinds.LINE and self._names(span.name) and (self.exact or fit <= self.best_fit)
        if not fires:
            if fresh != taken:
                del self._excused[span]
            return None
        what = "a line" if span.kind == kinds.LINE else f"`{span.name}`"
        limit = f", over the limit of {duration(self.slower_than_ns)}" if self.slower_than_ns else ""
        return f"{what} took {duration(taken)}{limit}"
