"""Losses as layers. Each takes its docstring from its function."""

from __future__ import annotations

import dataclasses
import math
from typing import Any

from ..._core.tensor import Tensor
from ..._ops.nn.losses import reduction_of
from .. import functional as F
from .._module import Module
from ._bases import Configured
from .linear import Linear

__all__ = [
    "BCELoss", "BCEWithLogitsLoss", "CTCLoss", "CosineEmbeddingLoss", "CrossEntropyLoss", "GaussianNLLLoss",
    "HingeEmbeddingLoss", "HuberLoss", "KLDivLoss", "L1Loss", "LinearCrossEntropyLoss", "LinearCrossEntropyOptions",
    "MSELoss", "MarginRankingLoss", "MultiLabelMarginLoss", "MultiLabelSoftMarginLoss", "MultiMarginLoss", "NLLLoss",
    "NLLLoss2d", "PoissonNLLLoss", "SmoothL1Loss", "SoftMarginLoss", "TripletMarginLoss",
    "TripletMarginWithDistanceLoss",
]  # fmt: skip
__dir__ = __all__.copy


class _Comparison(Configured):
    def __post_init__(self) -> None:
        super().__post_init__()
        if "size_average" in self._shown:
            reduction = reduction_of(self.reduction, self.size_average, self.reduce)
            vars(self).update(reduction=reduction, size_average=None, reduce=None)

    def forward(self, *args: Tensor, **kwargs: Tensor) -> Tensor:
        """Takes the tensors that the function does: most often `input` and `target`."""
        return self._function(*args, **kwargs, **self._settings())


class _Loss(_Comparison):
    size_average: bool | None = None
    reduce: bool | None = None
    reduction: str = "mean"


class _WeightedLoss(_Loss, afresh=True):
    weight: Tensor | None = None
    size_average: bool | None = None
    reduce: bool | None = None
    reduction: str = "mean"


class _ClassLoss(_WeightedLoss, afresh=True):
    weight: Tensor | None = None
    size_average: bool | None = None
    ignore_index: int = -100
    reduce: bool | None = None
    reduction: str = "mean"


class _MarginLoss(_Loss, afresh=True):
    margin: float = 0.0
    size_average: bool | None = None
    reduce: bool | None = None
    reduction: str = "mean"


class L1Loss(_Loss, function=F.l1_loss): ...


class MSELoss(_Loss, function=F.mse_loss): ...


class SmoothL1Loss(_Loss, function=F.smooth_l1_loss):
    beta: float = 1.0


class HuberLoss(_Loss, function=F.huber_loss, afresh=True):
    reduction: str = "mean"
    delta: float = 1.0


class KLDivLoss(_Loss, function=F.kl_div):
    log_target: bool = False


class BCELoss(_WeightedLoss, function=F.binary_cross_entropy): ...


class BCEWithLogitsLoss(_WeightedLoss, function=F.binary_cross_entropy_with_logits):
    pos_weight: Tensor | None = None


class NLLLoss(_ClassLoss, function=F.nll_loss): ...


class CrossEntropyLoss(_ClassLoss, function=F.cross_entropy):
    label_smoothing: float = 0.0


class MarginRankingLoss(_MarginLoss, function=F.margin_ranking_loss): ...


class CosineEmbeddingLoss(_MarginLoss, function=F.cosine_embedding_loss): ...


class TripletMarginLoss(_Loss, function=F.triplet_margin_loss, afresh=True):
    margin: float = 1.0
    p: float = 2.0
    eps: float = 1e-6
    swap: bool = False
    size_average: bool | None = None
    reduce: bool | None = None
    reduction: str = "mean"


class HingeEmbeddingLoss(_MarginLoss, function=F.hinge_embedding_loss):
    margin: float = 1.0


class SoftMarginLoss(_Loss, function=F.soft_margin_loss): ...


class MultiLabelSoftMarginLoss(_WeightedLoss, function=F.multilabel_soft_margin_loss): ...


class MultiMarginLoss(_WeightedLoss, function=F.multi_margin_loss, afresh=True):
    p: int = 1
    margin: float = 1.0
    weight: Tensor | None = None
    size_average: bool | None = None
    reduce: bool | None = None
    reduction: str = "mean"


class GaussianNLLLoss(_Loss, function=F.gaussian_nll_loss, afresh=True):
    full: bool = False
    eps: float = 1e-6
    reduction: str = "mean"


class PoissonNLLLoss(_Loss, function=F.poisson_nll_loss, afresh=True):
    log_input: bool = True
    full: bool = False
    size_average: bool | None = None
    eps: float = 1e-8
    reduce: bool | None = None
    reduction: str = "mean"


class CTCLoss(_Loss, function=F.ctc_loss, afresh=True):
    blank: int = 0
    reduction: str = "mean"
    zero_infinity: bool = False


class NLLLoss2d(NLLLoss, function=F.nll_loss): ...


class MultiLabelMarginLoss(_Loss, function=F.multilabel_margin_loss): ...


class TripletMarginWithDistanceLoss(Module):
    """`TripletMarginLoss` with any distance, which may be a module that learns."""

    _shown = ("margin", "swap", "reduction")

    def __init__(
        self, *, distance_function: Any = None, margin: float = 1.0, swap: bool = False, reduction: str = "mean"
    ) -> None:
        super().__init__()
        self.distance_function = F.pairwise_distance if distance_function is None else distance_function
        self.margin, self.swap, self.reduction = margin, swap, reduction

    def forward(self, anchor: Tensor, positive: Tensor, negative: Tensor) -> Tensor:
        settings = {name: getattr(self, name) for name in ("distance_function", *self._shown)}
        return F.triplet_margin_with_distance_loss(anchor, positive, negative, **settings)


@dataclasses.dataclass(frozen=True)
class LinearCrossEntropyOptions:
    """How PyTorch splits the work of `linear_cross_entropy`. Here it is done at once."""

    allow_retain_graph: bool = False
    batch_chunk_size: int | None = None
    chunking_method: str | None = "auto"
    acc_policy: str = "auto"
    acc_dtype: Any = None


class LinearCrossEntropyLoss(Module):
    """A linear layer that scores the classes, then `CrossEntropyLoss`."""

    _shown = ("reduction", "ignore_index", "label_smoothing", "options")

    def __init__(
        self, in_features: int, num_classes: int, *, out_features: tuple[int, ...] = (), bias: bool = False,
        device: Any = None, dtype: Any = None, reduction: str = "mean", weight: Tensor | None = None,
        ignore_index: int | None = None, label_smoothing: float = 0.0, options: LinearCrossEntropyOptions | None = None,
    ) -> None:  # fmt: skip
        super().__init__()
        self.register_buffer("weight", weight)
        self.num_classes, self.out_features, self.reduction = num_classes, out_features, reduction
        self.ignore_index, self.label_smoothing, self.options = ignore_index, label_smoothing, options
        self.linear = Linear(in_features, num_classes * math.prod(out_features), bias, device, dtype)

    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        classes, layer = (self.num_classes, *self.out_features), self.linear
        settings = {name: getattr(self, name) for name in ("weight", *self._shown)}
        bias = None if layer.bias is None else layer.bias.view(classes)
        return F.linear_cross_entropy(input, layer.weight.unflatten(0, classes), target, linear_bias=bias, **settings)
