"""First-class dims: objects that name a tensor's axes, so that code reads as loops and runs as batched kernels."""

from . import _dims  # noqa: F401
from ._core.tensor import Tensor
from ._dims.dim import Dim, DimensionBindError, DimensionMismatchError, DimList, dimlists, dims
from ._dims.reshaping import cat, index, order, split, stack
from ._ops.reductions import softmax

__all__ = [
    "Dim",
    "DimList",
    "DimensionBindError",
    "DimensionMismatchError",
    "Tensor",
    "cat",
    "dimlists",
    "dims",
    "index",
    "order",
    "softmax",
    "split",
    "stack",
]
