"""A call's recording: lazy tensors, the segment that will compute them, and the flush that does."""

from __future__ import annotations

import math
import weakref
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from tensor_workbench_kernels.layout import Layout, spread
from tensor_workbench_kernels.sizes import is_unknown

from ..._base.location import Site, describe, user_site
from ..._core.layout import Ints, MetaArray
from ..._core.tensor import Tensor, make
from ..._dispatch import keys as K
from ..._dispatch import local
from .. import tape as T
from ..cache.signatures import Unplannable
from ..errors import GraphBreakError
from ..interrupts import Shield
from ..plan.interpreter import evaluate
from ..tape import Node, Ref, Tape
from .hazards import Memories

UNFUSED = "a tensor is on the meta device"
_DEEPEST_PEEK, _LARGEST_PEEK = 32, 1 << 15


class RunNow(Unplannable):
    """An operator cannot wait. The arguments are why, and what to do about it."""


class Buffer:
    """What a tensor and its views share: the value that their memory would hold now."""

    __slots__ = ("array", "device", "input", "is_retyped", "layout", "segment", "value")

    def __init__(self, segment: Segment, value: int, layout: Layout, device: int, array: Any = None) -> None:
        self.segment, self.value, self.layout, self.device, self.array = segment, value, layout, device, array
        self.input: int | None = None  # Its first value, if the memory was there before the segment.
        self.is_retyped = False  # Whether some view sees it as another dtype.


class Lazy(MetaArray):
    """The `_data` of a tensor that is not computed yet."""

    __slots__ = ("buffer",)

    def __init__(self, buffer: Buffer, shape: Ints, strides: Ints, offset: int = 0, dtype: Any = None) -> None:
        self.buffer, self.shape, self.strides, self.offset = buffer, shape, strides, offset
        self.dtype, self.ndim = buffer.layout.dtype if dtype is None else dtype, len(shape)

    def held_by(self, tensor: Tensor) -> None:
        self.buffer.segment.holders.append(weakref.ref(tensor))


def _viewed(memory: np.ndarray, layout: Layout, offset: int) -> np.ndarray:
    return np.ndarray(layout.shape, layout.dtype, memory, offset, layout.strides)


def _copied(memory: np.ndarray, layout: Layout, offset: int) -> np.ndarray:
    return _viewed(memory, layout, offset).copy()


def retyping(data: Lazy, shape: Ints, result: Layout, function: Callable[..., np.ndarray]) -> Node:
    """The step that gives what a view of another dtype sees of its buffer."""
    whole = data.buffer.layout
    memory = Ref(data.buffer.value, (whole.size,), (whole.dtype.itemsize,), 0)
    return Node(
        T.CALL, "reinterpret", (result,), (memory, Layout(shape, data.strides, data.dtype), data.offset), function
    )


class Segment:
    """The operators since the last flush. It has no recorder if its tensors are only stand-ins."""

    def __init__(self, recorder: Any) -> None:
        self.recorder = recorder
        self.nodes: list[Node] = []
        self.sites: list[Site | None] = []
        self.numbers: list[Any] = []
        self.values = 0
        self.inputs: dict[int, Buffer] = {}
        self.holders: list[weakref.ref[Tensor]] = []
        self.known: dict[Any, int] = {}
        self.recipes: dict[int, tuple[Node, Any, int]] = {}  # How to compute each value, should an index need it.
        self.peeked: dict[int, Any] = {}
        self.zeros: set[int] = set()
        self.patches_of_zeros: dict[int, Node] = {}
        self.memories = Memories()
        # Values that others may hold, such as a user's kernel, and so must not be written over.
        self.lent: list[Ref] = []
        self.urgent = False
        self.failure = ""

    def buffer(self, x: Tensor) -> Buffer:
        data = x._data
        if type(data) is Lazy:
            if data.buffer.segment is not self:
                raise RunNow("a tensor came from another compiled call")
            return data.buffer
        found = self.inputs.get(id(data))
        if found is None:
            if x._keys & K.META:
                raise RunNow(UNFUSED)
            if not self.memories.may_read(data):
                raise RunNow("memory was written through another tensor", "pass tensors that do not overlap")
            self.urgent |= bool(self.recorder and self.recorder.shared.overlaps(data))
            found = self.admit(Layout.of(data), x._keys & K.BACKENDS, data)
        return found

    def admit(self, layout: Layout, device: int, array: Any = None) -> Buffer:
        found = Buffer(self, self.values, layout, device, array)
        found.input, key = found.value, id(found if array is None else array)
        self.append(Node(T.INPUT, "", (layout,), device=device))
        self.inputs[key] = found  # With no call since the node was added; see `append`.
        if device == K.CPU:
            self.peeked[found.value] = array
        return found

    def ref(self, x: Tensor) -> Ref:
        data, buffer = x._data, self.buffer(x)
        if data.dtype == buffer.layout.dtype:
            return Ref(buffer.value, data.shape, data.strides, data.offset if type(data) is Lazy else 0)
        # A value has one dtype, so kernels read such a view from a copy.
        shape = tuple(n if stride else 1 for n, stride in zip(data.shape, data.strides, strict=True))
        layout = Layout.dense(shape, data.dtype)
        value = self.compute(retyping(data, shape, layout, _copied))
        return Ref(value, data.shape, spread(shape, layout.strides, data.shape), 0)

    def peek(self, value: int, depth: int = _DEEPEST_PEEK) -> bool:
        """Put a value in `peeked`, if integer arithmetic, or a little of any other, on the inputs gives it."""
        if value not in self.peeked and value in self.recipes and depth:
            node, numbers, first = self.recipes.pop(value)
            integral = node.results[0].dtype.kind in "biu" and "arg" not in node.name
            shapes = [ref.shape for ref in T.refs(node)] + [layout.shape for layout in node.results]
            cheap = integral or max(map(math.prod, shapes)) <= _LARGEST_PEEK
            if cheap and all(self.peek(ref.value, depth - 1) for ref in T.refs(node)):
                self.peeked.update(enumerate(unrecorded(evaluate, node, 0, self.peeked, numbers), first))
        return value in self.peeked

    def append(self, node: Node, numbers: Any = (), site: Site | None = None) -> int:
        first, end, site = (
            self.values,
            self.values + len(node.results),
            user_site() if self.recorder and self.recorder.check else site,
        )
        for value in range(first, end) if node.device == K.CPU else ():  # A peek must not wait.
            self.recipes[value] = (node, numbers, first)
        # Python raises KeyboardInterrupt only at calls and loops, so these four happen together.
        self.numbers += numbers
        self.nodes += (node,)
        self.sites += (site,)
        self.values = end
        return first

    def compute(self, node: Node, numbers: Any = (), site: Site | None = None) -> int:
        """The node's first value. The same operator on the same operands is recorded once."""
        key = (node, *[number if is_unknown(number) else number.tobytes() for number in numbers])
        first = self.known.get(key)
        if first is None:
            first = self.known[key] = self.append(node, numbers, site)
        return first

    def hold(self, data: Lazy, dtype: Any) -> Tensor:
        tensor = make(data, dtype, data.buffer.device | K.RECORD)
        self.holders.append(weakref.ref(tensor))
        return tensor

    def fresh(self, value: int, layout: Layout, dtype: Any, device: int) -> Tensor:
        return self.hold(Lazy(Buffer(self, value, layout, device), layout.shape, layout.strides), dtype)

    def finish(self, kept: Iterable[Tensor | None]) -> tuple[Tape, list[tuple[Tensor, int]]]:
        """The tape, and for each of these tensors that it computes, which of its outputs that is."""
        owners: dict[int, Buffer] = {}
        outputs: dict[Ref, int] = {}
        waiting = []
        for tensor in kept:
            if tensor is None or type(data := tensor._data) is not Lazy:
                continue
            buffer = data.buffer
            if owners.setdefault(buffer.value, buffer) is not buffer:  # Equal results must not share memory.
                whole = T.whole(buffer.value, buffer.layout)
                buffer.value = self.append(T.copy_node(whole, buffer.layout, buffer.device))
                owners[buffer.value] = buffer
            ref = Ref(buffer.value, data.shape, data.strides, data.offset)
            if data.dtype != buffer.layout.dtype:
                node = retyping(data, data.shape, Layout.of(data), _viewed)
                self.lent.append(node.operands[0])
                ref = T.whole(self.append(node), node.results[0])
            waiting.append((tensor, outputs.setdefault(ref, len(outputs))))
        for ref in self.lent:
            outputs.setdefault(ref, len(outputs))
        stores = [(b.input, b.value) for b in self.inputs.values() if b.input is not None and b.value != b.input]
        return Tape(tuple(self.nodes), tuple(outputs), tuple(stores)), waiting


class Recorder:
    """One call of a compiled function. `execute(tape, arrays, numbers, sites)` gives a segment's outputs."""

    def __init__(self, execute: Callable[..., Any], fullgraph: bool, check: bool) -> None:
        self.execute, self.fullgraph, self.check = execute, fullgraph, check
        self.shield = Shield()
        self.closed = False
        self.met_step = False  # Whether it ran an operator at once that a traced call could make a step.
        self.segment = Segment(self)
        self.shared = Memories()  # What NumPy can see, and so read or change at any moment.
        self.flushes: list[tuple[str, str, Site | None]] = []

    def flush(self) -> None:
        """Compute what is owed. An interrupt waits for that, since a new optimizer's state may be among it."""
        if self.segment.nodes:
            self.shield.run(self._flush)

    def _flush(self) -> None:
        segment, self.segment = self.segment, Segment(self)
        tape, waiting = segment.finish(holder() for holder in segment.holders)
        arrays = [buffer.array for buffer in segment.inputs.values()]
        segment.inputs.clear()  # The buffers point back at the segment, and a cycle would keep the arrays alive.
        segment.peeked.clear()
        try:
            outputs = unrecorded(self.execute, tape, arrays, segment.numbers, segment.sites)
        except BaseException as error:
            segment.failure = f"{type(error).__name__}: {error}"
            raise
        for tensor, number in waiting:
            tensor._data = outputs[number]
            tensor._keys &= ~K.RECORD

    def close(self) -> None:
        """Break the cycles that would keep the call's arrays alive."""
        self.closed = True
        del self.execute, self.segment.recorder

    def interrupt(self, reason: str, fix: str | None = "") -> None:
        """Flush before the call has ended. `fix` is None if the operator is about to raise an error of its own."""
        site = user_site()
        if self.fullgraph and fix is not None:
            raise GraphBreakError.at(reason, fix, describe(site))
        self.flushes.append((reason, fix or "", site))
        self.flush()


def unrecorded(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    state = local.get()
    if not state.included & K.RECORD:
        return function(*args, **kwargs)
    return local.run(state.but(included=state.included & ~K.RECORD), function, *args, **kwargs)
