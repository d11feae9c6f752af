"""Answering a card that asks the kernel for a part of its tensor. A card does not keep its tensor alive."""

from __future__ import annotations

import base64
import math
import uuid
import weakref
from typing import Any

from .elements import Block, Elements
from .summary import readable

TARGET = "tensor-workbench.card"
_MOST_CELLS = 1 << 20

_shown: dict[str, tuple[weakref.ref[Any], Any]] = {}


def _state(tensor: Any) -> Any:
    is_inference = getattr(tensor, "is_inference", lambda: False)  # Such tensors of PyTorch's count no writes.
    return tuple(tensor.shape), tensor.dtype, 0 if is_inference() else tensor._version


def remember(tensor: Any) -> str:
    key = uuid.uuid4().hex
    _shown[key] = weakref.ref(tensor, lambda _: _shown.pop(key, None)), _state(tensor)
    return key


def packed(block: Block) -> dict[str, Any]:
    values = block.values
    data = base64.b64encode(values.astype(values.dtype.newbyteorder("<")).tobytes()).decode()
    return {"ranges": block.ranges, "steps": block.steps, "type": values.dtype.name, "values": data}


def answer(request: dict[str, Any]) -> dict[str, Any]:
    """A block for the `ranges` and `most` cells that a card asks for, or why there is none."""
    reference, state = _shown.get(str(request.get("key")), (None, None))
    tensor = reference and reference()
    if tensor is None:
        return {"missing": "the kernel no longer holds this tensor"}
    if _state(tensor) != state:
        return {"missing": "the tensor has changed since it was shown"}
    elements = Elements(readable(tensor))
    try:
        ranges, most = [(int(a), int(b)) for a, b in request["ranges"]], [max(int(n), 1) for n in request["most"]]
        inside = all(0 <= a < b <= n for (a, b), n in zip(ranges, elements.shape, strict=True))
        if inside and math.prod((block := Block(ranges, most)).shape) <= _MOST_CELLS:
            return {"block": packed(block.read(elements))}
    except (KeyError, TypeError, ValueError):
        pass
    return {"missing": "that part is outside the tensor, or too large"}


def serve(comm: Any, message: dict[str, Any]) -> None:
    comm.send(answer(message["content"]["data"]))
