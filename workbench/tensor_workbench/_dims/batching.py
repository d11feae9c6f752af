"""The Dims key: every operator loops over the dims of its arguments, and takes a dim wherever it takes an axis."""

from __future__ import annotations

from typing import Any

from .. import _primitives as P
from .._autograd import function as functions
from .._autograd.write import check_fits, write, write_operator
from .._base import events
from .._base.location import describe, user_site
from .._core import device as devices
from .._core.primitive import Primitive
from .._core.tensor import Tensor
from .._dispatch import local
from .._dispatch.keys import CUDA, DIMS, keys_in
from .._dispatch.operator import Kernel, Operator, not_composite, operators, register_fallback
from .._primitives.batching import align
from .._primitives.linear import primitive_of
from .._transforms import trees
from .._transforms.report import reported
from .._transforms.vmap import vmap
from .bound import Dims, aligned, as_tensor, bind, dims_of, parts, unbind, union, with_dims
from .dim import Dim, DimensionMismatchError, DimList


def _over_dims(op: Primitive, args: tuple[Any, ...]) -> Any:
    if devices.available & CUDA and keys_in(args) & CUDA and op.name != "prim.transfer":
        # A dim's indices are made on the CPU. Each is one number, which any device accepts.
        args = tuple([x.cuda() if dims_of(x) and x.is_cpu and not x.ndim else x for x in args])
    batched = tuple([isinstance(x, Tensor) and x._keys & DIMS != 0 for x in args])
    dims: Dims = ()
    for x, flag in zip(args, batched, strict=True):
        if flag and x._wrapped[2] is not dims:
            dims = union(args) if dims else x._wrapped[2]
    physical = [
        (x._wrapped[1] if x._wrapped[2] is dims else aligned(x, dims)) if flag else x
        for x, flag in zip(args, batched, strict=True)
    ]
    out = op.batch(tuple([dim._size for dim in dims]), batched, *physical)  # type: ignore[misc]
    return tuple(with_dims(y, dims) for y in out) if isinstance(out, tuple) else with_dims(out, dims)


def batch_over_dims(op: Primitive, below: Kernel) -> Kernel:
    def kernel(*args: Any) -> Any:
        if events.recorders:
            return reported(op.name, op.batch.__name__, op.schema.named(args, {}), lambda: _over_dims(op, args))  # type: ignore[union-attr]
        return _over_dims(op, args)

    return kernel


def _names_a_dim(value: Any) -> bool:
    if isinstance(value, (tuple, list)):
        return any(type(item) in (Dim, DimList) for item in value)
    return type(value) in (Dim, DimList)


def flat_axes(value: Any) -> list[Any]:
    return [x for item in value for x in flat_axes(item)] if isinstance(value, (tuple, list, DimList)) else [value]


def _along_dims(op: Operator, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Make the named dims the first positional axes, call the operator, and bind again those that it kept."""
    call = op.schema.signature.bind(*args, **kwargs)
    given = call.arguments
    axes = {name: given.pop(name) for name in op.schema.axes if name in given and not isinstance(given[name], Tensor)}
    named = tuple({axis: None for axis in flat_axes(list(axes.values())) if type(axis) is Dim})
    place, n = {dim: axis for axis, dim in enumerate(named)}, len(named)
    values = trees.tree_map(as_tensor, given)
    tensors = functions.tensors_in(list(values.values()))
    carriers = [x for x in tensors if any(dim in place for dim in dims_of(x))] or tensors[:1]
    rank = max(x.ndim for x in carriers)

    def positional(x: Tensor) -> Tensor:
        return (
            unbind(x[(None,) * (rank - x.ndim)] if x.ndim < rank else x, named) if any(x is c for c in carriers) else x
        )

    def renumbered(axis: Any) -> Any:
        if isinstance(axis, (tuple, list, DimList)):
            return tuple(map(number, flat_axes(axis)))
        return number(axis)

    def number(axis: Any) -> Any:  # Recursion here would make a cycle that keeps the dims alive.
        return place[axis] if type(axis) is Dim else axis + n if type(axis) is int and axis >= 0 else axis

    def rebound(y: Tensor) -> Tensor:
        if y.ndim != rank + n:
            return y
        kept = {axis: dim for axis, dim in enumerate(named) if y.shape[axis] == dim.size}
        y = bind(y, kept)
        # A dim that `keepdim` left at size 1 broadcasts better by being absent.
        return y.squeeze(tuple(range(n - len(kept)))) if given.get("keepdim") and len(kept) < n else y

    given.update(trees.map_tensors(positional, values), **{name: renumbered(axis) for name, axis in axes.items()})
    return trees.map_tensors(rebound, op.call(*call.args, **call.kwargs))


def accept_dims(op: Operator, below: Kernel) -> Kernel:
    def kernel(*args: Any, **kwargs: Any) -> Any:
        for value in (*args, *kwargs.values()) if kwargs else args:
            if not isinstance(value, Tensor) and _names_a_dim(value):
                break
        else:
            return below(*args, **kwargs)
        if any(
            name in op.schema.axes and any(map(_names_a_dim, flat_axes(value)))
            for name, value in op.schema.named(args, kwargs)
        ):
            if not events.recorders:
                return _along_dims(op, args, kwargs)
            given = list(op.schema.named(args, kwargs))
            along = [a._axis()["id"] for _, value in given for a in flat_axes(value) if type(a) is Dim]
            return reported(op.name, "along a dim", given, lambda: _along_dims(op, args, kwargs), contracted=along)
        return below(*map(as_tensor, args), **{name: as_tensor(value) for name, value in kwargs.items()})

    return kernel


def _by_vmap(call: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Map over one dim. The call then does the same for the next."""
    arguments = trees.tree_map(as_tensor, (args, kwargs))
    dim = union(trees.flatten(arguments)[0])[0]
    in_dims = trees.tree_map(lambda x: 0 if any(dim is d for d in dims_of(x)) else None, arguments)
    arguments = trees.map_tensors(lambda x: unbind(x, (dim,)) if any(dim is d for d in dims_of(x)) else x, arguments)

    def mapped(args: Any, kwargs: Any) -> Any:
        local.get().levels[-1].dim = dim._axis()
        return call(*args, **kwargs)

    result = vmap(mapped, in_dims, randomness="different")(*arguments)
    return trees.map_tensors(lambda y: bind(y, {0: dim}), result)


def map_over_dims(op: Operator, below: Kernel) -> Kernel:
    return lambda *args, **kwargs: _by_vmap(op.call, args, kwargs)


def keep_dims(op: Operator, below: Kernel) -> Kernel:
    """What is made in the likeness of a tensor has its dims too."""

    def kernel(input: Any, *args: Any, **kwargs: Any) -> Any:
        positional, dims = parts(as_tensor(input))
        return with_dims(op.call(positional, *args, **kwargs), dims) if dims else below(input, *args, **kwargs)

    return kernel


def write_over_dims(target: Tensor, value: Tensor) -> None:
    positional, dims = parts(target)
    if missing := [dim for dim in dims_of(value) if not any(dim is own for own in dims)]:
        raise DimensionMismatchError(
            f"the value has dim {missing[0]}, which the target lacks; sum over it, or index the target with it"
        )
    check_fits(target, value)
    write(*align(len(dims), (True, True), (positional, aligned(value, dims))))


def refuse_to_read(x: Tensor) -> Any:
    raise DimensionMismatchError(
        f"{describe(user_site())} reads a tensor that has a value for each index of {dims_of(x)}; "
        "call .order() on those dims first, or use wb.where in place of a branch"
    )


register_fallback(DIMS, map_over_dims, "vmap over each dim", not_composite)
register_fallback(DIMS, accept_dims, "turns dims into axes or index tensors", lambda op: op.is_composite)
register_fallback(DIMS, batch_over_dims, "its batching rule, over all dims", lambda op: isinstance(op, Primitive))
write_operator.register(DIMS, write_over_dims)
primitive_of(P.read).register(DIMS, refuse_to_read)
for _name in ("full_like", "rand_like", "randn_like"):
    operators[_name].register(DIMS, keep_dims, layer=True)
functions.interpreters[DIMS] = lambda function, args, needs: (_by_vmap(function.apply, args, {}), None)  # type: ignore[assignment,return-value]
