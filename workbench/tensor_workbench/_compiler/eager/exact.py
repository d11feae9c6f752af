"""The quickest way to run some primitives that gives the very bits that they give one by one."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TypeVar

from tensor_workbench_kernels import cpu

from ..._backends import jit
from ..._backends.seam import is_exact
from ..._dispatch.keys import CPU
from ..._primitives.formula import Formula
from ..._primitives.views import View
from ..record.fusing import Fusing
from ..routine.tracing import Tracer
from .lines import Line
from .listing import Listing

T = TypeVar("T")
_FUSED_FROM = 1 << 15  # Elements. Below that, a pass over them costs less than a kernel of its own takes to compile.


def exactly(trace: Callable[[Tracer], T]) -> tuple[Tracer, T]:
    """Trace with a listing, and again to fuse if the work is large and pointwise, which fusion does not round anew."""
    result = trace(listing := Listing())
    work = [line for line in listing.lines if not isinstance(line.op, View)]
    if len(work) > 1 and not listing.captured and all(map(_fuses, listing.lines)) and any(map(_is_large, work)):
        return (fusing := Fusing("an operator", reports=False)), trace(fusing)
    return listing, result


def _is_large(line: Line) -> bool:
    return math.prod(line.results[0].shape) >= max(_FUSED_FROM, jit.threshold)


def _fuses(line: Line) -> bool:
    if line.device != CPU or not isinstance(line.op, Formula):
        return line.device == CPU and isinstance(line.op, View) and line.results[0].dtype == line.args[0].dtype
    program = line.op.plan_for(line.signature).program
    return not program.reduces and cpu.supports(program) and (is_exact(program) or _is_large(line))
