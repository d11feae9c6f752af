"""From a primitive and the layouts of its arguments to a launch on arrays.

A *signature* is a primitive's arguments with a `Layout` for each tensor, and None for each of a formula's numbers.
"""

from __future__ import annotations

import functools
import math
import platform
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tensor_workbench_kernels import cpu, reference
from tensor_workbench_kernels.backend import Backend, Launch, Refused
from tensor_workbench_kernels.expr import Program
from tensor_workbench_kernels.layout import Layout, is_half, with_row_axes
from tensor_workbench_kernels.reference.structured import check_indices, store_scatter
from tensor_workbench_kernels.sizes import rough

from .. import _primitives as P
from .._base import errors
from .._base.location import describe, user_site
from .._core.primitive import Structured
from .._dispatch.keys import CPU, CUDA
from .._primitives.formula import Formula
from . import jit

_EXACT = {"operand", "constant", "position", "where", "add", "sub", "mul", "div", "neg", "sqrt", "eq", "ne", "lt", "le"}
_EXACT |= {"abs", "sign", "signbit", "copysign", "nextafter", "floor", "ceil", "trunc", "round", "argmax", "argmin"}
_EXACT |= {"cast", "maximum", "minimum"} if platform.machine().lower() in ("x86_64", "amd64") else set()
_EXACT_ON_COMPLEX = {"operand", "constant", "cast", "where", "add", "sub", "neg", "conj", "real", "imag", "complex"}
_MANY_PASSES, _ELEMENTS_IN_A_CALL = 4, 8192
_OUR_ERRORS = {
    IndexError: errors.IndexingError,
    Refused: errors.ArgumentError,
    NotImplementedError: errors.UnsupportedError,
    np.linalg.LinAlgError: errors.LinAlgError,
    MemoryError: errors.OutOfMemoryError,
}
# Whether an operator that runs now may leave its check on the device. The compiler replaces it.
checks_can_wait: Callable[[], bool] = lambda: False  # noqa: E731


def backend(device: int, work: float = math.inf) -> Backend:
    """Who does this much work, in elements, on the device of these keys."""
    if device & CUDA:
        return _cuda()
    return cpu if rough(work) >= jit.threshold and work else reference


@functools.cache
def _cuda() -> Any:
    from tensor_workbench_kernels.cuda import backend

    return backend


def device_of(array: Any) -> int:
    return CPU if isinstance(array, np.ndarray) else CUDA


def in_our_words(function: Callable[..., Any]) -> Callable[..., Any]:
    def call(*args: Any) -> Any:
        try:
            return function(*args)
        except errors.WorkbenchError:
            raise
        except tuple(_OUR_ERRORS) as error:
            ours = next(ours for theirs, ours in _OUR_ERRORS.items() if isinstance(error, theirs))
            cure = "; delete tensors, or use a smaller batch" * isinstance(error, MemoryError)
            raise ours(f"{error}{cure}") from None

    return call


@functools.lru_cache(maxsize=4096)
def _passes(program: Program) -> int:
    """NumPy goes over the elements once for each operation, so a longer formula repays its kernel sooner."""
    return max(sum(bool(node.args) for node in program.nodes), 1)


def _work(program: Program, size: int) -> float:
    """However small they are, many passes take NumPy longer than a kernel takes for thousands of elements."""
    is_long = _passes(program) + 3 * program.reduces >= _MANY_PASSES and any(
        x.dtype == np.float32 for x in program.outputs
    )
    return size and (size + is_long * _ELEMENTS_IN_A_CALL) * _passes(program)


@functools.lru_cache(maxsize=4096)
def is_exact(program: Program) -> bool:
    """Whether IEEE 754 or two's complement fixes every bit of its results, or NumPy and our kernels choose alike."""
    kinds = {node.dtype for node in program.nodes}
    if any(map(is_half, kinds)) and any(kind.itemsize > 4 or kind.kind in "iu" for kind in kinds):
        return False  # NumPy may round twice.
    for node in program.nodes:
        among = {x.dtype.kind for x in (node, *node.args)}
        if not among <= set("biu") and node.op not in (_EXACT_ON_COMPLEX if "c" in among else _EXACT):
            return False
    return True


def prepare(
    op: Formula | Structured,
    device: int,
    signature: Sequence[Any],
    out: Sequence[Layout] | None = None,
    compiled: bool = False,
    repeated: bool = False,
    checks: bool = True,
) -> Launch:
    """The results have the layouts that `op.layouts` gives, unless `out` has others.

    Small work on the CPU goes to NumPy unless `compiled` is set, or it will be `repeated` and no bit could differ.
    Without `checks`, the caller has seen to those of the primitive's declaration.
    """
    out = out or op.layouts(*signature)
    if isinstance(op, Formula):
        compiled |= repeated and is_exact(op.plan_for(signature).program)
        launch = _formula(op, device, signature, out, compiled)
    else:
        compiled |= repeated and op.is_exact and jit.threshold < math.inf
        launch = _structured(op, CUDA if op.call is P.transfer else device, signature, out[0], compiled)
        if checks and op.checks and device & CUDA:
            how = (*op.checks(*signature), message_of(op, signature))
            launch = launch.but(*(functools.partial(_checking, run, *how) for run in (launch.run, launch.into)))
    can_fail = device & CUDA or (isinstance(op, Structured) and op.can_fail)
    return launch.wrapped(in_our_words(launch.run), in_our_words(launch.into)) if can_fail else launch


def message_of(op: Structured, signature: Sequence[Any]) -> str:
    """What a failed check says. It is empty for indices."""
    return signature[-1] if op.call is P.checked else ""


def check_on_device(values: Any, low: int, high: int, message: str = "") -> None:
    (_check_later if checks_can_wait() else _cuda().check)(values, low, high, message)


def _checking(run: Callable[..., Any], position: int, low: int, high: int, message: str, *arrays: Any) -> Any:
    check_on_device(arrays[position], low, high, message)
    return run(*arrays)


def _check_later(values: Any, low: int, high: int, message: str, line: str = "") -> Any:
    return _cuda().check_later(values, low, high, message, line or describe(user_site()))


def checker(device: int) -> Callable[..., Any]:
    """A function of values, their range, a message and a line. On CUDA it gives the verdict and does not wait."""
    return in_our_words(_check_later if device & CUDA else lambda index, low, high, *_: check_indices(index, high))


def scatterer(device: int) -> Callable[..., None]:
    """`store_scatter`, on arrays. On CUDA it skips the indices that are out of range."""
    return in_our_words(_cuda().store_scatter if device & CUDA else store_scatter)


def _formula(op: Formula, device: int, signature: Sequence[Any], out: Sequence[Layout], compiled: bool) -> Launch:
    program, shape, axes, _ = op.plan_for(signature)
    chosen = backend(device, math.inf if compiled else _work(program, math.prod(shape)))
    kept = with_row_axes(out, shape, axes)
    launch = chosen.prepare(program, signature[: op.arity], shape, axes, kept)
    if kept == list(out):
        return launch
    run, count, sizes = launch.run, op.arity, out[0].shape

    def run_several(*operands: Any) -> Any:
        return tuple([x.reshape(layout.shape) for x, layout in zip(run(*operands), out, strict=True)])

    def into(*arrays: Any) -> None:
        launch.into(*arrays[:count], *[x.reshape(layout.shape) for x, layout in zip(arrays[count:], kept, strict=True)])

    return launch.wrapped(run_several if len(out) > 1 else lambda *operands: run(*operands).reshape(sizes), into)


def _structured(op: Structured, device: int, signature: Sequence[Any], out: Layout, compiled: bool) -> Launch:
    chosen, name = backend(device, math.inf if compiled else op.work(out, *signature)), op.name.removeprefix("prim.")
    if not out.size and not op.checks and op.call is not P.transfer:
        return Launch.filling(lambda *arrays: None, [chosen.allocator(out)], chosen.kernels.engine, "")
    args = op.kernel_args(out, *signature)
    for each in (chosen,) if device & CUDA else (chosen, reference):
        if name in each.kernels and (launch := each.kernels[name](out, *args)):
            return launch
    raise errors.UnsupportedError(f"{name} has no kernel on this device; compute it on the cpu")
