"""The safetensors format: the length of a JSON header, the header, then each tensor's bytes."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Mapping
from typing import IO, Any

from tensor_workbench_kernels.layout import dense_strides

from .._base import dtypes
from .._base.errors import ArgumentTypeError, DTypeError
from .._core.tensor import Tensor
from .._storage.memory import holding, over
from ._packing import bytes_of
from ._source import CheckpointError, Source, require
from ._values import ints

_OTHER_CODES = {
    "bool": "BOOL", "bfloat16": "BF16", "complex64": "C64", "float8_e4m3fn": "F8_E4M3", "float8_e5m2": "F8_E5M2",
    "float8_e4m3fnuz": "F8_E4M3FNUZ", "float8_e5m2fnuz": "F8_E5M2FNUZ", "float8_e8m0fnu": "F8_E8M0",
}  # fmt: skip
_CODES = {
    dtype: _OTHER_CODES.get(dtype._name) or f"{dtype._name[0].upper()}{8 * dtype.itemsize}"
    for dtype in dtypes.ALL
    if dtype._name in _OTHER_CODES or re.fullmatch(r"(u?int|float)\d+", dtype._name)
}
_DTYPES = {code: dtype for dtype, code in _CODES.items()}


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
        if name == "__metadata__":
            raise ArgumentTypeError("safetensors keeps the name '__metadata__' for itself. Rename that tensor.")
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


def read(source: Source) -> dict[str, Tensor]:
    length = int.from_bytes(source.stream.read(8), "little")
    header, tensors = json.loads(bytes(source.take(source.start + 8, length, "its header"))), {}
    header.pop("__metadata__", None)
    end = 0
    for name, entry in sorted(header.items(), key=lambda item: item[1]["data_offsets"]):
        if entry["dtype"] not in _DTYPES:
            raise CheckpointError(f"'{name}' has the unsupported dtype {entry['dtype']}")
        dtype, shape = _DTYPES[entry["dtype"]], ints(entry["shape"])
        size = math.prod(shape) * dtype.itemsize
        require(entry["data_offsets"] == [end, end + size], f"the offsets of '{name}' do not fit it and its neighbours")
        data = source.take(source.start + 8 + length + end, size, f"'{name}'", dtype.itemsize)
        tensors[name] = source.placed(over(holding(data), dtype, 0, shape, dense_strides(shape, 1)), "cpu")
        end += size
    return {name: tensors[name] for name in header}
