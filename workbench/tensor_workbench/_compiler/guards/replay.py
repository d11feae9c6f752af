"""The replay tier: one generated function that does all that a recorded call did, without the user's Python."""

from __future__ import annotations

import enum
from collections.abc import Callable
from typing import Any, NamedTuple

from ..._base import dtypes
from ..._core.device import device
from ..._core.layout import MetaArray, Size
from ..._core.node import Edge, Node
from ..._core.tensor import Tensor, count_write, link_view, make, storage_of
from ..._dispatch.keys import AUTOGRAD, CPU, CUDA, META
from .. import tape as T
from ..plan.writer import Plan

MISS = object()
_CONSTANTS = (type(None), bool, int, float, complex, str, bytes, range, Size, dtypes.dtype, device, enum.Enum)


class Flushed(NamedTuple):
    """A segment that has run."""

    tape: T.Tape
    plan: Plan
    arrays: list[Any]
    numbers: list[Any]
    outputs: tuple[Any, ...]


class NotReplayable(Exception):
    """The arguments are why, and what to do about it."""


def _spent_copy(node: Node, output: int) -> Edge | None:
    """If each path back from a node meets one that a backward pass has freed, it can only raise, as this copy does."""
    pending, met, site = [node], {node}, None
    while pending:
        step = pending.pop()
        if type(step) is not Node or step.hooks:
            return None
        if step.saved is None:
            site = site or step.site
        else:
            pending += (further := {edge[0] for edge in step.edges if edge} - met)
            met |= further
    leaf = make(MetaArray((), dtypes.float32._numpy), dtypes.float32, AUTOGRAD | META)
    copy = Node(node.label, lambda *_: (), [(leaf, 0)], None, node.specs)
    copy.site, copy.span = site, None
    return copy, output


class Replay:
    """`function(tensors, run)` takes the tensors that the guards found, and gives the result or `MISS`."""

    def __init__(self, snapshot: Any, grads: list[Any], segment: Flushed | None, result: Any) -> None:
        self.snapshot = snapshot
        self.lines: list[str] = []
        self.scope: dict[str, Any] = {f.__name__: f for f in (make, link_view, storage_of, count_write)}
        self.scope["MISS"] = MISS
        self.names = {id(tensor): f"T[{i}]" for i, tensor in enumerate(snapshot.tensors)}
        self.arrays: dict[int, tuple[str, Any]] = {}  # By id: an expression, and who owns the memory.
        self.owners: dict[Any, str] = {}
        self.written: list[int] = []
        holders: dict[int, list[int]] = {}
        for i, tensor in enumerate(snapshot.tensors):
            if tensor._edge is not None:
                raise NotReplayable(f"`{snapshot.paths[i]}` has autograd history", "pass it as .detach()")
            first, *_ = sharing = holders.setdefault(id(tensor._data), [i])
            if first != i:
                sharing.append(i)
                self.lines.append(f"if T[{i}]._data is not T[{first}]._data: return MISS")
            self.arrays[id(tensor._data)] = (f"T[{first}]._data", f"T[{first}]")
            self.owners[f"T[{first}]"] = f"T[{first}]"
        if segment is not None:
            self.launch(segment, holders)
        changed = [i for i, tensor in enumerate(snapshot.tensors) if tensor._grad is not grads[i]]
        stores = [f"T[{i}]._grad = {self.rebuild(snapshot.tensors[i]._grad)}" for i in changed]
        returned = self.rebuild(result)
        self.source = "\n    ".join(["def replay(T, run):", *self.lines, *stores, f"return {returned}"])
        del self.snapshot

    def function(self) -> Callable[..., Any]:
        exec(compile(self.source, "<tensor_workbench replay>", "exec"), self.scope)
        return self.scope.pop("replay")

    def constant(self, value: Any) -> str:
        name = f"c{len(self.scope)}"
        self.scope[name] = value
        return name

    def launch(self, segment: Flushed, holders: dict[int, list[int]]) -> None:
        values, count = [], 0
        for node in segment.tape.nodes:
            values += [count] * (node.kind == T.INPUT)
            count += len(node.results)
        inputs = dict(zip(values, segment.arrays, strict=True))
        args = [self.arrays[id(x)][0] if id(x) in holders else self.constant(x) for x in segment.arrays]
        outputs = "".join(f"o{i}, " for i in range(len(segment.outputs)))
        for input, value in segment.tape.stores:
            array = inputs[value] = inputs[input]
            if id(array) not in holders:
                raise NotReplayable("it writes to a tensor that its guards cannot reach", "pass that tensor in")
            self.written += holders[id(array)]
            self.lines.append(f"count_write({self.arrays[id(array)][1]})")
        self.lines.append(f"({outputs}) = run({', '.join([*args, *map(self.constant, segment.numbers)])})")
        for i, (ref, array) in enumerate(zip(segment.tape.outputs, segment.outputs, strict=True)):
            if ref.value not in inputs:
                self.arrays[id(array)] = (f"o{i}", ref.value)
            elif id(inputs[ref.value]) in holders:
                self.arrays[id(array)] = (f"o{i}", self.arrays[id(inputs[ref.value])][1])

    def rebuild(self, value: Any) -> str:
        """An expression for a new object like `value`."""
        if id(value) in self.names:
            return self.names[id(value)]
        if isinstance(value, _CONSTANTS):
            return self.constant(value)
        if isinstance(value, Tensor):
            return self.tensor(value)
        kind = type(value)
        if kind in (list, dict) and self.snapshot.holds(value):
            raise NotReplayable(f"it returns a {kind.__name__} that was made outside it", "return a new one")
        if kind is dict:
            text = "{" + ", ".join(f"{self.rebuild(k)}: {self.rebuild(v)}" for k, v in value.items()) + "}"
        elif kind in (tuple, list) or (isinstance(value, tuple) and hasattr(kind, "_make")):
            items = "".join(f"{self.rebuild(item)}, " for item in value)
            text = f"[{items}]" if kind is list else f"({items})"
            text = text if kind in (tuple, list) else f"{self.constant(kind._make)}({text})"
        else:
            raise NotReplayable(f"it returns a {kind.__name__}", "return tensors, or tuples, lists and dicts of them")
        return self.bind(value, text)

    def bind(self, value: Any, text: str) -> str:
        name = self.names[id(value)] = f"r{len(self.names)}"
        self.lines.append(f"{name} = {text}")
        return name

    def tensor(self, value: Tensor) -> str:
        spent = value._edge and _spent_copy(*value._edge)
        if value.requires_grad and not spent:
            raise NotReplayable(
                "its result carries autograd history",
                "call it under wb.no_grad(), or compile the whole step, backward pass included",
            )
        keys = (CUDA if value.is_cuda else CPU) | (AUTOGRAD if spent else 0)
        plain = type(value) is Tensor and value._keys == keys and value._grad is None and not vars(value)
        if not plain or id(value._data) not in self.arrays:
            raise NotReplayable("it returns a tensor that the compiler did not make", "return a .clone() of it")
        parent = value._view and self.rebuild(value._view[0])
        array, owner = self.arrays[id(value._data)]
        name = self.bind(value, f"make({array}, {self.constant(value.dtype)}, {keys})")
        if spent:
            self.lines.append(f"{name}._edge = {self.constant(spent)}")
        if value._view:
            self.lines.append(f"link_view({name}, {parent}, *{self.constant(value._view[1:])})")
        elif self.owners.setdefault(owner, name) != name:
            self.lines.append(f"{name}._storage = storage_of({self.owners[owner]})")
        return name
