"""Runs a function of `wb.compile` for the values view: fused, with its layers' tensors as extra results."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from ..._compiler.cache.plans import Plans
from ..._compiler.follow.follower import Follower
from ..._compiler.follow.segment import Segment, planned
from ..._core.tensor import Tensor
from ..._dispatch import local
from ..._dispatch.keys import WRAPPERS
from .engine import Engine

_MOST_KEPT = 1 << 28  # Bytes. Beyond them, fusing stops for a moment so that they can be read and freed.
Reader = Callable[[dict[str, Any]], None]


def plans_for(name: str) -> Plans:
    """Apart from the function's own, and with no patience, since the first call is the one that is compared."""
    return Plans(partial(planned, name), patience=1, quickly=512, most=512)


class Following(Follower):
    """One call. Tensors have no values until a flush, so whoever wants them is called back then."""

    def __init__(self, plans: Plans, engine: Engine) -> None:
        super().__init__(plans, False)
        self.credit = math.inf  # It is there to be seen, whether or not it pays.
        self.unfused = 0  # Segments that got no plan.
        self._engine, self._kept = engine, 0
        self._waiting: list[tuple[Reader, dict[str, tuple[Tensor, Tensor]]]] = []

    def later(self, reader: Reader, tensors: dict[str, Tensor]) -> None:
        """Give `reader` the tensors as they are now. Each is copied, since the program may yet write to it."""
        pairs = {name: (x, x if x._keys & WRAPPERS else x.detach().clone()) for name, x in tensors.items()}
        self._waiting.append((reader, pairs))
        self._kept += sum(2 * x.nbytes for x in tensors.values())
        if self._kept > _MOST_KEPT or self.segment is None or not self.segment.calls:
            self.flush()

    def flush(self) -> None:
        try:
            super().flush()
        finally:
            waiting, self._waiting, self._kept = self._waiting, [], 0
        for reader, pairs in waiting:
            local.run(local.get().following(False), self._hand_over, reader, pairs)

    def _hand_over(self, reader: Reader, pairs: dict[str, tuple[Tensor, Tensor]]) -> None:
        """Only the tensor itself will get a gradient."""
        reader({name: x if self._is_unchanged(x, copy) else copy for name, (x, copy) in pairs.items()})

    def _is_unchanged(self, x: Tensor, copy: Tensor) -> bool:
        now, then = (self._engine.array(each) if x._version else None for each in (x, copy))
        return now is None or then is None or np.array_equal(now, then)

    def _execute(self, segment: Segment, planned: Any, holders: list[Tensor]) -> None:
        self.unfused += planned is None
        super()._execute(segment, planned, holders)
