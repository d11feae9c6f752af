"""Batches of a dataset's items, loaded in the calling thread or by worker processes."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from typing import Any, Generic, TypeVar

from ..._base.errors import ArgumentError
from ._utils.collate import default_collate, default_convert
from ._utils.fetch import END, Fetcher
from ._utils.worker import Failure, get_worker_info
from .dataset import IterableDataset
from .sampler import BatchSampler, RandomSampler, Sampler, SequentialSampler, drawn_seed

__all__ = ["DataLoader", "default_collate", "default_convert", "get_worker_info"]
__dir__ = __all__.copy

_T = TypeVar("_T", covariant=True)
_FIXED = ("batch_size", "batch_sampler", "sampler", "drop_last", "dataset", "persistent_workers")


class _DatasetKind:
    Map, Iterable = 0, 1


class _InfiniteConstantSampler(Sampler[None]):
    """A stream sets its own order, so this only asks for more."""

    def __iter__(self) -> Iterator[None]:
        return itertools.repeat(None)


class DataLoader(Generic[_T]):
    """Batches of a dataset's items. With `num_workers`, that many processes load them ahead of their use.

    Each worker has its own copy of the dataset and its own seeds, and keeps `prefetch_factor` batches under way.
    `pin_memory` is a hint.
    """

    timeout: float = 0
    worker_init_fn: Any = None
    prefetch_factor: int | None = None
    persistent_workers, in_order = False, True
    _context: Any = None
    _iterator: _WorkerPass | None = None  # Kept for its workers, if they persist.
    __initialized = False

    def __init__(
        self, dataset: Any, batch_size: int | None = 1, shuffle: bool | None = None, sampler: Any = None,
        batch_sampler: Any = None, num_workers: int = 0, collate_fn: Callable[[Any], Any] | None = None,
        pin_memory: bool = False, drop_last: bool = False, timeout: float = 0, worker_init_fn: Any = None,
        multiprocessing_context: Any = None, generator: Any = None, *, prefetch_factor: int | None = None,
        persistent_workers: bool = False, pin_memory_device: str = "", in_order: bool = True,
    ) -> None:  # fmt: skip
        streams = isinstance(dataset, IterableDataset)
        if streams + bool(shuffle) + (sampler is not None) + (batch_sampler is not None) > 1:
            raise ArgumentError("only one of shuffle, sampler, batch_sampler and an IterableDataset can set the order")
        if batch_sampler is not None and (batch_size != 1 or drop_last):
            raise ArgumentError("batch_sampler makes the batches, so it cannot go with batch_size or drop_last")
        if batch_size is None and drop_last:
            raise ArgumentError("batch_size=None makes no batches, so there is no last one for drop_last to drop")
        if num_workers < 0 or timeout < 0 or (num_workers and prefetch_factor is not None and prefetch_factor < 1):
            raise ArgumentError("num_workers and timeout must not be negative, and prefetch_factor must be positive")
        if sampler is None and streams:
            sampler = _InfiniteConstantSampler()
        elif sampler is None:
            sampler = RandomSampler(dataset, generator=generator) if shuffle else SequentialSampler(dataset)
        self.batch_size = batch_size if batch_sampler is None else None
        if batch_sampler is None and batch_size is not None:
            batch_sampler = BatchSampler(sampler, batch_size, drop_last)
        self.dataset, self.sampler, self.batch_sampler, self.drop_last = dataset, sampler, batch_sampler, drop_last
        self.collate_fn = collate_fn or (default_convert if batch_sampler is None else default_collate)
        self.num_workers, self.timeout, self.worker_init_fn = num_workers, timeout, worker_init_fn
        self.prefetch_factor = 2 if num_workers and prefetch_factor is None else prefetch_factor
        self.persistent_workers, self.in_order, self.generator = persistent_workers, in_order, generator
        self.pin_memory, self.pin_memory_device = pin_memory, pin_memory_device
        self.multiprocessing_context = multiprocessing_context
        self.__initialized = True

    def __setattr__(self, name: str, value: Any) -> None:
        if self.__initialized and name in _FIXED:
            raise ArgumentError(f"a loader's {name} is fixed when it is made; make another DataLoader")
        super().__setattr__(name, value)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_iterator"}

    @property
    def multiprocessing_context(self) -> Any:
        return self._context

    @multiprocessing_context.setter
    def multiprocessing_context(self, context: Any) -> None:
        if isinstance(context, str):
            import multiprocessing

            context = multiprocessing.get_context(context)
        self._context = context

    @property
    def _dataset_kind(self) -> int:
        return _DatasetKind.Iterable if isinstance(self.dataset, IterableDataset) else _DatasetKind.Map

    @property
    def _auto_collation(self) -> bool:
        return self.batch_sampler is not None

    @property
    def _index_sampler(self) -> Any:
        return self.batch_sampler if self._auto_collation else self.sampler

    def _get_iterator(self) -> Any:
        return (_WorkerPass if self.num_workers else _Pass)(self)

    def __iter__(self) -> Iterator[Any]:
        if not (self.persistent_workers and self.num_workers):
            return self._get_iterator()
        if self._iterator is not None and self._iterator._pool.workers:
            self._iterator._begin(self)
        else:
            self._iterator = self._get_iterator()
        return self._iterator

    def __len__(self) -> int:
        return _length(self.dataset, self._index_sampler, self.batch_size, self.drop_last)


def _length(dataset: Any, order: Any, batch_size: int | None, drop_last: bool) -> int:
    if not isinstance(dataset, IterableDataset):
        return len(order)
    return len(dataset if batch_size is None else BatchSampler(dataset, batch_size, drop_last))  # type: ignore[arg-type]


class _Pass:
    """One pass over a loader. It holds no reference to the loader, which may hold it."""

    def __init__(self, loader: DataLoader[Any]) -> None:
        self._sizes = (loader.dataset, loader._index_sampler, loader.batch_size, loader.drop_last)
        self._fetcher = Fetcher(loader.dataset, loader.collate_fn, loader._auto_collation, loader.drop_last)
        self._base_seed = drawn_seed(loader.generator)  # Drawn without workers too, so that they change no other draw.
        self._start(loader)

    def _start(self, loader: DataLoader[Any]) -> None:
        self._entries, self._fetch = _entries_of(loader), self._fetcher.start()

    def __iter__(self) -> _Pass:
        return self

    def __len__(self) -> int:
        return _length(*self._sizes)

    def __next__(self) -> Any:
        batch = self._fetch(next(self._entries))
        if batch is END:
            raise StopIteration
        return batch


def _entries_of(loader: DataLoader[Any]) -> Iterator[Any]:
    if isinstance(loader.dataset, IterableDataset):
        return itertools.repeat(range(loader.batch_size or 1))
    return iter(loader._index_sampler)


class _WorkerPass(_Pass):
    def _start(self, loader: DataLoader[Any]) -> None:
        from ._utils.pool import Pool

        job, self._persists = (self._fetcher, loader.worker_init_fn), loader.persistent_workers
        settings = (loader.num_workers, self._base_seed, loader.timeout, loader.in_order)
        self._pool = Pool(loader.multiprocessing_context, job, *settings)
        self._begin(loader)

    def _begin(self, loader: DataLoader[Any]) -> None:
        self._pool.begin(_entries_of(loader), loader.prefetch_factor or 2)
        self._is_cut_short = False

    def _shutdown_workers(self) -> None:
        self._pool.asked.clear()
        self._pool.close()

    def __next__(self) -> Any:
        if self._is_cut_short:
            raise RuntimeError("this pass ended when its workers were stopped; iterate over the loader again")
        self._is_cut_short = True
        batch = self._pool.take()
        self._is_cut_short = False
        if batch is END:
            if not self._persists:
                self._pool.close()
            raise StopIteration
        if isinstance(batch, Failure):
            # The pass can go on. If the error ends it instead, its traceback must not keep the workers alive.
            del self
            raise batch.error()
        return batch
