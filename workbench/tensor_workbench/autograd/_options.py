"""The parts of PyTorch's autograd interface that need more than the engine."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from typing import Any

from .._autograd import engine
from .._base.errors import AutogradError, UnsupportedError, ends_at_user_line
from .._core.tensor import Tensor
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
) -> tuple[Any, ...]:
    """The gradients of `outputs` with respect to `inputs`. No `.grad` changes.

    With `is_grads_batched`, the first axis of each of `grad_outputs` is a batch, and an unused input gets zeros.
    """
    if not only_inputs:
        raise AutogradError("only_inputs=False is not supported; use backward() to fill .grad")

    def run(seeds: Any) -> tuple[Any, ...]:
        zeros = materialize_grads or bool(is_grads_batched and allow_unused)
        return engine.grad(outputs, inputs, seeds, retain_graph, create_graph, bool(allow_unused), zeros)

    return vmap(run)(grad_outputs) if is_grads_batched else run(grad_outputs)


def set_detect_anomaly(mode: bool, check_nan: bool = True) -> contextlib.AbstractContextManager[None]:
    """Only False is accepted. `%%nans` and `wb.find_nans()` take the place of anomaly mode."""
    if mode:
        raise UnsupportedError(
            "there is no anomaly mode; use %%nans or wb.find_nans(), which also see the forward pass"
        )
    return contextlib.nullcontext()
