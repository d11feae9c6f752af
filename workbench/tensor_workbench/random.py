"""The default generator of random numbers."""

from collections.abc import Iterator as _Iterator
from contextlib import contextmanager as _contextmanager
from typing import Any as _Any

from ._ops.random import default_generator, get_rng_state, initial_seed, manual_seed, seed, set_rng_state

__all__ = [
    "default_generator", "fork_rng", "get_rng_state", "initial_seed", "manual_seed", "seed", "set_rng_state",
    "thread_safe_generator",
]  # fmt: skip


@_contextmanager
def fork_rng(devices: _Any = None, enabled: bool = True, device_type: str = "cuda") -> _Iterator[None]:
    """A block after which the generator is where it was before. All devices share it."""
    state = get_rng_state()
    try:
        yield
    finally:
        if enabled:
            set_rng_state(state)


def thread_safe_generator() -> None:
    """None, which as a `generator` means the default one. That is safe in any thread."""
