"""Activation checkpointing: trade time for memory by computing saved tensors again in the backward pass."""

from __future__ import annotations

import contextlib
import functools
import weakref
from collections.abc import Callable, Iterable, Iterator
from contextvars import ContextVar
from typing import Any

from .._base.errors import ArgumentError, AutogradError
from .._base.location import user_site
from .._core.node import Node
from .._core.saved import Saved
from .._core.tensor import Tensor, alias
from .._dispatch import local
from .._ops.random import default_generator
from .._transforms import trees

__all__ = [
    "CheckpointError", "checkpoint", "checkpoint_sequential", "detach_variable", "noop_context_fn",
    "set_checkpoint_early_stop",
]  # fmt: skip
__dir__ = __all__.copy

_early_stop: ContextVar[bool | None] = ContextVar("tensor_workbench_early_stop", default=None)


class CheckpointError(AutogradError):
    """A checkpointed function did something else the second time."""


class _Enough(BaseException):
    """The second run has made all that the backward pass needs."""


class _Place:
    """Stands in for one saved tensor, and holds it from the second run until it is used."""

    def __init__(self) -> None:
        self.saved: Saved | None = None


class _Segment:
    """One checkpointed call."""

    def __init__(self, function: Any, args: Any, kwargs: Any, rng: bool, context: Any, check: bool, stop: bool) -> None:
        self.function, self.kwargs, self.context, self.checks, self.stops = function, kwargs, context, check, stop
        self.state = local.get()
        # The counter, unlike get_rng_state(), stays a tensor, so that a compiled step can replay.
        self.random = default_generator._counter.clone() if rng else None
        self.args = [Saved(x) if isinstance(x, Tensor) else x for x in args]
        nested = trees.flatten(([x for x in args if not isinstance(x, Tensor)], kwargs))[0]
        self.watched = [Saved(x) for x in nested if isinstance(x, Tensor)]
        self.places: list[tuple[weakref.ref[_Place], tuple[Any, ...]]] = []
        self.node = Node("checkpoint", list, [], None, [])  # What errors name.
        self.node.site = user_site()

    def pack(self, x: Tensor) -> _Place:
        place = _Place()
        self.places.append((weakref.ref(place), (x.shape, x.dtype)))
        return place

    def unpack(self, place: _Place) -> Tensor:
        if place.saved is None:
            self.run_again()
        saved, place.saved = place.saved, None
        if saved is None:
            raise CheckpointError("a checkpointed function saved fewer tensors the second time; it must repeat itself")
        return saved.unpack(self.node)

    def run_again(self) -> None:
        waiting = self.places[::-1]

        def keep(x: Tensor) -> Tensor:
            if waiting:
                reference, first = waiting.pop()
                if self.checks and first != (x.shape, x.dtype):
                    raise CheckpointError(
                        f"a checkpointed function saved {first[1]} of shape {list(first[0])}, and the second time "
                        f"{x.dtype} of shape {list(x.shape)}; it must repeat itself"
                    )
                if (place := reference()) is not None:
                    place.saved = Saved(alias(x))
                if not waiting and self.stops:
                    raise _Enough
            return alias(x)

        def run() -> None:
            with contextlib.suppress(_Enough), self.context:
                self.function(*args, **self.kwargs)

        args = [x.unpack(self.node) if type(x) is Saved else x for x in self.args]
        for saved in self.watched:
            saved.unpack(self.node)
        counter = default_generator._counter
        now = counter.clone()
        try:
            counter.copy_(now if self.random is None else self.random)
            local.run(self.state.but(saved_hooks=((keep, alias),)), run)
        finally:
            counter.copy_(now)


def noop_context_fn() -> tuple[Any, Any]:
    """Two blocks that do nothing."""
    return contextlib.nullcontext(), contextlib.nullcontext()


def checkpoint(
    function: Callable[..., Any], *args: Any, use_reentrant: bool | None = None, preserve_rng_state: bool = True,
    context_fn: Callable[[], tuple[Any, Any]] = noop_context_fn, determinism_check: str = "default",
    debug: bool = False, early_stop: bool = True, **kwargs: Any,
) -> Any:  # fmt: skip
    """`function(*args, **kwargs)`, keeping only its inputs for the backward pass, which runs it again.

    `context_fn` gives a block for each run. Unless `determinism_check` is "none" and `debug` is off, both must save
    tensors of the same shapes. With `early_stop`, and without `use_reentrant`, the second run ends at the last of them.
    """
    if determinism_check not in ("default", "none"):
        raise ArgumentError(f"determinism_check must be 'default' or 'none', not {determinism_check!r}")
    state, (first, second) = local.get(), context_fn()
    if state.record_from != local.NEVER and not state.levels:  # A transform's values do not outlive it.
        stop = not use_reentrant and (early_stop if _early_stop.get() is None else bool(_early_stop.get()))
        segment = _Segment(
            function, args, kwargs, preserve_rng_state, second, debug or determinism_check != "none", stop
        )
        state = state.but(saved_hooks=(*state.saved_hooks, (segment.pack, segment.unpack)))
    with local.Scope(lambda _: state), first:
        return function(*args, **kwargs)


@contextlib.contextmanager
def set_checkpoint_early_stop(enable: bool) -> Iterator[None]:
    """A block in which this overrides `early_stop`."""
    token = _early_stop.set(enable)
    try:
        yield
    finally:
        _early_stop.reset(token)


def detach_variable(inputs: tuple[Any, ...]) -> tuple[Any, ...]:
    """The inputs, with each tensor made a leaf."""
    return tuple(x.detach().requires_grad_(x.requires_grad) if isinstance(x, Tensor) else x for x in inputs)


def checkpoint_sequential(
    functions: Iterable[Callable[[Any], Any]], segments: int, input: Any, use_reentrant: bool | None = None,
    preserve_rng_state: bool = True, **options: Any,
) -> Any:  # fmt: skip
    """Apply layers in order, in `segments` runs, each checkpointed but the last."""
    layers = list(functions)
    if not 0 < segments <= len(layers):
        raise ArgumentError(f"{len(layers)} layers cannot make {segments} segments")
    size = len(layers) // segments
    for start in range(0, size * (segments - 1), size):
        input = checkpoint(
            _chain, layers[start : start + size], input, preserve_rng_state=preserve_rng_state, **options
        )
    return _chain(layers[size * (segments - 1) :], input)


def _chain(layers: list[Callable[[Any], Any]], value: Any) -> Any:
    return functools.reduce(lambda x, layer: layer(x), layers, value)
