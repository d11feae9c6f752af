"""The part of a routine that makes tensors: new ones like those that a traced call made, related as those were."""

from __future__ import annotations

import enum
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from tensor_workbench_kernels.sizes import Derivation

from ..._base import dtypes
from ..._core.device import device
from ..._core.layout import Size, has_repeats
from ..._core.tensor import Tensor, base_of, fresh, storage_of
from ..._dispatch.keys import RECORD
from ..cache.signatures import Unplannable
from ..record.hazards import overlap
from ..source import Source, listed
from .template import Survey
from .tracing import PLAIN, Input, Tracer

_CONSTANTS = (type(None), bool, int, float, complex, str, bytes, range, Size, dtypes.dtype, device, enum.Enum)
_NOT_OURS = "it returns a tensor that the compiler did not make", "return a .clone() of it"


def is_plain_target(tensor: Tensor) -> bool:
    """Whether a write needs no more than storing and counting."""
    data, storage = tensor._data, tensor._storage
    if type(data) is np.ndarray and not data.flags.writeable:
        return False
    return storage is None or not (storage.copies or (storage.lends_data and base_of(tensor)._is_data))


def refuse_hard_writes(source: Source, inputs: Sequence[Input], every: bool = False) -> None:
    """Add a line that misses unless each written input, or `every` one, is a plain target that overlaps no other."""
    if written := tuple(i for i, each in enumerate(inputs) if every or each.writes):
        checks = " and ".join(f"{source.constant(is_plain_target)}({inputs[i].text})" for i in written)
        apart = f"{source.constant(overlap)}({listed(each.text for each in inputs)}, {source.constant(written)})"
        source.lines.append(f"if not ({checks}) or {apart}: return MISS")


def _is_whole(view: Tensor) -> bool:
    base = base_of(view)
    return not base._cut_from_graph and base.numel() == view.numel() and not has_repeats(view._data)


def tensors_in(values: Any) -> list[Tensor]:
    found = []
    for item in values.values() if type(values) is dict else values:
        if isinstance(item, Tensor):
            found.append(item)
        elif isinstance(item, (tuple, list, dict)):
            found += tensors_in(item)
    return found


class Routine:
    """Writes into `source` what runs a traced call, and makes the tensors in `results` with their history.

    `holders` names, by the id of a result, a tensor that exists already and must become it. With `mirrors`, a result
    may be a view that holds a copy.
    """

    def __init__(
        self,
        source: Source,
        inputs: Sequence[Input],
        results: Any,
        holders: dict[int, str] | None = None,
        mirrors: bool = False,
    ) -> None:
        self.source, self.inputs, self.holders, self.mirrors = source, inputs, holders or {}, mirrors
        self.names = {id(each.tensor): each.text for each in inputs}
        self.unlinked: set[int] = set()  # Views of all of a tensor that nobody can see, which need no parent.
        self.made: dict[int, Tensor] = {}  # Parents come before their views.
        tensors = [fresh(tensor) for tensor in tensors_in((results,))]
        sharing = Counter(
            id(storage_of(x)) for x in {id(x): x for x in (*tensors, *(y.tensor for y in inputs))}.values()
        )
        for tensor in tensors:
            if (
                id(tensor) not in self.names
                and tensor._view
                and sharing[id(tensor._storage)] == 1
                and _is_whole(tensor)
                and not (mirrors and storage_of(tensor).copies)
            ):
                self.unlinked.add(id(tensor))
            self._include(tensor)
        self.survey = Survey(inputs, list(self.made.values()))

    def _include(self, tensor: Tensor) -> None:
        if id(tensor) not in self.names and id(tensor) not in self.made:
            plain = type(tensor) is Tensor and not fresh(tensor)._keys & ~(PLAIN | RECORD) and tensor._grad is None
            if not plain or vars(tensor).keys() - {"_cut_from_graph"} or storage_of(tensor).copies > self.mirrors:
                raise Unplannable(*_NOT_OURS)
            if tensor._view and id(tensor) not in self.unlinked:
                self._include(tensor._view[0])
            self.made[id(tensor)] = tensor

    def run(self, tracer: Tracer, graph: Any, derivation: Derivation | None = None) -> None:
        """`graph(template, derivation)` makes what stands behind the results' node."""
        lines, survey = self.source.lines, self.survey
        for each in self.inputs:
            lines += [f"count_write({each.text})"] * bool(each.writes)
            lines += [f"{each.text}._storage.version += {each.writes - 1}"] * (each.writes > 1)
        seen = {id(storage_of(x)) for x in (*self.made.values(), *(each.tensor for each in self.inputs))}
        unseen = {id(x): x._data.strides for x in survey.saved if id(storage_of(x)) not in seen}
        array = tracer.write(self.source, [*self.made.values(), *survey.saved], unseen)
        owners: dict[int, list[str]] = {}
        for each in self.inputs:
            owners.setdefault(id(storage_of(each.tensor)), []).append(each.text)
        for tensor in self.made.values():
            self._make(tensor, array(tensor), owners)
        if survey.parts:
            self._attach(graph(survey.template(tracer.is_real, unseen), derivation), array, owners)
        for tensor in self.made.values():
            edge = f"(node, {survey.outputs[tensor._edge]})" if tensor._edge in survey.outputs else None
            if tensor._edge and not edge:
                edge = self.source.constant(survey.spent[tensor._edge])
            lines.append(f"{self.names[id(tensor)]}._edge = {edge}")

    def _make(self, tensor: Tensor, array: str, owners: dict[int, list[str]]) -> None:
        lines, constant = self.source.lines, self.source.constant
        name = self.names[id(tensor)] = self.holders.get(id(tensor)) or f"r{len(self.names)}"
        if id(tensor) not in self.holders:
            lines.append(f"{name} = new(Tensor); {name}.dtype = {constant(tensor.dtype)}")
            lines.append(f"{name}._grad = {name}._storage = {name}._view = {name}._wrapped = None")
        lines.append(f"{name}._data = {array}; {name}._keys = {tensor._keys & ~RECORD}")
        lines += [f"{name}._cut_from_graph = True"] * tensor._cut_from_graph
        if tensor._view and id(tensor) not in self.unlinked:
            parent, primitive, parameters = tensor._view
            lines.append(f"link_view({name}, {self.names[id(parent)]}, {constant(primitive)}, {constant(parameters)})")
            lines += [f"{name}._storage.copies = True"] * getattr(primitive, "copies", False)
        elif owner := self._owner(tensor, owners, itself=False):
            lines.append(f"{name}._storage = {self._storage(owner)}")
        else:
            owners[id(storage_of(tensor))] = [name]
            if version := storage_of(tensor).version:
                lines.append(f"{self._storage(name)}.version = {version}")

    def _owner(self, tensor: Tensor, owners: dict[int, list[str]], itself: bool = True) -> str | None:
        """A tensor of the user's that shares this one's memory."""
        while itself and id(tensor) not in self.names and tensor._view:
            tensor = tensor._view[0]
        if itself and id(tensor) in self.names:
            return self.names[id(tensor)]
        first, *others = owners.get(id(storage_of(tensor)), [None])
        if others:
            raise Unplannable("it aliases one of several inputs that share memory", "pass a .clone() of one of them")
        return first

    def _storage(self, name: str) -> str:
        self.source.lines.append(f"if (s := {name}._storage) is None: s = {name}._storage = Storage()")
        return "s"

    def _attach(self, graph: Any, array: Callable[[Tensor], str], owners: dict[int, list[str]]) -> None:
        lines, constant, survey, watched = self.source.lines, self.source.constant, self.survey, []
        given = {id(each.tensor) for each in self.inputs}
        for slot, tensor in enumerate(survey.saved):
            if owner := self._owner(tensor, owners):
                itself = owner if id(tensor) in given else None
                lines.append(f"w{slot} = ({slot}, {self._storage(owner)}, s.version, {itself})")
                watched.append(f"w{slot}")
        edges = listed(f"{text}._edge or ({text}, 0)" for text, _ in survey.outer)
        saved = listed([constant(graph.unknowns), listed(map(array, survey.saved)), listed(watched), "None"])
        label, specs = constant(survey.parts[-1].label), constant(survey.specs)
        lines.append(f"node = Node({label}, None, {edges}, {saved}, {specs}, {constant(graph)})")
        lines += ["node.site = user_site(3)"] * any(part.site for part in survey.parts)

    def rebuild(self, value: Any, is_older: Callable[[Any], bool] = lambda value: False) -> str:
        """An expression for a new object like `value`, once `run` has made its tensors."""
        kind = type(value)
        if id(value) in self.names:
            return self.names[id(value)]
        if isinstance(value, _CONSTANTS):
            return self.source.constant(value)
        if kind in (list, dict) and is_older(value):
            raise Unplannable(f"it returns a {kind.__name__} that was made outside it", "return a new one")
        if kind is dict:
            text = (
                "{"
                + ", ".join(f"{self.rebuild(k, is_older)}: {self.rebuild(v, is_older)}" for k, v in value.items())
                + "}"
            )
        elif kind in (tuple, list) or (isinstance(value, tuple) and hasattr(kind, "_make")):
            items: Iterable[str] = [self.rebuild(item, is_older) for item in value]
            text = f"[{', '.join(items)}]" if kind is list else listed(items)
            text = text if kind in (tuple, list) else f"{self.source.constant(kind._make)}({text})"
        else:
            raise Unplannable(f"it returns a {kind.__name__}", "return tensors, or tuples, lists and dicts of them")
        name = self.names[id(value)] = f"r{len(self.names)}"
        self.source.lines.append(f"{name} = {text}")
        return name
