"""Kernels for the primitives, by device."""

from . import cpu, cuda_start, meta

__all__ = ["cpu", "cuda_start", "meta"]
