"""Data loading, activation checkpointing and hook handles."""

from . import checkpoint, data, hooks

__all__ = ["checkpoint", "data", "hooks"]
