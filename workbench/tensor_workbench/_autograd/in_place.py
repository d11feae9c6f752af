"""Large writes whose time and memory follow what is written. Tracked or recorded work takes the plain `write`."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from .._core.layout import Ints, broadcast
from .._core.tensor import Tensor
from .._dispatch import keys as K
from .._dispatch import local
from .write import entangled

# In elements. On the CPU a slab stays in the cache, and on a GPU it outlasts its launch.
_SLABS = {K.CPU: 1 << 18, K.CUDA: 1 << 25}
LARGE = 1 << 21


def plain_keys(*values: Any) -> int:
    """The keys with which an operator on these values would run."""
    state = local.get()
    return (K.keys_in(values) | state.added) & state.allowed & ~K.AUTOCAST


def slabs(target: Tensor, *operands: Any) -> Iterator[tuple[int, tuple[Any, ...]]] | None:
    """Pieces in which to overwrite a large tensor, as the position of each one's first element and its index.

    None if the tensor is small or tracked, or if an operand does not fit it or shares its memory.
    """
    shape, size = target._data.shape, _SLABS.get(plain_keys(target, operands))
    if size is None or target._data.size <= max(size, LARGE) or entangled((target,), operands):
        return None
    if broadcast(shape, *[x._data.shape for x in operands if isinstance(x, Tensor)]) != shape:
        return None
    return _cut(shape, size)


def _cut(shape: Ints, size: int) -> Iterator[tuple[int, tuple[Any, ...]]]:
    axis = next(axis for axis in range(len(shape)) if math.prod(shape[axis + 1 :]) <= size)
    inner = math.prod(shape[axis + 1 :])
    for number, outer in enumerate(np.ndindex(shape[:axis])):
        for start in range(0, shape[axis], size // inner):
            yield (number * shape[axis] + start) * inner, (*outer, slice(start, start + size // inner))


def each_slab(assign: Callable[..., Any], target: Tensor, *args: Any, **kwargs: Any) -> bool:
    """Call an elementwise `assign(target, *args, **kwargs)` on pieces, if that saves memory. Returns whether it did."""
    operands = (*args, *kwargs.values())
    if any(isinstance(x, np.ndarray) for x in operands) or (pieces := slabs(target, *operands)) is None:
        return False
    for _, index in pieces:

        def piece(x: Any, index: Any = index) -> Any:
            return x.expand(target.shape)[index] if isinstance(x, Tensor) and x.ndim else x

        assign(target[index], *map(piece, args), **{name: piece(x) for name, x in kwargs.items()})
    return True
