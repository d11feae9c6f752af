"""Kernels that are several launches, on views of their arguments and on temporary arrays."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..backend import Launch
from ..layout import Ints, Layout, reach
from ..memory import allocator
from . import chain

FLAG = Layout.dense((1,), np.dtype(np.int64))  # By which a kernel tells its caller that it gave up.


class Span(NamedTuple):
    """A `range`, whose numbers may be unknown sizes."""

    start: int
    length: int
    step: int = 1


class Part(Layout):
    """A view of a kernel's array number `slot`. The launcher takes the view, so it costs no Python."""

    slot: int
    offset: int
    whole: Layout

    @classmethod
    def all_of(cls, whole: Layout, slot: int) -> Part:
        part = cls(*whole)
        part.slot, (part.offset, part.whole) = slot, (whole.offset, whole.whole) if type(whole) is Part else (0, whole)
        return part

    def view(self, shape: Sequence[int], strides: Sequence[int], offset: int = 0, dtype: Any = None) -> Part:
        part = Part(tuple(shape), tuple(strides), dtype or self.dtype)
        part.slot, part.offset, part.whole = self.slot, self.offset + offset, self.whole
        (start, end), (low, high) = (reach(x.shape, x.strides, x.dtype.itemsize) for x in (part, self.whole))
        if end and not low <= part.offset + start <= part.offset + end <= high:
            raise ValueError(f"a view of shape {shape} and strides {strides} leaves its array")
        return part

    def arranged(self, *axes: int | tuple[int, int] | None) -> Part:
        """Each new axis is an old one, None for one of size 1, or an old one with the number of pieces to cut it in."""
        pairs: list[tuple[int, int]] = []
        for axis in axes:
            if type(axis) is tuple:
                size, stride = self.shape[axis[0]] // axis[1], self.strides[axis[0]]
                pairs += [(axis[1], size * stride), (size, stride)]
            else:
                pairs.append((1, 0) if axis is None else (self.shape[axis], self.strides[axis]))  # type: ignore[index]
        return self.view([size for size, _ in pairs], [stride for _, stride in pairs])

    def sliced(self, *last: Span | range) -> Part:
        """Of the last axes."""
        lead = self.ndim - len(last)
        lengths = [len(r) if isinstance(r, range) else r.length for r in last]
        own = list(zip(last, self.strides[lead:], strict=True))
        strides = (*self.strides[:lead], *(places.step * stride for places, stride in own))
        return self.view((*self.shape[:lead], *lengths), strides, sum(r.start * stride for r, stride in own))

    def real_parts(self) -> list[Part]:
        """The real and the imaginary, or a real array itself."""
        half = self.dtype.itemsize // 2
        return (
            [self.view(*self[:2], at, np.dtype(f"f{half}")) for at in (0, half)] if self.dtype.kind == "c" else [self]
        )

    def broadcast(self, shape: Ints) -> Part:
        return self.view(shape, self.spread(shape))


class Steps:
    def __init__(self, *given: Layout) -> None:
        self.parts = [Part.all_of(x, slot) for slot, x in enumerate(given)]
        self.given = list(self.parts)
        self.source: Any = ""
        self._calls: list[tuple[Callable[..., None], list[int]]] = []

    def temporary(self, layout: Layout) -> Part:
        self.parts.append(Part.all_of(Layout(*layout), len(self.parts)))
        return self.parts[-1]

    def add(self, into: Callable[..., None], *parts: Part) -> None:
        """`into` is native: from `native.bind`, or the function of other steps."""
        self._calls.append((into, [x.slot for x in parts]))

    def function(self) -> Callable[..., None]:
        """Of the given arrays."""
        if len(self._calls) == 1 and self._calls[0][1] == [*range(len(self.parts))] and self.parts == self.given:
            return self._calls[0][0]
        if not self._calls:
            return lambda *given: None
        calls = [(into, [(slot, 0) for slot in slots]) for into, slots in self._calls]
        return chain.bind(calls, self.given, self.parts[len(self.given) :])

    def launch(self, results: int = 1, into: Callable[..., None] | None = None) -> Launch:
        """The last of the given arrays are the results."""
        return Launch.filling(into or self.function(), [*map(allocator, self.given[-results:])], "numba", self.source)
