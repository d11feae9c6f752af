"""What makes it wrong to put an operator off: memory that is shared, and errors that someone is waiting to catch."""

from __future__ import annotations

import dis
import functools
import sys
from collections.abc import Iterable, Sequence
from types import CodeType, FrameType
from typing import Any

import numpy as np

from tensor_workbench_kernels.layout import reach
from tensor_workbench_kernels.memory import address, have_own_memory, owner

from ..._base.location import is_library
from ..._core.tensor import Tensor
from ..._dispatch import keys as K

_FOREIGN = 0


def _owner(array: Any) -> int:
    """Arrays with different owners never overlap, unless one is `_FOREIGN`."""
    return _FOREIGN if (found := owner(array)) is None else id(found)


class Memories:
    """A set of arrays, some of which were written to, that answers questions of overlap."""

    def __init__(self) -> None:
        self._arrays: dict[int, list[np.ndarray]] = {}
        self._written: set[int] = set()

    def add(self, array: np.ndarray) -> None:
        known = self._arrays.setdefault(_owner(array), [])
        if not known or known[-1] is not array:
            known.append(array)

    def _near(self, array: np.ndarray) -> list[np.ndarray]:
        own = _owner(array)
        if own == _FOREIGN:
            return [other for others in self._arrays.values() for other in others]
        return [*self._arrays.get(own, ()), *self._arrays.get(_FOREIGN, ())]

    def overlaps(self, array: np.ndarray) -> bool:
        return bool(self._arrays) and any(np.may_share_memory(array, other) for other in self._near(array))

    def may_read(self, array: np.ndarray) -> bool:
        """Add the array, unless it overlaps one that was written to."""
        if self._written and any(id(x) in self._written and np.may_share_memory(array, x) for x in self._near(array)):
            return False
        self.add(array)
        return True

    def may_write(self, array: np.ndarray) -> bool:
        """Note a write to the array, unless it overlaps another."""
        if id(array) not in self._written:
            if any(other is not array and np.may_share_memory(array, other) for other in self._near(array)):
                return False
            self._written.add(id(array))
        return True


def overlap(tensors: Sequence[Tensor], written: Iterable[int]) -> tuple[int, int] | None:
    """The indices of a written tensor and of another whose memory it may share."""
    if have_own_memory([tensor._data for tensor in tensors]):
        return None
    targets, stretches = set(written), sorted((*_stretch(tensor), i) for i, tensor in enumerate(tensors))
    open_ones: list[tuple[int, int, int, int]] = []
    for stretch in stretches:
        space, start, _, i = stretch
        open_ones = [other for other in open_ones if other[0] == space and other[2] > start]
        for *_, j in open_ones:
            if i in targets or j in targets:
                return (j, i) if j in targets else (i, j)
        open_ones.append(stretch)
    return None


def _stretch(tensor: Tensor) -> tuple[int, int, int]:
    """Which space of addresses a tensor lies in, and where it starts and ends there."""
    data = tensor._data
    if type(data) is np.ndarray:
        space, start = 0, address(data)
    elif tensor._keys & (K.CUDA | K.RECORD | K.WRAPPERS) == K.CUDA:
        space, start = 1, data.address
    else:
        return id(tensor._storage or tensor), 0, 1
    low, high = reach(data.shape, data.strides, data.dtype.itemsize)
    return space, start + low, start + high


@functools.lru_cache(maxsize=1024)
def _has_handler(code: CodeType) -> bool:
    names = [instruction.opname for instruction in dis.get_instructions(code)]
    return names.count("PUSH_EXC_INFO") > names.count("WITH_EXCEPT_START") or "suppress" in code.co_names


def catches_errors() -> bool:
    """Whether a function of the user's that is running inside the compiled call has a `try` block."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and frame.f_code is not run_recorded.__code__:
        if not is_library[frame.f_code.co_filename] and _has_handler(frame.f_code):
            return True
        frame = frame.f_back
    return False


def checks_can_wait() -> bool:
    """Whether a compiled call of any tier is running, with no `try` block of the user's open inside it."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and frame.f_globals.get("__name__") != "tensor_workbench._compiler.compiled":
        if not is_library[frame.f_code.co_filename] and _has_handler(frame.f_code):
            return False
        frame = frame.f_back
    return frame is not None


def run_recorded(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Its frame marks where the compiled call begins."""
    return function(*args, **kwargs)
