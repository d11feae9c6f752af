"""The data of the events that sum up a model's run. They have no duration, and their size is bounded."""

from __future__ import annotations

import math
from typing import Literal, NamedTuple, NotRequired, TypedDict, cast

from ..._base import kinds
from ..._base.kinds import Kind

# The name of the layer that stands for the code around all others.
OUTSIDE = ""
# The ends of an edge that are not vertices.
INPUT, OUTPUT = -1, -2
USES = ("parameters", "gradients", "optimizer state", "saved activations", "other")
PARAMETER, GRADIENT, STATE, SAVED, OTHER = range(5)
FORWARD, BACKWARD, OPTIMIZER = range(3)

Shape = list[int]
Where = kinds.Where | None


class Vertex(TypedDict):
    """The calls of a child layer, or operators in a layer's own code."""

    layer: str | None
    operators: list[str]
    calls: int
    location: Where


class Flow(TypedDict):
    """How data moved through a layer's first call. An edge has its source, its target and the shape that it carried."""

    vertices: list[Vertex]
    edges: list[tuple[int, int, Shape]]


class LayerFacts(TypedDict):
    """A "layer" event. Each figure is the layer's own, without its children's, and summed over the run."""

    type: str
    settings: str
    parent: str | None  # The innermost layer around all its calls, or if it never ran, its nearest owner.
    calls: int
    compiled: bool
    probed: NotRequired[bool]  # It ran inside compiled code, from which its values were read.
    outputs: list[Shape]
    parameters: int
    trainable: int
    parameter_bytes: int
    tied: list[str]  # The layers in which weights that it shares are counted.
    forward_ns: int
    backward_ns: int
    flops: int
    saved_bytes: int
    flow: Flow | None


class RunFacts(TypedDict):
    """The "model" event."""

    library: str
    devices: list[str]
    uncompiled: str  # A function of `wb.compile` that ran operator by operator, if any.
    probed: NotRequired[str]  # A compiled function that was made to return its layers' tensors too, if any.
    unfused: NotRequired[int]  # The stretches of such functions of ours that got no plan.
    steps: int
    passes: int  # Backward.
    updates: int  # Steps of an optimizer.
    optimizer_ns: int
    warm_up_ns: int  # Left out of the layers' times, with the next.
    paused_ns: int  # Compiling, importing and collecting garbage.


class Holder(TypedDict):
    """Tensors with one use, one layer and one origin."""

    use: int
    layer: str
    operator: str
    location: Where


class Stretch(TypedDict):
    """Every change of memory in one step, or in part of a long one. The lists after `opening` are columns."""

    step: int
    opening: list[tuple[int, int]]  # A holder and its bytes.
    ns: list[int]
    holder: list[int]
    change: list[int]
    running: list[str]
    phase: list[int]
    # For a saved activation, the innermost layer whose call made it and all that saved it.
    within: list[str | None]


class StepMemory(TypedDict):
    step: int
    peak: list[int]  # By use.
    left: int  # At its end.


class Growth(TypedDict):
    """What one variable holds from many steps."""

    variable: str | None
    steps: int
    bytes: int
    graph_bytes: int
    nodes: int
    holder: int | None  # Of most of the bytes.
    location: Where  # A line that adds to the variable.


class MemoryFacts(TypedDict):
    """The "memory" event."""

    holders: list[Holder]
    stretches: list[Stretch]
    steps: list[StepMemory]
    growth: list[Growth]


class Stats(NamedTuple):
    """A tensor's finite elements. The histogram is of a sample: a digit in base 36 for each bin, `start` to `stop`."""

    size: int
    mean: float
    rms: float
    low: float
    high: float
    zeros: int
    bad: int  # NaNs and infinities, but for the minus infinities of a mask.
    start: float
    stop: float
    bins: str

    @property
    def norm(self) -> float:
        return self.rms * math.sqrt(self.size)

    @property
    def largest(self) -> float:
        return max(self.high, -self.low)

    @property
    def deviation(self) -> float:
        return self.rms * math.sqrt(max(1 - (self.mean / self.rms) ** 2, 0)) if self.rms else 0.0


Series = list[Stats | None]  # One for each step that was kept.


class Units(TypedDict):
    """The units of one use of an activation function, over the latest examples."""

    function: str
    feeder: str | None
    location: Where
    units: int
    examples: int
    positions: int  # How many of the examples come from each image.
    # How many never fired, seldom did, and always did.
    dead: int
    rare: int
    always: int
    saturated: float  # The share of outputs.
    final: bool  # No layer with weights reads the result.


class Cut(TypedDict):
    how: Literal["detach", "no_grad", "discrete", "checkpoint", "disabled"]
    operator: str
    location: Where


class ParameterValues(TypedDict):
    name: str
    shape: Shape
    dtype: NotRequired[str]
    frozen: bool
    optimized: bool
    received: bool  # A gradient, in any step.
    stale: NotRequired[int]  # The updates whose gradient still held what an earlier one had used.
    emptied: NotRequired[int]  # Those whose gradient had been cleared since its backward pass.
    cut: Cut | None
    weight: Series
    gradient: Series
    update: list[float | None]  # The norm of a step's change, over the weight's.


class LayerValues(TypedDict):
    """A "values" event."""

    order: int | None  # In which the layers first returned.
    dtype: str
    output: Series
    gradient: Series
    parameters: list[ParameterValues]
    units: list[Units]


class Birth(TypedDict):
    """The first value that was not finite."""

    layer: str
    step: int
    value: str
    where: Literal["input", "output", "code", "weight", "gradient"]
    parameter: str
    location: Where


class Sketch(TypedDict):
    """Enough of a tensor to measure its distance from another: `direction` packs random projections of unit length."""

    shape: Shape
    dtype: str
    mean: float
    rms: float
    largest: float
    bad: int
    direction: str


class SketchedTensor(TypedDict):
    value: Sketch
    gradient: Sketch | None
    arrival: int | None  # The order in which gradients came.


class SketchedCall(TypedDict):
    """One call of a layer. Tensors are indices, and calls are listed as they began."""

    layer: str
    key: str  # Its path, after the number of its outermost module.
    step: int
    caller: int | None
    location: Where
    training: bool
    random: bool
    inputs: dict[str, int]
    outputs: dict[str, int]
    weights: dict[str, int]
    updates: int  # Steps of an optimizer before it.


class ValuesFacts(TypedDict):
    """The "sketches" event."""

    steps: list[int]
    scaled: bool  # Whether a GradScaler was at work. Gradients are given without its scale.
    strays: NotRequired[bool]  # Whether an optimizer has weights that are in no layer and get no gradient.
    birth: Birth | None
    tensors: list[SketchedTensor]
    calls: list[SketchedCall]
    calls_left_out: int


MODEL = cast(Kind[RunFacts], "model")
LAYER = cast(Kind[LayerFacts], "layer")
MEMORY = cast(Kind[MemoryFacts], "memory")
VALUES = cast(Kind[LayerValues], "values")
SKETCHES = cast(Kind[ValuesFacts], "sketches")
