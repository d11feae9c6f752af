"""Handles that take a registered hook away again."""

from .._base.hooks import RemovableHandle

__all__ = ["RemovableHandle"]
