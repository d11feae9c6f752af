"""Convolutions."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, ClassVar

from ..._base.errors import ArgumentError
from ..._core.tensor import Tensor
from ..._ops.nn.convolution import same_padding
from ..._ops.nn.windows import Sizes, per_axis
from .. import functional as F
from ._bases import Affine
from .lazy import _Lazy

__all__ = [
    "Conv1d", "Conv2d", "Conv3d", "ConvTranspose1d", "ConvTranspose2d", "ConvTranspose3d", "LazyConv1d", "LazyConv2d",
    "LazyConv3d", "LazyConvTranspose1d", "LazyConvTranspose2d", "LazyConvTranspose3d",
]  # fmt: skip
__dir__ = __all__.copy


class _ConvNd(Affine):
    """Its arguments are in PyTorch's order, because programs subclass it."""

    _shown = ("in_channels", "out_channels", "kernel_size", "stride", "padding", "dilation", "groups", "bias")
    transposed = False

    def __init__(
        self, in_channels: int, out_channels: int, kernel_size: Any, stride: Sizes, padding: Sizes | str,
        dilation: Sizes, transposed: bool, output_padding: Sizes, groups: int, bias: bool, padding_mode: str = "zeros",
        device: Any = None, dtype: Any = None,
    ) -> None:  # fmt: skip
        super().__init__()
        self.transposed, rank = transposed, getattr(self, "_rank", None) or len(kernel_size)
        if groups < 1 or in_channels % groups or out_channels % groups:
            raise ArgumentError(f"groups={groups} must divide both {in_channels} and {out_channels} channels")
        modes = ("zeros",) if self.transposed else ("zeros", "reflect", "replicate", "circular")
        if padding_mode not in modes:
            raise ArgumentError(f"padding_mode must be one of {modes}, not {padding_mode!r}")
        self.in_channels, self.out_channels, self.groups = in_channels, out_channels, groups
        self.kernel_size = per_axis("kernel_size", kernel_size, rank, 1)
        self.stride = per_axis("stride", stride, rank, 1)
        self.dilation = per_axis("dilation", dilation, rank, 1)
        self.padding: Any = padding if isinstance(padding, str) else per_axis("padding", padding, rank, 0)
        self.padding_mode, self.output_padding = padding_mode, per_axis("output_padding", output_padding, rank, 0)
        self._reversed_padding_repeated_twice = self._margins()
        channels = (in_channels, out_channels // groups) if self.transposed else (out_channels, in_channels // groups)
        self._create((*channels, *self.kernel_size), (out_channels,) if bias else None, device, dtype)

    def _margins(self) -> list[int]:
        """The padding, in the form that `pad` takes."""
        if isinstance(self.padding, str):
            pairs = same_padding(self.padding, self.kernel_size, self.stride, self.dilation)
        else:
            pairs = [(margin, margin) for margin in self.padding]
        return [margin for pair in reversed(pairs) for margin in pair]


class _Conv(_ConvNd):
    _rank: ClassVar[int]

    def __init__(
        self, in_channels: int, out_channels: int, kernel_size: Sizes, stride: Sizes = 1, padding: Sizes | str = 0,
        dilation: Sizes = 1, groups: int = 1, bias: bool = True, padding_mode: str = "zeros",
        device: Any = None, dtype: Any = None,
    ) -> None:  # fmt: skip
        sizes = (in_channels, out_channels, kernel_size, stride, padding, dilation)
        super().__init__(*sizes, False, 0, groups, bias, padding_mode, device, dtype)

    def _conv_forward(self, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        padding = self.padding
        if self.padding_mode != "zeros":
            input, padding = F.pad(input, self._margins(), self.padding_mode), 0
        convolve = (F.conv1d, F.conv2d, F.conv3d)[self._rank - 1]
        return convolve(input, weight, bias, self.stride, padding, self.dilation, self.groups)

    def forward(self, input: Tensor) -> Tensor:
        return self._conv_forward(input, self.weight, self.bias)


class _ConvTransposeNd(_ConvNd):
    _rank: ClassVar[int]
    transposed = True

    def __init__(
        self, in_channels: int, out_channels: int, kernel_size: Sizes, stride: Sizes = 1, padding: Sizes = 0,
        output_padding: Sizes = 0, groups: int = 1, bias: bool = True, dilation: Sizes = 1,
        padding_mode: str = "zeros", device: Any = None, dtype: Any = None,
    ) -> None:  # fmt: skip
        sizes = (in_channels, out_channels, kernel_size, stride, padding, dilation)
        super().__init__(*sizes, True, output_padding, groups, bias, padding_mode, device, dtype)

    def forward(self, input: Tensor, output_size: Sequence[int] | None = None) -> Tensor:
        extra = self.output_padding
        if output_size is not None:
            axes = zip(
                input.shape[-self._rank :], self.stride, self.padding, self.dilation, self.kernel_size, strict=True
            )
            least = [(n - 1) * s - 2 * p + d * (k - 1) + 1 for n, s, p, d, k in axes]
            extra = tuple(wanted - n for wanted, n in zip(output_size[-self._rank :], least, strict=True))
        return (F.conv_transpose1d, F.conv_transpose2d, F.conv_transpose3d)[self._rank - 1](
            input, self.weight, self.bias, self.stride, self.padding, extra, self.groups, self.dilation
        )


class Conv1d(_Conv):
    """Convolution over sequences, with channels before positions."""

    _rank = 1


class ConvTranspose1d(_ConvTransposeNd):
    """The transpose of `Conv1d`, which a stride makes enlarge its input."""

    _rank = 1


class Conv2d(_Conv):
    """Convolution over images, with channels before positions."""

    _rank = 2


class ConvTranspose2d(_ConvTransposeNd):
    """The transpose of `Conv2d`, which a stride makes enlarge its input."""

    _rank = 2


class Conv3d(_Conv):
    """Convolution over volumes, with channels before positions."""

    _rank = 3


class ConvTranspose3d(_ConvTransposeNd):
    """The transpose of `Conv3d`, which a stride makes enlarge its input."""

    _rank = 3


class LazyConv1d(_Lazy, Conv1d):
    _axis = -2


class LazyConv2d(_Lazy, Conv2d):
    _axis = -3


class LazyConv3d(_Lazy, Conv3d):
    _axis = -4


class LazyConvTranspose1d(_Lazy, ConvTranspose1d):
    _axis = -2


class LazyConvTranspose2d(_Lazy, ConvTranspose2d):
    _axis = -3


class LazyConvTranspose3d(_Lazy, ConvTranspose3d):
    _axis = -4
