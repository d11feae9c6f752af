"""Giving each rank its share of a dataset."""

from ...distributed import DistributedSampler

__all__ = ["DistributedSampler"]
__dir__ = __all__.copy
