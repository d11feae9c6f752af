"""The standard's Fourier transform extension."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from .. import fft as _fft
from .._core.tensor import Tensor
from ..fft import fftfreq, rfftfreq

__all__ = [
    "fft",
    "fftfreq",
    "fftn",
    "fftshift",
    "hfft",
    "ifft",
    "ifftn",
    "ifftshift",
    "ihfft",
    "irfft",
    "irfftn",
    "rfft",
    "rfftfreq",
    "rfftn",
]
__dir__ = __all__.copy


def _respelled(operator: Any) -> Any:
    def one(x: Tensor, /, *, n: int | None = None, axis: int = -1, norm: str = "backward") -> Tensor:
        return operator(x, n, axis, norm)

    def many(x: Tensor, /, *, s: Sequence[int] | None = None, axes: Any = None, norm: str = "backward") -> Tensor:
        return operator(x, s, axes, norm)

    def shift(x: Tensor, /, *, axes: Any = None) -> Tensor:
        return operator(x, axes)

    name = operator.__name__
    function = many if name.endswith("n") else shift if name.endswith("shift") else one
    function.__name__, function.__qualname__, function.__doc__ = name, name, operator.__doc__
    return function


fft, ifft, rfft, irfft = map(_respelled, (_fft.fft, _fft.ifft, _fft.rfft, _fft.irfft))
fftn, ifftn, rfftn, irfftn = map(_respelled, (_fft.fftn, _fft.ifftn, _fft.rfftn, _fft.irfftn))
hfft, ihfft, fftshift, ifftshift = map(_respelled, (_fft.hfft, _fft.ihfft, _fft.fftshift, _fft.ifftshift))
