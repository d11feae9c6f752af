"""The memory under tensors: storages, memory that processes share, and copies that keep what was shared."""

from . import copies, typed  # noqa: F401
from .untyped import TypedStorage, UntypedStorage, is_storage, resize_as_

__all__ = ["TypedStorage", "UntypedStorage", "is_storage", "resize_as_"]
