"""Dividing tensors among the storages of a file. Memory that several of them share is stored once."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from tensor_workbench_kernels.layout import dense_strides

from .._core.layout import Ints
from .._core.tensor import Tensor
from .._storage.memory import locate, span

_COMPARED = 16  # Up to this many interleaved views are tested for whether they really share an element.


def bytes_of(tensor: Tensor) -> memoryview:
    return np.ascontiguousarray(tensor.detach().cpu().numpy()).reshape(-1).view(np.uint8).data


@dataclass(eq=False)
class View:
    """One way of looking at memory, however many tensors do. `offset` and `strides` are those in the file."""

    tensor: Tensor
    low: int
    high: int
    strides: Ints
    offset: int = 0

    @staticmethod
    def of(tensor: Tensor) -> View:
        low = tensor.data_ptr()
        return View(tensor, low, low + span(tensor.shape, tensor.stride()) * tensor.itemsize, tensor.stride())


class Pack:
    """The contents of one storage: views in the order of their addresses, each overlapping those before it."""

    def __init__(self, views: list[View]) -> None:
        self.views, first = views, views[0]
        self.dtype = first.tensor.dtype if all(view.tensor.dtype is first.tensor.dtype for view in views) else None
        self.low, self.device = _origin(views), first.tensor.device
        self.size = max(view.high for view in views) - self.low
        for view in views:
            view.offset = (view.low - self.low) // view.tensor.itemsize
        # A lone view with gaps is stored without them.
        distinct = first.tensor
        if 0 in first.strides:
            distinct = distinct[tuple(slice(None if step else 1) for step in first.strides)]
        self.compacted = distinct if len(views) == 1 and distinct.nbytes < self.size else None
        if self.compacted is not None:
            dense = dense_strides(tuple(distinct.shape), 1)
            first.strides = tuple(new if old else 0 for old, new in zip(first.strides, dense, strict=True))
            self.size = distinct.nbytes

    def pieces(self) -> Iterator[memoryview | bytes]:
        if self.compacted is not None or (len(self.views) == 1 and self.views[0].tensor.is_contiguous()):
            yield bytes_of(self.views[0].tensor if self.compacted is None else self.compacted)
            return
        done = self.views[0].low
        yield bytes(done - self.low)
        for view in self.views:
            if view.high > done:
                whole, start = locate(view.tensor)
                yield bytes(max(view.low - done, 0))
                yield bytes_of(whole[start + max(done - view.low, 0) : start + view.high - view.low])
                done = view.high


def _origin(views: list[View]) -> int:
    """An address at or before the first view, from which the widest elements lie a whole number of steps."""
    widest = max(views, key=lambda view: view.tensor.itemsize)
    return views[0].low - (views[0].low - widest.low) % widest.tensor.itemsize


def _only_interleave(views: list[View]) -> bool:
    """Whether no element is shared, as with two columns of a matrix."""
    if len(views) > _COMPARED or not views[0].tensor.is_cpu:
        return False
    try:
        pairs = itertools.combinations([view.tensor.numpy() for view in views], 2)
        return not any(np.shares_memory(a, b, max_work=10_000) for a, b in pairs)  # type: ignore[arg-type]
    except np.exceptions.TooHardError:
        return False


def _overlapping(views: list[View]) -> Iterator[list[View]]:
    group: list[View] = []
    end = 0
    for view in sorted(views, key=lambda view: (view.tensor.is_cuda, view.low)):
        if group and (view.low >= end or view.tensor.device != group[0].tensor.device):
            yield group
            group = []
        end = max(end, view.high) if group else view.high
        group.append(view)
    if group:
        yield group


def pack(tensors: list[Tensor]) -> tuple[list[Pack], list[tuple[int, View]]]:
    """The storages, in the order of their first tensors, and for each tensor its storage's number and its view."""
    distinct: dict[object, View] = {}
    views = []
    for view in map(View.of, tensors):
        x = view.tensor
        views.append(distinct.setdefault((x.device, view.low, x.dtype, x.shape, view.strides), view))
    groups = [[view] for view in distinct.values() if view.low == view.high]
    for group in _overlapping([view for view in distinct.values() if view.low < view.high]):
        origin = _origin(group)
        # The format counts offsets in elements, which a complex view at an odd place cannot.
        if any((view.low - origin) % view.tensor.itemsize for view in group) or _only_interleave(group):
            groups += [[view] for view in group]
        else:
            groups.append(group)
    packs = {view: made for made in map(Pack, groups) for view in made.views}
    numbers = {made: number for number, made in enumerate(dict.fromkeys(packs[view] for view in views))}
    return list(numbers), [(numbers[packs[view]], view) for view in views]
