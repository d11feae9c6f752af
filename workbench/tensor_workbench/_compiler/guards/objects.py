"""The part of the walk that follows variables, containers, instances and classes."""

from __future__ import annotations

import collections
import enum
import functools
import types
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..._base.location import Site
from ..._core.layout import Size
from ..._core.tensor import Tensor
from ...nn import Module
from . import trust
from .code import Load
from .notes import Notes, Place
from .privacy import marked
from .stores import TABLES, Home

_CALLED_FROM_C = frozenset(("keys",))  # By `dict(x)` and `**x`. All else that Python calls unasked is a dunder.
_MEMBER_TABLES = ("_parameters", "_buffers", "_modules")
_BOOKKEEPING = frozenset(name for name in vars(Module()) if name[0] == "_")
_FOR_CHECKPOINTS = frozenset(name for name in _BOOKKEEPING if "state_dict" in name)
MAX_ITEMS = 4096
_MISSING: Any = NotImplemented
# Objects that only hold others, and the attributes where they hold them.
HOLDERS: dict[type, tuple[str, ...]] = {
    types.MethodType: ("__func__", "__self__"),
    functools.partial: ("func", "args", "keywords"),
    functools.cached_property: ("func",),
    staticmethod: ("__func__",),
    classmethod: ("__func__",),
    property: ("fget", "fset", "fdel"),
    slice: ("start", "stop", "step"),
}


def slot(descriptor: Any, owner: Any) -> Any:
    try:
        return descriptor.__get__(owner)
    except AttributeError:
        return _MISSING


@dataclass
class Namespace:
    """The attributes of an instance, class or module, to be followed as their names turn up."""

    entries: Mapping[str, Any]
    at: Place  # Its variable holds the entries.
    always: frozenset[str] = frozenset()
    owner: type | None = None
    whole: bool = False
    followed: set[str] = field(default_factory=set)


class ObjectWalk(Notes):
    def __init__(self, earlier: dict[int, dict[Any, Any]]) -> None:
        super().__init__(earlier)
        self.methods: set[str] = set()  # What the library's own layers may ask of a tensor.
        self.names: dict[str, Site | None] = {}
        self.namespaces: list[Namespace] = []
        self.classes: dict[type, Namespace | None] = {}
        self.constructed: set[type] = set()
        self.variables: dict[tuple[int, str], Place] = {}
        self.rate_dtypes: dict[int, Any] = {}  # By the id of a parameter group.
        self.visited: set[Any] = set()
        self.optimizers: list[tuple[Any, Place]] = []

    def refuse(self, value: Any, at: Place) -> None:
        if issubclass(type(value), np.ndarray):
            self.arrays.append(value)
        self.require(f"type({at.variable}) is {self.constant(type(value))}")
        if type(value) in (types.FunctionType, types.BuiltinFunctionType) or issubclass(type(value), type):
            self.require(f"{at.variable} == {self.constant(value)}")
        self.forbid(at, *trust.refusal(value, at.path))

    def typed(self, value: Any, at: Place, kind: str, text: str, token: Any = None) -> Place:
        self.require(f"type({at.variable}) is {self.constant(type(value))}")
        return self.note(at, kind, text, (id(type(value)), token))

    def parts(self, value: Any, at: Place, names: tuple[str, ...]) -> None:
        inner = self.typed(value, at._replace(path=f"type({at.path})"), "code", type(value).__name__)
        for name in names:
            path = at.path if name in ("__func__", "__wrapped__", "fget") else f"{at.path}.{name}"
            if name == "__self__" and not at.parent:
                path = "self"
            self.follow(getattr(value, name), f"{at.variable}.{name}", path, inner)
        if type(value) is not types.MethodType:  # A method's attributes are those of its function.
            self.labelled(value, at)

    def labelled(self, value: Any, at: Place) -> None:
        """Anything with a `__dict__` can be given attributes, whatever else it is."""
        if type(value).__dictoffset__ and not isinstance(value, type):
            self.namespaces.append(Namespace(vars(value), at._replace(variable=f"{at.variable}.__dict__")))

    def load(self, function: types.FunctionType, load: Load, at: Place) -> None:
        """Follow a variable. A module that is only asked for one attribute gives up only that one."""
        name, attributes = load.name, list(load.attributes)
        if load.is_global:
            entries = function.__globals__
            if name not in entries:
                if self.once((id(entries), name, "absent")):
                    self.require(f"{name!r} not in {self.constant(entries)}")
                entries = function.__builtins__  # type: ignore[attr-defined,unused-ignore]
            value, at = self.entry(entries, name, at)
        else:
            index = function.__code__.co_freevars.index(name)
            cell = function.__closure__[index]  # type: ignore[index]
            try:
                value = cell.cell_contents
            except ValueError:
                return self.forbid(at, f"`{name}` has no value yet", "Assign it before the call.")
            if (key := (id(function), name)) not in self.variables:
                self.variables[key] = self.fetch(f"{at.variable}.__closure__[{index}].cell_contents", *at[1:])
            at = self.variables[key]
            self.homes[at.variable] = Home(cell, None)
        while type(value) is types.ModuleType and attributes and attributes[0] in vars(value):
            if self.once(at.variable + " pinned"):
                self.require(f"{at.variable} is {self.constant(value)}")
            name = attributes.pop(0)
            value, at = self.entry(vars(value), name, at._replace(path=f"{at.path}.{name}"))
        for name in attributes:
            self.names.setdefault(name, at.site)
        if attributes == ["<constant>"] and (value is getattr or value is hasattr):
            self.require(f"{at.variable} is {self.constant(value)}")
        elif load.name == "__class__" and "super" in function.__code__.co_names and isinstance(value, type):
            self.cls(value, at, value)
        elif self.once(at.variable):
            self.queue.append((value, at))
        return None

    def once(self, key: Any) -> bool:
        new = key not in self.visited
        self.visited.add(key)
        return new

    def entry(self, entries: dict[str, Any], name: str, at: Place) -> tuple[Any, Place]:
        if (key := (id(entries), name)) not in self.variables:
            lookup = f"[{name!r}]" if name in entries else f".get({name!r}, NotImplemented)"
            self.variables[key] = self.fetch(self.constant(entries) + lookup, *at[1:])
            self.homes[self.variables[key].variable] = Home(entries, name)
        return entries.get(name, _MISSING), self.variables[key]

    def cls(self, cls: type, at: Place, value: Any) -> bool:
        """Guard a class and its bases. `value` is the class or the instance that led here."""
        if cls not in self.classes:
            bases = trust.user_bases(cls) if issubclass(cls, enum.Enum) else cls.__mro__  # An IntEnum is an int.
            roles = [trust.role(base) for base in (*bases, type(cls))]
            if "unknown" in roles or any("__getattribute__" in vars(base) for base in trust.user_bases(cls)):
                self.refuse(value, at)
                return False
            self.members(cls, at)
            if roles[-1] == "user":
                self.cls(type(cls), at, value)
        return True

    def members(self, cls: type, at: Place) -> None:
        inherited = trust.inherited_names(cls) if trust.role(cls) == "user" else frozenset()
        for base in cls.__mro__:
            role = trust.role(base)
            if base not in self.classes:
                self.classes[base] = None
                if role == "user" or (role == "ours" and base.__name__ != "Keyed"):
                    entries = vars(base)
                    place = Place(self.constant(entries), base.__name__, "", at.site)
                    always = trust.entry_points(base)
                    if role == "user":
                        always = frozenset(name for name, member in entries.items() if _is_special(name, member))
                        always |= _CALLED_FROM_C
                        self.require(f"len({place.variable}) == {len(entries)}")
                        self.require(f"{self.constant(base)}.__mro__ is {self.constant(base.__mro__)}")
                    elif base is Tensor:  # A user may give it a special method, which would hide the inherited one.
                        always = frozenset(name for name, member in entries.items() if _is_patch(name, member))
                        self.require(f"len({place.variable}) == {len(entries)}")
                    self.classes[base] = Namespace(entries, place, always, base)
                    self.namespaces.append(self.classes[base])  # type: ignore[arg-type]
            if role == "user" and (namespace := self.classes[base]):
                namespace.always |= inherited

    def instance(self, value: Any, at: Place) -> None:
        kind = type(value)
        if not self.cls(kind, at, value):
            return
        base = next((base for base in kind.__mro__ if base in trust.SEQUENCES or base in trust.MAPPINGS), None)
        at = self.typed(value, at, "object", kind.__name__) if base is None else self.container(value, base, at)
        if kind not in (tuple, Size):
            self.objects[id(value)] = value, at
        if kind is not base:
            if hasattr(kind, "add_param_group"):
                self.optimizers.append((value, at))
            else:
                self.attributes(value, at)
        else:
            self.labelled(value, at)

    def container(self, value: Any, base: Any, at: Place) -> Place:
        size, v = base.__len__(value), at.variable
        if size > MAX_ITEMS:
            fix = "Keep the values in a tensor, or pass in only those that the function needs."
            self.forbid(at, f"`{at.path}` has {size:,} items, too many to check on each call", fix)
            self.require(f"len({v}) > {MAX_ITEMS}")
            return at
        items = list(base.__iter__(value))
        named = base in trust.MAPPINGS and all(type(key) is str for key in items)
        if at.path.endswith((*_MEMBER_TABLES, ".keywords", ".__kwdefaults__")):  # Names, not data.
            self.words.update(items)
        keys = [marked(key, f"key {i}") for i, key in enumerate(items)] if named else []
        text = f"{type(value).__name__} of {size}" + (f" ({', '.join(keys)})" if named and items else "")
        at = self.typed(value, at, "container", text, tuple(items) if named else None)
        iterated = v if type(value) is base else f"{self.constant(base)}.__iter__({v})"
        if (home := value if type(value) in TABLES else None) is not None:
            self.table(value, v)
        if type(value) in (tuple, Size):
            self.unpack(v, tuple(items), [f"{at.path}[{i}]" for i in range(size)], at)
        elif base in trust.SEQUENCES:
            self.unpack(iterated, items, [f"{at.path}[{i}]" for i in range(size)], at, home)
        else:
            if named:
                self.require(f"tuple({iterated}) == {tuple(items)!r}")
            else:
                self.unpack(iterated, items, [f"list({at.path})[{i}]" for i in range(size)], at)
            paths = [self.item_path(at.path, key, i) for i, key in enumerate(items)]
            self.unpack(f"{self.constant(base)}.values({v})", base.values(value), paths, at, home)
            if (dtype := self.rate_dtypes.get(id(value))) is not None:
                entry = self.queue[items.index("lr") - size]
                del self.queue[items.index("lr") - size]
                self.lift(value, dtype, entry[1])
        for name in {collections.defaultdict: ["default_factory"], collections.deque: ["maxlen"]}.get(base, ()):
            self.follow(getattr(value, name), f"{v}.{name}", f"{at.path}.{name}", at)
        return at

    def item_path(self, path: str, key: Any, index: int) -> str:
        owner, _, table = path.rpartition(".")
        if table in _MEMBER_TABLES and type(key) is str:
            return f"{owner}[{key}]" if key.isdigit() else f"{owner}.{key}"
        if id(key) in self.objects:
            return f"{path}[{self.objects[id(key)][1].path}]"
        if type(key) is str:
            return f"{path}[{marked(key, f'key {index}')}]"
        return f"{path}[{key!r}]" if type(key) in (int, bool, float) else f"list({path}.values())[{index}]"

    def slots(self, value: Any, at: Place, bases: Iterable[type]) -> None:
        for base in bases:
            for name, member in vars(base).items() if "__slots__" in vars(base) else ():
                if type(member) is types.MemberDescriptorType:
                    expression = f"slot({self.constant(member)}, {at.variable})"
                    self.follow(slot(member, value), expression, f"{at.path}.{name}", at)

    def attributes(self, value: Any, at: Place) -> None:
        kind: type = type(value)
        self.slots(value, at, kind.__mro__)
        if kind.__dictoffset__:
            # The library may read any attribute of its own objects, and `==` and `repr` read all of a namespace's.
            whole = trust.reads_any_attribute(kind) or any(base in trust.NAMESPACES for base in kind.__mro__)
            self.namespace(value.__dict__, at, trust.inherited_names(kind) | _CALLED_FROM_C, whole)
            self.words |= trust.inherited_names(kind) if trust.reads_any_attribute(kind) else set()

    def namespace(self, entries: dict[str, Any], at: Place, always: frozenset[str], whole: bool = False) -> None:
        place = self.fetch(f"{at.variable}.__dict__", *at[1:])
        self.namespaces.append(Namespace(entries, place, always, whole=whole))
        self.table(entries, place.variable, self.namespaces[-1].followed)

    def wanted(self, namespace: Namespace) -> set[str]:
        saves = "state_dict" in self.names or "load_state_dict" in self.names
        unread = set() if saves else {name for name in _FOR_CHECKPOINTS if name not in self.names}
        if namespace.whole:
            return namespace.entries.keys() - unread
        names = (self.names.keys() - trust.CONSTRUCTORS) | (namespace.always - unread)
        owner = namespace.owner
        if owner is Tensor:
            names |= self.methods & namespace.entries.keys()
        if owner and trust.role(owner) == "user":
            makes = any(type(namespace.entries[name]) is classmethod for name in namespace.followed)
            if makes:
                self.constructed.update(cls for cls in self.classes if owner in cls.__mro__)
            if "__class__" in self.names or any(owner in cls.__mro__ for cls in self.constructed):
                names |= trust.CONSTRUCTORS
        return names

    def expand(self, namespace: Namespace) -> None:
        entries, at, owner = namespace.entries, namespace.at, namespace.owner
        earlier = self.earlier.get(id(entries), {})
        empty: list[str] = []  # Most of a module's tables are, and need no more checks than that.
        for name in sorted((self.wanted(namespace) & entries.keys()) - namespace.followed):
            namespace.followed.add(name)
            value, expression, path = earlier.get(name, entries[name]), f"{at.variable}[{name!r}]", f"{at.path}.{name}"
            if owner and _is_fixed_member(value, name, owner):
                self.pin(value, Place(expression, path, at.path))
                if owner is not Tensor and (function := trust.function_in(value)):
                    self.beneath(function, Place("", path))
            elif (kind := type(value)) in (dict, set) and not value and name in _BOOKKEEPING:
                empty.append(name)
                token = id(kind), () if kind is dict else None
                self.note(Place("", path, at.path), "container", f"{kind.__name__} of 0", token)
            else:
                self.homes[self.follow(value, expression, path, at, self.names.get(name))] = Home(entries, name)
        if empty:
            self.require(" and ".join(f"not {at.variable}[{name!r}]" for name in empty))

    def beneath(self, function: types.FunctionType, at: Place) -> None:
        """A layer calls `F.linear` or the like, which a user may replace."""
        loads, attributes = trust.dependencies(function)
        self.methods |= attributes
        for caller, load in loads:
            self.load(caller, load, Place("", load.name, at.path))

    def close(self) -> None:
        """Absent attributes must stay absent, and distinct objects distinct."""
        for namespace in self.namespaces:
            entries, variable = namespace.entries, namespace.at.variable
            if namespace.whole:
                self.require(f"len({variable}) == {len(entries)}")
            absent = [name for name in self.wanted(namespace) if name not in entries]
            if len(absent) > 3:
                self.require(f"{variable}.keys().isdisjoint({self.constant(frozenset(absent))})")
            elif absent:
                self.require(" and ".join(f"{name!r} not in {variable}" for name in absent))
        by_type = collections.defaultdict(list)
        for value, at in list(self.objects.values())[1:]:
            by_type[type(value)].append(at.variable)
        for group in by_type.values():
            if len(group) > 4:
                self.require(f"len(set(map(id, ({', '.join(group)})))) == {len(group)}")
            elif len(group) > 1:
                self.require(" and ".join(f"{a} is not {b}" for i, a in enumerate(group) for b in group[:i]))


def _is_special(name: str, member: Any) -> bool:
    """Whether Python may call this member of a class without any code naming it."""
    if name[:2] != "__" or name in trust.CONSTRUCTORS or name in trust.UNCALLED:
        return False
    return callable(member) or type(member) in HOLDERS


def _is_patch(name: str, member: Any) -> bool:
    return _is_special(name, member) and type(member) is types.FunctionType and not trust.is_our_function(member)


def _is_fixed_member(member: Any, name: str, owner: type) -> bool:
    if trust.role(owner) == "ours":
        known = trust.is_our_function(trust.function_in(member)) or type(member) is types.MemberDescriptorType
        return known and not trust.has_effects(owner.__module__, name)
    return name != "__init__" and trust.is_generated(member)
