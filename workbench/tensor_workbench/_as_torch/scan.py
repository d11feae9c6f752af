"""`associative_scan`, which state-space models call when they find themselves being compiled."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from .. import _ops as ops
from .._core.tensor import Tensor
from .._transforms import trees
from .._transforms.vmap import vmap


def associative_scan(
    combine_fn: Callable[[Any, Any], Any], xs: Any, dim: int, reverse: bool = False, combine_mode: str = "pointwise"
) -> Any:
    """Every prefix of `xs` along `dim`, combined, in a number of steps that grows as the logarithm of the length."""
    leaves, rebuild = trees.flatten(xs)
    batched = combine_fn if combine_mode == "pointwise" else vmap(combine_fn)

    def combine(left: list[Tensor], right: list[Tensor]) -> list[Tensor]:
        return trees.flatten(batched(rebuild(left), rebuild(right)))[0] if len(left[0]) else right

    def scan(parts: list[Tensor]) -> list[Tensor]:
        if (length := len(parts[0])) < 2:
            return parts
        odd = scan(combine([x[:-1:2] for x in parts], [x[1::2] for x in parts]))
        even = combine([x[: (length - 1) // 2] for x in odd], [x[2::2] for x in parts])
        even = [ops.cat([x[:1], rest]) for x, rest in zip(parts, even, strict=True)]
        pairs = [ops.stack([a[: len(b)], b], 1).flatten(0, 1) for a, b in zip(even, odd, strict=True)]
        return [ops.cat([x, a[length // 2 :]]) for x, a in zip(pairs, even, strict=True)]

    scanned = scan([(x.flip(dim) if reverse else x).movedim(dim, 0) for x in leaves])
    return rebuild([(x.flip(0) if reverse else x).movedim(0, dim) for x in scanned])
