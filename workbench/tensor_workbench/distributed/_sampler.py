"""The base class of samplers, and the one that gives each rank its share of a dataset."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sized
from typing import Any, Generic, TypeVar

from .._base.errors import ArgumentError, UnsupportedError
from .._ops.random import Generator
from .._ops.sampling import randperm
from ._groups import get_rank, get_world_size

_T = TypeVar("_T", covariant=True)


class Sampler(Generic[_T]):
    """An order of indices. A subclass defines `__iter__`, and perhaps `__len__`."""

    def __init__(self, data_source: Any = None) -> None:
        pass

    def __iter__(self) -> Iterator[_T]:
        raise UnsupportedError(f"{type(self).__name__} does not define __iter__")


class DistributedSampler(Sampler[int]):
    """Every `num_replicas`-th index. The list is padded with its start, or cut with `drop_last`, to divide evenly.

    Call `set_epoch` before each epoch for a new shuffle, which is the same on all ranks.
    """

    def __init__(
        self,
        dataset: Sized,
        num_replicas: int | None = None,
        rank: int | None = None,
        shuffle: bool = True,
        seed: int = 0,
        drop_last: bool = False,
    ) -> None:
        self.num_replicas = get_world_size() if num_replicas is None else num_replicas
        self.rank = get_rank() if rank is None else rank
        if not 0 <= self.rank < self.num_replicas:
            raise ArgumentError(f"rank must be from 0 to {self.num_replicas - 1}, not {self.rank}")
        self.dataset, self.shuffle, self.seed, self.drop_last, self.epoch = dataset, shuffle, seed, drop_last, 0
        self.num_samples = (len(dataset) + (0 if drop_last else self.num_replicas - 1)) // self.num_replicas
        self.total_size = self.num_samples * self.num_replicas

    def set_epoch(self, epoch: int) -> None:
        self.epoch = epoch

    def __len__(self) -> int:
        return (len(self.dataset) + (0 if self.drop_last else self.num_replicas - 1)) // self.num_replicas

    def __iter__(self) -> Iterator[int]:
        count, generator = len(self.dataset), Generator().manual_seed(self.seed + self.epoch)
        indices = randperm(count, generator=generator, device="cpu").tolist() if self.shuffle else range(count)
        return itertools.islice(itertools.cycle(indices), self.rank, len(self) * self.num_replicas, self.num_replicas)
