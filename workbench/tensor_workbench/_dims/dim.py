"""Dims and lists of them, and the functions that name them after the variables they are assigned to."""

from __future__ import annotations

import dis
import functools
import itertools
import sys
from collections.abc import Iterator, Sequence
from types import CodeType
from typing import Any

from .._base.errors import ArgumentError, WorkbenchError
from .._core.layout import as_int
from .._core.methods import Methods
from .._dispatch.keys import CPU, DIMS, Keyed

_numbers = itertools.count()


class DimensionBindError(WorkbenchError, RuntimeError):
    """A dim was given two different sizes, or a list of dims two lengths."""


class DimensionMismatchError(WorkbenchError, ValueError, RuntimeError):
    """A tensor lacks a dim that the operation names, or has one that it cannot take."""


class Dim(Methods):
    """A named loop. Its size is set once, by its first use. As a value, it is the tensor of its indices.

    `==` builds a tensor, so compare dims with `is`.
    """

    __slots__ = ("_name", "_number", "_size")
    __hash__ = object.__hash__
    __array_priority__ = 1000
    ndim = 0

    def __init__(self, name: str = "d", size: int | None = None) -> None:
        self._keys, self._name, self._number = DIMS | CPU, name, next(_numbers)
        self._size: int | None = None
        if size is not None and size != -1:
            self.size = size

    @property
    def is_bound(self) -> bool:
        return self._size is not None

    @property
    def size(self) -> int:
        if self._size is None:
            raise ArgumentError(f"dim {self._name} is unbound; index a tensor with it, or set {self._name}.size")
        return self._size

    @size.setter
    def size(self, size: int) -> None:
        self._check(size := as_int(size, "a dim's size"))
        self._size = size

    def _check(self, size: int) -> None:
        if size < 0:
            raise ArgumentError(f"dim {self._name} cannot have the negative size {size}")
        if self._size not in (None, size):
            raise DimensionBindError(
                f"dim '{self._name}' is bound to size {self._size}, so it cannot bind to an axis of size {size}; "
                "use another dim for that axis"
            )

    def _axis(self) -> dict[str, str]:
        return {"id": f"dim{self._number}", "label": self._name}

    def __repr__(self) -> str:
        return self._name

    def __format__(self, spec: str) -> str:
        return format(self._name, spec)

    def __deepcopy__(self, memo: Any) -> Any:
        return self

    def __bool__(self) -> bool:
        return True

    # A dim is not a container or a number, although it shares the operators of a tensor.
    __iter__ = __index__ = __array__ = __reduce_ex__ = None  # type: ignore[assignment]


class DimList(Keyed):
    """A run of dims. Indexing with it, as with `...`, sets its length if that is still open."""

    def __init__(self, len_or_dims: int | Sequence[Any] | None = None, name: str | None = None) -> None:
        self._keys, self._name = DIMS, name
        self._dims: tuple[Dim, ...] | None = None
        if isinstance(len_or_dims, int):
            self.bind_len(len_or_dims)
        elif len_or_dims is not None:
            self._dims = tuple(d if isinstance(d, Dim) else self._member(i, d) for i, d in enumerate(len_or_dims))

    def _member(self, position: int, size: int | None = None) -> Dim:
        return Dim(f"{self._name or 'dim'}{position}", size)

    @property
    def is_bound(self) -> bool:
        return self._dims is not None

    def bind_len(self, size: int) -> None:
        """Set the number of dims."""
        if self._dims is None:
            self._dims = tuple(map(self._member, range(size)))
        elif len(self._dims) != size:
            raise DimensionBindError(f"{self!r} has {len(self._dims)} dims, so it cannot bind to {size} axes")

    def bind(self, sizes: Sequence[int]) -> None:
        """Set the number of dims and the size of each."""
        self.bind_len(len(sizes))
        for dim, size in zip(self, sizes, strict=True):
            dim.size = size

    def _bound(self) -> tuple[Dim, ...]:
        if self._dims is None:
            raise DimensionBindError(f"the length of {self!r} is not bound yet; index a tensor with it first")
        return self._dims

    def __len__(self) -> int:
        return len(self._bound())

    size = __len__

    def __iter__(self) -> Iterator[Dim]:
        return iter(self._bound())

    def __getitem__(self, key: int | slice) -> Any:
        return self._bound()[key]

    def __repr__(self) -> str:
        return f"*{self._name or 'dims'}" if self._dims is None else f"({', '.join(map(repr, self._dims))})"


_STORES = ("STORE_FAST", "STORE_NAME", "STORE_GLOBAL", "STORE_DEREF")


@functools.lru_cache(maxsize=1024)
def _assigned_names(code: CodeType, offset: int) -> tuple[str | None, ...]:
    """The targets to which the result of the call at `offset` is assigned. None stands for one with no plain name."""
    following = (i for i in dis.get_instructions(code) if i.offset > offset and i.opname != "EXTENDED_ARG")
    first = next(following)
    unpacks = first.opname == "UNPACK_SEQUENCE"
    count = first.argval if unpacks else int(first.opname.startswith(_STORES))
    names: list[str | None] = []
    for instruction in following if unpacks else [first]:
        if len(names) >= count or not instruction.opname.startswith(_STORES):
            break
        # From Python 3.13, one instruction may do two stores, or a store and a load.
        stored = instruction.argval if isinstance(instruction.argval, tuple) else (instruction.argval,)
        names += stored[: instruction.opname.count("STORE")]
        if "LOAD" in instruction.opname:
            break
    return tuple(names + [None] * count)[:count]


def _made(caller: str, make: Any, n: int | None, sizes: Sequence[Any] | None) -> Any:
    frame = sys._getframe(2)
    names = _assigned_names(frame.f_code, frame.f_lasti)
    if n is None and sizes is None and not names:
        raise SyntaxError(f"{caller}() takes its count from an assignment such as `i, j = {caller}()`; or pass n")
    count = n if n is not None else len(names if sizes is None else sizes)
    if sizes is not None and len(sizes) != count:
        raise ArgumentError(f"{caller}: expected {count} sizes, but got {len(sizes)}")
    made = [make((len(names) == count and names[i]) or f"d{i}", sizes and sizes[i]) for i in range(count)]
    return made[0] if count == 1 else tuple(made)


def dims(n: int | None = None, sizes: Sequence[int | None] | None = None) -> Any:
    """New dims, counted and named by the assignment: `batch, channel = dims()`."""
    return _made("dims", Dim, n, sizes)


def dimlists(n: int | None = None, sizes: Sequence[Any] | None = None) -> Any:
    """New lists of dims, counted and named by the assignment. Each of `sizes` is a length, a list of sizes or None."""
    return _made("dimlists", lambda name, size: DimList(size, name), n, sizes)
