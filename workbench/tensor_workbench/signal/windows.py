"""Windows of `M` points, which are symmetric unless `sym` is False. Each takes the options of `wb.zeros`."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from .._base.errors import ArgumentError
from .._core.tensor import Tensor
from .._ops.signals import cosines, kaiser_shape, window_of

__all__ = [
    "bartlett", "blackman", "cosine", "exponential", "gaussian", "general_cosine", "general_hamming", "hamming", "hann",
    "kaiser", "nuttall",
]  # fmt: skip
__dir__ = __all__.copy


def general_cosine(M: int, *, a: Sequence[float], sym: bool = True, **options: Any) -> Tensor:
    """A sum of cosines with the weights `a`."""
    if not a:
        raise ArgumentError("a must hold at least one weight")
    return window_of(cosines(*a), M, sym, **options)


def general_hamming(M: int, *, alpha: float = 0.54, sym: bool = True, **options: Any) -> Tensor:
    """`alpha`, and a cosine of height `1 - alpha`."""
    return window_of(cosines(alpha, 1 - alpha), M, sym, **options)


def hamming(M: int, *, sym: bool = True, **options: Any) -> Tensor:
    """A raised cosine that ends at 0.08."""
    return general_hamming(M, sym=sym, **options)


def hann(M: int, *, sym: bool = True, **options: Any) -> Tensor:
    """A raised cosine that ends at 0."""
    return general_hamming(M, alpha=0.5, sym=sym, **options)


def blackman(M: int, *, sym: bool = True, **options: Any) -> Tensor:
    """Blackman's sum of three cosines."""
    return window_of(cosines(0.42, 0.5, 0.08), M, sym, **options)


def nuttall(M: int, *, sym: bool = True, **options: Any) -> Tensor:
    """Nuttall's sum of four cosines."""
    return window_of(cosines(0.3635819, 0.4891775, 0.1365995, 0.0106411), M, sym, **options)


def bartlett(M: int, *, sym: bool = True, **options: Any) -> Tensor:
    """A triangle."""
    return window_of(lambda phase: 1 - phase.abs(), M, sym, **options)


def cosine(M: int, *, sym: bool = True, **options: Any) -> Tensor:
    """One arch of a sine, which reaches zero half a step beyond each end."""
    return window_of(lambda phase: (phase * (math.pi / 2 * (M - sym) / (M - sym + 1))).cos(), M, sym, **options)


def kaiser(M: int, *, beta: float = 12.0, sym: bool = True, **options: Any) -> Tensor:
    """Kaiser's window, which narrows as `beta` grows."""
    return window_of(kaiser_shape(beta), M, sym, **options)


def gaussian(M: int, *, std: float = 1.0, sym: bool = True, **options: Any) -> Tensor:
    """A bell with a standard deviation of `std` steps."""
    if std <= 0:
        raise ArgumentError(f"std must be positive, not {std}")
    return window_of(lambda phase: (-0.5 * (phase * ((M - sym) / 2 / std)).square()).exp(), M, sym, **options)


def exponential(M: int, *, center: float | None = None, tau: float = 1.0, sym: bool = True, **options: Any) -> Tensor:
    """A peak at `center`, by default the middle, that falls by a factor of e in `tau` steps."""
    if tau <= 0 or (sym and center is not None):
        raise ArgumentError("tau must be positive, and a symmetric window cannot be given a center")
    half = (M - sym) / 2
    shift = 0 if center is None else half - center
    window = window_of(lambda phase: (-(phase * half + shift).abs() / tau).exp(), M, sym, **options)
    return window * math.exp(-abs(center) / tau) if M == 1 and center else window
