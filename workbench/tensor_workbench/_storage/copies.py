"""Copying and pickling tensors."""

from __future__ import annotations

import copy
from typing import Any

import numpy as np

from .. import _ops as ops
from .. import _primitives as P
from .._base import dtypes
from .._base.errors import ArgumentError, AutogradError
from .._core import device as devices
from .._core.tensor import Tensor
from .._dispatch.keys import META, PYTHON, WRAPPERS
from .._ops.registry import plain_method
from .memory import holding, locate, over, span
from .shared import Contents

_PICKLE_VERSION = 1


def is_own_state(name: str) -> bool:
    """Whether an attribute of a tensor is the library's, and so stays behind when the tensor is copied."""
    return name.startswith("_") and name in vars(Tensor)


def attributes(x: Tensor) -> dict[str, Any]:
    return {name: value for name, value in vars(x).items() if not is_own_state(name)}


def rebuild_tensor(
    version: int, cls: type[Tensor], data: Any, dtype: str, requires_grad: bool, extra: Any, device: str = "cpu"
) -> Tensor:
    """Pickles name this function, so its name and parameters are part of their format."""
    if version > _PICKLE_VERSION:
        raise ArgumentError(f"this tensor was pickled in format {version}; upgrade tensor-workbench to read it")
    if isinstance(data, Contents):  # `copy.copy` passes on what it was given, and so shares the memory.
        values = data.tensor
    elif isinstance(data, tuple):
        values = P.full(0, getattr(dtypes, dtype), data, devices.resolve("meta"))
    else:
        values = ops.from_numpy(np.require(data, requirements=("A", "W"))).to(device)
    made = Tensor._make_subclass(cls, values, requires_grad)
    vars(made).update(extra)
    return made


@plain_method
def __reduce_ex__(self: Tensor, protocol: Any) -> tuple[Any, ...]:
    data = self._data.shape if self.is_meta else Contents(self)
    parts = (_PICKLE_VERSION, type(self), data, self.dtype._name, self.requires_grad, attributes(self))
    return rebuild_tensor, (*parts, "cuda") if self.is_cuda else parts


def _copied(x: Tensor, memo: dict[Any, Any]) -> Tensor:
    """A copy at the same place in a copy of the storage, which all the tensors that shared it will share."""
    if x._keys & (META | PYTHON | WRAPPERS) or not x.numel():
        return x.detach().clone()
    whole, start = locate(x)
    end, key = start + span(x.shape, x.stride()) * x.itemsize, (Tensor, whole.data_ptr(), len(whole))
    if key not in memo:
        if whole.is_cuda or end - start == len(whole):
            memo[key] = whole.clone(), whole, True  # The original is kept, so that its address stays taken.
        else:  # Pages of zeros cost nothing until they are written, so a small view of a large tensor stays cheap.
            memo[key] = holding(np.zeros(len(whole), np.uint8)), whole, False
    twin, _, complete = memo[key]
    if not complete:
        twin[start:end] = whole[start:end]
    return over(twin, x.dtype, start, x.shape, x.stride())


@plain_method
def __deepcopy__(self: Tensor, memo: dict[Any, Any]) -> Tensor:
    if not self.is_leaf:
        raise AutogradError("only leaf tensors can be deep-copied; use .detach().clone() for one with a history")
    made = memo[id(self)] = Tensor._make_subclass(type(self), _copied(self, memo), self.requires_grad)
    made._grad = None if self._grad is None else _copied(self._grad, memo)
    vars(made).update(copy.deepcopy(attributes(self), memo))
    return made
