"""Layers' functions as PyTorch's top level spells them, with its C++ order of arguments and its numbered options."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from .. import _ops as ops
from .._autograd.modes import no_grad
from .._core.tensor import Tensor
from . import functional as F
from .functional import (
    adaptive_avg_pool1d,
    avg_pool1d,
    bilinear,
    celu,
    celu_,
    channel_shuffle,
    conv1d,
    conv2d,
    conv3d,
    conv_tbc,
    conv_transpose1d,
    conv_transpose2d,
    conv_transpose3d,
    cosine_similarity,
    group_norm,
    hardshrink,
    layer_norm,
    max_pool1d,
    max_pool1d_with_indices,
    max_pool2d,
    max_pool3d,
    native_channel_shuffle,
    pairwise_distance,
    pdist,
    pixel_shuffle,
    pixel_unshuffle,
    prelu,
    rms_norm,
    rrelu,
    rrelu_,
    selu,
    selu_,
    threshold,
    threshold_,
)
from .modules.rnn import GRU, LSTM, RNN, GRUCell, LSTMCell, RNNCell
from .utils.rnn import PackedSequence

__all__ = [
    "adaptive_avg_pool1d", "adaptive_max_pool1d", "affine_grid_generator", "alpha_dropout", "alpha_dropout_",
    "avg_pool1d", "batch_norm", "batch_norm_update_stats", "bilinear", "binary_cross_entropy_with_logits", "celu",
    "celu_", "channel_shuffle", "constant_pad_nd", "conv1d", "conv2d", "conv3d", "conv_tbc", "conv_transpose1d",
    "conv_transpose2d", "conv_transpose3d", "convolution", "cosine_embedding_loss", "cosine_similarity", "ctc_loss",
    "dropout", "dropout_", "embedding", "embedding_bag", "embedding_renorm_", "feature_alpha_dropout",
    "feature_alpha_dropout_", "feature_dropout", "feature_dropout_", "grid_sampler", "grid_sampler_2d",
    "grid_sampler_3d", "group_norm", "gru", "gru_cell", "hardshrink", "hinge_embedding_loss", "instance_norm", "kl_div",
    "layer_norm", "lstm", "lstm_cell", "margin_ranking_loss", "max_pool1d", "max_pool1d_with_indices", "max_pool2d",
    "max_pool3d", "native_batch_norm", "native_channel_shuffle", "native_dropout", "native_group_norm",
    "native_layer_norm", "norm_except_dim", "pairwise_distance", "pdist", "pixel_shuffle", "pixel_unshuffle",
    "poisson_nll_loss", "prelu", "rms_norm", "rnn_relu", "rnn_relu_cell", "rnn_tanh", "rnn_tanh_cell", "rrelu",
    "rrelu_", "selu", "selu_", "threshold", "threshold_", "triplet_margin_loss",
]  # fmt: skip

_REDUCTIONS = ("none", "mean", "sum")
Optional = Tensor | None


def _dropping(function: Any, inplace: bool) -> Any:
    return lambda input, p, train: function(input, p, train, inplace)


dropout, dropout_, alpha_dropout, alpha_dropout_, feature_dropout, feature_dropout_ = (
    _dropping(function, inplace) for function in (F.dropout, F.alpha_dropout, F.dropout2d) for inplace in (False, True)
)
feature_alpha_dropout, feature_alpha_dropout_ = (_dropping(F.feature_alpha_dropout, flag) for flag in (False, True))


def native_dropout(input: Tensor, p: float, train: bool | None) -> tuple[Tensor, Tensor]:
    scale = F.dropout(ops.ones_like(input), p, train is not False)
    return input * scale, scale != 0


def _numbering(loss: Any, *settings: tuple[str, Any], tensors: int = 2) -> Any:
    """A loss that takes its tensors, its settings and the number of a reduction, which is by default the mean."""
    names = [name for name, _ in settings] + ["reduction"]

    def call(*args: Any, **kwargs: Any) -> Tensor:
        given = {**dict(settings), "reduction": 1, **dict(zip(names, args[tensors:], strict=False)), **kwargs}
        return loss(*args[:tensors], **given | {"reduction": _REDUCTIONS[given["reduction"]]})

    call.__name__ = call.__qualname__ = loss.__name__
    call.__doc__ = f"`nn.functional.{loss.__name__}`, whose reduction is 0 (none), 1 (mean) or 2 (sum)."
    return call


binary_cross_entropy_with_logits = _numbering(
    F.binary_cross_entropy_with_logits, ("weight", None), ("pos_weight", None)
)
cosine_embedding_loss = _numbering(F.cosine_embedding_loss, ("margin", 0.0), tensors=3)
margin_ranking_loss = _numbering(F.margin_ranking_loss, ("margin", 0.0), tensors=3)
hinge_embedding_loss = _numbering(F.hinge_embedding_loss, ("margin", 1.0))
kl_div = _numbering(F.kl_div)
poisson_nll_loss = _numbering(F.poisson_nll_loss, ("log_input", True), ("full", False), ("eps", 1e-8))
triplet_margin_loss = _numbering(
    F.triplet_margin_loss, ("margin", 1.0), ("p", 2), ("eps", 1e-6), ("swap", False), tensors=3
)


def ctc_loss(
    log_probs: Tensor, targets: Tensor, input_lengths: Any, target_lengths: Any, blank: int = 0, reduction: int = 1,
    zero_infinity: bool = False,
) -> Tensor:  # fmt: skip
    return F.ctc_loss(log_probs, targets, input_lengths, target_lengths, blank, _REDUCTIONS[reduction], zero_infinity)


def adaptive_max_pool1d(input: Tensor, output_size: Any) -> tuple[Tensor, Tensor]:
    return F.adaptive_max_pool1d(input, output_size, True)


def affine_grid_generator(theta: Tensor, size: Sequence[int], align_corners: bool) -> Tensor:
    return F.affine_grid(theta, size, align_corners)


def grid_sampler(
    input: Tensor, grid: Tensor, interpolation_mode: int, padding_mode: int, align_corners: bool
) -> Tensor:
    mode, padding = (
        ("bilinear", "nearest", "bicubic")[interpolation_mode],
        ("zeros", "border", "reflection")[padding_mode],
    )
    return F.grid_sample(input, grid, mode, padding, align_corners)


grid_sampler_2d = grid_sampler_3d = grid_sampler


def constant_pad_nd(input: Tensor, pad: Sequence[int], value: float = 0) -> Tensor:
    return F.pad(input, pad, value=value)


def convolution(
    input: Tensor, weight: Tensor, bias: Optional, stride: Any, padding: Any, dilation: Any, transposed: bool,
    output_padding: Any, groups: int,
) -> Tensor:  # fmt: skip
    if transposed:
        spread = getattr(F, f"conv_transpose{weight.ndim - 2}d")
        return spread(input, weight, bias, stride, padding, output_padding, groups, dilation)
    return getattr(F, f"conv{weight.ndim - 2}d")(input, weight, bias, stride, padding, dilation, groups)


def embedding(
    weight: Tensor, indices: Tensor, padding_idx: int = -1, scale_grad_by_freq: bool = False, sparse: bool = False
) -> Tensor:
    return F.embedding(indices, weight, None if padding_idx < 0 else padding_idx, None, 2, scale_grad_by_freq, sparse)


def embedding_bag(
    weight: Tensor, indices: Tensor, offsets: Tensor, scale_grad_by_freq: bool = False, mode: int = 0,
    sparse: bool = False, per_sample_weights: Optional = None, include_last_offset: bool = False,
    padding_idx: int | None = None,
) -> tuple[Tensor, ...]:  # fmt: skip
    """The bags, then three empty tensors where PyTorch returns what its own backward pass needs."""
    options = (scale_grad_by_freq, ("sum", "mean", "max")[mode], sparse, per_sample_weights, include_last_offset)
    return F.embedding_bag(indices, weight, offsets, None, 2, *options, padding_idx), *[indices.new_empty(0)] * 3


def embedding_renorm_(input: Tensor, indices: Tensor, max_norm: float, norm_type: float) -> Tensor:
    F.embedding(indices, input, None, max_norm, norm_type)
    return input


def batch_norm(
    input: Tensor, weight: Optional, bias: Optional, running_mean: Optional, running_var: Optional, training: bool,
    momentum: float, eps: float, cudnn_enabled: bool,
) -> Tensor:  # fmt: skip
    return F.batch_norm(input, running_mean, running_var, weight, bias, training, momentum, eps)


def instance_norm(
    input: Tensor, weight: Optional, bias: Optional, running_mean: Optional, running_var: Optional,
    use_input_stats: bool, momentum: float, eps: float, cudnn_enabled: bool,
) -> Tensor:  # fmt: skip
    return F.instance_norm(input, running_mean, running_var, weight, bias, use_input_stats, momentum, eps)


@no_grad()
def batch_norm_update_stats(input: Tensor, running_mean: Optional, running_var: Optional, momentum: float) -> Any:
    F.batch_norm(input, running_mean, running_var, None, None, True, momentum)
    return ops.var_mean(input, (0, *range(2, input.ndim)), correction=0)[::-1]


def _mean_and_scale(rows: Tensor, eps: float, shape: Sequence[int]) -> tuple[Tensor, Tensor]:
    variance, mean = ops.var_mean(rows.detach(), -1, correction=0)
    return mean.reshape(shape), (variance + eps).rsqrt().reshape(shape)


def native_batch_norm(
    input: Tensor, weight: Optional, bias: Optional, running_mean: Optional, running_var: Optional, training: bool,
    momentum: float, eps: float,
) -> Any:  # fmt: skip
    statistics = _mean_and_scale(input.transpose(0, 1).flatten(1), eps, (-1,)) if training else [input.new_empty(0)] * 2
    return F.batch_norm(input, running_mean, running_var, weight, bias, training, momentum, eps), *statistics


def native_layer_norm(
    input: Tensor, normalized_shape: Sequence[int], weight: Optional, bias: Optional, eps: float
) -> Any:
    rank = len(normalized_shape)
    statistics = _mean_and_scale(input.flatten(-rank), eps, (*input.shape[:-rank], *[1] * rank))
    return F.layer_norm(input, normalized_shape, weight, bias, eps), *statistics


def native_group_norm(
    input: Tensor, weight: Optional, bias: Optional, N: int, C: int, HxW: int, group: int, eps: float
) -> Any:
    statistics = _mean_and_scale(input.reshape(N, group, C // group * HxW), eps, (N, group))
    return F.group_norm(input, group, weight, bias, eps), *statistics


def norm_except_dim(v: Tensor, pow: int = 2, dim: int = 0) -> Tensor:
    if dim == -1:
        return v.norm(pow)
    return v[..., None].norm(pow, [axis for axis in range(v.ndim + 1) if axis != dim % v.ndim], True)[..., 0]


def _holding(layer: Any, tensors: Sequence[Optional]) -> Any:
    """A layer that was made without memory, with these tensors in place of its parameters."""
    names = [name for name, parameter in layer._parameters.items() if parameter is not None]
    layer._parameters.update(zip(names, tensors, strict=True))
    return layer


def _cell(kind: Any, **options: Any) -> Any:
    def step(input: Tensor, hx: Any, w_ih: Tensor, w_hh: Tensor, b_ih: Optional = None, b_hh: Optional = None) -> Any:
        cell = kind(w_ih.shape[1], w_hh.shape[1], device="meta", **options)
        return _holding(cell, (w_ih, w_hh, b_ih, b_hh)).forward(input, hx)

    return step


def _stack(kind: Any, **options: Any) -> Any:
    def run(input: Tensor, *args: Any) -> tuple[Tensor, ...]:
        packed = not isinstance(args[2], bool)  # Then the batch sizes come second, and `batch_first` not at all.
        hx, params, has_biases, num_layers, dropout, train, bidirectional = args[packed : packed + 7]
        hidden, width = len(params[0]) // kind._gates, params[1].shape[1]
        settings = {
            "dropout": dropout,
            "bidirectional": bidirectional,
            "batch_first": not packed and args[7],
            **options,
        }
        settings |= {"proj_size": width} if width != hidden else {}
        layer = kind(input.shape[-1], hidden, num_layers, bias=has_biases, device="meta", **settings).train(train)
        output, state = _holding(layer, params).forward(PackedSequence(input, args[0]) if packed else input, hx)
        return output.data if packed else output, *([state] if isinstance(state, Tensor) else state)

    return run


lstm_cell, gru_cell, rnn_tanh_cell = _cell(LSTMCell), _cell(GRUCell), _cell(RNNCell)
lstm, gru, rnn_tanh = _stack(LSTM), _stack(GRU), _stack(RNN)
rnn_relu_cell, rnn_relu = _cell(RNNCell, nonlinearity="relu"), _stack(RNN, nonlinearity="relu")
