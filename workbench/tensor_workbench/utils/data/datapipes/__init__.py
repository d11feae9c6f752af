"""Datasets that are built by chaining steps, as in `IterableWrapper(rows).shuffle().map(parse).batch(8)`."""

from . import datapipe, iter, map

__all__ = ["datapipe", "iter", "map"]
__dir__ = __all__.copy
