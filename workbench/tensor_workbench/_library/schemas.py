"""The signature of a user's operator, from a schema string or from a function's annotations."""

from __future__ import annotations

import ast
import inspect
import re
from collections.abc import Callable, Sequence
from inspect import Parameter
from types import UnionType
from typing import Any, Union, get_args, get_origin

from .._base.dtypes import dtype
from .._base.errors import ArgumentError, DispatchError
from .._core.device import device
from .._core.tensor import Tensor

_TYPES = {
    Tensor: "Tensor",
    int: "SymInt",
    float: "float",
    bool: "bool",
    str: "str",
    dtype: "ScalarType",
    device: "Device",
}
_SCHEMA = re.compile(r"\s*(?:(?:\w+::)?(\w+))?\s*\((.*)\)\s*->.+", re.DOTALL)
_PARAMETER = re.compile(r"(\w+(?:\(.*?\))?[\[\]\d?]*)\s+(\w+)\s*(?:=\s*(.+))?")
# Splits at commas that are outside brackets.
_COMMA = re.compile(r",(?![^\[(]*[\])])")


def _role(kind: str) -> str:
    """The annotation that the dispatcher reads: see `_dispatch/schema.py`."""
    if "Tensor" not in kind:
        return "Any"
    if re.search(r"\[\d*\]|list|List|Sequence|tuple", kind):
        return "Tensors"
    return "Tensor | None" if re.search(r"\?|None|Optional|\||Union", kind) else "Tensor"


def parse(schema: str) -> tuple[str | None, inspect.Signature, list[str]]:
    """The name if the schema gives one, the signature, and the arguments that it marks as changed."""
    example = "'scale(Tensor x, float factor=2.0) -> Tensor'"
    match = _SCHEMA.fullmatch(schema)
    if not match:
        raise DispatchError(f"cannot read the schema {schema!r}; write one like {example}")
    parameters, mutated, kind = [], [], inspect._ParameterKind.POSITIONAL_OR_KEYWORD
    try:
        for text in filter(None, map(str.strip, _COMMA.split(match[2]))):
            if text == "*":
                kind = Parameter.KEYWORD_ONLY
                continue
            found = _PARAMETER.fullmatch(text)
            if not found:
                raise ValueError(f"{text!r} is not a type and a name")
            default = Parameter.empty if found[3] is None else ast.literal_eval(found[3])
            parameters.append(Parameter(found[2], kind, default=default, annotation=_role(found[1])))
            mutated += [found[2]] * ("!" in found[1])
        return match[1], inspect.Signature(parameters), mutated
    except (ValueError, SyntaxError) as error:
        raise DispatchError(f"cannot read the schema {schema!r} ({error}); write one like {example}") from None


def text_of(function: Callable[..., Any], mutates: Any) -> str:
    """The schema of a function whose parameters and result are all annotated."""
    signature, parts = inspect.signature(function, eval_str=True), []
    for position, (name, parameter) in enumerate(signature.parameters.items()):
        kind = _schema_type(parameter.annotation, name)
        if kind.startswith("Tensor") and (mutates == "unknown" or name in mutates):
            kind = kind.replace("Tensor", f"Tensor(a{position}!)")
        default = "" if parameter.default is Parameter.empty else f"={parameter.default!r}".replace("'", '"')
        parts += ["*"] * (parameter.kind is Parameter.KEYWORD_ONLY and "*" not in parts) + [f"{kind} {name}{default}"]
    return f"({', '.join(parts)}) -> {_schema_type(signature.return_annotation, 'the result')}"


def _schema_type(annotation: Any, name: str) -> str:
    origin, parts = get_origin(annotation), [part for part in get_args(annotation) if part is not type(None)]
    if annotation is None or annotation in _TYPES:
        return _TYPES.get(annotation, "()")
    if origin in (Union, UnionType):
        kind = "Scalar" if {int, float} <= set(parts) else _schema_type(parts[0], name) if len(parts) == 1 else ""
        if kind:
            return kind + "?" * (type(None) in get_args(annotation))
    elif origin is tuple and ... not in parts:
        return f"({', '.join(_schema_type(part, name) for part in parts)})"
    elif origin in (list, tuple, Sequence):
        return _schema_type(parts[0], name) + "[]"
    raise ArgumentError(f"annotate {name} as a Tensor, number, str, dtype or device, or a list or optional one")


def of_function(function: Callable[..., Any]) -> inspect.Signature:
    """A parameter with no annotation may be a tensor or anything else."""
    parameters = []
    for parameter in inspect.signature(getattr(function, "py_func", function)).parameters.values():
        if parameter.kind in (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD):
            raise DispatchError(f"an operator cannot take *{parameter.name}; name each argument, or take a list")
        role = "Tensors" if parameter.annotation is Parameter.empty else _role(str(parameter.annotation))
        parameters.append(parameter.replace(annotation=role))
    return inspect.Signature(parameters)
