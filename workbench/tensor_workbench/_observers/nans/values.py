"""What the hunt is shown of an operator, by either library."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from ..._base.events import Span
from ..._base.layers import Layers
from ..._base.location import Location, locate

GRADIENT = "the incoming gradient"


class Value:
    """An argument or a result, read only if it is needed. `key` names its memory, and is None for a number.

    `memory` gives an object that lives as long as that memory.
    """

    def __init__(
        self, name: str, key: Hashable, read: Callable[[], np.ndarray], dtype: str, memory: Callable[[], Any] = object
    ) -> None:
        self.name, self.key, self._read, self.dtype = name, key, read, dtype
        self.memory, self.overwritten = memory, False

    @classmethod
    def number(cls, name: str, number: float) -> Value:
        return cls(name, None, lambda: np.array(number, np.float64), "float64")

    @cached_property
    def array(self) -> np.ndarray:
        return self._read()

    @cached_property
    def is_bad(self) -> bool:
        return not np.isfinite(self.array).all()

    @cached_property
    def has_nan(self) -> bool:
        return self.is_bad and bool(np.isnan(self.array).any())

    def worst(self) -> tuple[str, tuple[int, ...]]:
        """Its first NaN or else its first infinity, and where that is."""
        index = first(np.isnan(self.array) if self.has_nan else np.isinf(self.array))
        return "nan" if self.has_nan else "-inf" if np.real(self.array[index]) < 0 else "inf", index


class Step(NamedTuple):
    """`name` is the operator as the user called it, in backward too, and `primitive` is what is computing."""

    name: str
    primitive: str
    span: Span
    backward: bool
    tracked: bool  # Grad mode is on.

    @property
    def location(self) -> Location | None:
        return locate(self.span.site)

    @property
    def identity(self) -> tuple[Any, ...]:
        """Equal for the same operator in each round of a loop."""
        site, layer = self.span.site, self.span.layer
        return self.name, site and (id(site[0]), site[1]), layer and layer.layer.name, self.backward


Reader = Callable[[str, Any], Iterator[Value]]


def first(mask: np.ndarray) -> tuple[int, ...]:
    return tuple(map(int, np.unravel_index(mask.argmax(), mask.shape)))


def held(layers: Layers, readers: list[Reader]) -> Iterator[tuple[str, Value]]:
    """The parameters, gradients and buffers of the models that have run, under their names and with what they are."""
    for layer in layers:
        module = layer.module()
        if module is None:
            continue
        prefix = f"{layer.name}." if layer.path or not vars(module).get("_modules") else ""
        for table, role in (("_parameters", "parameter"), ("_buffers", "buffer")):
            for name, tensor in vars(module).get(table, {}).items():
                grad = tensor.grad if role == "parameter" and tensor is not None and tensor.is_leaf else None
                for read in readers:
                    yield from ((role, value) for value in read(prefix + name, tensor))
                    yield from (("gradient", value) for value in read(f"{prefix}{name}.grad", grad))
