"""An event, the span that it is while it is recorded, and the watcher that is shown values."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Generic, Protocol, TypeAlias, TypeGuard, cast, final

from . import kinds
from .kinds import Kind
from .layers import LayerCall
from .location import Location, Site
from .totals import Tally

if TYPE_CHECKING:
    from typing_extensions import TypeVar

    D = TypeVar("D", default=Any)
else:
    D = kinds.D

Data = dict[str, Any]
# `(function, *arguments)` stands for the data that the call returns, so that hot paths need not build it.
LazyData: TypeAlias = "D | tuple[Callable[..., D], *tuple[Any, ...]] | None"


@final
@dataclass(slots=True)
class Event(Generic[D]):
    """One span of time. `parent` is an index into the trace's events; `data` follows the schema of its kind."""

    kind: str
    name: str
    start_ns: int
    duration_ns: int
    parent: int | None = None
    location: Location | None = None
    data: D = field(default_factory=cast(Any, dict))


def is_a(event: Event, kind: Kind[D]) -> TypeGuard[Event[D]]:
    return event.kind == kind


class Described(Protocol):
    @property
    def kind(self) -> str: ...

    @property
    def data(self) -> Any: ...


def data_of(event: Described, kind: Kind[D]) -> D:
    """Its data if it is of this kind, and otherwise none."""
    return cast(D, event.data if event.kind == kind else {})


def common(event: Described) -> kinds.Common:
    """The fields that any kind may have."""
    return cast(kinds.Common, event.data)


def of_kind(events: Sequence[Event], kind: Kind[D]) -> list[tuple[int, Event[D]]]:
    """The events of one kind, each with its index."""
    return [(index, event) for index, event in enumerate(events) if event.kind == kind]


@final
class Span(Generic[D]):
    """An event while it is being recorded. A span held in `data` becomes that event's index, or None if dropped."""

    __slots__ = (
        "data",
        "end_ns",
        "kind",
        "lane",
        "layer",
        "name",
        "number",
        "parent",
        "row",
        "site",
        "start_ns",
        "thread",
    )
    number: int
    kind: str
    name: str
    start_ns: int
    end_ns: int
    parent: Span | None
    site: Site | Location | None
    layer: LayerCall | None
    data: LazyData[D]
    thread: int
    lane: str | None  # The name of its thread, unless that is the recording one.
    row: tuple[Tally, int, Location | None]  # Once it has been tallied: where, and the line that pays.

    def expanded(self) -> D:
        """The span's data as a dictionary that may be added to."""
        data: Any = self.data
        if not isinstance(data, dict):
            data = self.data = data[0](*data[1:]) if data else cast(D, {})
        return data

    @property
    def in_backward(self) -> bool:
        span: Span | None = self
        while span is not None and span.kind != kinds.BACKWARD:
            span = span.parent
        return span is not None or (self.layer is not None and self.layer.recomputed)

    def placed_data(self, instead: Data | None = None) -> Data:
        """Its data, with its layer and lane."""
        data = dict(cast(Data, self.expanded()) if instead is None else instead)
        if self.layer is not None:
            data["layer"], data["layer_call"] = self.layer.layer.name, self.layer.number
        if self.lane is not None and "lane" not in data:
            data["lane"], data["thread"] = self.lane, True
        return data


class Watcher:
    """The only way for an observer to see values. It also hears of what recordings inside its own see."""

    def layer_begins(self, span: Span[kinds.Module], module: Any, args: tuple[Any, ...], kwargs: Data) -> None:
        """A module of either library is about to run."""

    def layer_ends(
        self, span: Span[kinds.Module], module: Any, args: tuple[Any, ...], kwargs: Data, result: Any
    ) -> None:
        """It has returned."""

    def operator(self, span: Span, op: Any, args: tuple[Any, ...], result: Any) -> None:
        """An operator of the engine has returned. Under a brief recorder, a primitive has its outermost one's span."""

    def plan(self, span: Span, op: Any, signature: Any, args: tuple[Any, ...], result: Any) -> None:
        """So has a plan, for a recorder that sees them. One of a backward node has no operator and no signature."""

    def detached(self, span: Span | None, tensor: Any) -> None:
        """A tensor of the engine is about to give an alias with no history, which takes no operator."""

    def torch_operator(self, span: Span, func: Any, args: tuple[Any, ...], kwargs: Data, result: Any) -> None:
        """One of PyTorch has."""

    def torch_compiled(self, span: Span[kinds.Call], arguments: Data, result: Any) -> None:
        """A function that torch.compile compiled has."""

    def overrides(self, method: str) -> bool:
        return getattr(type(self), method) is not getattr(Watcher, method)
