"""Builders of the standard library's and NumPy's values, by the names that pickles call them by.

Each takes the reader and the file's arguments. It checks them, and pays for what it copies, before it builds. Until its
exact type is known, an argument is not compared, iterated or tested: it may be a huge range, or have its own methods.
"""

from __future__ import annotations

import collections
import datetime
import decimal
import fractions
import functools
import math
import os
import pathlib
import random
import re
import types
import uuid
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from .._base import dtypes
from .._core.layout import Size
from ._source import CheckpointError, require
from ._trust import path_of

if TYPE_CHECKING:
    from ._unpickler import Unpickler

Builder = Callable[..., Any]
_NONE = type(None)
_POINTER = 16  # The most that a container spends on each entry, apart from the entry itself.


class Pending:
    """Stands for a value that a pickle gives in two steps. The value is built once, when its state arrives."""

    def __init__(self, finish: Callable[[Any], Any]) -> None:
        self.finish, self.value, self.is_built = finish, None, False


def plain(reader: Unpickler, value: Any, depth: int = 0) -> Any:
    """The value, which must be a small tree of built-in containers, numbers, text and NumPy's own parts."""
    reader.spend(_POINTER)
    if type(value) in (tuple, list, dict):
        require(depth < 8, "a state is nested too deeply")
        for part in value.items() if type(value) is dict else value:
            plain(reader, part, depth + 1)
    elif type(value) is np.ndarray:
        require(value.dtype.kind in "iu" and value.size <= 1024, "a state holds an array that is not a small one")
    elif not issubclass(type(value), np.dtype | np.random.SeedSequence):
        require(type(value) in (_NONE, bool, int, float, str, bytes), f"a state holds a {type(value).__name__}")
    return value


def _from_state(finish: Callable[[Any], Any]) -> Builder:
    return lambda reader, *blank: Pending(lambda state: finish(plain(reader, state)))


def ints(values: Any) -> tuple[int, ...]:
    valid = type(values) in (tuple, list, Size) and len(values) <= 64 and all(type(n) is int for n in values)
    require(valid and all(abs(n) < 1 << 63 for n in values), "a shape is not a short list of integers")
    return tuple(values)


def from_parts(make: Builder, *kinds: type) -> Builder:
    """A builder for a value that is made from plain parts of these types."""

    def build(reader: Unpickler, *args: Any) -> Any:
        require(all(type(arg) in kinds for arg in args), f"the parts of a {make.__name__} have the wrong types")
        reader.spend(sum(arg.__sizeof__() for arg in args))
        return make(*args)

    return build


def _entries(reader: Unpickler, entries: Any) -> Any:
    require(type(entries) in (list, tuple, dict), "a container is not made from a list")
    reader.spend(_POINTER * len(entries))
    return entries


def _keyed(kind: type) -> Builder:
    def build(reader: Unpickler, entries: Any = ()) -> Any:
        for key in _entries(reader, entries):
            reader.check_key(key)
        return kind(entries)

    return build


def _ordered_dict(reader: Unpickler, pairs: Any = ()) -> Any:
    made = reader.blank(collections.OrderedDict())
    for pair in _entries(reader, pairs):
        key, value = _entries(reader, pair)
        made[reader.check_key(key)] = value
    return made


def _deque(reader: Unpickler, entries: Any = (), maxlen: Any = None) -> Any:
    return reader.nest(collections.deque(_entries(reader, entries), plain(reader, maxlen)), entries)


def _bytes(kind: type) -> Builder:
    def build(reader: Unpickler, data: Any = b"", encoding: str = "latin1") -> Any:
        require(
            type(data) in (bytes, str) and plain(reader, encoding) in ("latin1", "latin-1"),
            "some bytes are not given as bytes",
        )
        reader.spend(len(data))
        return kind(data.encode("latin1") if isinstance(data, str) else data)

    return build


def _partial(reader: Unpickler, function: Any) -> Pending:
    def finish(state: Any) -> Any:
        function, args, keywords, attributes = state
        require(issubclass(type(function), type | types.FunctionType), "a partial function has no function")
        made = functools.partial(function, *_entries(reader, args), **reader.attributes(keywords))
        vars(made).update(reader.attributes(attributes))
        return made

    return Pending(finish)


def _python_generator(state: Any) -> random.Random:
    made = random.Random(0)
    require(type(state[0]) is int, "a random state has no version")
    made.setstate(state)
    return made


def _dtype(reader: Unpickler, code: Any, *flags: Any) -> Pending:
    def finish(state: Any) -> np.dtype:
        _, order, subarray, names, fields, size, _, _, *metadata = plain(reader, state)
        if isinstance(code, dtypes.dtype):  # One of ml_dtypes'.
            return code._numpy
        require(re.fullmatch(r"[biufcSUVOMm]\d{1,9}", code) and order in ("<", ">", "|", "="), "a dtype is unknown")
        if code[0] in "Mm":
            unit, multiple, *_ = metadata[0][1]
            return np.dtype(f"{order}{code}[{multiple:d}{unit.decode()}]" if unit != b"generic" else order + code)
        if subarray is None and names is None:
            return np.dtype("O" if code[0] == "O" else order + code)
        parts = [subarray] if names is None else [fields[reader.check_key(name)] for name in _entries(reader, names)]
        require(all(isinstance(part[0], np.dtype) for part in parts), "a field of a record has no dtype")
        if any(part[0].hasobject or part[0].base.names for part in parts):
            raise CheckpointError("it holds NumPy records with objects or records in them, which are not supported")
        if names is None:
            return np.dtype((subarray[0], ints(subarray[1])))
        formats, offsets = [part[0] for part in parts], [ints(part[1:2])[0] for part in parts]
        return np.dtype({"names": names, "formats": formats, "offsets": offsets, "itemsize": size})

    return Pending(finish)


def _array(reader: Unpickler, data: Any, dtype: Any, shape: Any, order: Any, axes: Any = None) -> np.ndarray:
    """A new array that owns its memory."""
    shape = ints(shape)
    require(isinstance(dtype, np.dtype) and not dtype.shape and min(shape, default=0) >= 0, "an array has no layout")
    count = math.prod(shape)
    if dtype.hasobject:
        require(type(data) is list and len(data) == count, "an array has the wrong number of objects")
        if dtype.kind == "O":
            return reader.nest(np.fromiter(_entries(reader, data), dtype, count).reshape(shape), data)
        require(all(type(text) is str for text in data), "an array of text holds something else")
        reader.spend(sum(map(len, data)) + _POINTER * count)
        return np.array(data, dtype).reshape(shape)
    data = data.encode("latin1") if type(data) is str else data
    require(type(data) in (bytes, bytearray) and len(data) == count * dtype.itemsize, "an array has the wrong size")
    reader.spend(len(data) + count)
    made = np.ndarray(shape, dtype, data, order="F" if plain(reader, order) == "F" else "C").copy("K")
    if dtype.kind == "U":
        codes = np.frombuffer(data, np.dtype("u4").newbyteorder(dtype.byteorder))
        require(codes.max(initial=0) <= 0x10FFFF, "an array of text holds something else")
    return made if axes is None else made.transpose(ints(axes))


def _reconstruct(reader: Unpickler, kind: Any, *blank: Any) -> Pending:
    def finish(state: Any) -> np.ndarray:
        shape, dtype, by_columns, data = state[-4:]
        return _array(reader, data, dtype, shape, "F" if by_columns is True else "C")

    require(kind is np.ndarray, "an array is of a subclass")
    return Pending(finish)


def _scalar(reader: Unpickler, dtype: Any, data: Any = b"") -> Any:
    return _array(reader, data, dtype, (), "C")[()]


def _seed_sequence(state: Any) -> Any:
    entropy, children, _, size, key = state[:5]
    parts = entropy if type(entropy) in (list, tuple) else [entropy]
    is_small = all(type(part) is int and part.bit_length() < 4096 for part in parts) and len(parts) <= 64 >= size
    require(is_small, "a random seed is too large")
    return np.random.SeedSequence(entropy, spawn_key=ints(key), pool_size=size, n_children_spawned=children)


_BIT_GENERATORS = ("MT19937", "PCG64", "PCG64DXSM", "Philox", "SFC64")


def _restored_bits(state: Any) -> Any:
    """NumPy does not check the positions in a state, and would read from them."""
    state, seeds = state if type(state) is tuple else (state, None)
    require(state["bit_generator"] in _BIT_GENERATORS, "a random generator is of an unknown kind")
    valid = 0 <= state["state"].get("pos", 0) <= 624 and 0 <= state.get("buffer_pos", 0) <= 4
    require(valid, "a random generator's position lies outside its state")
    bits = getattr(np.random, state["bit_generator"])(seeds if type(seeds) is np.random.SeedSequence else 0)
    bits.state = state
    return bits


def _numpy_generator(reader: Unpickler, bits: Any, *maker: Any) -> Any:
    if issubclass(type(bits), np.random.BitGenerator):
        return np.random.Generator(bits)
    return Pending(lambda state: np.random.Generator(_restored_bits(plain(reader, state))))


def _random_state(state: Any) -> Any:
    made = np.random.RandomState(_restored_bits(state))
    made.set_state(state)
    return made


def _text_dtype(reader: Unpickler, coerce: Any, *missing: Any) -> Any:
    require(not missing, "an array of text has a marker for missing values")
    return np.dtypes.StringDType(coerce=bool(plain(reader, coerce)))


_TIMES = (datetime.date, datetime.time, datetime.datetime, datetime.timedelta, datetime.timezone)
_WINDOWS = os.name == "nt"
# A class is known by the object, so that a file can also hold it as a value, as a `defaultdict` does its factory.
CLASSES: dict[type, Builder | None] = {
    **dict.fromkeys((bool, int, float, str, list, tuple, dict, np.ndarray)),
    **{kind: _keyed(kind) for kind in (set, frozenset, collections.Counter)},
    **{kind: _bytes(kind) for kind in (bytes, bytearray)},
    **{kind: from_parts(kind, int, bytes, str, datetime.timezone, datetime.timedelta) for kind in _TIMES},
    **{kind: from_parts(kind, str) for kind in (pathlib.PurePosixPath, pathlib.PureWindowsPath, decimal.Decimal)},
    pathlib.PosixPath: from_parts(pathlib.PurePosixPath if _WINDOWS else pathlib.PosixPath, str),
    pathlib.WindowsPath: from_parts(pathlib.WindowsPath if _WINDOWS else pathlib.PureWindowsPath, str),
    complex: from_parts(complex, float),
    range: from_parts(range, int),
    slice: from_parts(slice, int, float, str, _NONE),
    fractions.Fraction: from_parts(fractions.Fraction, int),
    uuid.UUID: _from_state(lambda state: uuid.UUID(int=state["int"])),
    random.Random: _from_state(_python_generator),
    functools.partial: _partial,
    collections.OrderedDict: _ordered_dict,
    collections.defaultdict: lambda reader, factory=None: collections.defaultdict(factory),
    collections.deque: _deque,
    np.dtype: _dtype,
    **dict.fromkeys(set(np.sctypeDict.values()) - {np.void, np.object_}),
    **dict.fromkeys((np.random.SeedSequence, *(getattr(np.random, name) for name in _BIT_GENERATORS))),
}
FUNCTIONS: dict[str, Builder] = {
    "_codecs.encode": _bytes(bytes),
    "numpy.core.multiarray._reconstruct": _reconstruct,
    "numpy.core.multiarray.scalar": _scalar,
    "numpy.core.numeric._frombuffer": _array,
    "numpy.core._internal._convert_to_stringdtype_kwargs": _text_dtype,
    "numpy.random.bit_generator.__pyx_unpickle_SeedSequence": _from_state(_seed_sequence),
    "numpy.random._pickle.__bit_generator_ctor": _from_state(_restored_bits),
    "numpy.random._pickle.__generator_ctor": _numpy_generator,
    "numpy.random._pickle.__randomstate_ctor": _from_state(_random_state),
}
CONSTANTS: dict[str, Any] = {path_of(kind): kind for kind in CLASSES} | {
    "builtins.xrange": range,  # The names of protocol 2.
    "builtins.unicode": str,
    "builtins.long": int,
    "builtins.Ellipsis": Ellipsis,
}
