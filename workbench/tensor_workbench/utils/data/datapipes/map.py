"""Steps for items by index."""

from __future__ import annotations

import copy
from collections.abc import Callable
from typing import Any

from ..dataset import ConcatDataset
from .datapipe import DataChunk, MapDataPipe, functional_datapipe

__all__ = ["Batcher", "Concater", "Mapper", "SequenceWrapper", "Zipper"]
__dir__ = __all__.copy


class SequenceWrapper(MapDataPipe[Any]):
    """A copy of a sequence or a mapping, as a pipe."""

    def __init__(self, sequence: Any, deepcopy: bool = True) -> None:
        self.datapipe = copy.deepcopy(sequence) if deepcopy else sequence

    def __getitem__(self, index: Any) -> Any:
        return self.datapipe[index]

    def __len__(self) -> int:
        return len(self.datapipe)


@functional_datapipe("map")
class Mapper(SequenceWrapper):
    """`fn` of each item."""

    def __init__(self, datapipe: Any, fn: Callable[[Any], Any]) -> None:
        self.datapipe, self.fn = datapipe, fn

    def __getitem__(self, index: Any) -> Any:
        return self.fn(self.datapipe[index])


@functional_datapipe("concat")
class Concater(SequenceWrapper):
    """Several pipes, one after another."""

    def __init__(self, *datapipes: Any) -> None:
        self.datapipe = ConcatDataset(datapipes)


@functional_datapipe("zip")
class Zipper(MapDataPipe[Any]):
    """Tuples with an item of each pipe."""

    def __init__(self, *datapipes: Any) -> None:
        self.datapipes = datapipes

    def __getitem__(self, index: Any) -> tuple[Any, ...]:
        return tuple(pipe[index] for pipe in self.datapipes)

    def __len__(self) -> int:
        return min(map(len, self.datapipes))


@functional_datapipe("batch")
class Batcher(MapDataPipe[Any]):
    """Lists of `batch_size` items. The last is shorter, or else dropped."""

    def __init__(self, datapipe: Any, batch_size: int, drop_last: bool = False, wrapper_class: Any = DataChunk) -> None:
        self.datapipe, self.batch_size, self.wrapper_class = datapipe, batch_size, wrapper_class
        self._starts = range(0, len(datapipe) - (batch_size - 1) * drop_last, batch_size)

    def __getitem__(self, index: int) -> Any:
        rows = range(self._starts[index], len(self.datapipe))[: self.batch_size]
        return self.wrapper_class([self.datapipe[row] for row in rows])

    def __len__(self) -> int:
        return len(self._starts)
