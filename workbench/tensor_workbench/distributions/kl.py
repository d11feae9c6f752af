"""The Kullback-Leibler divergence, by a table of functions for pairs of classes."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from .._base.errors import ArgumentTypeError, UnsupportedError
from .._core.tensor import Tensor
from ._base import Distribution

__all__ = ["kl_divergence", "register_kl"]
__dir__ = __all__.copy

_KL_REGISTRY: dict[tuple[type, type], Callable[..., Tensor]] = {}


def register_kl(type_p: type, type_q: type) -> Callable[[Callable[..., Tensor]], Callable[..., Tensor]]:
    """Decorate the function `(p, q)` that gives the divergence for these classes and their subclasses."""
    if not all(isinstance(cls, type) and issubclass(cls, Distribution) for cls in (type_p, type_q)):
        raise ArgumentTypeError(f"register_kl takes two subclasses of Distribution, not {type_p!r} and {type_q!r}")

    def register(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
        _KL_REGISTRY[type_p, type_q] = function
        return function

    return register


def unsupported(p: Distribution, q: Distribution) -> UnsupportedError:
    return UnsupportedError(
        f"no divergence of this {type(p).__name__} from this {type(q).__name__} is known; add one with register_kl"
    )


def kl_divergence(p: Any, q: Any) -> Tensor:
    """`KL(p ‖ q)`, by the function for the nearest classes, with that of `p` counting first."""
    for first in type(p).__mro__:
        for second in type(q).__mro__:
            if (first, second) in _KL_REGISTRY:
                return _KL_REGISTRY[first, second](p, q)
    raise unsupported(p, q)
