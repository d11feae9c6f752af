"""Counts the dead and the saturated units of activation functions, whether they are modules or plain calls."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from ..._traces.model.facts import Units, Where
from .accounts import Account, Line

GATES = frozenset({"relu", "gelu", "silu", "mish"})
# The middle of each one's range, and the distance from it at which its slope is a fiftieth of the steepest.
SQUASHES = {"tanh": (0.0, 0.99), "sigmoid": (0.5, 0.495)}
_ENOUGH_EXAMPLES = 512
_FEW, _MOST = 1 << 12, 1 << 19  # Elements to look at.
_CHANNELS_FIRST = ("Conv", "BatchNorm", "InstanceNorm", "GroupNorm", "Pool")


class Census:
    """One use of an activation function. It is judged by the latest full window of examples."""

    def __init__(self, function: str, feeder: Account | None, line: Line) -> None:
        self.function, self.feeder, self.line = function, feeder, line
        self.final = True
        self._fired: np.ndarray | None = None
        self._examples, self._units, self._saturated = 0, 0, 0.0
        self._positions = 1
        self._window: tuple[np.ndarray, int] | None = None

    def _by_unit(self, values: np.ndarray) -> np.ndarray:
        """As examples, units and positions."""
        kind = self.feeder.layer.kind if self.feeder and self.feeder.layer else ""
        is_image = any(word in kind for word in _CHANNELS_FIRST) and kind != "Conv1D"  # That is GPT-2's linear layer.
        if values.ndim > 2 and (is_image or (values.ndim > 3 and kind not in ("Linear", "LayerNorm"))):
            return values.reshape(*values.shape[:2], -1)
        return values.reshape(-1, values.shape[-1] if values.ndim else 1, 1)

    def add(self, outputs: np.ndarray) -> None:
        values = self._by_unit(outputs)
        examples, self._units, _ = values.shape
        if self.function in SQUASHES:
            middle, limit = SQUASHES[self.function]
            some = values[:: math.ceil(values.size / _MOST)].astype(np.float32)
            self._saturated, self._examples = float(np.mean(np.abs(some - middle) >= limit)), examples
            return
        # A few examples show most of the units of a healthy layer alive.
        for most in (_FEW * 8, _MOST):
            some = values[:: math.ceil(examples / max(most * examples // values.size, 16))].astype(
                np.float32, copy=False
            )
            fired = ((some > 0) | (some < -1e-4) | np.isnan(some)).sum((0, 2))
            if len(some) == examples or fired.all():
                break
        if self._fired is None or len(self._fired) != len(fired) or self._examples >= _ENOUGH_EXAMPLES:
            self._fired, self._examples = np.zeros_like(fired), 0
        self._fired += fired
        self._positions = some.shape[2]
        self._examples += some.shape[0] * some.shape[2]
        if self._examples >= _ENOUGH_EXAMPLES or self._window is None or self._window[1] < _ENOUGH_EXAMPLES:
            self._window = self._fired, self._examples

    def facts(self, where: Callable[[Line], Where]) -> Units:
        fired, examples = self._window or (np.zeros(0), self._examples)
        return {
            "function": self.function,
            "feeder": self.feeder.name if self.feeder else None,
            "location": where(self.line),
            "units": self._units,
            "examples": examples,
            "positions": self._positions,
            "dead": int((fired == 0).sum()),
            "rare": int(((fired > 0) & (fired <= max(2, examples // 6))).sum()),
            "always": int((fired == examples).sum()),
            "saturated": self._saturated,
            "final": self.final,
        }
