"""PyTorch's operators, seen from a dispatch mode, with the loops of vmap's fallback."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from ..._base import events, kinds
from ..._base.events import Span
from ..._base.location import user_site
from .backward import Nodes
from .batching import level_label
from .hooks import Session, hook, never_compile
from .tables import inferred_route

_SELECT, _TENSOR = torch.ops.aten.select.int, torch.Tensor
_VIEW, _KERNEL = (kinds.Op, {"library": "torch"}), (kinds.Kernel, {"library": "torch", "engine": "aten"})
_MODES = frozenset({"approximate", "rounding_mode", "reduce", "mode", "padding", "side", "UPLO", "driver", "norm"})
_PLAIN = frozenset({torch.Tensor, torch.nn.Parameter})
_KEPT = frozenset({int, float, bool, type(None), torch.dtype, torch.device, torch.layout, torch.memory_format})
_BATCHING_KEYS = ("FuncTorchBatched", "FuncTorchBatchedDecomposition")


def _snapshot(values: Any) -> list[Any]:
    """What is kept of some values: of a tensor a tuple, and of a sequence a list."""
    seen = []
    for x in values:
        if (kind := type(x)) in _PLAIN and not x.is_nested:
            x = x.shape, x.dtype, x.is_cpu or x.device, x.requires_grad
        elif kind not in _KEPT and not (kind is list and x and type(x[0]) is int):
            x = _unusual(x)
        seen.append(x)
    return seen


def _unusual(x: Any) -> Any:
    if isinstance(x, torch.Tensor):
        with torch._C.DisableTorchFunction():  # A subclass must not notice, and a lazy parameter would refuse.
            return () if x.is_nested else torch.Tensor.size(x), x.dtype, x.device, x.requires_grad
    return _snapshot(x[:16]) if isinstance(x, list | tuple) else str(x)


def _values(name: str, seen: Any) -> list[kinds.Value]:
    if isinstance(seen, tuple):
        shape, dtype, device, tracked = seen
        sizes = [size if type(size) is int else str(size) for size in shape]
        dtype, device = str(dtype).removeprefix("torch."), "cpu" if device is True else device.type
        return [{"name": name, "shape": sizes, "dtype": dtype, "device": device, "requires_grad": tracked}]
    if isinstance(seen, list) and any(isinstance(item, tuple) for item in seen):
        return [value for i, item in enumerate(seen) for value in _values(f"{name}[{i}]", item)]
    return [{"name": name, "value": str(seen)[:80]}]


def _describe(func: Any, kwargs: dict[str, Any] | None, grad_mode: bool, count: int, seen: list[Any]) -> kinds.Op:
    args, out = seen[:count], seen[count:]
    types = {argument.name: str(argument.type) for argument in func._schema.arguments}
    # Traces are shared. Only the words that choose a mode are safe, and not a file's name or a user's text.
    texts = {name for name, kind in types.items() if "str" in kind and (func.namespace != "aten" or name not in _MODES)}
    named = [*zip(types, args, strict=False), *(kwargs or {}).items()]
    inputs = [value for name, seen in named for value in _values(name, "<text>" if name in texts else seen)]
    outputs = [value for seen in out for value in _values("out", seen)]
    tensors = [value for value in inputs + outputs if "shape" in value]
    route = inferred_route(func.name(), tensors, grad_mode)
    data: kinds.Op = {"library": "torch", "inputs": inputs, "outputs": outputs, "route": route, "inferred": True}
    return data if func.is_view else data | {"engine": "aten"}


@cache
def _name(func: Any) -> str:
    return str(func._schema.name)


def _is_generated(site: Any) -> bool:
    """The code that Dynamo runs in a function's place has that function's file, and no lines of its own."""
    return bool(site) and any(name.startswith("__compiled_fn") for name in site[0].co_names)


def _around(span: Span | None) -> Iterator[Span]:
    while span is not None:
        yield span
        span = span.parent


def _looped_value(name: str, example: Any, examples: int) -> kinds.BatchedValue:
    axes: list[kinds.Axis | None] = [{"id": "vmap1", "label": level_label(1)}, *[None] * example.ndim]
    return {"name": name, "shape": list(example.shape), "physical": [examples, *example.shape], "axes": axes}


class _Fallbacks:
    """vmap's fallback selects each example and calls the operator on it, which shows here as nothing else does."""

    def __init__(self, session: Session) -> None:
        self._session, self._recorder = session, session.recorder
        self._has_kernel = session.optional("torch._C._dispatch_has_kernel_for_dispatch_key", "vmap fallbacks")
        self._selected: set[int] = set()
        self._examples = 0
        self._loop: tuple[Any, Span | None, Span] | None = None  # The operator, what it runs in, and its batch span.

    def before(self, func: Any, args: Any) -> Span | None:
        """The batch span that the operator is an iteration of."""
        if func is _SELECT:
            return None
        selected, self._selected, loop, self._loop = self._selected, set(), self._loop, None
        if not (selected and self._has_kernel and any(id(arg) in selected for arg in args)):
            return None
        if any(self._has_kernel(func.name(), key) for key in _BATCHING_KEYS):
            return None
        around = self._recorder.innermost()
        if loop and loop[:2] == (func, around):
            span = loop[2]
        elif around is not None and around.kind == "batch":
            span = around
        else:
            values = [_looped_value("arg", arg, self._examples) for arg in args if id(arg) in selected]
            span = self._recorder.begin(kinds.BATCH, "", {"library": "torch", "inputs": values})
        data, span.name, self._loop = span.expanded(), _name(func), (func, around, span)
        data |= {"rule": "fallback", "loops": data.get("loops", 0) + 1}
        self._recorder.resume(span)
        return span

    def after(self, func: Any, args: Any, result: Any, loop: Span | None) -> None:
        if func is _SELECT and self._session.batched_depth and len(self._selected) < 64:
            self._selected.add(id(result))
            self._examples = args[0].shape[args[1]]
        elif loop is not None and isinstance(result, torch.Tensor):
            loop.expanded().setdefault("outputs", [_looped_value("out", result, self._examples)])


class Mode(TorchDispatchMode):
    supports_higher_order_operators = True

    def __init__(self, session: Session) -> None:
        super().__init__()
        self.session, self.recorder = session, session.recorder
        self.nodes, self.fallbacks = Nodes(session), _Fallbacks(session)
        self.hunts_nans = session.trace.view == "nans"
        self.brief = session.recorder.brief or self.hunts_nans
        self.watchers = session.watchers("torch_operator")
        self.known: dict[int, tuple[Any, str, bool]] = {}  # By an operator's id: itself, its name, whether a view.

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        return True  # Any other mode switches compilation off, for good.

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # `never_compile` does the same at no cost per call, and without importing the compiler.

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        known = self.known.get(id(func))
        if known is None:
            if not isinstance(func, torch._ops.OpOverload) or func.namespace == "profiler":
                return func(*args, **(kwargs or {}))
            known = self.known[id(func)] = func, _name(func), func.is_view
        recorder, nodes, (_, name, is_view) = self.recorder, self.nodes, known
        if is_view and self.hunts_nans and nodes.made() == nodes.claimed:  # It has no values or derivative to blame.
            return func._op(*args, **kwargs) if kwargs else func._op(*args)
        node, outside, loop = nodes.running(), None, None
        if node is not None:
            outside = recorder.innermost()
            # What checkpointing runs again has a place of its own.
            node = None if outside and outside.layer and outside.layer.recomputed else nodes.enter(node, outside)
        if self.session.batched_depth:
            around, loop = recorder.innermost(), self.fallbacks.before(func, args)
        site = user_site(2) if node is None else node.site
        if self.session.compiled_depth and node is None and _is_generated(site):
            site = next((span.site for span in _around(recorder.innermost()) if span.kind == kinds.CALL), site)
        span: Span
        if not self.brief:
            named = dict(zip(kwargs, _snapshot(kwargs.values()), strict=True)) if kwargs else None
            data = (_describe, func, named, torch.is_grad_enabled(), len(args), seen := _snapshot(args))
            span = recorder.begin(kinds.OP, name, data, site)
        elif is_view:
            span = recorder.begin(kinds.OP, name, _VIEW, site)
        else:  # In a profile, the time below a mode is the kernel's.
            span = recorder.begin(kinds.KERNEL, name, _KERNEL, site)
        if node is None and len(events.recorders) > 1 and (inner := events.current()) and inner is not recorder:
            span.layer = (inner.innermost() or span).layer
        try:
            result = func._op(*args, **kwargs) if kwargs else func._op(*args)
        except BaseException as error:
            recorder.fail(span, error)
            raise
        finally:
            recorder.end(span)
            if loop is not None:
                loop.end_ns = span.end_ns
                recorder.resume(around)
            if node is not None:
                nodes.leave(node, span.end_ns, outside)
        if nodes.made() != nodes.claimed:
            nodes.claim(span)
        if not self.brief:
            if type(result) is _TENSOR and not result.is_nested:
                seen.append((result.shape, result.dtype, result.is_cpu or result.device, result.requires_grad))
            else:
                seen += _snapshot((result,))
        if self.session.batched_depth:
            self.fallbacks.after(func, args, result, loop)
        for watcher in self.watchers:
            watcher(span, func, args, kwargs or {}, result)
        return result


@contextmanager
def observe(session: Session) -> Iterator[None]:
    hook("torch.utils._python_dispatch.TorchDispatchMode.ignore_compile_internals")
    hook("torch._ops.OpOverload")
    hook("torch._C.DisableTorchFunction")
    never_compile(Mode.__torch_dispatch__)
    mode = Mode(session)
    try:
        with mode:
            yield
    finally:
        if mode.known and session.trace.view == "dispatch":
            session.note("The routes of PyTorch's operators are inferred from their tensors, not observed.")
