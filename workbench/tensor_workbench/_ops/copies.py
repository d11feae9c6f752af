"""The operators that give a copy where their namesakes give a view."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from .. import _primitives as P
from .._core.methods import expose
from .._core.tensor import Axis, Tensor
from . import complex_numbers, diagonals, joining, views
from .registry import exported


def _alias(input: Tensor) -> Tensor:
    return input


def _view(input: Tensor, size: Any) -> Tensor:
    return input.reshape(size) if isinstance(size, (tuple, list)) else input.view(size)


def _slice(input: Tensor, dim: Axis = 0, start: int | None = None, end: int | None = None, step: int = 1) -> Tensor:
    return input.movedim(dim, 0)[start:end:step].movedim(0, dim)


def _copying(name: str, view: Callable[..., Any]) -> Callable[..., Any]:
    def call(*args: Any, out: Any = None, **kwargs: Any) -> Any:
        seen = view(*args, **kwargs)
        if isinstance(seen, Tensor):
            return P.compact(seen) if out is None else out._receive(seen)
        return tuple(map(P.compact, seen) if out is None else map(Tensor._receive, out, seen))

    call.__name__ = call.__qualname__ = f"{name}_copy"
    call.__doc__ = f"`{name}`, as a contiguous copy."
    return call


_VIEWS: dict[str, Callable[..., Any]] = {
    view.__name__.lstrip("_"): view
    for view in (
        _alias, _slice, Tensor.detach, complex_numbers.view_as_complex, complex_numbers.view_as_real,
        diagonals.diagonal, joining.split, joining.unbind, views.as_strided, views.expand, views.narrow, views.permute,
        views.select, views.squeeze, views.t, views.transpose, views.unfold, views.unsqueeze, _view,
    )
} | {"split_with_sizes": joining.split}  # fmt: skip
exported.update({f"{name}_copy": _copying(name, view) for name, view in _VIEWS.items()})
expose("narrow_copy", exported["narrow_copy"])
