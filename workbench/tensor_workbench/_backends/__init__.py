"""Kernels for the primitives, by device. `seam.py` is how eager and compiled execution both reach them."""

from . import cpu, cuda_start, meta
from .seam import backend, device_of, prepare

__all__ = ["backend", "cpu", "cuda_start", "device_of", "meta", "prepare"]
