"""Collectives in which the ranks give or get different things."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from .. import _ops as ops
from .._base.errors import ArgumentError, ShapeError
from .._core.tensor import Tensor, Tensors
from ._collectives import Group, ReduceOp, _begin, _described, _Host, _operator, all_reduce
from ._errors import DistBackendError
from ._groups import get_rank, resolve
from ._objects import all_gather_object


def reduce(tensor: Tensor, dst: int, op: ReduceOp = ReduceOp.SUM, group: Group = None, async_op: bool = False) -> Any:
    """Replace the tensor, on rank `dst`, with the reduction of all of them."""
    resolve(group)._local(dst)
    return all_reduce(tensor if get_rank() == dst else tensor.detach().clone(), op, group, async_op)


def _require_list(tensors: Tensors | None, like: Tensor, group: Group) -> Tensors:
    count = resolve(group).size()
    if tensors is None or [(x.shape, x.dtype) for x in tensors] != [(like.shape, like.dtype)] * count:
        raise ShapeError(f"this rank must pass a list of {count} tensors of {_described(like)}, one for each rank")
    return tensors


@_operator
def gather(tensor: Tensor, gather_list: Any = None, dst: int = 0, group: Group = None, async_op: bool = False) -> Any:
    """Fill `gather_list`, on rank `dst`, with every rank's tensor."""
    targets = _require_list(gather_list, tensor, group) if get_rank() == dst else ()
    mine, everyone, root = (
        _Host(tensor),
        _Host(tensor.new_empty(len(targets), *tensor.shape)),
        resolve(group)._local(dst),
    )

    def finish(sent: _Host = mine) -> None:
        for target, piece in zip(targets, everyone.staged, strict=True):
            target.detach().copy_(piece)

    def start(communicator: Any) -> Any:
        return communicator.Igather(mine.bytes, everyone.bytes if targets else None, root)

    return _begin("gather", group, f"{_described(tensor)}, dst={dst}", tensor.nbytes, start, finish, async_op)


@_operator
def scatter(tensor: Tensor, scatter_list: Any = None, src: int = 0, group: Group = None, async_op: bool = False) -> Any:
    """Replace each rank's tensor with its own entry of rank `src`'s `scatter_list`."""
    everyone = _Host(ops.stack(_require_list(scatter_list, tensor, group))).bytes if get_rank() == src else None
    mine, root = _Host(tensor), resolve(group)._local(src)

    def finish(sent: Any = everyone) -> None:
        mine.received()

    def start(communicator: Any) -> Any:
        return communicator.Iscatter(everyone, mine.bytes, root)

    return _begin("scatter", group, f"{_described(tensor)}, src={src}", tensor.nbytes, start, finish, async_op)


def _exchange(
    output: Tensor, input: Tensor, taken: list[Any], given: list[Any], group: Group, async_op: bool, then: Any
) -> Any:
    """`taken` and `given` are the shapes of the pieces, one for each rank. Both ends of each pair must agree."""
    ranks, plans = resolve(group)._ranks, list[Any]()
    if output.dtype is not input.dtype or not len(taken) == len(given) == len(ranks):
        raise ArgumentError(f"the input and the output need one dtype, and a piece for each of {len(ranks)} ranks")
    all_gather_object(plans, (taken, given), group)
    for i, (_, sent) in enumerate(plans):
        for j, (expected, _) in enumerate(plans):
            if math.prod(sent[j]) != math.prod(expected[i]):
                raise DistBackendError(
                    f"rank {ranks[i]} sends shape {sent[j]}, but rank {ranks[j]} expects {expected[i]}"
                )
    mine, theirs = _Host(input.clone()), _Host(output)
    sends, takes = ([math.prod(shape) * input.itemsize for shape in shapes] for shapes in (given, taken))

    def finish(sent: _Host = mine) -> None:
        theirs.received()
        then()

    def start(communicator: Any) -> Any:
        return communicator.Ialltoallv([mine.bytes, sends], [theirs.bytes, takes])

    return _begin("all_to_all", group, input.dtype._name, input.nbytes, start, finish, async_op)


@_operator
def all_to_all_single(
    output: Tensor, input: Tensor, output_split_sizes: Sequence[int] | None = None,
    input_split_sizes: Sequence[int] | None = None, group: Group = None, async_op: bool = False,
) -> Any:  # fmt: skip
    """Send piece `i` of the input's rows to rank `i`, and fill the output with the pieces that arrive."""
    count = resolve(group).size()
    taken, given = (
        [list(piece.shape) for piece in x.split(list(sizes or [len(x) // count] * count))]
        for x, sizes in ((output, output_split_sizes), (input, input_split_sizes))
    )
    return _exchange(output, input, taken, given, group, async_op, lambda: None)


@_operator
def all_to_all(
    output_tensor_list: Tensors, input_tensor_list: Tensors, group: Group = None, async_op: bool = False
) -> Any:
    """Send entry `i` of the input list to rank `i`, and fill the output list with those that arrive."""
    lists = (output_tensor_list, input_tensor_list)
    output, input = (ops.cat([x.detach().reshape(-1) for x in tensors]) for tensors in lists)
    taken, given = ([list(x.shape) for x in tensors] for tensors in lists)

    def unpack() -> None:
        for target, piece in zip(output_tensor_list, output.split(list(map(math.prod, taken))), strict=True):
            target.detach().copy_(piece.view(target.shape))

    return _exchange(output, input, taken, given, group, async_op, unpack)
