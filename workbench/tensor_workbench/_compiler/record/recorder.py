"""The Record key: primitives join a tape instead of running, and writes become new values.

It lies below autograd and the transforms, so all that it ever sees is primitives on plain tensors.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from tensor_workbench_kernels import numpy_target, sizes
from tensor_workbench_kernels.layout import Layout, is_dense

from ... import _primitives as P
from ..._backends import prepare
from ..._base import dtypes
from ..._base.errors import WorkbenchError
from ..._base.location import describe, is_library, user_site
from ..._core.layout import require_possible
from ..._core.primitive import Primitive, Structured
from ..._core.tensor import Tensor
from ..._dispatch import keys as K
from ..._dispatch import local
from ..._dispatch.operator import Kernel, Operator, register_fallback
from ..._primitives.formula import FACTORY, Formula
from ..._primitives.views import View
from .. import tape as T
from ..errors import READ, UNEVEN, CompileError, why_it_is_opaque
from ..plan.interpreter import seen
from ..routine.tracing import active
from ..tape import Node, Ref
from .hazards import catches_errors
from .opaque import as_step, can_be_step, is_collective
from .segment import UNFUSED, Lazy, Recorder, RunNow, Segment, unrecorded

_LONGEST = 200_000


@sizes.deferred
def _number(kind: np.dtype, value: Any) -> Any:
    return numpy_target.quietly().run(kind.type, value)


def _device(args: tuple[Any, ...]) -> int:
    """Where an operator runs. A 0-d tensor on the CPU counts as a number."""
    keys = K.keys_in(args) & K.BACKENDS
    if keys & K.META:
        raise RunNow(UNFUSED)
    if not keys & K.CUDA:
        return K.CPU
    if any(isinstance(x, Tensor) and x.ndim and x._keys & K.CPU for x in args):
        raise RunNow("the tensors are on two devices", None)
    return K.CUDA


def _formula(segment: Segment, op: Formula, *args: Any) -> Any:
    plan, device = op.plan(args), _device(args)
    if op.family == FACTORY and not args[-1]._keys & device:
        raise RunNow("the tensors are on two devices", None)
    operands, numbers = [], []
    for x, kind in zip(args, plan.program.operands, strict=False):
        operands.append(segment.ref(x) if isinstance(x, Tensor) else None)
        if operands[-1] is None:
            numbers.append(_number(kind, x))
    layouts = op.layouts(*op.signature(args))
    node = Node(T.FORMULA, plan.program.name, layouts, tuple(operands), plan.program, plan.shape, plan.axes, device)
    if node.name == "add" and segment.patches_of_zeros and (value := _add_patch(segment, node)) is not None:
        return segment.fresh(value, layouts[0], plan.results[0][1], device)
    first = segment.compute(node, numbers)
    if node.name == "full" and numbers and not numbers[0]:
        segment.zeros.add(first)
    if len(layouts) == 1:
        return segment.fresh(first, layouts[0], plan.results[0][1], device)
    return tuple(segment.fresh(first + i, layout, plan.results[i][1], device) for i, layout in enumerate(layouts))


def _add_patch(segment: Segment, node: Node) -> int | None:
    """Adding a slice's gradient, which is zero elsewhere, touches only the slice."""
    total, addend = node.operands
    patch = addend and segment.patches_of_zeros.get(addend.value)
    if not (total and patch) or (patch.results, patch.device) != (node.results, node.device):
        return None
    if not total[1:] == addend[1:] == T.whole(0, node.results[0])[1:]:
        return None
    layout = Layout.dense(patch.shape, node.results[0].dtype)
    operands = (Ref(total.value, patch.shape, *patch.detail), patch.operands[1])
    part = segment.compute(node._replace(results=(layout,), operands=operands, shape=patch.shape))
    return segment.compute(patch._replace(operands=(total, T.whole(part, layout))))


def _view(segment: Segment, op: Any, x: Tensor, *parameters: Any) -> Tensor:
    layout = op.relayout(x, *parameters)
    if not require_possible(layout.shape):  # It needs no memory, and may start past the end of its base.
        layout.offset = getattr(x._data, "offset", 0)
    # A value starts at its first element, wherever that lies in a device's buffer.
    offset = layout.offset - (x._data.offset if x._keys & (K.CUDA | K.RECORD) == K.CUDA else 0)
    return segment.hold(
        Lazy(segment.buffer(x), layout.shape, layout.strides, offset, layout.dtype), dtypes.BY_NUMPY[layout.dtype]
    )


def _reinterpret(segment: Segment, op: Any, x: Tensor, dtype: dtypes.dtype) -> Tensor:
    buffer = segment.buffer(x)
    shape, strides, own = buffer.layout
    is_plain = buffer.device == K.CPU and is_dense(shape, strides, own.itemsize) and 0 not in x._data.shape
    if not is_plain or dtype._numpy.alignment > own.alignment or buffer.input not in (None, buffer.value):
        raise RunNow("memory that was written to, or has gaps, is viewed as another dtype", "view a .clone() of it")
    buffer.is_retyped = True
    return _view(segment, op, x, dtype)


def _check_early(segment: Segment, op: Structured, signature: tuple[Any, ...], operands: tuple[Any, ...]) -> None:
    """Labels, tokens and small matrices are known before the segment runs, so a bad one can raise at its own line."""
    position, low, high = op.checks(*signature) if op.checks else (None, 0, 0)
    needed = [x for i, x in enumerate(operands) if type(x) is Ref and position in (None, i)]
    if not all(segment.peek(ref.value) for ref in needed):
        if catches_errors():
            raise RunNow("a value is checked where its error may be caught", "move the try block out of the function")
        return
    arrays = [seen(segment.peeked, ref) for ref in needed]
    try:
        if position is None:
            numpy_target.quietly().run(prepare(op, K.CPU, signature).run, *arrays)
        elif arrays[0].size and (int(arrays[0].min()) < low or int(arrays[0].max()) >= high):
            raise RunNow("a value is out of range", None)
    except WorkbenchError:
        raise RunNow("an operator fails", None) from None


def _structured(segment: Segment, op: Structured, *args: Any) -> Tensor:
    (layout,) = op.layouts(*(signature := op.signature(args)))
    shape, dtype = layout.shape, dtypes.BY_NUMPY[layout.dtype]
    name, site = op.name.removeprefix("prim."), None
    device = _device(args[-1:] if name == "transfer" else args)
    operands = tuple([segment.ref(x) if isinstance(x, Tensor) else x for x in args])
    if op.can_fail and segment.recorder:
        _check_early(segment, op, signature, operands)
        site = user_site()
    if name == "matmul" and operands[0].shape[-1] == 1 and dtype.is_floating_point:  # An outer product.
        program = P.mul._operator.plan(args).program  # type: ignore[attr-defined]
        node = Node(T.FORMULA, name, (layout,), operands, program, shape, (), device)
    else:
        line = describe(site) if site and device == K.CUDA else ""
        node = Node(T.STRUCTURED, name, (layout,), operands, op, device=device, can_fail=op.can_fail, line=line)
    return segment.fresh(segment.compute(node, (), site), layout, dtype, device)


def _compact(segment: Segment, op: Primitive, x: Tensor) -> Tensor:
    layout = Layout.dense(x._data.shape, x._data.dtype)
    require_possible(layout.shape)
    node = T.copy_node(segment.ref(x), layout, _device((x,)), "compact")
    return segment.fresh(segment.compute(node), layout, x.dtype, node.device)


def _written_device(target: Tensor, value: Tensor) -> int:
    if not target._keys & (device := _device((target, value))):
        raise RunNow("the tensors are on two devices", None)
    return device


def _view_scatter(segment: Segment, op: Structured, x: Tensor, value: Tensor, *view: Any) -> Tensor:
    (layout,) = op.layouts(*(signature := op.signature((x, value, *view))))
    shape, strides, offset = op.kernel_args(layout, *signature)[2:]
    if 0 in shape:
        return _compact(segment, op, x)
    operands = (segment.ref(x), segment.ref(value))
    device = _written_device(x, value)
    node = Node(T.PATCH, "view_scatter", (layout,), operands, (strides, offset), shape, (), device)
    made = segment.compute(node)
    if operands[0].value in segment.zeros:
        segment.patches_of_zeros[made] = node
    return segment.fresh(made, layout, x.dtype, device)


def _store(segment: Segment, op: Primitive, target: Tensor, value: Tensor) -> None:
    if (buffer := segment.buffer(target)).is_retyped and (
        buffer.input is not None or target._data.dtype != buffer.layout.dtype
    ):
        raise RunNow("memory that is viewed as two dtypes was written to", "make a new tensor instead")
    source, into = segment.ref(value), segment.ref(target)
    layout, size, device = buffer.layout, target.dtype.itemsize, _written_device(target, value)
    if 0 in into.shape:
        return
    if buffer.input is not None:
        writeable = device != K.CPU or buffer.array is None or buffer.array.flags.writeable
        if not (is_dense(layout.shape, layout.strides, size) and writeable):
            raise RunNow("an input with gaps in its memory was written to", "pass the tensor that it is a view of")
        if buffer.array is not None and not segment.memories.may_write(buffer.array):
            raise RunNow("an input that overlaps another was written to", "pass tensors that do not overlap")
    if math.prod(into.shape) == math.prod(layout.shape) and is_dense(into.shape, into.strides, size):
        node = T.copy_node(source, Layout(into.shape, into.strides, layout.dtype), device, "store")
    else:
        operands = (T.whole(into.value, layout), source)
        node = Node(T.PATCH, "store", (layout,), operands, (into.strides, into.offset), into.shape, (), device)
    buffer.value = segment.append(node)


def _read(segment: Segment, op: Primitive, x: Tensor) -> None:
    raise RunNow(*READ)


def _other(segment: Segment, op: Operator, *args: Any, **kwargs: Any) -> None:
    raise RunNow(*(UNEVEN if op.name == "prim.nonzero" else why_it_is_opaque(op)))


_HANDLERS: dict[Any, Callable[..., Any]] = {
    P.compact: _compact,
    P.view_scatter: _view_scatter,
    P.store: _store,
    P.read: _read,
    P.reinterpret: _reinterpret,
}


def _handler(op: Operator) -> Callable[..., Any]:
    kinds = ((Structured, _structured), (Formula, _formula), (View, _view), (Operator, _other))
    return _HANDLERS.get(op.call) or next(handler for kind, handler in kinds if isinstance(op, kind))


def _settle(value: Any) -> None:
    """Compute what another thread's call still owes."""
    if isinstance(value, (tuple, list)):
        for item in value:
            _settle(item)
    elif isinstance(value, Tensor) and type(data := value._data) is Lazy:
        segment = data.buffer.segment
        if segment.failure:
            raise CompileError.for_lost_values(segment.failure)
        segment.recorder.interrupt("a tensor was used outside the call's own thread")


def record(op: Operator, below: Kernel) -> Kernel:
    handler = _handler(op)
    for own in map(op.latest, (K.CPU, K.CUDA)):
        if own and own.site and not is_library[own.site[0].co_filename]:  # The user has replaced its kernel.
            handler = _other
    is_opaque = "::" in op.name or is_collective(op.name)

    def kernel(*args: Any, **kwargs: Any) -> Any:
        recorder = active.get() if local.get().included & K.RECORD else None
        if recorder is not None and type(recorder) is not Recorder:
            return recorder.take(op, functools.partial(as_step, below, kwargs) if is_opaque else handler, args)
        if recorder is not None and recorder.closed:  # A task begun in the call may outlive it.
            recorder = None
        if recorder is not None and is_opaque and can_be_step(op, args, kwargs):
            recorder.met_step = True
            recorder.flush()
        elif recorder is not None:
            segment = recorder.segment
            try:
                result = handler(segment, op, *args, **kwargs)
            except RunNow as signal:
                why = signal.args
            else:
                if segment.urgent:
                    recorder.interrupt("a tensor shares its memory with a NumPy array", "copy it with wb.tensor()")
                elif segment.values > _LONGEST:
                    recorder.interrupt("the segment grew too long", "compile the body of the loop instead")
                return result
            recorder.interrupt(*why)
        _settle((args, *kwargs.values()))
        result = unrecorded(below, *args, **kwargs)
        if recorder is not None and handler is _read and isinstance(result, np.ndarray):
            recorder.shared.add(result)
        return result

    return kernel


register_fallback(
    K.RECORD,
    record,
    "recorded, to be fused with its neighbours",
    lambda op: not op.is_composite and op.name != "write",
)
