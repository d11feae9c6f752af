"""The Python keys, at which dispatch modes and Tensor subclasses intercept operators."""

from __future__ import annotations

from functools import partial
from typing import Any, Self

from .._autograd.function import tensors_in
from .._base.errors import ArgumentTypeError, DispatchError
from .._core.tensor import Tensor, alias
from .._dispatch import keys as K
from .._dispatch import local
from .._dispatch.operator import Kernel, Operator, not_composite, register_fallback

# What serves an operator in place of the `__torch_dispatch__` of a mode or subclass.
rules: dict[tuple[Operator, type], Kernel] = {}


class DispatchMode:
    """Subclass it with a `__torch_dispatch__` method, and use it in a `with` block to intercept operators.

    A mode sees primitives and users' operators, below autograd and the transforms, the backward pass included.
    """

    def __torch_dispatch__(self, func: Any, types: tuple[type, ...], args: Any = (), kwargs: Any = None) -> Any:
        return func(*args, **(kwargs or {}))

    def __enter__(self) -> Self:
        state = local.get()
        local.put(state.but(modes=(*state.modes, self)))
        return self

    def __exit__(self, *exception: object) -> None:
        state = local.get()
        # Modes opened inside this one end with it, even if an interrupt kept them from closing.
        depth = max((i for i, mode in enumerate(state.modes) if mode is self), default=len(state.modes))
        local.put(state.but(modes=state.modes[:depth]))


def _most_derived(types: tuple[type, ...]) -> Any:
    return next(t for t in types if not any(u is not t and issubclass(u, t) for u in types))


def override(op: Operator, below: Kernel) -> Kernel:
    def kernel(*args: Any, **kwargs: Any) -> Any:
        types = tuple({type(x): None for x in tensors_in((*args, *kwargs.values())) if x._class_keys & K.FUNCTION})
        if not types:
            return below(*args, **kwargs)
        result = _most_derived(types).__torch_function__(op.call, types, args, kwargs)
        if result is NotImplemented:
            raise ArgumentTypeError(f"it is not implemented for {types[0].__name__}; convert with .as_subclass(Tensor)")
        return result

    return kernel


def intercept(op: Operator, below: Kernel) -> Kernel:
    def kernel(*args: Any, **kwargs: Any) -> Any:
        state, inputs = local.get(), tensors_in((*args, *kwargs.values()))
        types = tuple({type(x): None for x in inputs if x._class_keys & K.PYTHON})
        if state.modes:
            handler, inside = state.modes[-1], state.but(modes=state.modes[:-1], excluded=state.excluded | K.AUTOGRAD)
        elif types:
            handler = _most_derived(types)  # Inside it, subclasses act as plain tensors.
            inside = state.but(excluded=state.excluded | K.AUTOGRAD | K.PYTHON)
        else:
            return below(*args, **kwargs)
        rule = rules.get((op, handler if isinstance(handler, type) else type(handler)))
        result = local.run(
            inside, partial(rule, handler) if rule else handler.__torch_dispatch__, op, types, args, kwargs
        )
        # Autograd is about to give the result a history, and the handler may have returned a tensor that it keeps.
        return alias(result) if isinstance(result, Tensor) else result

    return kernel


def _optional(names: tuple[str, ...]) -> int:
    keys = sum({K.parse(name) for name in names})
    if keys & ~(K.AUTOGRAD | K.SUBCLASSES | K.AUTOCAST):
        raise DispatchError(
            "only Autograd, Python, PythonFunction and Autocast can be switched: the others say how a tensor is stored"
        )
    return keys


def include_keys(*keys: str) -> local.Scope:
    """A block in which every call has these dispatch keys, whatever its arguments."""
    return local.including(_optional(keys))


def exclude_keys(*keys: str) -> local.Scope:
    """A block in which every call skips these dispatch keys."""
    return local.excluding(_optional(keys))


register_fallback(K.FUNCTION, override, "calls the subclass's __torch_function__", lambda op: op.public)
register_fallback(K.PYTHON, intercept, "calls the innermost mode, or the subclass's __torch_dispatch__", not_composite)
