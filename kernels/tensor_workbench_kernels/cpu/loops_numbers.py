"""The Numba kernels that loop for each element. They have the form of those in `loops`."""

from __future__ import annotations

from typing import Any

import numpy as np

from .loops import Kernel, _fail, _helper, _outside, on_stack, pointer

_TOGETHER = 16


def search(dtype: Any, side: str) -> Kernel:
    """How many of a sorted row come before each value. Several searches go in step, so that their reads overlap."""
    right = side == "right"

    def kernel(p, data, lo, hi):  # type: ignore[no-untyped-def]
        size, count = p[0], p[1]
        rows, values, out = pointer(data[0], dtype), pointer(data[1], dtype), pointer(data[2], np.int64)
        found, top = on_stack(np.int64, _TOGETHER), 1
        while 2 * top <= size:
            top *= 2
        while lo < hi:
            width, row, step = min(hi - lo, count - lo % count, _TOGETHER), lo // count * size - 1, top
            for i in range(width):
                found[i] = 0
            while step:
                for i in range(width):
                    trial, value = min(found[i] + step, size), values[lo + i]
                    passed = (rows[row + trial] <= value if right else rows[row + trial] < value) | (value != value)
                    found[i] = trial if passed else found[i]
                step //= 2
            for i in range(width):
                out[lo + i] = found[i]
            lo += width

    return kernel


def permutation(dtype: Any) -> Kernel:
    """Swap each place of a count from 0 with its pivot, which counts from 1. A unit is one row."""

    def kernel(p, data, lo, hi):  # type: ignore[no-untyped-def]
        count, size, pivots, out = p[0], p[1], pointer(data[0], dtype), pointer(data[2], np.int64)
        for row in range(lo, hi):
            for i in range(size):
                out[row * size + i] = i
            for i in range(count):
                other = np.int64(pivots[row * count + i]) - 1
                if _outside(other, size):
                    return _fail(data[1])
                out[row * size + i], out[row * size + other] = out[row * size + other], out[row * size + i]

    return kernel


def gcd(dtype: Any) -> Kernel:
    size = _helper(lambda x: np.uint64(0) - np.uint64(x) if x < 0 else np.uint64(x))

    def kernel(p, data, lo, hi):  # type: ignore[no-untyped-def]
        x, y, out = pointer(data[0], dtype), pointer(data[1], dtype), pointer(data[2], dtype)
        for i in range(lo, hi):
            a, b = size(x[i]), size(y[i])
            while b:
                a, b = b, a % b
            out[i] = a

    return kernel


# For each family, the polynomial of degree 1, and that of degree k + 1 from the two before it.
_CHEBYSHEV = lambda x, k, last, before: 2 * x * last - before  # noqa: E731
_FAMILIES: dict[str, Any] = {
    "chebyt": (lambda x: x, _CHEBYSHEV),
    "chebyu": (lambda x: 2 * x, _CHEBYSHEV),
    "chebyv": (lambda x: 2 * x - 1, _CHEBYSHEV),
    "chebyw": (lambda x: 2 * x + 1, _CHEBYSHEV),
    "hermite": (lambda x: 2 * x, lambda x, k, last, before: 2 * (x * last - k * before)),
    "hermitenorm": (lambda x: x, lambda x, k, last, before: x * last - k * before),
    "laguerre": (lambda x: 1 - x, lambda x, k, last, before: ((2 * k + 1 - x) * last - k * before) / (k + 1)),
    "legendre": (lambda x: x, lambda x, k, last, before: ((2 * k + 1) * x * last - k * before) / (k + 1)),
}


def polynomial(dtype: Any, family: str) -> Kernel:
    """In double precision. A degree is cut to a whole number, and one below 0 gives zero."""
    first, following = map(_helper, _FAMILIES[family])

    def kernel(p, data, lo, hi):  # type: ignore[no-untyped-def]
        points, degrees, out = pointer(data[0], dtype), pointer(data[1], dtype), pointer(data[2], dtype)
        for i in range(lo, hi):
            x, degree = np.float64(points[i]), min(np.float64(degrees[i]), 2.0**31)
            before, last, k = 1.0, first(x), 1.0
            while k + 1 <= degree and last == last:
                before, last, k = last, following(x, k, last, before), k + 1
            out[i] = last if degree >= 1 else 0.0 if degree <= -1 else 1.0

    return kernel
