"""Discrete Fourier transforms, for `wb.fft`."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from .. import _primitives as P
from .._base import dtypes
from .._base.errors import ArgumentError, IndexingError, ShapeError
from .._core.layout import as_ints, each_axis, with_size
from .._core.tensor import Axes, Axis, DType, Shape, Tensor
from .creation import arange, finished
from .joining import cat
from .promotion import cast, real_floating, to_floating
from .registry import declare

in_fft = declare(function=False, method=False, namespace="fft")
Sizes = dict[int, int]  # The length of the signal along each axis, in the order in which the axes were named.


def _sizes(x: Tensor, s: Any, dim: Axes, from_half: bool) -> Sizes:
    given = None if s is None else as_ints((s,))
    axes = each_axis(tuple(range(-(x.ndim if given is None else len(given)), 0)) if dim is None else dim, x.ndim)
    if not x.ndim:
        raise IndexingError("a 0-d tensor has no dim to transform along")
    if not axes or (given is not None and len(given) != len(axes)):
        raise ShapeError(f"expected at least one dim, and a size for each, not dim={dim} and s={s}")
    sizes = {axis: x.shape[axis] for axis in axes}
    if from_half:
        sizes[axes[-1]] = 2 * (sizes[axes[-1]] - 1)
    sizes |= {axis: n for axis, n in zip(axes, given or (), strict=False) if n != -1}
    if min(sizes.values()) < 1:
        raise ArgumentError(f"a transform needs at least one point along each dim, not {list(sizes.values())}")
    return sizes


def _resized(x: Tensor, axis: int, size: int) -> Tensor:
    extra = size - x.shape[axis]
    if extra > 0:
        return cat([x, x.new_zeros(with_size(x.shape, axis, extra))], axis)
    return x.narrow(axis, 0, size) if extra else x


def _prepared(x: Tensor, lengths: Sizes) -> Tensor:
    x = to_floating(x)
    x = cast(x, dtypes.for_computing(x.dtype))
    for axis, size in lengths.items():
        x = _resized(x, axis, size)
    return x


def _scale(sizes: Sizes, norm: str | None, inverse: bool) -> float:
    powers = {None: int(inverse), "backward": int(inverse), "forward": int(not inverse), "ortho": 0.5}
    if norm not in powers:
        raise ArgumentError(f"norm must be 'backward', 'forward' or 'ortho', not {norm!r}")
    return 1 / math.prod(sizes.values()) ** powers[norm]


def _whole(x: Tensor, sizes: Sizes, norm: str | None, inverse: bool) -> Tensor:
    return P.fft(_prepared(x, sizes), tuple(sizes), inverse, _scale(sizes, norm, inverse))


def _to_half(x: Tensor, sizes: Sizes, norm: str | None, inverse: bool) -> Tensor:
    return P.rfft(_prepared(real_floating(x), sizes), tuple(sizes), inverse, _scale(sizes, norm, inverse))


def _from_half(x: Tensor, sizes: Sizes, norm: str | None, inverse: bool) -> Tensor:
    axis, size = list(sizes.items())[-1]
    x = _prepared(x, sizes | {axis: size // 2 + 1})
    return P.irfft(cast(x, x.dtype.to_complex()), tuple(sizes), size, inverse, _scale(sizes, norm, inverse))


def _family(name: str, transform: Callable[..., Tensor], inverse: bool, what: str) -> list[Any]:
    """The transform along one dim, two, and any number."""

    def run(x: Tensor, s: Any, dim: Axes, norm: str | None) -> Tensor:
        return transform(x, _sizes(x, s, dim, transform is _from_half), norm, inverse)

    def one(input: Tensor, n: int | None = None, dim: Axis = -1, norm: str | None = None) -> Tensor:
        return run(input, n, dim, norm)

    def two(input: Tensor, s: Shape = None, dim: Axes = (-2, -1), norm: str | None = None) -> Tensor:
        return run(input, s, dim, norm)

    def many(input: Tensor, s: Shape = None, dim: Axes = None, norm: str | None = None) -> Tensor:
        return run(input, s, dim, norm)

    for body, suffix, where in ((one, "", "one dim"), (two, "2", "two dims"), (many, "n", "any dims")):
        body.__name__ = body.__qualname__ = name + suffix
        body.__doc__ = f"{what}, along {where}. The signal is cut or padded with zeros to the given size."
    return [in_fft(one), in_fft(two), in_fft(many)]


fft, fft2, fftn = _family("fft", _whole, False, "The discrete Fourier transform")
ifft, ifft2, ifftn = _family("ifft", _whole, True, "The inverse of `fft`")
rfft, rfft2, rfftn = _family("rfft", _to_half, False, "The transform of real values, without negative frequencies")
irfft, irfft2, irfftn = _family("irfft", _from_half, True, "The inverse of `rfft`")
hfft, hfft2, hfftn = _family("hfft", _from_half, False, "The transform of a Hermitian signal, given by its first half")
ihfft, ihfft2, ihfftn = _family("ihfft", _to_half, True, "The inverse of `hfft`")


def _shifted(x: Tensor, dim: Axes, direction: int) -> Tensor:
    axes = each_axis(tuple(range(x.ndim)) if dim is None else dim, x.ndim)
    return x.roll([direction * (x.shape[axis] // 2) for axis in axes], axes) if x.ndim and axes else x.clone()


@in_fft
def fftshift(input: Tensor, dim: Axes = None) -> Tensor:
    """Move frequency zero to the middle."""
    return _shifted(input, dim, 1)


@in_fft
def ifftshift(input: Tensor, dim: Axes = None) -> Tensor:
    """The inverse of `fftshift`."""
    return _shifted(input, dim, -1)


def _frequencies(cycles: Tensor, span: float, dtype: DType | None, requires_grad: bool) -> Tensor:
    return finished(cast(cycles.double() / span, dtypes.resolve(dtype)), requires_grad)


@in_fft
def fftfreq(
    n: int, d: float = 1.0, *, dtype: DType | None = None, device: Any = None, requires_grad: bool = False
) -> Tensor:
    """The frequency of each term of `fft`, for `n` samples that are `d` apart."""
    return _frequencies(ifftshift(arange(n, device=device) - n // 2), n * d, dtype, requires_grad)


@in_fft
def rfftfreq(
    n: int, d: float = 1.0, *, dtype: DType | None = None, device: Any = None, requires_grad: bool = False
) -> Tensor:
    """The frequency of each term of `rfft`."""
    return _frequencies(arange(n // 2 + 1, device=device), n * d, dtype, requires_grad)
