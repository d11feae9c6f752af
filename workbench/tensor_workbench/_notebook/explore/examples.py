"""Example tensors as inputs: which of their axes move together, and the examples at other sizes."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import Any

Axis = tuple[int, int]  # An argument's position, and an axis of it.

_MOST_TRIED = 6


def resized(wb: Any, example: Any, shape: list[int]) -> Any:
    """The example cut short or repeated, so that labels stay labels and probabilities stay probabilities."""
    made = example.detach()
    for axis, (old, new) in enumerate(zip(example.shape, shape, strict=True)):
        if old != new:
            made = made.index_select(axis, wb.arange(new, device=made.device) % old)
    return made.clone()


def tied_axes(shapes: dict[int, Any], works: Callable[[dict[Axis, int]], bool]) -> list[list[Axis]]:
    """The axes of each slider. Sizes may be equal by chance, so `works` tries which of them can change alone.

    An axis that cannot change, such as the features of a batch that has as many rows, is left out.
    """
    by_size: dict[int, list[Axis]] = {}
    for position, shape in shapes.items():
        for axis, size in enumerate(shape):
            if size:
                by_size.setdefault(size, []).append((position, axis))
    groups = []
    for size, axes in by_size.items():
        found: list[list[Axis]] = []
        for number in range(1, len(axes) + 1) if 1 < len(axes) <= _MOST_TRIED else ():
            for chosen in itertools.combinations(axes, number):
                if not any(set(chosen) & set(group) for group in found) and works(dict.fromkeys(chosen, 2 * size)):
                    found.append(list(chosen))
        groups += found or [axes]
    return sorted(groups)
