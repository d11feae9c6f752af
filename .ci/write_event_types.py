"""Writes the schemas of events as TypeScript. With --check it only verifies that the file is up to date."""

import sys
import types
import typing
from pathlib import Path

from tensor_workbench._base import kinds

TARGET = Path(__file__).parents[1] / "extensions/src/events.ts"
PLAIN = {str: "string", int: "number", float: "number", bool: "boolean", type(None): "null"}
# Once recorded, a link to another event is its index.
RECORDED = {"Span": int}


def typescript(hint):
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if origin in (typing.Union, types.UnionType):
        return " | ".join(dict.fromkeys(map(typescript, arguments)))
    if origin is typing.Literal:
        return " | ".join(f'"{value}"' for value in arguments)
    if origin is list:
        item = typescript(arguments[0])
        return f"({item})[]" if "|" in item else f"{item}[]"
    if origin is typing.NotRequired:
        return typescript(arguments[0])
    return hint.__name__ if typing.is_typeddict(hint) else PLAIN[hint]


def interface(schema):
    hints = typing.get_type_hints(schema, localns=RECORDED, include_extras=True)
    shared = kinds.Common.__annotations__
    extends = schema is not kinds.Common and shared.keys() <= hints.keys()
    optional = {name for name, hint in hints.items() if typing.get_origin(hint) is typing.NotRequired}
    fields = [
        f"  {name}{'?' * (name in optional or not schema.__total__)}: {typescript(hint)};\n"
        for name, hint in hints.items()
        if not (extends and name in shared)
    ]
    return f"export interface {schema.__name__}{' extends Common' * extends} {{\n{''.join(fields)}}}\n"


def source():
    schemas = [value for value in vars(kinds).values() if typing.is_typeddict(value)]
    header = "/** The data of each kind of event. Written by `make stub` from `_base/kinds.py`: do not edit. */\n"
    return "\n".join([header, *map(interface, schemas)])


if __name__ == "__main__":
    if "--check" not in sys.argv:
        TARGET.write_text(source(), "utf-8")
    elif TARGET.read_text("utf-8") != source():
        sys.exit(f"{TARGET.name} is out of date: run `make stub`")
