"""Collectives. Each is an operator, so it shows in traces and can be a step of a compiled plan."""

from __future__ import annotations

import enum
import functools
from collections.abc import Callable
from time import perf_counter_ns
from typing import Any, TypeVar, cast

import numpy as np

from .. import _ops as ops
from .. import _primitives as P
from .._base import dtypes, events, kinds
from .._base.errors import ArgumentError, ShapeError
from .._core.tensor import Tensor, Tensors, count_write
from .._dispatch import keys as K
from .._dispatch.operator import Operator
from . import _mpi
from ._errors import DistError
from ._groups import Agreement, ProcessGroup, get_rank, resolve

F = TypeVar("F", bound=Callable[..., Any])
Group = ProcessGroup | None


class ReduceOp(enum.Enum):
    """How values from the ranks are combined."""

    SUM, AVG, PRODUCT, MIN, MAX, BAND, BOR, BXOR = range(8)


def _operator(kernel: F) -> F:
    op = Operator(f"distributed.{kernel.__name__}", kernel)
    op.mutates = op.schema.names[:1] if kernel.__name__.startswith(("all_", "broadcast", "reduce_")) else ()
    op.register(K.EXPLICIT, kernel)
    op.register(K.AUTOGRAD, None, reason="collectives record no history")
    return cast(F, op.call)


class Work:
    """A collective under way. Its tensors must be left alone until `wait()` returns."""

    def __init__(self, call: str, group: ProcessGroup, request: Any, finish: Callable[[], Any], data: Any) -> None:
        self._call, self._timeout, self._request, self._finish = call, group._timeout, request, finish
        self._span = None
        self._agreement: Agreement | None = None  # If it has yet to be checked.
        if recorder := events.current():
            # It outlasts the call that began it, so it is drawn in a lane of its own.
            span = self._span = recorder.begin(kinds.COLLECTIVE, call.partition("(")[0], {**data, "lane": "network"})
            recorder.end(span)
            span.parent = None

    def _arrived(self) -> None:
        if self._span is not None:
            self._span.end_ns, self._span = perf_counter_ns(), None

    def is_completed(self) -> bool:
        """Whether `wait()` would return at once. Asking also lets MPI make progress."""
        if self._agreement is not None and not _mpi.call(self._agreement.request.Test):
            return False
        self._check()
        if done := _mpi.call(self._request.Test):
            self._arrived()
            self._complete()
        return done

    def _check(self) -> None:
        try:
            if self._agreement is not None:
                self._agreement.require()
        except DistError as error:  # The collective has begun, and cannot be called back.
            raise _mpi.fatal(error) from None
        self._agreement = None

    def _complete(self) -> None:
        finish, self._finish = self._finish, lambda: None
        finish()

    def wait(self) -> bool:
        """Block until the result is in place."""
        return wait(self)


@_operator
def wait(work: Work) -> bool:
    work._check()
    _mpi.wait(work._request, work._timeout, f"{work._call} on rank {get_rank()}")
    work._arrived()
    work._complete()
    return True


class _Host:
    """A tensor as one contiguous array on the host: its own memory if that will do, else a copy."""

    def __init__(self, x: Tensor, arithmetic: bool = False) -> None:
        self.tensor = x.detach()
        self.staged = self.tensor.to("cpu", dtypes.for_computing(x.dtype) if arithmetic else x.dtype).contiguous()
        self.array = P.read(self.staged).reshape(-1)
        self.bytes = self.array.view(np.uint8)

    def rank_by_order(self, op: ReduceOp) -> None:
        """For MIN and MAX, see floats as integers in their order, where NaN wins. MPI drops it on some ranks."""
        if op in (ReduceOp.MIN, ReduceOp.MAX) and self.array.dtype.kind == "f":
            self.array[np.isnan(self.array)] = np.copysign(np.nan, 1 if op is ReduceOp.MAX else -1)
            self.array = self.array.view(f"i{self.array.itemsize}")
            self.reverse_negatives()

    def reverse_negatives(self) -> None:
        self.array ^= (self.array >> 8 * self.array.itemsize - 1) & np.iinfo(self.array.dtype).max

    def received(self) -> None:
        if self.staged is self.tensor:
            count_write(self.tensor)
        else:
            self.tensor.copy_(self.staged)


def _begin(
    name: str, group: Group, detail: str, size: int, start: Callable[[Any], Any], finish: Any, async_op: bool
) -> Work | None:
    members, call = resolve(group), f"{name}({detail})"
    if members.rank() < 0:
        return None
    data: dict[str, Any] = {"bytes": size}
    agreement = None
    if name not in ("send", "recv"):
        agreement = Agreement(members, call)
        members._calls += 1
        data["sequence"] = f"{members._ranks}#{members._calls}"
    # Waiting for the agreement first would make every call wait for the slowest rank before it could begin.
    work = Work(call, members, _mpi.call(start, members._communicator), finish, data)
    work._agreement = agreement
    if async_op:
        return work
    work.wait()
    return None


def _described(x: Tensor) -> str:
    return f"{x.dtype._name}{list(x.shape)}"


def _reduction(op: ReduceOp, x: Tensor) -> Any:
    if not isinstance(op, ReduceOp) or (op is ReduceOp.AVG and x.dtype._category < dtypes.FLOATING):
        raise ArgumentError(f"{op!r} cannot reduce {x.dtype}; pass a ReduceOp, and floating-point values for AVG")
    if x.dtype is dtypes.bool:
        name = "LAND" if op.name in ("PRODUCT", "MIN", "BAND") else "LXOR" if op.name == "BXOR" else "LOR"
    else:
        name = {"AVG": "SUM", "PRODUCT": "PROD"}.get(op.name, op.name)
    return getattr(_mpi.module(), name)


def _reduced(host: _Host, op: ReduceOp, group: Group) -> None:
    if op is ReduceOp.AVG:
        host.array /= resolve(group).size()
    elif host.staged.is_floating_point() and host.array.dtype.kind == "i":
        host.reverse_negatives()
    host.received()


def _require_pieces(whole: Tensor, piece: Tensor, group: Group) -> None:
    count = resolve(group).size()
    if whole.numel() != count * piece.numel() or whole.dtype is not piece.dtype:
        raise ShapeError(f"{_described(whole)} is not {count} pieces of {_described(piece)}, one for each rank")


@_operator
def all_reduce(tensor: Tensor, op: ReduceOp = ReduceOp.SUM, group: Group = None, async_op: bool = False) -> Any:
    """Replace the tensor, on every rank, with the reduction of all of them."""
    how, host = _reduction(op, tensor), _Host(tensor, arithmetic=True)

    def start(communicator: Any) -> Any:
        host.rank_by_order(op)
        return communicator.Iallreduce(_mpi.module().IN_PLACE, host.array, how)

    finish = functools.partial(_reduced, host, op, group)
    return _begin("all_reduce", group, f"{_described(tensor)}, {op.name}", tensor.nbytes, start, finish, async_op)


@_operator
def broadcast(tensor: Tensor, src: int, group: Group = None, async_op: bool = False) -> Any:
    """Replace the tensor, on every rank, with that of rank `src`."""
    host, root = _Host(tensor), resolve(group)._local(src)
    detail = f"{_described(tensor)}, src={src}"
    return _begin(
        "broadcast", group, detail, tensor.nbytes, lambda c: c.Ibcast(host.bytes, root), host.received, async_op
    )


def _gather_into(whole: Tensor, tensor: Tensor, group: Group, async_op: bool, then: Callable[[], Any]) -> Any:
    _require_pieces(whole, tensor, group)
    mine, everyone = _Host(tensor.clone()), _Host(whole)

    def start(communicator: Any) -> Any:
        return communicator.Iallgather(mine.bytes, everyone.bytes)

    def finish(sent: _Host = mine) -> None:  # Holding `mine` keeps its memory alive while MPI reads it.
        everyone.received()
        then()

    return _begin("all_gather", group, _described(tensor), whole.nbytes, start, finish, async_op)


@_operator
def all_gather_into_tensor(
    output_tensor: Tensor, input_tensor: Tensor, group: Group = None, async_op: bool = False
) -> Any:
    """Fill `output_tensor` with every rank's `input_tensor`, in the order of the ranks."""
    return _gather_into(output_tensor, input_tensor, group, async_op, lambda: None)


@_operator
def all_gather(tensor_list: Tensors, tensor: Tensor, group: Group = None, async_op: bool = False) -> Any:
    """Fill `tensor_list` with every rank's `tensor`."""
    if any(x.shape != tensor.shape for x in tensor_list):
        raise ShapeError(f"each tensor in the list must have the shape {list(tensor.shape)}")
    whole = tensor.new_empty(len(tensor_list), *tensor.shape)
    return _gather_into(
        whole, tensor, group, async_op, lambda: [x.detach().copy_(y) for x, y in zip(tensor_list, whole, strict=True)]
    )


@_operator
def reduce_scatter_tensor(
    output: Tensor, input: Tensor, op: ReduceOp = ReduceOp.SUM, group: Group = None, async_op: bool = False
) -> Any:
    """Reduce `input` over the ranks, and give each rank its piece of the result."""
    _require_pieces(input, output, group)
    how, whole, mine = _reduction(op, input), _Host(input.clone(), True), _Host(output, True)

    def start(communicator: Any) -> Any:
        whole.rank_by_order(op)
        mine.rank_by_order(op)
        return communicator.Ireduce_scatter_block(whole.array, mine.array, how)

    def finish(sent: _Host = whole) -> None:
        _reduced(mine, op, group)

    return _begin("reduce_scatter", group, f"{_described(input)}, {op.name}", input.nbytes, start, finish, async_op)


def reduce_scatter(
    output: Tensor, input_list: Tensors, op: ReduceOp = ReduceOp.SUM, group: Group = None, async_op: bool = False
) -> Any:
    """Give rank `i` the reduction of every rank's `input_list[i]`."""
    return reduce_scatter_tensor(output, ops.stack([x.detach() for x in input_list]), op, group, async_op)


@_operator
def barrier(group: Group = None, async_op: bool = False) -> Any:
    """Wait until every rank has arrived."""
    return _begin("barrier", group, "", 0, lambda communicator: communicator.Ibarrier(), lambda: None, async_op)


@_operator
def isend(tensor: Tensor, dst: int, group: Group = None, tag: int = 0) -> Any:
    """Start sending the tensor to rank `dst`."""
    host, peer, detail = _Host(tensor), resolve(group)._local(dst), f"{_described(tensor)}, dst={dst}"
    return _begin("send", group, detail, tensor.nbytes, lambda c: c.Isend(host.bytes, peer, tag), lambda: host, True)


@_operator
def irecv(tensor: Tensor, src: int | None = None, group: Group = None, tag: int = 0) -> Any:
    """Start filling the tensor from rank `src`, or from any."""
    host, detail = _Host(tensor), f"{_described(tensor)}, src={src}"
    peer = _mpi.module().ANY_SOURCE if src is None else resolve(group)._local(src)

    def start(communicator: Any) -> _Receipt:
        return _Receipt(communicator.Irecv(host.bytes, peer, tag), tensor.nbytes)

    return _begin("recv", group, detail, tensor.nbytes, start, host.received, True)


class _Receipt:
    """A receive request that remembers who sent, and refuses a message that is too short."""

    def __init__(self, request: Any, size: int) -> None:
        self.request, self.size, self.sender = request, size, -1

    def Test(self) -> bool:
        status = _mpi.module().Status()
        if self.sender < 0 and self.request.Test(status):
            self.sender = status.source
            if status.count != self.size:
                raise ShapeError(
                    f"recv expected {self.size} bytes but was sent {status.count}; match the sender's shape"
                )
        return self.sender >= 0


def send(tensor: Tensor, dst: int, group: Group = None, tag: int = 0) -> None:
    """Send the tensor to rank `dst`."""
    if work := isend(tensor, dst, group, tag):
        work.wait()


def recv(tensor: Tensor, src: int | None = None, group: Group = None, tag: int = 0) -> int:
    """Fill the tensor from rank `src`, or from any. Returns the sender's rank."""
    work = irecv(tensor, src, group, tag)
    return resolve(group)._ranks[work._request.sender] if work and work.wait() else -1
