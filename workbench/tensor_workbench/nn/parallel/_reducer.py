"""Averaging gradients over the ranks in buckets, each sent as soon as it and those before it are full."""

from __future__ import annotations

import functools
import weakref
from typing import Any

from ... import _ops as ops
from ... import distributed as dist
from ..._autograd.engine import after_backward
from ..._base import events, kinds
from ..._core.tensor import Tensor


class Bucket:
    def __init__(self, members: list[int], parameters: list[Tensor]) -> None:
        self.members = members
        sizes = [parameters[i].numel() for i in members]
        self.flat = parameters[members[0]].new_zeros(sum(sizes))
        self.slots = {
            i: part.view(parameters[i].shape) for i, part in zip(members, self.flat.split(sizes), strict=True)
        }


def _on_gradient(owner: weakref.ref[Reducer], number: int, parameter: Tensor) -> None:
    if (reducer := owner()) is not None:
        reducer.arrived(number)


class Reducer:
    def __init__(self, named: dict[str, Tensor], group: Any, capacity: float, allow_unused: bool) -> None:
        self.names, self.parameters = list(named), list(named.values())
        self.group, self.capacity, self.allow_unused = group, capacity, allow_unused
        self.armed = self.rebuilt = False
        self.first_order: list[int] | None = None
        self.ready: dict[int, None] = {}
        self.used: set[int] = set()
        self.sent: list[dist.Work] = []
        # Until a backward pass has shown the true order, guess that it reverses the order of definition.
        self.arrange(list(reversed(range(len(named)))))
        for number, parameter in enumerate(self.parameters):
            parameter.register_post_accumulate_grad_hook(functools.partial(_on_gradient, weakref.ref(self), number))

    def arrange(self, order: list[int]) -> None:
        groups: list[list[int]] = []
        filled, kind = 0, None
        for number in order:
            parameter = self.parameters[number]
            # A small first bucket gets the network started early.
            full = filled >= (min(self.capacity, 1 << 20) if len(groups) == 1 else self.capacity)
            if full or (parameter.dtype, parameter.device) != kind:
                groups.append([])
                filled, kind = 0, (parameter.dtype, parameter.device)
            groups[-1].append(number)
            filled += parameter.nbytes
        self.buckets = [Bucket(members, self.parameters) for members in groups]

    def layout(self) -> list[list[str]]:
        return [[self.names[number] for number in bucket.members] for bucket in self.buckets]

    def prepare(self) -> None:
        """Expect a backward pass. Before the second, all ranks take the order that the first rank saw in the first."""
        if self.first_order is not None and not self.rebuilt:
            order = ops.tensor(self.first_order, device="cpu")
            dist.broadcast(order, self.group._ranks[0], self.group)
            self.arrange(order.tolist())
            self.rebuilt = True
        if recorder := events.current():
            name = "buckets after the rebuild" if self.rebuilt else "buckets before the rebuild"
            recorder.instant(kinds.MARK, name, {"buckets": self.layout()})
        self.armed, self.ready, self.sent = True, {}, []

    def arrived(self, number: int) -> None:
        self.used.add(number)
        if not self.armed:
            return
        if not self.ready:
            after_backward(self.finish)
        if any(number in bucket.slots for bucket in self.buckets[: len(self.sent)]):
            raise dist.DistError(f"{self.names[number]} got a second gradient in one backward pass, after it was sent")
        self.ready[number] = None
        self.send_full_buckets()

    def send_full_buckets(self) -> None:
        for bucket in self.buckets[len(self.sent) :]:
            if not all(number in self.ready for number in bucket.members):
                break
            for number, slot in bucket.slots.items():
                grad = self.parameters[number].grad
                slot.copy_(0 if grad is None else grad.detach())
            self.sent.append(dist.all_reduce(bucket.flat, dist.ReduceOp.AVG, self.group, async_op=True))
        all(work.is_completed() for work in self.sent)  # MPI moves data only when it is asked.

    def finish(self) -> None:
        self.armed = False
        everything = range(len(self.parameters))
        missing = [number for number in everything if number not in self.ready]
        if missing and not self.allow_unused:
            raise dist.DistError(
                f"{', '.join(self.names[number] for number in missing[:5])} got no gradient on rank {dist.get_rank()}; "
                "pass find_unused_parameters=True to DistributedDataParallel"
            )
        self.ready.update(dict.fromkeys(missing))
        self.first_order = self.first_order or list(self.ready)
        self.send_full_buckets()
        used = [True] * len(everything)
        if self.allow_unused:
            flags = ops.tensor([number in self.used for number in everything], device="cpu")
            dist.all_reduce(flags, dist.ReduceOp.MAX, self.group)
            used = flags.tolist()
        self.used.clear()
        for bucket, work in zip(self.buckets, self.sent, strict=True):
            work.wait()
            for number, slot in bucket.slots.items():
                parameter = self.parameters[number]
                if used[number] and parameter.grad is None:
                    parameter.grad = slot.clone()
                elif used[number]:
                    parameter.grad.detach().copy_(slot)
