"""A module call with hooks around it."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from .._autograd.function import Function
from .._autograd.modes import is_grad_enabled
from .._base.errors import AutogradError
from .._base.hooks import RemovableHandle, add_hook
from .._core.tensor import Tensor

Grads = tuple[Any, ...]


class Hook(NamedTuple):
    function: Callable[..., Any]
    with_kwargs: bool = False
    always_call: bool = False


# The hooks of all modules, each with the name of the table that would hold it if it were one module's.
everywhere: dict[int, tuple[str, Any]] = {}


class Hooked:
    """Something whose `forward` can have hooks around it."""

    forward: Callable[..., Any]
    _forward_pre_hooks: dict[int, Any]
    _forward_hooks: dict[int, Any]
    _backward_pre_hooks: dict[int, Any]
    _backward_hooks: dict[int, Any]

    def register_forward_pre_hook(
        self, hook: Callable[..., Any], *, prepend: bool = False, with_kwargs: bool = False
    ) -> RemovableHandle:
        """Call `hook(module, args)` before forward. What it returns replaces the arguments."""
        return add_hook(self._forward_pre_hooks, as_entry(hook, with_kwargs), prepend)

    def register_forward_hook(
        self, hook: Callable[..., Any], *, prepend: bool = False, with_kwargs: bool = False, always_call: bool = False
    ) -> RemovableHandle:
        """Call `hook(module, args, output)` after forward. What it returns replaces the output."""
        return add_hook(self._forward_hooks, as_entry(hook, with_kwargs, always_call), prepend)

    def register_full_backward_pre_hook(self, hook: Callable[..., Any], prepend: bool = False) -> RemovableHandle:
        """Call `hook(module, grad_output)` when backward arrives. What it returns replaces those gradients."""
        return add_hook(self._backward_pre_hooks, hook, prepend)

    def register_full_backward_hook(self, hook: Callable[..., Any], prepend: bool = False) -> RemovableHandle:
        """Call `hook(module, grad_input, grad_output)` when backward leaves. What it returns replaces `grad_input`."""
        return add_hook(self._backward_hooks, hook, prepend)

    register_backward_hook = register_full_backward_hook


def as_entry(hook: Callable[..., Any], with_kwargs: bool, always_call: bool = False) -> Any:
    """A hook without options is stored as it is, since libraries look for theirs in the tables."""
    return Hook(hook, with_kwargs, always_call) if with_kwargs or always_call else hook


def _hooks_of(module: Hooked, table: str) -> list[Any]:
    """Those of all modules first, then its own."""
    return [*(hook for kind, hook in list(everywhere.values()) if kind == table), *getattr(module, table).values()]


def _with_options(module: Hooked, table: str) -> list[Hook]:
    return [hook if type(hook) is Hook else Hook(hook) for hook in _hooks_of(module, table)]


class _Tap(Function):
    """The identity, with a callback that sees and may replace all the gradients at once."""

    @staticmethod
    def forward(ctx: Any, callback: Callable[[Grads], Grads], *tensors: Tensor) -> tuple[Tensor, ...]:
        ctx.callback = callback
        ctx.set_materialize_grads(False)
        return tuple(tensor.clone() for tensor in tensors)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> Grads:
        return (None, *ctx.callback(grads))


def _tracked(values: tuple[Any, ...]) -> list[int]:
    return [i for i, value in enumerate(values) if isinstance(value, Tensor) and value.requires_grad]


def _tap(values: tuple[Any, ...], callback: Callable[[Grads], Grads]) -> tuple[Any, ...]:
    """`values`, whose gradients will go through `callback`, with None for those that have none."""
    tracked, count = _tracked(values), len(values)

    def spread(grads: Grads) -> Grads:
        replaced = callback(tuple(map(dict(zip(tracked, grads, strict=True)).get, range(count))))
        return tuple(replaced[i] for i in tracked)

    tapped = dict(zip(tracked, _Tap.apply(spread, *(values[i] for i in tracked)), strict=True)) if tracked else {}
    return tuple(tapped.get(i, value) for i, value in enumerate(values))


def _chain(module: Hooked, hooks: Iterable[Callable[..., Any]], grads: Grads, *extra: Grads) -> Grads:
    for hook in hooks:
        replaced = hook(module, grads, *extra)
        if replaced is not None and len(replaced) != len(grads):
            raise AutogradError(f"a backward hook returned {len(replaced)} gradients in place of {len(grads)}")
        grads = grads if replaced is None else tuple(replaced)
    return grads


def _forward_with_backward_hooks(module: Hooked, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    pending: list[Grads] = []
    no_input_grads = None if _tracked(args) else (None,) * len(args)

    def at_inputs(grads: Grads) -> Grads:
        return _chain(module, _hooks_of(module, "_backward_hooks"), grads, pending.pop()) if pending else grads

    def at_outputs(grads: Grads) -> Grads:
        grads = _chain(module, _hooks_of(module, "_backward_pre_hooks"), grads)
        pending[:] = [grads]
        if no_input_grads is not None:
            at_inputs(no_input_grads)
        return grads

    result = module.forward(*_tap(args, at_inputs), **kwargs)
    if not isinstance(result, tuple):
        return _tap((result,), at_outputs)[0]
    return getattr(result, "_make", tuple)(_tap(result, at_outputs))


def call_with_hooks(module: Hooked, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    def run(hook: Hook) -> Any:
        return hook.function(module, args, kwargs, result) if hook.with_kwargs else hook.function(module, args, result)

    result, after = None, _with_options(module, "_forward_hooks")
    try:
        for hook in _with_options(module, "_forward_pre_hooks"):
            if hook.with_kwargs:
                args, kwargs = hook.function(module, args, kwargs) or (args, kwargs)
            elif (replaced := hook.function(module, args)) is not None:
                args = replaced if isinstance(replaced, tuple) else (replaced,)
        if is_grad_enabled() and (_hooks_of(module, "_backward_hooks") or _hooks_of(module, "_backward_pre_hooks")):
            result = _forward_with_backward_hooks(module, args, kwargs)
        else:
            result = module.forward(*args, **kwargs)
        while after:
            if (replaced := run(after.pop(0))) is not None:
                result = replaced
    except Exception:
        for hook in after:
            if hook.always_call:
                run(hook)
        raise
    return result
