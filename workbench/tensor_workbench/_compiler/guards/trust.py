"""What the walk takes on trust. Whatever is not listed here, and has no Python code to read, forbids replay."""

from __future__ import annotations

import abc
import argparse
import builtins
import collections
import dataclasses
import enum
import functools
import inspect
import sys
import types
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import numpy as np

from ..._base import dtypes
from ..._base.location import is_library
from ..._dispatch import operator as dispatcher
from ...nn import Module
from .code import Load, own_attributes, reads

T = TypeVar("T")
_PACKAGE = __name__.partition(".")[0]


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


# The parts of the library whose only effects are operators, and changes to objects that the walk sees.
_PURE_PARTS = _words(
    """_as_torch _autograd _backends _base _compiler _core _dims _dispatch _library _ops _primitives _transforms amp
    array_api autograd backends compiler dim distributions fft func library linalg nn ops optim overrides special
    utils"""
)
_PURE_FUNCTIONS = _words(
    """diff is_available sym_float sym_int sym_ite sym_max sym_min sym_not sym_sqrt sym_sum all_gather
    all_gather_into_tensor all_reduce broadcast reduce_scatter reduce_scatter_tensor get_rank get_world_size
    is_initialized ReduceOp"""
)
_IMPURE_FUNCTIONS = _words(
    """set_num_threads get_num_threads set_printoptions seed as_torch SummaryWriter set_detect_anomaly detect_anomaly
    set_default_tensor_type reset torch_home get_dir set_dir download_url_to_file load_state_dict_from_url"""
)
# Python modules that only pass on what they are given.
_PLAIN_MODULES = _words("abc argparse collections collections.abc contextlib enum numbers typing types")
_PURE_C_MODULES = _words("math cmath _operator operator itertools")
_PURE_BUILTINS = _words(
    """abs all any bin bool bytes callable chr classmethod complex dict divmod enumerate filter float format frozenset
    hex int isinstance issubclass iter len list map max min next object ord pow property range repr reversed round set
    slice sorted staticmethod str sum super tuple type zip"""
)
NAMESPACES = (types.SimpleNamespace, argparse.Namespace)
SEQUENCES = (tuple, list, set, frozenset, collections.deque)
MAPPINGS = (collections.OrderedDict, collections.defaultdict, dict)
_C_BASES = {object, types.SimpleNamespace, *SEQUENCES, *MAPPINGS}
_PURE = {
    id(value): value
    for value in (
        *(getattr(builtins, name) for name in _PURE_BUILTINS),
        *_C_BASES,
        *(functools.partial, functools.reduce),
        *(np.prod, np.dtype, sys.maxsize, sys.float_info, sys.version_info, dtypes.promote_types),
        dataclasses._HAS_DEFAULT_FACTORY,  # type: ignore[attr-defined]
    )
}
_C_METHODS = (types.MethodDescriptorType, types.WrapperDescriptorType, types.ClassMethodDescriptorType)
_FIELD = type(collections.namedtuple("Pair", "first").first)  # type: ignore[attr-defined]
_IMMUTABLE = (types.MemberDescriptorType, types.UnionType, types.GenericAlias, inspect.Signature, np.ufunc, _FIELD)
_IMMUTABLE_TYPE = 1 << 8

CONSTRUCTORS = _words("__new__ __init__ __post_init__ __del__")
# Special methods that only copying, pickling and class statements call.
UNCALLED = _words(
    "__init_subclass__ __reduce__ __reduce_ex__ __getstate__ __setstate__ __copy__ __deepcopy__ __replace__ __dir__ "
    "__annotate__ __annotate_func__"
)


def _per_class(function: Callable[[Any], T]) -> Callable[[Any], T]:
    """Remember each result without keeping its class alive: each run of a cell defines new ones."""
    known: weakref.WeakKeyDictionary[type, T] = weakref.WeakKeyDictionary()

    @functools.wraps(function)
    def remembered(cls: type) -> T:
        found = known.get(cls)
        return known.setdefault(cls, function(cls)) if found is None else found

    return remembered


def module_of(value: Any) -> str:
    name = getattr(value, "__module__", None)
    return name if type(name) is str else ""


def is_ours(module: str) -> bool:
    return module.partition(".")[0] in (_PACKAGE, f"{_PACKAGE}_kernels") and not module.endswith("._demo")


def is_our_function(value: Any) -> bool:
    """Whether the library wrote it. A wrapper around a user's function takes that function's module."""
    return type(value) is types.FunctionType and is_library[value.__code__.co_filename] and is_ours(module_of(value))


def is_compiled(value: Any) -> bool:
    origin = value.__globals__.get("__name__", "") if type(value) is types.FunctionType else module_of(type(value))
    return origin.startswith((f"{_PACKAGE}._compiler", f"{_PACKAGE}.stored")) and hasattr(value, "__wrapped__")


def operator_of(value: Any) -> dispatcher.Operator | None:
    """The operator that this is, or is the library's handle to."""
    found = getattr(value, "__dict__", {}).get("_operator", value) if is_ours(module_of(type(value))) else None
    return found if isinstance(found, dispatcher.Operator) else None


def passes_rate_on(optimizer: Any) -> bool:
    """Whether an optimizer only hands its learning rate to a formula, which takes a tensor as it does a float."""
    kind: type = type(optimizer)
    return role(kind) == "ours" and hasattr(kind, "_rule")


def has_effects(module: str, name: str) -> bool:
    """Whether one of the library's functions or classes touches more than tensors and its arguments."""
    part = [*module.split("."), "_ops"][1]
    if name in _PURE_FUNCTIONS:
        return False
    return part not in _PURE_PARTS or "utils.data" in module or name in _IMPURE_FUNCTIONS


def is_standard(module: str) -> bool:
    return module.partition(".")[0] in sys.stdlib_module_names and _is_shipped(module)


def _is_shipped(module: str) -> bool:
    """A user's file may have the name of a standard module."""
    found = sys.modules.get(module)
    file = getattr(found, "__file__", None)
    return found is not None and (file is None or file.startswith((sys.base_prefix, sys.base_exec_prefix)))


def is_plain(module: str) -> bool:
    return module in _PLAIN_MODULES


def is_pure(value: Any) -> bool:
    """Whether something written in C is immutable, and gives equal results for equal arguments."""
    kind = type(value)
    if id(value) in _PURE or kind in _IMMUTABLE or issubclass(kind, np.dtype) or kind.__name__ == "PyTreeSpec":
        return kind is not np.ufunc or getattr(np, value.__name__, None) is value
    if kind in _C_METHODS:
        return id(value.__objclass__) in _PURE and value.__name__ != "__getattribute__"
    if kind is types.BuiltinFunctionType:
        return module_of(value) in _PURE_C_MODULES or id(value.__self__) in _PURE
    if issubclass(kind, type):
        if issubclass(value, (BaseException, np.generic)):
            return is_native(value)
        return module_of(value) in _PURE_C_MODULES and not value.__name__.startswith(("attrgetter", "methodcaller"))
    return module_of(kind) == "typing"


def is_native(cls: type) -> bool:
    if cls.__flags__ & _IMMUTABLE_TYPE:
        return True
    return any(type(member) in _C_METHODS and member.__objclass__ is cls for member in vars(cls).values())


@_per_class
def role(cls: type) -> str:
    """`ours`, `fixed` (nothing in it to guard), `user`, or `unknown`."""
    module = module_of(cls)
    if is_ours(module):
        return "unknown" if has_effects(module, cls.__name__) else "ours"
    if cls in _C_BASES or cls is type or (issubclass(cls, BaseException) and is_native(cls)):
        return "fixed"
    if issubclass(cls, type) and is_standard(module):  # Others answer `isinstance` from attributes, as protocols do.
        return "fixed" if cls in (abc.ABCMeta, enum.EnumType) else "unknown"
    # Classes made by `make_dataclass` and `new_class` claim to come from `types`.
    if is_standard(module) and getattr(sys.modules[module], cls.__name__, None) is cls:
        return "fixed" if is_plain(module) and not is_native(cls) else "unknown"
    return "unknown" if is_native(cls) else "user"


def reads_any_attribute(cls: type) -> bool:
    """Whether the library may read an instance's attributes by computed names: its own objects', and its layers'."""
    bases = cls.__mro__ if issubclass(cls, Module) else (cls,)
    return any(role(base) == "ours" for base in bases if base is cls or base not in Module.__mro__)


def user_bases(cls: type) -> list[type]:
    return [base for base in cls.__mro__ if role(base) == "user"]


@_per_class
def inherited_names(cls: type) -> frozenset[str]:
    """The attributes that trusted code may read on an instance of `cls`, although no user's code names them."""
    names = set(vars(cls).get("__dataclass_fields__", ()))
    if role(cls) == "ours" or (role(cls) == "fixed" and not is_native(cls)):
        names.update(name for name in (*vars(cls), *vars(cls).get("__annotations__", ())) if name[:2] != "__")
        for member in vars(cls).values():
            if (function := function_in(member)) is not None:
                names.update(name for name in own_attributes(inspect.unwrap(function).__code__) if name[:2] != "__")
    return frozenset(names.union(*map(inherited_names, cls.__bases__)))


@_per_class
def entry_points(cls: type) -> frozenset[str]:
    """The methods of one of the library's layers or optimizers that run when it is used, with none of them named."""
    names = {"__call__", "forward", "step"} if hasattr(cls, "forward") or hasattr(cls, "step") else set()
    pending = list(names)
    while pending:
        name = pending.pop()
        for base in cls.__mro__:
            if role(base) == "ours" and (function := function_in(vars(base).get(name))):
                called = {each for each in dependencies(function).attributes if function_in(getattr(cls, each, None))}
                pending += called - names
                names |= called
    return frozenset(name for name in names if name in ("__call__", "forward", "step") or name not in dir(Module))


class Dependencies(NamedTuple):
    """What a user can replace beneath the library's own Python: the functions of a module, and tensors' methods."""

    loads: tuple[tuple[types.FunctionType, Load], ...]
    attributes: frozenset[str]


@functools.lru_cache(maxsize=4096)
def dependencies(function: types.FunctionType) -> Dependencies:
    """Those of a function of the library's and of its helpers. Operators are closed, as in PyTorch."""
    loads, attributes, pending, met = [], set[str](), [function], {function}
    while pending:
        if hasattr(current := pending.pop(), "_operator") or not is_our_function(current := inspect.unwrap(current)):
            continue
        found = reads(current.__code__)
        attributes.update(found.attributes)
        for load in found.loads:
            value = current.__globals__.get(load.name) if load.is_global else None
            if (
                type(value) is types.ModuleType
                and value.__name__.partition(".")[0] == _PACKAGE
                and "._" not in value.__name__
            ):
                loads += [(current, load._replace(attributes=load.attributes[:1]))] if load.attributes else []
            elif type(value) is types.FunctionType and value not in met:
                met.add(value)
                pending.append(value)
    return Dependencies(tuple(loads), frozenset(attributes))


def function_in(member: Any) -> types.FunctionType | None:
    """The function behind a class's method or property."""
    kind = type(member)
    inner = member.fget if kind is property else member.__func__ if kind in (staticmethod, classmethod) else member
    return inner if type(inner) is types.FunctionType else None


def is_generated(member: Any) -> bool:
    """Whether `dataclass` wrote this method, which then reads only the fields."""
    code = getattr(inspect.unwrap(member), "__code__", None) if type(member) is types.FunctionType else None
    return code is not None and code.co_qualname.startswith("__create_fn__")


_ADVICE = {
    "print": "Print outside the compiled function, from a value that it returns.",
    "getattr": "Write the attribute's name in the code, or keep the values in a dict.",
    "hasattr": "Write the attribute's name in the code, or keep the values in a dict.",
    "time": "Take the time outside the compiled function.",
    "random": "Draw with wb.rand or wb.randint, or draw outside and pass the result in as a tensor.",
    "ndarray": "Convert it once, outside the function, with wb.from_numpy or wb.tensor.",
}


def refusal(value: Any, path: str) -> tuple[str, str]:
    """Why an unknown value forbids replay, and the cure."""
    kind = type(value)
    named = kind in (types.FunctionType, types.BuiltinFunctionType) or issubclass(kind, type)
    origin = f"{module_of(value)}.{value.__qualname__}" if named else f"{module_of(kind)}.{kind.__name__}"
    fix = next((_ADVICE[word] for word in origin.lower().replace("state.", ".").split(".") if word in _ADVICE), None)
    if named or callable(value):
        reason = f"`{path}` may have effects, or read state, that no guard can see"
        return reason, fix or "Call it outside the compiled function, and pass its result in."
    if hasattr(kind, "__next__"):
        return f"`{path}` is an iterator, whose position no guard can see", "Call next() outside, and pass the item in."
    what = "NumPy array" if kind is np.ndarray else kind.__name__
    reason = f"`{path}` is a {what}, whose contents no guard can see"
    return reason, fix or "Read what the function needs from it outside, and pass that in as tensors or numbers."
