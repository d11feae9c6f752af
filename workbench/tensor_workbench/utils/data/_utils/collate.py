"""Turning a list of items into a batch."""

from __future__ import annotations

import copy
from collections.abc import Callable, Mapping, MutableMapping, MutableSequence, Sequence
from typing import Any

import numpy as np

from .... import _ops as ops
from ...._base import dtypes
from ...._base.errors import ArgumentTypeError, ShapeError
from ...._core.tensor import Tensor

Collators = dict[Any, Callable[..., Any]]


def _rebuilt(like: Any, entries: Any) -> Any:
    """A container of the same type that holds these entries, if one can be made. A plain tuple becomes a list."""
    if type(like) in (dict, list) or (isinstance(like, tuple) and not hasattr(like, "_fields")):
        return entries
    if isinstance(like, tuple):
        return type(like)(*entries)
    try:
        if not isinstance(like, MutableMapping | MutableSequence):
            return type(like)(entries)
        made: Any = copy.copy(like)
        for key, value in entries.items() if isinstance(entries, dict) else enumerate(entries):
            made[key] = value
        return made
    except TypeError:  # Its constructor takes other arguments.
        return entries


def collate(batch: Sequence[Any], *, collate_fn_map: Collators | None = None) -> Any:
    """Follow the structure of the items, and join each leaf by the function for its type."""
    first, known = batch[0], collate_fn_map or {}
    join = known.get(type(first)) or next((join for kind, join in known.items() if isinstance(first, kind)), None)
    if join is not None:
        return join(batch, collate_fn_map=collate_fn_map)
    if isinstance(first, Mapping):
        return _rebuilt(first, {key: collate([item[key] for item in batch], collate_fn_map=known) for key in first})
    if not isinstance(first, Sequence) or isinstance(first, str):
        raise ArgumentTypeError(f"cannot batch items of type {type(first).__name__}. Give the loader a collate_fn.")
    if len(lengths := set(map(len, batch))) > 1:
        raise ShapeError(f"cannot batch items of lengths {sorted(lengths)}. Pad them, or give the loader a collate_fn.")
    return _rebuilt(first, [collate(column, collate_fn_map=known) for column in zip(*batch, strict=True)])


def _tensors(batch: Sequence[Any], *, collate_fn_map: Collators | None = None) -> Tensor:
    return ops.stack([item if isinstance(item, Tensor) else ops.as_tensor(item) for item in batch])


def _arrays(batch: Sequence[Any], *, collate_fn_map: Collators | None = None) -> Tensor:
    first = batch[0]
    if first.dtype.kind in "SUO":
        raise ArgumentTypeError(f"cannot batch arrays of {first.dtype}. Give the loader a collate_fn.")
    if all(type(item) is np.ndarray and (item.dtype, item.shape) == (first.dtype, first.shape) for item in batch):
        return ops.from_numpy(np.array(batch))
    return _tensors(batch)


def _numbers(batch: Sequence[Any], *, collate_fn_map: Collators | None = None) -> Tensor:
    return ops.tensor(np.array(batch), dtype=dtypes.float64 if isinstance(batch[0], float) else None)


def _as_they_are(batch: Sequence[Any], *, collate_fn_map: Collators | None = None) -> Sequence[Any]:
    return batch


default_collate_fn_map: Collators = {
    Tensor: _tensors,
    np.ndarray: _arrays,
    (np.bool_, np.number): _numbers,
    float: _numbers,
    int: _numbers,
    str: _as_they_are,
    bytes: _as_they_are,
}


def default_collate(batch: Sequence[Any]) -> Any:
    """Turn a list of items into one item of the same structure, whose tensors and numbers gain a leading axis."""
    return collate(batch, collate_fn_map=default_collate_fn_map)


def default_convert(item: Any) -> Any:
    """An item with its NumPy arrays of numbers as tensors."""
    if isinstance(item, np.ndarray | np.number | np.bool_):
        return item if item.dtype.kind in "SUO" else ops.as_tensor(item)
    if isinstance(item, Mapping):
        return _rebuilt(item, {key: default_convert(value) for key, value in item.items()})
    if isinstance(item, Sequence) and not isinstance(item, str | bytes):
        return _rebuilt(item, list(map(default_convert, item)))
    return item
