"""Follows the CPU buffers that operators return, from their allocation until the last array over them is gone."""

from __future__ import annotations

import weakref
from typing import Any

import numpy as np

from ..._base import kinds
from ..._base.events import Recorder, Span, Watcher
from ..._core.tensor import Tensor


def _describe(nbytes: int, total: int) -> kinds.Alloc:
    return {"bytes": nbytes, "total": total, "device": "cpu"}


def _buffer(array: Any) -> int:
    return id(array if getattr(array, "base", None) is None else array.base)


class Allocations(Watcher):
    """Its totals count from the start of the recording."""

    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._total = 0
        self._buffers: dict[int, list[int]] = {}  # The bytes in each, and how many arrays over it are alive.
        self._arrays: dict[int, weakref.KeyedRef] = {}

    def operator(self, span: Span, op: Any, args: tuple[Any, ...], result: Any) -> None:
        for tensor in result if type(result) in (tuple, list) else (result,):
            if not isinstance(tensor, Tensor):
                continue
            array = tensor._data
            if type(array) is not np.ndarray or id(array) in self._arrays:
                continue
            key = id(array if array.base is None else array.base)
            buffer = self._buffers.get(key)
            if buffer is None:
                if tensor._storage is not None or tensor._view is not None:  # An alias of something older.
                    continue
                if any(isinstance(arg, Tensor) and _buffer(arg._data) == key for arg in args):
                    continue
                buffer = self._buffers[key] = [array.nbytes, 0]
                self._total += array.nbytes
                self._recorder.instant(kinds.ALLOC, "alloc", (_describe, array.nbytes, self._total), span.site)
            buffer[1] += 1
            self._arrays[id(array)] = weakref.KeyedRef(array, self._gone, (id(array), key))

    def _gone(self, reference: weakref.KeyedRef) -> None:
        array, key = reference.key
        del self._arrays[array]
        buffer = self._buffers[key]
        buffer[1] -= 1
        if not buffer[1]:
            del self._buffers[key]
            self._total -= buffer[0]
            self._recorder.instant(kinds.ALLOC, "free", (_describe, buffer[0], self._total))

    def close(self) -> None:
        self._arrays.clear()
