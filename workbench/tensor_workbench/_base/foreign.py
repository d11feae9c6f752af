"""Tensors of real PyTorch among the arguments. Nothing here imports PyTorch: whoever has its tensors has done so."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np

from . import dtypes
from .errors import ArgumentTypeError


def is_pytorch_tensor(value: Any) -> bool:
    torch = sys.modules.get("torch")
    # The module that `as_torch` puts under that name has no file.
    return hasattr(torch, "__file__") and isinstance(value, getattr(torch, "Tensor", ()))


def is_pytorch_function(function: Any) -> bool:
    module = getattr(getattr(function, "__objclass__", function), "__module__", None)
    return str(module).partition(".")[0] == "torch" and hasattr(sys.modules.get("torch"), "__file__")


def values_of(tensor: Any) -> np.ndarray:
    """The values of one of PyTorch's tensors, in its own memory where NumPy can share that."""
    torch, name = sys.modules["torch"], str(tensor.dtype).removeprefix("torch.")
    dtype = getattr(dtypes, name, None)
    if tensor.is_meta or tensor.is_nested or not isinstance(dtype, dtypes.dtype):
        kind = "meta" if tensor.is_meta else "nested" if tensor.is_nested else name
        raise ArgumentTypeError(f"a {kind} tensor of PyTorch's cannot be converted; give a dense one with values")
    plain = tensor.detach().cpu().to_dense().resolve_conj().resolve_neg()
    if plain.is_floating_point() and plain.element_size() < 4:  # NumPy has no bfloat16 or float8 of its own.
        return plain.view(torch.int16 if plain.element_size() == 2 else torch.int8).numpy().view(dtype._numpy)
    return plain.numpy()
