"""`wb.trace` and `wb.diff` are PyTorch's operators when given a tensor, and the workbench's tools otherwise."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any

from ._core.tensor import Tensor
from ._ops import products, scans
from ._traces.diff import diff as diff_traces
from ._traces.trace import trace as record


def _either(operator: Any, tool: Callable[..., Any]) -> Callable[..., Any]:
    def call(*args: Any, **kwargs: Any) -> Any:
        given_tensor = isinstance(args[0] if args else kwargs.get("input"), Tensor)
        return (operator if given_tensor else tool)(*args, **kwargs)

    call.__name__ = call.__qualname__ = operator.__name__
    call.__doc__ = "\n\n".join(
        f"{f.__name__}{inspect.signature(f)}\n\n{inspect.getdoc(f)}".replace("'", "") for f in (tool, operator)
    )
    call._operator = operator._operator  # type: ignore[attr-defined]
    return call


trace = _either(products.trace, record)
diff = _either(scans.diff, diff_traces)
