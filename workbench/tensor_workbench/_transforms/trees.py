"""Nests of tuples, lists and dicts, through optree. A lone tensor or a flat tuple of them skips it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from .._base.errors import TransformError
from .._core.tensor import Tensor

Rebuild = Callable[[list[Any]], Any]
NAMESPACE = "tensor_workbench"  # Of the containers that users register.
_OPTIONS: dict[str, Any] = {"none_is_leaf": True, "namespace": NAMESPACE}


def _only(leaves: list[Any]) -> Any:
    return leaves[0]


def flatten(tree: Any) -> tuple[list[Any], Rebuild]:
    if isinstance(tree, Tensor):
        return [tree], _only
    if type(tree) is tuple and all(isinstance(x, Tensor) for x in tree):
        return list(tree), tuple
    import optree

    leaves, structure = optree.tree_flatten(tree, **_OPTIONS)
    return leaves, structure.unflatten


def tree_map(function: Callable[[Any], Any], tree: Any) -> Any:
    leaves, rebuild = flatten(tree)
    return rebuild([function(leaf) for leaf in leaves])


def map_tensors(function: Callable[[Tensor], Any], tree: Any) -> Any:
    return tree_map(lambda x: function(x) if isinstance(x, Tensor) else x, tree)


def spread(prefix: Any, tree: Any, count: int, what: str) -> list[Any]:
    """One entry of `prefix` for each of the `count` leaves of `tree`."""
    if prefix is None or type(prefix) is int:
        return [prefix] * count
    flat = type(prefix) is type(tree) is tuple and len(prefix) == len(tree) == count
    if flat and all(isinstance(x, Tensor) for x in tree) and all(p is None or type(p) is int for p in prefix):
        return list(prefix)
    import optree

    try:
        return optree.broadcast_prefix(prefix, tree, **_OPTIONS)
    except ValueError:
        raise TransformError(f"{what} must match the structure {outline(tree)}, but is {outline(prefix)}") from None


def outline(tree: Any) -> str:
    import optree

    return str(optree.tree_structure(tree, **_OPTIONS)).removeprefix("PyTreeSpec(").rpartition(", NoneIsLeaf")[0]


def leaves_like(tree: Any, model: Any, what: str) -> list[Any]:
    """The leaves of `tree`, which must have the structure of `model`."""
    if not (isinstance(tree, Tensor) and isinstance(model, Tensor)):
        import optree

        if optree.tree_structure(tree, **_OPTIONS) != optree.tree_structure(model, **_OPTIONS):
            raise TransformError(f"{what} must have the structure {outline(model)}, not {outline(tree)}")
    return flatten(tree)[0]
