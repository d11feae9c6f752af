"""Ways to fill a tensor with starting values. Each works in place, outside autograd, and returns the tensor."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from .. import _ops as ops
from .._autograd.modes import no_grad
from .._base import dtypes
from .._base.errors import ArgumentError, ShapeError
from .._core.tensor import Tensor
from .._ops.sampling import filled_by_inverse

__all__ = [
    "calculate_gain", "constant_", "dirac_", "eye_", "kaiming_normal_", "kaiming_uniform_", "normal_", "ones_",
    "orthogonal_", "sparse_", "trunc_normal_", "uniform_", "xavier_normal_", "xavier_uniform_", "zeros_",
]  # fmt: skip
__dir__ = __all__.copy

_GAINS = {"linear": 1, "sigmoid": 1, "tanh": 5 / 3, "relu": math.sqrt(2), "selu": 0.75}
_GAINS |= {f"{kind}{rank}d": 1 for kind in ("conv", "conv_transpose") for rank in (1, 2, 3)}


def calculate_gain(nonlinearity: str, param: float | None = None) -> float:
    """The factor on a weight's spread that makes up for this nonlinearity. `param` is a leaky ReLU's slope."""
    if nonlinearity == "leaky_relu":
        return math.sqrt(2 / (1 + (0.01 if param is None else param) ** 2))
    if nonlinearity not in _GAINS:
        raise ArgumentError(f"no gain is known for {nonlinearity!r}. Choose from leaky_relu, {', '.join(_GAINS)}.")
    return _GAINS[nonlinearity]


def _calculate_fan_in_and_fan_out(tensor: Tensor) -> tuple[int, int]:
    if tensor.ndim < 2:
        raise ShapeError(f"fan in and fan out need at least 2 dimensions, got shape {list(tensor.shape)}")
    window = math.prod(tensor.shape[2:])
    return tensor.shape[1] * window, tensor.shape[0] * window


def _xavier_std(tensor: Tensor, gain: float) -> float:
    return gain * math.sqrt(2 / max(1, sum(_calculate_fan_in_and_fan_out(tensor))))


def _calculate_correct_fan(tensor: Tensor, mode: str) -> int:
    if mode not in ("fan_in", "fan_out"):
        raise ArgumentError(f"mode must be 'fan_in' or 'fan_out', not {mode!r}")
    return _calculate_fan_in_and_fan_out(tensor)[mode == "fan_out"]


def _kaiming_std(tensor: Tensor, a: float, mode: str, nonlinearity: str) -> float:
    return calculate_gain(nonlinearity, a) / math.sqrt(max(1, _calculate_correct_fan(tensor, mode)))


def uniform_(tensor: Tensor, a: float = 0.0, b: float = 1.0, generator: Any = None) -> Tensor:
    """Uniform between `a` and `b`."""
    with no_grad():
        return tensor.uniform_(a, b, generator=generator)


def normal_(tensor: Tensor, mean: float = 0.0, std: float = 1.0, generator: Any = None) -> Tensor:
    """Normal with this mean and standard deviation."""
    with no_grad():
        return tensor.normal_(mean, std, generator=generator)


def trunc_normal_(
    tensor: Tensor, mean: float = 0.0, std: float = 1.0, a: float = -2.0, b: float = 2.0, generator: Any = None
) -> Tensor:
    """Normal, restricted to lie between `a` and `b`."""
    low, high = (math.erf((edge - mean) / (std * math.sqrt(2))) for edge in (a, b))
    if low > high:
        raise ArgumentError(f"a must not exceed b, nor std be negative, but they are {a}, {b} and {std}")

    def quantile(u: Tensor) -> Tensor:
        return ((u * (high - low) + low).erfinv() * (std * math.sqrt(2)) + mean).clamp(a, b)

    with no_grad():
        return filled_by_inverse(tensor, generator, quantile)


def constant_(tensor: Tensor, val: float) -> Tensor:
    """One value everywhere."""
    with no_grad():
        return tensor.fill_(val)


def zeros_(tensor: Tensor) -> Tensor:
    """Zero everywhere."""
    return constant_(tensor, 0)


def ones_(tensor: Tensor) -> Tensor:
    """One everywhere."""
    return constant_(tensor, 1)


def eye_(tensor: Tensor) -> Tensor:
    """The identity matrix."""
    if tensor.ndim != 2:
        raise ShapeError(f"eye_ fills a matrix, got shape {list(tensor.shape)}")
    with no_grad():
        return tensor.copy_(ops.eye(*tensor.shape))


def dirac_(tensor: Tensor, groups: int = 1) -> Tensor:
    """The filters of a convolution that passes each channel on unchanged."""
    if tensor.ndim < 3 or len(tensor) % groups:
        raise ShapeError(f"dirac_ fills filters that divide into {groups} groups, got shape {list(tensor.shape)}")
    centres = zeros_(tensor).detach()[(..., *(n // 2 for n in tensor.shape[2:]))]
    centres.copy_(ops.eye(len(tensor) // groups, tensor.shape[1]).repeat(groups, 1))
    return tensor


def xavier_uniform_(tensor: Tensor, gain: float = 1.0, generator: Any = None) -> Tensor:
    """Uniform with variance `gain² · 2 / (fan_in + fan_out)`."""
    bound = math.sqrt(3) * _xavier_std(tensor, gain)
    return uniform_(tensor, -bound, bound, generator)


def xavier_normal_(tensor: Tensor, gain: float = 1.0, generator: Any = None) -> Tensor:
    """Normal with variance `gain² · 2 / (fan_in + fan_out)`."""
    return normal_(tensor, 0.0, _xavier_std(tensor, gain), generator)


def kaiming_uniform_(
    tensor: Tensor, a: float = 0, mode: str = "fan_in", nonlinearity: str = "leaky_relu", generator: Any = None
) -> Tensor:
    """Uniform with variance `gain² / fan`."""
    bound = math.sqrt(3) * _kaiming_std(tensor, a, mode, nonlinearity)
    return uniform_(tensor, -bound, bound, generator)


def kaiming_normal_(
    tensor: Tensor, a: float = 0, mode: str = "fan_in", nonlinearity: str = "leaky_relu", generator: Any = None
) -> Tensor:
    """Normal with variance `gain² / fan`."""
    return normal_(tensor, 0.0, _kaiming_std(tensor, a, mode, nonlinearity), generator)


def orthogonal_(tensor: Tensor, gain: float = 1, generator: Any = None) -> Tensor:
    """A random matrix with orthonormal rows or columns, times `gain`. Later axes count as columns."""
    rows, columns = tensor.shape[0] if tensor.ndim else 1, _calculate_fan_in_and_fan_out(tensor)[0]
    noise = normal_(ops.empty(max(rows, columns), min(rows, columns), device="cpu"), generator=generator)
    q, r = np.linalg.qr(noise.double().numpy())
    q = q * np.sign(np.diag(r)) * gain  # Fixing the signs makes every orthogonal matrix equally likely.
    with no_grad():
        return tensor.copy_(ops.tensor(q.T if rows < columns else q).reshape(tensor.shape))


def sparse_(tensor: Tensor, sparsity: float, std: float = 0.01, generator: Any = None) -> Tensor:
    """Normal, with this share of each column zero."""
    if tensor.ndim != 2:
        raise ShapeError(f"sparse_ fills a matrix, got shape {list(tensor.shape)}")
    ranks = uniform_(ops.empty_like(tensor, dtype=dtypes.float32), generator=generator).argsort(0)
    with no_grad():
        return normal_(tensor, 0, std, generator).masked_fill_(ranks < math.ceil(sparsity * len(tensor)), 0)


_no_grad_normal_, _no_grad_trunc_normal_, _no_grad_uniform_ = normal_, trunc_normal_, uniform_
# The spellings from before in-place functions ended in an underscore.
_older = {name[:-1]: globals()[name] for name in __all__ if name.endswith("_")}
globals().update(_older)
__all__.extend(_older)
