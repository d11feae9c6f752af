"""Steps for streams."""

from __future__ import annotations

import copy
import itertools
import random
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from .._utils.collate import default_collate
from .._utils.worker import get_worker_info
from ..sampler import BatchSampler, drawn_seed
from .datapipe import DataChunk, IterDataPipe, functional_datapipe

__all__ = [
    "Batcher", "Collator", "Concater", "Filter", "IterableWrapper", "Mapper", "Multiplexer", "ShardingFilter",
    "Shuffler", "UnBatcher", "Zipper",
]  # fmt: skip
__dir__ = __all__.copy


class _Step(IterDataPipe[Any]):
    datapipe: Any

    def __len__(self) -> int:
        return len(self.datapipe)


class IterableWrapper(_Step):
    """Any iterable as a pipe. Each pass gets a deep copy of it, so that later steps cannot change it."""

    def __init__(self, iterable: Iterable[Any], deepcopy: bool = True) -> None:
        self.datapipe, self.deepcopy = iterable, deepcopy and not isinstance(iterable, Iterator)

    def __iter__(self) -> Iterator[Any]:
        return iter(copy.deepcopy(self.datapipe) if self.deepcopy else self.datapipe)


@functional_datapipe("map")
class Mapper(_Step):
    """`fn` of each item."""

    def __init__(self, datapipe: Any, fn: Callable[[Any], Any]) -> None:
        self.datapipe, self.fn = datapipe, fn

    def __iter__(self) -> Iterator[Any]:
        return (self.fn(item) for item in self.datapipe)


@functional_datapipe("collate")
class Collator(Mapper):
    """Each list of items as one batch."""

    def __init__(self, datapipe: Any, conversion: Any = default_collate, collate_fn: Any = None) -> None:
        super().__init__(datapipe, collate_fn or conversion)


@functional_datapipe("filter")
class Filter(IterDataPipe[Any]):
    """The items for which `filter_fn` is true."""

    def __init__(self, datapipe: Any, filter_fn: Callable[[Any], Any]) -> None:
        self.datapipe, self.filter_fn = datapipe, filter_fn

    def __iter__(self) -> Iterator[Any]:
        return (item for item in self.datapipe if self.filter_fn(item))


@functional_datapipe("batch")
class Batcher(Mapper):
    """Lists of `batch_size` items. The last is shorter, or else dropped."""

    def __init__(self, datapipe: Any, batch_size: int, drop_last: bool = False, wrapper_class: Any = DataChunk) -> None:
        super().__init__(BatchSampler(datapipe, batch_size, drop_last), wrapper_class)


@functional_datapipe("unbatch")
class UnBatcher(IterDataPipe[Any]):
    """The items within lists, to this depth, or with -1 to any."""

    def __init__(self, datapipe: Any, unbatch_level: int = 1) -> None:
        self.datapipe, self.unbatch_level = datapipe, unbatch_level

    def __iter__(self) -> Iterator[Any]:
        for item in self.datapipe:
            is_opened = self.unbatch_level > 0 or (self.unbatch_level < 0 and isinstance(item, list))
            yield from UnBatcher(item, self.unbatch_level - 1) if is_opened else [item]


@functional_datapipe("shuffle")
class Shuffler(_Step):
    """The items, drawn at random from a buffer. A loader's workers all draw alike, so shard after shuffling."""

    def __init__(self, datapipe: Any, *, buffer_size: int = 10_000) -> None:
        self.datapipe, self.buffer_size, self._passes = datapipe, buffer_size, 0

    def __iter__(self) -> Iterator[Any]:
        worker, self._passes = get_worker_info(), self._passes + 1
        chance = random.Random(drawn_seed(None) if worker is None else f"{worker.seed - worker.id} {self._passes}")
        items = iter(self.datapipe)
        buffer = list(itertools.islice(items, self.buffer_size))
        for item in items:
            place = chance.randrange(len(buffer))
            yield buffer[place]
            buffer[place] = item
        chance.shuffle(buffer)
        yield from buffer


@functional_datapipe("sharding_filter")
class ShardingFilter(_Step):
    """The share of the items that belongs to this worker of a loader."""

    def __init__(self, source_datapipe: Any) -> None:
        self.datapipe, self._instances = source_datapipe, (1, 0)

    def apply_sharding(self, num_of_instances: int, instance_id: int) -> None:
        """Share among ranks too. If the items are shuffled first, seed the ranks' loaders alike."""
        self._instances = num_of_instances, instance_id

    def _share(self) -> slice:
        worker, (count, number) = get_worker_info(), self._instances
        return (
            slice(number + count * worker.id, None, count * worker.num_workers)
            if worker
            else slice(number, None, count)
        )

    def __iter__(self) -> Iterator[Any]:
        return itertools.islice(self.datapipe, self._share().start, None, self._share().step)

    def __len__(self) -> int:
        return len(range(len(self.datapipe))[self._share()])


class _Joined(IterDataPipe[Any]):
    def __init__(self, *datapipes: Any) -> None:
        self.datapipes = datapipes


@functional_datapipe("concat")
class Concater(_Joined):
    """Several streams, one after another."""

    def __iter__(self) -> Iterator[Any]:
        return itertools.chain(*self.datapipes)

    def __len__(self) -> int:
        return sum(map(len, self.datapipes))


@functional_datapipe("zip")
class Zipper(_Joined):
    """Tuples with an item of each stream, until the shortest ends."""

    def __iter__(self) -> Iterator[Any]:
        return zip(*self.datapipes, strict=False)

    def __len__(self) -> int:
        return min(map(len, self.datapipes))


@functional_datapipe("mux")
class Multiplexer(_Joined):
    """An item of each stream in turn, until the shortest ends."""

    def __iter__(self) -> Iterator[Any]:
        return itertools.chain.from_iterable(zip(*self.datapipes, strict=False))
