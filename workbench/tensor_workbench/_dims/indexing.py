"""Indexing with dims binds them. A tuple or list of dims in one position splits that axis."""

from __future__ import annotations

import math
from typing import Any

from .. import _primitives as P
from .._base import events
from .._base.errors import IndexingError
from .._core.tensor import Tensor
from .._dispatch.keys import DIMS
from .._dispatch.operator import Kernel, Operator, operators
from .._ops.subscripts import as_entries, as_value, index_width
from .._transforms.report import reported
from .batching import flat_axes
from .bound import aligned, as_tensor, bind, dims_of, parts, union, with_dims
from .dim import Dim, DimensionBindError, DimList

ALL = slice(None)


def is_pack(entry: Any) -> bool:
    return type(entry) in (tuple, list) and len(entry) > 0 and all(type(item) in (Dim, DimList) for item in entry)


def _pack_sizes(pack: list[Dim], size: int) -> list[int]:
    unbound = [dim for dim in pack if not dim.is_bound]
    known = math.prod(dim.size for dim in pack if dim.is_bound)
    if len(unbound) > 1:
        raise DimensionBindError(f"cannot infer the sizes of {tuple(unbound)} at once; give all but one a size")
    if (not known or size % known) if unbound else known != size:
        listed = ", ".join(f"{dim}={dim.size if dim.is_bound else '?'}" for dim in pack)
        raise DimensionBindError(f"an axis of size {size} does not split into ({listed})")
    return [dim.size if dim.is_bound else size // known for dim in pack]


def _spelled_out(x: Tensor, index: Any) -> list[Any]:
    """The entries, with lists of dims and `...` replaced by what they stand for."""
    entries = [index] if type(index) is list and is_pack(index) else list(as_entries(index))
    open_ended = [e for e in entries if e is ... or (type(e) is DimList and not e.is_bound)]
    if len(open_ended) > 1:
        raise DimensionBindError("an index may hold only one `...` or unbound list of dims")
    spare = x.ndim - sum((len(e) if e.is_bound else 0) if type(e) is DimList else index_width(e) for e in entries)
    if spare < 0:
        raise IndexingError(f"too many indices for a tensor with {x.ndim} positional dims")
    if open_ended and open_ended[0] is not ...:
        open_ended[0].bind_len(spare)
    return [item for e in entries for item in ([ALL] * spare if e is ... else e if type(e) is DimList else [e])]


def bind_index(x: Tensor, index: Any) -> tuple[Tensor, tuple[Any, ...]]:
    """A view of `x` with the index's dims bound, and what is left of the index."""
    named: dict[int, Dim] = {}
    rest, axis = [], 0
    for entry in _spelled_out(x, index):
        if type(entry) is Dim:
            named[axis] = entry
            axis += 1
        elif is_pack(entry):
            pack = [dim for item in entry for dim in (item if type(item) is DimList else [item])]
            x = x.unflatten(axis, _pack_sizes(pack, x.shape[axis]))
            named.update(enumerate(pack, axis))
            axis += len(pack)
        else:
            rest.append(entry)
            axis += index_width(entry)
    return bind(x, named) if named else x, tuple(rest)


def _in_order_named(x: Tensor, input: Any, index: Any) -> Tensor:
    """`x` with the input's dims first, and then the index's from left to right."""
    dims = union(as_tensor(entry) for entry in flat_axes([input, *as_entries(index)]))
    return with_dims(aligned(x, dims), dims)


def get_with_dims(op: Operator, below: Kernel) -> Kernel:
    def get(input: Any, index: Any) -> Tensor:
        x, rest = bind_index(as_tensor(input), index)
        out = below(x, rest) if x is input or any(entry is not ALL for entry in rest) else x
        return out if x is input or not union(rest) else _in_order_named(out, input, index)

    def kernel(input: Any, index: Any) -> Tensor:
        if events.recorders:
            return reported("index", "binds dims", [("input", input)], lambda: get(input, index))
        return get(input, index)

    return kernel


def _scatter_over_dims(x: Tensor, index: tuple[Any, ...], value: Tensor) -> None:
    """`x[index] = value` for each index of dims that `x` lacks: all of them write to the one tensor."""
    positional, own = parts(x)
    places = with_dims(P.iota(positional._data.shape, x.device), own)[index]
    dims = union((places, value))
    shape = (*[dim.size for dim in dims], *places.shape)
    flat = [aligned(y.expand(places.shape), dims).expand(shape).reshape(-1) for y in (places, value)]
    positional.copy_(positional.reshape(-1).index_put(flat[:1], flat[1]).view(positional.shape))


def set_with_dims(op: Operator, below: Kernel) -> Kernel:
    def kernel(input: Tensor, index: Any, value: Any) -> None:
        x, rest = bind_index(input, index)
        own = set(dims_of(x))
        if own.issuperset(union(rest)):
            below(x, rest, as_tensor(value))
        else:
            _scatter_over_dims(x, rest, as_value(as_tensor(value), x))

    return kernel


operators["__getitem__"].register(DIMS, get_with_dims, layer=True)
operators["__setitem__"].register(DIMS, set_with_dims, layer=True)
