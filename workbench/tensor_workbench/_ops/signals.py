"""Windows and the short-time Fourier transform."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from .. import _primitives as P
from .._base import dtypes
from .._base.errors import ArgumentError, ShapeError
from .._core.layout import as_shape
from .._core.tensor import DType, Tensor
from . import fourier
from .checks import check
from .creation import arange, finished
from .nn.padding import pad
from .pointwise.special import by_scipy
from .promotion import cast, require
from .registry import function, operator


def window_of(shape: Callable[[Tensor], Tensor], length: int, symmetric: bool, **options: Any) -> Tensor:
    """`shape` of positions from -1 to 1. A window that is not symmetric is a longer one without its last point."""
    dtype = dtypes.resolve(options.pop("dtype", None))
    require(dtype, dtypes.FLOATING, dtypes.FLOATING, "a window is floating-point")
    steps = arange(as_shape(length)[0], dtype=dtypes.float64, device=options.pop("device", None))
    values = shape(steps * (2 / (length - symmetric)) - 1) if length > 1 else steps + 1
    return finished(cast(values, dtype), **{"requires_grad": False, **options})


def cosines(*weights: float) -> Callable[[Tensor], Tensor]:
    return lambda phase: sum(((phase * (k * math.pi)).cos() * w for k, w in enumerate(weights)), phase * 0)


def kaiser_shape(beta: float) -> Callable[[Tensor], Tensor]:
    if beta < 0:
        raise ArgumentError(f"beta must not be negative, but is {beta}")

    def shape(phase: Tensor) -> Tensor:
        x = (1 - phase * phase).clamp(0).sqrt() * beta
        return by_scipy("i0e", x) / by_scipy("i0e", x.new_full((), beta)) * (x - beta).exp()

    return shape


def _window(name: str, shape: Callable[[Tensor], Tensor]) -> Any:
    def window(
        window_length: int, periodic: bool = True, *, dtype: DType | None = None, layout: Any = None,
        device: Any = None, requires_grad: bool = False,
    ) -> Tensor:  # fmt: skip
        return window_of(
            shape, window_length, not periodic, dtype=dtype, layout=layout, device=device, requires_grad=requires_grad
        )

    window.__name__ = window.__qualname__ = f"{name.lower()}_window"
    window.__doc__ = f"The {name} window. A periodic one is a symmetric one without its last point."
    return function(window)


@function
def hamming_window(
    window_length: int, periodic: bool = True, alpha: float = 0.54, beta: float = 0.46, *, dtype: DType | None = None,
    layout: Any = None, device: Any = None, requires_grad: bool = False,
) -> Tensor:  # fmt: skip
    """The Hamming window: `alpha`, and a cosine of height `beta`."""
    options = {"dtype": dtype, "layout": layout, "device": device, "requires_grad": requires_grad}
    return window_of(cosines(alpha, beta), window_length, not periodic, **options)


@function
def kaiser_window(
    window_length: int, periodic: bool = True, beta: float = 12.0, *, dtype: DType | None = None, layout: Any = None,
    device: Any = None, requires_grad: bool = False,
) -> Tensor:  # fmt: skip
    """The Kaiser window, which narrows as `beta` grows."""
    options = {"dtype": dtype, "layout": layout, "device": device, "requires_grad": requires_grad}
    return window_of(kaiser_shape(abs(beta)), window_length, not periodic, **options)


hann_window, blackman_window = _window("Hann", cosines(0.5, 0.5)), _window("Blackman", cosines(0.42, 0.5, 0.08))
bartlett_window = _window("Bartlett", lambda phase: 1 - phase.abs())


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
    align_to_window: bool | None = None,
) -> Tensor:
    """The spectrum of each frame of a signal or a batch of them, as `[..., frequency, frame]`."""
    if input.ndim not in (1, 2):
        raise ShapeError(f"expected a signal or a batch of them, not shape {list(input.shape)}")
    x = pad(input[None], (n_fft // 2,) * 2, pad_mode)[0] if center else input
    if align_to_window and not center:
        x = pad(x, ((n_fft - (win_length or n_fft)) // 2,) * 2)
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
