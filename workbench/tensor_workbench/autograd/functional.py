"""Jacobians and their products by backward passes, so for any function that `backward` can differentiate."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from .._autograd.modes import enable_grad, set_grad_enabled
from .._base.errors import ArgumentError, ArgumentTypeError, AutogradError, ShapeError, ends_at_user_line
from .._core.tensor import Tensor
from .._dispatch import local
from .._ops import eye, stack, zeros_like
from .._transforms import differentiate, trees
from .._transforms.vmap import vmap
from ._options import grad

__all__ = ["hessian", "hvp", "jacobian", "jvp", "vhp", "vjp"]
__dir__ = __all__.copy

Function = Callable[..., Any]
Tensors = tuple[Tensor, ...]


def _as_tuple(given: Any, what: str) -> Tensors:
    items = given if isinstance(given, tuple) else (given,)
    if not all(isinstance(x, Tensor) for x in items):
        raise ArgumentTypeError(f"{what} must be a tensor or a tuple of tensors")
    return items


def _like(model: Any, items: Any) -> Any:
    return tuple(items) if isinstance(model, tuple) else items[0]


def _linearize(func: Function, inputs: Any, create_graph: bool, strict: bool) -> tuple[Any, Function]:
    """The output, and a function from a cotangent for each output, or None, to a gradient for each input."""
    given = _as_tuple(inputs, "the inputs")
    if local.get().levels or any(x._wrapped for x in given):  # Under a transform, only a transform has gradients.
        output, pull_all = differentiate.vjp(func, *given)
        blanks = [zeros_like(y) for y in _as_tuple(output, "the output")]
        return output, lambda vs: pull_all(
            _like(output, [b if v is None else v for v, b in zip(vs, blanks, strict=True)])
        )
    sources = [x.view_as(x) if create_graph and x.requires_grad else x.detach().requires_grad_() for x in given]
    outputs = _as_tuple(output := func(*sources), "the output")

    def pull(vs: Any) -> Tensors:
        live = [(y, v) for y, v in zip(outputs, vs, strict=True) if v is not None and y.requires_grad]
        grads = grad([y for y, _ in live], sources, [v for _, v in live], True, create_graph, allow_unused=True)
        if strict and any(g is None for g in grads):
            raise AutogradError("an output does not depend on an input; pass strict=False to get zeros for it")
        return tuple(zeros_like(x) if g is None else g for x, g in zip(sources, grads, strict=True))

    return output, pull


def _finished(result: Any, create_graph: bool) -> Any:
    return result if create_graph else trees.map_tensors(Tensor.detach, result)


def _vectors(v: Any, like: Any) -> Tensors:
    models = _as_tuple(like, "the output")
    if v is None and len(models) == models[0].numel() == 1:
        return (models[0].new_ones(models[0].shape),)
    if v is None or [x.shape for x in _as_tuple(v, "v")] != [x.shape for x in models]:
        raise ShapeError(f"v must have the shapes {[list(x.shape) for x in models]}, unless that is one number")
    return _as_tuple(v, "v")


@ends_at_user_line
@enable_grad()
def vjp(func: Function, inputs: Any, v: Any = None, create_graph: bool = False, strict: bool = False) -> Any:
    """The output, and `v` times the Jacobian."""
    output, pull = _linearize(func, inputs, create_graph, strict)
    return _finished((output, _like(inputs, pull(_vectors(v, output)))), create_graph)


@ends_at_user_line
@enable_grad()
def jvp(func: Function, inputs: Any, v: Any = None, create_graph: bool = False, strict: bool = False) -> Any:
    """The output, and the Jacobian times `v`: the transpose of `vjp`, which is linear."""
    output, pull = _linearize(func, inputs, True, strict)
    blanks = tuple(map(zeros_like, _as_tuple(output, "the output")))
    tangents = vjp(lambda *vs: pull(vs), blanks, _vectors(v, inputs), create_graph, strict)[1]
    return _finished((output, _like(output, tangents)), create_graph)


@ends_at_user_line
@enable_grad()
def jacobian(
    func: Function, inputs: Any, create_graph: bool = False, strict: bool = False, vectorize: bool = False,
    strategy: str = "reverse-mode",
) -> Any:  # fmt: skip
    """The Jacobian of `func` at a tensor or a tuple of them: a backward pass for each row, or one if `vectorize`."""
    if strategy not in ("reverse-mode", "forward-mode"):
        raise ArgumentError(f"strategy must be 'reverse-mode' or 'forward-mode', not {strategy!r}")
    given = _as_tuple(inputs, "the inputs")
    if strategy == "forward-mode":
        with set_grad_enabled(create_graph):
            return differentiate.jacfwd(func, _like(inputs, range(len(given))))(*given)
    output, pull = _linearize(func, inputs, create_graph, strict)
    outputs, blocks = _as_tuple(output, "the output"), list[Any]()
    for y in outputs:

        def row(v: Tensor, number: int = len(blocks)) -> Tensors:
            return pull([v if other == number else None for other in range(len(outputs))])

        basis = eye(y.numel(), dtype=y.dtype, device=y.device).view(y.numel(), *y.shape)
        rows = vmap(row)(basis) if vectorize or not len(basis) else map(stack, zip(*map(row, basis), strict=True))
        blocks.append(_like(inputs, [part.reshape(y.shape + x.shape) for part, x in zip(rows, given, strict=True)]))
    return _finished(_like(output, blocks), create_graph)


def _gradient(func: Function, inputs: Any, strict: bool, outputs: list[Tensor]) -> Function:
    """The gradient of a scalar function, whose value joins `outputs`."""

    def gradient(*args: Tensor) -> Any:
        output, pull = _linearize(func, args, True, strict)
        if not isinstance(output, Tensor) or output.numel() != 1:
            raise AutogradError("a Hessian needs a function that returns one number; reduce it, or use jacobian")
        outputs.append(output)
        return _like(inputs, pull(_vectors(None, output)))

    return gradient


def hessian(
    func: Function, inputs: Any, create_graph: bool = False, strict: bool = False, vectorize: bool = False,
    outer_jacobian_strategy: str = "reverse-mode",
) -> Any:  # fmt: skip
    """The Hessian of a scalar function."""
    gradient = _gradient(func, inputs, strict, [])
    return jacobian(gradient, inputs, create_graph, strict, vectorize, outer_jacobian_strategy)


def vhp(func: Function, inputs: Any, v: Any = None, create_graph: bool = False, strict: bool = False) -> Any:
    """The output of a scalar function, and `v` times its Hessian."""
    outputs: list[Tensor] = []
    product = vjp(_gradient(func, inputs, strict, outputs), inputs, v, create_graph, strict)[1]
    return _finished(outputs[0], create_graph), product


def hvp(func: Function, inputs: Any, v: Any = None, create_graph: bool = False, strict: bool = False) -> Any:
    """The output of a scalar function, and its Hessian times `v`."""
    return vhp(func, inputs, v, create_graph, strict)  # A Hessian is symmetric.
