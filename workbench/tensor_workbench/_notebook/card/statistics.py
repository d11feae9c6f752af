"""Counts, extremes and moments over all of a tensor's elements, and a histogram of up to a million of them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

_SAMPLE = 1 << 20
_BINS = 48


class Found(NamedTuple):
    """An extreme value or a count, and the index of an element that it speaks of."""

    value: Any
    at: list[int]


class Statistics:
    """Extremes and moments are those of the finite elements. Each element read stands for `repeats` equal ones."""

    def __init__(self, total: int, repeats: int) -> None:
        self.repeats, self.share = repeats, min(_SAMPLE * repeats / total, 1)
        self.found: dict[str, Found] = {}
        self._moments: list[tuple[int, float, float]] = []  # Each piece's size, mean and deviation.
        self._sample: list[np.ndarray] = []
        self._random = np.random.default_rng(0)

    def add(self, corner: Sequence[int], piece: np.ndarray) -> None:
        def index(chosen: np.ndarray) -> list[int]:
            return [int(a + i) for a, i in zip(corner, np.unravel_index(chosen.argmax(), piece.shape), strict=True)]

        finite = piece.reshape(-1)
        low, high = finite.min(), finite.max()
        if not (np.isfinite(low) and np.isfinite(high)):
            for name, bad in (("NaN", np.isnan(finite)), ("inf", np.isinf(finite))):
                if number := int(np.count_nonzero(bad)) * self.repeats:
                    before = self.found.get(name) or Found(0, index(bad))
                    self.found[name] = Found(before.value + number, before.at)
            finite = finite[np.isfinite(finite)]
            if not finite.size:
                return
            low, high = finite.min(), finite.max()
        if "min" not in self.found or low < self.found["min"].value:
            self.found["min"] = Found(low.item(), index(piece == low))
        if "max" not in self.found or high > self.found["max"].value:
            self.found["max"] = Found(high.item(), index(piece == high))
        # Scaled, so that the squares of huge values do not overflow.
        scale = max(abs(float(low)), abs(float(high))) or 1.0
        unit = np.divide(finite, scale, dtype=np.float64)
        mean = float(unit.mean())
        unit -= mean
        self._moments.append((finite.size, mean * scale, math.sqrt(np.einsum("i,i", unit, unit) / finite.size) * scale))
        if self.share < 1:  # At random, since any stride may fall in step with the data.
            finite = finite[self._random.integers(finite.size, size=math.ceil(finite.size * self.share))]
        self._sample.append(finite)

    def moments(self) -> dict[str, float]:
        if not self._moments:
            return {}
        sizes, means, deviations = np.array(self._moments).T
        number, weights = sizes.sum() * self.repeats, sizes / sizes.sum()
        scale = float(max(np.abs(means).max(), deviations.max())) or 1.0
        mean = float((weights * (means / scale)).sum())
        variance = float((weights * ((deviations / scale) ** 2 + (means / scale - mean) ** 2)).sum())
        spread = {"std": math.sqrt(variance * number / (number - 1)) * scale} if number > 1 else {}
        return {"mean": mean * scale} | spread

    def histogram(self) -> dict[str, Any] | None:
        """Bins of equal width from the least value to the greatest. Few integers get a bin each."""
        if not self._sample:
            return None
        low, high = self.found["min"].value, self.found["max"].value
        whole = isinstance(low, int) and high - low < _BINS
        bins, counts = high - low + 1 if whole else _BINS, 0
        for part in self._sample:
            fraction = (part.astype(np.float64) / 2 - low / 2) / (
                (high / 2 - low / 2) or 1.0
            )  # Halves cannot overflow.
            chosen = part - part.dtype.type(low) if whole else np.clip(fraction * bins, 0, bins - 1)
            counts += np.bincount(chosen.astype(np.intp), minlength=bins)  # type: ignore[assignment]
        estimates = [round(int(n) * self.repeats / self.share) for n in np.asarray(counts)]
        for end in (0, -1) if low != high else ():  # A sample may have missed the extremes.
            estimates[end] = max(estimates[end], 1)
        return {
            "low": float(low),
            "high": float(high),
            "whole": whole,
            "counts": estimates,
            "estimated": self.share < 1,
        }
