"""grad, vjp, jvp, and the Jacobians that vmap makes of them."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable
from typing import Any

from .._autograd.engine import Pass
from .._base import events, kinds
from .._base.errors import TransformError, ends_at_user_line, type_name
from .._core.tensor import Tensor, fresh
from .._dispatch import local
from .._dispatch.keys import DIMS
from .._ops.creation import eye, zeros_like
from . import trees
from .derivatives import ForwardLevel, ReverseLevel, is_differentiable
from .level import Level, beneath_dims
from .vmap import named_like, vmap

Function = Callable[..., Any]
Argnums = int | tuple[int, ...]


def _differentiable(leaves: list[Any], what: str) -> list[Tensor]:
    for x in leaves:
        if not is_differentiable(x):
            found = f"a tensor of {x.dtype}" if isinstance(x, Tensor) else f"a {type_name(x)}"
            raise TransformError(f"{what} must be floating-point tensors, but one is {found}; see argnums and has_aux")
    return leaves


def _real(leaves: list[Tensor], what: str) -> list[Tensor]:
    if any(x.is_complex() for x in leaves):
        raise TransformError(f"{what} must be real, or half of the derivative would be lost; use wb.view_as_real")
    return leaves


def _split_aux(result: Any, has_aux: bool) -> tuple[Any, Any]:
    if has_aux and not (isinstance(result, tuple) and len(result) == 2):
        raise TransformError("with has_aux=True the function must return a pair, (output, aux)")
    return result if has_aux else (result, None)


def _values(level: Level, tree: Any) -> Any:
    return None if tree is None else trees.map_tensors(lambda y: beneath_dims(y, lambda x, _: level.unwrap(x)), tree)


def _dims_of(x: Tensor) -> tuple[Any, ...]:
    return x._wrapped[2] if fresh(x)._keys & DIMS else ()


def _positional(x: Tensor) -> Tensor:
    return fresh(x._wrapped[1]) if _dims_of(x) else x


def _laid_out_as(given: Any, x: Tensor, what: str) -> Tensor:
    """A tangent or cotangent for `x`, with the axes of any dims as `x` has them."""
    if not isinstance(given, Tensor) or given._data.shape != x._data.shape:
        found = list(given.shape) if isinstance(given, Tensor) else type_name(given)
        raise TransformError(f"a {what} must be a tensor of shape {list(x.shape)}, not {found}")
    dims = _dims_of(x)
    if not set(_dims_of(given)) <= set(dims):
        raise TransformError(f"a {what} has first-class dims that its value lacks; expand the value by them")
    return given.expand(*dims).order(*dims) if dims else given


def _gradient_for(x: Tensor, found: Tensor | None) -> Tensor:
    return beneath_dims(x, lambda inner, _: inner.new_zeros(inner.shape) if found is None else found)


def _linearize(func: Function, primals: tuple[Any, ...], has_aux: bool) -> tuple[Any, Any, Function]:
    """The output, the aux, and `pull(cotangents, retain)`, which takes one cotangent per leaf of the output."""
    leaves, rebuild = trees.flatten(primals)
    level = ReverseLevel()
    sources = [beneath_dims(x, lambda inner, _: level.source(inner)) for x in _differentiable(leaves, "the inputs")]
    targets: list[Any] = [x._edge for x in level.arguments]

    def body() -> Any:
        output, aux = _split_aux(func(*rebuild(sources)), has_aux)
        outputs = _differentiable(trees.flatten(output)[0], "the outputs")
        if any(not set(_dims_of(y)) <= set(_dims_of(x)) for y in outputs for x in leaves):
            raise TransformError(
                "an output has first-class dims that an input lacks; sum over them, or expand the input"
            )
        edges = [y._edge if level.owns(y) else None for y in map(_positional, outputs)]
        return _values(level, output), _values(level, aux), edges

    output, aux, edges = level.run(func, body)
    level.arguments.clear()

    def pull(cotangents: list[Any], retain: bool) -> Any:
        given = [_laid_out_as(g, y, "cotangent") for g, y in zip(cotangents, trees.flatten(output)[0], strict=True)]
        roots = [(edge, g) for edge, g in zip(edges, given, strict=True) if edge]
        with events.span(kinds.TRANSFORM, "backward"):
            found = local.at_once(Pass(retain).run, roots, targets)
        return rebuild([_gradient_for(x, found.get(target)) for x, target in zip(leaves, targets, strict=True)])

    return output, aux, pull


@ends_at_user_line
def vjp(func: Function, *primals: Any, has_aux: bool = False) -> Any:
    """`(output, vjp_fn)`, where `vjp_fn(cotangents)` gives a gradient for each primal; then any aux."""
    output, aux, pull = _linearize(func, primals, has_aux)

    @ends_at_user_line
    def vjp_fn(cotangents: Any, retain_graph: bool = True, create_graph: bool | None = None) -> Any:
        state = local.get() if create_graph is None else local.get().but(record_from=0 if create_graph else local.NEVER)
        return local.run(state, pull, trees.leaves_like(cotangents, output, "the cotangents"), retain_graph)

    return (output, vjp_fn, aux) if has_aux else (output, vjp_fn)


def _of_chosen(
    func: Function, argnums: Argnums, args: tuple[Any, ...], kwargs: Any
) -> tuple[Function, tuple[Any, ...]]:
    """`func` as a function of the arguments that `argnums` names, and those arguments."""
    wanted = (argnums,) if isinstance(argnums, int) else argnums
    if not wanted or not all(isinstance(n, int) and -len(args) <= n < len(args) for n in wanted):
        raise TransformError(f"argnums={argnums!r} must name some of the {len(args)} positional arguments")
    chosen = [n % len(args) for n in wanted]
    if len(set(chosen)) < len(chosen):
        raise TransformError(f"argnums={argnums!r} names an argument twice")

    def partial(*values: Any) -> Any:
        given = dict(zip(chosen, values, strict=True))
        return func(*[given.get(n, x) for n, x in enumerate(args)], **kwargs)

    partial.__name__ = getattr(func, "__name__", type(func).__name__)
    return partial, tuple(args[n] for n in chosen)


def _as_asked(argnums: Argnums, results: tuple[Any, ...]) -> Any:
    return results[0] if isinstance(argnums, int) else results


def grad_and_value(func: Function, argnums: Argnums = 0, has_aux: bool = False) -> Function:
    """A function that gives `(gradient, output)`, or `(gradient, (output, aux))`, of a scalar function."""

    @ends_at_user_line
    def differentiated(*args: Any, **kwargs: Any) -> Any:
        output, aux, pull = _linearize(*_of_chosen(func, argnums, args, kwargs), has_aux)
        if not isinstance(output, Tensor) or output.ndim:
            found = f"shape {list(output.shape)}" if isinstance(output, Tensor) else f"a {type_name(output)}"
            raise TransformError(f"grad needs a function that returns one scalar, not {found}; use .sum() or jacrev")
        _real([output], "the output of grad")
        return _as_asked(argnums, pull([output.new_ones(())], False)), (output, aux) if has_aux else output

    return named_like(func, differentiated)


def grad(func: Function, argnums: Argnums = 0, has_aux: bool = False) -> Function:
    """A function that gives the gradient, or `(gradient, aux)`, of a scalar function."""
    both = grad_and_value(func, argnums, has_aux)

    @ends_at_user_line
    def differentiated(*args: Any, **kwargs: Any) -> Any:
        gradient, value = both(*args, **kwargs)
        return (gradient, value[1]) if has_aux else gradient

    return named_like(func, differentiated)


@ends_at_user_line
def jvp(func: Function, primals: Any, tangents: Any, *, strict: bool = False, has_aux: bool = False) -> Any:
    """`(output, its derivative along tangents)`; then the aux, if there is one. Both arguments are tuples."""
    if not isinstance(primals, tuple):
        raise TransformError("jvp takes tuples of primals and tangents, as in jvp(f, (x,), (t,))")
    leaves, rebuild = trees.flatten(primals)
    level = ForwardLevel()
    pairs = zip(
        _differentiable(leaves, "the primals"), trees.leaves_like(tangents, primals, "the tangents"), strict=True
    )

    def dual(x: Tensor, given: Any) -> Tensor:
        return beneath_dims(x, lambda inner, _: level.source(inner, _laid_out_as(given, x, "tangent")))

    duals = list(itertools.starmap(dual, pairs))

    def tangent(y: Tensor, dims: int) -> Tensor:
        if strict and not level.owns(y):
            raise TransformError("an output does not depend on the primals; pass strict=False to get zeros for it")
        return level.tangent(y) if level.owns(y) else y.new_zeros(y.shape)

    def body() -> Any:
        output, aux = _split_aux(func(*rebuild(duals)), has_aux)
        if not all(isinstance(y, Tensor) for y in trees.flatten(output)[0]):
            raise TransformError("jvp needs a function that returns tensors; return other values with has_aux=True")
        result = _values(level, output), trees.tree_map(lambda y: beneath_dims(y, tangent), output)
        return (*result, _values(level, aux)) if has_aux else result

    result = level.run(func, body)
    level.arguments.clear()  # They refer to the level, and a cycle would keep them until the next collection.
    return result


def linearize(func: Function, *primals: Any) -> tuple[Any, Function]:
    """`(output, jvp_fn)`, where `jvp_fn(*tangents)` gives the derivative without calling `func` again."""
    output, pull = vjp(func, *primals)
    push = vjp(pull, trees.map_tensors(zeros_like, output))[1]  # The transpose of a transpose.
    return output, lambda *tangents: push(tangents)[0]


def _basis(leaves: list[Tensor]) -> tuple[list[Tensor], list[int]]:
    """One row of the identity for each element of all the leaves, cut into a piece for each leaf."""
    sizes = [x.numel() for x in leaves]
    pieces = eye(sum(sizes), dtype=leaves[0].dtype, device=leaves[0].device).split(sizes, 1)
    return [piece.to(x.dtype).reshape(sum(sizes), *x.shape) for piece, x in zip(pieces, leaves, strict=True)], sizes


def jacrev(func: Function, argnums: Argnums = 0, *, has_aux: bool = False, chunk_size: int | None = None) -> Function:
    """A function that gives the Jacobian, or `(Jacobian, aux)`, by one batched backward pass."""

    @ends_at_user_line
    def jacobian(*args: Any, **kwargs: Any) -> Any:
        output, aux, pull = _linearize(*_of_chosen(func, argnums, args, kwargs), has_aux)
        outputs, restructure = trees.flatten(output)
        basis, sizes = _basis(_real(outputs, "the outputs of jacrev"))

        def backward(*cotangents: Tensor) -> Any:
            return _as_asked(argnums, pull(list(cotangents), True))

        rows = vmap(backward, chunk_size=chunk_size)(*basis)

        def block(y: Tensor, end: int, all_rows: Tensor) -> Tensor:
            return all_rows[end - y.numel() : end].reshape(y.shape + all_rows.shape[1:])

        ends = zip(outputs, itertools.accumulate(sizes), strict=True)
        result = restructure([trees.tree_map(functools.partial(block, y, end), rows) for y, end in ends])
        return (result, aux) if has_aux else result

    return named_like(func, jacobian)


def jacfwd(func: Function, argnums: Argnums = 0, has_aux: bool = False, *, randomness: str = "error") -> Function:
    """A function that gives the Jacobian, or `(Jacobian, aux)`, by one batched forward pass."""

    @ends_at_user_line
    def jacobian(*args: Any, **kwargs: Any) -> Any:
        partial, primals = _of_chosen(func, argnums, args, kwargs)
        leaves, rebuild = trees.flatten(primals)
        basis, sizes = _basis(_real(_differentiable(leaves, "the inputs"), "the inputs of jacfwd"))

        def forward(*tangents: Tensor) -> Any:
            return jvp(partial, primals, rebuild(list(tangents)), has_aux=has_aux)[1:]

        def blocks(columns: Tensor) -> Any:
            pieces = zip(columns.movedim(0, -1).split(sizes, -1), leaves, strict=True)
            return _as_asked(argnums, rebuild([piece.reshape(piece.shape[:-1] + x.shape) for piece, x in pieces]))

        columns, *aux = vmap(forward, randomness=randomness)(*basis)
        result = trees.tree_map(blocks, columns)
        return (result, trees.tree_map(lambda x: x[0], aux[0])) if has_aux else result

    return named_like(func, jacobian)


def hessian(func: Function, argnums: Argnums = 0) -> Function:
    """A function that gives the Hessian, by forward mode over reverse mode."""
    return jacfwd(jacrev(func, argnums), argnums)
