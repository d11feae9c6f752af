"""Datasets: items by index, and streams of items."""

from __future__ import annotations

import bisect
import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Generic, TypeVar

from ... import _ops as ops
from ..._base.errors import ArgumentError, ArgumentTypeError, IndexingError, ShapeError, UnsupportedError
from ..._core.tensor import Tensor

__all__ = [
    "ChainDataset", "ConcatDataset", "Dataset", "IterableDataset", "StackDataset", "Subset", "TensorDataset",
    "random_split",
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

    def __add__(self, other: Dataset[Any]) -> Any:
        return ChainDataset([self, other])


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


def items_of(dataset: Any, indices: Iterable[Any]) -> Any:
    """Several items, in one request if the dataset takes one."""
    fetch = getattr(dataset, "__getitems__", None)
    return fetch(indices) if fetch else [dataset[index] for index in indices]


class StackDataset(Dataset[Any]):
    """Item `i` holds item `i` of each dataset: as a tuple, or as a dict if they are given by name."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        if bool(args) == bool(kwargs):
            raise ArgumentError("give StackDataset its datasets either all by position or all by name")
        self.datasets: Any = args or kwargs
        if len(lengths := {len(part) for part in self._parts()}) != 1:
            raise ShapeError(f"the datasets need the same length, got {sorted(lengths)}")

    def _parts(self) -> list[Any]:
        return list(self.datasets.values() if isinstance(self.datasets, dict) else self.datasets)

    def _joined(self, values: Iterable[Any]) -> Any:
        return dict(zip(self.datasets, values, strict=True)) if isinstance(self.datasets, dict) else tuple(values)

    def __getitem__(self, index: Any) -> Any:
        return self._joined(part[index] for part in self._parts())

    def __getitems__(self, indices: list[Any]) -> list[Any]:
        if type(self).__getitem__ is not StackDataset.__getitem__:
            return [self[index] for index in indices]
        return list(map(self._joined, zip(*(items_of(part, indices) for part in self._parts()), strict=True)))

    def __len__(self) -> int:
        return len(self._parts()[0])


class Subset(Dataset[_T]):
    """The items of a dataset at these indices."""

    def __init__(self, dataset: Dataset[_T], indices: Sequence[int]) -> None:
        self.dataset, self.indices = dataset, indices

    def __getitem__(self, index: Any) -> _T:
        return self.dataset[[self.indices[i] for i in index] if isinstance(index, list) else self.indices[index]]

    def __getitems__(self, indices: list[int]) -> list[_T]:
        if type(self).__getitem__ is not Subset.__getitem__:  # A subclass may change each item.
            return [self[index] for index in indices]
        return items_of(self.dataset, [self.indices[index] for index in indices])

    def __len__(self) -> int:
        return len(self.indices)


class ConcatDataset(Dataset[Any]):
    """Several datasets, one after another."""

    def __init__(self, datasets: Iterable[Any]) -> None:
        self.datasets = list(datasets)
        if any(isinstance(part, IterableDataset) for part in self.datasets):
            raise ArgumentTypeError("ConcatDataset needs items by index; join streams with ChainDataset")
        self.cumulative_sizes = self.cumsum(self.datasets)

    @staticmethod
    def cumsum(sequence: Iterable[Any]) -> list[int]:
        return list(itertools.accumulate(map(len, sequence)))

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

    def __len__(self) -> int:
        return sum(map(len, self.datasets))


def random_split(dataset: Any, lengths: Sequence[float], generator: Any = None) -> list[Subset[Any]]:
    """Deal a dataset into random parts, whose lengths are counts or else fractions that sum to 1."""
    total, counts = len(dataset), [int(length) for length in lengths]
    if math.isclose(sum(lengths), 1):
        counts = [math.floor(total * fraction) for fraction in lengths]
        for i in range(total - sum(counts)):
            counts[i % len(counts)] += 1
    if sum(counts) != total or min(counts) < 0:
        raise ArgumentError(f"the lengths {list(lengths)} must sum to 1, or to the dataset's length of {total}")
    order = ops.randperm(total, generator=generator, device="cpu")
    return [Subset(dataset, part.tolist()) for part in order.split(counts)]
