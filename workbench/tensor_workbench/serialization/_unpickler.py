"""A pickle reader that builds data and nothing else.

A file can call only the builders, and what the user has trusted. Each value is built once, from parts that have been
checked. After that a file can add entries to a container, and give a blank instance its attributes once.
"""

from __future__ import annotations

import collections
import dataclasses
import enum
import pickle
import struct
import sys
import types
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import numpy as np

from .. import _stored_names, nn, optim
from .._core.tensor import Tensor
from . import _tensors, _trust, _values
from ._source import CheckpointError, Source, require
from ._values import Builder, Pending

CLASSES = _values.CLASSES | _tensors.CLASSES
FUNCTIONS = _values.FUNCTIONS | _tensors.FUNCTIONS
CONSTANTS = _values.CONSTANTS | _tensors.CONSTANTS
_DEEPEST_KEY, _DEEPEST_NEST = 32, 400  # The second is deeper than pickle can write.
_HARMLESS_CHAIN = 4000
_FREED_RECURSIVELY = (collections.deque, collections.defaultdict, np.ndarray)


@dataclasses.dataclass(frozen=True)
class Function:
    """A builder as a file holds it. Nothing but the reader can call it."""

    path: str


def _imported(module: str, name: str) -> Any:
    """What has this name among the modules that are already imported, or None."""
    if module.partition(".")[0] == _trust.PACKAGE:
        return _stored_names.find(module, name)
    found: Any = sys.modules.get(module)
    for part in name.split("."):
        found = vars(found).get(part) if isinstance(found, types.ModuleType | type) else None
    return found


class Unpickler(pickle._Unpickler):
    """`fetch` gives the storage that a persistent id names. `objects` is `weights_only=False`."""

    stack: list[Any]
    memo: dict[int, Any]
    read: Callable[[int], bytes]
    pop_mark: Callable[[], list[Any]]

    def __init__(self, stream: Any, source: Source, fetch: Callable[..., Any], objects: bool, encoding: str) -> None:
        super().__init__(stream, encoding=encoding)
        self.spend, self.fetch, self.objects = source.spend, fetch, objects
        self.trusted = _trust.trusted_by_path()
        self.stateless: dict[int, Any] = {}  # By id, the instances that may still be given their state.
        self.made: dict[int, Any] = {}  # By id, the instances of classes that are not built in.
        self.pending = 0
        self.depths: dict[int, tuple[Any, int]] = {}  # See `nest`.
        self.nested: set[int] = set()

    def load(self) -> Any:
        result = super().load()
        require(not self.pending, "a value is used before it is complete")
        return result

    def persistent_load(self, pid: Any) -> Any:
        require(type(pid) is tuple and type(pid[0]) is str, "a storage has no description")
        return pid[1] if pid[0] == "module" else self.fetch(*pid[1:5])  # Before 1.6, a class came with its source.

    def find_class(self, module: str, name: str) -> Any:
        self.spend(len(module) + len(name))
        path = _trust.normalised(f"{module}.{name}")
        if path in CONSTANTS:
            return CONSTANTS[path]
        if path in FUNCTIONS or path == "builtins.getattr":
            return Function(path)
        if path in self.trusted:
            return self.trusted[path]
        return self.admitted(_tensors.counterpart(module, name) or _imported(module, name), path)

    def admitted(self, found: Any, path: str) -> Any:
        is_builtin = isinstance(found, type) and found in CLASSES
        if is_builtin or _trust.is_harmless(found) or _trust.is_trusted(found) or isinstance(found, enum.Enum):
            return found
        if not _trust.is_data(found):
            raise CheckpointError(f"it refers to {path}, and loading never runs code from a file. {_trust.cure(path)}")
        if not self.objects:
            raise CheckpointError(f"it refers to {path}. Pass weights_only=False to restore that as data.")
        return found

    def check_key(self, key: Any, depth: int = 0) -> Any:
        """Hashing follows tuples without a bound on its depth or its work, and may call a class's own code."""
        self.spend(16)
        require(depth < _DEEPEST_KEY, "a key is nested too deeply")
        parts: Any = tuple.__iter__(key) if issubclass(type(key), tuple) else key if type(key) is frozenset else ()
        if id(key) in self.made:
            for method in ("__hash__", "__eq__"):
                self._require_trust(type(key), method)
            if dataclasses.is_dataclass(key):
                parts = [object.__getattribute__(key, field.name) for field in dataclasses.fields(key)]
        for part in parts:
            self.check_key(part, depth + 1)
        return key

    def nest(self, parent: Any, entries: Sequence[Any]) -> Any:
        """Call this before `parent` takes entries. Freeing a long chain of certain containers overflows the C stack."""
        for child in entries if type(parent) in _FREED_RECURSIVELY else ():
            if type(child) in _FREED_RECURSIVELY and child is not parent:
                below = self.depths.setdefault(id(child), (child, 0))[1]
                is_shallow = below < _DEEPEST_NEST and id(parent) not in self.nested  # A cycle has no known depth.
                require(is_shallow or len(self.depths) < _HARMLESS_CHAIN, "containers are nested too deeply")
                self.nested.add(id(child))
                self.depths[id(parent)] = parent, max(below + 1, self.depths.get(id(parent), (parent, 0))[1])
        return parent

    def _require_trust(self, cls: type, method: str) -> None:
        if not _trust.may_run(cls, method):
            path = _trust.path_of(cls)
            raise CheckpointError(f"it needs {path}.{method}, and loading never runs code unasked. {_trust.cure(path)}")

    def blank(self, instance: Any) -> Any:
        self.stateless[id(instance)] = instance
        return instance

    def call(self, callee: Any, args: Any, only_new: bool = False) -> Any:
        require(type(args) is tuple, "the arguments of a call are not a tuple")
        self.spend(len(args))
        builder: Builder | None = None
        if type(callee) is Function:
            builder = FUNCTIONS.get(callee.path, Unpickler._attribute)
        elif isinstance(callee, type):
            builder = CLASSES.get(callee)
        if builder is None:
            return self._instance(callee, args, only_new)
        made = builder(self, *args)
        self.pending += type(made) is Pending
        return made

    def _attribute(self, owner: Any, name: Any) -> Any:
        """How pickles reach a nested class, a member of an enum, and PyTorch's built-in operators."""
        if _trust.is_trusted(getattr):
            return getattr(owner, name)
        require(isinstance(owner, type) and type(name) is str, "it looks up an attribute of an object")
        if issubclass(owner, enum.Enum):
            return owner.__members__[name]
        if owner is _tensors.Operators:
            return self.find_class("torch", name)
        return self.admitted(vars(owner).get(name), f"{_trust.path_of(owner)}.{name}")

    def _instance(self, cls: Any, args: tuple[Any, ...], only_new: bool) -> Any:
        is_class = isinstance(cls, type)
        if is_class and issubclass(cls, enum.Enum):
            [value] = args
            if issubclass(cls, enum.Flag) and type(value) is int:
                return cls(value)
            _values.plain(self, value)
            return next(each for each in cls if each._value_ == value)
        if is_class and (cls in CLASSES or issubclass(cls, Tensor)):
            raise CheckpointError(f"it asks to call {_trust.path_of(cls)}, and loading never runs code from a file")
        if _trust.is_trusted(cls):
            made = cls.__new__(cls, *args) if only_new else cls(*args)
        elif is_class and (only_new or (not args and is_blank_when_called(cls))):
            made = _blank(cls, args, self.spend)
        else:
            path = _trust.path_of(cls) if is_class or type(cls) is types.FunctionType else f"a {type(cls).__name__}"
            raise CheckpointError(f"it asks to call {path}, and loading never runs code from a file")
        self.made[id(made)] = made
        return self.blank(made)

    def _reduce(self) -> None:
        args = self.stack.pop()
        self.stack[-1] = self.call(self.stack[-1], args)

    def _new(self) -> None:
        args = self.stack.pop()
        self.stack[-1] = self.call(self.stack[-1], args, only_new=True)

    def _build(self) -> None:
        state, target = self.stack.pop(), self.stack[-1]
        if type(target) is Pending and not target.is_built:
            require(type(state) in (tuple, dict), "a value has no state")
            self.stack[-1] = target.value = target.finish(state)
            target.is_built, self.pending = True, self.pending - 1
        elif self.stateless.pop(id(target), None) is None:
            raise CheckpointError(f"it asks to change a {type(target).__name__} after building it")
        else:
            self._restore(target, state)

    def _restore(self, target: Any, state: Any) -> None:
        cls = type(target)
        if issubclass(cls, nn.Module):  # One that PyTorch or an earlier release saved may lack some of the tables.
            self.spend(2000)
            nn.Module.__init__(target)
        self.spend(16 * len(state) if type(state) in (dict, list, tuple) else 0)
        if setstate := _trust.member(cls, "__setstate__"):
            self._require_trust(cls, "__setstate__")
            is_safe = any(map(_trust.is_trusted, cls.__mro__)) or _is_usual(cls, state)
            require(is_safe, f"a {cls.__name__} has a state of the wrong kind")
            setstate(target, state)
            return
        attributes, slots = state if type(state) is tuple else (state, None)
        if names := self.attributes(attributes):
            require(cls is not collections.OrderedDict or not names.keys() & dir(cls), "a dict's methods are replaced")
            object.__getattribute__(target, "__dict__").update(names)
        for name, value in self.attributes(slots).items():
            slot = _trust.member(cls, name)
            require(type(slot) is types.MemberDescriptorType, f"a {cls.__name__} has no slot named {name}")
            slot.__set__(target, value)

    def attributes(self, state: Any) -> dict[str, Any]:
        if state is None:
            return {}
        require(isinstance(state, dict) and all(type(name) is str for name in dict.keys(state)), "a state has no names")
        self.spend(16 * dict.__len__(state))
        return dict(dict.items(state))

    def _add(self, kinds: tuple[type, ...], method: str, *entry: Any) -> None:
        """Put an entry into the container on top of the stack, by its built-in type's own method."""
        target = self.stack[-1]
        for kind in kinds:
            if issubclass(type(target), kind):
                return getattr(kind, method)(target, *entry)
        require(id(target) in self.made and _trust.is_trusted(type(target)), "an entry is put in no container")
        return getattr(target, method)(*entry)

    def _append(self, values: list[Any]) -> None:
        self.nest(self.stack[-1], values)
        self._add((list, collections.deque), "extend", values)

    def _set_items(self, flat: list[Any]) -> None:
        self.nest(self.stack[-1], flat[1::2])
        for key, value in zip(flat[::2], flat[1::2], strict=True):
            self._add((collections.OrderedDict, dict), "__setitem__", self.check_key(key), value)

    def _add_items(self) -> None:
        keys = list(map(self.check_key, self.pop_mark()))
        self._add((set,), "update", keys)

    def _frozenset(self) -> None:
        keys = frozenset(map(self.check_key, self.pop_mark()))
        self.stack.append(keys)

    def _bytearray(self) -> None:
        [size] = struct.unpack("<Q", self.read(8))
        self.stack.append(bytearray(self.read(min(size, sys.maxsize))))  # The standard reader reserves the size first.

    def _recall(self, code: str) -> None:
        value = self.memo[struct.unpack(code, self.read(struct.calcsize(code)))[0]]
        require(type(value) is not Pending or value.is_built, "a value is used before it is complete")
        self.stack.append(value.value if type(value) is Pending else value)

    def _refuse(self) -> None:
        raise CheckpointError("it builds objects in a way that save() never writes, and that could run code")

    dispatch: ClassVar[Any] = pickle._Unpickler.dispatch | {
        pickle.REDUCE[0]: _reduce,
        pickle.NEWOBJ[0]: _new,
        pickle.BUILD[0]: _build,
        pickle.APPEND[0]: lambda self: self._append([self.stack.pop()]),
        pickle.APPENDS[0]: lambda self: self._append(self.pop_mark()),
        pickle.SETITEM[0]: lambda self: self._set_items([self.stack.pop(-2), self.stack.pop()]),
        pickle.SETITEMS[0]: lambda self: self._set_items(self.pop_mark()),
        pickle.ADDITEMS[0]: _add_items,
        pickle.FROZENSET[0]: _frozenset,
        pickle.BYTEARRAY8[0]: _bytearray,
        pickle.BINGET[0]: lambda self: self._recall("B"),
        pickle.LONG_BINGET[0]: lambda self: self._recall("<I"),
    }
    dispatch |= dict.fromkeys(pickle.INST + pickle.OBJ + pickle.NEWOBJ_EX + pickle.DUP + pickle.DICT, _refuse)
    dispatch |= dict.fromkeys(pickle.EXT1 + pickle.EXT2 + pickle.EXT4 + pickle.GET + pickle.READONLY_BUFFER, _refuse)


def _is_usual(cls: type, state: Any) -> bool:
    """Whether what the library's own `__setstate__`, or a dataclass's, will iterate is made of built-in containers."""
    if not issubclass(cls, optim.Optimizer):
        return type(state) is (list if dataclasses.is_dataclass(cls) and not issubclass(cls, nn.Module) else dict)
    if type(state) is not dict or type(state["state"]) not in (dict, collections.defaultdict):
        return False
    groups, by_parameter = state["param_groups"], state["state"]
    is_sound = type(groups) is list and all(type(part) is dict for part in (*groups, *by_parameter.values()))
    return is_sound and all(issubclass(type(key), Tensor) for key in by_parameter) and "_counters" not in state


def is_blank_when_called(cls: type) -> bool:
    """These types pickle as a call with no arguments, followed by their entries and attributes."""
    return _trust.native_base(cls) in (collections.OrderedDict, types.SimpleNamespace)


def _blank(cls: type, args: tuple[Any, ...], spend: Callable[[int], None]) -> Any:
    base: Any = _trust.native_base(cls)
    if base is tuple and (fields := _trust.member(cls, "_fields")) is not None:
        require(len(args) == len(fields), f"a {cls.__name__} has {len(args)} fields in place of {len(fields)}")
        return tuple.__new__(cls, args)
    if base is None or [type(arg) for arg in args] != [base] * (base in (tuple, str, int, float)):
        path = _trust.path_of(cls)
        raise CheckpointError(f"it needs {path}.__new__, and loading never runs code unasked. {_trust.cure(path)}")
    spend(sum(arg.__sizeof__() for arg in args))
    return base.__new__(cls, *args)
