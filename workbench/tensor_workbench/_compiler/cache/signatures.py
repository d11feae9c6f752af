"""A call's signature: all that a pure operator can depend on, as nested tuples that are quick to hash.

A tensor is described by its *form*: its shape, strides, dtype and keys. A value that would compare equal to one of
another type comes after its type, as in `(float, 2.0)`.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from inspect import Parameter
from types import CodeType, FunctionType
from typing import Any

import numpy as np

from ..._base import dtypes
from ..._core import device as devices
from ..._core.layout import Ints, Size
from ..._core.tensor import Tensor
from ..._dispatch.operator import Operator
from ..source import indented

Form = tuple[Ints, Ints, dtypes.dtype, int]
_LONGEST = 128
_UNKNOWN = (object,)
_TRUTHS = ((bool, False), (bool, True))
_THEMSELVES = frozenset(
    {int, str, type(None), type(...), type, devices.device, devices.memory_format, devices.layout}
    | {type(dtype) for dtype in dtypes.ALL}
)


class Unplannable(Exception):
    """The arguments are why, and what to do about it."""


def form_of(tensor: Tensor) -> Form:
    data = tensor._data
    return data.shape, data.strides, tensor.dtype, tensor._keys


def is_form(item: Any) -> bool:
    return type(item) is tuple and type(item[0]) is tuple


def describe(value: Any, form: Callable[[Tensor], Any] = form_of) -> Any:
    kind = type(value)
    if kind is tuple or kind is list or kind is Size:
        if len(value) > _LONGEST:
            return _UNKNOWN
        for item in value:
            if type(item) is not int:
                break
        else:
            return (kind,) + value if kind is tuple else (kind, *value)  # noqa: RUF005
        items: list[Any] = [kind]
        for item in value:
            if type(item) is int or item is None:
                items.append(item)
            else:
                items.append(form(item) if type(item) is Tensor else describe(item, form))
        return tuple(items)
    if kind is slice:
        start, stop, step = value.start, value.stop, value.step
        if (start is None or type(start) is int) and (stop is None or type(stop) is int):
            return (slice, start, stop, step) if step is None or type(step) is int else _UNKNOWN
        return _UNKNOWN
    if kind in _THEMSELVES:
        return value
    if kind is float or kind is np.float64:
        return float, float(value) if 0 < abs(value) < math.inf else value.hex() + "-" * (math.copysign(1, value) < 0)
    if kind is bool:
        return _TRUTHS[value]
    if isinstance(value, Tensor):
        return form(value)
    if kind is np.int64:
        return int(value)
    return value if isinstance(value, Operator) or (kind is FunctionType and hasattr(value, "_operator")) else _UNKNOWN


def argument(item: Any, path: str, tensor: Callable[[Any, str], Any]) -> Any:
    """The inverse of `describe`. `tensor(form, path)` stands for the tensor that the expression `path` gives."""
    if type(item) is not tuple:
        return item
    if is_form(item):
        return tensor(item, path)
    kind, *parts = item
    if kind is object:
        raise Unplannable("an argument is of a type that plans do not know")
    if kind is float and type(parts[0]) is str:
        return math.copysign(float.fromhex(parts[0].rstrip("-")), -parts[0].endswith("-"))
    if kind is float or kind is bool:
        return parts[0]
    parts = [argument(part, f"{path}[{i}]", tensor) for i, part in enumerate(parts)]
    return slice(*parts) if kind is slice else kind(parts)


def call(op: Operator, function: Callable[..., Any], *values: Any) -> Any:
    """Call a function of the operator's parameters with one value for each."""
    args, kwargs = list[Any](), {}
    for parameter, value in zip(op.schema.parameters, values, strict=True):
        if parameter.kind is Parameter.KEYWORD_ONLY:
            kwargs[parameter.name] = value
        else:
            args += value if parameter.kind is Parameter.VAR_POSITIONAL else (value,)
    return function(*args, **kwargs)


def takes_one(parameter: Parameter) -> bool:
    """Whether a parameter is often a tensor itself."""
    roles = str(parameter.annotation).split(" | ")
    return parameter.kind is not Parameter.VAR_POSITIONAL and ("Tensor" in roles or "Operand" in roles)


def describing(op: Operator, tensor: str, other: str) -> tuple[list[str], dict[str, Any]]:
    """Lines that leave each parameter's description in `_k0`, `_k1` and so on, and the names that they use.

    `tensor` does that for a tensor, and `other` is the expression for what is no int or None. In both, `{0}` is the
    parameter's number and `{1}` its name.
    """
    lines, scope = list[str](), {"_Tensor": Tensor, "_isinstance": isinstance, "_type": type, "_describe": describe}
    for i, parameter in enumerate(op.schema.parameters):
        name, described = parameter.name, other.format(i, parameter.name)
        if parameter.kind is not Parameter.VAR_POSITIONAL:
            described = f"{name} if _type({name}) is _int or {name} is None else {described}"
        elif other == "_describe({1})":  # As in `x.view(shape)`, which would take two calls.
            described = (
                f"(_tuple, _describe({name}[0])) if _len({name}) == 1 and _type({name}[0]) is _tuple else {described}"
            )
        if takes_one(parameter):
            described = f"(_float, {name}) if _type({name}) is _float and 0 < {name} < 1e308 else {described}"
        if parameter.default is not Parameter.empty and type(parameter.default) not in (int, type(None)):
            scope[f"_default{i}"], scope[f"_described{i}"] = parameter.default, describe(parameter.default)
            described = f"_described{i} if {name} is _default{i} else {described}"
        if takes_one(parameter) and parameter.annotation == "Tensor":
            lines += tensor.format(i, name).splitlines()
        elif takes_one(parameter):
            lines += [f"if _isinstance({name}, _Tensor):", *indented(tensor.format(i, name).splitlines())]
            lines.append(f"else: _k{i} = {described}")
        else:
            lines.append(f"_k{i} = {described}")
    return lines, scope | {"_int": int, "_float": float, "_tuple": tuple, "_len": len}


def each(op: Operator, pattern: str) -> str:
    """A list with an item for each parameter, in which `{0}` is its number and `{1}` its name."""
    return "".join(pattern.format(i, name) + ", " for i, name in enumerate(op.schema.names))


def kernel_from(op: Operator, lines: Sequence[str], scope: dict[str, Any]) -> Callable[..., Any]:
    exec(_compiled("\n".join([f"def kernel({op.schema.declared}):", *indented(lines)])), scope)
    return scope["kernel"]


@functools.cache
def _compiled(text: str) -> CodeType:
    return compile(text, "<tensor_workbench signature>", "exec")
