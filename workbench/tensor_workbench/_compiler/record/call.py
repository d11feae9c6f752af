"""One call whose every primitive is recorded, autograd's included. It is slow, and what a replay is made from."""

from __future__ import annotations

from collections.abc import Callable
from contextvars import Context, copy_context
from typing import Any, NamedTuple

from ..._base.errors import WorkbenchError
from ..._base.location import Site, describe
from ..._dispatch import keys as K
from ..._dispatch import local
from ..cache.signatures import Unplannable
from ..plan.check import run_checked
from ..plan.interpreter import run_unfused
from ..plan.plans import Plan, plan_for
from ..routine.tracing import active
from ..tape import Tape
from . import recorder as _registers_the_key  # noqa: F401
from .hazards import run_recorded
from .segment import Recorder


class Flushed(NamedTuple):
    """A segment that has run."""

    tape: Tape
    plan: Plan
    arrays: list[Any]
    numbers: list[Any]
    outputs: tuple[Any, ...]


class RecordedCall:
    def __init__(self, name: str, fullgraph: bool, check: bool) -> None:
        self.name, self.recorder = name, Recorder(self._execute, fullgraph, check)
        self.flushes, self.ran = self.recorder.flushes, dict[Plan, None]()
        self.only: Flushed | None = None  # If the call was one segment.
        self.changed_state = False

    def _execute(self, tape: Tape, arrays: list[Any], numbers: list[Any], sites: list[Site | None]) -> Any:
        shield = self.recorder.shield
        try:
            shield.is_open = True
            plan = plan_for(tape, self.name)
            shield.is_open = False
        except KeyboardInterrupt as interrupt:
            shield.is_open, shield.postponed = False, interrupt
            return run_unfused(tape, arrays, numbers)
        self.ran[plan] = None
        try:
            if self.recorder.check:
                return run_checked(plan, tape, arrays, numbers)
            outputs = plan(*arrays, *numbers)
        except WorkbenchError as error:
            if (node := vars(error).pop("node", None)) is not None and sites[node]:
                error.args = (f"{error.args[0]}, at {describe(sites[node])}",)
            raise
        self.only = None if self.recorder.flushes else Flushed(tape, plan, arrays, numbers, outputs)
        return outputs

    def call(self, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        outside, context = local.get(), copy_context()
        inside = outside.but(included=outside.included | K.RECORD)
        # In a copy of the context, so that no interrupt can leave recording switched on.
        context.run(active.set, self.recorder)
        context.run(local.put, inside)
        try:
            return context.run(run_recorded, function, args, kwargs)
        finally:
            try:
                self.recorder.flush()  # Even after an exception: what came before it has happened.
            except KeyboardInterrupt:
                self.recorder.flush()  # In case it came before the flush could make it wait.
                raise
            finally:
                self.recorder.close()
                self._hand_back(context, inside, outside)

    def require_repeatable(self) -> None:
        if self.flushes:
            raise Unplannable(*self.flushes[0])
        if self.recorder.check:
            raise Unplannable("check=True compares every call with eager", "drop check=True once it passes")
        if self.changed_state:
            raise Unplannable("it leaves grad mode or other local state changed", "use a `with` block")

    def _hand_back(self, context: Context, inside: local.State, outside: local.State) -> None:
        """What the call set for good, such as grad mode or a user's own variable, holds after it."""
        for variable, value in context.items():
            if isinstance(value, local.State):
                if value != inside:
                    self.changed_state = True
                    local.put(value.but(included=outside.included))
            elif variable is not active and variable.get(self) is not value:
                variable.set(value)
