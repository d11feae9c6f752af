"""Helpers for those who write layers."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

__all__ = ["consume_prefix_in_state_dict_if_present"]
__dir__ = __all__.copy


def _repeated(count: int, sizes: Any) -> tuple[Any, ...]:
    return tuple(sizes) if isinstance(sizes, Iterable) else (sizes,) * count


def _ntuple(n: int, name: str = "") -> Callable[[Any], tuple[Any, ...]]:
    return functools.partial(_repeated, n)


_single, _pair, _triple, _quadruple = map(_ntuple, (1, 2, 3, 4))


def _reverse_repeat_tuple(t: Sequence[int], n: int) -> tuple[int, ...]:
    return tuple(size for size in reversed(t) for _ in range(n))


def consume_prefix_in_state_dict_if_present(state_dict: dict[str, Any], prefix: str) -> None:
    """Take a prefix, such as the `module.` that a parallel wrapper adds, off the keys that have it."""
    for key in [key for key in state_dict if key.startswith(prefix)]:
        state_dict[key.removeprefix(prefix)] = state_dict.pop(key)
    versions = getattr(state_dict, "_metadata", {})
    for path in [path for path in versions if path and f"{path}.".startswith(prefix)]:
        versions[path[len(prefix) :]] = versions.pop(path)
