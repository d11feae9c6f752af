"""Our own engine, as the model's observer sees it."""

from __future__ import annotations

import math
import weakref
from collections.abc import Callable, Iterable
from typing import Any, cast

import numpy as np

from tensor_workbench_kernels import memory

from ..._autograd import engine
from ..._autograd.modes import is_grad_enabled
from ..._base import dtypes
from ..._base.errors import AutogradError
from ..._base.hooks import add_hook
from ..._compiler.routine.graph import gradient_readers
from ..._core import node as nodes
from ..._core.saved import Saved
from ..._core.tensor import Tensor, fresh, make
from ..._dispatch import local
from ..._dispatch.keys import CPU, CUDA, FOLLOW, META, RECORD, TRANSFORM, WRAPPERS
from ..._primitives.memory import read
from ...cuda import synchronize
from .library import Removable

_NO_MEMORY = WRAPPERS | RECORD | FOLLOW


def _tensors_in(held: Any) -> list[Tensor]:
    found, queue = [], [held]
    for item in queue:
        if type(item) is Saved:
            item = item.tensor if isinstance(item.tensor, Tensor) else item.tensor.value
        if isinstance(item, (tuple, list)):
            queue += item if item and type(item[0]) is not int else ()
        elif isinstance(item, Tensor):
            found.append(item)
    return found


class _Allocation:
    """Lives as long as any array over one buffer that has been seen. A `Storage` may outlive them all."""

    __slots__ = ("__weakref__", "bytes")

    def __init__(self, array: Any) -> None:
        self.bytes: int = array.size * array.dtype.itemsize
        if self.bytes and 0 in array.strides:
            self.bytes //= math.prod(size for size, step in zip(array.shape, array.strides, strict=True) if not step)


class _Claim(weakref.ref[Any]):
    __slots__ = ("allocation", "key")
    allocation: _Allocation
    key: int


class _Readers(dict[int, list[Callable[[Any], None]]]):
    """Who wants the gradient of each output of a compiled call's node."""

    def __call__(self, gradients: list[Any]) -> None:
        for output, hooks in reversed(self.items()):
            for hook in hooks:
                hook(gradients[output])

    def remove(self) -> None:
        self.clear()


class Engine:
    name = "workbench"
    Tensor: type[Any] = Tensor
    is_grad_enabled = staticmethod(is_grad_enabled)

    def __init__(self) -> None:
        self._claims: dict[int, _Claim] = {}  # By the id of an array.
        self._of_buffer = weakref.WeakValueDictionary[int, _Allocation]()

    def storage(self, tensor: Any) -> tuple[Any, int] | None:
        if tensor._keys & _NO_MEMORY:
            return None
        if (claim := self._claims.get(id(tensor._data))) is None:
            claim = self._claim(tensor._data, tensor._view and tensor._view[0])
        return claim.allocation, claim.allocation.bytes

    def viewed(self, parent: Any, view: Any) -> None:
        """A view's primitive returns before the view is linked to its parent."""
        if not view._keys & _NO_MEMORY and id(view._data) not in self._claims:
            self._claim(view._data, parent)

    def _claim(self, array: Any, parent: Any) -> _Claim:
        """A plan's arrays have no parents, so those on the host go by their buffer."""
        buffer = memory.owner(array) if type(array) is np.ndarray else None
        if buffer is None:
            found = parent is not None and self.storage(parent)
            allocation = found[0] if found else _Allocation(array)
        elif (allocation := self._of_buffer.get(id(buffer))) is None:
            used = buffer if buffer is array else memory.in_use(buffer)
            allocation = self._of_buffer[id(buffer)] = _Allocation(buffer if used is None else used)
        claim = self._claims[id(array)] = _Claim(array, self._release)
        claim.key, claim.allocation = id(array), allocation
        return claim

    def _release(self, claim: _Claim) -> None:
        del self._claims[claim.key]

    def shape(self, tensor: Any) -> list[int]:
        return list(tensor._data.shape)

    def array(self, tensor: Any) -> np.ndarray | None:
        while tensor._keys & WRAPPERS == TRANSFORM:
            tensor = fresh(tensor)._wrapped[1]
        if tensor._keys & (_NO_MEMORY | META):
            return None
        array = read(tensor.detach()) if tensor._keys & CUDA else tensor._data
        return array if isinstance(array, np.ndarray) else None

    def tracked(self, tensor: Any) -> Any:
        while tensor._keys & WRAPPERS == TRANSFORM and tensor._edge is None:
            tensor = tensor._wrapped[1]
        return tensor if tensor.requires_grad else None

    def node(self, tensor: Any) -> Any:
        return tensor._edge and tensor._edge[0]

    def number(self, node: Any) -> int:
        return int(node.number)

    def next_number(self) -> int:
        return next(nodes._numbers)

    def sources(self, node: Any) -> Iterable[Any]:
        return [edge[0] for edge in node.edges if edge and isinstance(edge[0], nodes.Node)]

    def leaves(self, node: Any) -> Iterable[Any]:
        return [edge[0] for edge in node.edges if edge and not isinstance(edge[0], nodes.Node)]

    def saved(self, node: Any) -> Iterable[Any]:
        if node.graph is None or node.saved is None:
            return _tensors_in(node.saved)
        arrays = [array for array in node.saved[1] if type(array) is np.ndarray]
        return [make(array, dtypes.BY_NUMPY[array.dtype], CPU) for array in arrays]

    def is_users(self, node: Any) -> bool:
        return hasattr(node.saved, "ctx")

    def on_gradient(self, tensor: Any, hook: Callable[[Any], None]) -> Removable:
        node, output = tensor._edge or (None, 0)
        if node is not None and node.graph is not None and node.graph.is_compiled:
            readers: Any = gradient_readers.setdefault(node, _Readers())
            readers.setdefault(output, []).append(hook)
            return cast(_Readers, readers)
        if node is not None and node.graph is not None and len(node.specs) == 1:  # All its gradient comes from outside.
            node.hooks = node.hooks or {}
            return add_hook(node.hooks.setdefault(0, {}), hook)
        handle: Removable = tensor.register_hook(hook)
        return handle

    def after_backward(self, callback: Callable[[], None]) -> bool:
        try:
            engine.after_backward(callback)
        except AutogradError:  # The pass is a transform's.
            return False
        return True

    def is_transforming(self) -> bool:
        return bool(local.get().levels)

    def wait(self) -> None:
        synchronize()
