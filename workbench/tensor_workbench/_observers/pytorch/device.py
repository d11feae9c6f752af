"""What the device view needs of torch.profiler's events: the same fields that its files have."""

from __future__ import annotations

import re
from typing import Any

from ..._base.events import Data

_RUNTIME_CALL = re.compile(r"(cuda|cu|hip)[A-Z]")
_NOT_KERNELS = {"Memcpy": "gpu_memcpy", "Memset": "gpu_memset", "Context Sync": "cuda_sync", "Event Sync": "cuda_sync"}
_NOT_KERNELS |= {"Stream Sync": "cuda_sync", "Stream Wait Event": "cuda_sync"}


def fields(event: Any, name: str, on_device: bool) -> Data:
    """The category goes by the name, since older releases of PyTorch do not tell it."""
    if not on_device:
        return {"category": "cuda_runtime", "correlation": event.correlation_id()} if _RUNTIME_CALL.match(name) else {}
    category = next((found for start, found in _NOT_KERNELS.items() if name.startswith(start)), "kernel")
    return {"category": category, "correlation": event.correlation_id(), "device": event.device_index()}
