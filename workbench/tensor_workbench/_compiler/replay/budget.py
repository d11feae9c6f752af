"""Which calls are worth a walk and a recording. Those cost many calls' time, and pay only if the state comes again."""

from __future__ import annotations

from collections import deque
from typing import Any

from ..._core.tensor import Tensor
from ..._dispatch import local

Outline = tuple[Any, ...]
_FULL, _FAILURE, _FREELY, _REPLAYS_PER_REFUND, _FIRST_GIFT = 24, 8, 2, 100, 4096
_PATIENCE = 4
_KEPT = (int, float, bool, type(None))


def outline(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Outline:
    """What can be said of the arguments at a glance: forms, numbers and types."""
    return tuple(
        [
            (x._data.shape, x._data.strides, x.dtype, x._keys)
            if isinstance(x, Tensor)
            else x
            if type(x) in _KEPT
            else type(x)
            for x in ((*args, *kwargs.values()) if kwargs else args)
        ]
    )


def _without_numbers(seen: Outline) -> Any:
    parts = [(len(x[0]), *x[2:]) if type(x) is tuple else type(x) if type(x) in (int, float) else x for x in seen]
    return local.get().token, *parts


class Budget:
    def __init__(self) -> None:
        self._left, self._spent, self._replays = _FULL, 0, 0
        self._asked, self._next_gift = 0, _FIRST_GIFT
        self._waited, self._patience = 0, _PATIENCE
        self._recent: deque[Outline] = deque(maxlen=32)
        self._tried: set[Any] = set()

    def allows(self, seen: Outline, replays: int, static: bool, has_family: bool) -> bool:
        """New sizes earn one if they keep coming back, and otherwise ever more seldom: two make a family."""
        self._asked += 1
        if self._asked >= self._next_gift:
            self._left, self._next_gift = max(self._left, 1), 4 * self._next_gift
        if replays - self._replays >= _REPLAYS_PER_REFUND:
            self._left = min(_FULL, self._left + (replays - self._replays) // _REPLAYS_PER_REFUND)
            self._replays = replays
        if self._left <= 0:
            return False
        repeats, kind = self._recent.count(seen), _without_numbers(seen)
        self._recent.append(seen)
        self._waited += not has_family
        is_new = self._spent < _FREELY or kind not in self._tried
        if not (static or is_new or repeats >= 2 or seen in self._tried or self._waited >= self._patience):
            return False
        self._patience, self._waited = self._patience * (2 if self._waited >= self._patience else 1), 0
        if len(self._tried) > 8 * _FULL:
            self._tried.clear()
        self._tried |= {seen, kind}
        self._left, self._spent = self._left - 1, self._spent + 1
        return True

    def failed(self) -> None:
        """The call cannot replay, and the next one probably cannot either."""
        self._left -= _FAILURE - 1
