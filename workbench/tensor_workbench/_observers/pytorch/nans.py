"""Shows PyTorch's values to the NaN hunt."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch.utils._python_dispatch import _disable_current_modes

from ..._base.events import Span
from ..nans.hunt import Hunt, Step, Value

_NUMPY_HAS = (torch.float16, torch.float32, torch.float64, torch.complex64, torch.complex128)
_NUMBERS = ("number", "Tensor", "Scalar", "float")


def _values(name: str, given: Any) -> Iterator[Value]:
    if type(given) in (torch.Tensor, torch.nn.Parameter):
        dense = given.layout == torch.strided and not (given.is_meta or given.is_nested)
        if dense and (given.is_floating_point() or given.is_complex()) and torch._C._has_storage(given):
            # Without this, NumPy's view of the memory would forbid resizing it for good.
            with _disable_current_modes(), torch._C._DisableFuncTorch():
                dtype = given.dtype if given.dtype in _NUMPY_HAS else torch.float32
                plain = given.detach().resolve_conj().resolve_neg().to("cpu", dtype)
                array = np.from_dlpack(plain)
            yield Value(name, array, ("torch", given.untyped_storage()._cdata))
    elif isinstance(given, float | int) and not isinstance(given, bool):
        yield Value(name, np.array(given, np.float64))
    elif isinstance(given, list | tuple):
        for i, item in enumerate(given):
            if isinstance(item, torch.Tensor):
                yield from _values(f"{name}[{i}]", item)


def _plain(name: str) -> str:
    return name.rpartition("::")[2].removeprefix("_foreach").strip("_")


def check_operator(hunt: Hunt, span: Span, node: Span | None, func: Any, args: Any, result: Any) -> None:
    primitive = name = _plain(span.name)
    if func.is_view or "empty" in primitive or primitive in ("resize", "set"):  # Nothing, or garbage, is written.
        return
    if result is None and func._schema.is_mutable:
        result = args[0]
    outputs = [value for value in _values("out", result) if value.key]
    if not outputs:
        return
    parameters = zip(func._schema.arguments, args, strict=False)
    inputs = [v for p, arg in parameters if any(kind in str(p.type) for kind in _NUMBERS) for v in _values(p.name, arg)]
    if node is not None:
        forward = node.expanded()["forward"]
        name = _plain(forward.name) if forward else node.name.partition("Backward")[0].lower()
    hunt.observe(Step(name, primitive, span.site, node is not None, span), inputs, outputs)


def check_compiled(hunt: Hunt, span: Span, arguments: dict[str, Any], result: Any) -> None:
    """Fused kernels hide their operators, so a compiled call is blamed as a whole for what they did."""
    outputs = [value for value in _values("out", result) if value.key and value.key not in hunt.carriers]
    inputs = [value for name, argument in arguments.items() for value in _values(name, argument)]
    hunt.observe(Step(span.name, "compiled", span.site, False, span), inputs, outputs)
