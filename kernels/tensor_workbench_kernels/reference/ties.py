"""The order in which an unstable sort leaves equal elements.

PyTorch's CPU sort is an introsort, so a ported program gets the same indices only from the same partitioning. It is
replayed on the rows that have ties; every other row has just one right answer.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from ..layout import is_half
from .arrays import kernels
from .structured import argsort

SHORT = 16  # Runs up to this length are finished by insertion, which is stable.
_FEW, _WORTH_COMPILING = 2048, 50_000


def _partition(rank: np.ndarray, order: np.ndarray, budget: int) -> None:
    """Rearrange `order` by quicksort's steps until only short runs are unsorted, or a run's budget is spent."""
    runs = [(0, len(order), budget)]
    while runs:
        start, stop, left = runs.pop()
        if stop - start <= SHORT or not left:
            continue
        a, b, c = start + 1, (start + stop) // 2, stop - 1
        x, y, z = rank[order[a]], rank[order[b]], rank[order[c]]
        median = (b if y < z else c if x < z else a) if x < y else (a if x < z else c if y < z else b)
        order[start], order[median] = order[median], order[start]
        pivot, low, high = rank[order[start]], start + 1, stop - 1
        while True:
            while rank[order[low]] < pivot:  # The median of three leaves an element that stops each scan.
                low += 1
            while pivot < rank[order[high]]:
                high -= 1
            if low >= high:
                break
            order[low], order[high] = order[high], order[low]
            low, high = low + 1, high - 1
        runs += [(start, low, left - 1), (low, stop, left - 1)]


@functools.cache
def _compiled_partition() -> Callable[..., None]:
    import numba

    return numba.njit(_partition, nogil=True)


@kernels.function
def unstable_argsort(x: Any, axis: int, descending: bool) -> Any:
    x = x.astype(np.float32) if is_half(x.dtype) else x
    if axis == -1 and 0 < x.size <= _FEW:  # Without ties, NumPy's quickest sort has the answer.
        order, values = x.argsort(), np.sort(x)
        if (values[..., :-1] < values[..., 1:]).all():
            return order[..., ::-1].copy() if descending else order
    stable, size = argsort(x, axis, descending), x.shape[axis]
    if size <= SHORT or not x.size:
        return stable
    result = np.ascontiguousarray(np.moveaxis(stable, axis, -1))
    values = np.take_along_axis(np.moveaxis(x, axis, -1), result, -1).reshape(-1, size)
    rises = (values[:, 1:] != values[:, :-1]) & ((values[:, 1:] == values[:, 1:]) | (values[:, :-1] == values[:, :-1]))
    tied = np.flatnonzero(~rises.all(1))
    partition = _compiled_partition() if len(tied) * size > _WORTH_COMPILING else _partition
    for row in tied:
        found, rank, order = result.reshape(-1, size)[row], np.zeros(size, np.int64), np.arange(size)
        rank[found[1:]] = rises[row].cumsum()
        partition(rank, order, 2 * (size.bit_length() - 1))
        found[:] = order[np.argsort(rank[order], stable=True)]
    return np.ascontiguousarray(np.moveaxis(result, -1, axis))
