"""The Numba kernels for weighted sums of picked elements, and their transposes. They have the form of those in `loops`.

In all of them y[o, r, j] goes with weights[o, t, j] * x[o, r, index[o, t, j]], and an index out of range is skipped.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from .loops import Kernel, _helper, _outside, pointer


@_helper
def _sizes(p: Any) -> tuple[int, int, int, int, int]:
    """The rows, the length of those of x, the terms, the length of those of y, and a unit's span."""
    return p[0], p[1], p[2], p[3], p[4]


@_helper
def _tables(p: Any, data: Any, o: int, dtype: Any, itemsize: int) -> tuple[Any, Any]:
    return pointer(data[1] + o * p[5] * itemsize, dtype), pointer(data[2] + o * p[6] * 8, np.int64)


def mix(dtype: Any) -> Kernel:
    """A unit is one o and a span of j."""
    itemsize = np.dtype(dtype).itemsize

    def kernel(p, data, lo, hi):  # type: ignore[no-untyped-def]
        (rows, size, terms, count, span), x, y = _sizes(p), pointer(data[0], dtype), pointer(data[3], dtype)
        spans = (count + span - 1) // span
        for unit in range(lo, hi):
            o, first = unit // spans, unit % spans * span
            weights, index = _tables(p, data, o, dtype, itemsize)
            for top in range(o * rows, (o + 1) * rows, 4):  # Four rows share each index. The last repeats to fill.
                last = (o + 1) * rows - 1
                a, b, c, d = top, min(top + 1, last), min(top + 2, last), min(top + 3, last)
                for j in range(first, min(first + span, count)):
                    u = v = w = z = dtype(0)
                    for t in range(terms):
                        at, weight = index[t * count + j], weights[t * count + j]
                        if not _outside(at, size):
                            u, v = u + weight * x[a * size + at], v + weight * x[b * size + at]
                            w, z = w + weight * x[c * size + at], z + weight * x[d * size + at]
                    y[a * count + j], y[b * count + j], y[c * count + j], y[d * count + j] = u, v, w, z

    return kernel


def mix_columns(dtype: Any) -> Kernel:
    """`mix`, where r is the last axis in memory."""
    itemsize = np.dtype(dtype).itemsize

    def kernel(p, data, lo, hi):  # type: ignore[no-untyped-def]
        rows, size, terms, count, span = _sizes(p)
        spans = (count + span - 1) // span
        for unit in range(lo, hi):
            o, first = unit // spans, unit % spans * span
            weights, index = _tables(p, data, o, dtype, itemsize)
            for j in range(first, min(first + span, count)):
                y = pointer(data[3] + (o * count + j) * rows * itemsize, dtype)
                for r in range(rows):
                    y[r] = 0
                for t in range(terms):
                    at, weight = index[t * count + j], weights[t * count + j]
                    if not _outside(at, size):
                        x = pointer(data[0] + (o * size + at) * rows * itemsize, dtype)
                        for r in range(rows):
                            y[r] += weight * x[r]

    return kernel


def unmix(dtype: Any) -> Kernel:
    """From y to x. A unit is one (o, r)."""
    itemsize = np.dtype(dtype).itemsize

    def kernel(p, data, lo, hi):  # type: ignore[no-untyped-def]
        (rows, size, terms, count, _), y, x = _sizes(p), pointer(data[0], dtype), pointer(data[3], dtype)
        for i in range(lo * size, hi * size):
            x[i] = 0
        while lo < hi:
            weights, index = _tables(p, data, lo // rows, dtype, itemsize)
            height = min(hi - lo, rows - lo % rows, 8)  # These rows share each index, and their sums are independent.
            for t in range(terms):
                for j in range(count):
                    at, weight = index[t * count + j], weights[t * count + j]
                    if not _outside(at, size):
                        for row in range(lo, lo + height):
                            x[row * size + at] += weight * y[row * count + j]
            lo += height

    return kernel


def unmix_columns(dtype: Any) -> Kernel:
    """`unmix`, where r is the last axis in memory. A unit is one o and a span of r."""
    itemsize = np.dtype(dtype).itemsize

    def kernel(p, data, lo, hi):  # type: ignore[no-untyped-def]
        rows, size, terms, count, span = _sizes(p)
        spans = (rows + span - 1) // span
        for unit in range(lo, hi):
            o, first = unit // spans, unit % spans * span
            (weights, index), width = _tables(p, data, o, dtype, itemsize), min(span, rows - first)
            for at in range(size):
                x = pointer(data[3] + ((o * size + at) * rows + first) * itemsize, dtype)
                for r in range(width):
                    x[r] = 0
            for t in range(terms):
                for j in range(count):
                    at, weight = index[t * count + j], weights[t * count + j]
                    if not _outside(at, size):
                        x = pointer(data[3] + ((o * size + at) * rows + first) * itemsize, dtype)
                        y = pointer(data[0] + ((o * count + j) * rows + first) * itemsize, dtype)
                        for r in range(width):
                            x[r] += weight * y[r]

    return kernel


def weigh(dtype: Any) -> Kernel:
    """From y and x to the weights. A unit is one o and a span of j."""

    def kernel(p, data, lo, hi):  # type: ignore[no-untyped-def]
        (rows, size, terms, count, span), y, x = _sizes(p), pointer(data[0], dtype), pointer(data[1], dtype)
        index, weights, spans = pointer(data[2], np.int64), pointer(data[3], dtype), (count + span - 1) // span
        for unit in range(lo, hi):
            o, first = unit // spans, unit % spans * span
            for top in range(o * rows, (o + 1) * rows, 8):
                for t in range(o * terms, (o + 1) * terms):
                    for j in range(first, min(first + span, count)):
                        at, total = index[t * count + j], weights[t * count + j] if top > o * rows else dtype(0)
                        if not _outside(at, size):
                            for row in range(top, min(top + 8, (o + 1) * rows)):
                                total += y[row * count + j] * x[row * size + at]
                        weights[t * count + j] = total

    return kernel
