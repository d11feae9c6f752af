"""Random numbers. A generator is one counter, and each draw is a hash of its next value."""

from __future__ import annotations

import hashlib
import math
import secrets
from collections.abc import Callable
from typing import Any

from tensor_workbench_kernels.locks import process_lock

from .. import _primitives as P
from .._autograd.write import write
from .._base import dtypes
from .._base.errors import ArgumentError
from .._core import device as devices
from .._core.layout import Ints, as_int
from .._core.tensor import Tensor
from .._dispatch import local
from .creation import tensor
from .registry import export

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
