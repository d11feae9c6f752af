"""Random draws, all made of uniform and normal ones."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from .. import _primitives as P
from .._autograd.in_place import slabs
from .._base import dtypes
from .._base.errors import ArgumentError, ShapeError
from .._core.layout import as_int, as_shape, broadcast
from .._core.tensor import DType, Operand, Shape, Tensor
from .._dispatch import local
from .checks import check
from .complex_numbers import view_as_complex
from .creation import finished, sizes_of
from .promotion import as_operand, cast, floating_only, int_range, require, tensor_pair, widened
from .random import Generator, default_generator, draw
from .registry import function, method, operator
from .search import searchsorted


def _sampler(name: str, primitive: Callable[..., Tensor], law: str, complex_scale: float) -> tuple[Any, Any]:
    def plain(
        *sizes: Shape,
        size: Shape = None,
        generator: Generator | None = None,
        dtype: DType | None = None,
        layout: Any = None,
        device: Any = None,
        requires_grad: bool = False,
        pin_memory: bool = False,
    ) -> Tensor:
        dtype = dtypes.resolve(dtype)
        require(dtype, dtypes.FLOATING, dtypes.COMPLEX, "use randint for integers")
        if dtype.is_complex:
            parts = draw(primitive, (*sizes_of(sizes, size), 2), generator, device, dtype.to_real())
            return finished(view_as_complex(parts * complex_scale), requires_grad, layout)
        return finished(draw(primitive, sizes_of(sizes, size), generator, device, dtype), requires_grad, layout)

    def like(
        input: Tensor,
        *,
        generator: Generator | None = None,
        dtype: DType | None = None,
        layout: Any = None,
        device: Any = None,
        requires_grad: bool = False,
    ) -> Tensor:
        options: dict[str, Any] = {"dtype": dtype or input.dtype, "device": device or input.device, "layout": layout}
        return plain(input.shape, generator=generator, requires_grad=requires_grad, **options)

    plain.__name__, plain.__qualname__, plain.__doc__ = name, name, f"Draws from {law}."
    like.__name__ = like.__qualname__ = f"{name}_like"
    like.__doc__ = f"Draws from {law}, with the shape, dtype and device of `input`."
    return function(plain), function(like)


rand, rand_like = _sampler("rand", P.uniform, "the uniform distribution on [0, 1)", 1.0)
randn, randn_like = _sampler("randn", P.normal, "the standard normal distribution", math.sqrt(0.5))


def _require_held(low: float, high: float, dtype: DType) -> None:
    if dtype is dtypes.bool:
        least, most = 0.0, 1.0
    else:
        limits: Any = (dtypes.iinfo if dtype._category == dtypes.INTEGER else dtypes.finfo)(dtype)
        least, most = limits.min, limits.max
    if not least <= low <= high <= most:
        raise ArgumentError(f"draws from {low} to {high} do not fit in {dtype}; use a wider dtype")


@function
def randint(
    low: Any = 0,
    high: Any = None,
    size: Shape = None,
    *,
    generator: Generator | None = None,
    dtype: DType | None = None,
    layout: Any = None,
    device: Any = None,
    requires_grad: bool = False,
) -> Tensor:
    """Integers drawn evenly from `low` up to but not including `high`. `low` may be left out."""
    if size is None:
        low, high, size = 0, low, high
    elif high is None:
        low, high = 0, low
    low, high = as_int(low, "low"), as_int(high, "high")
    if not -(1 << 63) <= low < high <= 1 << 63:
        raise ArgumentError(f"low must be less than high, and both within int64, not {low} and {high}")
    dtype = dtypes.resolve(dtype, dtypes.int64)
    _require_held(low, high - 1, dtype)
    if (span := high - low) < 1 << 64:
        bits = draw(P.random_below, as_shape(size), generator, device, span - (1 << 64) * (span >= 1 << 63), low)
    else:
        bits = draw(P.random_bits, as_shape(size), generator, device)
    return finished(cast(bits, dtype), requires_grad, layout)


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


@function
def randperm(
    n: int,
    *,
    generator: Generator | None = None,
    dtype: DType | None = None,
    layout: Any = None,
    device: Any = None,
    requires_grad: bool = False,
    pin_memory: bool = False,
) -> Tensor:
    """The integers below `n`, shuffled."""
    dtype = dtypes.resolve(dtype, dtypes.int64)
    _require_held(0, max(as_int(n, "n") - 1, 0), dtype)
    if dtype.is_floating_point and n - 1 > 2 / dtypes.finfo(dtype).eps:
        raise ArgumentError(f"{dtype} cannot tell {n} integers apart; use wb.int64")
    return finished(
        cast(draw(P.random_bits, as_shape(n), generator, device).argsort(stable=True), dtype), requires_grad, layout
    )


def _trials(like: Tensor, p: Operand, generator: Generator | None) -> Tensor:
    p = as_operand(p)
    check((p >= 0) & (p <= 1), "each probability must be between 0 and 1")
    wide = dtypes.float64 if like.dtype is dtypes.float64 else dtypes.float32
    return cast(rand_like(like, dtype=wide, generator=generator) < p, like.dtype)


@operator
def bernoulli(input: Tensor, p: Operand | None = None, *, generator: Generator | None = None) -> Tensor:
    """Ones with the probabilities in `input` (or `p`), and zeros otherwise."""
    return _trials(input, floating_only(input) if p is None else p, generator)


@method
def bernoulli_(input: Tensor, p: Operand = 0.5, *, generator: Generator | None = None) -> Tensor:
    """Fill with ones with probability `p`, and zeros otherwise."""
    if isinstance(p, Tensor) or not 0 <= p <= 1:  # type: ignore[operator]
        return input.copy_(_trials(input, p, generator))
    wide = dtypes.float64 if input.dtype is dtypes.float64 else dtypes.float32
    return _filled(input, generator, P.uniform, wide, lambda u: u < p)


@method
def uniform_(input: Tensor, start: float = 0.0, to: float = 1.0, *, generator: Generator | None = None) -> Tensor:
    """Fill with draws from the uniform distribution on [start, to)."""
    if not start <= to:
        raise ArgumentError(f"the lower bound {start} is above the upper bound {to}")
    _require_held(start, to, input.dtype)
    offset = start * (1 + 1j) if input.is_complex() else start
    return _filled(input, generator, P.uniform, input.dtype, lambda u: u * (to - start) + offset)


@method
def normal_(input: Tensor, mean: float = 0.0, std: float = 1.0, *, generator: Generator | None = None) -> Tensor:
    """Fill with draws from a normal distribution."""
    if not std >= 0:
        raise ArgumentError(f"std must not be negative, but is {std}")
    return _filled(input, generator, P.normal, input.dtype, lambda z: z * std + mean)


def _uniform(like: Tensor, shape: Any, generator: Generator | None) -> Tensor:
    """Draws from (0, 1), in double precision."""
    return rand(shape, dtype=dtypes.float64, device=like.device, generator=generator).clamp(2.0**-54)


def _filled(
    input: Tensor,
    generator: Generator | None,
    primitive: Callable[..., Tensor],
    dtype: DType,
    finish: Callable[..., Tensor],
) -> Tensor:
    """Fill with `finish` of one uniform or normal draw for each element, a piece at a time if there are many."""
    require(dtype, dtypes.FLOATING, dtypes.COMPLEX, "use random_ for integers")
    if dtype.is_complex or local.get().levels or (pieces := slabs(input)) is None:
        sampler = rand_like if primitive is P.uniform else randn_like
        return input.copy_(finish(widened(sampler(input, generator=generator, dtype=dtype))))
    start = (generator or default_generator)._reserve(2 * input.numel())
    for position, index in pieces:
        piece, offset = input[index], position * (1 if primitive is P.uniform else 2)  # A normal draw takes two.
        piece.copy_(finish(widened(primitive(start + offset, dtype, piece._data.shape, input.device))))
    return input


def filled_by_inverse(input: Tensor, generator: Generator | None, quantile: Callable[[Tensor], Tensor]) -> Tensor:
    return _filled(input, generator, P.uniform, dtypes.float64, lambda u: quantile(u.clamp(2.0**-54)))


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
    check(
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
    check(as_operand(std) >= 0, "std must not be negative")
    centre, spread = (x.detach() for x in tensor_pair(mean, std, True))
    shape = broadcast(centre._data.shape, spread._data.shape) if size is None else size
    noise = randn(shape, generator=generator, dtype=dtype or centre.dtype, device=device or centre.device)
    return finished(noise * std + mean, requires_grad) if size is not None else noise * spread + centre


@method
def random_(input: Tensor, start: int = 0, to: int | None = None, *, generator: Generator | None = None) -> Tensor:
    """Fill with integers from `start` up to `to`. One number is the end; with none, as many as the dtype holds."""
    if to is None and not start:
        if input.dtype._category == dtypes.INTEGER:
            to = min(int_range(input.dtype).stop, 1 << 63)
        else:
            to = 2 if input.dtype is dtypes.bool else round(2 / dtypes.finfo(input.dtype).eps) + 1
    if local.get().levels or (pieces := slabs(input)) is None:
        return input.copy_(randint_like(input, start, to, generator=generator))
    # Each piece takes up the stream where one draw of the whole would be.
    source, own = generator or default_generator, Generator()
    randint_like(input.new_empty(0), start, to, generator=own)
    first = source._reserve(2 * input.numel())
    for position, index in pieces:
        own._counter.copy_(first + position)
        input[index].copy_(randint_like(input[index], start, to, generator=own))
    return input


def _positive(**values: float) -> None:
    for name, value in values.items():
        if not value > 0:
            raise ArgumentError(f"{name} must be positive, not {value}")


@method
def exponential_(input: Tensor, lambd: float = 1.0, *, generator: Generator | None = None) -> Tensor:
    """Fill with draws from the exponential distribution of rate `lambd`."""
    _positive(lambd=lambd)
    return filled_by_inverse(floating_only(input), generator, lambda u: u.log() / -lambd)


@method
def log_normal_(input: Tensor, mean: float = 1.0, std: float = 2.0, *, generator: Generator | None = None) -> Tensor:
    """Fill with draws whose logarithm has this mean and standard deviation."""
    _positive(std=std)
    return _filled(input, generator, P.normal, input.dtype, lambda z: (z * std + mean).exp())


@method
def cauchy_(input: Tensor, median: float = 0.0, sigma: float = 1.0, *, generator: Generator | None = None) -> Tensor:
    """Fill with draws from a Cauchy distribution."""
    _positive(sigma=sigma)
    return filled_by_inverse(floating_only(input), generator, lambda u: ((u - 0.5) * math.pi).tan() * sigma + median)


@method
def geometric_(input: Tensor, p: float, *, generator: Generator | None = None) -> Tensor:
    """Fill with the number of trials, each of probability `p`, up to the first success."""
    if not 0 < p < 1:
        raise ArgumentError(f"p must be between 0 and 1, not {p}")
    return filled_by_inverse(input, generator, lambda u: (u.log() / math.log1p(-p)).ceil())


def _by_quantile(name: str, generator: Generator | None, *parameters: Tensor) -> Tensor:
    """The value of a distribution at which its distribution function is a uniform draw."""
    like, shape = floating_only(parameters[0]), broadcast(*[x._data.shape for x in parameters])
    return cast(P.by_scipy(name, *[x.double() for x in parameters], _uniform(like, shape, generator)), like.dtype)


@function
def poisson(input: Tensor, generator: Generator | None = None) -> Tensor:
    """Draws from Poisson distributions with these rates."""
    check((input >= 0) & (input < math.inf), "each rate must be finite and not negative")
    return _by_quantile("poisson", generator, input.detach())


@function
def binomial(count: Tensor, prob: Tensor, generator: Generator | None = None) -> Tensor:
    """Draws of how many of `count` trials succeed, each with probability `prob`."""
    check((count >= 0) & (prob >= 0) & (prob <= 1), "a count is negative, or a probability is not between 0 and 1")
    return _by_quantile("binomial", generator, count.detach(), prob.detach())


@function
def _standard_gamma(input: Tensor, generator: Generator | None = None) -> Tensor:
    """Draws from gamma distributions with these shapes and rate 1. They have a gradient, and are never zero."""
    check(input > 0, "each shape must be positive")
    return _by_quantile("gammaincinv", generator, input).clamp(dtypes.finfo(input.dtype).tiny)


@function
def _sample_dirichlet(input: Tensor, generator: Generator | None = None) -> Tensor:
    """Draws from Dirichlet distributions with concentrations along the last axis."""
    draws, limits = _standard_gamma(floating_only(input).double(), generator), dtypes.finfo(input.dtype)
    return cast(draws / draws.sum(-1, True), input.dtype).clamp(limits.tiny, 1 - limits.eps / 2)
