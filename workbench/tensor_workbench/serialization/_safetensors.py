"""The safetensors format: the length of a JSON header, the header, then each tensor's bytes."""

from __future__ import annotations

import json
import math
import os
from collections.abc import Mapping
from typing import IO, Any

from .._base import dtypes
from .._base.errors import ArgumentTypeError, DTypeError
from .._core.tensor import Tensor
from ._arrays import CheckpointError, allocate, bytes_of, fill, placed

_DTYPES = {"BOOL": dtypes.bool, "BF16": dtypes.bfloat16, "C64": dtypes.complex64} | {
    f"{dtype._name[0].upper()}{8 * dtype.itemsize}": dtype
    for dtype in dtypes.ALL
    if dtype._name.startswith(("int", "uint", "float")) and dtype not in dtypes.FLOAT8
}
_DTYPES |= dict(zip(("F8_E4M3", "F8_E4M3FNUZ", "F8_E5M2", "F8_E5M2FNUZ", "F8_E8M0"), dtypes.FLOAT8, strict=True))
_CODES = {dtype: code for code, dtype in _DTYPES.items()}


def write(tensors: Any, stream: IO[bytes]) -> None:
    if not isinstance(tensors, Mapping) or not all(
        isinstance(k, str) and isinstance(v, Tensor) for k, v in tensors.items()
    ):
        raise ArgumentTypeError(
            "safetensors holds one flat dict of names and tensors. Use a .pt file for anything else."
        )
    header: dict[str, Any] = {"__metadata__": {"format": "pt"}} | {name: {} for name in tensors}
    widest_first, end = sorted(tensors, key=lambda name: -tensors[name].itemsize), 0  # This keeps each one aligned.
    for name in widest_first:
        tensor = tensors[name]
        if tensor.dtype not in _CODES:
            raise DTypeError(f"safetensors cannot hold '{name}', which is {tensor.dtype}. Use a .pt file.")
        header[name] = {
            "dtype": _CODES[tensor.dtype],
            "shape": tensor.shape,
            "data_offsets": [end, end + tensor.nbytes],
        }
        end += tensor.nbytes
    text = json.dumps(header, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    stream.write(len(text).to_bytes(8, "little") + text)
    for name in widest_first:
        stream.write(bytes_of(tensors[name]))


def read(stream: IO[bytes], map_location: Any) -> dict[str, Tensor]:
    length, start = int.from_bytes(stream.read(8), "little"), stream.tell()
    body = stream.seek(0, os.SEEK_END) - start - length
    if body < 0:
        raise CheckpointError(f"it is truncated: {-body} bytes of its header are missing")
    stream.seek(start)
    header, tensors = json.loads(stream.read(length)), {}
    header.pop("__metadata__", None)
    end = 0
    for name, entry in sorted(header.items(), key=lambda item: item[1]["data_offsets"]):
        if entry["dtype"] not in _DTYPES:
            raise CheckpointError(f"'{name}' has the unsupported dtype {entry['dtype']}")
        array = allocate(math.prod(entry["shape"]), _DTYPES[entry["dtype"]], body - end, f"'{name}'")
        if entry["data_offsets"] != [end, end + array.nbytes]:
            raise CheckpointError(f"it is damaged: the offsets of '{name}' do not fit its shape and its neighbours")
        tensors[name] = placed(fill(stream, array, f"'{name}'").reshape(entry["shape"]), "cpu", map_location)
        end += array.nbytes
    return {name: tensors[name] for name in header}
