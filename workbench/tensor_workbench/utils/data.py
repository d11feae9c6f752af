"""Datasets, the order in which to visit them, and batches of their items."""

from __future__ import annotations

import bisect
import copy
import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Sized
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import numpy as np

from .. import _ops as ops
from .._base import dtypes
from .._base.errors import ArgumentError, ArgumentTypeError, IndexingError, ShapeError, UnsupportedError
from .._core.tensor import Tensor
from ..distributed import DistributedSampler

__all__ = [
    "BatchSampler", "ChainDataset", "ConcatDataset", "DataLoader", "Dataset", "DistributedSampler", "IterableDataset",
    "RandomSampler", "Sampler", "SequentialSampler", "Subset", "SubsetRandomSampler", "TensorDataset",
    "WeightedRandomSampler", "default_collate", "default_convert", "get_worker_info", "random_split",
]  # fmt: skip
__dir__ = __all__.copy

_T = TypeVar("_T", covariant=True)


class Dataset(Generic[_T]):
    """Items by index. A subclass defines `__getitem__` and `__len__`."""

    def __getitem__(self, index: Any) -> _T:
        raise UnsupportedError(f"{type(self).__name__} does not define __getitem__")

    def __add__(self, other: Dataset[Any]) -> ConcatDataset:
        return ConcatDataset([self, other])


class IterableDataset(Dataset[_T], Iterable[_T]):
    """A stream of items. A subclass defines `__iter__`."""


class TensorDataset(Dataset[tuple[Tensor, ...]]):
    """Item `i` holds row `i` of each tensor."""

    def __init__(self, *tensors: Tensor) -> None:
        if len({len(tensor) for tensor in tensors}) != 1:
            raise ShapeError(f"the tensors need the same number of rows, got {[len(tensor) for tensor in tensors]}")
        self.tensors = tensors

    def __getitem__(self, index: Any) -> tuple[Tensor, ...]:
        return tuple(tensor[index] for tensor in self.tensors)

    def __len__(self) -> int:
        return len(self.tensors[0])


class Subset(Dataset[_T]):
    """The items of a dataset at these indices."""

    def __init__(self, dataset: Dataset[_T], indices: Sequence[int]) -> None:
        self.dataset, self.indices = dataset, indices

    def __getitem__(self, index: Any) -> _T:
        return self.dataset[[self.indices[i] for i in index] if isinstance(index, list) else self.indices[index]]

    def __len__(self) -> int:
        return len(self.indices)


class ConcatDataset(Dataset[Any]):
    """Several datasets, one after another."""

    def __init__(self, datasets: Iterable[Any]) -> None:
        self.datasets = list(datasets)
        self.cumulative_sizes = list(itertools.accumulate(map(len, self.datasets)))

    def __getitem__(self, index: int) -> Any:
        if not -len(self) <= index < len(self):
            raise IndexingError(f"index {index} is out of range for {len(self)} items")
        part = bisect.bisect_right(self.cumulative_sizes, index % len(self))
        return self.datasets[part][index % len(self) - (self.cumulative_sizes[part - 1] if part else 0)]

    def __len__(self) -> int:
        return self.cumulative_sizes[-1] if self.datasets else 0


class ChainDataset(IterableDataset[Any]):
    """Several streams, one after another."""

    def __init__(self, datasets: Iterable[Any]) -> None:
        self.datasets = datasets

    def __iter__(self) -> Iterator[Any]:
        return itertools.chain.from_iterable(self.datasets)


def random_split(dataset: Any, lengths: Sequence[float], generator: Any = None) -> list[Subset[Any]]:
    """Deal a dataset into random parts, whose lengths are counts or else fractions that sum to 1."""
    total, counts = len(dataset), [int(length) for length in lengths]
    if math.isclose(sum(lengths), 1):
        counts = [math.floor(total * fraction) for fraction in lengths]
        for i in range(total - sum(counts)):
            counts[i % len(counts)] += 1
    if sum(counts) != total or min(counts) < 0:
        raise ArgumentError(f"the lengths {list(lengths)} must sum to 1, or to the dataset's length of {total}")
    return [Subset(dataset, part.tolist()) for part in ops.randperm(total, generator=generator).split(counts)]


class Sampler(Generic[_T]):
    """An order of indices. A subclass defines `__iter__`, and perhaps `__len__`."""

    def __init__(self, data_source: Any = None) -> None:
        pass

    def __iter__(self) -> Iterator[_T]:
        raise UnsupportedError(f"{type(self).__name__} does not define __iter__")


@dataclass(eq=False, repr=False)
class SequentialSampler(Sampler[int]):
    """Every index, in order."""

    data_source: Sized

    def __iter__(self) -> Iterator[int]:
        return iter(range(len(self)))

    def __len__(self) -> int:
        return len(self.data_source)


@dataclass(eq=False, repr=False)
class RandomSampler(Sampler[int]):
    """Indices in a fresh random order each time."""

    data_source: Sized
    replacement: bool = False
    num_samples: int | None = None
    generator: Any = None

    def __post_init__(self) -> None:
        if len(self) < 1 or not len(self.data_source):
            raise ArgumentError("there is nothing to sample: the dataset is empty, or num_samples is not positive")

    def __iter__(self) -> Iterator[int]:
        size = len(self.data_source)
        chunk = 1024 if self.replacement else size
        for left in range(len(self), 0, -chunk):
            if self.replacement:
                yield from ops.randint(size, (min(chunk, left),), generator=self.generator).tolist()
            else:
                yield from ops.randperm(size, generator=self.generator)[:left].tolist()

    def __len__(self) -> int:
        return len(self.data_source) if self.num_samples is None else self.num_samples


@dataclass(eq=False, repr=False)
class SubsetRandomSampler(Sampler[int]):
    """The given indices, in a fresh random order each time."""

    indices: Sequence[int]
    generator: Any = None

    def __iter__(self) -> Iterator[int]:
        return (self.indices[i] for i in ops.randperm(len(self), generator=self.generator).tolist())

    def __len__(self) -> int:
        return len(self.indices)


@dataclass(eq=False, repr=False)
class WeightedRandomSampler(Sampler[int]):
    """Indices drawn in proportion to their weights."""

    weights: Sequence[float] | Tensor
    num_samples: int
    replacement: bool = True
    generator: Any = None

    def __iter__(self) -> Iterator[int]:
        weights = ops.as_tensor(self.weights, dtype=dtypes.float64)
        return iter(weights.multinomial(self.num_samples, self.replacement, generator=self.generator).tolist())

    def __len__(self) -> int:
        return self.num_samples


@dataclass(eq=False, repr=False)
class BatchSampler(Sampler[list[Any]]):
    """Lists of `batch_size` entries from another sampler. The last is shorter, or else dropped."""

    sampler: Any
    batch_size: int
    drop_last: bool

    def __post_init__(self) -> None:
        if not isinstance(self.batch_size, int | np.integer) or self.batch_size < 1:
            raise ArgumentError(f"batch_size must be a positive integer, got {self.batch_size!r}")

    def __iter__(self) -> Iterator[list[Any]]:
        entries = iter(self.sampler)
        while len(batch := list(itertools.islice(entries, self.batch_size))) >= (
            self.batch_size if self.drop_last else 1
        ):
            yield batch

    def __len__(self) -> int:
        return (len(self.sampler) + (0 if self.drop_last else self.batch_size - 1)) // self.batch_size


def default_collate(batch: Sequence[Any]) -> Any:
    """Turn a list of items into one item of the same structure, whose tensors and numbers gain a leading axis."""
    first = batch[0]
    if isinstance(first, str | bytes):
        return batch
    if isinstance(first, Tensor | np.ndarray):
        return ops.stack([ops.as_tensor(item) for item in batch])
    if isinstance(first, int | float | np.generic):
        return ops.tensor(np.array(batch))
    if isinstance(first, Mapping):
        merged = copy.copy(first) if isinstance(first, dict) else {}
        merged.update({key: default_collate([item[key] for item in batch]) for key in first})
        return merged
    if not isinstance(first, Sequence):
        raise ArgumentTypeError(f"cannot batch items of type {type(first).__name__}. Give the loader a collate_fn.")
    if len(lengths := set(map(len, batch))) > 1:
        raise ShapeError(f"cannot batch items of lengths {sorted(lengths)}. Pad them, or give the loader a collate_fn.")
    return getattr(first, "_make", list)(map(default_collate, zip(*batch, strict=True)))


def default_convert(item: Any) -> Any:
    """An item with its NumPy arrays as tensors."""
    if isinstance(item, np.ndarray | np.number):
        return ops.as_tensor(item)
    if isinstance(item, Mapping):
        return {key: default_convert(value) for key, value in item.items()}
    return getattr(item, "_make", list)(map(default_convert, item)) if isinstance(item, list | tuple) else item


def get_worker_info() -> None:
    """None, since items are loaded in the calling process."""


class _Batches(map):
    """One pass over a loader, which knows its length."""

    loader: Sized

    def __len__(self) -> int:
        return len(self.loader)


class DataLoader(Generic[_T]):
    """Batches of a dataset's items. They load in the calling thread: the worker and pinning arguments are hints."""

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
        if sampler is None and not streams:
            sampler = RandomSampler(dataset, generator=generator) if shuffle else SequentialSampler(dataset)
        if batch_sampler is None and batch_size is not None:
            batch_sampler = BatchSampler(dataset if streams else sampler, batch_size, drop_last)
        self.dataset, self.sampler, self.batch_sampler = dataset, sampler, batch_sampler
        self.batch_size, self.drop_last, self.generator = batch_size, drop_last, generator
        self.num_workers, self.pin_memory = num_workers, pin_memory
        self.collate_fn = collate_fn or (default_convert if batch_sampler is None else default_collate)

    def _order(self) -> Any:
        return next(order for order in (self.batch_sampler, self.sampler, self.dataset) if order is not None)

    def _fetch(self, entry: Any) -> Any:
        dataset, collate = self.dataset, self.collate_fn
        if isinstance(dataset, IterableDataset):
            return collate(entry)
        if self.batch_sampler is None:
            return collate(dataset[entry])
        if hasattr(dataset, "__getitems__"):
            return collate(dataset.__getitems__(entry))
        while type(dataset) is Subset:
            entry = [dataset.indices[i] for i in entry]
            dataset = dataset.dataset
        if type(dataset) is TensorDataset and collate is default_collate:  # One gather in place of a stack of rows.
            return list(dataset[ops.tensor([int(i) for i in entry])])
        return collate([dataset[i] for i in entry])

    def __iter__(self) -> Iterator[Any]:
        batches = _Batches(self._fetch, self._order())
        batches.loader = self
        return batches

    def __len__(self) -> int:
        return len(self._order())
