"""`_foreach_add` and its family, which optimizers outside PyTorch use: one method on each tensor of a list."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from .._base.errors import ArgumentError
from .._core.tensor import Tensor
from .registry import exported

_IN_PLACE_TOO = """abs acos add addcdiv addcmul asin atan ceil clamp_max clamp_min cos cosh div erf erfc exp expm1 floor
    frac lerp lgamma log log10 log1p log2 maximum minimum mul neg pow reciprocal round rsqrt sigmoid sign sin sinh sqrt
    sub tan tanh trunc"""
_OTHERS = "clone copy_ max mm norm zero_"


def _apply(name: str, x: Any, *args: Any, **kwargs: Any) -> Tensor:
    if name == "norm":
        return exported[name](x, *args or [kwargs.pop("ord", 2)], **kwargs)
    name = name.replace("maximum", "clamp_min").replace("minimum", "clamp_max")
    return getattr(x, name)(*args, **kwargs) if isinstance(x, Tensor) else exported[name](x, *args, **kwargs)


def _for_each(name: str) -> Callable[..., Any]:
    def call(*args: Any, **kwargs: Any) -> Any:
        if name.startswith("addc") and len(args) == 4:  # The factor comes by position, and a vector has one for each.
            *args, value = args  # type: ignore[assignment]
            kwargs["value"] = list(value) if isinstance(value, Tensor) and value.ndim else value
        counts = {len(x) for x in (*args, *kwargs.values()) if isinstance(x, (tuple, list))}
        if len(counts) != 1 or counts == {0}:
            raise ArgumentError(f"_foreach_{name} takes lists of one length, which are not empty")

        def item(x: Any, number: int) -> Any:
            return x[number] if isinstance(x, (tuple, list)) else x

        results = [
            _apply(name, *[item(x, i) for x in args], **{key: item(x, i) for key, x in kwargs.items()})
            for i in range(*counts)
        ]
        return args[0] if name.endswith("_") else tuple(results)

    call.__name__ = call.__qualname__ = f"_foreach_{name}"
    return call


_NAMES = [name + suffix for name in _IN_PLACE_TOO.split() for suffix in ("", "_")] + _OTHERS.split()
exported.update({f"_foreach_{name}": _for_each(name) for name in _NAMES})
