"""Data loading, activation checkpointing and hook handles."""

from . import checkpoint, data, dlpack, hooks
from ._tensors import swap_tensors

__all__ = ["checkpoint", "data", "dlpack", "hooks", "swap_tensors"]
