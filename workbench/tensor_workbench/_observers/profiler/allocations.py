"""Follows the CPU buffers that operators return, from their allocation until the last array over them is gone."""

from __future__ import annotations

import weakref
from typing import Any

from numpy import ndarray

from ..._base import kinds
from ..._base.events import Recorder, Span, Watcher
from ..._core.tensor import Tensor


def _describe(nbytes: int, total: int) -> kinds.Alloc:
    return {"bytes": nbytes, "total": total, "device": "cpu"}


class _Reference(weakref.ref[Any]):
    __slots__ = ("array", "buffer")
    array: int
    buffer: int


class Allocations(Watcher):
    """Its totals count from the start of the recording."""

    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._total = 0
        self._buffers: dict[int, list[int]] = {}  # The bytes in each, and how many arrays over it are alive.
        self._arrays: dict[int, _Reference] = {}
        self._on_gone = self._gone

    def operator(self, span: Span, op: Any, args: tuple[Any, ...], result: Any) -> None:
        known, is_plan = self._arrays, span.kind == "kernel"
        for tensor in result if type(result) is tuple or type(result) is list else (result,):
            if not isinstance(tensor, Tensor) or id(tensor._data) in known:
                continue
            # A tensor that shares its count of writes is an alias of something older, unless a plan has saved it.
            self._follow(tensor._data, span, args, is_plan or (tensor._storage is None and tensor._view is None))
            if is_plan and tensor._edge and tensor._edge[0].graph:
                for saved in tensor._edge[0].saved[1]:
                    if id(saved) not in known:
                        self._follow(saved, span, args, True)

    def _follow(self, array: Any, span: Span, args: Any, may_be_new: bool) -> None:
        if type(array) is not ndarray:
            return
        base = array if array.base is None else array.base
        buffer = self._buffers.get(id(base))
        if buffer is None:
            if not may_be_new:
                return
            for arg in args:
                if isinstance(arg, Tensor) and (arg._data is base or getattr(arg._data, "base", None) is base):
                    return
            buffer = self._buffers[id(base)] = [array.nbytes, 0]
            self._total += buffer[0]
            self._recorder.past(kinds.ALLOC, "alloc", (_describe, buffer[0], self._total), span.site)
        buffer[1] += 1
        reference = self._arrays[id(array)] = _Reference(array, self._on_gone)
        reference.array, reference.buffer = id(array), id(base)

    def _gone(self, reference: _Reference) -> None:
        del self._arrays[reference.array]
        buffer = self._buffers[reference.buffer]
        buffer[1] -= 1
        if not buffer[1]:
            del self._buffers[reference.buffer]
            self._total -= buffer[0]
            self._recorder.past(kinds.ALLOC, "free", (_describe, buffer[0], self._total))

    def close(self) -> None:
        self._arrays.clear()
