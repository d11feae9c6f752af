"""Where PyTorch programs look for the base class of dispatch modes."""

from typing import Any

from .._core.tensor import Tensor
from .._library.modes import DispatchMode as TorchDispatchMode

__all__ = ["TorchDispatchMode", "is_traceable_wrapper_subclass"]


def is_traceable_wrapper_subclass(t: Any) -> bool:
    """Whether this tensor says that it is made of other tensors."""
    return isinstance(t, Tensor) and hasattr(t, "__tensor_flatten__") and hasattr(t, "__tensor_unflatten__")
