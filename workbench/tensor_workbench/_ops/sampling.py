"""Draws from more distributions, all made of uniform and normal ones."""

from __future__ import annotations

import math
from typing import Any

from .._base import dtypes
from .._base.errors import ArgumentError, ShapeError
from .._core.layout import as_int, broadcast
from .._core.tensor import DType, Operand, Shape, Tensor
from .creation import finished
from .promotion import as_operand, checked, floating_only, int_range, tensor_pair
from .random import Generator, rand, randint, randn
from .registry import function, method, operator
from .search import searchsorted


def _uniform(like: Tensor, shape: Any, generator: Generator | None) -> Tensor:
    """Draws from (0, 1), in double precision."""
    return rand(shape, dtype=dtypes.float64, device=like.device, generator=generator).clamp(2.0**-54)


@operator
def multinomial(
    input: Tensor, num_samples: int, replacement: bool = False, *, generator: Generator | None = None
) -> Tensor:
    """Positions drawn from each row in proportion to its weights."""
    if input.ndim not in (1, 2) or not input.shape[-1]:
        raise ShapeError(f"expected a vector of weights, or a matrix of rows of them, not shape {list(input.shape)}")
    if as_int(num_samples, "num_samples") < 1 or (num_samples > input.shape[-1] and not replacement):
        raise ArgumentError(f"cannot draw {num_samples} of {input.shape[-1]}; draw fewer, or pass replacement=True")
    weights = floating_only(input).detach().double()
    ends = weights.cumsum(-1)
    total = ends[..., -1:]
    total = checked(
        total,
        (weights.amin(-1, True) >= 0) & (total > 0) & (total < math.inf),
        "the weights must be finite and not negative, with a positive sum; check the model's output for NaN",
    )
    if replacement or num_samples == 1:
        targets = _uniform(input, (*input.shape[:-1], num_samples), generator) * total
        return (ends < targets).sum(-1, True) if num_samples == 1 else searchsorted(ends, targets)
    # Each position waits an exponential time at the rate of its weight, and the first to arrive are drawn.
    return (weights / total / -_uniform(input, input.shape, generator).log()).topk(num_samples).indices


@function
def normal(
    mean: Operand = 0.0,
    std: Operand = 1.0,
    size: Shape = None,
    *,
    generator: Generator | None = None,
    dtype: DType | None = None,
    device: Any = None,
    requires_grad: bool = False,
) -> Tensor:
    """Draws from normal distributions with these means and standard deviations."""
    std = checked(std, as_operand(std) >= 0, "std must not be negative")
    centre, spread = (x.detach() for x in tensor_pair(mean, std, True))
    shape = broadcast(centre._data.shape, spread._data.shape) if size is None else size
    noise = randn(shape, generator=generator, dtype=dtype or centre.dtype, device=device or centre.device)
    return finished(noise * std + mean, requires_grad) if size is not None else noise * spread + centre


@function
def randint_like(
    input: Tensor,
    low: int = 0,
    high: int | None = None,
    *,
    generator: Generator | None = None,
    dtype: DType | None = None,
    device: Any = None,
    requires_grad: bool = False,
) -> Tensor:
    """`randint`, with the shape, dtype and device of `input`."""
    options: dict[str, Any] = {"dtype": dtype or input.dtype, "device": device or input.device, "generator": generator}
    return randint(low, high, input.shape, requires_grad=requires_grad, **options)


@method
def random_(input: Tensor, start: int = 0, to: int | None = None, *, generator: Generator | None = None) -> Tensor:
    """Fill with integers from `start` up to `to`. One number is the end; with none, as many as the dtype holds."""
    if to is None and not start:
        if input.dtype._category == dtypes.INTEGER:
            to = min(int_range(input.dtype).stop, 1 << 63)
        else:
            to = 2 if input.dtype is dtypes.bool else round(2 / dtypes.finfo(input.dtype).eps) + 1
    return input.copy_(randint_like(input, start, to, generator=generator))


def _positive(**values: float) -> None:
    for name, value in values.items():
        if not value > 0:
            raise ArgumentError(f"{name} must be positive, not {value}")


@method
def exponential_(input: Tensor, lambd: float = 1.0, *, generator: Generator | None = None) -> Tensor:
    """Fill with draws from the exponential distribution of rate `lambd`."""
    _positive(lambd=lambd)
    return floating_only(input).copy_(_uniform(input, input.shape, generator).log() / -lambd)


@method
def log_normal_(input: Tensor, mean: float = 1.0, std: float = 2.0, *, generator: Generator | None = None) -> Tensor:
    """Fill with draws whose logarithm has this mean and standard deviation."""
    _positive(std=std)
    return input.normal_(mean, std, generator=generator).exp_()


@method
def cauchy_(input: Tensor, median: float = 0.0, sigma: float = 1.0, *, generator: Generator | None = None) -> Tensor:
    """Fill with draws from a Cauchy distribution."""
    _positive(sigma=sigma)
    angles = (_uniform(input, input.shape, generator) - 0.5) * math.pi
    return floating_only(input).copy_(angles.tan() * sigma + median)


@method
def geometric_(input: Tensor, p: float, *, generator: Generator | None = None) -> Tensor:
    """Fill with the number of trials, each of probability `p`, up to the first success."""
    if not 0 < p < 1:
        raise ArgumentError(f"p must be between 0 and 1, not {p}")
    return input.copy_((_uniform(input, input.shape, generator).log() / math.log1p(-p)).ceil())
