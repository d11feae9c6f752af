"""Follows the CPU buffers that operators return, from their allocation until the last array over them is gone."""

from __future__ import annotations

import weakref
from typing import Any

from numpy import ndarray

from tensor_workbench_kernels.memory import POOLED_FROM, owner

from ..._base import kinds
from ..._base.events import Recorder, Span, Watcher
from ..._core.tensor import Tensor


def _describe(amounts: complex) -> kinds.Alloc:
    return {"bytes": int(amounts.real), "total": int(amounts.imag), "device": "cpu"}


class _Reference(weakref.ref[Any]):
    __slots__ = ("bytes", "key", "pooled")
    bytes: int
    key: int
    pooled: int | None  # The id of the buffer, if this is only an array over it.


class Allocations(Watcher):
    """Its totals count from the start of the recording. A size and a total travel as one complex number."""

    def __init__(self, recorder: Recorder) -> None:
        self._note, self._total = recorder.note, 0
        self._known: dict[int, _Reference] = {}
        # The pool keeps a large buffer after its last use, so the arrays over it stand for it: its bytes, and how many.
        self._pooled: dict[int, list[int]] = {}
        self._on_gone = self._gone

    def operator(self, span: Span, op: Any, args: tuple[Any, ...], result: Any) -> None:
        for tensor in result if type(result) is tuple or type(result) is list else (result,):
            # A tensor that shares its count of writes is an alias of something older.
            if isinstance(tensor, Tensor):
                self._follow([tensor._data], span, args, tensor._storage is None and tensor._view is None)

    def plan(self, span: Span, op: Any, signature: Any, args: tuple[Any, ...], result: Any) -> None:
        if type(result) is Tensor:
            arrays, edge = [result._data], result._edge
        else:
            tensors = [x for x in result if type(x) is Tensor] if isinstance(result, (tuple, list)) else []
            arrays, edge = [x._data for x in tensors], tensors[0]._edge if tensors else None
        if edge and edge[0].span is span and edge[0].graph:
            arrays += edge[0].saved[1]
        self._follow(arrays, span, args, True)

    def _follow(self, arrays: list[Any], span: Span, args: Any, may_be_new: bool) -> None:
        known = self._known
        for array in arrays:
            if type(array) is not ndarray or id(array) in known or id(buffer := array.base) in known:
                continue
            if (buffer := array if buffer is None else owner(buffer)) is None:
                continue
            key, nbytes = id(buffer), array.nbytes
            pooled = self._pooled.get(key)
            if pooled is None:
                if not may_be_new or key in known:
                    continue
                for arg in args:
                    if isinstance(arg, Tensor) and (arg._data is buffer or getattr(arg._data, "base", None) is buffer):
                        break
                else:
                    self._total += nbytes
                    self._note(kinds.ALLOC, "alloc", _describe, complex(nbytes, self._total), 0, span)
                    if buffer is array or buffer.nbytes < POOLED_FROM:
                        reference = known[key] = _Reference(buffer, self._on_gone)
                        reference.key, reference.bytes, reference.pooled = key, nbytes, None
                    else:
                        pooled = self._pooled[key] = [nbytes, 0]
            if pooled is not None:
                pooled[1] += 1
                reference = known[id(array)] = _Reference(array, self._on_gone)
                reference.key, reference.bytes, reference.pooled = id(array), pooled[0], key

    def _gone(self, reference: _Reference) -> None:
        del self._known[reference.key]
        if reference.pooled is not None:
            pooled = self._pooled[reference.pooled]
            pooled[1] -= 1
            if pooled[1]:
                return
            del self._pooled[reference.pooled]
        self._total -= reference.bytes
        self._note(kinds.ALLOC, "free", _describe, complex(reference.bytes, self._total), 0, None)

    def close(self) -> None:
        self._known.clear()
