"""`rearrange`: reshaping and permuting by a pattern of named axes."""

from __future__ import annotations

import math
import re
from typing import Any

from .._base.errors import ArgumentError, ShapeError
from .._core.tensor import Tensor
from .joining import stack

_TERM = re.compile(r"\(([^()]*)\)|([^\s()]+)")


def _groups(side: str, spare: int) -> list[list[Any]]:
    """The names in each axis. The axes of `...` are numbered."""
    groups: list[list[Any]] = []
    for grouped, single in _TERM.findall(side):
        words = [word for word in (grouped or single).split() if word != "1"]
        names = [name for word in words for name in (range(spare) if word == "..." else [word])]
        groups += [[name] for name in names] if single == "..." else [names]
    return groups


def rearrange(tensor: Any, pattern: str, **axes_lengths: int) -> Tensor:
    """Split, reorder and merge axes as a pattern such as `"b (h d) t -> b h t d"` says. A list is stacked first."""
    x = tensor if isinstance(tensor, Tensor) else stack(tensor)
    left, arrow, right = pattern.partition("->")
    spare = x.ndim - len(_groups(left, 0))
    before, after = _groups(left, spare), _groups(right, spare)
    names, wanted = ([name for group in groups for name in group] for groups in (before, after))
    if not arrow or not len(names) == len(set(names)) == len(wanted) or set(names) != {*wanted, *axes_lengths}:
        raise ArgumentError(f"each name must appear once on each side of '->' in {pattern!r}")
    if len(before) != x.ndim:
        raise ShapeError(f"{pattern!r} does not name the {x.ndim} dims of shape {list(x.shape)}")
    sizes: dict[Any, int] = dict(axes_lengths)
    for group, size in zip(before, x.shape, strict=True):
        unknown = [name for name in group if name not in sizes]
        sizes |= dict.fromkeys(unknown, size // max(1, math.prod(sizes.get(name, 1) for name in group)))
        if len(unknown) > 1 or math.prod(sizes[name] for name in group) != size:
            raise ShapeError(f"in {pattern!r}, {group} do not split a dim of size {size}; give all sizes but one")
    x = x.reshape([sizes[name] for name in names]).permute([names.index(name) for name in wanted])
    return x.reshape([math.prod(sizes[name] for name in group) for group in after])
