"""The orders in which to visit a dataset."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence, Sized
from dataclasses import dataclass
from typing import Any

import numpy as np

from ... import _ops as ops
from ..._base import dtypes
from ..._base.errors import ArgumentError, ArgumentTypeError
from ..._core.tensor import Tensor
from ..._ops.random import Generator
from ...distributed._sampler import Sampler

__all__ = [
    "BatchSampler", "RandomSampler", "Sampler", "SequentialSampler", "SubsetRandomSampler", "WeightedRandomSampler",
]  # fmt: skip
__dir__ = __all__.copy


@dataclass(eq=False, repr=False)
class SequentialSampler(Sampler[int]):
    """Every index, in order."""

    data_source: Sized

    def __iter__(self) -> Iterator[int]:
        return iter(range(len(self)))

    def __len__(self) -> int:
        return len(self.data_source)


def drawn_seed(generator: Generator | None) -> int:
    return ops.randint(1 << 62, (), generator=generator, device="cpu").item()


class RandomSampler(Sampler[int]):
    """Indices in a fresh random order each time."""

    def __init__(
        self, data_source: Sized, replacement: bool = False, num_samples: int | None = None, generator: Any = None
    ) -> None:
        self.data_source, self.replacement, self.generator = data_source, replacement, generator
        self._num_samples = num_samples
        if not isinstance(replacement, bool):
            raise ArgumentTypeError(f"replacement must be True or False, not {replacement!r}")
        if len(self) < 1 or not len(data_source):
            raise ArgumentError("there is nothing to sample: the dataset is empty, or num_samples is not positive")

    @property
    def num_samples(self) -> int:
        wanted = vars(self).get("num_samples", vars(self).get("_num_samples"))  # Release 0.1 pickled the first name.
        return len(self.data_source) if wanted is None else wanted

    @num_samples.setter
    def num_samples(self, count: int | None) -> None:
        vars(self).pop("num_samples", None)
        self._num_samples = count

    def __iter__(self) -> Iterator[int]:
        # A stream of its own keeps the order apart from the draws that training makes meanwhile.
        source: Any = {"generator": self.generator or Generator().manual_seed(drawn_seed(None)), "device": "cpu"}
        size = len(self.data_source)
        chunk = 1024 if self.replacement else size
        for left in range(len(self), 0, -chunk):
            if self.replacement:
                yield from ops.randint(size, (min(chunk, left),), **source).tolist()
            else:
                yield from ops.randperm(size, **source)[:left].tolist()

    def __len__(self) -> int:
        return self.num_samples


@dataclass(eq=False, repr=False)
class SubsetRandomSampler(Sampler[int]):
    """The given indices, in a fresh random order each time."""

    indices: Sequence[int]
    generator: Any = None

    def __iter__(self) -> Iterator[int]:
        return (self.indices[i] for i in ops.randperm(len(self), generator=self.generator, device="cpu").tolist())

    def __len__(self) -> int:
        return len(self.indices)


@dataclass(eq=False, repr=False)
class WeightedRandomSampler(Sampler[int]):
    """Indices drawn in proportion to their weights."""

    weights: Sequence[float] | Tensor
    num_samples: int
    replacement: bool = True
    generator: Any = None

    def __post_init__(self) -> None:
        self.weights = ops.as_tensor(self.weights, dtype=dtypes.float64, device="cpu")
        if self.weights.ndim != 1 or self.num_samples < 1:
            raise ArgumentError("weights must be a flat sequence, and num_samples positive")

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
