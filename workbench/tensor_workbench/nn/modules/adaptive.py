"""A softmax over many classes that spends less on the rare ones."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

from ... import _ops as ops
from ..._base.errors import ArgumentError, ShapeError
from ..._core.tensor import Tensor
from ..._ops.checks import check
from .._containers import ModuleList, Sequential
from .._module import Module
from .linear import Linear

__all__ = ["AdaptiveLogSoftmaxWithLoss"]
__dir__ = __all__.copy


class _ASMoutput(NamedTuple):
    output: Tensor  # The log-probability of each target.
    loss: Tensor


class AdaptiveLogSoftmaxWithLoss(Module):
    """Classes are sorted by falling frequency. Each cutoff starts a cluster, scored through a narrower projection."""

    def __init__(
        self, in_features: int, n_classes: int, cutoffs: Sequence[int], div_value: float = 4.0,
        head_bias: bool = False, device: Any = None, dtype: Any = None,
    ) -> None:  # fmt: skip
        super().__init__()
        self.cutoffs = [*cutoffs, n_classes]
        if not len(cutoffs) or any(a >= b or a != int(a) for a, b in itertools.pairwise([0, *self.cutoffs])):
            raise ArgumentError(f"cutoffs must be rising integers between 1 and {n_classes - 1}, got {cutoffs}")
        self.in_features, self.n_classes, self.div_value, self.head_bias = in_features, n_classes, div_value, head_bias
        self.shortlist_size, self.n_clusters = self.cutoffs[0], len(cutoffs)
        self.head_size = self.shortlist_size + self.n_clusters
        self.head = Linear(in_features, self.head_size, head_bias, device, dtype)
        self.tail = ModuleList()
        for level, (start, stop) in enumerate(itertools.pairwise(self.cutoffs), 1):
            sizes = (in_features, int(in_features // div_value**level), stop - start)
            self.tail.append(Sequential(*(Linear(a, b, False, device, dtype) for a, b in itertools.pairwise(sizes))))

    def reset_parameters(self) -> None:
        for layer in (self.head, *itertools.chain(*self.tail)):
            layer.reset_parameters()

    def forward(self, input_: Tensor, target_: Tensor) -> _ASMoutput:
        if target_.ndim > 1 or input_.shape[:-1] != target_.shape:
            raise ShapeError(
                f"an input of shape {list(input_.shape)} needs one target a row, got {list(target_.shape)}"
            )
        check((target_ >= 0) & (target_ < self.n_classes), f"a target is not one of the {self.n_classes} classes")
        rows, target = input_.reshape(-1, self.in_features), target_.reshape(-1)
        in_head, output = target, rows.new_zeros(len(rows))
        for cluster, (start, stop) in enumerate(itertools.pairwise(self.cutoffs)):
            members = ((target >= start) & (target < stop)).nonzero()[:, 0]
            if len(members):
                within = self.tail[cluster](rows[members]).log_softmax(1).gather(1, target[members, None] - start)
                output = output.index_copy(0, members, within[:, 0])
                in_head = in_head.index_fill(0, members, self.shortlist_size + cluster)
        output = output + self.head(rows).log_softmax(1).gather(1, in_head[:, None])[:, 0]
        return _ASMoutput(output.view(target_.shape), -output.mean())

    def log_prob(self, input: Tensor) -> Tensor:
        """The log-probability of every class."""
        common, clusters = self.head(input).log_softmax(-1).split([self.shortlist_size, self.n_clusters], -1)
        rare = [tail(input).log_softmax(-1) + clusters[..., i, None] for i, tail in enumerate(self.tail)]
        return ops.cat([common, *rare], -1)

    def predict(self, input: Tensor) -> Tensor:
        """The likeliest class of each row. Only rows whose head points to a cluster pay for the clusters."""
        best = self.head(input).argmax(1)
        unsure = (best >= self.shortlist_size).nonzero()[:, 0]
        return best.index_copy(0, unsure, self.log_prob(input[unsure]).argmax(1)) if len(unsure) else best
