"""The tensors that a function can reach, and putting them back as they were after it has run."""

from __future__ import annotations

import functools
import inspect
import types
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from ..._base.location import is_library

_MOST_OBJECTS = 200_000
_SCALARS = (str, bytes, int, float, type(None), type)


def _names(code: types.CodeType) -> set[str]:
    return set(code.co_names).union(*(_names(inner) for inner in code.co_consts if inspect.iscode(inner)))


def _is_installed(function: types.FunctionType) -> bool:
    file = function.__code__.co_filename
    return is_library[file] or "site-packages" in file


def _parts(value: Any) -> list[Any]:
    if isinstance(value, dict):
        return [*dict.keys(value), *dict.values(value)]
    if isinstance(value, list | tuple | set):
        return list(value)
    if isinstance(value, types.MethodType):
        return [value.__self__, value.__func__]
    if isinstance(value, functools.partial):
        return [value.func, value.args, value.keywords]
    if isinstance(value, types.CellType):
        return [] if value == types.CellType() else [value.cell_contents]
    if isinstance(value, types.FunctionType):
        names = set() if _is_installed(value) else _names(value.__code__)
        found = [value.__globals__[name] for name in names & value.__globals__.keys()]
        modules = [vars(module) for module in found if inspect.ismodule(module)]
        found += [module[name] for module in modules for name in names & module.keys()]
        return [*found, value.__closure__, value.__defaults__, value.__kwdefaults__, vars(value)]
    if inspect.ismodule(value) or not type(value).__dictoffset__:
        return []
    methods = [each for each in vars(type(value)).values() if inspect.isfunction(each) and not _is_installed(each)]
    return [vars(value), *methods]


def reachable(roots: Any, kinds: tuple[type, ...]) -> list[Any]:
    """The objects of `kinds` among the roots' closures, globals, attributes and items."""
    seen: dict[int, Any] = {}
    queue = [roots]
    for value in queue:
        if id(value) not in seen and not isinstance(value, _SCALARS):
            seen[id(value)] = value
            queue += _parts(value)[: max(_MOST_OBJECTS - len(queue), 0)]
    return [value for value in seen.values() if isinstance(value, kinds)]


def _leaves(tensors: list[Any]) -> list[Any]:
    """The tensors to which a backward pass through `tensors` would add."""
    found = {id(tensor): tensor for tensor in tensors if tensor.is_leaf}
    nodes = [tensor.grad_fn for tensor in tensors if tensor.grad_fn is not None]
    seen = set(nodes)
    for node in nodes:
        if (leaf := getattr(node, "variable", None)) is not None:
            found[id(leaf)] = leaf
        following = {each for each, _ in node.next_functions if each is not None} - seen
        seen |= following
        nodes += following
    return list(found.values())


def _is_plain(wb: Any, tensor: Any) -> bool:
    if wb.nn.parameter.is_lazy(tensor) or getattr(tensor, "is_nested", False) or getattr(tensor, "dims", ()):
        return False
    return bool(tensor.layout == wb.strided and not tensor.is_meta)


@contextmanager
def left_alone(wb: Any, roots: Any) -> Iterator[bool]:
    """Undo what the block does to values, gradients, optimizers and the random stream, in the library `wb`.

    It yields whether a tensor with a history is within reach, whose graph a backward pass must then keep.
    """
    found = reachable(roots, (wb.Tensor, wb.optim.Optimizer))
    tensors = [each for each in found if isinstance(each, wb.Tensor)]
    leaves = [leaf for leaf in _leaves(tensors) if _is_plain(wb, leaf)]
    saved = [(leaf, leaf.detach().clone(), leaf.grad) for leaf in leaves]
    optimizers = [each for each in found if isinstance(each, wb.optim.Optimizer)]
    states = [{key: dict(state) for key, state in optimizer.state.items()} for optimizer in optimizers]
    try:
        for leaf in leaves:
            leaf.grad = None
        with wb.random.fork_rng(devices=[0] if any(leaf.is_cuda for leaf in leaves) else []):
            yield any(not tensor.is_leaf for tensor in tensors)
    finally:
        for leaf, value, grad in saved:
            leaf.grad = grad
            # A needless write would spoil the graphs that saved this tensor.
            if leaf.shape == value.shape and not ((leaf == value) | ((leaf != leaf) & (value != value))).all():
                leaf.data.copy_(value)
        for optimizer, state in zip(optimizers, states, strict=True):
            optimizer.state.clear()
            optimizer.state.update(state)
