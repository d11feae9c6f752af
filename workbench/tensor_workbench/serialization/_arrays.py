"""Between tensors and the bytes of a file."""

from __future__ import annotations

import pickle
from typing import Any

import numpy as np

from .. import _ops as ops
from .._base import dtypes
from .._base.errors import DeviceError, WorkbenchError
from .._core.tensor import Tensor


class CheckpointError(WorkbenchError, pickle.UnpicklingError, RuntimeError):
    """A checkpoint that is damaged, or that holds something which is not safe to restore."""


def bytes_of(tensor: Tensor) -> memoryview:
    return np.ascontiguousarray(tensor.detach().cpu().numpy()).reshape(-1).view(np.uint8).data


def fill(stream: Any, array: np.ndarray, what: str) -> np.ndarray:
    """Read an array's contents, in pieces so that nothing holds a second copy."""
    rest = array.reshape(-1).view(np.uint8).data
    while rest:
        count = stream.readinto(rest[: 1 << 24])
        if not count:
            raise CheckpointError(f"it is truncated: {len(rest)} bytes of {what} are missing")
        rest = rest[count:]
    return array


def allocate(count: int, dtype: dtypes.dtype, available: int, what: str) -> np.ndarray:
    if not 0 <= count * dtype.itemsize <= available:
        raise CheckpointError(f"it is truncated: {what} needs {count * dtype.itemsize} bytes, but has {available}")
    return np.zeros(count, dtype._numpy)


def placed(array: np.ndarray, saved_on: str, map_location: Any) -> Tensor:
    """The array as a tensor, on the device that `map_location` chooses."""
    tensor = ops.from_numpy(array)
    if callable(map_location) and (moved := map_location(tensor, saved_on)) is not None:
        return moved
    if isinstance(map_location, dict):
        map_location = map_location.get(saved_on)
    try:
        return tensor.to(saved_on if map_location is None or callable(map_location) else map_location)
    except DeviceError as error:
        raise DeviceError(
            f"{error.args[0]}. To load a checkpoint from another device, pass map_location='cpu'"
        ) from None
