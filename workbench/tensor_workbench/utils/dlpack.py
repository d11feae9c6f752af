"""Exchange of memory with other libraries."""

from .._core.tensor import Tensor as _Tensor
from .._ops import from_dlpack

__all__ = ["from_dlpack", "to_dlpack"]

to_dlpack = _Tensor.__dlpack__
