"""`record_derivative` unrolled for one primitive. Its loops and calls cost more than a small operator does."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

from .._base import events
from .._base.dtypes import FLOATING
from .._base.location import is_library
from .._core import node as nodes
from .._core.primitive import OUT, Primitive
from .._core.saved import Saved
from .._core.tensor import Tensor, alias, version_of
from .._dispatch import local
from .._dispatch.keys import AUTOGRAD
from .._dispatch.operator import Kernel

_KERNEL = """\
def kernel({args}):
    if get().saved_hooks:
        return general({args})
    out = below({args})
    dtype = out.dtype
    if dtype._category < {floating}:
        return out
    node = new(Node)
    edges = saved = ()
    node.site = node.hooks = node.span = None
    holds_tensors = False{partials}
    node.label, node.rule, node.number = label, rule, next(numbers)
    node.edges, node.saved, node.specs = edges, saved, ((out._data.shape, dtype),)
    if recorders and (recorder := current()):
        node.span = recorder.innermost()
    if holds_tensors:
        try:
            frame = getframe(3)  # Past this kernel, the primitive's entry and its caller in the library.
            while is_library[frame.f_code.co_filename]:
                frame = frame.f_back
            node.site = frame.f_code, frame.f_lasti
        except (AttributeError, ValueError):
            pass  # No user's line is on the stack.
    out._edge = (node, 0)
    out._keys |= {autograd}
    return out
"""
_PARTIAL = """
    if isinstance(x{0}, Tensor) and x{0}._keys & {autograd}:{saves}
        edges += (x{0}._edge or (x{0}, 0),)
        saved += ((partial{0}, ({values})),)"""
_SAVE = """
        value{slot} = {source}
        if isinstance({source}, Tensor):
            value{slot} = kept = new(Saved)
            kept.tensor, kept.output, holds_tensors = {tensor}, {output}, True
            storage = {source}._storage
            kept.version = version_of({source}) if {source}._wrapped else storage.version if storage else 0"""


def _partial(position: int, sources: list[tuple[int, str]]) -> str:
    saves, values = "", ""
    for slot, (source, attribute) in enumerate(sources):
        name, tensor, output = ("out", "alias(out)", 0) if source == OUT else (f"x{source}", f"x{source}", None)
        values += f"{name}._data.{attribute}, " if attribute else f"value{slot}, "
        saves += "" if attribute else _SAVE.format(slot=slot, source=name, tensor=tensor, output=output)
    return _PARTIAL.format(position, autograd=AUTOGRAD, saves=saves, values=values)


def unrolled(op: Primitive, below: Kernel, rule: Callable[..., Any], general: Kernel) -> Kernel:
    args = ", ".join(f"x{i}" for i in range(len(op.schema.names)))
    partials = "".join(_partial(position, op.partials[position].sources) for position in sorted(op.partials))
    scope: dict[str, Any] = {f"partial{position}": partial.function for position, partial in op.partials.items()}
    scope.update(below=below, label=op.name, rule=rule, new=object.__new__, getframe=sys._getframe, alias=alias)
    scope.update(Tensor=Tensor, Node=nodes.Node, Saved=Saved, numbers=nodes._numbers, version_of=version_of)
    scope.update(
        recorders=events.recorders, current=events.current, is_library=is_library, get=local.get, general=general
    )
    source = _KERNEL.format(args=args, partials=partials, floating=FLOATING, autograd=AUTOGRAD)
    exec(compile(source, "<tensor_workbench derivative>", "exec"), scope)
    return scope["kernel"]
