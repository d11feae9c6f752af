"""Finding an operator's dispatch table by the name that a user types."""

from __future__ import annotations

import inspect
import sys
from functools import reduce
from typing import Any

from .._base.errors import DispatchError
from .._dispatch.operator import Operator, describe_table
from .._observers import pytorch


def table_of(name: str, names: dict[str, Any]) -> dict[str, Any]:
    """`name` is an operator's own, or the user's for its function in either library, such as `F.conv2d`."""
    first, *attributes = name.split(".")
    function = reduce(lambda owner, attribute: getattr(owner, attribute, None), attributes, names.get(first))
    if isinstance(getattr(function, "_operator", None), Operator):
        return describe_table(getattr(function, "__func__", function))
    if pytorch.is_imported() and (operator := _pytorch_operator(function, name)):
        return pytorch.describe_table(operator)
    if name.startswith(("aten::", "aten.", "torch.")) and pytorch.is_imported():
        return pytorch.describe_table(name)
    try:
        return describe_table(name)
    except DispatchError:
        if name.startswith("aten::") or ("::" in name and pytorch.is_imported()):
            return pytorch.describe_table(name)
        raise


def _pytorch_operator(function: Any, typed: str) -> str | None:
    torch = sys.modules["torch"]
    function = getattr(function, "_opoverload", function)  # What `torch.library.custom_op` returns.
    if isinstance(function, torch._ops.OpOverload):
        return str(function)
    if isinstance(function, torch._ops.OpOverloadPacket):
        return str(function._qualified_op_name)
    owner = getattr(function, "__objclass__", None) or function
    is_method = isinstance(getattr(function, "__self__", None), torch.Tensor)
    if not inspect.isroutine(function) or not (is_method or str(owner.__module__).partition(".")[0] == "torch"):
        return None
    name = function.__name__.strip("_") if function.__name__.endswith("__") else function.__name__
    # A function written in Python may be named otherwise than its operator, as `cross_entropy` is.
    used = function.__code__.co_names if inspect.isfunction(function) else ()
    known = [
        each for each in (name, *used) if isinstance(getattr(torch.ops.aten, each, None), torch._ops.OpOverloadPacket)
    ]
    if alike := [each for each in known if name.replace("_", "") in each.replace("_", "")]:
        return f"aten::{min(alike, key=len)}"
    raise DispatchError(f"{typed} is not one operator of PyTorch's; `%trace` a call of it to see which it runs")
