"""Padding layers."""

from __future__ import annotations

from typing import ClassVar

from ..._core.tensor import Tensor
from ..._ops.nn.windows import Sizes
from .. import functional as F
from ._bases import Configured
from .utils import _repeated

__all__ = [
    "CircularPad1d", "CircularPad2d", "CircularPad3d", "ConstantPad1d", "ConstantPad2d", "ConstantPad3d",
    "ReflectionPad1d", "ReflectionPad2d", "ReflectionPad3d", "ReplicationPad1d", "ReplicationPad2d", "ReplicationPad3d",
    "ZeroPad1d", "ZeroPad2d", "ZeroPad3d",
]  # fmt: skip
__dir__ = __all__.copy


class _Pad(Configured):
    padding: Sizes
    _form: ClassVar[tuple[int, str]]

    def __post_init__(self) -> None:
        super().__post_init__()
        self.padding = _repeated(2 * self._form[0], self.padding)

    def forward(self, input: Tensor) -> Tensor:
        rank, mode = self._form
        return F.pad(input, _repeated(2 * rank, self.padding), mode, getattr(self, "value", None))


class _ConstantPadNd(_Pad):
    value: float


class ConstantPad1d(_ConstantPadNd, function=F.pad):
    _form = (1, "constant")


class ConstantPad2d(_ConstantPadNd, function=F.pad):
    _form = (2, "constant")


class ConstantPad3d(_ConstantPadNd, function=F.pad):
    _form = (3, "constant")


class ReflectionPad1d(_Pad, function=F.pad):
    _form = (1, "reflect")


class ReflectionPad2d(_Pad, function=F.pad):
    _form = (2, "reflect")


class ReflectionPad3d(_Pad, function=F.pad):
    _form = (3, "reflect")


class ReplicationPad1d(_Pad, function=F.pad):
    _form = (1, "replicate")


class ReplicationPad2d(_Pad, function=F.pad):
    _form = (2, "replicate")


class ReplicationPad3d(_Pad, function=F.pad):
    _form = (3, "replicate")


class CircularPad1d(_Pad, function=F.pad):
    _form = (1, "circular")


class CircularPad2d(_Pad, function=F.pad):
    _form = (2, "circular")


class CircularPad3d(_Pad, function=F.pad):
    _form = (3, "circular")


class ZeroPad1d(ConstantPad1d, function=F.pad):
    value: ClassVar[float] = 0.0  # type: ignore[misc]


class ZeroPad2d(ConstantPad2d, function=F.pad):
    value: ClassVar[float] = 0.0  # type: ignore[misc]


class ZeroPad3d(ConstantPad3d, function=F.pad):
    value: ClassVar[float] = 0.0  # type: ignore[misc]
