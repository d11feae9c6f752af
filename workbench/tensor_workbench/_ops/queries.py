"""What can be asked of a tensor without computing."""

from __future__ import annotations

from typing import Any

from .._base.errors import ArgumentError, UnsupportedError
from .._core.methods import expose
from .._core.tensor import Tensor, fresh
from .creation import tensor
from .registry import export, plain_method


@plain_method
@export
def is_nonzero(input: Tensor) -> bool:
    """Whether the only element is not zero."""
    return bool(input)


@plain_method
@export
def is_same_size(input: Tensor, other: Tensor) -> bool:
    """Whether the two have one shape."""
    return input.shape == other.shape


@plain_method
@export
def is_signed(input: Tensor) -> bool:
    """Whether the dtype can hold negative numbers."""
    return input.dtype.is_signed


@plain_method
@export
def is_neg(input: Tensor) -> bool:
    """False: negation is never put off."""
    return False


@plain_method
@export
def is_inference(input: Tensor) -> bool:
    """False: the results of `inference_mode` are ordinary tensors."""
    return False


@plain_method
@export
def is_distributed(input: Tensor) -> bool:
    """False: a tensor lies in one process."""
    return False


@export
def _shape_as_tensor(input: Tensor) -> Tensor:
    """The shape, as a vector on the CPU."""
    return tensor(input.shape, dtype=int, device="cpu")  # type: ignore[arg-type]


@plain_method
def dim_order(self: Tensor, *, ambiguity_check: Any = False) -> tuple[int, ...]:
    """The axes as they lie in memory, outermost first."""
    if ambiguity_check and (1 in self.shape or len(set(self.stride())) < self.ndim):
        raise ArgumentError(f"shape {list(self.shape)} with strides {list(self.stride())} has several orders")
    axes = range(self.ndim)
    return tuple(axes if self.is_contiguous() else sorted(axes, key=lambda i: (-self.stride(i), self.shape[i] == 1)))


@plain_method
def to_dense(self: Tensor, dtype: Any = None) -> Tensor:
    """This tensor, since every tensor is dense."""
    return self.to(dtype)


def _set_grad_dtype(self: Tensor, dtype: Any) -> None:
    if dtype is not self.dtype:
        raise UnsupportedError("a gradient always has its tensor's dtype; convert the tensor, or the gradient later")


expose("dense_dim", Tensor.dim)
expose("grad_dtype", property(lambda self: self.dtype, _set_grad_dtype, doc="The dtype of `.grad`."))
expose("output_nr", property(lambda self: (fresh(self)._edge or (0, 0))[1], doc="Which output of `grad_fn` this is."))
