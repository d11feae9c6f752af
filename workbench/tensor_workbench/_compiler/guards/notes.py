"""What a walk writes down: facts that can be compared and explained, and the lines of code that check them quickly."""

from __future__ import annotations

import struct
from collections import deque
from typing import Any, NamedTuple

import numpy as np

from ..._base import dtypes
from ..._base.location import Site, locate
from ..._core.device import device
from ..._core.layout import Size
from ..._core.tensor import Tensor, make
from ..._dispatch.keys import CPU
from .privacy import marked
from .stores import Home, Table

bits = struct.Struct("d").pack
PARTIAL = "<the rest>"  # A fact under this path says that the walk stopped early.
ARGUMENTS = "the arguments"
_MAX_REASONS = 12
_SINGLETONS = {type(None), bool, type(...), type(NotImplemented), *map(type, dtypes.ALL)}
_EXACT = {int, str, bytes, range, device}
_PLAIN_ITEMS = {int, float, bool, str, type(None)}


def scalar(value: float, dtype: dtypes.dtype) -> Tensor:
    return make(np.array(value, dtype._numpy), dtype, CPU)


def requiring(condition: str) -> str:
    return f"if not ({condition}): return"


def is_plain_tuple(value: Any) -> bool:
    return type(value) in (tuple, Size) and len(value) < 16 and all(type(item) in _PLAIN_ITEMS for item in value)


class Fact(NamedTuple):
    """One thing that must stay as it is. `token` tells apart values that read the same."""

    kind: str
    text: str
    token: Any
    parent: str


class Place(NamedTuple):
    """Where a value was found: in the generated check, in the user's words, and in the user's code."""

    variable: str
    path: str
    parent: str = ""
    site: Site | None = None


class Loose(NamedTuple):
    """How a guard can admit any value of a number, or any sizes of a tensor, and describe what it found instead."""

    variable: str
    lines: dict[int, str]  # What stands in place of these lines.
    description: str
    tensor: int | None  # Its place among the tensors.


class Notes:
    """The output of a walk. Its facts, lines and constants do not refer to the user's data."""

    def __init__(self, earlier: dict[int, dict[Any, Any]]) -> None:
        """`earlier` has, by the id of a table, values to see in place of those that it holds."""
        self.earlier = earlier
        self.tables: dict[int, Table] = {}  # By its id.
        self.homes: dict[str, Home] = {}  # By variable.
        self.loose: dict[str, Loose] = {}  # By path.
        self.facts: dict[str, Fact] = {}
        self.lines: list[str] = []
        self.constants: dict[int, tuple[str, Any]] = {}
        self.reasons: list[Any] = []
        self.tensors: list[Tensor] = []
        self.arrays: list[np.ndarray] = []
        self.rates: dict[int, Tensor] = {}  # By the id of a parameter group.
        self.exact_rates: dict[int, str] = {}  # By its place among the tensors, what would hold a rate fixed.
        self.aliased: set[int] = set()  # The ids of objects that were reached by more than one path.
        self.words: set[Any] = set()  # The strings and names that the code mentions.
        self.tensor_places: list[Place] = []
        self.objects: dict[int, tuple[Any, Place]] = {}
        self.queue: deque[tuple[Any, Place]] = deque()

    def constant(self, value: Any) -> str:
        return self.constants.setdefault(id(value), (f"c{len(self.constants)}", value))[0]

    def require(self, condition: str) -> None:
        self.lines.append(requiring(condition))

    def fetch(self, expression: str, path: str, parent: str, site: Site | None) -> Place:
        variable = f"v{len(self.lines)}"
        self.lines.append(f"{variable} = {expression}")
        return Place(variable, path, parent, site)

    def follow(self, value: Any, expression: str, path: str, parent: Place, site: Site | None = None) -> str:
        self.queue.append((value, at := self.fetch(expression, path, parent.path, site or parent.site)))
        return at.variable

    def unpack(self, expression: str, values: Any, paths: list[str], parent: Place, home: Any = None) -> None:
        """Follow each item, of the table `home` if any. The generated line raises if their number has changed."""
        names = [f"v{len(self.lines)}_{i}" for i in range(len(paths))]
        self.lines.append(f"[{', '.join(names)}] = {expression}")
        keys = list(home) if isinstance(home, dict) else range(len(paths))
        earlier, outer = self.earlier.get(id(home)), self.homes.get(expression) if type(values) is tuple else None
        for value, name, path, key in zip(values, names, paths, keys, strict=True):
            if home is not None:
                self.homes[name] = Home(home, key)
            elif outer is not None:
                self.homes[name] = outer._replace(indices=(*outer.indices, key))
            value = earlier.get(key, value) if earlier else value
            self.queue.append((value, Place(name, path, parent.path, parent.site)))

    def table(self, table: Any, variable: str, keys: Any = None) -> None:
        first = self.tables.setdefault(id(table), Table(table, variable, keys))
        if first.variable != variable:  # Two objects with one `__dict__`.
            self.require(f"{variable} is {first.variable}")

    def note(self, at: Place, kind: str, text: str, token: Any = None) -> Place:
        """Record a fact, under a path that no other has."""
        path, copy = at.path, 1
        while path in self.facts:
            copy += 1
            path = f"{at.path} ({copy})"
        self.facts[path] = Fact(kind, text, token, at.parent)
        return at if copy == 1 else at._replace(path=path)

    def forbid(self, at: Place, reason: str, fix: str) -> None:
        if len(self.reasons) < _MAX_REASONS and all(reason != known["reason"] for known in self.reasons):
            location = locate(at.site)
            where = location and location._asdict()
            self.reasons.append({"reason": reason, "source": at.path, "location": where, "fix": fix})

    def pin(self, value: Any, at: Place, kind: str = "code") -> Place:
        """Guard by identity, which keeps the value alive: for classes, modules and the library's functions."""
        self.require(f"{at.variable} is {self.constant(value)}")
        name = getattr(value, "__name__", None)
        return self.note(at, kind, name if type(name) is str else type(value).__name__, id(value))

    def atom(self, value: Any, at: Place) -> bool:
        """Guard an immutable value, if it is one. Floats go by their bits, which is right for -0.0 and NaN."""
        kind, v, token = type(value), at.variable, None
        if kind in _SINGLETONS:
            self.require(f"{v} is {self.constant(value)}")
        else:
            if kind is float:
                token = bits(value)
                same = f"{v} == {self.constant(value)}" if abs(value) > 0 else f"bits({v}) == {token!r}"
            elif kind in _EXACT:
                same = f"{v} == {self.constant(value)}" if kind is not range else f"repr({v}) == {repr(value)!r}"
            elif kind is complex:
                token = bits(value.real) + bits(value.imag)
                same = f"bits({v}.real) + bits({v}.imag) == {token!r}"
            elif issubclass(kind, (np.number, np.bool_)):
                token = value.tobytes()
                same = f"{v}.tobytes() == {token!r}"
            else:
                return False
            self.require(f"{v} is {self.constant(value)} or type({v}) is {self.constant(kind)} and {same}")
        if kind is str or kind is bytes:
            text, token = marked(value, "a string"), value
        else:
            text = hex(value) if kind is int and value.bit_length() > 256 else repr(value)
        at = self.note(at, "float" if kind is float else "int" if kind is int else "value", text, token)
        if (kind is int or kind is float) and v in self.homes:
            condition, description = f"type({v}) is {self.constant(kind)}", v if kind is int else f"describe({v})"
            self.loose[at.path] = Loose(v, {len(self.lines) - 1: requiring(condition)}, description, None)
        return True

    def lift(self, group: dict[str, Any], dtype: dtypes.dtype, at: Place) -> None:
        """Make a group's learning rate one of the call's tensors, so that any value of it replays."""
        self.require(f"isinstance({at.variable}, float)")
        self.note(at, "value", "a float")
        self.rates[id(group)] = scalar(group["lr"], dtype)
        self.exact_rates[len(self.tensors)] = f"bits({at.variable}) == {bits(group['lr'])!r}"
        self.tensors.append(self.rates[id(group)])
        self.tensor_places.append(self.fetch(f"scalar({at.variable}, {self.constant(dtype)})", *at[1:]))

    def first_sight(self, value: Any, at: Place) -> bool:
        """Whether this mutable object is new to the walk. If not, it must always be the one that was seen."""
        first = self.objects.get(id(value))
        if first is not None:
            self.aliased.add(id(value))
            self.require(f"{at.variable} is {first[1].variable}")
            self.note(at, "alias", f"the same object as {first[1].path}")
        return first is None
