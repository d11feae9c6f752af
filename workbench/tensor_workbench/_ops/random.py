"""Random numbers. A generator is one counter, and each draw is a hash of its next value."""

from __future__ import annotations

import hashlib
import math
import secrets
import struct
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

lock = process_lock()
_STATE = struct.Struct("<qQQ")  # The counter, the seed, and whether that is negative.
_PYTORCH_STATES = (5056, 16)  # The sizes of its CPU's and its GPU's. Both start with the seed.


def may_be_counter(array: Any) -> bool:
    """A plan that writes to such an array holds the lock, as a draw does."""
    return not array.shape and array.dtype == dtypes.int64._numpy


def _hashed(data: bytes) -> int:
    return int.from_bytes(hashlib.blake2b(data, digest_size=8).digest(), "little", signed=True)


@export
class Generator:
    """A stream of random numbers. The same seed gives the same draws on any device and any number of threads."""

    def __init__(self, device: Any = "cpu") -> None:
        self.device = devices.resolve(device)
        self._seed = 0
        # A tensor, so that a compiled function advances it as it would any other state.
        self._counter = tensor(0, device="cpu")
        self.manual_seed(0)

    def manual_seed(self, seed: int) -> Generator:
        """Restart the stream."""
        self._seed = as_int(int(seed) if isinstance(seed, float | Tensor) else seed, "the seed")
        local.at_once(self._counter.fill_, _hashed(str(self._seed).encode()))
        return self

    def seed(self) -> int:
        """Restart the stream from a seed that the system chooses, and return that seed."""
        return self.manual_seed(secrets.randbits(63))._seed

    def initial_seed(self) -> int:
        return self._seed

    def get_state(self) -> Tensor:
        """The position in the stream and its seed, as bytes."""
        state = _STATE.pack(self._counter.item(), self._seed % (1 << 64), self._seed < 0)
        return tensor(list(state), dtype=dtypes.uint8, device="cpu")

    def set_state(self, new_state: Tensor) -> Generator:
        """Return to a state that `get_state` gave. Each of PyTorch's states stands for a stream of its own."""
        is_bytes = isinstance(new_state, Tensor) and new_state.dtype is dtypes.uint8 and new_state.ndim == 1
        state = bytes(new_state.tolist()) if is_bytes and len(new_state) <= max(_PYTORCH_STATES) else b""
        if len(state) == _STATE.size:
            counter, seed, is_negative = _STATE.unpack(state)
            self._seed = seed - (is_negative << 64)
        elif len(state) == 8:  # Release 0.1 kept no seed.
            counter = int.from_bytes(state, "little", signed=True)
        elif len(state) in _PYTORCH_STATES:
            counter, self._seed = _hashed(state), int.from_bytes(state[:8], "little")
        else:
            raise ArgumentError("this is not a state that get_state() returned")
        self._counter.fill_(counter)
        return self

    def clone_state(self) -> Generator:
        """A new generator that will give the same draws."""
        return Generator(self.device).set_state(self.get_state())

    __copy__ = clone_state

    def _reserve(self, count: int) -> Tensor:
        with lock:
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
    place = devices.resolve(device)
    count = 0 if place.type == "meta" else min(2 * math.prod(shape), 1 << 62)  # Nothing is drawn there.
    values = primitive((generator or default_generator)._reserve(count), *static, shape, place)
    for level in levels:
        values = level.wrap(values)
    return values
