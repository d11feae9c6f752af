"""Padding."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ... import _primitives as P
from ..._base.errors import ArgumentError, ShapeError
from ..._core.layout import as_ints
from ..._core.tensor import Tensor
from ..creation import tensor
from ..promotion import as_fill
from ..registry import functional


def constant(array: np.ndarray, like: Tensor) -> Tensor:
    """A table of indices or weights, to be used with `like`."""
    return tensor(array, dtype=like.dtype if array.dtype.kind == "f" else None, device=like.device)


def _sources(size: int, before: int, after: int, mode: str) -> np.ndarray:
    """The position that each element of a padded axis copies."""
    positions = np.arange(-before, size + after)
    if mode == "circular":  # What is cropped does not wrap around.
        start, stop = max(0, -before), size - max(0, -after)
        return start + (positions - start) % max(1, stop - start)
    return positions.clip(0, size - 1) if mode == "replicate" else size - 1 - abs(size - 1 - abs(positions))


@functional
def pad(input: Tensor, pad: Sequence[int], mode: str = "constant", value: float | None = None) -> Tensor:
    """Add `(before, after)` elements to each of the last axes, the very last first. Negative amounts crop.

    `mode` is "constant", "reflect", "replicate" or "circular".
    """
    if len(pad) % 2 or len(pad) > 2 * input.ndim:
        raise ShapeError(f"pad needs two amounts for each axis, for at most {input.ndim} axes, got {list(pad)}")
    if mode not in ("constant", "reflect", "replicate", "circular") or (value and mode != "constant"):
        raise ArgumentError(f"mode must be 'constant', or with no value 'reflect', 'replicate' or 'circular': {mode!r}")
    fill = as_fill(value.item() if isinstance(value, Tensor) else value or 0, input.dtype)
    out, amounts = input, []
    for axis, before, after in zip(range(-1, -len(pad), -1), as_ints(pad[::2]), as_ints(pad[1::2]), strict=False):
        size, start = out.shape[axis], max(0, -before)
        kept = size - start - max(0, -after)
        if (kept if mode == "constant" else size + before + after) < 0:
            raise ShapeError(f"a padding of {before, after} crops more than an axis of size {size} has")
        if mode != "constant" and (
            not size or max(before, after) > {"reflect": size - 1, "circular": size}.get(mode, np.inf)
        ):
            raise ShapeError(f"{mode} padding of {before, after} is too much for an axis of size {size}")
        if kept < size and mode != "constant":
            out, before, after = out.index_select(axis, constant(_sources(size, before, after, mode), out)), 0, 0
        elif kept < size:
            out = out.narrow(axis, start, kept)
        amounts.append((max(before, 0), max(after, 0)))
    return P.pad(out, tuple(amounts[::-1]), mode, fill) if amounts else out.clone()
