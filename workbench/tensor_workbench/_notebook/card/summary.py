"""All that a card shows of a tensor, gathered in one pass over it."""

from __future__ import annotations

import math
import sys
from dataclasses import dataclass, field
from typing import Any

from ..._base.errors import WorkbenchError
from ..._traces.views.report import clipped, size
from .elements import Block, Elements
from .statistics import Statistics

_WHOLE_UP_TO = 1 << 15  # Elements. Up to here an output holds them all, and can be explored with no kernel.
_DENSE_UP_TO = 1 << 24
_TILES = 6
_TEXT_LENGTH = 6000


@dataclass
class Summary:
    """`roles` says how each axis is first drawn: as `rows`, `columns`, `tiles`, `colour`, or one `slice` of it."""

    kind: str
    dims: list[str]  # The names of the leading axes, where they are first-class dims.
    shape: list[int]
    facts: list[str]
    requires_grad: bool
    memory: str
    text: str
    magnitudes: bool = False
    roles: list[str] = field(default_factory=list)
    elements: Elements | None = None
    statistics: Statistics | None = None
    first: Block | None = None  # The first tiles.
    overview: Block | None = None  # Every element, pooled into one matrix.

    def figures(self) -> dict[str, str]:
        assert self.statistics
        found = self.statistics.found
        values = {name: found[name].value for name in ("min", "max") if name in found} | self.statistics.moments()
        return {name: f"{value:,}" if isinstance(value, int) else f"{value:.4g}" for name, value in values.items()}


def readable(tensor: Any) -> Any:
    """The tensor with plain axes and no history, or None if it has no elements that can be read."""
    torch: Any = sys.modules.get("torch")
    if hasattr(torch, "__file__") and isinstance(tensor, torch.Tensor):
        own_dispatch = type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__
        if tensor.is_nested or own_dispatch or torch._C._functorch.is_functorch_wrapped_tensor(tensor):
            return None
        with torch._C.DisableTorchFunctionSubclass():
            tensor = tensor.detach()
        if tensor.is_quantized or tensor.layout != torch.strided:
            if tensor.numel() > _DENSE_UP_TO:
                return None
            tensor = tensor.dequantize() if tensor.is_quantized else tensor.to_dense()
    else:
        dims = tuple(getattr(tensor, "dims", ()))
        tensor = (tensor.order(*dims) if dims else tensor).detach()
    return None if tensor.is_meta or not tensor.numel() else tensor


def summarize(tensor: Any) -> Summary | None:
    """None for a tensor that has nothing to add to its text, such as a transform's value."""
    try:
        dims = tuple(getattr(tensor, "dims", ()))
        shape = [*(dim.size for dim in dims), *tensor.shape]
        layout = str(tensor.layout).rpartition(".")[2]
        facts = [str(tensor.dtype).rpartition(".")[2], str(tensor.device)] + [layout] * (layout != "strided")
        memory = size(math.prod(shape) * tensor.element_size()) if layout == "strided" else ""
        text = clipped(repr(tensor), _TEXT_LENGTH)
        summary = Summary(type(tensor).__name__, list(map(str, dims)), shape, facts, tensor.requires_grad, memory, text)
        if math.prod(shape) > 1 and (plain := readable(tensor)) is not None:
            summary.magnitudes = plain.is_complex()
            _read(summary, Elements(plain))
    except (WorkbenchError, RuntimeError, TypeError, ValueError):
        return None
    return summary


def _roles(shape: tuple[int, ...]) -> list[str]:
    last = ["rows", "columns"][-len(shape) :]
    if len(shape) >= 3 and shape[-3] == 3 and min(shape[-2:]) >= 16:
        last = ["colour", *last]
    elif len(shape) >= 3 and shape[-1] == 3 and min(shape[-3:-1]) >= 16:
        last = [*last, "colour"]
    roles = ["slice"] * (len(shape) - len(last))
    if long := [axis for axis in range(len(roles)) if shape[axis] > 1]:
        roles[long[-1]] = "tiles"
    return roles + last


def _read(summary: Summary, elements: Elements) -> None:
    shape = elements.shape
    roles = summary.roles = _roles(shape)
    summary.elements, summary.statistics = elements, Statistics(math.prod(shape), elements.repeats)
    alone = all(n == 1 or role in ("rows", "columns") for n, role in zip(shape, roles, strict=True))
    flat = len(shape) == 1 or shape[roles.index("rows")] == 1
    most = {"rows": 96 if alone else 56, "columns": 560 if flat else 280 if alone else 56}
    summary.overview = Block(elements.whole, [most.get(role, 1) for role in roles])
    for corner, piece in elements.pieces(elements.whole):
        summary.statistics.add(corner, piece)
        summary.overview.add(corner, piece, elements.broadcast)
    if not alone:
        limits = {"slice": 1, "tiles": _TILES}
        ranges = [(0, min(n, limits.get(role, n))) for n, role in zip(shape, roles, strict=True)]
        most = {"rows": 40, "columns": 40} if "colour" in roles and "tiles" in roles else most
        summary.first = Block(ranges, [most.get(role, _TILES) for role in roles]).read(elements)


def blocks(summary: Summary) -> list[Block]:
    """What an output carries."""
    assert summary.elements
    if math.prod(summary.shape) <= _WHOLE_UP_TO:
        return [Block(summary.elements.whole, summary.shape).read(summary.elements)]
    return [block for block in (summary.first, summary.overview) if block]
