"""Layers that learn the size of their input from the first call, or from a state dict."""

from __future__ import annotations

from typing import Any, ClassVar

from ..._core.tensor import Tensor
from .._module import Module
from .batchnorm import BatchNorm1d, BatchNorm2d, BatchNorm3d
from .conv import Conv1d, Conv2d, Conv3d, ConvTranspose2d
from .linear import Linear

__all__ = [
    "LazyBatchNorm1d",
    "LazyBatchNorm2d",
    "LazyBatchNorm3d",
    "LazyConv1d",
    "LazyConv2d",
    "LazyConv3d",
    "LazyConvTranspose2d",
    "LazyLinear",
]
__dir__ = __all__.copy


class _Lazy(Module):
    """Its tensors are empty until it becomes the ordinary layer. They keep their identity, for optimizers' sake."""

    _axis: ClassVar[int] = 1  # The axis of the input that has the missing size.

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(0, *args, **kwargs)  # type: ignore[call-arg]
        self._arguments = args, kwargs

    def _become(self, size: int) -> None:
        ordinary, (args, kwargs) = type(self).__bases__[-1], vars(self).pop("_arguments")
        twin = ordinary(size, *args, **kwargs)
        for name, tensor in self._saved_tensors().items():
            tensor.data = getattr(twin, name).detach().to(tensor)
        vars(self).update(
            {name: value for name, value in vars(twin).items() if name.endswith(("features", "channels"))}
        )
        self.__class__ = ordinary

    def forward(self, input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        self._become(input.shape[self._axis])
        return self.forward(input, *args, **kwargs)

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any) -> None:
        saved = state_dict.get(prefix + "weight", state_dict.get(prefix + "running_mean"))
        if not isinstance(saved, Tensor) or not saved.numel():
            return super()._load_from_state_dict(state_dict, prefix, *args)
        comes_first = saved.ndim == 1 or getattr(self, "transposed", False)
        self._become(len(saved) if comes_first else saved.shape[1] * getattr(self, "groups", 1))
        return self._load_from_state_dict(state_dict, prefix, *args)


class LazyLinear(_Lazy, Linear):
    """`Linear` without its first argument."""

    _axis = -1


class LazyConv1d(_Lazy, Conv1d):
    """`Conv1d` without its first argument."""

    _axis = -2


class LazyConv2d(_Lazy, Conv2d):
    """`Conv2d` without its first argument."""

    _axis = -3


class LazyConv3d(_Lazy, Conv3d):
    """`Conv3d` without its first argument."""

    _axis = -4


class LazyConvTranspose2d(_Lazy, ConvTranspose2d):
    """`ConvTranspose2d` without its first argument."""

    _axis = -3


class LazyBatchNorm1d(_Lazy, BatchNorm1d):
    """`BatchNorm1d` without its first argument."""


class LazyBatchNorm2d(_Lazy, BatchNorm2d):
    """`BatchNorm2d` without its first argument."""


class LazyBatchNorm3d(_Lazy, BatchNorm3d):
    """`BatchNorm3d` without its first argument."""
