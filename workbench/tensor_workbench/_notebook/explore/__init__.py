"""Controls that run a function again, and redraw its trace, whenever they change."""

from .controls import explore

__all__ = ["explore"]
