"""A private copy of all that a call can reach, on which its Python can run unseen."""

from __future__ import annotations

import collections
import functools
import itertools
from collections.abc import Collection, Container, Iterator
from types import CellType, FunctionType, MethodType, SimpleNamespace
from typing import Any

from ..._core.node import Node
from ..._core.tensor import Tensor
from ...optim.optimizer import rates_as_tensors
from ..cache.signatures import Unplannable
from ..guards import trust
from ..guards.stores import Home
from ..guards.walk import Call, Walk

_COPIED = (object, SimpleNamespace, list, set, tuple, *trust.MAPPINGS)


def _with_item(items: Any, indices: tuple[int, ...], value: Any) -> Any:
    if not indices:
        return value
    return type(items)([_with_item(x, indices[1:], value) if i == indices[0] else x for i, x in enumerate(items)])


def _length(value: Any) -> Any:
    """The built-in `len` insists on a true int, and so would pin a size."""
    is_plain = isinstance(value, Tensor) and type(value).__len__ is Tensor.__len__ and value._data.ndim
    return value._data.shape[0] if is_plain else len(value)


class Double:
    """What only a class or a module leads to stays shared, so it must be safe from it."""

    def __init__(self, walk: Walk, call: Call, free: Collection[str]) -> None:
        """`free` has the paths of the tensors and numbers that will be given unknowns."""
        if free and "__class__" in walk.names:
            raise Unplannable("it calls `type`, which could tell a size that varies from an int", "use isinstance")
        names = {
            path.partition(" ")[0] for path, fact in walk.facts.items() if fact.kind == "code" and fact.token == id(len)
        }
        self._walk, self._stand_ins = walk, {"len": _length} if names == {"len"} else {}
        self._copy(call, shared={id(walk.tensors[0])})
        reached = Walk(self._call)
        shared = reached.objects.keys() & walk.objects.keys()
        if not shared.isdisjoint(self._made):  # An object must be one, by whichever way the code comes to it.
            self._copy(call, shared)
            reached = Walk(self._call)
        still_read = {home.slot for home in reached.homes.values()}
        paths = [path for path in free if walk.loose[path].tensor is None and self._home(path).slot in still_read]
        if path := next(itertools.chain(paths, self._exposed(reached)), None):
            why = f"it reaches `{path}` through a class or a method's globals, where a trace cannot stand in for it"
            raise Unplannable(why, "keep it on the module, or pass it in")
        rates = {id(rate): self._tensor(rate) for rate in walk.rates.values()}
        self._rates = {id(self.table(walk.objects[key][0])): rates[id(rate)] for key, rate in walk.rates.items()}
        self.tensors = [self._made[id(tensor)] for tensor in walk.tensors[1:]]

    def run(self) -> Any:
        function, args, kwargs = self._call
        rates_as_tensors.set(self._rates)
        return function(*args, **kwargs)

    def _home(self, path: str) -> Home:
        return self._walk.homes[self._walk.loose[path].variable]

    def _copy(self, call: Call, shared: Container[int]) -> None:
        function, args, kwargs = call
        self._shared, self._made, self._tables = shared, dict[int, Any](), dict[int, Any]()
        self._tables[id(args)] = [self.of(value) for value in args]
        self._call = self.of(function), self._tables[id(args)], self._table(kwargs)

    def _exposed(self, reached: Walk) -> Iterator[str]:
        """The paths of what is still shared and might be changed, if only for a while: a trace may stop half way."""
        for key, (value, at) in list(reached.objects.items())[1:]:
            holds_items = isinstance(value, (Tensor, *trust.SEQUENCES, *trust.MAPPINGS))
            if key in self._walk.objects and holds_items and not at.path.endswith((".__kwdefaults__", ".keywords")):
                yield reached.paths[key]
        own, classes = set(map(id, self._tables.values())), {b for cls in reached.constructed for b in cls.__mro__}
        for each in reached.namespaces:
            if id(each.entries) not in own and each.owner in (None, *classes):
                yield from reached.stored.intersection(each.entries)

    def holds(self, value: Any) -> bool:
        return any(value is made for made in (*self._made.values(), *self._tables.values()))

    def has(self, original: Any) -> bool:
        return id(original) in self._tables

    def table(self, original: Any) -> Any:
        """The copy of a dict, a list, a cell or the tuple of arguments."""
        return self._tables[id(original)]

    def put(self, path: str, number: Any) -> None:
        home = self._home(path)
        if type(table := self.table(home.table)) is CellType:
            table.cell_contents = _with_item(table.cell_contents, home.indices, number)
        else:
            table[home.key] = _with_item(table[home.key], home.indices, number)

    def of(self, value: Any) -> Any:
        kind = type(value)
        if id(value) in self._made:
            return self._made[id(value)]
        if kind is MethodType:
            return MethodType(self.of(value.__func__), self.of(value.__self__))
        if kind is functools.partial and not vars(value):
            return kind(self.of(value.func), *map(self.of, value.args), **self._table(value.keywords))
        if kind is tuple:
            items = tuple(map(self.of, value))
            return value if all(a is b for a, b in zip(items, value, strict=True)) else items
        if trust.is_compiled(value):
            return self.of(value.__wrapped__)
        if id(value) not in self._walk.objects or id(value) in self._shared:
            return value
        if kind is FunctionType:
            return self._function(value)
        base = Tensor if issubclass(kind, Tensor) else next((b for b in kind.__mro__ if trust.is_native(b)), None)
        has_slots = any(vars(each).get("__slots__") for each in trust.user_bases(kind))
        if base not in (Tensor, *_COPIED) or has_slots or hasattr(kind, "__del__"):
            return value
        made = self._tensor(value) if base is Tensor else self._instance(value, base)
        if kind.__dictoffset__:
            self._table(vars(value), vars(made))
        return made

    def _table(self, table: dict[Any, Any], made: dict[Any, Any] | None = None) -> dict[Any, Any]:
        made = self._tables[id(table)] = {} if made is None else made
        made.update({self.of(key): self.of(value) for key, value in list(table.items())})
        return made

    def _instance(self, value: Any, base: Any) -> Any:
        kind = type(value)
        items = [map(self.of, tuple.__iter__(value))] if base is tuple else []
        made = self._made[id(value)] = base.__new__(kind, *items)
        if base is list:
            self._tables[id(value)] = made
            list.extend(made, map(self.of, list.copy(value)))
        elif base is set:
            if any(self.of(item) is not item for item in set.copy(value)):
                raise Unplannable("a set of objects has an order that its copy would not have")
            set.update(made, set.copy(value))
        elif base in trust.MAPPINGS:
            self._tables[id(value)] = made
            for key, item in list(base.items(value)):
                base.__setitem__(made, self.of(key), self.of(item))
            if base is collections.defaultdict:
                made.default_factory = self.of(value.default_factory)
        return made

    def _tensor(self, tensor: Tensor) -> Tensor:
        made = self._made[id(tensor)] = object.__new__(type(tensor))
        made._data, made.dtype, made._keys = tensor._data, tensor.dtype, tensor._keys
        made._edge = made._storage = made._view = made._wrapped = None
        made._grad = self.of(tensor._grad)
        if tensor._edge is not None:
            Node("input", lambda *_: (), [], (), [(tensor._data.shape, tensor.dtype)]).adopt(made)
        return made

    def _function(self, function: FunctionType) -> FunctionType:
        """Its variables are filled in last, since they may lead back to it."""
        home, cells = function.__globals__, function.__closure__ or ()
        is_new = id(home) not in self._tables and not trust.is_ours(home.get("__name__", ""))
        if is_new:
            self._tables[id(home)] = self._stand_ins | home
        new_cells = [cell for cell in cells if id(cell) not in self._tables]
        self._tables.update({id(cell): CellType() for cell in new_cells})
        scope, closure = self._tables.get(id(home), home), tuple(map(self.table, cells))
        made = self._made[id(function)] = FunctionType(function.__code__, scope, function.__name__, None, closure)
        made.__module__, made.__qualname__, made.__doc__ = function.__module__, function.__qualname__, function.__doc__
        for cell in new_cells:
            self.table(cell).cell_contents = self.of(cell.cell_contents)
        for owner, name in self._walk.variables if is_new else ():
            if owner == id(home) and name in home:
                scope[name] = self.of(home[name])
        made.__defaults__, made.__kwdefaults__ = self.of(function.__defaults__), self.of(function.__kwdefaults__)
        self._table(vars(function), vars(made))
        return made
