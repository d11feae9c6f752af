"""The older spellings of `wb.func`'s derivatives. These are always vectorised."""

from __future__ import annotations

from collections.abc import Callable as _Callable
from typing import Any as _Any

from .._autograd.modes import set_grad_enabled as _set_grad_enabled
from .._base.errors import ArgumentError as _ArgumentError
from .._transforms import differentiate as _func

__all__ = ["hessian", "jacobian", "jvp", "vjp"]

_Function = _Callable[..., _Any]


def _as_tuple(inputs: _Any) -> tuple[_Any, ...]:
    return inputs if isinstance(inputs, tuple) else (inputs,)


def _argnums(inputs: _Any) -> _Any:
    return tuple(range(len(inputs))) if isinstance(inputs, tuple) else 0


def jacobian(
    func: _Function,
    inputs: _Any,
    create_graph: bool = False,
    *,
    vectorize: bool = False,
    strategy: str = "reverse-mode",
) -> _Any:
    """The Jacobian of `func` at a tensor or a tuple of them."""
    if strategy not in ("reverse-mode", "forward-mode"):
        raise _ArgumentError(f"strategy must be 'reverse-mode' or 'forward-mode', not {strategy!r}")
    with _set_grad_enabled(create_graph):
        return (_func.jacrev if strategy == "reverse-mode" else _func.jacfwd)(func, _argnums(inputs))(
            *_as_tuple(inputs)
        )


def hessian(func: _Function, inputs: _Any, create_graph: bool = False, *, vectorize: bool = False) -> _Any:
    """The Hessian of a scalar function."""
    return jacobian(_func.grad(lambda *args: func(*args).view(()), _argnums(inputs)), inputs, create_graph)


def vjp(func: _Function, inputs: _Any, v: _Any = None, create_graph: bool = False) -> tuple[_Any, _Any]:
    """The output, and `v` times the Jacobian."""
    with _set_grad_enabled(create_graph):
        output, pull = _func.vjp(func, *_as_tuple(inputs))
        grads = pull(output.new_ones(1).view(output.shape) if v is None else v)
    return output, grads if isinstance(inputs, tuple) else grads[0]


def jvp(func: _Function, inputs: _Any, v: _Any = None, create_graph: bool = False) -> tuple[_Any, _Any]:
    """The output, and the Jacobian times `v`."""
    with _set_grad_enabled(create_graph):
        return _func.jvp(func, _as_tuple(inputs), _as_tuple(inputs.new_ones(1).view(inputs.shape) if v is None else v))
