"""A test of whether what was registered for an operator tells the truth about it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from .. import _primitives as P
from .._base.errors import ArgumentError, DispatchError
from .._core.tensor import Tensor
from .._dispatch.operator import Operator, find
from .._transforms import trees
from .._transforms.gradcheck import gradcheck

_Call = tuple[tuple[Any, ...], dict[str, Any]]


def _tensors(nest: Any) -> list[Tensor]:
    return [leaf for leaf in trees.flatten(nest)[0] if isinstance(leaf, Tensor)]


def _schema(op: Operator, call: _Call) -> None:
    args, kwargs = trees.map_tensors(lambda x: x.detach().clone(), call)
    results = _tensors(op.call(*args, **kwargs))
    for (name, before), (_, after) in zip(op.schema.named(*call), op.schema.named(args, kwargs), strict=True):
        for old, new in zip(_tensors(before), _tensors(after), strict=True):
            if name not in getattr(op, "mutates", ()) and P.read(old).tobytes() != P.read(new).tobytes():
                raise DispatchError(f"it changes {name}; list that in mutates_args")
            if any(np.shares_memory(P.read(new), P.read(result)) for result in results):
                raise DispatchError(f"a result shares the memory of {name}; return a clone")


def _meta(op: Operator, call: _Call) -> None:
    def described(device: str | None) -> list[Any]:
        args, kwargs = trees.map_tensors(lambda x: x.detach().to(device, copy=True), call)
        return [(list(x.shape), x.dtype) for x in _tensors(op.call(*args, **kwargs))]

    if (promised := described("meta")) != (real := described(None)):
        raise DispatchError(f"its Meta kernel gives {promised}, but it gives {real}")


def _gradient(op: Operator, call: _Call) -> None:
    if any(x.requires_grad for x in _tensors(call)):
        args, kwargs = trees.map_tensors(
            lambda x: x.detach().double().requires_grad_(x.requires_grad) if x.is_floating_point() else x, call
        )
        gradcheck(lambda *args: op.call(*args, **kwargs), args)


_TESTS = {"test_schema": _schema, "test_faketensor": _meta, "test_autograd_registration": _gradient}


def opcheck(
    op: Any, args: tuple[Any, ...], kwargs: dict[str, Any] | None = None, *,
    test_utils: str | Sequence[str] = tuple(_TESTS), raise_exception: bool = True,
) -> dict[str, Any]:  # fmt: skip
    """Check on one call what the operator changes and shares, its Meta kernel, and its gradient in float64."""
    outcomes: dict[str, Any] = {}
    for name in [test_utils] if isinstance(test_utils, str) else test_utils:
        if name not in _TESTS:
            raise ArgumentError(f"there is no test {name!r}; choose from {', '.join(_TESTS)}")
        try:
            _TESTS[name](find(op), (tuple(args), kwargs or {}))
            outcomes[name] = "SUCCESS"
        except Exception as error:
            if raise_exception:
                raise DispatchError(f"{find(op).name} fails {name}: {error}") from error
            outcomes[name] = error
    return outcomes
