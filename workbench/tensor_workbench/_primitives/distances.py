"""Distances between the rows of two matrices. They and their derivatives hold a block of the differences at a time."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

from .._core.primitive import Spec
from .._core.tensor import Tensor
from . import batching
from .linear import composed, declare, primitive_of
from .views import cat

_BLOCK = 1 << 20  # Elements.


@declare(batching.expanding)
def distances(x: Tensor, y: Tensor, p: float) -> Spec:
    """The `p`-norm of each row of `x` less each row of `y`. Their leading axes agree."""
    return (*x._data.shape[:-1], y._data.shape[-2]), x.dtype


def _blocks(y: Tensor, x: Tensor, *others: Tensor) -> Iterator[tuple[Tensor, ...]]:
    """The differences for some rows of `x` at a time, with the same rows of the others."""
    rows = max(1, _BLOCK // max(1, y.numel()))
    for part, *rest in zip(*[z.split(rows, -2) for z in (x, *others)], strict=True):
        yield part.unsqueeze(-2) - y.unsqueeze(-3), *rest


def _slopes(difference: Tensor, distance: Tensor, p: float) -> Tensor:
    """How a norm moves with each element. At zero it does not."""
    if p in (0, 1):
        return difference.sign() * p
    size, distance = difference.abs(), distance.unsqueeze(-1)
    if p == math.inf:
        return difference.sign() * (size == distance)
    ratio = (size / distance.masked_fill(distance == 0, 1)).masked_fill(size == 0, 1)
    return difference.sign() * (ratio if p == 2 else ratio ** (p - 1))


def _gradient(g: Tensor, x: Tensor, y: Tensor, out: Tensor, p: float) -> Tensor:
    return cat(-2, *[(part.unsqueeze(-2) @ _slopes(d, norm, p)).squeeze(-2) for d, norm, part in _blocks(y, x, out, g)])


def _jvp(tangents: tuple[Any, ...], out: Tensor, x: Tensor, y: Tensor, p: float) -> Tensor:
    dx, dy = (z.new_zeros(z.shape) if t is None else t for t, z in zip(tangents, (x, y), strict=False))
    pairs = zip(_blocks(y, x, out), _blocks(dy, dx), strict=True)
    return cat(-2, *[(_slopes(d, norm, p) * change).sum(-1) for (d, norm), (change,) in pairs])


composed(distances, lambda x, y, p: cat(-2, *[d.norm(p, -1) for (d,) in _blocks(y.detach(), x.detach())]))
primitive_of(distances).differentiate(x=_gradient, y=lambda g, x, y, out, p: _gradient(g.mT, y, x, out.mT, p))
primitive_of(distances).jvp = _jvp
