"""Windows and the short-time Fourier transform."""

from __future__ import annotations

import math
from typing import Any

from .. import _primitives as P
from .._base import dtypes
from .._base.errors import ArgumentError, ShapeError
from .._core.tensor import DType, Tensor
from . import fourier
from .checks import check
from .creation import arange, finished
from .nn.padding import pad
from .promotion import cast
from .registry import function, operator


def _window(name: str, *cosines: float) -> Any:
    """A sum of cosines with these weights, or with none a triangle."""

    def window(
        window_length: int,
        periodic: bool = True,
        *,
        dtype: DType | None = None,
        device: Any = None,
        requires_grad: bool = False,
    ) -> Tensor:
        steps = arange(window_length, dtype=dtypes.float64, device=device)
        phase = steps * (2 / (window_length - (not periodic))) - 1 if window_length > 1 else steps
        terms = [weight * (phase * (k * math.pi)).cos() for k, weight in enumerate(cosines)] or [1 - phase.abs()]
        return finished(cast(sum(terms[1:], terms[0]), dtypes.resolve(dtype)), requires_grad)

    window.__name__ = window.__qualname__ = f"{name.lower()}_window"
    window.__doc__ = f"The {name} window. A periodic one is a symmetric one without its last point."
    return function(window)


hann_window, hamming_window = _window("Hann", 0.5, 0.5), _window("Hamming", 0.54, 0.46)
blackman_window, bartlett_window = _window("Blackman", 0.42, 0.5, 0.08), _window("Bartlett")


def _taper(like: Tensor, n_fft: int, length: int | None, window: Tensor | None) -> Tensor:
    """The window, centred in a frame."""
    length = n_fft if length is None else length
    if not 0 < length <= n_fft or (window is not None and window.shape != (length,)):
        raise ShapeError(f"the window must be a vector of win_length={length}, which is at most n_fft={n_fft}")
    window = like.new_ones(length, dtype=like.dtype.to_real()) if window is None else window
    return pad(window, ((n_fft - length) // 2, (n_fft - length + 1) // 2))


@operator
def stft(
    input: Tensor,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: Tensor | None = None,
    center: bool = True,
    pad_mode: str = "reflect",
    normalized: bool = False,
    onesided: bool | None = None,
    return_complex: bool | None = None,
) -> Tensor:
    """The spectrum of each frame of a signal or a batch of them, as `[..., frequency, frame]`."""
    if input.ndim not in (1, 2):
        raise ShapeError(f"expected a signal or a batch of them, not shape {list(input.shape)}")
    x = pad(input[None], (n_fft // 2,) * 2, pad_mode)[0] if center else input
    frames = x.unfold(-1, n_fft, n_fft // 4 if hop_length is None else hop_length) * _taper(
        x, n_fft, win_length, window
    )
    transform = fourier.rfft if (not frames.is_complex() if onesided is None else onesided) else fourier.fft
    spectra = transform(frames, norm="ortho" if normalized else None).mT
    return P.reinterpret(spectra[..., None], spectra.dtype.to_real()) if return_complex is False else spectra


@operator
def istft(
    input: Tensor,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: Tensor | None = None,
    center: bool = True,
    normalized: bool = False,
    onesided: bool | None = None,
    length: int | None = None,
    return_complex: bool = False,
) -> Tensor:
    """The inverse of `stft`."""
    hop = n_fft // 4 if hop_length is None else hop_length
    half = input.size(-2) != n_fft if onesided is None else onesided
    if not input.is_complex() or hop < 1 or input.size(-2) != (n_fft // 2 + 1 if half else n_fft):
        raise ArgumentError(f"expected the complex result of stft with n_fft={n_fft}, and a positive hop_length")
    if half and return_complex:
        raise ArgumentError("a one-sided spectrum is that of a real signal; pass return_complex=False")
    taper = _taper(input, n_fft, win_length, window)
    frames = (fourier.irfft if half else fourier.ifft)(input.mT, n_fft, norm="ortho" if normalized else None)
    size, start = n_fft + hop * (input.shape[-1] - 1), n_fft // 2 * center
    end = size - start if length is None else start + length
    places = arange(size, device=input.device).unfold(0, n_fft, hop).flatten()

    def overlapped(x: Tensor) -> Tensor:
        return x.new_zeros(*x.shape[:-2], size).index_add(-1, places, x.flatten(-2))[..., start:end]

    cover = overlapped(taper.square().expand(frames.shape[-2:]))
    check(cover.abs() > 1e-11, "the windows leave gaps; use a smaller hop_length, or center=True")
    signal = overlapped((frames if return_complex else frames.real) * taper) / cover
    return pad(signal, (0, max(end - size, 0)))
