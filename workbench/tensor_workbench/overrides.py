"""Let functions written in Python honour `__torch_function__`, as the operators do."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable
from typing import Any

from ._base.errors import ArgumentTypeError
from ._core.tensor import Tensor
from ._dispatch import keys, local

__all__ = [
    "handle_torch_function", "has_torch_function", "has_torch_function_unary", "has_torch_function_variadic",
    "is_tensor_like", "wrap_torch_function",
]  # fmt: skip
__dir__ = __all__.copy


def _overrides(value: Any) -> bool:
    if isinstance(value, Tensor):
        return bool(value._class_keys & keys.FUNCTION & ~local.get().excluded)
    return hasattr(type(value), "__torch_function__")


def is_tensor_like(inp: Any) -> bool:
    """Whether it is a tensor, or defines `__torch_function__`."""
    return hasattr(type(inp), "__torch_function__")


def has_torch_function(relevant_args: Iterable[Any]) -> bool:
    """Whether any of these wants to handle calls itself."""
    return any(map(_overrides, relevant_args))


def has_torch_function_variadic(*relevant_args: Any) -> bool:
    return has_torch_function(relevant_args)


has_torch_function_unary = has_torch_function_variadic


def handle_torch_function(
    public_api: Callable[..., Any], relevant_args: Iterable[Any], *args: Any, **kwargs: Any
) -> Any:
    """Offer a call to each overriding type in turn, subclasses before their bases."""
    types = tuple({type(value): None for value in relevant_args if _overrides(value)})
    for kind in sorted(types, key=lambda kind: sum(issubclass(other, kind) for other in types)):
        if (result := kind.__torch_function__(public_api, types, args, kwargs)) is not NotImplemented:
            return result
    names = ", ".join(kind.__name__ for kind in types)
    raise ArgumentTypeError(f"{public_api.__name__} is not implemented for {names}")


def wrap_torch_function(dispatcher: Callable[..., Iterable[Any]]) -> Callable[..., Any]:
    """A decorator. `dispatcher` takes the function's arguments, and returns those that may override it."""

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(function)
        def call(*args: Any, **kwargs: Any) -> Any:
            if has_torch_function(relevant := tuple(dispatcher(*args, **kwargs))):
                return handle_torch_function(call, relevant, *args, **kwargs)
            return function(*args, **kwargs)

        return call

    return decorate
