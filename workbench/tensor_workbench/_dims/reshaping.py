"""order, index, expand, stack, split and cat: operations on a tensor's set of dims."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from .._base import events
from .._base.errors import ArgumentError, ArgumentTypeError, ends_at_user_line
from .._core.layout import axis_of, unpack
from .._core.methods import expose
from .._core.tensor import Tensor
from .._dispatch.keys import DIMS
from .._dispatch.operator import Kernel, Operator, operators
from .._ops import joining
from .._transforms.report import reported
from .batching import accept_dims, flat_axes
from .bound import as_tensor, bind, dims_of, parts, unbind, with_dims
from .dim import Dim, DimensionBindError, DimList

_SEQUENCES = (tuple, list, DimList)


@ends_at_user_line
def order(self: Tensor, *dims: Any) -> Tensor:
    """Turn dims into the first positional axes, in this order. A tuple or list of them is flattened into one axis."""
    x = as_tensor(self)
    if events.recorders:
        return reported("order", "unbinds dims", [("input", with_dims(*parts(x)))], lambda: _order(x, dims))
    return _order(x, dims)


def _order(x: Tensor, dims: tuple[Any, ...]) -> Tensor:
    if all(type(dim) is Dim for dim in dims):
        return unbind(x, dims)
    groups = [group for item in dims for group in ([[d] for d in item] if type(item) is DimList else [flat_axes(item)])]
    # A positional axis is moved by giving it a dim for the moment.
    temporary = {axis_of(a, x.ndim) + x.ndim: Dim(str(a)) for group in groups for a in group if type(a) is not Dim}
    groups = [[a if type(a) is Dim else temporary[int(a) % x.ndim] for a in group] for group in groups]
    x = bind(x, temporary)
    ordered = unbind(x, tuple(dim for group in groups for dim in group))
    if all(len(group) == 1 for group in groups):
        return ordered
    return ordered.reshape(*[math.prod(dim.size for dim in group) for group in groups], *x.shape)


@ends_at_user_line
def index(self: Tensor, dims: Any, indices: Any) -> Tensor:
    """Index the given dims or positional axes: `x.index(i, 3)`, or `x.index([i, j], [3, k])`.

    Several dims with one index are flattened first; one dim with several dims as its index is split.
    """
    if not (isinstance(dims, _SEQUENCES) and isinstance(indices, _SEQUENCES)):
        dims, indices = [list(dims) if type(dims) is DimList else dims], [indices]
    if len(dims) != len(indices):
        raise ArgumentTypeError(f"index: {len(dims)} dims need as many indices, not {len(indices)}")
    return order(self, *dims)[tuple(list(i) if type(i) is DimList else i for i in indices)]


def expand_by_dims(op: Operator, below: Kernel) -> Kernel:
    def kernel(input: Any, *sizes: Any, size: Any = None) -> Tensor:
        x, given = as_tensor(input), flat_axes(unpack(sizes) if size is None else size)
        new = [dim for dim in given if type(dim) is Dim]
        if not new:
            return below(x, *sizes, size=size)
        if len(new) < len(given):
            raise ArgumentTypeError("give either dims or sizes, not both; expand twice")
        positional, own = parts(x)
        added = tuple(dim for dim in dict.fromkeys(new) if not any(dim is other for other in own))
        return with_dims(positional.expand(*[dim.size for dim in added], *positional.shape), added + own)

    return kernel


def _split_sizes(pieces: Sequence[Dim], total: int) -> list[int]:
    """The unbound dims share what the bound ones leave."""
    left = total - sum(dim.size for dim in pieces if dim.is_bound)
    unbound = sum(not dim.is_bound for dim in pieces)
    if left < 0 or (left and not unbound):
        raise DimensionBindError(f"the sizes of {tuple(pieces)} add up to {total - left}, but the axis has {total}")
    share, sizes = -(-left // (unbound or 1)), []
    for dim in pieces:
        sizes.append(dim.size if dim.is_bound else min(share, left))
        left -= 0 if dim.is_bound else sizes[-1]
    return sizes


def split_into_dims(op: Operator, below: Kernel) -> Kernel:
    by_sizes = accept_dims(op, below)

    def kernel(tensor: Tensor, pieces: Any, dim: Any) -> tuple[Tensor, ...]:
        if not isinstance(pieces, _SEQUENCES) or not any(type(piece) is Dim for piece in pieces):
            return by_sizes(tensor, pieces, dim)
        if not all(type(piece) is Dim for piece in pieces):
            raise ArgumentTypeError("the pieces must be all dims or all sizes")
        x = order(tensor, dim)
        found = x.split(_split_sizes(list(pieces), len(x)))
        return tuple(bind(part, {0: piece}) for part, piece in zip(found, pieces, strict=True))

    return kernel


def split(tensor: Tensor, split_size_or_sections: Any, dim: Any = None) -> tuple[Tensor, ...]:
    """Cut a dim or an axis into consecutive pieces, each bound to one of the given dims."""
    return joining.split(tensor, split_size_or_sections, 0 if dim is None else dim)


@ends_at_user_line
def stack(tensors: Sequence[Tensor], new_dim: Dim, dim: Any = 0) -> Tensor:
    """Join tensors along `new_dim`. Dims have no order, so `dim` only matters if `new_dim` is not a Dim."""
    if not tensors:
        raise ArgumentError("stack: expected at least one tensor")
    if type(new_dim) is not Dim:
        return joining.stack(tensors, dim)
    return bind(joining.stack(tensors), {0: new_dim})


@ends_at_user_line
def cat(tensors: Sequence[Tensor], dim: Any, new_dim: Dim) -> Tensor:
    """Join tensors along `dim`, and bind the longer axis to `new_dim`."""
    return bind(joining.cat([order(x, dim) for x in tensors]), {0: new_dim})


expose("order", order)
expose("index", index)
expose("dims", property(lambda self: (self,) if type(self) is Dim else dims_of(self), doc=dims_of.__doc__))
operators["expand"].register(DIMS, expand_by_dims, layer=True)
operators["split"].register(DIMS, split_into_dims, layer=True)
