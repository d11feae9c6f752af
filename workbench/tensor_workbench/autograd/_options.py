"""The parts of PyTorch's autograd interface that need more than the engine."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator, Sequence
from typing import Any

from .._autograd import engine
from .._base.errors import AutogradError, ends_at_user_line
from .._core.tensor import Tensor
from .._dispatch.operator import _invalidate
from .._transforms.vmap import vmap


@ends_at_user_line
def grad(
    outputs: Tensor | Sequence[Tensor],
    inputs: Tensor | Sequence[Tensor],
    grad_outputs: Tensor | Sequence[Tensor | None] | None = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    only_inputs: bool = True,
    allow_unused: bool | None = None,
    is_grads_batched: bool = False,
    materialize_grads: bool = False,
) -> Any:
    """The gradients of `outputs` with respect to `inputs`. No `.grad` changes.

    With `is_grads_batched`, the first axis of each of `grad_outputs` is a batch, and an unused input gets zeros.
    """
    if not only_inputs:
        raise AutogradError("only_inputs=False is not supported; use backward() to fill .grad")
    if is_grads_batched:
        how = retain_graph, create_graph, allow_unused, materialize_grads or bool(allow_unused)
        grads = vmap(functools.partial(_batched, outputs, inputs, how))(grad_outputs)
    else:
        grads = engine.grad(outputs, inputs, grad_outputs, retain_graph, create_graph, allow_unused, materialize_grads)
    return dict(zip(inputs, grads, strict=True)) if hasattr(inputs, "keys") else grads


def _batched(outputs: Any, inputs: Any, how: tuple[Any, ...], seeds: Any) -> Any:
    return engine.grad(outputs, inputs, seeds, *how)


backward = engine.backward


def is_anomaly_enabled() -> bool:
    """Whether a backward pass raises at the first step that gives NaN."""
    return engine.refuses_nans


def is_tensor_like(inp: Any) -> bool:
    """Whether this is a tensor, or takes part in `__torch_function__`."""
    return hasattr(inp, "__torch_function__")


def _refuse_nans(wanted: bool) -> None:
    if engine.refuses_nans != wanted:
        engine.refuses_nans = wanted
        _invalidate([])  # Compiled functions have the old setting built in.


class set_detect_anomaly:
    """Make a backward pass raise at the first step that gives NaN: for good when called, or for a block.

    `%%nans` and `wb.find_nans()` tell more, and also see the forward pass.
    """

    def __init__(self, mode: bool, check_nan: bool = True) -> None:
        self._before = engine.refuses_nans
        _refuse_nans(bool(mode and check_nan))

    def __enter__(self) -> None:
        pass

    def __exit__(self, *exception: object) -> None:
        _refuse_nans(self._before)


@contextlib.contextmanager
def detect_anomaly(check_nan: bool = True) -> Iterator[None]:
    """`set_detect_anomaly(True)`, for a block or as a decorator."""
    with set_detect_anomaly(True, check_nan):
        yield
