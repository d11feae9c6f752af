"""The card as a still picture, with inline styles alone, which is what a notebook's sanitiser keeps."""

from __future__ import annotations

import base64
import itertools
import math
import struct
import zlib
from html import escape

import numpy as np

from .elements import Block
from .summary import Summary

_MAP_HEIGHT = 96
_OPEN_VALUES = 64
# Strength is shown by opacity, so that one image suits light and dark themes.
_POSITIVE, _NEGATIVE, _NAN, _INFINITE = (232, 106, 12), (47, 116, 240), (235, 30, 160), (15, 175, 110)
_HUES = ("#3b82f6", "#e8790c", "#0fa37f", "#a855f7", "#e5488f", "#0aa2c0")
_MUTED = "opacity:0.7"


def markup(summary: Summary) -> str:
    parts = [_heading(summary)]
    if summary.statistics:
        parts += [_statistics(summary), _pictures(summary)]
    style = "margin:4px 0 0;padding:0;font-size:12px;background-color:transparent"
    listing = f'<pre style="{style}">{escape(summary.text)}</pre>'
    if math.prod(summary.shape) > _OPEN_VALUES and summary.statistics:
        listing = f'<details><summary style="{_MUTED}">values</summary>{listing}</details>'
    return (
        f'<div class="tensor-workbench-tensor" style="font-size:12px;line-height:22px">{"".join(parts)}{listing}</div>'
    )


def _chip(text: str, color: str = "#808080") -> str:
    red, green, blue = bytes.fromhex(color[1:])
    style = f"padding:2px 6px;border-radius:4px;background-color:rgba({red},{green},{blue},0.2)"
    return f'<span style="{style}">{escape(text)}</span> '


def _muted(text: str) -> str:
    return f'<span style="{_MUTED}">{text}</span>'


def _heading(summary: Summary) -> str:
    dims = zip(summary.dims, summary.shape, itertools.cycle(_HUES))
    named = "".join(_chip(f"{dim}={size}", color) for dim, size, color in dims)
    shape = " × ".join(f"{n:,}" for n in summary.shape[len(summary.dims) :]) or ("" if named else "scalar")
    facts = "".join(map(_chip, summary.facts)) + (_chip("requires grad", _HUES[1]) if summary.requires_grad else "")
    return f"<div><b>{escape(summary.kind)}</b> {named}<b>{shape}</b> {facts}{_muted(summary.memory)}</div>"


def _statistics(summary: Summary) -> str:
    assert summary.statistics
    text = _chip("magnitudes", _HUES[3]) if summary.magnitudes else ""
    text += "".join(f"{_muted(name)} {value} &ensp;" for name, value in summary.figures().items())
    for name, color in (("NaN", _NAN), ("inf", _INFINITE)):
        found = summary.statistics.found.get(name)
        text += _chip(f"{found.value:,} {name}", "#" + bytes(color).hex()) if found else f"{_muted(f'0 {name}')} &ensp;"
    return f"<div>{text}</div>"


def _tiles(block: Block, roles: list[str]) -> np.ndarray:
    """A block's values by tile, row, column and colour."""
    order = ("slice", "tiles", "rows", "columns", "colour")
    sizes = [block.shape[roles.index(role)] if role in roles else 1 for role in order[1:]]
    axes = sorted(range(len(roles)), key=lambda axis: order.index(roles[axis]))
    return block.values.transpose(axes).reshape(sizes).astype(np.float64)


def _pictures(summary: Summary) -> str:
    """The first few matrices or images, then all the elements pooled into one, unless those show them all."""
    assert summary.overview
    tiles = list(_tiles(summary.first, summary.roles)) if summary.first else []
    partial = not summary.first or summary.first.ranges != summary.overview.ranges
    tiles += list(_tiles(summary.overview, summary.roles)) * partial
    shown = np.concatenate([tile.ravel() for tile in tiles])
    finite = shown[np.isfinite(shown)]
    scale = np.abs(finite).max(initial=0.0) or 1.0
    style = "display:inline-block;margin:4px 6px 0 0;vertical-align:top;border:1px solid rgba(128,128,128,0.3)"
    images = "".join(
        f'<img alt="{"image" if tile.shape[2] > 1 else "heat map"}" style="{style}" '
        f'src="data:image/png;base64,{_png(_pixels(tile, scale, 560 // len(tiles)))}">'
        for tile in tiles
    )
    swatches = [(_NEGATIVE, f"{-scale:.3g}", shown < 0), (_POSITIVE, f"{scale:.3g}", shown > 0)]
    swatches += [(_NAN, "NaN", np.isnan(shown)), (_INFINITE, "inf", np.isinf(shown))]
    key = [f'<span style="color:rgb{color}">■</span> {text}' for color, text, where in swatches if where.any()]
    key += [f"the first {len(tiles) - 1}, then all pooled"] * (partial and len(tiles) > 1)
    key_style = f"display:inline-block;margin:2px 4px;font-size:11px;line-height:17px;vertical-align:top;{_MUTED}"
    return f'<div>{images}<span style="{key_style}">{"<br>".join(key)}</span></div>'


def _pixels(tile: np.ndarray, scale: float, width: int) -> np.ndarray:
    unit = np.nan_to_num(tile, posinf=0.0, neginf=0.0) / scale
    pixels = np.full((*tile.shape[:2], 4), 255, np.uint8)
    if tile.shape[2] == 3:
        pixels[..., :3] = (unit - unit.min()) / (np.ptp(unit) or 1.0) * 255
    else:
        pixels[..., :3] = np.where(unit < 0, _NEGATIVE, _POSITIVE)
        pixels[..., 3] = np.round(np.abs(unit[..., 0]) ** 0.7 * 31) * 8
    for bad, color in ((np.isinf(tile), _INFINITE), (np.isnan(tile), _NAN)):
        pixels[bad.any(2)] = (*color, 255)
    rows, columns = tile.shape[:2]
    zoom = max(min(18, _MAP_HEIGHT // rows, width // columns), 1)
    return pixels.repeat(max(zoom, 18 // rows), axis=0).repeat(max(zoom, 18 // columns), axis=1)


def _png(pixels: np.ndarray) -> str:
    def chunk(kind: bytes, data: bytes) -> bytes:
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    height, width, _ = pixels.shape
    header = chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, 8, 6, 0, 0, 0))
    body = chunk(b"IDAT", zlib.compress(b"".join(b"\0" + row.tobytes() for row in pixels)))
    return base64.b64encode(b"\x89PNG\r\n\x1a\n" + header + body + chunk(b"IEND", b"")).decode()
