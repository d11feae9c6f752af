"""Tensors as text."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from .. import _primitives as P
from .._base import dtypes
from .._base.errors import ArgumentError
from .._core.tensor import Tensor, fresh
from .registry import export, plain_method

_DEFAULT: dict[str, Any] = {"precision": 4, "threshold": 1000, "edgeitems": 3, "linewidth": 80}
_PROFILES = {
    None: {},
    "default": _DEFAULT,
    "short": _DEFAULT | {"precision": 2, "edgeitems": 2},
    "full": _DEFAULT | {"threshold": sys.maxsize},
}
_options: dict[str, Any] = _DEFAULT | {"sci_mode": None}


@export
def set_printoptions(
    precision: int | None = None,
    threshold: float | None = None,
    edgeitems: int | None = None,
    linewidth: int | None = None,
    profile: str | None = None,
    sci_mode: bool | None = None,
) -> None:
    """Choose the digits shown, the size above which a tensor is summarised, how much of each edge, and the width."""
    given = {name: value for name, value in locals().items() if value is not None and name in _DEFAULT}
    if profile not in _PROFILES:
        raise ArgumentError(f"profile must be 'default', 'short' or 'full', not {profile!r}")
    _options.update(_PROFILES[profile] | given, sci_mode=sci_mode)


def _formatter(shown: np.ndarray) -> Callable[[Any], str]:
    """One format and one width for all the elements that are shown."""
    precision, spec, suffix = _options["precision"], "", ""
    if shown.dtype.kind == "c":
        spec = f".{precision}f"
    elif shown.dtype.kind == "f":
        sizes = np.abs(shown[np.isfinite(shown) & (shown != 0)]).astype(np.float64)
        whole = bool((sizes == np.floor(sizes)).all())
        scientific = _options["sci_mode"]
        if scientific is None:
            scientific = sizes.size and (sizes.max() > 1e8 or sizes.max() > 1000 * sizes.min() or sizes.min() < 1e-4)
        spec, suffix = (f".{precision}e", "") if scientific else (".0f", ".") if whole else (f".{precision}f", "")

    def text(value: Any) -> str:
        return format(value.item(), spec) + (suffix if np.isfinite(value) else "")

    width = max((len(text(value)) for value in shown.flat if np.isfinite(value) and (value or not spec)), default=1)
    return lambda value: text(value).rjust(width)


def _values(x: Tensor) -> str:
    edge, summarised = _options["edgeitems"], x.numel() > _options["threshold"]
    # One position more than is shown keeps the ellipsis, without reading the rest.
    kept = [np.r_[: edge + 1, n - edge : n] if n > 2 * edge else np.arange(n) for n in x.shape] if summarised else []
    if summarised and not x.is_cpu:
        shown = array = P.read(x.detach()[np.ix_(*kept)])
    else:
        shown = array = P.read(x)[np.ix_(*kept)] if summarised else P.read(x)
    if summarised:
        shown = array[np.ix_(*[np.r_[:edge, edge + 1 : n] if n > 2 * edge else np.arange(n) for n in array.shape])]
    if array.dtype.name.startswith(("bfloat", "float8")):
        array, shown = array.astype(np.float32), shown.astype(np.float32)
    return np.array2string(
        array,
        max_line_width=_options["linewidth"] + 1,
        separator=", ",
        prefix="tensor(",
        formatter={"all": _formatter(shown)},
        threshold=0 if summarised else sys.maxsize,
        edgeitems=edge,
    )


@plain_method
def __repr__(self: Tensor) -> str:
    if fresh(self)._wrapped:
        level, inner, extra = self._wrapped
        if level is None:
            return f"{inner!r}\nwith dims={(*extra, *range(self.ndim))} sizes={tuple(inner.shape)}"
        return f"{level.name}({inner!r}, shape={tuple(self.shape)})"
    parts = ["..." if self.is_meta else _values(self)]
    if not self.is_cpu:
        parts.append(f"device='{self.device}'")
    if self.is_meta or (not self.numel() and self.ndim > 1):
        parts.append(f"size={tuple(self.shape)}")
    implied = (dtypes.default, dtypes.int64, dtypes.bool, dtypes.default.to_complex())
    if self.dtype not in (implied if self.numel() and not self.is_meta else implied[:1]):
        parts.append(f"dtype={self.dtype}")
    if self.requires_grad:
        parts.append(f"grad_fn={self.grad_fn}" if self.grad_fn else "requires_grad=True")
    return f"tensor({', '.join(parts)})"


@plain_method
def __format__(self: Tensor, spec: str) -> str:
    is_number = not (self.ndim or self.is_meta) and (spec or not self._wrapped)
    return format(self.item(), spec) if is_number else object.__format__(self, spec)
