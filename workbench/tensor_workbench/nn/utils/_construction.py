"""Making modules, and laying out their weights."""

from __future__ import annotations

import inspect
from typing import Any

from ..._base.errors import ArgumentError
from ..._core.device import memory_format as Format
from .._module import Module


def skip_init(module_cls: type[Module], *args: Any, device: Any = "cpu", **kwargs: Any) -> Any:
    """Make a module without drawing its first weights. Its constructor must take `device`."""
    taken = inspect.signature(module_cls).parameters.values()
    if not any(p.name == "device" or p.kind is p.VAR_KEYWORD for p in taken):
        raise ArgumentError(f"{module_cls.__name__} must take a 'device' argument for its initialisation to be skipped")
    return module_cls(*args, device="meta", **kwargs).to_empty(device=device)


def _convert(module: Module, memory_format: Format, rank: int) -> Any:
    for layer in module.modules():
        if hasattr(layer, "transposed") and layer.weight.ndim == rank:  # A convolution.
            layer.weight.data = layer.weight.detach().contiguous(memory_format=memory_format)
    return module


def convert_conv2d_weight_memory_format(module: Module, memory_format: Format) -> Any:
    """Lay out the weight of each 2-D convolution in this format."""
    return _convert(module, memory_format, 4)


def convert_conv3d_weight_memory_format(module: Module, memory_format: Format) -> Any:
    """Lay out the weight of each 3-D convolution in this format."""
    return _convert(module, memory_format, 5)
