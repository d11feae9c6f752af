"""Dropout."""

from __future__ import annotations

from ... import _primitives as P
from ..._base import dtypes
from ..._base.errors import ArgumentError
from ..._core.tensor import Tensor
from ..promotion import floating_only, rounded_once
from ..registry import assign, functional
from ..sampling import rand_like
from .activations import SELU_ALPHA, SELU_SCALE, applied


@functional
def dropout(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """While training, zero each element with probability `p` and scale up the rest."""
    if not 0 <= p <= 1:
        raise ArgumentError(f"the dropout probability must be between 0 and 1, not {p}")
    if not training or p == 0:
        return input
    kept = rand_like(floating_only(input), dtype=dtypes.float32) >= p
    out = P.masked_scale(input, kept, 1 / (1 - p) if p < 1 else 0.0)
    return assign(input, out) if inplace else out


def _drop_channels(rank: int, input: Tensor, p: float, training: bool, inplace: bool) -> Tensor:
    kept = input.shape[: 1 if rank != 2 and input.ndim <= rank + 1 else 2]
    mask = dropout(input.new_ones((*kept, *[1] * (input.ndim - len(kept)))), p, training)
    return input if not training else input.mul_(mask) if inplace else input * mask


@functional
def dropout1d(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """Dropout of whole channels of a sequence."""
    return _drop_channels(1, input, p, training, inplace)


@functional
def dropout2d(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """Dropout of whole channels of an image."""
    return _drop_channels(2, input, p, training, inplace)


@functional
def dropout3d(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """Dropout of whole channels of a volume."""
    return _drop_channels(3, input, p, training, inplace)


def _alpha_dropout(input: Tensor, axes: int, p: float, training: bool, inplace: bool) -> Tensor:
    """The first `axes` axes choose what is dropped."""
    shape = (*input.shape[:axes], *[1] * (input.ndim - axes))
    kept, lowest = dropout(input.new_ones(shape), p, training) > 0, -SELU_ALPHA * SELU_SCALE
    if not training or not p:
        return input
    scale = ((1 - p) * (1 + p * lowest**2)) ** -0.5 if p < 1 else 0.0
    return applied(rounded_once(lambda x: (x.where(kept, lowest) - p * lowest) * scale), input, inplace)


@functional
def alpha_dropout(input: Tensor, p: float = 0.5, training: bool = False, inplace: bool = False) -> Tensor:
    """Dropout to SELU's lowest value, rescaled to keep zero mean and unit variance."""
    return _alpha_dropout(input, input.ndim, p, training, inplace)


@functional
def feature_alpha_dropout(input: Tensor, p: float = 0.5, training: bool = False, inplace: bool = False) -> Tensor:
    """`alpha_dropout` of whole channels."""
    return _alpha_dropout(input, 2, p, training, inplace)
