"""Group a tape's nodes into kernels, in one pass.

A cheap or once-used pointwise node is inlined into its readers, through any view. Every other node joins a kernel
that makes or reads one of its operands, if their iteration spaces agree, or else starts a kernel of its own.
"""

from __future__ import annotations

import functools
import itertools
import math
from typing import Any, NamedTuple

from tensor_workbench_kernels import cpu
from tensor_workbench_kernels import expr as E
from tensor_workbench_kernels.layout import Layout, is_dense, spread
from tensor_workbench_kernels.sizes import rough

from ..._core.layout import Ints, is_apart
from ..._dispatch.keys import CPU
from .. import tape as T
from ..tape import Node, Tape, refs
from .orders import reordered

_MOST_INLINED, _MOST_OPERATIONS, _MOST_READS = 24, 160, 24
_RECENT = 64  # A kernel may be put off by this many nodes. More would keep its operands alive for too long.
_LONG_ROW = 1 << 16

Place = tuple[int, Ints, int]  # A value, with strides over a kernel's space and an offset.


class Term(NamedTuple):
    """A node applied to other terms, to reads (by number) and to run-time numbers (by the complement of theirs)."""

    node: Node
    args: tuple[Any, ...]


class Member(NamedTuple):
    term: Term
    reads: list[Place]
    writes: list[Place]


class Group:
    """One kernel: a loop nest, a product or a convolution with its epilogue, or another structured primitive."""

    def __init__(self, index: int, shape: Ints, device: int, head: Node | None = None) -> None:
        self.index, self.shape, self.device, self.head = index, shape, device, head
        self.axes: Ints | None = None  # The row, once a member reduces.
        self.members: list[Member] = []
        self.made: dict[int, tuple[Ints, int]] = {}
        self.read: dict[int, Ints] = {}
        self.onto: int | None = None  # The value whose memory this kernel takes over, to write a region of it.
        self.sealed = False
        self.movable = True  # Nothing reads its results yet, so it may run later.
        self.order = self.operations = 0

    def operands(self) -> list[int]:
        reads = [value for member in self.members for value, _, _ in member.reads if value not in self.made]
        return reads + [ref.value for ref in refs(self.head)] if self.head else reads


class _Draft:
    """A node with its inlined operands, before it has a kernel."""

    def __init__(self, space: Ints, device: int, inlining: bool) -> None:
        self.space, self.device, self.inlining = space, device, inlining
        self.reads: list[Place] = []
        self.seen: dict[Place, Any] = {}
        self.operations = 0
        self.positional = False


class _Traits(NamedTuple):
    operations: int
    costly: bool
    positional: bool
    indexed: bool


@functools.lru_cache(maxsize=4096)
def _traits(program: E.Program) -> _Traits:
    ops = [node.op for node in program.nodes if node.op not in ("operand", "constant")]
    return _Traits(
        len(ops) or 1, any(op in E.COSTLY for op in ops), "position" in ops, "argmax" in ops or "argmin" in ops
    )


def _written_strides(node: Node, layout: Layout) -> Ints:
    strides = list(spread(layout.shape, layout.strides, layout.shape))
    if len(strides) < len(node.shape):
        for axis in node.axes:
            strides.insert(len(node.shape) + axis, 0)
    return tuple(strides)


def takes_epilogue(node: Node, layouts: list[Layout]) -> bool:
    return node.device == CPU and cpu.takes_epilogue(node.name, *node.results, *T.signature(node, layouts))


def _stands_alone(node: Node) -> bool:
    """Complex or empty work has no generated kernel, and would take its neighbours to NumPy with it."""
    return 0 in node.shape or not cpu.supports(node.detail)


class Fusion:
    """`groups` are the kernels in the order in which they run; `layouts` has each value's layout."""

    def __init__(self, tape: Tape) -> None:
        self.nodes = nodes = reordered(tape).nodes
        self.layouts = [layout for node in nodes for layout in node.results]
        self.maker = [index for index, node in enumerate(nodes) for _ in node.results]
        self.first = [0, *itertools.accumulate(len(node.results) for node in nodes)]
        counts = (sum(x is None for x in node.operands) * (node.kind == T.FORMULA) for node in nodes)
        self.first_number = [0, *itertools.accumulate(counts)]
        self.overwritten = {value for pair in tape.stores for value in pair}
        self.groups: list[Group] = []
        self.home: dict[int, Group] = {}
        self.last_reader: dict[int, Group] = {}
        self.last_check: Group | None = None
        self.clock = itertools.count(1)
        self.now = 0
        self.inlined: dict[int, tuple[int, int, bool]] = {}  # Operations, arrays read, and whether it is costly.

        kept = {ref.value for ref in tape.outputs} | {value for _, value in tape.stores}
        live, readers = [], [0] * len(self.layouts)
        for index in reversed(range(len(nodes))):
            node = nodes[index]
            values = range(self.first[index], self.first[index + 1])
            checks = node.can_fail or (node.kind == T.CALL and not node.in_place)
            if node.kind != T.INPUT and (checks or any(readers[v] or v in kept for v in values)):
                live.append(index)
                for value in {ref.value for ref in refs(node)}:
                    readers[value] += 1
                    if node.kind in (T.STRUCTURED, T.CALL):
                        kept.add(value)
        outputs = {ref.value for ref in tape.outputs} | self.overwritten
        for index in reversed(live):
            self.now, value = index, self.first[index]
            if value in outputs or not self.defer(nodes[index], value, readers[value], value in kept):
                self.place(index)
        self.groups.sort(key=lambda group: group.order)

    def defer(self, node: Node, value: int, readers: int, kept: bool) -> bool:
        """Decide whether the node's readers compute it for themselves."""
        if node.kind != T.FORMULA or len(node.results) > 1 or node.detail.reduces or _stands_alone(node):
            return False
        operations, costly, _, _ = _traits(node.detail)
        arrays = 0
        for operand in {ref.value for ref in refs(node)}:
            more = self.inlined.get(operand, (0, 1, False))
            operations, arrays, costly = operations + more[0], arrays + more[1], costly or more[2]
        cheap = operations <= 2 and not costly and arrays <= (0 if kept else 1)
        once = readers == 1 and not kept and operations <= _MOST_INLINED and arrays <= 6
        if cheap or (once and not self.accumulates_product(node)):
            self.inlined[value] = (operations, arrays, costly)
        return value in self.inlined

    def accumulates_product(self, node: Node) -> bool:
        """A sum of many products, as in a recurrence's gradient, is best made by their epilogues, in one buffer."""
        if node.name != "add" or not self.groups or self.groups[-1].sealed or not self.groups[-1].head:
            return False
        whole = [ref.value in self.groups[-1].made for ref in refs(node) if ref.shape == node.shape]
        return sorted(whole) == [False, True]

    def term(self, draft: _Draft, index: int, node: Node, columns: list[Any]) -> Term:
        numbers = itertools.count(self.first_number[index])
        traits = _traits(node.detail)
        draft.operations += traits.operations
        draft.positional |= traits.positional
        args = [
            self.operand(draft, (ref.value, column[0], column[1] + ref.offset)) if ref else ~next(numbers)
            for ref, column in zip(node.operands, columns, strict=True)
        ]
        return Term(node, tuple(args))

    def operand(self, draft: _Draft, place: Place) -> Any:
        if place not in draft.seen:
            term = self.inline(draft, *place) if draft.inlining and place[0] in self.inlined else None
            draft.seen[place] = len(draft.reads) if term is None else term
            if term is None:
                draft.reads.append(place)
        return draft.seen[place]

    def inline(self, draft: _Draft, value: int, strides: Ints, offset: int) -> Term | None:
        operations, arrays, costly = self.inlined[value]
        index = self.maker[value]
        node = self.nodes[index]
        repeated = 1 < math.prod(node.shape) < math.prod(draft.space)
        if node.device != draft.device or (arrays and value in self.home) or (repeated and (costly or operations > 3)):
            return None
        link = (node.shape, _written_strides(node, node.results[0]), draft.space, strides, offset)
        if _traits(node.detail).positional and T.compose(T.row_major(node.shape), *link) != (
            T.row_major(draft.space),
            0,
        ):
            return None
        columns = [T.compose(spread(x.shape, x.strides, node.shape), *link) if x else () for x in node.operands]
        return None if None in columns else self.term(draft, index, node, columns)

    def draft(self, index: int, node: Node, inlining: bool = True) -> tuple[_Draft, Term]:
        draft = _Draft(node.shape, node.device, inlining)
        columns = [x and (spread(x.shape, x.strides, node.shape), 0) for x in node.operands]
        term = self.term(draft, index, node, columns)
        for value, _, _ in draft.reads:
            self.need(value)
        return draft, term

    def need(self, value: int) -> None:
        if value not in self.home and self.nodes[self.maker[value]].kind != T.INPUT:
            self.place(self.maker[value])

    def start(self, index: int, shape: Ints, head: Node | None = None) -> Group:
        group = Group(index, shape, self.nodes[index].device, head)
        group.order = next(self.clock)
        self.groups.append(group)
        return group

    def note_read(self, group: Group, value: int) -> None:
        if (source := self.home.get(value)) is not None and source is not group:
            source.movable = False
        if value not in self.last_reader or self.last_reader[value].order <= group.order:
            self.last_reader[value] = group

    def add(self, group: Group, member: Member, operations: int) -> Group:
        group.members.append(member)
        group.operations += operations
        for value, strides, offset in member.reads:
            self.note_read(group, value)
            if not offset:
                group.read[value] = strides
        for value, strides, offset in member.writes:
            group.made[value], self.home[value] = (strides, offset), group
        return group

    def place(self, index: int) -> None:
        node, first = self.nodes[index], self.first[index]
        if node.kind == T.PATCH:
            return self.place_patch(index, node, first)
        if node.kind != T.FORMULA:
            return self.place_head(index, node, first)
        alone = _stands_alone(node)
        for ref in refs(node) if alone else ():
            self.need(ref.value)
        draft, term = self.draft(index, node, inlining=not alone)
        writes = [(first + i, _written_strides(node, layout), 0) for i, layout in enumerate(node.results)]
        member = Member(term, draft.reads, writes)
        axes = tuple(axis for axis in node.axes if node.shape[axis] > 1) if node.detail.reduces else None
        if alone or not self.join(draft, member, axes):
            group = self.add(self.start(index, node.shape), member, draft.operations)
            group.axes, group.sealed = node.axes if alone else axes, alone
        return None

    def place_head(self, index: int, node: Node, value: int) -> None:
        layout, in_place = node.results[0], node.in_place
        for ref in refs(node)[in_place:]:
            self.need(ref.value)
        if (base := self.place_copy(index, node) if in_place else None) is not None:
            node = node._replace(operands=(T.whole(base, layout), *node.operands[1:]))
        group = self.home[value] = self.start(index, layout.shape, node)
        group.made[value] = (spread(layout.shape, layout.strides, layout.shape), 0)
        group.sealed, group.onto = not takes_epilogue(node, self.layouts), base
        for ref in refs(node):
            self.note_read(group, ref.value)
        self.last_check = group if node.can_fail else self.last_check

    def place_copy(self, index: int, node: Node) -> int:
        """A copy of the first operand for the node to write to, which costs nothing if no one needs the original."""
        self.layouts.append(layout := node.results[0])
        draft, copy = self.draft(index, T.copy_node(node.operands[0], layout, node.device))
        everything = (len(self.layouts) - 1, spread(layout.shape, layout.strides, layout.shape), 0)
        self.add(self.start(index, layout.shape), Member(copy, draft.reads, [everything]), 0).sealed = True
        return everything[0]

    def place_patch(self, index: int, node: Node, value: int) -> None:
        """Copy the whole, then write the region."""
        old, source = node.operands
        layout = node.results[0]
        region = (spread(node.shape, node.detail[0], node.shape), node.detail[1])
        store = T.copy_node(source, Layout(node.shape, node.detail[0], layout.dtype), node.device, node.name)
        draft, term = self.draft(index, store)
        in_step = (
            (old.value, *region) if old == T.whole(old.value, layout) and is_apart(node.shape, region[0]) else None
        )
        if any(place[0] == old.value and place != in_step for place in draft.reads):
            self.need(source.value)
            draft, term = self.draft(index, store)
        base = self.place_copy(index, node)
        reads = [(base, *region) if place == in_step else place for place in draft.reads]
        group = self.add(self.start(index, node.shape), Member(term, reads, [(value, *region)]), 0)
        group.sealed, group.onto = True, base

    def join(self, draft: _Draft, member: Member, axes: Ints | None) -> bool:
        before = [self.home[value] for value, _, _ in member.reads if value in self.home]
        if stored := [value for value, _, _ in (*member.reads, *member.writes) if value in self.overwritten]:
            # An input can be overwritten in place only after its other readers, and once nothing can fail.
            before += [self.last_reader[value] for value in stored if value in self.last_reader]
            before += [self.last_check] if self.last_check else []
        latest = max((group.order for group in before), default=0)
        candidates = [(self.home[place[0]], place) for place in member.reads if place[0] in self.home]
        candidates.sort(key=lambda pair: -pair[0].order)
        for place in member.reads:
            sibling = self.last_reader.get(place[0])
            if sibling and not sibling.head and place[0] in sibling.read and 0 not in _moving(draft.space, place[1]):
                candidates.append((sibling, place))
        for group, place in candidates:
            if group.device != draft.device:
                continue
            if group.sealed or group.operations + draft.operations > _MOST_OPERATIONS or len(group.read) > _MOST_READS:
                continue
            late = group.order < latest
            if late and not (group.movable and self.now - group.index < _RECENT):
                continue
            if (fitted := _fit(group, draft, member, axes, place, self.layouts[place[0]].dtype.itemsize)) is not None:
                group.order = next(self.clock) if late else group.order
                self.add(group, fitted[0], draft.operations).axes = fitted[1]
                for value in group.operands() if late else ():
                    self.note_read(group, value)
                return True
        return False


def _moving(space: Ints, strides: Ints) -> list[int]:
    return [stride for size, stride in zip(space, strides, strict=True) if size > 1]


def _fit(
    group: Group, draft: _Draft, member: Member, axes: Ints | None, anchor: Place, itemsize: int
) -> tuple[Member, Ints | None] | None:
    """The member in the group's space, with the row that they then share. `anchor` is a value that both touch."""
    value, strides, offset = anchor
    theirs = group.made[value][0] if value in group.made else group.read[value]
    space, shape = draft.space, group.shape
    if offset:
        return None
    if (space, strides) == (shape, theirs):

        def carry(column: Ints) -> Any:
            return column
    else:
        sizes = tuple(n if stride else 1 for n, stride in zip(shape, theirs, strict=True))
        if math.prod(sizes) != math.prod(space) or not is_dense(sizes, theirs, itemsize):
            return None
        if sizes != shape and (value not in group.made or axes is not None):
            return None

        def carry(column: Ints) -> Any:
            return (T.compose(column, space, strides, shape, theirs, 0) or (None,))[0]

    reads, writes = ([(v, carry(column), start) for v, column, start in places] for places in member[1:])
    if any(column is None for _, column, _ in (*reads, *writes)):
        return None
    if any(v in group.made and group.made[v] != (column, start) for v, column, start in reads):
        return None
    if draft.positional and (group.head or carry(T.row_major(space)) != T.row_major(shape)):
        return None
    row = group.axes
    if group.head:
        packed = next(iter(group.made.values()))[0]
        if axes is not None or any(
            column != tuple(s * max(column) // (max(packed) or 1) for s in packed) for _, column, _ in writes
        ):
            return None
    elif axes is not None:
        along = carry(T.row_major(space, axes))
        across = carry(T.row_major(space, tuple(axis for axis in range(-len(space), 0) if axis not in axes)))
        if along is None or across is None or any(a and b for a, b in zip(along, across, strict=True)):
            return None
        row = tuple(axis for axis in range(-len(shape), 0) if along[axis])
        if group.axes not in (None, row) or (
            _traits(member.term.node.detail).indexed and along != T.row_major(shape, row)
        ):
            return None
    if group.axes and rough(math.prod(shape)) >= _LONG_ROW and math.prod(space) == math.prod(shape):
        # A second pass over few or scattered rows would keep the first from being shared among threads.
        scattered = any(size > 1 for size in shape[len(shape) + group.axes[-1] + 1 :])
        few = math.prod(shape) < 16 * math.prod(shape[axis] for axis in group.axes)
        if (scattered or few) and any(v in group.made and not column[group.axes[-1]] for v, column, _ in reads):
            return None
    return Member(member.term, reads, writes), row
