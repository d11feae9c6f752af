"""What a piece of bytecode can read, on each supported Python."""

from __future__ import annotations

import dis
import functools
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from types import CodeType
from typing import Any, NamedTuple

from ..._base.location import Site

_LOAD_ATTRIBUTE = {"LOAD_ATTR", "LOAD_METHOD"}
_STORE_ATTRIBUTE = {"STORE_ATTR", "DELETE_ATTR"}
_LOAD_VARIABLE = {"LOAD_FAST", "LOAD_FAST_BORROW", "LOAD_FAST_CHECK", "LOAD_DEREF", "LOAD_GLOBAL"}
_NOISE = {"EXTENDED_ARG", "PRECALL", "PUSH_NULL", "NOP", "NOT_TAKEN"}
_UNFOLLOWED = {"LOAD_BUILD_CLASS": "defines a class", "MATCH_CLASS": "matches a class pattern"}
# Attributes through which code reaches state that it does not name, or that no guard covers.
_REFLECTIVE = set(
    """__dict__ __getattribute__ __setattr__ __delattr__ __globals__ __closure__ __code__ __defaults__ __kwdefaults__
    __builtins__ __subclasses__ __mro__ __bases__ __base__ __reduce__ __reduce_ex__ __getstate__ __traceback__
    __annotations__ __dataclass_fields__ gi_frame data_ptr storage_offset untyped_storage is_set_to _base _version
    _data __annotate__ __annotate_func__""".split()  # noqa: SIM905
)


class Load(NamedTuple):
    """A global or free variable, and the attributes taken from it at once: `wb.nn.functional.gelu`."""

    name: str
    is_global: bool
    attributes: tuple[str, ...]


@dataclass
class Reads:
    """A summary of one function's code, with the functions and comprehensions inside it."""

    loads: dict[Load, Site] = field(default_factory=dict)
    attributes: dict[str, Site] = field(default_factory=dict)  # Other than those in `loads`.
    stored: set[str] = field(default_factory=set)
    imports: dict[str, Site] = field(default_factory=dict)
    obstacles: dict[str, Site] = field(default_factory=dict)  # Each completes "the function ...".
    words: set[Any] = field(default_factory=set)  # Its strings, and the names of the variables that it reads.


def _format_fields(text: str) -> list[str]:
    """The attributes that a string would read as a template, as in `"{0.rate}".format(settings)`."""
    return [name for field in re.findall(r"\{([^{}:!]*)", text) for name in re.findall(r"\.(\w+)", field)]


def _instructions(code: CodeType) -> list[dis.Instruction]:
    kept, landing = [], False
    for instruction in dis.get_instructions(code):
        landing = landing or instruction.is_jump_target
        if instruction.opname in _NOISE:
            continue
        if landing:  # A marker, so that no pattern matches across the end of a branch.
            kept.append(instruction._replace(opname="LANDING"))
        kept.append(instruction)
        landing = False
    return kept


def _after_attributes(instructions: list[dis.Instruction], start: int) -> int:
    while instructions[start].opname in _LOAD_ATTRIBUTE:
        start += 1
    return start


def _constant_name(instructions: list[dis.Instruction], start: int) -> str | None:
    """The name in `getattr(a.b, "name")` or `getattr(a.b, "name", default)`, whose arguments begin at `start`."""
    if instructions[start].opname not in _LOAD_VARIABLE:
        return None
    at = _after_attributes(instructions, start + 1)
    name = instructions[at]
    if name.opname != "LOAD_CONST" or type(name.argval) is not str:
        return None
    has_default = instructions[at + 1].opname in (*_LOAD_VARIABLE, "LOAD_CONST", "LOAD_SMALL_INT")
    call = instructions[_after_attributes(instructions, at + 2) if has_default else at + 1]
    return name.argval if call.opname == "CALL" and call.arg == 2 + has_default else None


def _nest(code: CodeType, free: frozenset[str]) -> Iterator[tuple[CodeType, frozenset[str]]]:
    """Each code object, with those of its variables that live in the outermost function's closure."""
    yield code, free
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nest(constant, free.difference(code.co_cellvars).intersection(constant.co_freevars))


def _flattened(value: Any) -> list[Any]:
    return [leaf for item in value for leaf in _flattened(item)] if type(value) in (tuple, frozenset) else [value]


def _scan(found: Reads, code: CodeType, free: frozenset[str]) -> None:
    instructions, chained = _instructions(code), 0
    for at, instruction in enumerate(instructions):
        op, name, site = instruction.opname, instruction.argval, (code, instruction.offset)
        attribute = None
        if "LOAD_" in op:
            found.words.update(word for word in _flattened(name) if type(word) in (str, bytes))
        if op == "LOAD_GLOBAL" or (op == "LOAD_DEREF" and name in free):
            if name in ("getattr", "hasattr") and (attribute := _constant_name(instructions, at + 1)):
                found.loads.setdefault(Load(name, op == "LOAD_GLOBAL", ("<constant>",)), site)
            else:
                chained = _after_attributes(instructions, at + 1)
                attributes = tuple(each.argval for each in instructions[at + 1 : chained])
                found.loads.setdefault(Load(name, op == "LOAD_GLOBAL", attributes), site)
        elif op in _LOAD_ATTRIBUTE or op in _STORE_ATTRIBUTE or op in ("LOAD_SUPER_ATTR", "IMPORT_FROM"):
            attribute = name
            if op in _STORE_ATTRIBUTE:
                found.stored.add(name)
        elif op in ("STORE_GLOBAL", "DELETE_GLOBAL") or (op in ("STORE_DEREF", "DELETE_DEREF") and name in free):
            found.obstacles.setdefault(f"assigns to the outer variable `{name}`", site)
        elif op == "IMPORT_NAME":
            found.imports.setdefault("." * instructions[at - 2].argval + name, site)
        elif op == "LOAD_CONST" and type(name) is str:
            found.attributes.update(dict.fromkeys(_format_fields(name), site))
        elif op.startswith("FORMAT_"):
            found.attributes.setdefault("__repr__", site)
        elif op in _UNFOLLOWED:
            found.obstacles.setdefault(_UNFOLLOWED[op], site)
        if attribute in ("format", "format_map") and instructions[at - 1].opname != "LOAD_CONST":
            found.obstacles.setdefault("fills in a template that could name any attribute", site)
        elif attribute in _REFLECTIVE or (attribute == "__init__" and code.co_name != "__init__"):
            found.obstacles.setdefault(f"uses `{attribute}`", site)
        elif attribute and at >= chained:
            found.attributes.setdefault(attribute, site)


@functools.lru_cache(maxsize=2048)
def _reads(code: CodeType, file: str) -> Reads:
    found = Reads()
    for inner, free in _nest(code, frozenset(code.co_freevars)):
        _scan(found, inner, free)
    return found


def reads(code: CodeType) -> Reads:
    return _reads(code, code.co_filename)  # Code objects from different files can be equal.


def own_attributes(code: CodeType) -> set[str]:
    """The attributes that a method takes from, or gives to, `self` or `cls`."""
    names = set()
    for inner, _ in _nest(code, frozenset()):
        previous = None
        for instruction in _instructions(inner):
            if previous in ("self", "cls") and instruction.opname in _LOAD_ATTRIBUTE | _STORE_ATTRIBUTE:
                names.add(instruction.argval)
            value = instruction.argval
            previous = value[-1] if type(value) is tuple and value else value  # 3.13 loads two variables at once.
    return names
