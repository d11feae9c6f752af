"""The older home of `func.functional_call`."""

from __future__ import annotations

import sys
from typing import Any

__all__ = ["functional_call"]
__dir__ = __all__.copy


def functional_call(
    module: Any, parameters_and_buffers: Any, args: Any = None, kwargs: Any = None, *, tie_weights: bool = True,
    strict: bool = False,
) -> Any:  # fmt: skip
    """Call a module with these tensors in place of its own."""
    func = sys.modules[__name__.partition(".")[0]].func  # It is built on `nn`, so it cannot be imported from here.
    return func.functional_call(module, parameters_and_buffers, args, kwargs, tie_weights=tie_weights, strict=strict)
