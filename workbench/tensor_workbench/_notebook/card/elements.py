"""Reading every element of a tensor, of either library and on any device, a bounded piece at a time."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

_PIECE = 1 << 18

Range = tuple[int, int]


class Elements:
    """Complex values are read as magnitudes, and a broadcast axis once, however long it is."""

    def __init__(self, tensor: Any) -> None:
        self.tensor, self.shape = tensor, tuple(tensor.shape)
        self.broadcast = [stride == 0 for stride in tensor.stride()]
        self.whole = [(0, size) for size in self.shape]
        self.repeats = math.prod(size for size, repeated in zip(self.shape, self.broadcast, strict=True) if repeated)

    def pieces(self, ranges: Sequence[Range]) -> Iterator[tuple[tuple[int, ...], np.ndarray]]:
        """Each piece of the ranges, after the index of its first element."""
        ranges = [(a, a + 1 if repeated else b) for (a, b), repeated in zip(ranges, self.broadcast, strict=True)]
        lengths, room = [0] * len(ranges), _PIECE
        for axis in np.argsort(np.abs(self.tensor.stride()), kind="stable").tolist():  # Neighbours in memory first.
            lengths[axis] = min(ranges[axis][1] - ranges[axis][0], room)
            room //= lengths[axis]
        for corner in itertools.product(*(range(a, b, n) for (a, b), n in zip(ranges, lengths, strict=True))):
            index = tuple(slice(a, min(a + n, b)) for a, n, (_, b) in zip(corner, lengths, ranges, strict=True))
            piece = self.tensor[index].cpu()
            if piece.is_complex():
                piece = piece.abs()
            if piece.is_floating_point() and piece.element_size() < 4:
                piece = piece.float()
            values = np.ascontiguousarray(piece.resolve_neg().numpy())
            yield corner, values.view(np.uint8) if values.dtype == bool else values


class Block:
    """Ranges of a tensor in at most `most` cells along each axis.

    A cell holds a NaN if it covers one, and otherwise its value of the largest magnitude, so that one outlier shows.
    """

    def __init__(self, ranges: Sequence[Range], most: Sequence[int]) -> None:
        self.ranges = list(ranges)
        self.steps = [-(-(b - a) // n) for (a, b), n in zip(ranges, most, strict=True)]
        self.shape = tuple(-(-(b - a) // step) for (a, b), step in zip(ranges, self.steps, strict=True))
        self._extremes: dict[np.ufunc, np.ndarray] = {}

    def read(self, elements: Elements) -> Block:
        for corner, piece in elements.pieces(self.ranges):
            self.add(corner, piece, elements.broadcast)
        return self

    def add(self, corner: Sequence[int], piece: np.ndarray, broadcast: Sequence[bool]) -> None:
        offsets = [at - a for at, (a, _) in zip(corner, self.ranges, strict=True)]
        limits = (
            (-np.inf, np.inf) if piece.dtype.kind == "f" else (np.iinfo(piece.dtype).min, np.iinfo(piece.dtype).max)
        )
        for pool, start in zip((np.maximum, np.minimum), limits, strict=True):
            pooled = piece
            for axis, (offset, step) in enumerate(zip(offsets, self.steps, strict=True)):
                pooled = _pooled(pool, pooled, axis, offset, step)
            if pool not in self._extremes:
                self._extremes[pool] = np.full(self.shape, start, piece.dtype)
            index = tuple(
                slice(None) if repeated else slice(offset // step, offset // step + n)
                for offset, step, n, repeated in zip(offsets, self.steps, pooled.shape, broadcast, strict=True)
            )
            cells = self._extremes[pool][index]
            pool(cells, pooled, out=cells)

    @property
    def values(self) -> np.ndarray:
        high, low = self._extremes[np.maximum], self._extremes[np.minimum]
        return np.where(-low.astype(float) > high, low, high)


def _pooled(pool: np.ufunc, values: np.ndarray, axis: int, offset: int, step: int) -> np.ndarray:
    length = values.shape[axis]
    cuts = [0, *range(step - offset % step, length, step)] if step > 1 and length > 1 else None
    if cuts is None:
        return values
    if axis == values.ndim - 1:
        return pool.reduceat(values, cuts, axis)
    # Along an outer axis `reduceat` is many times slower than this.
    return np.concatenate([pool.reduce(part, axis, keepdims=True) for part in np.split(values, cuts[1:], axis)], axis)
