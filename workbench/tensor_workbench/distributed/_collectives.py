"""Collectives. Each is an operator, so it shows in traces and a compiled function stops for it."""

from __future__ import annotations

import enum
import functools
import pickle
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
from ._groups import DebugLevel, ProcessGroup, get_debug_level, get_rank, resolve

F = TypeVar("F", bound=Callable[..., Any])
Group = ProcessGroup | None


class ReduceOp(enum.Enum):
    """How values from the ranks are combined."""

    SUM, AVG, PRODUCT, MIN, MAX, BAND, BOR, BXOR = range(8)


def _operator(kernel: F) -> F:
    op = Operator(f"distributed.{kernel.__name__}", kernel)
    op.register(K.EXPLICIT, kernel)
    op.register(K.AUTOGRAD, None, reason="collectives record no history")
    return cast(F, op.call)


class Work:
    """A collective under way. Its tensors must be left alone until `wait()` returns."""

    def __init__(self, call: str, group: ProcessGroup, request: Any, finish: Callable[[], Any], data: Any) -> None:
        self._call, self._timeout, self._request, self._finish = call, group._timeout, request, finish
        self._span = None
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
        if done := self._request.Test():
            self._arrived()
        return done

    def wait(self) -> bool:
        """Block until the result is in place."""
        return wait(self)


@_operator
def wait(work: Work) -> bool:
    _mpi.wait(work._request, work._timeout, f"{work._call} on rank {get_rank()}")
    work._arrived()
    finish, work._finish = work._finish, lambda: None
    finish()
    return True


class _Host:
    """A tensor as one contiguous array on the host: its own memory if that will do, else a copy."""

    def __init__(self, x: Tensor, arithmetic: bool = False) -> None:
        self.tensor = x.detach()
        self.staged = self.tensor.to("cpu", dtypes.for_computing(x.dtype) if arithmetic else x.dtype).contiguous()
        self.array = P.read(self.staged).reshape(-1)
        self.bytes = self.array.view(np.uint8)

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
    if name not in ("send", "recv"):
        if get_debug_level() is not DebugLevel.OFF:
            members._require_agreement(call)
        members._calls += 1
        data["sequence"] = f"{members._ranks}#{members._calls}"
    work = Work(call, members, start(members._communicator), finish, data)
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


def all_gather_object(object_list: list[Any], obj: Any, group: Group = None) -> None:
    """Fill `object_list` with every rank's object. They travel as pickles, so the ranks must trust each other."""
    data, count = np.frombuffer(pickle.dumps(obj), np.uint8), resolve(group).size()
    sizes = ops.zeros(count, dtype=dtypes.int64, device="cpu")
    all_gather_into_tensor(sizes, ops.tensor(len(data), device="cpu"), group)
    padded = ops.from_numpy(np.resize(data, int(sizes.max())))
    everyone = padded.new_empty(count, len(padded))
    all_gather_into_tensor(everyone, padded, group)
    object_list[:] = [
        pickle.loads(row[:size].numpy().tobytes()) for row, size in zip(everyone, sizes.tolist(), strict=True)
    ]
