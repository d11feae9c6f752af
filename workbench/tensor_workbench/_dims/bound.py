"""Moving axes between a tensor's dims and its positions. Dims are kept in dictionaries, which compare by identity."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from .. import _primitives as P
from .._core.device import CPU
from .._core.tensor import Tensor, fresh
from .._dispatch.keys import DIMS
from .._transforms.level import wrapper
from .dim import Dim, DimensionMismatchError

Dims = tuple[Dim, ...]


def parts(x: Tensor) -> tuple[Tensor, Dims]:
    """The positional tensor, and the dims that name its leading axes."""
    return x._wrapped[1:] if fresh(x)._keys & DIMS else (x, ())


def dims_of(x: Any) -> Dims:
    """This tensor's first-class dims."""
    return x._wrapped[2] if isinstance(x, Tensor) and x._keys & DIMS else ()


def with_dims(positional: Tensor, dims: Dims) -> Tensor:
    return wrapper(positional, None, dims, len(dims)) if dims else positional


def union(values: Iterable[Any]) -> Dims:
    return tuple({dim: None for x in values for dim in dims_of(x)})


def as_tensor(value: Any) -> Any:
    """A dim that is used as a value is the tensor of its indices."""
    if type(value) is Dim:
        return with_dims(P.iota((value.size,), CPU), (value,))
    if type(value) in (tuple, list) and any(type(item) is Dim for item in value):
        return type(value)(map(as_tensor, value))
    return value


def permuted(x: Tensor, order: list[int]) -> Tensor:
    """Reorder the leading axes."""
    if order == sorted(order):
        return x
    ndim = x._data.ndim
    return P.permute(x, (*[axis - ndim for axis in order], *range(len(order) - ndim, 0)))


def aligned(x: Tensor, dims: Dims) -> Tensor:
    """The positional tensor with one leading axis for each of `dims`, of size 1 where `x` lacks it."""
    positional, own = parts(x)
    place = {dim: axis for axis, dim in enumerate(own)}
    positional = permuted(positional, [place[dim] for dim in dims if dim in place])
    if len(own) == len(dims):
        return positional
    return P.view(positional, (*[dim._size if dim in place else 1 for dim in dims], *x._data.shape))


def unbind(x: Tensor, chosen: Dims) -> Tensor:
    """Make `chosen` the first positional axes."""
    positional, own = parts(x)
    place = {dim: axis for axis, dim in enumerate(own)}
    for dim in chosen:
        if place.pop(dim, None) is None:
            problem = "is named twice" if any(dim is other for other in own) else f"is not one of this tensor's {own}"
            raise DimensionMismatchError(f"dim {dim} {problem}; bind it by indexing, or .expand() by it")
    axes = {dim: axis for axis, dim in enumerate(own)}
    return with_dims(permuted(positional, [*place.values(), *[axes[dim] for dim in chosen]]), tuple(place))


def bind(x: Tensor, named: dict[int, Dim]) -> Tensor:
    """Give positional axes to dims. A dim that is there already, or comes twice, takes the diagonal."""
    positional, own = parts(x)
    sizes: dict[Dim, int] = {}
    for axis, dim in named.items():
        size = x._data.shape[axis]
        dim._check(size)
        if sizes.setdefault(dim, size) != size:
            Dim(dim._name, sizes[dim])._check(size)
    for dim, size in sizes.items():  # Only now, so that a failure binds nothing.
        dim._size = size
    n = len(own)
    rest = [n + axis for axis in range(x._data.ndim) if axis not in named]
    positional, labels = (
        permuted(positional, [*range(n), *[n + axis for axis in named], *rest]),
        [*own, *named.values()],
    )
    seen: dict[Dim, int] = {}
    for dim in labels:
        if dim in seen:
            positional = positional.diagonal(0, seen[dim], len(seen)).movedim(-1, seen[dim])
        else:
            seen[dim] = len(seen)
    return with_dims(positional, tuple(seen))
