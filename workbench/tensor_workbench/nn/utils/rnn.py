"""Batches of sequences of different lengths."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from ... import _ops as ops
from ..._base.errors import ArgumentError
from ..._core.tensor import Tensor
from .. import functional as F

__all__ = [
    "PackedSequence", "invert_permutation", "pack_padded_sequence", "pack_sequence", "pad_packed_sequence",
    "pad_sequence", "unpack_sequence", "unpad_sequence",
]  # fmt: skip
__dir__ = __all__.copy


def invert_permutation(permutation: Tensor | None) -> Tensor | None:
    """The order that undoes another."""
    return None if permutation is None else permutation.argsort()


class _Fields(NamedTuple):
    data: Tensor
    batch_sizes: Tensor
    sorted_indices: Tensor | None
    unsorted_indices: Tensor | None


class PackedSequence(_Fields):
    """Sequences with no padding: step after step, the rows of those still running, longest sequence first."""

    __slots__ = ()

    def __new__(
        cls, data: Any, batch_sizes: Any = None, sorted_indices: Tensor | None = None,
        unsorted_indices: Tensor | None = None,
    ) -> Self:  # fmt: skip
        if batch_sizes is None:
            data, batch_sizes = data
        if unsorted_indices is None:
            unsorted_indices = invert_permutation(sorted_indices)
        return super().__new__(cls, data, batch_sizes, sorted_indices, unsorted_indices)

    def to(self, *args: Any, **kwargs: Any) -> Self:
        data = self.data.to(*args, **kwargs)
        return type(self)(data, self.batch_sizes, *(x if x is None else x.to(data.device) for x in self[2:]))

    @property
    def is_cuda(self) -> bool:
        return self.data.is_cuda

    def pin_memory(self) -> Self:
        return self

    def is_pinned(self) -> bool:
        return False


def _converting(name: str) -> Callable[..., PackedSequence]:
    return lambda self, *args, **kwargs: self.to(getattr(self.data[:0], name)(*args, **kwargs))


for _name in ("cpu", "cuda", "double", "float", "half", "long", "int", "short", "char", "byte"):
    setattr(PackedSequence, _name, _converting(_name))


def pad_sequence(
    sequences: Sequence[Tensor], batch_first: bool = False, padding_value: float = 0.0, padding_side: str = "right"
) -> Tensor:
    """Stack sequences, each padded to the length of the longest."""
    if not len(sequences) or padding_side not in ("left", "right"):
        raise ArgumentError("pad_sequence needs at least one sequence, and a padding_side of 'left' or 'right'")
    longest, order = max(map(len, sequences)), 1 if padding_side == "right" else -1
    padded = [F.pad(x, (0, 0) * (x.ndim - 1) + (0, longest - len(x))[::order], value=padding_value) for x in sequences]
    return ops.stack(padded, 0 if batch_first else 1)


def pack_padded_sequence(
    input: Tensor, lengths: Tensor | Sequence[int], batch_first: bool = False, enforce_sorted: bool = True
) -> PackedSequence:
    """Drop the padding of a batch, so that a recurrent layer stops at the end of each sequence."""
    input = input.transpose(0, 1) if batch_first else input
    steps = np.array([int(length) for length in lengths])
    if not 0 < len(steps) == input.shape[1] or steps.min() < 1 or steps.max() > len(input):
        raise ArgumentError(f"expected {input.shape[1]} lengths between 1 and {len(input)}, got {steps.tolist()}")
    if enforce_sorted and (np.diff(steps) > 0).any():
        raise ArgumentError("the lengths are not in decreasing order. Sort them, or pass enforce_sorted=False.")
    order = np.argsort(-steps, kind="stable")
    running = np.arange(steps.max())[:, None] < steps[order]
    step, rank = running.nonzero()
    times, columns, *orders = (ops.tensor(x, device=input.device) for x in (step, order[rank], order, order.argsort()))
    return PackedSequence(input[times, columns], ops.from_numpy(running.sum(1)), *(() if enforce_sorted else orders))


def pad_packed_sequence(
    sequence: PackedSequence, batch_first: bool = False, padding_value: float = 0.0, total_length: int | None = None
) -> tuple[Tensor, Tensor]:
    """The padded batch and the lengths of its sequences, in their first order."""
    data, sizes = sequence.data, sequence.batch_sizes.numpy()
    if total_length is not None and total_length < len(sizes):
        raise ArgumentError(f"total_length={total_length} is below the longest sequence's {len(sizes)}")
    running = np.arange(sizes[0]) < sizes[:, None]
    blank = ops.full(
        (total_length or len(sizes), int(sizes[0]), *data.shape[1:]),
        padding_value,
        dtype=data.dtype,
        device=data.device,
    )
    padded = blank.index_put(tuple(ops.tensor(x, device=data.device) for x in running.nonzero()), data)
    lengths = ops.from_numpy(running.sum(0))
    if (order := sequence.unsorted_indices) is not None:
        padded, lengths = padded.index_select(1, order), lengths[order.cpu()]
    return padded.transpose(0, 1) if batch_first else padded, lengths


def pack_sequence(sequences: Sequence[Tensor], enforce_sorted: bool = True) -> PackedSequence:
    """Pack a list of sequences."""
    return pack_padded_sequence(pad_sequence(sequences), [len(x) for x in sequences], enforce_sorted=enforce_sorted)


def unpad_sequence(padded_sequences: Tensor, lengths: Tensor, batch_first: bool = False) -> list[Tensor]:
    """The list of sequences that `pad_sequence` was given."""
    rows = padded_sequences.unbind(0 if batch_first else 1)
    return [row[: int(length)] for row, length in zip(rows, lengths, strict=True)]


def unpack_sequence(packed_sequences: PackedSequence) -> list[Tensor]:
    """The list of sequences that `pack_sequence` was given."""
    return unpad_sequence(*pad_packed_sequence(packed_sequences))
