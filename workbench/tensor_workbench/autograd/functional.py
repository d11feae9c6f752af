"""The older spellings of `wb.func`'s derivatives. These are always vectorised."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from .._autograd.modes import set_grad_enabled
from .._base.errors import ArgumentError, UnsupportedError
from .._transforms import differentiate

__all__ = ["hessian", "hvp", "jacobian", "jvp", "vhp", "vjp"]
__dir__ = __all__.copy

Function = Callable[..., Any]


def _as_tuple(inputs: Any) -> tuple[Any, ...]:
    return inputs if isinstance(inputs, tuple) else (inputs,)


def _argnums(inputs: Any) -> Any:
    return tuple(range(len(inputs))) if isinstance(inputs, tuple) else 0


def _recording(create_graph: bool, strict: bool) -> set_grad_enabled:
    if strict:
        raise UnsupportedError("strict=True is not supported; what does not depend on an input gets zeros")
    return set_grad_enabled(create_graph)


def _gradient(func: Function, inputs: Any) -> Function:
    return differentiate.grad(lambda *args: func(*args).view(()), _argnums(inputs))


def jacobian(
    func: Function, inputs: Any, create_graph: bool = False, strict: bool = False, vectorize: bool = False,
    strategy: str = "reverse-mode",
) -> Any:  # fmt: skip
    """The Jacobian of `func` at a tensor or a tuple of them."""
    if strategy not in ("reverse-mode", "forward-mode"):
        raise ArgumentError(f"strategy must be 'reverse-mode' or 'forward-mode', not {strategy!r}")
    transform = differentiate.jacrev if strategy == "reverse-mode" else differentiate.jacfwd
    with _recording(create_graph, strict):
        return transform(func, _argnums(inputs))(*_as_tuple(inputs))


def hessian(
    func: Function, inputs: Any, create_graph: bool = False, strict: bool = False, vectorize: bool = False,
    outer_jacobian_strategy: str = "reverse-mode",
) -> Any:  # fmt: skip
    """The Hessian of a scalar function."""
    return jacobian(_gradient(func, inputs), inputs, create_graph, strict, vectorize, outer_jacobian_strategy)


def vjp(func: Function, inputs: Any, v: Any = None, create_graph: bool = False, strict: bool = False) -> Any:
    """The output, and `v` times the Jacobian."""
    with _recording(create_graph, strict):
        output, pull = differentiate.vjp(func, *_as_tuple(inputs))
        grads = pull(output.new_ones(1).view(output.shape) if v is None else v)
    return output, grads if isinstance(inputs, tuple) else grads[0]


def jvp(func: Function, inputs: Any, v: Any = None, create_graph: bool = False, strict: bool = False) -> Any:
    """The output, and the Jacobian times `v`."""
    tangents = _as_tuple(inputs.new_ones(1).view(inputs.shape) if v is None else v)
    with _recording(create_graph, strict):
        return differentiate.jvp(func, _as_tuple(inputs), tangents)


def vhp(func: Function, inputs: Any, v: Any = None, create_graph: bool = False, strict: bool = False) -> Any:
    """The output of a scalar function, and `v` times its Hessian."""
    with _recording(create_graph, strict):
        return func(*_as_tuple(inputs)), vjp(_gradient(func, inputs), inputs, v, create_graph)[1]


hvp = vhp  # A Hessian is symmetric.
