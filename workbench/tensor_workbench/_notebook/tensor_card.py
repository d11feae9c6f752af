"""A tensor in a notebook: its shape, statistics and a heat map, at a cost that does not grow with its size."""

from __future__ import annotations

import base64
import itertools
import math
import struct
import zlib
from html import escape
from typing import Any

import numpy as np

from .._base.errors import WorkbenchError
from .._traces.views.report import size

_SAMPLE = 1 << 22
_MAPS = 6
_MAP_ROWS, _MAP_COLUMNS = 96, 280
_OPEN_VALUES = 64
_TEXT_LENGTH = 6000
# Strength is shown by opacity, so that one image suits light and dark themes.
_POSITIVE, _NEGATIVE, _NAN, _INFINITE = (232, 106, 12), (47, 116, 240), (235, 30, 160), (15, 175, 110)
_HUES = ("#3b82f6", "#e8790c", "#0fa37f", "#a855f7", "#e5488f", "#0aa2c0")
_MUTED = "opacity:0.7"


def tensor_card(tensor: Any) -> str | None:
    """Markup with inline styles alone, which is what a notebook's sanitiser keeps."""
    try:
        dims = tuple(getattr(tensor, "dims", ()))
        plain = (tensor.order(*dims) if dims else tensor).detach()
        values = None if plain.is_meta or not plain.numel() else _sample(plain)
    except WorkbenchError:  # A transform's value has no data to show.
        return None
    parts = [_heading(tensor, plain, dims)]
    if values is not None and values.size > 1:
        parts += [_statistics(values, plain.numel()), _heat_maps(values, plain.shape)]
    text = repr(tensor)
    text = escape(text if len(text) <= _TEXT_LENGTH else text[:_TEXT_LENGTH] + " …")
    listing = f'<pre style="margin:4px 0 0;padding:0;font-size:12px;background-color:transparent">{text}</pre>'
    if plain.numel() > _OPEN_VALUES and values is not None:
        listing = f'<details><summary style="{_MUTED}">values</summary>{listing}</details>'
    return (
        f'<div class="tensor-workbench-tensor" style="font-size:12px;line-height:22px">{"".join(parts)}{listing}</div>'
    )


def _sample(tensor: Any) -> np.ndarray:
    """All the values, or an even grid of them. The axes that are drawn are thinned last."""
    shape = list(tensor.shape)
    steps = [1] * len(shape)
    while math.prod(sizes := [-(-n // step) for n, step in zip(shape, steps, strict=True)]) > _SAMPLE:
        steps[max(range(len(sizes)), key=lambda i: sizes[i] * (64 if i < len(sizes) - 2 and sizes[i] > 1 else 1))] *= 2
    values = np.asarray(tensor[tuple(slice(None, None, step) for step in steps)].cpu().numpy())
    return (np.abs(values) if values.dtype.kind == "c" else values).astype(np.float64)


def _chip(text: str, color: str = "#808080") -> str:
    red, green, blue = bytes.fromhex(color[1:])
    style = f"padding:2px 6px;border-radius:4px;background-color:rgba({red},{green},{blue},0.2)"
    return f'<span style="{style}">{escape(text)}</span> '


def _heading(tensor: Any, plain: Any, dims: tuple[Any, ...]) -> str:
    named = "".join(_chip(f"{dim}={dim.size}", color) for dim, color in zip(dims, itertools.cycle(_HUES)))
    shape = " × ".join(f"{n:,}" for n in plain.shape[len(dims) :]) or ("" if dims else "scalar")
    facts = [str(plain.dtype).rpartition(".")[2], str(plain.device)]
    grad = _chip("requires grad", _HUES[1]) if tensor.requires_grad else ""
    memory = f'<span style="{_MUTED}">{size(plain.numel() * plain.element_size())}</span>'
    name = escape(type(tensor).__name__)
    return f"<div><b>{name}</b> {named}<b>{shape}</b> {''.join(map(_chip, facts))}{grad}{memory}</div>"


def _statistics(values: np.ndarray, total: int) -> str:
    finite, figures = values[np.isfinite(values)], {}
    if finite.size:
        # Scaled, so that the squares of huge values do not overflow.
        scale = np.abs(finite).max() or 1.0
        unit = finite / scale
        figures = {"min": finite.min(), "max": finite.max(), "mean": unit.mean() * scale}
        if finite.size > 1:
            figures["std"] = float(unit.std(ddof=1)) * float(scale)
    text = "".join(f'<span style="{_MUTED}">{name}</span> {value:.4g} &ensp;' for name, value in figures.items())
    for name, number, color in (("NaN", np.isnan(values).sum(), _NAN), ("inf", np.isinf(values).sum(), _INFINITE)):
        label = f"{number:,} {name}"
        text += _chip(label, "#" + bytes(color).hex()) if number else f'<span style="{_MUTED}">{label}</span> &ensp;'
    if values.size < total:
        text += f'<span style="{_MUTED}">in a sample of {values.size:,} of {total:,} values</span>'
    return f"<div>{text}</div>"


def _heat_maps(values: np.ndarray, shape: tuple[int, ...]) -> str:
    """The first few matrices along the last two axes, on one scale."""
    matrices = values.reshape(-1, *np.atleast_2d(values).shape[-2:])
    shown = matrices[:_MAPS]
    scale = np.abs(shown[np.isfinite(shown)]).max(initial=0.0) or 1.0
    columns = _MAP_COLUMNS * 2 // max(len(shown), 1 + (values.ndim > 1))
    style = "display:inline-block;margin:4px 6px 0 0;vertical-align:top;border:1px solid rgba(128,128,128,0.3)"
    images = "".join(
        f'<img alt="heat map" style="{style}" src="data:image/png;base64,{_png(_pixels(m, scale, columns))}">'
        for m in shown
    )
    swatches = [(_NEGATIVE, f"{-scale:.3g}", shown < 0), (_POSITIVE, f"{scale:.3g}", shown > 0)]
    swatches += [(_NAN, "NaN", np.isnan(shown)), (_INFINITE, "inf", np.isinf(shown))]
    key = [f'<span style="color:rgb{color}">■</span> {text}' for color, text, where in swatches if where.any()]
    key += [f"{len(shown)} of {math.prod(shape[:-2]):,}"] * (math.prod(shape[:-2]) > len(shown))
    key_style = f"display:inline-block;margin:2px 4px;font-size:11px;line-height:17px;vertical-align:top;{_MUTED}"
    return f'<div>{images}<span style="{key_style}">{"<br>".join(key)}</span></div>'


def _pixels(matrix: np.ndarray, scale: float, columns: int) -> np.ndarray:
    down, across = -(-matrix.shape[0] // _MAP_ROWS), -(-matrix.shape[1] // columns)
    thinned = np.nan_to_num(matrix[::down, ::across], posinf=0.0, neginf=0.0) / scale
    pixels = np.empty((*thinned.shape, 4), np.uint8)
    pixels[..., :3] = np.where(thinned[..., None] < 0, _NEGATIVE, _POSITIVE)
    pixels[..., 3] = np.round(np.abs(thinned) ** 0.7 * 31) * 8
    # One bad value marks its whole cell, so that thinning cannot hide it.
    for bad, color in ((np.isinf(matrix), _INFINITE), (np.isnan(matrix), _NAN)):
        rows = np.logical_or.reduceat(bad, np.arange(0, bad.shape[0], down), axis=0)
        pixels[np.logical_or.reduceat(rows, np.arange(0, bad.shape[1], across), axis=1)] = (*color, 255)
    zoom = min(18, _MAP_ROWS // len(pixels), columns // pixels.shape[1])
    return pixels.repeat(max(zoom, 18 // len(pixels)), axis=0).repeat(max(zoom, 18 // pixels.shape[1]), axis=1)


def _png(pixels: np.ndarray) -> str:
    def chunk(kind: bytes, data: bytes) -> bytes:
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    height, width, _ = pixels.shape
    header = chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, 8, 6, 0, 0, 0))
    body = chunk(b"IDAT", zlib.compress(b"".join(b"\0" + row.tobytes() for row in pixels)))
    return base64.b64encode(b"\x89PNG\r\n\x1a\n" + header + body + chunk(b"IEND", b"")).decode()
