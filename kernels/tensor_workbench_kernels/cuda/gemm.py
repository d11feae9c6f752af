"""Matrix products as one call of cuBLAS, which reads transposed, sliced and broadcast operands where they lie."""

from __future__ import annotations

import itertools
import math
from typing import NamedTuple

import numpy as np

from ..layout import Ints

_LARGEST = 2**31 - 1  # Its sizes are 32-bit.


class Matrices(NamedTuple):
    """An operand as BLAS sees it, which is by columns. Distances count elements."""

    transposed: bool
    lead: int  # From one column to the next.
    step: int  # From one matrix of the batch to the next.


class Gemm(NamedTuple):
    """`batch` times, a packed m by n result is `first` (m by k) times `second` (k by n)."""

    m: int
    n: int
    k: int
    batch: int
    first: Matrices
    second: Matrices


def matrices(shape: Ints, strides: Ints, itemsize: int, batch: Ints) -> Matrices | None:
    """An array of row-major matrices, as their transposes, broadcast to `batch`. None if it must be packed first."""
    (rows, columns), (down, across) = shape[-2:], (stride // itemsize for stride in strides[-2:])
    own = [stride // itemsize * (n > 1) for n, stride in zip(shape[:-2], strides, strict=False)]
    moving = [(n, step) for n, step in zip(batch, [0] * (len(batch) - len(own)) + own, strict=True) if n > 1]
    step = moving[-1][1] if moving else 0
    if step < 0 or any(outer != n * inner for (_, outer), (n, inner) in itertools.pairwise(moving)):
        return None
    if (across == 1 or columns == 1) and (rows == 1 or columns <= down <= _LARGEST):
        return Matrices(False, down if rows > 1 else columns, step)
    if (down == 1 or rows == 1) and rows <= across <= _LARGEST:
        return Matrices(True, across, step)
    return None


def supports(shape: Ints, depth: int, dtype: np.dtype) -> bool:
    return dtype.kind not in "biu" and max(math.prod(shape[:-2]), *shape[-2:], depth) <= _LARGEST


def describe(shape: Ints, depth: int, a: Matrices, b: Matrices) -> Gemm:
    """By columns, the row-major `a @ b` is `b` times `a`."""
    count, rows, columns = math.prod(shape[:-2]), shape[-2], shape[-1]
    if not b.step and not a.transposed and a.step == rows * a.lead and count * rows <= _LARGEST:
        count, rows = 1, count * rows  # One tall product is faster than many with the same right side.
    return Gemm(columns, rows, depth, count, b, a)
