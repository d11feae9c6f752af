"""Random numbers. A generator is one counter, and each draw is a hash of its next value."""

from __future__ import annotations

import hashlib
import math
import secrets
from collections.abc import Callable
from typing import Any

from .. import _primitives as P
from .._autograd.write import write
from .._base import dtypes
from .._base.errors import ArgumentError
from .._base.locks import process_lock
from .._core import device as devices
from .._core.layout import Ints, as_int, as_shape
from .._core.tensor import DType, Operand, Shape, Tensor
from .._dispatch import local
from .complex_numbers import view_as_complex
from .creation import finished, sizes_of, tensor
from .promotion import as_operand, cast, checked, floating_only, require
from .registry import export, function, method, operator

_lock = process_lock()


@export
class Generator:
    """A stream of random numbers. The same seed gives the same draws on any device and any number of threads."""

    def __init__(self, device: Any = "cpu") -> None:
        self.device = devices.resolve(device)
        self._seed = 0
        # A tensor, so that a compiled function advances it as it would any other state.
        self._counter = tensor(0)
        self.manual_seed(0)

    def manual_seed(self, seed: int) -> Generator:
        """Restart the stream."""
        self._seed = as_int(int(seed) if isinstance(seed, float) else seed, "the seed")
        start = int.from_bytes(hashlib.blake2b(str(self._seed).encode(), digest_size=8).digest(), "little", signed=True)
        self._counter.fill_(start)
        return self

    def seed(self) -> int:
        """Restart the stream from a seed that the system chooses, and return that seed."""
        return self.manual_seed(secrets.randbits(63))._seed

    def initial_seed(self) -> int:
        return self._seed

    def get_state(self) -> Tensor:
        """The position in the stream, as bytes."""
        return tensor(list(self._counter.item().to_bytes(8, "little", signed=True)), dtype=dtypes.uint8)

    def set_state(self, new_state: Tensor) -> Generator:
        """Return to a position that `get_state` gave."""
        if not isinstance(new_state, Tensor) or new_state.dtype is not dtypes.uint8 or new_state.shape != (8,):
            raise ArgumentError("this is not a state that get_state() returned")
        self._counter.fill_(int.from_bytes(bytes(new_state.tolist()), "little", signed=True))
        return self

    def _reserve(self, count: int) -> Tensor:
        with _lock:
            start = P.clone(self._counter)
            write(self._counter, P.add(start, count))
        return start


default_generator = Generator()
default_generator.seed()


@export
def manual_seed(seed: int) -> Generator:
    """Seed the default generator."""
    return default_generator.manual_seed(seed)


@export
def seed() -> int:
    """Seed the default generator from the system, and return the seed."""
    return default_generator.seed()


@export
def initial_seed() -> int:
    """The default generator's last seed."""
    return default_generator.initial_seed()


@export
def get_rng_state() -> Tensor:
    """The default generator's state."""
    return default_generator.get_state()


@export
def set_rng_state(new_state: Tensor) -> None:
    """Restore the default generator's state."""
    default_generator.set_state(new_state)


def draw(
    primitive: Callable[..., Tensor], shape: Ints, generator: Generator | None, device: Any, *static: Any
) -> Tensor:
    """Every random operator comes through here, where each vmap decides whether its examples share the draws."""
    levels = [level for level in local.get().levels if level.draws_separately()]
    shape = (*[level.size for level in levels], *shape)
    start = (generator or default_generator)._reserve(min(2 * math.prod(shape), 1 << 62))
    values = primitive(start, *static, shape, devices.resolve(device))
    for level in levels:
        values = level.wrap(values)
    return values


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
    bits = draw(P.random_bits, as_shape(size), generator, device)
    if high - low < 1 << 64:
        bits = cast(P.remainder(cast(bits, dtypes.uint64), high - low), dtypes.int64) + low
    return finished(cast(bits, dtypes.resolve(dtype, dtypes.int64)), requires_grad, layout)


@function
def randperm(
    n: int,
    *,
    generator: Generator | None = None,
    dtype: DType | None = None,
    device: Any = None,
    pin_memory: bool = False,
) -> Tensor:
    """The integers below `n`, shuffled."""
    return cast(
        draw(P.random_bits, as_shape(n), generator, device).argsort(stable=True), dtypes.resolve(dtype, dtypes.int64)
    )


def _trials(like: Tensor, p: Operand, generator: Generator | None) -> Tensor:
    chance = as_operand(p)
    p = checked(chance, (chance >= 0) & (chance <= 1), "each probability must be between 0 and 1")
    wide = dtypes.float64 if like.dtype is dtypes.float64 else dtypes.float32
    return cast(rand_like(like, dtype=wide, generator=generator) < p, like.dtype)


@operator
def bernoulli(input: Tensor, p: Operand | None = None, *, generator: Generator | None = None) -> Tensor:
    """Ones with the probabilities in `input` (or `p`), and zeros otherwise."""
    return _trials(input, floating_only(input) if p is None else p, generator)


@method
def bernoulli_(input: Tensor, p: Operand = 0.5, *, generator: Generator | None = None) -> Tensor:
    """Fill with ones with probability `p`, and zeros otherwise."""
    return input.copy_(_trials(input, p, generator))


@method
def uniform_(input: Tensor, start: float = 0.0, to: float = 1.0, *, generator: Generator | None = None) -> Tensor:
    """Fill with draws from the uniform distribution on [start, to)."""
    if not start <= to:
        raise ArgumentError(f"the lower bound {start} is above the upper bound {to}")
    offset = start * (1 + 1j) if input.is_complex() else start
    return input.copy_(rand_like(input, generator=generator) * (to - start) + offset)


@method
def normal_(input: Tensor, mean: float = 0.0, std: float = 1.0, *, generator: Generator | None = None) -> Tensor:
    """Fill with draws from a normal distribution."""
    if not std >= 0:
        raise ArgumentError(f"std must not be negative, but is {std}")
    return input.copy_(randn_like(input, generator=generator) * std + mean)
