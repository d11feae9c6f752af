"""Nests of containers under PyTorch's names, through optree. None is a leaf, and a dict keeps its order."""

from __future__ import annotations

import dataclasses
import functools
from collections import OrderedDict, defaultdict, deque, namedtuple
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeAlias

import optree

from .._transforms import trees

PyTree: TypeAlias = Any
Context: TypeAlias = Any
TreeSpec = optree.PyTreeSpec
_IsLeaf = Callable[[Any], bool] | None
_OPTIONS: dict[str, Any] = {"none_is_leaf": True, "namespace": "tensor_workbench.ordered"}
# Never left: optree has no other public way to keep the order for a namespace.
(_ordered := optree.dict_insertion_ordered(True, namespace=_OPTIONS["namespace"])).__enter__()
SUPPORTED_NODES: dict[Any, Any] = dict.fromkeys((tuple, list, dict, namedtuple, OrderedDict, defaultdict, deque))


@dataclasses.dataclass(frozen=True)
class SequenceKey:
    idx: int

    def __str__(self) -> str:
        return f"[{self.idx}]"

    def get(self, sequence: Any) -> Any:
        return sequence[self.idx]


@dataclasses.dataclass(frozen=True)
class MappingKey:
    key: Any

    def __str__(self) -> str:
        return f"[{self.key!r}]"

    def get(self, mapping: Any) -> Any:
        return mapping[self.key]


@dataclasses.dataclass(frozen=True)
class GetAttrKey:
    name: str

    def __str__(self) -> str:
        return f".{self.name}"

    def get(self, obj: Any) -> Any:
        return getattr(obj, self.name)


def register_pytree_node(
    cls: type, flatten_fn: Callable[[Any], Any], unflatten_fn: Callable[[Any, Any], Any], *,
    flatten_with_keys_fn: Callable[[Any], Any] | None = None, serialized_type_name: str | None = None,
    to_dumpable_context: Any = None, from_dumpable_context: Any = None,
) -> None:  # fmt: skip
    """Make a class a container, for `vmap` and `grad` too. `flatten_fn` returns its children and a context."""
    for namespace in (_OPTIONS["namespace"], trees.NAMESPACE):
        optree.register_pytree_node(
            cls, flatten_fn, lambda context, children: unflatten_fn(children, context), namespace=namespace
        )
    SUPPORTED_NODES[cls] = flatten_with_keys_fn


_register_pytree_node = register_pytree_node


def register_dataclass(cls: Any, *, serialized_type_name: str | None = None) -> None:
    """Make a dataclass a container of its fields."""
    names = [field.name for field in dataclasses.fields(cls) if field.init]
    register_pytree_node(
        cls,
        lambda node: ([getattr(node, name) for name in names], None),
        lambda children, _: cls(**dict(zip(names, children, strict=True))),
        flatten_with_keys_fn=lambda node: ([(GetAttrKey(name), getattr(node, name)) for name in names], None),
    )


def _dict_flatten(d: dict[Any, Any]) -> tuple[list[Any], Context]:
    return list(d.values()), list(d)


def _dict_flatten_with_keys(d: dict[Any, Any]) -> tuple[list[Any], Context]:
    return [(MappingKey(key), value) for key, value in d.items()], list(d)


def _dict_unflatten(values: Iterable[Any], context: Context) -> dict[Any, Any]:
    return dict(zip(context, values, strict=True))


def tree_flatten(tree: PyTree, is_leaf: _IsLeaf = None) -> tuple[list[Any], TreeSpec]:
    return optree.tree_flatten(tree, is_leaf, **_OPTIONS)


def tree_unflatten(leaves: Iterable[Any], treespec: TreeSpec) -> PyTree:
    return treespec.unflatten(leaves)


def tree_leaves(tree: PyTree, is_leaf: _IsLeaf = None) -> list[Any]:
    return tree_flatten(tree, is_leaf)[0]


def tree_iter(tree: PyTree, is_leaf: _IsLeaf = None) -> Iterable[Any]:
    return optree.tree_iter(tree, is_leaf, **_OPTIONS)


def tree_structure(tree: PyTree, is_leaf: _IsLeaf = None) -> TreeSpec:
    return tree_flatten(tree, is_leaf)[1]


def tree_is_leaf(tree: PyTree, is_leaf: _IsLeaf = None) -> bool:
    return optree.tree_is_leaf(tree, is_leaf, **_OPTIONS)


def arg_tree_leaves(*args: PyTree, **kwargs: PyTree) -> list[Any]:
    return tree_leaves((args, kwargs))


def tree_map(func: Callable[..., Any], tree: PyTree, *rests: PyTree, is_leaf: _IsLeaf = None) -> PyTree:
    return optree.tree_map(func, tree, *rests, is_leaf=is_leaf, **_OPTIONS)


def tree_map_(func: Callable[..., Any], tree: PyTree, *rests: PyTree, is_leaf: _IsLeaf = None) -> PyTree:
    return optree.tree_map_(func, tree, *rests, is_leaf=is_leaf, **_OPTIONS)


def _test(kinds: Any) -> Callable[[Any], bool]:
    """Given a predicate, or what `isinstance` takes."""
    return kinds if callable(kinds) and not isinstance(kinds, type) else lambda leaf: isinstance(leaf, kinds)


def _only(mapper: Callable[..., PyTree], kinds: Any, /, func: Any, tree: PyTree, is_leaf: _IsLeaf = None) -> PyTree:
    wanted = _test(kinds)
    return mapper(lambda leaf: func(leaf) if wanted(leaf) else leaf, tree, is_leaf=is_leaf)


def _holds(quantifier: Callable[..., bool], kinds: Any, /, pred: Any, tree: PyTree, is_leaf: _IsLeaf = None) -> bool:
    return quantifier(map(pred, filter(_test(kinds), tree_iter(tree, is_leaf))))


tree_map_only, tree_map_only_ = functools.partial(_only, tree_map), functools.partial(_only, tree_map_)
tree_all_only, tree_any_only = functools.partial(_holds, all), functools.partial(_holds, any)
tree_all, tree_any = functools.partial(_holds, all, object), functools.partial(_holds, any, object)


def _keyed_children(node: Any) -> list[tuple[Any, Any]]:
    if with_keys := SUPPORTED_NODES.get(type(node)):
        return with_keys(node)[0]
    children = optree.tree_flatten_one_level(node, **_OPTIONS).children
    if isinstance(node, dict):
        return list(zip(map(MappingKey, node), children, strict=True))
    keys = map(GetAttrKey, node._fields) if hasattr(node, "_fields") else map(SequenceKey, range(len(children)))
    return list(zip(keys, children, strict=True))


def tree_leaves_with_path(tree: PyTree, is_leaf: _IsLeaf = None) -> list[tuple[tuple[Any, ...], Any]]:
    def walk(path: tuple[Any, ...], node: Any) -> Iterator[tuple[tuple[Any, ...], Any]]:
        if tree_is_leaf(node, is_leaf):
            yield path, node
        else:
            for key, child in _keyed_children(node):
                yield from walk((*path, key), child)

    return list(walk((), tree))


def tree_flatten_with_path(tree: PyTree, is_leaf: _IsLeaf = None) -> tuple[list[Any], TreeSpec]:
    return tree_leaves_with_path(tree, is_leaf), tree_structure(tree, is_leaf)


def tree_map_with_path(func: Callable[..., Any], tree: PyTree, *rests: PyTree, is_leaf: _IsLeaf = None) -> PyTree:
    paths = (path for path, _ in tree_leaves_with_path(tree, is_leaf))
    return tree_map(lambda *leaves: func(next(paths), *leaves), tree, *rests, is_leaf=is_leaf)


def keystr(kp: Iterable[Any]) -> str:
    return "".join(map(str, kp))


def key_get(obj: Any, kp: Iterable[Any]) -> Any:
    return functools.reduce(lambda node, key: key.get(node), kp, obj)
