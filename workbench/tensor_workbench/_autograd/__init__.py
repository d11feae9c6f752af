"""Reverse mode: recording graphs, running them, and writing to tensors that they refer to."""

from . import hooks, record, write

__all__ = ["hooks", "record", "write"]
