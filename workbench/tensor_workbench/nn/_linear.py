"""Layers that are linear in their weights: dense, embedding and convolution."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, ClassVar

from .. import _ops as ops
from .._base.errors import ArgumentError
from .._core.tensor import Tensor
from .._ops.nn.convolution import same_padding
from .._ops.nn.windows import Sizes, per_axis
from . import functional as F
from . import init
from ._module import Module
from .parameter import Parameter


def empty_parameter(shape: Sequence[int], device: Any, dtype: Any, wanted: bool = True) -> Any:
    return Parameter(ops.empty(tuple(shape), device=device, dtype=dtype)) if wanted else None


class Affine(Module):
    """A layer with a weight and perhaps a bias."""

    weight: Parameter
    bias: Parameter

    def _create(self, weight: Sequence[int] | None, bias: Sequence[int] | None, device: Any, dtype: Any) -> None:
        for name, shape in (("weight", weight), ("bias", bias)):
            self.register_parameter(name, empty_parameter(shape or (), device, dtype, shape is not None))
        self.reset_parameters()

    def _fan_in(self) -> int:
        return math.prod(self.weight.shape[1:])

    def reset_parameters(self) -> None:
        """Draw from the uniform distribution within ±1/√fan_in."""
        bound = 1 / math.sqrt(fan) if (fan := self._fan_in()) else 0.0
        for parameter in (self.weight, self.bias):
            if parameter is not None:
                init.uniform_(parameter, -bound, bound)


class Linear(Affine):
    """`input @ weight.T + bias`, over the last axis."""

    _shown = ("in_features", "out_features", "bias")

    def __init__(
        self, in_features: int, out_features: int, bias: bool = True, device: Any = None, dtype: Any = None
    ) -> None:
        super().__init__()
        self.in_features, self.out_features = in_features, out_features
        self._create((out_features, in_features), (out_features,) if bias else None, device, dtype)

    def forward(self, input: Tensor) -> Tensor:
        return F.linear(input, self.weight, self.bias)


class Bilinear(Affine):
    """`input1 @ weight[k] @ input2 + bias[k]` for each output feature `k`."""

    _shown = ("in1_features", "in2_features", "out_features", "bias")

    def __init__(
        self, in1_features: int, in2_features: int, out_features: int, bias: bool = True,
        device: Any = None, dtype: Any = None,
    ) -> None:  # fmt: skip
        super().__init__()
        self.in1_features, self.in2_features, self.out_features = in1_features, in2_features, out_features
        self._create((out_features, in1_features, in2_features), (out_features,) if bias else None, device, dtype)

    def _fan_in(self) -> int:
        return self.in1_features

    def forward(self, input1: Tensor, input2: Tensor) -> Tensor:
        return F.bilinear(input1, input2, self.weight, self.bias)


class Embedding(Module):
    """A table of vectors, looked up by index. The row `padding_idx` starts at zero and is not learned."""

    _shown = ("num_embeddings", "embedding_dim", "padding_idx", "max_norm")

    def __init__(
        self, num_embeddings: int, embedding_dim: int, padding_idx: int | None = None, max_norm: float | None = None,
        norm_type: float = 2.0, scale_grad_by_freq: bool = False, sparse: bool = False, _weight: Tensor | None = None,
        _freeze: bool = False, device: Any = None, dtype: Any = None,
    ) -> None:  # fmt: skip
        super().__init__()
        if padding_idx is not None and not -num_embeddings <= padding_idx < num_embeddings:
            raise ArgumentError(f"padding_idx {padding_idx} is not a row of a table of {num_embeddings}")
        self.num_embeddings, self.embedding_dim = num_embeddings, embedding_dim
        self.padding_idx = None if padding_idx is None else padding_idx % num_embeddings
        self.max_norm, self.norm_type = max_norm, norm_type
        self.scale_grad_by_freq, self.sparse = scale_grad_by_freq, sparse
        table = ops.empty(num_embeddings, embedding_dim, device=device, dtype=dtype) if _weight is None else _weight
        self.weight = Parameter(table, not _freeze)
        if _weight is None:
            self.reset_parameters()

    @classmethod
    def from_pretrained(cls, embeddings: Tensor, freeze: bool = True, *args: Any, **kwargs: Any) -> Embedding:
        """A layer that uses the given table. Further arguments are the constructor's, from `padding_idx` on."""
        kwargs.update(_weight=embeddings, _freeze=freeze)
        return cls(*embeddings.shape, *args, **kwargs)

    def reset_parameters(self) -> None:
        init.normal_(self.weight)
        if self.padding_idx is not None:
            init.zeros_(self.weight.detach()[self.padding_idx])

    def forward(self, input: Tensor) -> Tensor:
        return F.embedding(
            input, self.weight, self.padding_idx, self.max_norm, self.norm_type, self.scale_grad_by_freq, self.sparse
        )


class EmbeddingBag(Embedding):
    """The sum, mean or maximum of each bag of embeddings."""

    _shown = ("num_embeddings", "embedding_dim", "mode", "padding_idx")

    def __init__(
        self, num_embeddings: int, embedding_dim: int, max_norm: float | None = None, norm_type: float = 2.0,
        scale_grad_by_freq: bool = False, mode: str = "mean", sparse: bool = False, _weight: Tensor | None = None,
        include_last_offset: bool = False, padding_idx: int | None = None, device: Any = None, dtype: Any = None,
        _freeze: bool = False,
    ) -> None:  # fmt: skip
        lookup = (padding_idx, max_norm, norm_type, scale_grad_by_freq, sparse)
        super().__init__(num_embeddings, embedding_dim, *lookup, _weight, _freeze, device, dtype)
        self.mode, self.include_last_offset = mode, include_last_offset

    def forward(self, input: Tensor, offsets: Tensor | None = None, per_sample_weights: Tensor | None = None) -> Tensor:
        lookup = (self.max_norm, self.norm_type, self.scale_grad_by_freq, self.mode, self.sparse)
        return F.embedding_bag(
            input, self.weight, offsets, *lookup, per_sample_weights, self.include_last_offset, self.padding_idx
        )


class _ConvNd(Affine):
    _rank: ClassVar[int]
    _function: ClassVar[Any]
    _shown = ("in_channels", "out_channels", "kernel_size", "stride", "padding", "dilation", "groups", "bias")
    transposed = False

    def __init__(
        self, in_channels: int, out_channels: int, kernel_size: Sizes, stride: Sizes = 1, padding: Sizes | str = 0,
        dilation: Sizes = 1, groups: int = 1, bias: bool = True, padding_mode: str = "zeros",
        device: Any = None, dtype: Any = None,
    ) -> None:  # fmt: skip
        super().__init__()
        if groups < 1 or in_channels % groups or out_channels % groups:
            raise ArgumentError(f"groups={groups} must divide both {in_channels} and {out_channels} channels")
        modes = ("zeros",) if self.transposed else ("zeros", "reflect", "replicate", "circular")
        if padding_mode not in modes:
            raise ArgumentError(f"padding_mode must be one of {modes}, not {padding_mode!r}")
        self.in_channels, self.out_channels, self.groups = in_channels, out_channels, groups
        self.kernel_size = per_axis("kernel_size", kernel_size, self._rank, 1)
        self.stride = per_axis("stride", stride, self._rank, 1)
        self.dilation = per_axis("dilation", dilation, self._rank, 1)
        self.padding: Any = padding if isinstance(padding, str) else per_axis("padding", padding, self._rank, 0)
        self.padding_mode, self.output_padding = padding_mode, (0,) * self._rank
        self._margins()
        channels = (in_channels, out_channels // groups) if self.transposed else (out_channels, in_channels // groups)
        self._create((*channels, *self.kernel_size), (out_channels,) if bias else None, device, dtype)

    def _margins(self) -> list[int]:
        """The padding, in the form that `pad` takes."""
        if isinstance(self.padding, str):
            pairs = same_padding(self.padding, self.kernel_size, self.stride, self.dilation)
        else:
            pairs = [(margin, margin) for margin in self.padding]
        return [margin for pair in reversed(pairs) for margin in pair]

    def _conv_forward(self, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        padding = self.padding
        if self.padding_mode != "zeros":
            input, padding = F.pad(input, self._margins(), self.padding_mode), 0
        return self._function(input, weight, bias, self.stride, padding, self.dilation, self.groups)

    def forward(self, input: Tensor) -> Tensor:
        return self._conv_forward(input, self.weight, self.bias)


class _ConvTransposeNd(_ConvNd):
    transposed = True

    def __init__(
        self, in_channels: int, out_channels: int, kernel_size: Sizes, stride: Sizes = 1, padding: Sizes = 0,
        output_padding: Sizes = 0, groups: int = 1, bias: bool = True, dilation: Sizes = 1,
        padding_mode: str = "zeros", device: Any = None, dtype: Any = None,
    ) -> None:  # fmt: skip
        sizes = (in_channels, out_channels, kernel_size, stride, padding, dilation)
        super().__init__(*sizes, groups, bias, padding_mode, device, dtype)
        self.output_padding = per_axis("output_padding", output_padding, self._rank, 0)

    def forward(self, input: Tensor, output_size: Sequence[int] | None = None) -> Tensor:
        extra = self.output_padding
        if output_size is not None:
            axes = zip(
                input.shape[-self._rank :], self.stride, self.padding, self.dilation, self.kernel_size, strict=True
            )
            least = [(n - 1) * s - 2 * p + d * (k - 1) + 1 for n, s, p, d, k in axes]
            extra = tuple(wanted - n for wanted, n in zip(output_size[-self._rank :], least, strict=True))
        return self._function(
            input, self.weight, self.bias, self.stride, self.padding, extra, self.groups, self.dilation
        )


class Conv1d(_ConvNd):
    """Convolution over sequences, with channels before positions."""

    _rank, _function = 1, staticmethod(F.conv1d)


class ConvTranspose1d(_ConvTransposeNd):
    """The transpose of `Conv1d`, which a stride makes enlarge its input."""

    _rank, _function = 1, staticmethod(F.conv_transpose1d)


class Conv2d(_ConvNd):
    """Convolution over images, with channels before positions."""

    _rank, _function = 2, staticmethod(F.conv2d)


class ConvTranspose2d(_ConvTransposeNd):
    """The transpose of `Conv2d`, which a stride makes enlarge its input."""

    _rank, _function = 2, staticmethod(F.conv_transpose2d)


class Conv3d(_ConvNd):
    """Convolution over volumes, with channels before positions."""

    _rank, _function = 3, staticmethod(F.conv3d)


class ConvTranspose3d(_ConvTransposeNd):
    """The transpose of `Conv3d`, which a stride makes enlarge its input."""

    _rank, _function = 3, staticmethod(F.conv_transpose3d)
