"""Assertions about tensors."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from . import _ops as ops
from ._base import dtypes
from ._base.errors import ArgumentError, ArgumentTypeError
from ._base.foreign import is_pytorch_tensor
from ._core.tensor import Tensor

__all__ = ["assert_close"]
__dir__ = __all__.copy

_TOLERANCES = {
    dtypes.float16: (1e-3, 1e-5),
    dtypes.bfloat16: (1.6e-2, 1e-5),
    dtypes.float32: (1.3e-6, 1e-5),
    dtypes.float64: (1e-7, 1e-7),
}


def _pairs(actual: Any, expected: Any, path: str = "") -> Iterator[tuple[Any, Any, str]]:
    """The leaves of two nests. Where the nests differ, their keys come as a leaf."""
    both = (actual, expected)
    if all(isinstance(x, Sequence) and not isinstance(x, str) for x in both):
        actual, expected = (dict(enumerate(x)) for x in both)
    if not (isinstance(actual, Mapping) and isinstance(expected, Mapping)):
        yield actual, expected, path
    elif actual.keys() != expected.keys():
        yield set(actual), set(expected), path
    else:
        for key in actual:
            yield from _pairs(actual[key], expected[key], f"{path}[{key!r}]")


def _difference(actual: Any, expected: Any, tolerances: Any, equal_nan: bool, checked: list[str]) -> str | None:
    if actual is None or expected is None or isinstance(actual, set):
        return None if type(actual) is type(expected) and actual == expected else f"{actual} is not {expected}"
    actual, expected = (ops.as_tensor(x) if is_pytorch_tensor(x) else x for x in (actual, expected))
    if not all(isinstance(x, Tensor | np.ndarray | np.generic | int | float | complex) for x in (actual, expected)):
        raise ArgumentTypeError(f"cannot compare {type(actual).__name__} with {type(expected).__name__}")
    if isinstance(actual, int | float | complex):
        checked = []
    a, b = (x if isinstance(x, Tensor) else ops.tensor(np.array(x)) for x in (actual, expected))
    for name in ("shape", *checked):
        left, right = (x.stride() if name == "stride" else getattr(x, name) for x in (a, b))
        if left != right:
            return f"The {name}s differ: {left} != {right}"
    rtol, atol = tolerances or max(_TOLERANCES.get(x.dtype.to_real(), (0, 0)) for x in (a, b))
    x, y = ((t.double() if t.is_floating_point() else t).detach().cpu().numpy() for t in (a, b))
    wrong = ~np.isclose(x, y, rtol, atol, equal_nan) if rtol or atol or equal_nan else np.asarray(x != y)
    if not wrong.any():
        return None
    with np.errstate(all="ignore"):
        gaps = np.where(wrong, abs(x * 1.0 - y * 1.0), -1)
    worst = tuple(map(int, np.unravel_index(gaps.argmax(), gaps.shape)))
    return (
        f"The values are not close: {wrong.sum()} of {wrong.size} differ by more than rtol={rtol} and atol={atol}."
        f" The greatest difference is {gaps[worst]:.6g} at index {worst}: {x[worst]} against {y[worst]}"
    )


def assert_close(
    actual: Any, expected: Any, *, rtol: float | None = None, atol: float | None = None, equal_nan: bool = False,
    check_device: bool = True, check_dtype: bool = True, check_layout: bool = True, check_stride: bool = False,
    msg: str | Callable[[str], str] | None = None,
) -> None:  # fmt: skip
    """Raise AssertionError unless `|actual - expected| <= atol + rtol * |expected|`, through lists and dicts.

    The tolerances default to what suits the dtype. Either side may hold tensors of real PyTorch.
    """
    if (rtol is None) != (atol is None):
        raise ArgumentError("give both rtol and atol, or neither")
    checked = (
        ["device"] * check_device + ["dtype"] * check_dtype + ["layout"] * check_layout + ["stride"] * check_stride
    )
    for a, b, path in _pairs(actual, expected):
        if problem := _difference(a, b, None if rtol is None else (rtol, atol), equal_nan, checked):
            problem += f" (at {path})" if path else ""
            raise AssertionError(msg(problem) if callable(msg) else msg or problem)
