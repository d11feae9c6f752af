"""The transitive walk over everything that a call can reach.

Code is read for the variables and attribute names that it mentions. Containers are followed whole. Of any other
object, the walk follows the attributes that some reachable code names, until no new name turns up. If all of that is
understood, the call is a function of it, and of tensor contents.
"""

from __future__ import annotations

import collections
import enum
import functools
import sys
import types
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from .._base.location import Site
from .._core.tensor import Tensor, fresh
from .._dispatch import operator as dispatcher
from .._dispatch.keys import AUTOGRAD, PYTHON, WRAPPERS
from .._ops.random import default_generator
from . import walk_trust as trust
from .walk_code import Load, reads
from .walk_state import Notes, Place

MAX_ITEMS = 4096
_MAX_FACTS, _MAX_REASONS = 200_000, 12
_MEMBER_TABLES = ("_parameters", "_buffers", "_modules")
_TENSOR_HOOKS = frozenset(("_hooks", "_accumulate_hooks"))
_ENTRY_POINTS = frozenset(("__call__", "forward", "step"))
_USES_HISTORY = frozenset(("backward", "grad", "grad_fn", "register_hook", "retain_grad"))
_MISSING: Any = NotImplemented
# Objects that only hold others, and the attributes where they hold them.
_PARTS: dict[type, tuple[str, ...]] = {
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


class Walk(Notes):
    """`Walk(function, args, kwargs)` notes the state that `function(*args, **kwargs)` depends on."""

    def __init__(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any], gradients: bool = True) -> None:
        super().__init__()
        self.names: dict[str, Site | None] = {}
        self.called: set[str] = set()  # The library's functions and the operators that were reached.
        self.stored: set[str] = set()
        self.namespaces: list[Namespace] = []
        self.classes: dict[type, Namespace | None] = {}
        self.constructed: set[type] = set()
        self.variables: dict[tuple[int, str], Place] = {}
        self.comparable: dict[type, list[Namespace]] = {}
        self.visited: set[Any] = set()
        self.optimizers: list[tuple[Any, Place]] = []

        counter = Place(self.constant(default_generator._counter), "the default generator")
        self.objects[id(default_generator._counter)] = default_generator._counter, counter
        self.tensors.append(default_generator._counter)
        self.tensor_places.append(counter)
        self.arguments(function, args, kwargs)
        self.settle()
        # Gradients come last, because a call may change them and nothing else.
        self.before_gradients = len(self.facts), len(self.objects), len(self.tensors)
        done = 1
        while gradients and done < len(self.tensors):
            for tensor, at in zip(self.tensors[done:], self.tensor_places[done:], strict=True):
                self.follow(tensor._grad, f"{at.variable}._grad", f"{at.path}.grad", at)
            done = len(self.tensors)
            self.settle()
        self.finish()

    def arguments(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        inner, bound = _underlying(function)
        code = inner and inner.__code__
        names = list(code.co_varnames[bound : code.co_argcount]) if code else []
        paths = names[: len(args)] + [f"args[{i}]" for i in range(len(args) - len(names))]
        call = self.note(Place("", "the arguments"), "call", f"({', '.join([*paths, *(f'{k}=' for k in kwargs)])})")
        self.unpack("args", args, paths, call)
        self.require(f"tuple(kwargs) == {tuple(kwargs)!r}" if kwargs else "not kwargs")
        if kwargs:
            self.unpack("kwargs.values()", kwargs.values(), list(kwargs), call)
        name = function.__name__ if type(function) in (types.FunctionType, types.MethodType) else "self"
        self.queue.append((function, Place(self.constant(function), name, "", code and (code, 0))))

    def settle(self) -> None:
        while True:
            while self.queue and len(self.reasons) < _MAX_REASONS:
                value, at = self.queue.popleft()
                if len(self.facts) > _MAX_FACTS:
                    self.queue.clear()
                    return self.forbid(at, "the function can reach too many objects", "Pass in only what it needs.")
                if not self.atom(value, at):
                    self.visit(value, at)
            if self.queue:
                return None
            for namespace in self.namespaces[:]:
                self.expand(namespace)
            self.registrations()
            if not self.queue:
                if not self.optimizers:
                    return None
                self.attributes(*self.optimizers.pop())  # Last, so that parameters are named by their model.
                self.expand(self.namespaces[-1])

    def finish(self) -> None:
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
        if not _USES_HISTORY.isdisjoint({*self.names, *self.called}):
            for tensor, at in zip(self.tensors, self.tensor_places, strict=True):
                if tensor._edge is not None:
                    fix = "Compute it inside the compiled function, or detach it."
                    self.forbid(at, f"`{at.path}` has a history from outside, which a backward pass would follow", fix)

    def visit(self, value: Any, at: Place) -> None:
        kind = type(value)
        if issubclass(kind, Tensor):
            self.tensor(value, at)
        elif trust.is_compiled(value):
            self.parts(value, at, ("__wrapped__",))
        elif kind is types.FunctionType:
            self.function(value, at)
        elif kind is types.ModuleType:
            self.module(value, self.pin(value, at))
        elif kind in _PARTS:
            self.parts(value, at, _PARTS[kind])
        elif trust.is_pure(value):
            self.pin(value, at)
            if value is type:
                self.names.setdefault("__class__", at.site)
        elif kind is types.BuiltinFunctionType and type(value.__self__) in (str, *trust.SEQUENCES, *trust.MAPPINGS):
            self.parts(value, at, ("__name__", "__self__"))
        elif issubclass(kind, type):
            self.constructed.add(value)
            self.cls(value, self.pin(value, at), value)
        elif issubclass(kind, dispatcher.Operator):
            self.called.add(value.name)
            self.pin(value, at)
        elif issubclass(kind, enum.Enum):
            self.require(f"{at.variable} is {self.constant(value)}")
            at = self.note(at, "value", f"{kind.__name__}.{value._name_}", id(value))
            self.follow(value._value_, f"{at.variable}._value_", f"{at.path}.value", at)
            if trust.role(kind) == "user":
                self.members(kind, at)
                self.attributes(value, at)
        elif kind is tuple or self.first_sight(value, at):
            self.instance(value, at)

    def refuse(self, value: Any, at: Place) -> None:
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

    def tensor(self, tensor: Tensor, at: Place) -> None:
        if not self.first_sight(tensor, at):
            return
        keys, data, v = fresh(tensor)._keys, tensor._data, at.variable
        leaf = tensor._edge is None
        at = self.note(at, "tensor", "a tensor", (type(tensor), keys, tensor.dtype, data.shape, data.strides, leaf))
        self.objects[id(tensor)] = tensor, at
        self.tensors.append(tensor)
        self.tensor_places.append(at)
        self.require(
            f"type({v}) is {self.constant(type(tensor))} and {v}._keys == {keys} and (d := {v}._data).shape == "
            f"{tuple(data.shape)} and d.strides == {tuple(data.strides)} and {v}.dtype is {self.constant(tensor.dtype)}"
            + (f" and {v}._edge is {'' if leaf else 'not '}None" if keys & AUTOGRAD else "")
            + ("" if tensor.__dict__ else f" and not {v}.__dict__")
        )
        if keys & WRAPPERS:
            fix = "Apply vmap, grad or the dims inside the compiled function."
            self.forbid(at, f"`{at.path}` belongs to a transform, or has first-class dims", fix)
        elif keys & PYTHON:
            self.forbid(at, f"`{at.path}` is a subclass whose operators run in Python", "Pass a plain tensor.")
        self.cls(type(tensor), at, tensor)
        if tensor.__dict__:
            self.namespace(tensor.__dict__, at, _TENSOR_HOOKS)

    def function(self, function: types.FunctionType, at: Place) -> None:
        code, v = function.__code__, at.variable
        home = function.__globals__.get("__name__", "")
        trusted = trust.is_ours(home) or code.co_filename.startswith("<tensor_workbench")
        if trust.is_our_function(function):
            if trust.has_effects(function.__module__, function.__name__):
                return self.refuse(function, at)
            self.called.add(getattr(function.__dict__.get("_operator"), "name", function.__name__))
        elif not trusted and trust.is_standard(home):
            trusted = trust.is_plain(home) and home != "argparse"
            if not trusted:
                return self.refuse(function, at)
        if trusted and not function.__closure__:
            self.pin(function, at)
            return None
        if not self.first_sight(function, at):
            return None
        if v[0] == "v":
            self.require(f"{v}.__globals__ is {self.constant(function.__globals__)}")
            self.require(f"type({v}) is {self.constant(types.FunctionType)}")
        self.require(f"{v}.__code__ is {self.constant(code)}")
        at = self.note(at, "function", function.__name__, (id(code), id(function.__globals__), code))
        self.objects[id(function)] = function, at
        for name in ("__defaults__", "__kwdefaults__"):
            if getattr(function, name):
                self.follow(getattr(function, name), f"{v}.{name}", f"{at.path}.{name}", at)
        if trusted := trusted or trust.is_generated(function):
            loads = dict.fromkeys((Load(name, False, ()) for name in code.co_freevars), at.site)
        else:
            loads = self.code(code, at)
            self.namespaces.append(Namespace(function.__dict__, at._replace(variable=f"{v}.__dict__")))
        for load, site in loads.items():
            self.load(function, load, Place(v, f"{at.path}.{load.name}" if trusted else load.name, at.path, site))
        return None

    def code(self, code: types.CodeType, at: Place) -> Mapping[Load, Site | None]:
        found = reads(code)
        self.stored |= found.stored
        for name, site in found.attributes.items():
            self.names.setdefault(name, site)
        for what, site in found.obstacles.items():
            fix = "Do that outside the compiled function, or keep the state in a tensor and update it in place."
            self.forbid(at._replace(site=site), f"`{code.co_name}` {what}", fix)
        for name, site in found.imports.items():
            for module in dict.fromkeys((name.partition(".")[0], name)):
                if module in sys.modules:
                    self.follow(sys.modules[module], f"{self.constant(sys.modules)}[{module!r}]", module, at, site)
                else:
                    fix = "Import it outside the function."
                    self.forbid(at._replace(site=site), f"`{code.co_name}` imports `{name}`", fix)
        return found.loads

    def load(self, function: types.FunctionType, load: Load, at: Place) -> None:
        """Follow a variable. A module that is only asked for one attribute gives up only that one."""
        name, attributes = load.name, list(load.attributes)
        if load.is_global:
            entries = function.__globals__
            if name not in entries:
                if self.once((id(entries), name, "absent")):
                    self.require(f"{name!r} not in {self.constant(entries)}")
                entries = function.__builtins__  # type: ignore[attr-defined]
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
        return entries.get(name, _MISSING), self.variables[key]

    def module(self, module: types.ModuleType, at: Place) -> None:
        if "__getattr__" in vars(module) and not trust.is_ours(module.__name__):
            fix = "Import the names that the function uses from it."
            self.forbid(at, f"`{at.path}` is a module that computes its attributes", fix)
        elif self.once(module):
            self.namespaces.append(Namespace(vars(module), at._replace(variable=self.constant(vars(module)))))

    def cls(self, cls: type, at: Place, value: Any) -> bool:
        """Guard a class and its bases. `value` is the class or the instance that led here."""
        if cls not in self.classes:
            roles = [trust.role(base) for base in (*cls.__mro__, type(cls))]
            if "unknown" in roles or any("__getattribute__" in vars(base) for base in _user_bases(cls)):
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
                    always = _ENTRY_POINTS if hasattr(base, "forward") or hasattr(base, "step") else frozenset()
                    if role == "user":
                        always = frozenset(filter(lambda name: _is_special(name, entries[name]), entries))  # noqa: B023
                        self.require(f"len({place.variable}) == {len(entries)}")
                        self.require(f"{self.constant(base)}.__mro__ is {self.constant(base.__mro__)}")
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
        if kind is not tuple:
            self.objects[id(value)] = value, at
        if kind is not base:
            if hasattr(kind, "add_param_group"):
                self.optimizers.append((value, at))
            else:
                self.attributes(value, at)

    def container(self, value: Any, base: Any, at: Place) -> Place:
        size, v = base.__len__(value), at.variable
        if size > MAX_ITEMS:
            fix = "Keep the values in a tensor, or pass in only those that the function needs."
            self.forbid(at, f"`{at.path}` has {size:,} items, too many to check on each call", fix)
            return at
        items = list(base.__iter__(value))
        named = base in trust.MAPPINGS and all(type(key) is str for key in items)
        text = f"{type(value).__name__} of {size}" + (f" ({', '.join(items)})" if named and items else "")
        at = self.typed(value, at, "container", text, tuple(items) if named else None)
        iterated = v if type(value) is base else f"{self.constant(base)}.__iter__({v})"
        if base in trust.SEQUENCES:
            self.unpack(iterated, items, [f"{at.path}[{i}]" for i in range(size)], at)
        else:
            if named:
                self.require(f"tuple({iterated}) == {tuple(items)!r}")
            else:
                self.unpack(iterated, items, [f"list({at.path})[{i}]" for i in range(size)], at)
            paths = [self.item_path(at.path, key, i) for i, key in enumerate(items)]
            self.unpack(f"{self.constant(base)}.values({v})", base.values(value), paths, at)
        for name in {collections.defaultdict: ["default_factory"], collections.deque: ["maxlen"]}.get(base, ()):
            self.follow(getattr(value, name), f"{v}.{name}", f"{at.path}.{name}", at)
        return at

    def item_path(self, path: str, key: Any, index: int) -> str:
        owner, _, table = path.rpartition(".")
        if table in _MEMBER_TABLES and type(key) is str:
            return f"{owner}[{key}]" if key.isdigit() else f"{owner}.{key}"
        if id(key) in self.objects:
            return f"{path}[{self.objects[id(key)][1].path}]"
        return f"{path}[{key!r}]" if type(key) in (str, int, bool, float) else f"list({path}.values())[{index}]"

    def attributes(self, value: Any, at: Place) -> None:
        kind = type(value)
        for base in kind.__mro__:
            for name, member in vars(base).items() if "__slots__" in vars(base) else ():
                if type(member) is types.MemberDescriptorType:
                    expression = f"slot({self.constant(member)}, {at.variable})"
                    self.follow(slot(member, value), expression, f"{at.path}.{name}", at)
        if kind.__dictoffset__:
            # The library may read any attribute of its own objects, and `==` reads all those of two namespaces.
            self.namespace(value.__dict__, at, trust.inherited_names(kind), whole=trust.role(kind) == "ours")
            if trust.role(kind) == "fixed":
                alike = self.comparable.setdefault(kind, [])
                alike.append(self.namespaces[-1])
                for namespace in (alike[0], alike[-1]) if len(alike) > 1 else ():
                    namespace.whole = True

    def namespace(self, entries: dict[str, Any], at: Place, always: frozenset[str], whole: bool = False) -> None:
        place = self.fetch(f"{at.variable}.__dict__", *at[1:])
        self.namespaces.append(Namespace(entries, place, always, whole=whole))

    def wanted(self, namespace: Namespace) -> set[str]:
        if namespace.whole:
            return set(namespace.entries)
        names = (self.names.keys() - trust.CONSTRUCTORS) | namespace.always
        owner = namespace.owner
        if owner and trust.role(owner) == "user":
            makes = any(type(namespace.entries[name]) is classmethod for name in namespace.followed)
            if makes:
                self.constructed.update(cls for cls in self.classes if owner in cls.__mro__)
            if "__class__" in self.names or any(owner in cls.__mro__ for cls in self.constructed):
                names |= trust.CONSTRUCTORS
        return names

    def expand(self, namespace: Namespace) -> None:
        entries, at, owner = namespace.entries, namespace.at, namespace.owner
        for name in sorted((self.wanted(namespace) & entries.keys()) - namespace.followed):
            namespace.followed.add(name)
            value, expression, path = entries[name], f"{at.variable}[{name!r}]", f"{at.path}.{name}"
            if owner and _is_fixed_member(value, name, owner):
                self.pin(value, Place(expression, path, at.path))
                # A layer calls `F.linear` or the like, which a user may replace.
                for load in reads(value.__code__).loads if name == "forward" and hasattr(value, "__code__") else ():
                    if load.attributes and type(value.__globals__.get(load.name)) is types.ModuleType:
                        self.load(value, load, Place("", load.name, path))
            elif type(value) is dict and not value and name[0] == "_" and (name in _MEMBER_TABLES or "hooks" in name):
                self.require(f"{expression} == {{}}")  # Most of a module's tables are empty.
                self.note(Place("", path, at.path), "container", "dict of 0", (id(dict), ()))
            else:
                self.follow(value, expression, path, at, self.names.get(name))

    def registrations(self) -> None:
        """Users' kernels and rules run inside operators: all those on built-in ones, and those on custom ones named."""
        for index, (name, kernel) in enumerate(trust.user_kernels(dispatcher.epoch)):
            _, custom, short = name.partition("::")
            if (not custom or name in self.called or short.partition(".")[0] in self.names) and self.once(index):
                self.queue.append((kernel, Place(self.constant(kernel), f"<{name or 'fallback'} kernel>")))
        if not self.called.isdisjoint(("manual_seed", "initial_seed")) and self.once("<seed>"):
            seed = f"{self.constant(default_generator)}._seed"
            self.follow(default_generator._seed, seed, "wb.initial_seed()", Place("", ""))


def _underlying(function: Any) -> tuple[Any, int]:
    """The Python function whose parameters name the arguments, and how many of them are already bound."""
    bound = 0
    for _ in range(16):
        if type(function) is types.MethodType:
            function, bound = function.__func__, 1
        elif type(function) is not types.FunctionType:
            function, bound = getattr(type(function), "forward", type(function).__call__), 1
        elif "__wrapped__" in function.__dict__:
            function = function.__wrapped__
        else:
            return function, bound
    return None, 0


def _user_bases(cls: type) -> list[type]:
    return [base for base in cls.__mro__ if trust.role(base) == "user"]


def _is_special(name: str, member: Any) -> bool:
    """Whether Python may call this member of a class without any code naming it."""
    if name[:2] != "__" or name in trust.CONSTRUCTORS or name in trust.UNCALLED:
        return False
    return callable(member) or type(member) in _PARTS


def _is_fixed_member(member: Any, name: str, owner: type) -> bool:
    if trust.role(owner) == "ours":
        return trust.is_our_function(trust.function_in(member)) or type(member) is types.MemberDescriptorType
    return name != "__init__" and trust.is_generated(member)
