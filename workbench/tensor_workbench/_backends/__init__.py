"""Kernels for the primitives, by device."""

from . import cpu, meta

__all__ = ["cpu", "meta"]
