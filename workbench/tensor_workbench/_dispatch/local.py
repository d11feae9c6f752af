"""The state that a thread or task adds to every call: included and excluded keys, grad mode, modes and levels."""

from __future__ import annotations

import math
from collections.abc import Callable
from contextvars import ContextVar, copy_context
from dataclasses import dataclass, field
from typing import Any, TypeVar

from .keys import AUTOCAST, AUTOGRAD, FOLLOW, PYTHON, RECORD

T = TypeVar("T")
NEVER = math.inf
_tokens: dict[tuple[Any, ...], str] = {}
_states: dict[str, State] = {}


def _new_token(parts: tuple[Any, ...]) -> str:
    token = _tokens.setdefault(parts, repr(parts))
    _states[token] = State(parts[0], parts[1], parts[2], inference=parts[3], autocast=parts[4])
    return token


def state_of(token: str) -> State:
    return _states[token]


@dataclass(slots=True)
class State:
    """Never changed once made, so that leaving a block restores all of it in one step."""

    included: int = 0
    excluded: int = 0
    # Graphs are recorded by this level and those above it. `backward` is level 0, and `no_grad` sets NEVER.
    record_from: float = 0
    modes: tuple[Any, ...] = ()
    levels: tuple[Any, ...] = ()
    inference: bool = False
    autocast: tuple[Any, ...] = ()  # Pairs of a backend key and the dtype that it computes in.
    saved_hooks: tuple[Any, ...] = ()  # Pairs of functions that pack and unpack what autograd saves. The last serves.
    added: int = field(init=False)
    allowed: int = field(init=False)
    masks: tuple[int, int, int, int] = field(init=False)  # What a trace keeps of this state.
    # Stands for the state in a signature. It is None where a user's code sees operators, so that none can be planned.
    token: str | None = field(init=False, compare=False)
    is_plain: bool = field(init=False, compare=False)  # It has a token, and is inside no compiled call.
    _twin: State | None = field(init=False, compare=False, repr=False)  # With the Follow key, or without.

    def __post_init__(self) -> None:
        self.added = self.included | (PYTHON if self.modes else 0) | (AUTOCAST if self.autocast else 0)
        self.allowed = ~(self.excluded | (AUTOGRAD if self.record_from else 0))
        self.masks = (self.added, self.allowed, self.excluded, self.included)
        self.token = self._twin = None
        if not (self.modes or self.levels or self.saved_hooks) and self.record_from in (0, NEVER):
            parts = self.included & ~FOLLOW, self.excluded, self.record_from, self.inference, self.autocast
            self.token = _tokens.get(parts) or _new_token(parts)
        self.is_plain = self.token is not None and not self.included & (RECORD | FOLLOW)

    def following(self, wanted: bool) -> State:
        if wanted == bool(self.included & FOLLOW):
            return self
        if self._twin is None:
            self._twin = self.but(included=self.included ^ FOLLOW)
            self._twin._twin = self
        return self._twin

    def but(self, **changes: Any) -> State:
        state = State(
            self.included,
            self.excluded,
            self.record_from,
            self.modes,
            self.levels,
            self.inference,
            self.autocast,
            self.saved_hooks,
        )
        for name, value in changes.items():
            setattr(state, name, value)
        state.__post_init__()
        return state


_state = ContextVar("tensor_workbench_state", default=State())  # noqa: B039
get, put = _state.get, _state.set


def run(state: State, function: Callable[..., T], /, *args: Any, **kwargs: Any) -> T:
    """Call `function` under `state`. It runs in a copy of the context, so no interrupt can leave the state behind."""
    context = copy_context()
    context.run(put, state)
    return context.run(function, *args, **kwargs)


def settle(tensor: Any = None) -> None:
    """Compute what a compiled call still owes, in this thread or for this tensor. The compiler replaces it."""


def at_once(function: Callable[..., T], /, *args: Any, **kwargs: Any) -> T:
    """Call something that looks into its operators' results, so that a compiled call must not put them off."""
    state = get()
    if not state.included & FOLLOW:
        return function(*args, **kwargs)
    settle()
    return run(state.following(False), function, *args, **kwargs)


class Scope:
    """A block that changes the local state."""

    def __init__(self, change: Callable[[State], State]) -> None:
        self._change = change
        self._before: list[State] = []

    def __enter__(self) -> None:
        before = get()
        try:
            self._before.append(before)
            put(self._change(before))
        except BaseException:
            put(before)
            raise

    def __exit__(self, *exception: object) -> None:
        put(self._before[-1])  # First, since an interrupt may come after any call.
        self._before.pop()


def including(keys: int) -> Scope:
    return Scope(lambda state: state.but(included=state.included | keys))


def excluding(keys: int) -> Scope:
    return Scope(lambda state: state.but(excluded=state.excluded | keys))
