"""The kinds of event, each with the one schema of its data.

mypy checks emitters and views against these, and `.ci/write_event_types.py` writes them out for the viewer. Data holds
JSON values only. A file may lack any field, so readers use `get`.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Generic, Literal, NotRequired, TypeAlias, TypedDict, TypeVar, cast

if TYPE_CHECKING:
    from .spans import Span

# Another event: its span while recording, and then its index, or None if it was dropped.
Link: TypeAlias = "Span | int | None"


class Where(TypedDict):
    """A location inside data."""

    file: str
    line: int
    function: str
    text: str


class Value(TypedDict, total=False):
    """An argument or a result: a tensor's facts, or `value` for anything else."""

    name: str
    shape: list[int | str]
    dtype: str
    device: str
    requires_grad: bool
    value: str


class Step(TypedDict):
    """One key on an operator's route."""

    key: str
    action: str
    why: NotRequired[str]
    reason: NotRequired[str]
    kernel: NotRequired[str]
    site: NotRequired[str | Where | None]


class Axis(TypedDict):
    """A vmap level or a first-class dim."""

    id: str
    label: str


class BatchedValue(TypedDict):
    name: str
    shape: list[int]
    physical: list[int]
    axes: list[Axis | None]


class Miss(TypedDict):
    """One difference from the nearest entry of a compiled function."""

    source: str
    old: str
    new: str
    fix: str | None
    warm_up: NotRequired[bool]
    run_time: NotRequired[bool]  # Whether kernels take it as an argument, as they do sizes and floats.


class Reason(TypedDict):
    """Why a compiled call reran its Python, or flushed."""

    reason: str
    fix: str | None
    source: NotRequired[str | None]
    location: NotRequired[Where | None]


class FusedKernel(TypedDict):
    name: str
    operators: list[str]
    source: str


class NanInput(TypedDict):
    name: str
    value: str


class NanStep(TypedDict):
    name: str
    location: NotRequired[Where | None]


class Common(TypedDict, total=False):
    """What any event may have."""

    error: str
    library: str
    lane: str
    thread: bool  # Its lane is another thread of the program.
    clipped: bool  # It began before the oldest event that the ring held.
    layer: str
    layer_call: int


class Op(Common, total=False):
    inputs: list[Value]
    outputs: list[Value]
    route: list[Step]
    inferred: bool
    engine: str


class Kernel(Common, total=False):
    engine: str
    source: str
    bytes: int
    flops: int | None
    category: str
    correlation: int
    device: int
    operators: list[str]
    stream: int


class Compile(Common, total=False):
    cache: str


class Module(Common, total=False):
    path: str
    recomputed: bool


class Backward(Common, total=False):
    forward: Link


class Transform(Common, total=False):
    function: str
    level: int
    size: int


class Batch(Common, total=False):
    rule: str
    inputs: list[BatchedValue]
    outputs: list[BatchedValue]
    loops: int
    copied_bytes: int
    contracted: list[str]


class Call(Common, total=False):
    outcome: Literal["replay", "rerun", "compile"]
    misses: list[Miss]
    rerun_reasons: list[Reason]
    flushes: list[Reason]
    kernels: list[FusedKernel]
    notice: str


class Python(Common, total=False):
    waits: bool
    woken_by: str  # The lane of the thread that it waited for.
    category: str
    correlation: int


class Alloc(Common, total=False):
    bytes: int
    total: int
    device: str


class Device(Common, total=False):
    stream: int
    event: int
    bytes: int
    to: str
    waits: bool
    hidden: bool
    why: str
    category: str
    correlation: int


class Collective(Common, total=False):
    bytes: int
    sequence: str


class Nan(Common, total=False):
    value: str
    index: list[int]
    inputs: list[NanInput]
    phase: Literal["forward", "backward"]
    path: list[NanStep]
    explanation: str
    passes: int
    step: int  # Of training, from 1: a backward pass, with the forward before it and the update after it.
    given: bool
    layer_class: str
    holder: str  # The parameter or buffer that held it, or took it.
    holder_index: list[int]


class Mark(Common, total=False):
    trigger: str
    cause: Link
    buckets: list[list[str]]


class Foreign(Common, total=False):
    """A named block, or a span of another tool's file, whose arguments come with it."""

    category: str
    block: bool


class Change(Common, total=False):
    of: str
    before_ns: float
    after_ns: float
    before_calls: float
    after_calls: float
    before_bytes: float
    after_bytes: float


class Difference(TypedDict):
    """One call of a layer in two runs. Each figure is a distance over the norm."""

    type: str
    step: int
    call: int
    inputs: float | None
    weights: float | None
    outputs: float | None
    allowed: float  # What rounding could make of the inputs' difference.
    gradient: float | None
    weight_gradients: float | None
    culprit: bool


D = TypeVar("D")


class Kind(str, Generic[D]):
    """To a type checker, a kind's name that knows its schema. The constants are plain strings, which compare faster."""


OP = cast(Kind[Op], "op")
KERNEL = cast(Kind[Kernel], "kernel")
COMPILE = cast(Kind[Compile], "compile")
MODULE = cast(Kind[Module], "module")
BACKWARD = cast(Kind[Backward], "backward")
TRANSFORM = cast(Kind[Transform], "transform")
BATCH = cast(Kind[Batch], "batch")
CALL = cast(Kind[Call], "call")
PYTHON = cast(Kind[Python], "python")
LINE = cast(Kind[Common], "line")
ALLOC = cast(Kind[Alloc], "alloc")
DEVICE = cast(Kind[Device], "device")
COLLECTIVE = cast(Kind[Collective], "collective")
NAN = cast(Kind[Nan], "nan")
MARK = cast(Kind[Mark], "mark")
SPAN = cast(Kind[Foreign], "span")
COUNTER = cast(Kind[Common], "counter")
CHANGE = cast(Kind[Change], "change")
DIFFERENCE = cast(Kind[Difference], "difference")
# These sum up a model's run. Their schemas are in `_traces/model/facts.py`, which loads only when they are used.
SUMMARIES = ("model", "layer", "memory", "values", "sketches")

INSTANTS = frozenset[str]({*SUMMARIES, DIFFERENCE, ALLOC, MARK, COUNTER, NAN, CHANGE})
