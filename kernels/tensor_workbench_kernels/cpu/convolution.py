"""Convolution and its gradients: which kernel takes each, and on which views and copies."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from .. import backend, reference
from ..backend import Launch
from ..expr import Program, call, operand
from ..layout import Ints, Layout, is_contiguous
from ..sizes import counting
from ..windows import Windows, channels_last
from . import planes, sliding, winograd
from .contract import contract, is_tiled
from .epilogue import Epilogue
from .images import as_image, finishing, on_a_plane, slides, viewed, with_packed_channels, with_padding
from .launch import add_copy, add_fill, add_program, allocator, laid, prepare
from .steps import FLAG, Part, Span, Steps
from .structured import numeric, total, with_epilogue
from .tiles import Tile

_SHORTEST_PART, _PARTIAL_ELEMENTS = 1024, 1 << 19


def _correlate(steps: Steps, x: Part, w: Part, windows: Windows, out: Any) -> None:
    """`w` is [groups, outputs, inputs, *kernel]. All are seen as [images, groups, outputs, inputs, *kernel, *size]."""
    rank, groups = len(windows.size), w.shape[0]
    x = with_padding(steps, x, windows)
    view = x.view(*windows.within(x)).arranged(0, (1, groups), *range(2, 2 + 2 * rank))
    a, b = view.arranged(0, 1, None, *range(2, view.ndim)), w.arranged(None, *range(w.ndim), *[None] * rank)
    if isinstance(out, Epilogue):
        return contract(steps, a, b, viewed(out, as_image), range(3, 4 + rank))
    contract(steps, a, b, out.arranged(0, (1, groups), *[None] * (1 + rank), *range(2, out.ndim)), range(3, 4 + rank))


def _is_planar(x: Layout) -> bool:
    return x.strides[-1] == x.dtype.itemsize or x.shape[-1] == 1


def _in_planes(steps: Steps, x: Part) -> Part:
    """With its pixels packed."""
    return as_image(x if _is_planar(x) else laid(steps, x, None))


def _on_planes(x: Layout, y: Layout, groups: int, every: list[Windows], is_gradient: bool = False) -> list[planes.Plan]:
    """A plan for each of the windows over `x`, if vectors along the pixels cost less than along `y`'s channels.

    The costs are in vector multiplications, fitted to timings of random shapes.
    """
    channels, outputs, pixels = x.shape[1] // groups, y.shape[1] // groups, math.prod(y.shape[2:])
    is_pointwise = len(every) == 1 == math.prod(every[0].kernel)
    if y.ndim > 4 or (is_pointwise and not (_is_planar(x) and _is_planar(y))):
        return []
    plans: Any = [planes.plan(y.dtype, channels, outputs, on_a_plane(each), is_gradient) for each in every]
    if not (plans and all(plans)):
        return []
    tile = Tile.choose(y.dtype, outputs, "", snug=True)
    vectors = -(-outputs // tile.width) * tile.vectors
    products = channels * sum(math.prod(each.kernel) * math.prod(each.number) for each in every)
    source, result = (
        10 * channels * math.prod(x.shape[2:]) // tile.lanes,
        10 * outputs * pixels // tile.lanes,
    )  # Turned.
    by_pixels = sum(each.cost(is_gradient) for each in plans) + source * (not _is_planar(x))
    by_pixels += result * (not _is_planar(y) or len(every) > 1)
    slowness = 40 if outputs < 3 else 17 if tile.vectors == 1 else 12
    by_outputs = products * vectors * (slowness + 2 * (groups > 1)) // 10 + 16 * pixels * vectors
    by_outputs += result * _is_planar(y) + source // 2 * any(each.leave_the_image for each in every)
    return plans if by_pixels < by_outputs else []


def _add_planes(steps: Steps, how: planes.Plan, x: Part, w: Part, by_pixel: bool, out: Any) -> None:
    out = out if isinstance(out, Epilogue) else Epilogue.storing(out)
    planes.convolve(steps, how, x, w if w.ndim == 5 else w.arranged(0, 1, 2, None, 3), by_pixel, viewed(out, as_image))


def _finishing_planes(steps: Steps, y: Layout, out: Epilogue, by_pixel: bool, add: Callable[[Any], None]) -> None:
    arrays = [x.broadcast(y.shape) for x in out.arrays]
    if not by_pixel and all(x.strides[-1] in (0, x.dtype.itemsize) for x in arrays):
        return add(Epilogue(out.program, arrays))
    finishing(steps, y, out, by_pixel, add)


def _tiles_by_pixel(y: Layout, groups: int) -> bool:
    return (
        y.ndim <= 4
        and y.spread(y.shape)[1] == y.dtype.itemsize * (y.shape[1] > 1)
        and is_tiled(y, y.shape[1] // groups)
    )


def _packed_filters(steps: Steps, w: Part) -> Part:
    return w if is_contiguous(Layout(w.shape[2:], w.strides[2:], w.dtype)) else laid(steps, w, None)


def _unless_not_finite(steps: Steps, results: int, direct: Callable[[], Launch]) -> Launch:
    """The first of the steps' arrays is the flag that Winograd's kernels set."""
    fast, planned = steps.function(), functools.cache(direct)

    def into(*arrays: Any) -> None:
        if backend.allows_winograd():
            fast(flag := np.zeros(1, np.int64), *arrays)
            if not flag[0]:
                return
        planned().into(*arrays)

    return steps.launch(results, into)


def _by_winograd(
    y: Layout, x: Layout, w: Layout, padding: Ints, out: Epilogue, transposed: bool, direct: Callable[[], Launch]
) -> Launch:
    steps = Steps(FLAG, x, w, *out.arrays)
    flag, image, weight, *arrays = steps.given
    weight = _packed_filters(steps, weight).arranged(*((1, 0) if transposed else (0, 1)), 2, 3)
    add = functools.partial(
        winograd.convolve, steps, with_packed_channels(steps, image), weight, transposed, padding, flag
    )
    finishing(steps, y, Epilogue(out.program, arrays), True, add)
    return _unless_not_finite(steps, len(out.outputs), direct)


def _is_three_by_three(kernel: Ints, stride: Ints, dilation: Ints, groups: int) -> bool:
    return (kernel, stride, dilation, groups) == ((3, 3), (1, 1), (1, 1), 1)


@with_epilogue
def conv(
    y: Layout, x: Layout, w: Layout, stride: Ints, padding: Ints, dilation: Ints, groups: int, out: Epilogue
) -> Launch:
    def direct() -> Launch:
        steps, windows = (
            Steps(x, w, *out.arrays),
            Windows(x.shape[2:], w.shape[2:], stride, padding, dilation, y.shape[2:]),
        )
        image, weight, *arrays = steps.given
        if depthwise := groups == x.shape[1] == y.shape[1] and slides(x, windows, y):
            image, weight = as_image(with_packed_channels(steps, image)), _packed_filters(steps, weight)
        elif plans := _on_planes(x, y, groups, [windows]):
            weight, by_pixel = weight.arranged((0, groups), *range(1, w.ndim)), not _is_planar(y)
            on_planes = functools.partial(_add_planes, steps, plans[0], _in_planes(steps, image), weight, by_pixel)
            _finishing_planes(steps, y, Epilogue(out.program, arrays), by_pixel, on_planes)
            return steps.launch(len(out.outputs))

        def add(to: Any) -> None:
            if not depthwise:
                return _correlate(steps, image, weight.arranged((0, groups), *range(1, w.ndim)), windows, to)
            sliding.slide(
                steps, "multiply_add", image, on_a_plane(windows), viewed(to, as_image), weight, range(w.size)
            )

        finishing(steps, y, Epilogue(out.program, arrays), depthwise or _tiles_by_pixel(y, groups), add)
        return steps.launch(len(out.outputs))

    if _is_three_by_three(w.shape[2:], stride, dilation, groups) and winograd.pays(x.shape[1], y):
        return _by_winograd(y, x, w, padding, out, False, direct)
    return direct()


def _phases(windows: Windows) -> Iterator[tuple[list[Span], list[range], Windows | None]]:
    """Positions that are a stride apart meet the same taps, so in the transpose each such set is a convolution.

    Gives the positions, their taps from last to first, and the windows over the output if there are any taps.
    """
    size, kernel, stride, padding, dilation, number = windows
    for phase in itertools.product(*(range(min(s, n)) for s, n in zip(stride, size, strict=True))):
        places = [Span(i, (n - i - 1) // s + 1, s) for i, n, s in zip(phase, size, stride, strict=True)]
        taps, margins = [], []
        for i, k, s, p, d in zip(phase, kernel, stride, padding, dilation, strict=True):
            last = max((t for t in range(k) if not (i + p - t * d) % s), default=-1)
            taps.append(range(last, -1, -s // math.gcd(s, d)))
            margins.append((last * d - i - p) // s)
        gaps = tuple(d // math.gcd(s, d) for s, d in zip(stride, dilation, strict=True))
        own = Windows(
            number, tuple(map(len, taps)), (1,) * len(size), tuple(margins), gaps, tuple(x.length for x in places)
        )
        yield places, taps, own if all(taps) else None


@functools.cache
def _sum_of_zeros(dtype: np.dtype) -> Program:
    return Program("finite", (dtype,), (call("sum", operand(0, dtype) * 0),))


def _with_finite_weights(launch: Launch, y: Layout, out: Epilogue, signature: tuple[Any, ...]) -> Launch:
    """The transpose has no padding, so a weight that would turn those zeros to NaN is left to the reference."""
    w, fast = signature[1], launch.into
    axes, result = tuple(range(-w.ndim, 0)), Layout.dense((), w.dtype)
    has_others = prepare(_sum_of_zeros(w.dtype), [w], w.shape, axes, [result]).run

    def into(*arrays: Any) -> None:
        if not has_others(arrays[1]):
            return fast(*arrays)
        exact: Any = reference.kernels["conv_input_grad"](y, *signature)
        finish = prepare(out.program, [y, *out.operands], y.shape, (), out.outputs)
        finish.into(exact.run(*arrays[:2]), *arrays[2:])

    return launch.remade(into, *map(allocator, out.outputs))


@with_epilogue
def conv_input_grad(
    y: Layout, g: Layout, w: Layout, size: Ints, stride: Ints, padding: Ints, dilation: Ints, groups: int, out: Epilogue
) -> Launch:
    def direct() -> Launch:
        steps, rank = Steps(g, w, *out.arrays), len(size)
        image, weight, *arrays = steps.given
        phases = list(_phases(Windows(size, w.shape[2:], stride, padding, dilation, g.shape[2:])))
        used = [windows for _, _, windows in phases if windows]
        small, plans = math.prod(w.shape[2:]) <= sliding.MOST_TAPS, list[planes.Plan]()
        if depthwise := groups == g.shape[1] == y.shape[1] and small and all(slides(g, each, y) for each in used):
            image, weight, before = (
                as_image(with_packed_channels(steps, image)),
                _packed_filters(steps, weight),
                (0,) * rank,
            )
        elif plans := _on_planes(g, y, groups, used):
            image = _in_planes(steps, image)
            weight = weight.arranged((0, groups), *range(1, w.ndim)).arranged(0, 2, 1, *range(3, 3 + rank))
        else:  # One padded copy serves every phase.
            before = tuple(max([0, *(each.padding[d] for each in used)]) for d in range(rank))
            span = tuple(max([1, *(each.span[d] - each.padding[d] + before[d] for each in used)]) for d in range(rank))
            image = with_padding(steps, image, Windows.plain(g.shape[2:], (1,) * rank, (1,) * rank, before, span))
            if w.strides[1] != w.dtype.itemsize and w.shape[1] > 1:
                weight = laid(steps, weight, channels_last(w.ndim))
            weight = weight.arranged((0, groups), *range(1, w.ndim)).arranged(0, 2, 1, *range(3, 3 + rank))

        def add(whole: Any) -> None:
            if len(used) < len(phases):
                add_fill(steps, whole.arrays[0] if isinstance(whole, Epilogue) else whole)
            for places, taps, windows in phases:
                to = viewed(whole, lambda x: x.sliced(*places))  # noqa: B023
                if windows and depthwise:
                    picks = [int(np.ravel_multi_index(tap, w.shape[2:])) for tap in itertools.product(*taps)]
                    sliding.slide(
                        steps, "multiply_add", image, on_a_plane(windows), viewed(to, as_image), weight, picks
                    )
                elif windows and plans:
                    _add_planes(steps, plans[used.index(windows)], image, weight.sliced(*taps), by_pixel, to)
                elif windows:
                    margins = tuple(p - added for p, added in zip(windows.padding, before, strict=True))
                    _correlate(
                        steps, image, weight.sliced(*taps), windows._replace(size=image.shape[2:], padding=margins), to
                    )

        scattered = max(stride) > 1 and y.ndim <= 4 and is_tiled(y, y.shape[1] // groups)
        by_pixel = not _is_planar(y) if plans else bool(depthwise) or scattered or _tiles_by_pixel(y, groups)
        in_one = len(used) == len(phases) or out.program is Epilogue.storing(y).program
        last = Epilogue(out.program, arrays) if in_one else Epilogue.storing(steps.temporary(y))
        (_finishing_planes if plans else finishing)(steps, y, last, by_pixel, add)
        if not in_one:
            add_program(steps, out.program, [*last.arrays, *arrays], y.shape, ())
        launch = steps.launch(len(out.outputs))
        pads = y.dtype.kind == "f" and any(each.leave_the_image for each in used)
        return _with_finite_weights(launch, y, out, (g, w, size, stride, padding, dilation, groups)) if pads else launch

    if _is_three_by_three(w.shape[2:], stride, dilation, groups) and winograd.pays(g.shape[1], y):
        return _by_winograd(y, g, w, tuple(2 - p for p in padding), out, True, direct)
    return direct()


def _sum_parts(steps: Steps, totals: Part, out: Part) -> None:
    if totals.shape[0] == 1:
        return add_copy(steps, totals.arranged(*range(1, totals.ndim)), out)
    add_program(steps, total(out.dtype), [totals, out], totals.shape, (-totals.ndim,))


@counting
def _parts(images: int, pixels: int, weights: int) -> int:
    most = min(images * pixels // _SHORTEST_PART, _PARTIAL_ELEMENTS // weights, 64)
    return next((n for n in range(most, 1, -1) if not images % n), 1)


@numeric
def conv_weight_grad(
    out: Layout, g: Layout, x: Layout, size: Ints, stride: Ints, padding: Ints, dilation: Ints, groups: int
) -> Launch:
    """Parts of the batch are summed apart, so that a small weight fills the threads."""

    def direct() -> Launch:
        steps, windows, rank = (
            Steps(g, x, out),
            Windows(x.shape[2:], size, stride, padding, dilation, g.shape[2:]),
            len(size),
        )
        factor, image, result = steps.given
        if groups == x.shape[1] == g.shape[1] and slides(x, windows):
            factor, image = (as_image(with_packed_channels(steps, each)) for each in (factor, image))
            _sum_parts(steps, sliding.weight_gradients(steps, factor, image, on_a_plane(windows)), as_image(result))
            return steps.launch()
        if plans := _on_planes(x, g, groups, [windows], is_gradient=True):
            parts_of_it = planes.weight_gradients(steps, plans[0], _in_planes(steps, factor), _in_planes(steps, image))
            _sum_parts(steps, parts_of_it, as_image(result))
            return steps.launch()
        parts = _parts(g.shape[0], math.prod(g.shape[2:]), out.size)
        # Neighbouring rows of the product are neighbours in the image.
        order = (0, *(axis + 1 for axis in channels_last(x.ndim))) if x.strides[1] < x.strides[-1] else None
        planned = Layout.dense((parts, *out.shape), out.dtype, order)
        in_place = parts == 1 and planned.spread(planned.shape)[1:] == out.spread(out.shape)
        totals = result.arranged(None, *range(out.ndim)) if in_place else steps.temporary(planned)
        factor = factor if g.dtype.itemsize in (g.strides[1], g.strides[-1]) else laid(steps, factor, None)
        image = with_padding(steps, image, windows)
        a = image.view(*windows.within(image)).arranged((0, parts), (1, groups), *range(2, 2 + 2 * rank))
        b = factor.arranged((0, parts), (1, groups), *[None] * (1 + rank), *range(2, 2 + rank))
        to = totals.arranged(0, None, (1, groups), *range(2, totals.ndim), *[None] * rank)
        contract(steps, a.arranged(0, 1, 2, None, *range(3, a.ndim)), b, to, (1, *range(5 + rank, b.ndim)))
        if not in_place:
            _sum_parts(steps, totals, result)
        return steps.launch()

    if not (_is_three_by_three(size, stride, dilation, groups) and winograd.pays(x.shape[1], g)):
        return direct()
    steps = Steps(FLAG, g, x, out)
    flag, factor, image, result = steps.given
    totals = winograd.weight_gradients(
        steps, with_packed_channels(steps, factor), with_packed_channels(steps, image), padding, flag, result
    )
    if totals.slot != result.slot:
        _sum_parts(steps, totals, result)
    return _unless_not_finite(steps, 1, direct)
