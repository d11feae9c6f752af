"""One pass over a tensor gives its statistics, and random projections from which distances can be measured."""

from __future__ import annotations

import base64
import functools
import hashlib
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ..._traces.model.facts import Sketch, Stats

_LANES, _KEPT_LANES, _SHIFTS = 256, 32, 1024
_BINS, _SAMPLE = 24, 2048
# From a hash, so that traces of any machine and any version of NumPy can be compared.
_SIGNS = np.where(np.frombuffer(hashlib.shake_128(b"signs").digest(_LANES + _SHIFTS), np.uint8) & 1, 1.0, -1.0)
# Masks are made of the lowest number of their dtype.
_MASKED = {"float16": -65504.0, "bfloat16": -3.38e38, "float32": -3.4e38, "float64": -1.79e308}


def _scan(x: Any, signs: Any, lanes: Any, digits: Any) -> tuple[float, float, float, float, int, float, float]:
    total = squares = 0.0
    zeros = 0
    lows, highs = np.full(_LANES, x[0]), np.full(_LANES, x[0])
    for start in range(0, x.size, _LANES):
        tile = x[start : start + _LANES]
        # Each tile takes its signs from another place, or differences that repeat would cancel.
        mixed = start // _LANES * 2654435761 % 4294967291
        shifted = signs[mixed * (mixed >> 16) // 8191 % _SHIFTS :]
        for j in range(tile.size):
            value = np.float64(tile[j])
            total += value
            squares += value * value
            lanes[j] += value * shifted[j]
        for j in range(tile.size):
            zeros += tile[j] == 0
            lows[j] = tile[j] if tile[j] < lows[j] else lows[j]
            highs[j] = tile[j] if tile[j] > highs[j] else highs[j]
    sample = x
    if x.size > _SAMPLE:
        sample = np.empty(_SAMPLE, x.dtype)
        for i in range(_SAMPLE):
            sample[i] = x[int(i * 0.6180339887498949 % 1 * x.size)]
    first, last = np.float64(sample.min()), np.float64(sample.max())
    counts = np.zeros(_BINS)
    for value in sample:
        at = (value - first) / (last - first) * _BINS
        counts[min(int(at), _BINS - 1) if 0 <= at <= _BINS else _BINS // 2] += 1
    for i in range(_BINS):
        digit = min(math.ceil(35 * counts[i] / counts.max()), 35)
        digits[i] = digit + (48 if digit < 10 else 87)
    return total, squares, np.float64(lows.min()), np.float64(highs.max()), zeros, first, last


@functools.cache
def _compiled() -> Callable[..., Any]:
    import numba

    options: dict[str, Any] = {"fastmath": {"reassoc", "contract"}, "error_model": "numpy"}
    try:
        return numba.njit(cache=True, **options)(_scan)  # type: ignore[no-any-return,unused-ignore]
    except RuntimeError:  # There is nowhere to keep it.
        return numba.njit(**options)(_scan)  # type: ignore[no-any-return,unused-ignore]


class Digest(NamedTuple):
    stats: Stats
    lanes: np.ndarray
    shape: list[int]
    dtype: str
    bad: str  # "NaN", "an infinity" or nothing.

    def sketch(self) -> Sketch:
        stats = self.stats
        direction = self.lanes.reshape(-1, _KEPT_LANES).sum(0) / (stats.norm or 1)
        return {
            "shape": self.shape,
            "dtype": self.dtype,
            "mean": stats.mean,
            "rms": stats.rms,
            "largest": stats.largest,
            "bad": stats.bad,
            "direction": base64.b64encode(direction.astype("<f4").tobytes()).decode(),
        }


def digest(array: np.ndarray | None, dtype: str, scale: float = 1.0) -> Digest | None:
    """Of the values divided by `scale`. Masked elements count as -1, and others that are not finite as 0."""
    if array is None or not array.size:
        return None
    shape, bad, what = list(array.shape), 0, ""
    if array.dtype.kind == "c":
        array = np.stack([array.real, array.imag], -1)
    wide = array.dtype.itemsize > (2 if array.dtype.kind in "iu" else 4)
    flat = np.require(array, np.float64 if wide else np.float32, ("C", "A", "W")).reshape(-1)
    lanes, digits = np.zeros(_LANES), np.empty(_BINS, np.uint8)
    total, squares, low, high, zeros, first, last = _compiled()(flat, _SIGNS, lanes, digits)
    if not math.isfinite(squares) or low <= _MASKED.get(dtype, -math.inf):
        nans, masked = np.isnan(flat), flat <= np.array(_MASKED.get(dtype, -math.inf), flat.dtype)
        spoiled = nans | (flat == math.inf)
        bad, lanes[:] = int(spoiled.sum()), 0
        what = "NaN" if nans.any() else "an infinity" if bad else ""
        flat = np.where(spoiled, 0, np.where(masked, -1, flat.astype(np.float64).clip(-1e140, 1e140)))
        total, squares, low, high, zeros, first, last = _compiled()(flat, _SIGNS, lanes, digits)
    size, bins = flat.size, digits.tobytes().decode()
    mean, rms = total / size / scale, math.sqrt(squares / size) / scale
    stats = Stats(size, mean, rms, low / scale, high / scale, zeros - bad, bad, first / scale, last / scale, bins)
    return Digest(stats, lanes if scale == 1 else lanes / scale, shape, dtype, what)


def pooled(a: Stats | None, b: Stats) -> Stats:
    """The statistics of two tensors together, with the first one's histogram."""
    if a is None:
        return b
    size = a.size + b.size
    mean, rms = (a.mean * a.size + b.mean * b.size) / size, math.hypot(a.norm, b.norm) / math.sqrt(size)
    return Stats(size, mean, rms, min(a.low, b.low), max(a.high, b.high), a.zeros + b.zeros, a.bad + b.bad, *a[7:])
