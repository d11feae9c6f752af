"""Collectives of Python objects. They travel as pickles, so the ranks must trust each other."""

from __future__ import annotations

import pickle
from typing import Any

import numpy as np

from .. import _ops as ops
from .._base import dtypes
from .._core.tensor import Tensor
from ._collectives import Group, all_gather_into_tensor, broadcast, recv, send
from ._groups import get_rank, resolve


def _pickled(obj: Any) -> Tensor:
    return ops.frombuffer(pickle.dumps(obj), dtype=dtypes.uint8)


def _unpickled(data: Tensor) -> Any:
    return pickle.loads(data.numpy().tobytes())


def _room_for(size: Tensor) -> Tensor:
    return ops.empty(size.item(), dtype=dtypes.uint8, device="cpu")


def all_gather_object(object_list: list[Any], obj: Any, group: Group = None) -> None:
    """Fill `object_list` with every rank's object."""
    if get_rank(group) < 0:
        return
    data, count = _pickled(obj), resolve(group).size()
    sizes = ops.zeros(count, dtype=dtypes.int64, device="cpu")
    all_gather_into_tensor(sizes, ops.tensor(len(data), device="cpu"), group)
    padded = ops.from_numpy(np.resize(data.numpy(), int(sizes.max())))
    everyone = padded.new_empty(count, len(padded))
    all_gather_into_tensor(everyone, padded, group)
    object_list[:] = [_unpickled(row[:size]) for row, size in zip(everyone, sizes.tolist(), strict=True)]


def gather_object(obj: Any, object_gather_list: list[Any] | None = None, dst: int = 0, group: Group = None) -> None:
    """Fill `object_gather_list`, on rank `dst`, with every rank's object."""
    all_gather_object(object_gather_list if get_rank() == dst and object_gather_list is not None else [], obj, group)


def broadcast_object_list(object_list: list[Any], src: int = 0, group: Group = None, device: Any = None) -> None:
    """Replace the list's contents, on every rank, with those of rank `src`. `device` is a hint."""
    if get_rank(group) < 0:
        return
    data = _pickled(object_list if get_rank() == src else None)
    broadcast(size := ops.tensor(len(data), device="cpu"), src, group)
    if get_rank() == src:
        broadcast(data, src, group)
    else:
        broadcast(data := _room_for(size), src, group)
        object_list[:] = _unpickled(data)


def scatter_object_list(
    scatter_object_output_list: list[Any], scatter_object_input_list: list[Any] | None = None, src: int = 0,
    group: Group = None,
) -> None:  # fmt: skip
    """Give each rank, as the first entry of its output list, its own entry of rank `src`'s input list."""
    if get_rank(group) >= 0:
        broadcast_object_list(everyone := list(scatter_object_input_list or ()), src, group)
        scatter_object_output_list[0] = everyone[get_rank(group)]


def send_object_list(object_list: list[Any], dst: int, group: Group = None, device: Any = None) -> None:
    """Send the list's contents to rank `dst`."""
    data = _pickled(object_list)
    send(ops.tensor(len(data), device="cpu"), dst, group)
    send(data, dst, group)


def recv_object_list(object_list: list[Any], src: int | None = None, group: Group = None, device: Any = None) -> int:
    """Replace the list's contents with what rank `src`, or any rank, sends. Returns the sender's rank."""
    if (sender := recv(size := ops.tensor(0, device="cpu"), src, group)) >= 0:
        recv(data := _room_for(size), sender, group)
        object_list[:] = _unpickled(data)
    return sender
