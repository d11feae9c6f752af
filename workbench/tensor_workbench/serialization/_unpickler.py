"""A pickle reader that builds data and nothing else.

A file may call only the builders listed here. It can name a trusted class, but gets a blank instance with attributes
filled in: none of the class's construction hooks run.
"""

from __future__ import annotations

import argparse
import collections
import dataclasses
import pickle
import sys
import types
from collections.abc import Callable
from typing import IO, Any

import numpy as np

from .. import nn
from .._base import dtypes
from .._core.device import device
from .._core.layout import Size
from .._core.tensor import Tensor
from .._ops.tensor_types import TYPE_NAMES
from ..nn._hooks import Hook
from ._arrays import CheckpointError

trusted: list[type] = [argparse.Namespace]


def _parameter(data: Tensor, requires_grad: bool, *hooks_and_state: Any) -> Tensor:
    return nn.Parameter(data, requires_grad)


def _numpy_scalar(dtype: np.dtype, data: bytes) -> Any:
    return np.frombuffer(data, dtype)[0]


_BUILDERS: dict[str, Callable[..., Any]] = {
    "collections.OrderedDict": collections.OrderedDict,
    "collections.Counter": collections.Counter,
    **{f"builtins.{kind.__name__}": kind for kind in (set, frozenset, complex, slice)},
    "builtins.bytes": lambda: b"",
    "_codecs.encode": lambda text, encoding: text.encode("latin1"),
    "numpy.dtype": lambda code, *flags: dtypes.from_numpy(np.dtype(code))._numpy,
    "numpy.core.multiarray.scalar": _numpy_scalar,
    "numpy.core.multiarray._reconstruct": lambda *blank: np.empty(0),
    "torch.Size": Size,
    "torch.device": device,
    "torch._utils._rebuild_parameter": _parameter,
    "torch._utils._rebuild_parameter_with_state": _parameter,
}
_CONSTANTS = {
    **{f"torch.{dtype._name}": dtype for dtype in dtypes.ALL},
    **{f"torch.{name}Storage": dtype for dtype, name in TYPE_NAMES.items()},
    "torch.storage.UntypedStorage": dtypes.uint8,
    "torch.Tensor": None,
    "numpy.ndarray": None,
}


class Unpickler(pickle._Unpickler):
    stack: list[Any]

    def __init__(self, stream: IO[bytes], builders: dict[str, Callable[..., Any]], objects: bool = False) -> None:
        super().__init__(stream, encoding="utf-8")
        self.builders, self.objects = _BUILDERS | builders, objects
        self.builders["torch._tensor._rebuild_from_type_v2"] = lambda build, kind, args, state: self._call(build, args)
        self.classes: list[type] = []
        self.states: list[tuple[Any, dict[str, Any]]] = []

    def load(self) -> Any:
        """Objects stay blank until the end, so that no step can take an attribute from the file for a method."""
        result = super().load()
        for target, state in self.states:
            if isinstance(target, nn.Module):
                nn.Module.__init__(target)
            vars(target).update(state)
        return result

    def find_class(self, module: str, name: str) -> Any:
        path = f"{module}.{name}".replace("__builtin__", "builtins").replace("numpy._core", "numpy.core")
        if path in _CONSTANTS:
            return _CONSTANTS[path]
        if path in self.builders:
            return self.builders[path]
        owner = nn if module.startswith("torch.nn.modules.") else sys.modules.get(module)
        found = vars(owner).get(name) if owner else None
        is_data = isinstance(found, type) and (issubclass(found, nn.Module) or dataclasses.is_dataclass(found))
        if isinstance(found, type) and (found in trusted or (is_data and self.objects)):
            self.classes.append(found)
            return found
        is_activation = name in nn.functional.__all__ and module.startswith(("torch.", "tensor_workbench."))
        if is_activation and self.objects:
            return getattr(nn.functional, name)
        cure = "Pass weights_only=False to restore it as data." if is_data else "Save a state_dict() or plain data."
        if found is Hook:
            cure = "Remove the module's hooks before saving it."
        raise CheckpointError(f"it refers to {path}, and loading never runs code from a file. {cure}")

    def _call(self, builder: Any, args: tuple[Any, ...]) -> Any:
        if not any(builder is known for known in self.builders.values()):
            raise CheckpointError(f"it asks to call {builder!r}, and loading never runs code from a file")
        return builder(*args)

    def _reduce(self) -> None:
        args = self.stack.pop()
        self.stack[-1] = self._call(self.stack[-1], args)

    def _create(self) -> None:
        args, kind = self.stack.pop(), self.stack.pop()
        self.stack.append(object.__new__(kind) if any(kind is c for c in self.classes) else self._call(kind, args))

    def _build(self) -> None:
        state, target = self.stack.pop(), self.stack[-1]
        if type(target) is np.ndarray:
            target.__setstate__(state)
        elif isinstance(target, np.dtype):
            if state[1] == ">":
                raise CheckpointError("it holds big-endian NumPy data, which is not supported")
        elif type(target) in self.classes and type(state) is dict:
            self.states.append((target, state))
        elif type(target) is collections.OrderedDict and type(state) is dict:
            if isinstance(versions := state.get("_metadata"), dict):  # Of the modules in a state dict.
                vars(target)["_metadata"] = versions
        else:
            raise CheckpointError(f"it asks to set the state of a {type(target).__name__}, which is not plain data")

    def _refuse(self) -> None:
        raise CheckpointError("it builds objects in a way that could run code")

    dispatch = types.MappingProxyType(  # type: ignore[assignment]
        pickle._Unpickler.dispatch
        | {pickle.REDUCE[0]: _reduce, pickle.NEWOBJ[0]: _create, pickle.BUILD[0]: _build}
        | dict.fromkeys(pickle.INST + pickle.OBJ + pickle.NEWOBJ_EX + pickle.EXT1 + pickle.EXT2 + pickle.EXT4, _refuse)
    )
