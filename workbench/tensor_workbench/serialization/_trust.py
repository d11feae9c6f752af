"""Which classes and functions a file may name, beyond the plain values that have builders."""

from __future__ import annotations

import collections
import dataclasses
import enum
import sys
import types
from typing import Any

from .. import nn
from .._core.tensor import Tensor

PACKAGE = __name__.partition(".")[0]
# The parts of the library whose objects are only their attributes.
_DATA_PARTS = ("nn", "optim", "distributions", "utils.data", "utils.hooks", "amp", "stored", "distributed")
# Those whose functions, which a layer may hold as its activation or its hook, act on nothing but tensors and modules.
_FUNCTION_PARTS = ("nn", "utils.data", "stored")
_NATIVE_BASES = (object, dict, collections.OrderedDict, list, tuple, str, int, float, types.SimpleNamespace)
_HEAP_TYPE, _IMMUTABLE_TYPE = 1 << 9, 1 << 8

trusted: list[Any] = []


def normalised(path: str) -> str:
    """One spelling for a name that versions of Python and NumPy have kept in different modules."""
    for old, new in (("__builtin__.", "builtins."), ("numpy._core.", "numpy.core."), ("pathlib._local.", "pathlib.")):
        path = path.replace(old, new, 1) if path.startswith(old) else path
    return path


def path_of(thing: Any) -> str:
    name = getattr(thing, "__qualname__", None) or getattr(thing, "__name__", type(thing).__name__)
    return normalised(f"{getattr(thing, '__module__', None)}.{name}")


def trusted_by_path() -> dict[str, Any]:
    pairs = [entry if isinstance(entry, tuple) else (entry, path_of(entry)) for entry in trusted]
    return {normalised(path): thing for thing, path in pairs}


def is_trusted(thing: Any) -> bool:
    return any(thing is (entry[0] if isinstance(entry, tuple) else entry) for entry in trusted)


def package_of(thing: Any) -> str:
    return str(getattr(thing, "__module__", "")).partition(".")[0]


def member(cls: type, name: str) -> Any:
    """What a class defines or inherits under a name. No descriptor or `__getattr__` runs."""
    return next((vars(base)[name] for base in cls.__mro__ if name in vars(base)), None)


def native_base(cls: type) -> type | None:
    """The built-in type that makes a blank instance, if it is one that holds only data."""
    base = next(b for b in cls.__mro__ if b.__flags__ & (_HEAP_TYPE | _IMMUTABLE_TYPE) != _HEAP_TYPE)
    return base if base in _NATIVE_BASES else None


def is_harmless(thing: Any) -> bool:
    """Whether any file may name it: the namespaces, and the library's results and constants."""
    if not isinstance(thing, type):
        return False
    if package_of(thing) == PACKAGE:
        return issubclass(thing, (enum.Enum, Tensor)) or (issubclass(thing, tuple) and hasattr(thing, "_fields"))
    return path_of(thing) in ("argparse.Namespace", "types.SimpleNamespace")


def _is_in(thing: Any, parts: tuple[str, ...]) -> bool:
    return f"{thing.__module__}.".startswith(tuple(f"{PACKAGE}.{part}." for part in parts))


def is_data(thing: Any) -> bool:
    """Whether a file may name it under `weights_only=False`. It is then restored as data, and never called."""
    if isinstance(thing, types.FunctionType):
        return package_of(thing) == PACKAGE and (hasattr(thing, "_operator") or _is_in(thing, _FUNCTION_PARTS))
    if not isinstance(thing, type) or member(thing, "__del__"):
        return False
    if issubclass(thing, (Tensor, nn.Module, enum.Enum)):
        return True
    if package_of(thing) == PACKAGE:
        return _is_in(thing, _DATA_PARTS) and native_base(thing) is not None
    # A blank instance of anything else that can be called, or that wraps the system, would act on the file's word.
    is_inert = not member(thing, "__call__") and package_of(thing) not in sys.stdlib_module_names
    return native_base(thing) is not None and (is_inert or dataclasses.is_dataclass(thing))


def may_run(cls: type, name: str) -> bool:
    """Whether a special method of a class may run while a file loads."""
    owner = next(base for base in cls.__mro__ if name in vars(base))
    method = vars(owner)[name]
    if is_trusted(cls) or is_trusted(owner):
        return True
    if not isinstance(method, types.FunctionType):
        return method is None or package_of(owner) in sys.stdlib_module_names
    is_generated = dataclasses.is_dataclass(owner) and method.__code__.co_filename == "<string>"
    return is_generated or package_of(method) == PACKAGE or package_of(method) in sys.stdlib_module_names


def cure(path: str) -> str:
    return f"If you trust it, import it and call wb.serialization.add_safe_globals([{path.removeprefix('__main__.')}])."
