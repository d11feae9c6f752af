"""Data parallelism: each rank runs the whole model on its share of the batch."""

from __future__ import annotations

import contextlib
import hashlib
from collections.abc import Iterable, Iterator
from typing import Any

from ... import _ops as ops
from ... import distributed as dist
from ..._autograd.modes import is_grad_enabled
from ..._base.errors import ArgumentError
from ..._core.tensor import Tensor
from ...distributed._groups import resolve
from .._module import Module
from ._reducer import Reducer


class DistributedDataParallel(Module):
    """Wrap a module so that `backward` leaves on every rank the mean of all the ranks' gradients.

    The first rank's parameters and buffers are copied to the others at the start, and with `broadcast_buffers` its
    buffers again before each forward pass that trains. `output_device` and `gradient_as_bucket_view` are hints.
    """

    def __init__(
        self,
        module: Module,
        device_ids: Any = None,
        output_device: Any = None,
        *,
        broadcast_buffers: bool = True,
        process_group: dist.ProcessGroup | None = None,
        bucket_cap_mb: float = 25,
        find_unused_parameters: bool = False,
        gradient_as_bucket_view: bool = False,
        static_graph: bool = False,
    ) -> None:
        super().__init__()
        if device_ids is not None and len(device_ids) > 1:
            raise ArgumentError("each rank drives one device; start a rank for each, and move its module there")
        self.module, self.broadcast_buffers, self.process_group = module, broadcast_buffers, resolve(process_group)
        self.require_backward_grad_sync = True
        state = [*module.parameters(), *module.buffers()]
        digest = hashlib.sha256(repr([(x.shape, x.dtype, x.requires_grad) for x in state]).encode()).hexdigest()[:8]
        summary = f"{len(state)} tensors, {sum(x.numel() for x in state)} elements, layout {digest}"
        self.process_group._require_agreement(f"DistributedDataParallel({summary})")
        self._broadcast(state)
        trained: dict[str, Tensor] = {name: p for name, p in module.named_parameters() if p.requires_grad}
        self._reducer = Reducer(
            trained, self.process_group, bucket_cap_mb * 2**20, find_unused_parameters or static_graph
        )

    def _broadcast(self, tensors: Iterable[Tensor]) -> None:
        group = self.process_group
        batches: dict[Any, list[Tensor]] = {}  # Small tensors travel together, since each message has a cost.
        for x in tensors:
            batches.setdefault((x.dtype, x.device) if x.nbytes < 1 << 16 else id(x), []).append(x.detach())
        for batch in batches.values():
            flat = batch[0] if len(batch) == 1 else ops.cat([x.reshape(-1) for x in batch])
            dist.broadcast(flat, group._ranks[0], group)
            if len(batch) > 1 and group.rank():
                for x, part in zip(batch, flat.split([x.numel() for x in batch]), strict=True):
                    x.copy_(part.view(x.shape))

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        if is_grad_enabled() and self.require_backward_grad_sync:
            if self.broadcast_buffers and not self._reducer.armed:  # A pending backward pass may have saved them.
                self._broadcast(self.module.buffers())
            self._reducer.prepare()
        elif is_grad_enabled():
            self._reducer.armed = False
        return self.module(*args, **kwargs)

    @contextlib.contextmanager
    def no_sync(self) -> Iterator[None]:
        """Accumulate gradients on this rank alone. The first backward pass after the block averages the total."""
        before, self.require_backward_grad_sync = self.require_backward_grad_sync, False
        try:
            yield
        finally:
            self.require_backward_grad_sync = before
