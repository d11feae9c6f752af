"""Run library code on stand-ins for tensors, which have a form and no values."""

from __future__ import annotations

import functools
from collections.abc import Callable
from contextvars import Context, ContextVar
from typing import Any, NamedTuple, Protocol

from ..._base import events
from ..._base.location import is_library
from ..._core.node import Edge, Node
from ..._core.tensor import Tensor, make, version_of
from ..._dispatch import keys as K
from ..._dispatch import local
from ..._dispatch import operator as dispatcher
from ..cache.signatures import Form, Unplannable
from ..source import Source

# What the Record key hands each primitive to: a tracer, or the recorder of a real call.
active: ContextVar[Any] = ContextVar("tensor_workbench_recorder", default=None)
PLAIN = K.CPU | K.CUDA | K.AUTOGRAD


class Tracer(Protocol):
    """Notes primitives, and then writes the lines that run them."""

    is_real: bool  # Whether it saw a user's own call, so that the lines that it noted are the right ones.

    def input(self, form: Form, array: str) -> Any:
        """The `_data` of a stand-in, whose array the expression will give."""

    def take(self, op: Any, handler: Callable[..., Any], args: tuple[Any, ...]) -> Any:
        """Note a primitive. `handler` would put it on a tape."""

    def write(self, source: Source, kept: list[Tensor], unseen: dict[int, Any]) -> Callable[[Tensor], str]:
        """Add the lines that compute these tensors. Gives a function from one of them to its array's variable.

        `unseen` has, by id, the strides of those that only a backward pass will read. A tracer may put others there.
        """


class Input(NamedTuple):
    """A tensor that a routine is given, as it was before the call."""

    text: str
    tensor: Tensor
    edge: Edge | None
    version: int

    @classmethod
    def of(cls, text: str, tensor: Tensor) -> Input:
        return cls(text, tensor, tensor._edge, version_of(tensor))

    @property
    def writes(self) -> int:
        return version_of(self.tensor) - self.version


class StandIn(Tensor):
    """It notices being asked what it is a view of, which its form does not say."""

    asked = False

    @property
    def _view(self) -> None:
        self.asked = True

    @_view.setter
    def _view(self, value: Any) -> None:
        raise Unplannable("an operator changes what its argument is a view of")


StandIn._class_keys = 0


def stand_in(tracer: Tracer, form: Form, array: str) -> Tensor:
    shape, _, dtype, keys = form
    if keys & ~PLAIN:
        raise Unplannable("a tensor is not a plain one")
    tensor = make(tracer.input(form, array), dtype, keys | K.RECORD)
    if keys & K.AUTOGRAD:
        Node("input", lambda *_: (), [], (), [(shape, dtype)]).adopt(tensor)
    tensor.__class__ = StandIn
    return tensor


def trace(tracer: Tracer, state: local.State, function: Callable[..., Any], *args: Any) -> Any:
    """Nothing that it does is real, so no recording sees it."""
    if state.token is None or any("::" not in name for name, _ in user_kernels(dispatcher.epoch)):
        raise Unplannable("a user's code may run inside operators")
    context = Context()
    context.run(active.set, tracer)
    context.run(local.put, state.but(included=state.included | K.RECORD))
    with events.muted():
        return context.run(function, *args)


@functools.lru_cache(maxsize=1)
def user_kernels(epoch: int) -> list[tuple[str, Any]]:
    """What users have registered with the dispatcher, each with its operator's name ("" for a fallback)."""
    stacks = [
        (name, stack)
        for name, op in dispatcher.operators.items()
        for key, stack in op.registrations.items()
        if "::" not in name or key not in (K.CPU, K.CUDA, K.EXPLICIT)  # No replay skips these.
    ]
    stacks += [("", stack) for stack in dispatcher._fallbacks.values()]
    return [
        (name, stack[-1].function)
        for name, stack in stacks
        if stack and stack[-1].function and (site := stack[-1].site) and not is_library[site[0].co_filename]
    ]
