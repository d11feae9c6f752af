"""Several bound kernels as one, so that a view, a small temporary and a launch cost no Python."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from ..layout import Layout
from . import jit, native
from .ir import I64, Function, Variable, module

SCRATCH = 1 << 15  # The bytes of stack that a chain's temporaries may take.
# A bound kernel, and for each of its arrays a slot and an offset from that slot's first element.
Link = tuple[Callable[..., None], Sequence[tuple[int, Any]]]


def _build(symbol: str) -> str:
    """The first slots are the given arrays, and the others lie in the scratch memory."""
    f = Function(symbol, 4)
    params, given, _, _ = f.parameters
    links, arrays, temporaries, size, widest, flag = (params[i] for i in range(6))
    slots, data, scratch = f.words(arrays + temporaries), f.words(widest), (f.words(size // 8 + 8) + 63) & -64
    with f.loop(0, arrays) as i:
        (slots + i * 8).store(given[i])
    with f.loop(0, temporaries) as i:
        (slots + (arrays + i) * 8).store(scratch + params[6 + i])
    with f.when(flag.ne(0)):
        scratch.store(0)
    own = params - native.HEAD * 8
    places, following = Variable(params + (6 + temporaries) * 8), Variable(own + own[native.END] * 8)
    with f.loop(0, links):
        plan = following.get() + 8
        following.set(plan + plan[-1])
        check = Variable(plan + plan[native.CHECKS] * 8)
        with f.loop(0, plan[native.ARITY]) as i:
            (data + i * 8).store(slots[places.get()[0]] + places.get()[1] + check.get()[2])
            places.set(places.get() + 16)
            check.set(check.get() + (4 + 2 * check.get()[3]) * 8)
        with f.when(native.run(plan, data).ne(0)):
            f.leave(f.constant(1))
    with f.when(flag.ne(0)):
        f.leave(scratch.load(I64))
    return module(f)


def room(layout: Layout) -> int:
    """What a temporary takes of the scratch memory."""
    return (layout.nbytes + 63) // 64 * 64


def bind(
    links: Sequence[Link], given: Sequence[Layout], temporaries: Sequence[Layout], flag: bool = False
) -> Callable[..., None]:
    """A function of the given arrays. The caller answers for each link's arrays lying within their slots.

    With `flag`, the first temporary is a word that starts at 0, and the function raises IndexError if it is set.
    """
    written, starts = set(), [0]
    for bound, places in links:
        written |= {slot for (slot, _), is_written in zip(places, native.writes(bound), strict=True) if is_written}
    for layout in temporaries:
        starts.append(starts[-1] + room(layout))
    params = [len(links), len(given), len(temporaries), starts[-1], max(len(places) for _, places in links), int(flag)]
    params += [*starts[:-1], *(word for _, places in links for place in places for word in place)]
    arrays = [(Layout(*getattr(x, "whole", x)), slot in written) for slot, x in enumerate(given)]
    return native.bind_each(jit.kernel("chain", _build), params, 1, 0, arrays, [bound for bound, _ in links])
