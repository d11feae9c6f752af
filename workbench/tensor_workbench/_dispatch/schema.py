"""An operator's parameters, and the function generated from them that gathers a call's keys and dispatches.

Annotations give the roles: `Tensor` must be one, `Axis` and `Axes` may hold first-class dims, and anything that
mentions `Tensor`, `Operand`, `Index`, `Shape` or `Device` may bring keys.
"""

from __future__ import annotations

import functools
import inspect
import itertools
from collections.abc import Callable, Iterator
from inspect import Parameter
from typing import Any

from .._base.errors import ArgumentTypeError, OutOfMemoryError, ShapeError, WorkbenchError, type_name, user_frames
from . import local
from .keys import Keyed, keys_in

_SPELLINGS = {"axis": "dim", "from": "start", "keepdims": "keepdim", "split_size": "split_size_or_sections"}
_SPELLINGS |= dict.fromkeys(("indices", "sections"), "indices_or_sections")
# The default of a required parameter whose argument may come under another spelling.
_ABSENT: Any = object()
# Gives lines that an entry runs first, which may return its result by a quicker way, and their names. See `_compiler`.
shortcut: Callable[[Any], tuple[list[str], dict[str, Any]]] = lambda op: ([], {})  # noqa: E731


class Schema:
    def __init__(self, prototype: Callable[..., Any] | inspect.Signature) -> None:
        self.signature = prototype if isinstance(prototype, inspect.Signature) else inspect.signature(prototype)
        self.parameters = list(self.signature.parameters.values())
        self.names = [p.name for p in self.parameters]
        self.positional = sum(p.kind < Parameter.VAR_POSITIONAL for p in self.parameters)
        self.axes = [p.name for p in self.parameters if "Axis" in str(p.annotation) or "Axes" in str(p.annotation)]

    @property
    def declared(self) -> str:
        """The parameters, as the text of a function that takes them all."""
        return str(inspect.Signature([Parameter(p.name, p.kind) for p in self.parameters]))[1:-1]

    @property
    def passed(self) -> str:
        spelling: dict[Any, str] = {Parameter.VAR_POSITIONAL: "*{0}", Parameter.KEYWORD_ONLY: "{0}={0}"}
        return ", ".join(spelling.get(p.kind, "{0}").format(p.name) for p in self.parameters)

    def __str__(self) -> str:
        return str(self.signature).replace("'", "")

    def named(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Iterator[tuple[str, Any]]:
        """A kernel's arguments with their names."""
        yield from zip(self.names[: self.positional], args, strict=False)
        if len(args) > self.positional and self.positional < len(self.names):
            yield self.names[self.positional], args[self.positional :]
        yield from kwargs.items()


def _keys_source(parameter: Parameter) -> str | None:
    name, role = parameter.name, str(parameter.annotation)
    if parameter.kind is not Parameter.VAR_POSITIONAL:
        if role == "Tensor":
            return f"{name}._keys"
        if role in ("Operand", "Tensor | None", "Operand | None", "Device", "Axis", "Axis | None"):
            return f"({name}._keys if _isinstance({name}, _Keyed) else 0)"
    if any(word in role for word in ("Tensor", "Operand", "Index", "Shape", "Axis", "Axes")):
        return f"(0 if {name} is None else _keys_in({name}))"
    return None


def _is_one_tensor(parameter: Parameter) -> bool:
    return parameter.annotation == "Tensor" and parameter.kind is not Parameter.VAR_POSITIONAL


def _annotate(op: Any, error: BaseException, arguments: dict[str, Any]) -> None:
    """Name the operator in an error that is leaving it, and drop the library's frames."""
    tensors = {p.name: arguments[p.name] for p in op.schema.parameters if _is_one_tensor(p)}
    for name, value in tensors.items():
        if not isinstance(value, Keyed) and value is not _ABSENT:
            message = f"argument '{name}' must be a Tensor, not {type_name(value)}; convert it with wb.tensor()"
            raise ArgumentTypeError(f"{op.name}: {message}") from None
    if isinstance(error, MemoryError) and not isinstance(error, WorkbenchError):
        raise OutOfMemoryError(f"{op.name}: out of memory ({error}); use smaller tensors") from None
    if not isinstance(error, WorkbenchError):
        return
    error.operator = op.name.removeprefix("prim.")
    if isinstance(error, ShapeError):
        shapes = {
            name: str(list(x.shape)) for name, x in arguments.items() if isinstance(x, Keyed) and hasattr(x, "shape")
        }
        quoted = all(shape in str(error.args[0]) for shape in shapes.values())
        error.detail = "" if quoted else f" (given {', '.join(f'{name}: {shape}' for name, shape in shapes.items())})"
    error.__traceback__ = user_frames(error.__traceback__)
    if error.__context__ is not None and user_frames(error.__context__.__traceback__) is None:
        error.__suppress_context__ = True  # It only restates an error that the library caught.


def _call_with_extras(op: Any, extras: dict[str, Any], /, *args: Any, **kwargs: Any) -> Any:
    """Serve what PyTorch accepts everywhere: `out=`, other spellings, and a factory's hints about memory."""
    out, memory_format = extras.pop("out", None), None
    if "device" in op.schema.names:
        extras.pop("pin_memory", None)
        memory_format = extras.pop("memory_format", None)
    arguments = dict(op.schema.named(args, kwargs))
    for name, value in extras.items():
        if _SPELLINGS.get(name) not in op.schema.names:
            raise ArgumentTypeError(f"unexpected keyword argument '{name}'; the signature is {op.name}{op.schema}")
        arguments[_SPELLINGS[name]] = value
    for name, value in arguments.items():
        if value is _ABSENT:
            raise ArgumentTypeError(f"the argument '{name}' is missing; the signature is {op.name}{op.schema}")
    if isinstance(out, Keyed) and "dtype" in op.schema.names and "norm" not in op.name:  # A norm's is not its result's.
        arguments["dtype"] = arguments.get("dtype") or out.dtype  # type: ignore[attr-defined]
    names = op.schema.names[: op.schema.positional]
    result = op.call(*[arguments[name] for name in names], *args[len(names) :], **{k: arguments[k] for k in kwargs})
    if memory_format is not None:
        result.data = result.to(memory_format=memory_format)
    if out is None:
        return result
    if isinstance(result, tuple):
        return tuple(target._receive(value) for target, value in zip(out, result, strict=True))
    return out._receive(result)


_TEMPLATE = """\
def entry({declared}):
    try:{extras}
        _state = _get(){shortcut}
        return _op.table[({keys}) & _state.allowed]({passed})
    except Exception as _error:
        try:
            _annotate(_op, _error, {arguments})
        except Exception as _clearer:
            _clearer.__traceback__ = None
            raise
        raise
"""


@functools.cache
def _compiled(source: str) -> Any:
    return compile(source, "<tensor_workbench operator>", "exec")


# Most operators are never called, so each entry is generated by its first call.
_FIRST_CALL = """\
def entry(*args, **kwargs):
    try:
        return _generate(_op, entry)(*args, **kwargs)
    except Exception as _error:
        _error.__traceback__ = _error.__traceback__.tb_next
        raise
"""


def make_entry(op: Any, prototype: Any) -> Callable[..., Any]:
    scope: dict[str, Any] = {"_op": op, "_generate": _generate, "__name__": __name__}
    exec(_compiled(_FIRST_CALL), scope)
    entry = scope["entry"]
    if callable(prototype):
        functools.update_wrapper(entry, prototype)
    entry.__signature__ = op.schema.signature
    entry._operator = op
    return entry


def _generate(op: Any, entry: Any) -> Callable[..., Any]:
    """A function of fixed arity is several times faster to call than one that takes `*args, **kwargs`."""
    parameters, public = op.schema.parameters, op.public
    passed, (lines, names) = op.schema.passed, shortcut(op)
    required = [p.name for p in parameters if p.default is Parameter.empty and p.kind is p.POSITIONAL_OR_KEYWORD]
    respelled = list(itertools.dropwhile(lambda name: name not in _SPELLINGS.values(), required)) if public else []
    unusual = " or ".join(["_extras", *(f"{name} is _ABSENT" for name in respelled)])
    source = _TEMPLATE.format(
        declared=", ".join(filter(None, (op.schema.declared, "**_extras" * public))),
        shortcut="".join(f"\n        {line}" for line in lines),
        extras=f"\n        if {unusual}: return _with_extras(_op, _extras, {passed})" if public else "",
        keys=" | ".join([*filter(None, map(_keys_source, parameters)), "_state.added"]),
        passed=passed,
        arguments="{" + ", ".join(f"{p.name!r}: {p.name}" for p in parameters) + "}",
    )
    scope = entry.__globals__
    scope.update(_get=local.get, _keys_in=keys_in, _Keyed=Keyed, _ABSENT=_ABSENT, _isinstance=isinstance)
    scope.update(names, _annotate=_annotate, _with_extras=_call_with_extras)
    exec(_compiled(source), scope, made := dict[str, Any]())
    optional = [p for p in parameters if p.default is not Parameter.empty]
    defaults = tuple(p.default for p in optional if p.kind is not Parameter.KEYWORD_ONLY)
    entry.__defaults__ = (_ABSENT,) * len(respelled) + defaults
    entry.__kwdefaults__ = {p.name: p.default for p in optional if p.kind is Parameter.KEYWORD_ONLY}
    entry.__code__ = made["entry"].__code__
    return entry
