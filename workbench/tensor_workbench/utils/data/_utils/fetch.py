"""Making one batch, in whichever process does the loading."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from .... import _ops as ops
from ..dataset import IterableDataset, Subset, TensorDataset, items_of
from .collate import default_collate

END = object()  # In place of a batch: the stream has no more.


@dataclass
class Fetcher:
    dataset: Any
    collate: Callable[[Any], Any]
    in_batches: bool
    drop_last: bool

    def start(self) -> Callable[[Any], Any]:
        """Begin a pass. The result makes a batch of what a sampler gave, which for a stream is only a count."""
        if not isinstance(self.dataset, IterableDataset):
            return self._indexed
        stream, has_ended = iter(self.dataset), False

        def fetch(entry: Any) -> Any:
            nonlocal has_ended  # Some iterators start again after their end.
            wanted = len(entry) if self.in_batches else 1
            items: list[Any] = []
            while len(items) < wanted and not has_ended:
                item = next(stream, END)
                has_ended = item is END
                items += [] if has_ended else [item]
            if len(items) < (wanted if self.drop_last else 1):
                return END
            return self.collate(items if self.in_batches else items[0])

        return fetch

    def _indexed(self, entry: Any) -> Any:
        dataset = self.dataset
        if not self.in_batches:
            return self.collate(dataset[entry])
        while type(dataset) is Subset:
            entry, dataset = [dataset.indices[i] for i in entry], dataset.dataset
        if type(dataset) is TensorDataset and self.collate is default_collate and all(type(i) is int for i in entry):
            return list(dataset[ops.tensor(entry, device="cpu")])  # One gather in place of a stack of rows.
        return self.collate(items_of(dataset, entry))
