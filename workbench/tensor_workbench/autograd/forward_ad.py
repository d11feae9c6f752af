"""Forward mode with dual tensors. It is `wb.func.jvp`, as a block."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import NamedTuple

from .._base.dtypes import COMPLEX, FLOATING
from .._base.errors import ShapeError, TransformError
from .._core.tensor import Tensor, fresh
from .._dispatch import local
from .._ops.promotion import require
from .._transforms.derivatives import ForwardLevel

__all__ = ["UnpackedDualTensor", "dual_level", "enter_dual_level", "exit_dual_level", "make_dual", "unpack_dual"]
__dir__ = __all__.copy


class UnpackedDualTensor(NamedTuple):
    """A value, and its derivative if it has one."""

    primal: Tensor
    tangent: Tensor | None


class _DualLevel(ForwardLevel):
    """Unlike jvp's own, it is the one that `make_dual` finds."""


def _current() -> _DualLevel | None:
    return next((level for level in reversed(local.get().levels) if isinstance(level, _DualLevel)), None)


def enter_dual_level() -> int:
    """Begin what `dual_level` does for a block. Returns the level's number."""
    level = _DualLevel()
    local.put(level.entered(local.get()))
    return level.number


def exit_dual_level(*, level: int | None = None) -> None:
    """End the latest dual level."""
    if (latest := _current()) is None or level not in (None, latest.number):
        raise TransformError("only the latest dual level can be left; enter one first")
    local.put(local.get().but(levels=tuple(other for other in local.get().levels if other is not latest)))
    latest.alive = False
    latest.settle()


@contextlib.contextmanager
def dual_level() -> Iterator[int]:
    """A block in which tensors can carry tangents. After it, they are plain tensors."""
    level = enter_dual_level()
    try:
        yield level
    finally:
        exit_dual_level(level=level)


def make_dual(tensor: Tensor, tangent: Tensor) -> Tensor:
    """A tensor with these values, whose derivative is `tangent`."""
    if (level := _current()) is None:
        raise TransformError("make_dual needs a `with dual_level():` block around it")
    require(tensor.dtype, FLOATING, COMPLEX)
    if tangent.shape != tensor.shape:
        raise ShapeError(f"a tangent of shape {list(tangent.shape)} does not fit a tensor of {list(tensor.shape)}")
    return level.source(tensor, tangent)


def unpack_dual(tensor: Tensor) -> UnpackedDualTensor:
    """The value and the tangent."""
    level = _current()
    return UnpackedDualTensor(*((level.unwrap(fresh(tensor)), level.tangent(tensor)) if level else (tensor, None)))
