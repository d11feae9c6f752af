"""Dispatch keys. A key set is an integer, and a higher bit has priority."""

from __future__ import annotations

from typing import Any

from .._base.errors import DispatchError

CPU, META, CUDA, RECORD, PYTHON, AUTOGRAD, TRANSFORM, DIMS, AUTOCAST, FUNCTION, STALE_VIEW, FOLLOW = (
    1 << bit for bit in range(12)
)
BACKENDS = CPU | META | CUDA
WRAPPERS = TRANSFORM | DIMS
SUBCLASSES = PYTHON | FUNCTION

NAMES = {
    FOLLOW: "Follow",
    STALE_VIEW: "StaleView",
    FUNCTION: "PythonFunction",
    AUTOCAST: "Autocast",
    DIMS: "Dims",
    TRANSFORM: "Transform",
    AUTOGRAD: "Autograd",
    PYTHON: "Python",
    RECORD: "Record",
    CUDA: "CUDA",
    META: "Meta",
    CPU: "CPU",
}
IMPLICIT, EXPLICIT = "CompositeImplicitAutograd", "CompositeExplicitAutograd"
# The keys that each alias covers, in order of precedence.
ALIASES = {EXPLICIT: BACKENDS, IMPLICIT: BACKENDS | AUTOGRAD}


class Keyed:
    """Anything that brings keys to a call: a tensor, a dim or a device."""

    __slots__ = ("_keys",)
    _keys: int


def keys_in(value: Any) -> int:
    """The keys of a value, or of everything in a nest of lists and tuples."""
    if type(value) is int:
        return 0
    if isinstance(value, (tuple, list)):
        keys = 0
        for item in value:
            if type(item) is not int and type(item) is not float:
                keys |= item._keys if isinstance(item, Keyed) else keys_in(item)
        return keys
    return value._keys if isinstance(value, Keyed) else 0


def names(keys: int) -> list[str]:
    return [name for key, name in NAMES.items() if keys & key]


def parse(name: str) -> int:
    for key, known in NAMES.items():
        if known.lower() == str(name).lower():
            return key
    raise DispatchError(f"there is no dispatch key {name!r}; choose from {', '.join([*NAMES.values(), *ALIASES])}")
