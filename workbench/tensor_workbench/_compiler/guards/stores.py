"""The one effect on Python's state that a replay can repeat: a new value for an attribute or an item that was there."""

from __future__ import annotations

from collections import OrderedDict, defaultdict
from collections.abc import Container
from typing import Any, NamedTuple

from ..cache.signatures import describe

TABLES = (dict, list, OrderedDict, defaultdict)


class Table(NamedTuple):
    """A dict or a list that the walk has read. If it holds attributes, `keys` has those that were followed."""

    table: Any
    variable: str
    keys: Container[Any] | None


class Home(NamedTuple):
    """Where a value is kept: in a table or a cell, and there perhaps inside tuples."""

    table: Any
    key: Any
    indices: tuple[int, ...] = ()

    @property
    def slot(self) -> tuple[int, Any]:
        return id(self.table), self.key


class Contents:
    """What a table holds now, to compare with later."""

    def __init__(self, table: Any, keys: Container[Any] | None) -> None:
        self.table, self._keys = table, keys
        self._before = self._items()

    def _items(self) -> dict[Any, Any]:
        items = list(enumerate(self.table) if type(self.table) is list else self.table.items())
        return {key: x for key, x in items if type(key) in (str, int) and (self._keys is None or key in self._keys)}

    def replaced(self) -> dict[Any, Any]:
        """The old value of each key that has another now."""
        now = self._items()
        return {key: old for key, old in self._before.items() if not _is_same(old, now.get(key, old))}


def _is_same(old: Any, new: Any) -> bool:
    return old is new or (type(old) is type(new) in (int, float) and describe(old) == describe(new))
