"""Every mutation. Untracked, a write stores and counts; tracked, the base also gets a new history."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from .. import _primitives as P
from .._base.dtypes import FLOATING
from .._base.errors import ArgumentError, AutogradError, ShapeError
from .._core.layout import has_repeats, is_apart, is_contiguous
from .._core.methods import expose
from .._core.node import Node, edge_of
from .._core.saved import note_data_write
from .._core.tensor import (
    Tensor,
    base_of,
    become,
    copied_from,
    count_write,
    fresh,
    link_view,
    outdate_views,
    storage_of,
)
from .._dispatch import keys as K
from .._dispatch import local
from .._dispatch.operator import Kernel, Operator, register_fallback
from .._primitives.linear import primitive_of, zeros
from .chains import steps_to, take, written


def check_fits(target: Tensor, value: Tensor) -> None:
    into, given = target._data.shape, value._data.shape
    if into != given and (
        len(given) > len(into) or any(n not in (1, m) for n, m in zip(given[::-1], into[::-1], strict=False))
    ):
        raise ShapeError(f"a value of shape {list(given)} does not fit a tensor of shape {list(into)}")
    if has_repeats(target._data):
        raise ArgumentError(
            "cannot write to a tensor whose elements share memory, as after expand(); .clone() it first"
        )


def store(target: Tensor, value: Tensor) -> None:
    check_fits(target, value)
    if target._storage and target._storage.copies and (source := copied_from(target)) is not None:
        whole = local.run(local.get().but(record_from=local.NEVER), written, source, steps_to(target, source), value)
        return store(source, whole)
    count_write(target)
    P.store(target, value)
    return _note_if_data(target)


def _note_if_data(target: Tensor) -> None:
    if target._storage.lends_data and (target._view or target._is_part):  # type: ignore[union-attr]
        base = base_of(target)
        if base._is_part or (base._is_data and target._data.size < base._data.size):
            note_data_write(target)


def split_gradient(node: Node, grads: list[Any], needed: list[bool]) -> list[Any]:
    inside = whole = grads[0]
    for step in node.saved:
        inside = take(inside, *step)
    return [written(whole, node.saved, zeros((), inside)) if needed[0] else None, inside]


def require_not_leaf(base: Tensor, target: Tensor) -> None:
    if base._keys & K.AUTOGRAD and base._edge is None:
        raise AutogradError(
            f"{'' if base is target else 'a view of '}a leaf that requires grad cannot be changed by an in-place "
            "operation; change it under wb.no_grad(), or change a .clone()"
        )


def require_recordable(target: Tensor) -> None:
    base = base_of(target)
    require_not_leaf(base, target)
    if base._cut_from_graph:
        raise AutogradError(
            "a view that was taken under no_grad, or by an autograd.Function, cannot be given a history in place; "
            "take it with grad mode on, or change a .clone()"
        )


def record_write(target: Tensor, value: Tensor) -> None:
    """The target's memory has taken `value`, so give its base the history of that."""
    require_recordable(target)
    steps, base = steps_to(target), base_of(target)
    edges = [edge_of(x) if x._keys & K.AUTOGRAD else None for x in (base, value)]
    if not steps:
        edges[0] = None
    if base.dtype._category >= FLOATING:
        Node("write", split_gradient, edges, steps, [(base._data.shape, base.dtype)]).adopt(base)
        outdate_views(base)
        if base._retainer:
            base.retain_grad()


def store_with_history(target: Tensor, value: Tensor) -> None:
    require_recordable(target)
    store(target, value)
    record_write(target, value)


def _signature(target: Tensor, value: Tensor) -> None:
    """Write a value of the target's dtype and device, which broadcasts to it."""


write_operator = Operator("write", _signature, public=False)
write_operator.register(K.EXPLICIT, store)
write_operator.register(K.AUTOGRAD, store_with_history)
write_operator.register(K.PYTHON, None, reason="modes see the store")
write: Callable[[Tensor, Tensor], None] = write_operator.call


def update(formula: Callable[..., Any], targets: tuple[Tensor, ...], *args: Any) -> None:
    """Write a pointwise formula's results to `targets`: in one pass, where nothing is tracked and nothing overlaps."""
    state, op = local.get(), primitive_of(formula)
    if state.included & K.FOLLOW:
        return local.at_once(update, formula, targets, *args)
    if (K.keys_in(targets) | K.keys_in(args) | state.added) & state.allowed in (K.CPU, K.CUDA, K.CPU | K.CUDA):
        specs = tuple([(target._data.shape, target.dtype) for target in targets])
        if op.plan(args).results == specs and not entangled(targets, args):  # type: ignore[attr-defined]
            for target in targets:
                count_write(target)
            P.store_results(op, targets, *args)
            for target in targets:
                _note_if_data(target)
            return
    results = formula(*args)
    for target, value in zip(targets, results if isinstance(results, tuple) else (results,), strict=True):
        write(target, value.to(target.dtype))


def entangled(targets: tuple[Tensor, ...], args: tuple[Any, ...]) -> bool:
    others = {id(x): x._data for x in (*targets, *args) if isinstance(x, Tensor)}
    for target in targets:
        data = others.pop(id(target), target._data)
        overlaps = not is_contiguous(data) and not is_apart(data.shape, data.strides)
        if overlaps or (target._storage and target._storage.copies):
            return True
        for other in others.values():
            if np.may_share_memory(data, other):
                return True
    return False


def _replay(view: Tensor) -> None:
    stale = []
    while view._keys & K.STALE_VIEW:
        view._keys &= ~K.STALE_VIEW
        if view._view is not None:
            stale.append(view)
            view = view._view[0]
    recording = state if not (state := local.get()).record_from else state.but(record_from=0)
    for view in reversed(stale):
        parent, primitive, parameters = view._view  # type: ignore[misc]
        grad, keys = view._grad, view._keys & K.SUBCLASSES
        become(view, local.run(recording, take, parent, primitive, parameters))
        view._grad, view._keys = grad, view._keys | keys
        link_view(view, parent, primitive, parameters)
        storage_of(view).copies |= getattr(primitive, "copies", False)


def _refresh(value: Any) -> None:
    if isinstance(value, (tuple, list)):
        for item in value:
            _refresh(item)
    elif isinstance(value, Tensor):
        fresh(value)


def replay_stale_views(op: Operator, below: Kernel) -> Kernel:
    def kernel(*args: Any, **kwargs: Any) -> Any:
        _refresh((args, *kwargs.values()))
        return op.call(*args, **kwargs)

    return kernel


expose("_replay", _replay)
register_fallback(K.STALE_VIEW, replay_stale_views, "takes the view again from its base, then dispatches afresh")
