"""A module call with hooks around it."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, NamedTuple

from .._autograd.function import Function
from .._autograd.modes import is_grad_enabled
from .._base.errors import AutogradError
from .._core.tensor import Tensor

if TYPE_CHECKING:
    from ._module import Module

Grads = tuple[Any, ...]


class Hook(NamedTuple):
    function: Callable[..., Any]
    with_kwargs: bool = False
    always_call: bool = False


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


def _chain(module: Module, hooks: Iterable[Callable[..., Any]], grads: Grads, *extra: Grads) -> Grads:
    for hook in list(hooks):
        replaced = hook(module, grads, *extra)
        if replaced is not None and len(replaced) != len(grads):
            raise AutogradError(f"a backward hook returned {len(replaced)} gradients in place of {len(grads)}")
        grads = grads if replaced is None else tuple(replaced)
    return grads


def _forward_with_backward_hooks(module: Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    pending: list[Grads] = []
    no_input_grads = None if _tracked(args) else (None,) * len(args)

    def at_inputs(grads: Grads) -> Grads:
        return _chain(module, module._backward_hooks.values(), grads, pending.pop()) if pending else grads

    def at_outputs(grads: Grads) -> Grads:
        grads = _chain(module, module._backward_pre_hooks.values(), grads)
        pending[:] = [grads]
        if no_input_grads is not None:
            at_inputs(no_input_grads)
        return grads

    result = module.forward(*_tap(args, at_inputs), **kwargs)
    if not isinstance(result, tuple):
        return _tap((result,), at_outputs)[0]
    return getattr(result, "_make", tuple)(_tap(result, at_outputs))


def call_with_hooks(module: Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    def run(hook: Hook) -> Any:
        return hook.function(module, args, kwargs, result) if hook.with_kwargs else hook.function(module, args, result)

    result, after = None, list(module._forward_hooks.values())
    try:
        for hook in list(module._forward_pre_hooks.values()):
            if hook.with_kwargs:
                args, kwargs = hook.function(module, args, kwargs) or (args, kwargs)
            elif (replaced := hook.function(module, args)) is not None:
                args = replaced if isinstance(replaced, tuple) else (replaced,)
        if (module._backward_hooks or module._backward_pre_hooks) and is_grad_enabled():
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
