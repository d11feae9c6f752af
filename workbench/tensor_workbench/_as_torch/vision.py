"""The two C++ operators of torchvision that its detectors need."""

from __future__ import annotations

import itertools

import numpy as np

from .. import _ops as ops
from .._base.errors import ShapeError
from .._core.tensor import Tensor
from .._ops.checks import check
from .._ops.promotion import widened
from ..library import Library


def nms(dets: Tensor, scores: Tensor, iou_threshold: float) -> Tensor:
    """The boxes, best first, that no better kept box overlaps by more than the threshold."""
    if dets.shape != (len(scores), 4) or scores.ndim != 1:
        raise ShapeError(
            f"boxes of shape {list(dets.shape)} need 4 corners and one score each, got {list(scores.shape)}"
        )
    waiting = scores.argsort(descending=True, stable=True).numpy(force=True)
    boxes, kept = widened(dets).numpy(force=True), []
    low, high = boxes[:, :2], boxes[:, 2:]
    areas = (high - low).prod(1)
    with np.errstate(all="ignore"):
        while len(waiting):
            best, waiting = waiting[0], waiting[1:]
            kept.append(best)
            shared = (np.minimum(high[best], high[waiting]) - np.maximum(low[best], low[waiting])).clip(0).prod(1)
            waiting = waiting[~(shared / (areas[best] + areas[waiting] - shared) > iou_threshold)]
    return ops.tensor(np.array(kept, np.int64), device=dets.device)


def _taps(start: Tensor, extent: Tensor, bins: int, size: int, samples: int) -> list[tuple[Tensor, Tensor]]:
    """Along one axis, the positions that each bin of each box averages, with their weights."""
    width = (extent / bins)[:, None]
    counts = width.new_full(width.shape, samples) if samples > 0 else width.ceil()
    edges, taps = start[:, None] + ops.arange(bins, device=start.device) * width, []
    for sample in range(samples if samples > 0 else int(max([1, *counts.flatten().tolist()]))):
        at = edges + (sample + 0.5) * width / counts.clamp(min=1)
        share = ((at >= -1) & (at <= size) & (counts > sample)) / counts.clamp(min=1)
        at = at.clamp(0, size - 1)
        below = at.long()
        taps += [(below, share * (1 - (at - below))), ((below + 1).clamp(max=size - 1), share * (at - below))]
    return taps


def roi_align(
    input: Tensor, rois: Tensor, spatial_scale: float, pooled_height: int, pooled_width: int, sampling_ratio: int,
    aligned: bool,
) -> Tensor:  # fmt: skip
    """Bilinear samples, averaged over the bins of each box. A row of `rois` is an image's number and two corners."""
    batch, channels, height, width = input.shape
    total = widened(input.new_zeros(len(rois), pooled_height, pooled_width, channels))
    check((rois[:, 0] >= 0) & (rois[:, 0] < batch), "a box belongs to an image that is not in the batch")
    corners = widened(rois.detach()[:, 1:]) * spatial_scale - 0.5 * aligned
    extents = corners[:, 2:] - corners[:, :2]
    extents = extents if aligned else extents.clamp(min=1)
    down = _taps(corners[:, 1], extents[:, 1], pooled_height, height, sampling_ratio)
    across = _taps(corners[:, 0], extents[:, 0], pooled_width, width, sampling_ratio)
    pixels, first_rows = input.permute(0, 2, 3, 1).reshape(-1, channels).contiguous(), rois[:, :1].long() * height
    for (rows, by_row), (columns, by_column) in itertools.product(down, across):
        places = ((first_rows + rows) * width)[:, :, None] + columns[:, None]
        total = total + pixels[places] * (by_row[:, :, None] * by_column[:, None])[..., None]
    return total.permute(0, 3, 1, 2).to(input.dtype).contiguous()


def register() -> None:
    library = Library("torchvision", "DEF")
    sizes = "int pooled_height, int pooled_width, int sampling_ratio"
    library.define("nms(Tensor dets, Tensor scores, float iou_threshold) -> Tensor")
    library.define(f"roi_align(Tensor input, Tensor rois, float spatial_scale, {sizes}, bool aligned) -> Tensor")
    for kernel in (nms, roi_align):
        library.impl(kernel.__name__, kernel, "CompositeImplicitAutograd")
