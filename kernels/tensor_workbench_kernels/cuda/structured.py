"""The kernels of `reference`, from generated kernels over strided views and the library's matrix products.

None of them checks its indices: see `checks`.
"""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from .. import backend
from .. import expr as E
from ..backend import SCANS
from ..layout import Ints, dense_strides, is_half, with_size
from ..rewrite import COMBINE, identity
from ..windows import Windows, count_windows
from . import gemm, generate, runtime
from .array import Array, empty
from .programs import apply, compact, contiguous, convert, copied, kernels, this
from .schedule import Index, Launch

SCAN_CHUNK = 2048
_FEW = 512


def reshape(x: Array, *shape: int) -> Array:
    return contiguous(x).reshape(shape)


def full(shape: Ints, value: Any, dtype: Any) -> Array:
    return copied(empty(shape, dtype), np.dtype(dtype).type(value))


def widened(x: Array, dtype: Any = None) -> Array:
    """In `dtype`, or else in a type that has arithmetic and atomics."""
    dtype = dtype or (np.float32 if is_half(x.dtype) else np.int32 if x.dtype.itemsize < 4 else x.dtype)
    return x if x.dtype == dtype else compact(x, dtype)


@kernels.function
def flip(x: Array, axes: Ints) -> Array:
    return compact(functools.reduce(Array.flip, axes, x))


@functools.lru_cache(maxsize=4096)
def _product(a: tuple[Ints, Ints], b: tuple[Ints, Ints], dtype: np.dtype) -> tuple[Ints, Any, gemm.Gemm | None]:
    """From two shapes with their strides: the result's shape, any shapes to pack them in, and the call of cuBLAS."""
    batch, depth = np.broadcast_shapes(a[0][:-2], b[0][:-2]), a[0][-1]
    shape, packed, factors = (*batch, a[0][-2], b[0][-1]), [], list[Any]()
    if not (math.prod(shape) * depth and gemm.supports(shape, depth, dtype)):
        return shape, (), None
    for size, strides in (a, b):
        whole = size if math.prod(size[:-2]) == 1 else (*batch, *size[-2:])
        found = gemm.matrices(size, strides, dtype.itemsize, batch)
        packed.append(None if found else whole)
        factors.append(found or gemm.matrices(whole, dense_strides(whole, dtype.itemsize), dtype.itemsize, batch))
    return shape, packed, gemm.describe(shape, depth, *factors)


def _multiplying(a: Array, b: Array, out: Array) -> Any:
    return runtime.queued("matmul", flops=2 * out.size * a.shape[-1], bytes=a.nbytes + b.nbytes + out.nbytes)


@kernels.function
def matmul(a: Array, b: Array) -> Array:
    shape, packed, how = _product((a.shape, a.strides), (b.shape, b.strides), a.dtype)
    driver = runtime.driver()
    if how and not driver.cautious:
        a, b = (copied(empty(whole, x.dtype), x) if whole else x for x, whole in zip((a, b), packed, strict=True))
        with _multiplying(a, b, out := empty(shape, a.dtype)):
            driver.gemm(how, b, a, out)
        return out
    if not (a.size and b.size):
        return full(shape, 0, a.dtype)
    left, right = widened(a), widened(b)
    with _multiplying(left, right, out := empty(shape, left.dtype)):
        driver.xp.matmul(driver.view(left), driver.view(right), out=driver.view(out))
    return contiguous(out, a.dtype)


@kernels.function
def checked(x: Array, valid: Array, message: str) -> Array:
    return compact(x)


def _wrap_index(index: E.Expr, size: E.Expr) -> E.Expr:
    return E.where(index < 0, index + size, index)


@kernels.function
def wrap_index(index: Array, size: int) -> Array:
    return apply(_wrap_index, [widened(index, np.int64), np.int64(size)], index.shape)


def _along(x: Array, axis: int, number: int) -> tuple[Array, Index]:
    """An array's first slice along the axis, and how an index reaches the others."""
    return x.narrow(axis, 0, 1), Index(number, x.shape[axis], x.strides[axis] // x.dtype.itemsize)


def _gather(index: E.Expr, x: E.Expr) -> E.Expr:
    return x


def _pick(x: Array, index: Array, axis: int) -> Array:
    """An index that is out of range gives zero."""
    out = empty(np.broadcast_shapes(with_size(x.shape, axis, 1), index.shape), x.dtype)
    for part, target in zip(x.parts(), out.parts(), strict=True) if out.size else ():
        first, along = _along(part, axis, 1)
        apply(_gather, [index, first], out.shape, out=[target], index=along)
    return out


@kernels.function
def gather(x: Array, index: Array, axis: int) -> Array:
    return _pick(x, index, axis)


def _trial(found: E.Expr, step: E.Expr, size: E.Expr) -> E.Expr:
    return E.call("minimum", found + step, size) - 1


def _advance(probe: E.Expr, value: E.Expr, place: E.Expr, found: E.Expr, right: bool) -> E.Expr:
    return E.where((probe <= value if right else probe < value) | E.call("ne", value, value), place + 1, found)


@kernels.function
def search(rows: Array, values: Array, right: bool) -> Array:
    rows, values, found, size = widened(rows), widened(values), full(values.shape, 0, np.int64), rows.shape[-1]
    for bit in reversed(range(size.bit_length())):
        place = apply(_trial, [found, np.int64(1 << bit), np.int64(size)], found.shape)
        found = apply(_advance, [_pick(rows, place, -1), values, place, found], found.shape, right)
    return found


def _weighted_sum(picked: E.Expr, weights: E.Expr) -> E.Expr:
    wide = np.float32 if is_half(picked.dtype) else picked.dtype
    return E.call("sum", picked.to(wide) * weights.to(wide))


@kernels.function
def mix(x: Array, weights: Array, index: Array) -> Array:
    lead, terms = x.shape[:-2], index.shape[-2:]
    picked = reshape(_pick(x, reshape(index, *lead, 1, math.prod(terms)), -1), *x.shape[:-1], *terms)
    totals = apply(_weighted_sum, [picked, reshape(weights, *lead, 1, *terms)], picked.shape, axes=(-2,))
    return reshape(totals, *x.shape[:-1], terms[1])


def _product_of(x: E.Expr, y: E.Expr) -> E.Expr:
    return x * y


@kernels.function
def unmix(y: Array, weights: Array, index: Array, size: int) -> Array:
    y, weights = widened(y), widened(weights)
    x = full((*y.shape[:-1], size), 0, y.dtype)
    for t in range(index.shape[-2] * (y.size > 0)):
        store_scatter(x, index.narrow(-2, t, 1), apply(_product_of, [y, weights.narrow(-2, t, 1)], y.shape), -1, "sum")
    return x


@kernels.function
def weigh(y: Array, x: Array, index: Array) -> Array:
    lead, terms = x.shape[:-2], index.shape[-2:]
    picked = reshape(_pick(x, reshape(index, *lead, 1, math.prod(terms)), -1), *x.shape[:-1], *terms)
    totals = apply(_weighted_sum, [picked, reshape(y, *y.shape[:-1], 1, terms[1])], picked.shape, axes=(-3,))
    return reshape(totals, *index.shape)


def _scatter(index: E.Expr, source: E.Expr, dtype: np.dtype) -> E.Expr:
    return source.to(dtype)


def _iota() -> E.Expr:
    return E.position()


def _slice(x: Array, axis: int, position: int) -> Array:
    """One position of an axis, along which `x` may broadcast."""
    return x.narrow(axis, min(position, x.shape[axis] - 1), 1)


def _combine_at(out: Array, index: Array, source: Array, shape: Ints, axis: int, mode: str) -> None:
    store = "store" if mode == "set" else f"atomic_{mode}"
    for target, part in zip(out.parts(), source.parts(), strict=True):
        first, along = _along(target, axis, 2)
        apply(_scatter, [index, part], shape, target.dtype, out=[first], index=along, store=store)


def _require_real_product(x: Array, kind: str) -> None:
    if x.dtype.kind == "c" and kind != "sum":
        raise NotImplementedError("this product of complex numbers has no CUDA kernel; compute it on the cpu")


def _last_writer(index: E.Expr, order: E.Expr, last: E.Expr) -> E.Expr:
    return E.where(E.call("eq", order, last), index, -1)


def _unless_repeated(index: E.Expr, order: E.Expr, other: E.Expr, other_order: E.Expr) -> E.Expr:
    return E.call("amin", E.where(E.call("eq", index, other) & (order < other_order), -1, index))


def _without_repeats(index: Array, count: int, size: int, axis: int) -> Array:
    """With -1 for each index that comes again later."""
    index = index.look([n if step else 1 for n, step in zip(index.shape, index.strides, strict=True)], index.strides)
    shape, order = with_size(index.shape, axis, count), apply(_iota, [], with_size((1,) * index.ndim, axis, count))
    if count <= _FEW:  # Compare all pairs, along one more axis.
        own = [x.look((*x.shape, 1), (*x.strides, 0)) for x in (index, order)]
        pairs = [*own, *(x.swap(axis - 1, -1) for x in own)]
        return apply(_unless_repeated, pairs, (*shape, count), axes=(-1,)).reshape(shape)
    last = empty(with_size(shape, axis, size), np.int64)  # Only the places named are ever touched.
    _combine_at(last, index, full((), 0, np.int64), shape, axis, "set")
    _combine_at(last, index, order, shape, axis, "amax")
    return apply(_last_writer, [index, order, _pick(last, index, axis)], shape)


def store_scatter(x: Array, index: Array, source: Array, axis: int, mode: str) -> None:
    """`scatter`, in place. Only "set" takes elements of fewer than four bytes."""
    count = np.broadcast_shapes(index.shape, source.shape)[axis]
    if not math.prod(shape := with_size(x.shape, axis, count)):
        return
    if mode == "set" and count > 1:
        index = _without_repeats(index, count, x.shape[axis], axis)
    if backend.repeatable and mode in ("sum", "prod"):  # Within one slice, no two elements go to one place.
        for turn in range(count):
            places, values = _slice(index, axis, turn), _slice(source, axis, turn)
            _combine_at(x, places, values, with_size(shape, axis, 1), axis, mode)
    else:
        _combine_at(x, index, source, shape, axis, mode)


@kernels.function
def scatter(x: Array, index: Array, source: Array, axis: int, mode: str) -> Array:
    _require_real_product(x, "sum" if mode == "set" else mode)
    out = compact(x) if mode == "set" or x.dtype.itemsize >= 4 else widened(x)
    store_scatter(out, index, source, axis, mode)
    return contiguous(out, x.dtype)


def _carry(before: E.Expr, x: E.Expr, kind: str) -> E.Expr:
    return E.call(COMBINE[kind], before, x)


def _scan_rows(x: Array, kind: str) -> Array:
    rows, length = x.size // x.shape[-1], x.shape[-1]
    if length <= SCAN_CHUNK:
        out, sizes = empty(x.shape, x.dtype), {"rows": rows, "length": length, "turns": -(-length // generate.WARP)}
        Launch(generate.scan(kind, x.dtype), rows * generate.WARP, sizes, 2 * x.nbytes)(contiguous(x), out)
        return out
    chunks = -(-length // SCAN_CHUNK)
    padded = full((*x.shape[:-1], chunks * SCAN_CHUNK), identity(kind, x.dtype), x.dtype)
    copied(padded.narrow(-1, 0, length), x)
    out = _scan_rows(reshape(padded, rows, chunks, SCAN_CHUNK), kind)
    totals = _scan_rows(out.narrow(-1, SCAN_CHUNK - 1, 1).swap(), kind).swap()
    later = out.narrow(1, 1, chunks - 1)
    apply(_carry, [totals.narrow(1, 0, chunks - 1), later], later.shape, kind, out=[later])
    return reshape(out, *padded.shape).narrow(-1, 0, length)


def scan(x: Array, axis: int, kind: str) -> Array:
    _require_real_product(x, kind)
    if not x.size:
        return compact(x)
    parts = [_scan_rows(widened(part.swap(axis, -1)), kind).swap(axis, -1) for part in x.parts()]
    if len(parts) == 1:
        return contiguous(parts[0], x.dtype)
    out = empty(x.shape, x.dtype)
    for target, part in zip(out.parts(), parts, strict=True):
        copied(target, part)
    return out


for _name, _kind in SCANS.items():
    kernels.function(functools.partial(scan, kind=_kind), _name)


def _spread(windows: Windows, values: Array) -> Array:
    """The transpose of `windows.of`."""
    wide, lead = widened(values), values.shape[: -2 * len(windows.size)]
    image = full((*lead, *windows.size), 0, wide.dtype)
    total = full((*lead, *windows.span), 0, wide.dtype) if windows.leave_the_image else image
    view = total.look(*windows.within(total))
    turns = [(wide, view)]
    for axis, size in enumerate(windows.kernel, len(lead)) if backend.repeatable else ():  # One offset at a time.
        turns = [(_slice(a, axis, i), _slice(b, axis, i)) for a, b in turns for i in range(size)]
    for part, target in turns:
        apply(convert, [part], target.shape, wide.dtype, out=[target], store="atomic_sum")
    if total is not image:
        inside, spanned = windows.overlap(image, total)
        copied(image.look(*inside), total.look(*spanned))
    return image


def _by_group(x: Array, groups: int) -> Array:
    return reshape(x, x.shape[0], groups, x.shape[1] // groups, math.prod(x.shape[2:]))


def _filters(w: Array, groups: int) -> Array:
    return reshape(w, groups, w.shape[0] // groups, math.prod(w.shape[1:]))


def _columns(x: Array, windows: Windows, groups: int) -> Array:
    rows = x.shape[1] // groups * math.prod(windows.kernel)
    return reshape(windows.of(this, x), x.shape[0], groups, rows, math.prod(windows.number))


def _sum(x: E.Expr, dtype: np.dtype) -> E.Expr:
    return E.call("sum", x.to(np.float32) if is_half(x.dtype) else x).to(dtype)


@kernels.function
def conv(x: Array, w: Array, stride: Ints, padding: Ints, dilation: Ints, groups: int) -> Array:
    how = (x.shape[2:], w.shape[2:], stride, padding, dilation)
    windows = Windows(*how, count_windows(*how))
    return reshape(matmul(_filters(w, groups), _columns(x, windows, groups)), x.shape[0], w.shape[0], *windows.number)


@kernels.function
def conv_input_grad(g: Array, w: Array, size: Ints, stride: Ints, padding: Ints, dilation: Ints, groups: int) -> Array:
    columns = matmul(_filters(widened(w), groups).swap(), _by_group(widened(g), groups))
    values = reshape(columns, g.shape[0], w.shape[1] * groups, *w.shape[2:], *g.shape[2:])
    return _spread(Windows(size, w.shape[2:], stride, padding, dilation, g.shape[2:]), values)


@kernels.function
def conv_weight_grad(g: Array, x: Array, size: Ints, stride: Ints, padding: Ints, dilation: Ints, groups: int) -> Array:
    windows = Windows(x.shape[2:], size, stride, padding, dilation, g.shape[2:])
    each = matmul(_by_group(widened(g), groups), _columns(widened(x), windows, groups).swap())
    return reshape(apply(_sum, [each], each.shape, g.dtype, axes=(-4,)), g.shape[1], x.shape[1] // groups, *size)


def _pool_argmax(x: E.Expr, place: E.Expr) -> E.Expr:
    x, nowhere = x.to(np.float32) if is_half(x.dtype) else x, identity("amin", E.INT64)
    best = (E.call("eq", x, E.call("amax", x)) | E.call("ne", x, x)) & (place >= 0)
    first = E.call("amin", E.where(best, place, nowhere))
    return E.where(E.call("eq", first, nowhere), 0, first)


@kernels.function
def pool_argmax(x: Array, kernel: Ints, stride: Ints, padding: Ints, dilation: Ints, out: Ints) -> Array:
    windows = Windows(x.shape[-len(kernel) :], kernel, stride, padding, dilation, out)
    values, places = (
        windows.of(this, x, identity("amax", x.dtype)),
        windows.of(this, apply(_iota, [], windows.size), -1),
    )
    found = apply(_pool_argmax, [values, places], values.shape, axes=windows.kernel_axes)
    return reshape(found, *x.shape[: -len(kernel)], *out)


def _window_max(x: E.Expr) -> E.Expr:
    return E.call("amax", x.to(np.float32) if is_half(x.dtype) else x).to(x.dtype)


@kernels.function
def window_max(x: Array, kernel: Ints, stride: Ints, padding: Ints, dilation: Ints, out: Ints) -> Array:
    windows = Windows(x.shape[-len(kernel) :], kernel, stride, padding, dilation, out)
    values = windows.of(this, x, identity("amax", x.dtype))
    return reshape(apply(_window_max, [values], values.shape, axes=windows.kernel_axes), *x.shape[: -len(kernel)], *out)


@kernels.function
def window_sum(x: Array, kernel: Ints, stride: Ints, padding: Ints, out: Ints) -> Array:
    windows = Windows.plain(x.shape[-len(kernel) :], kernel, stride, padding, out)
    values = windows.of(this, x)
    return reshape(
        apply(_sum, [values], values.shape, x.dtype, axes=windows.kernel_axes), *x.shape[: -len(kernel)], *out
    )


@kernels.function
def window_spread(g: Array, kernel: Ints, stride: Ints, padding: Ints, size: Ints) -> Array:
    rank = len(kernel)
    windows = Windows.plain(size, kernel, stride, padding, g.shape[-rank:])
    return _spread(windows, reshape(g, *g.shape[:-rank], *(1,) * rank, *windows.number))
