"""PyTorch's operators, seen from a dispatch mode, with the loops of vmap's fallback and the values for a NaN hunt."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from ..._base.events import Data, Span
from ..nans.engine import NanObserver
from . import nans
from .batching import level_label
from .hooks import LIBRARY, Session, hook, never_compile
from .scopes import Scopes
from .tables import inferred_route

_SELECT = torch.ops.aten.select.int
_BATCHING_KEYS = ("FuncTorchBatched", "FuncTorchBatchedDecomposition")


class _Seen(tuple[Any, ...]):
    """What is kept of a tensor."""

    __slots__ = ()


def _seen(x: Any) -> _Seen:
    return _Seen((() if x.is_nested else torch.Tensor.size(x), x.dtype, x.device, x.requires_grad))


def _snapshot(value: Any) -> Any:
    if type(value) in (torch.Tensor, torch.nn.Parameter):
        return _seen(value)
    if isinstance(value, torch.Tensor):
        with torch._C.DisableTorchFunction():  # A subclass must not notice, and a lazy parameter would refuse.
            return _seen(value)
    if isinstance(value, list | tuple):
        return [_snapshot(item) for item in value[:16]]
    return value if isinstance(value, int | float | None) else str(value)


def _values(name: str, seen: Any) -> list[Data]:
    if isinstance(seen, _Seen):
        shape, dtype, device, tracked = seen
        sizes = [size if type(size) is int else str(size) for size in shape]
        dtype = str(dtype).removeprefix("torch.")
        return [{"name": name, "shape": sizes, "dtype": dtype, "device": device.type, "requires_grad": tracked}]
    if isinstance(seen, list) and any(isinstance(item, _Seen) for item in seen):
        return [value for i, item in enumerate(seen) for value in _values(f"{name}[{i}]", item)]
    return [{"name": name, "value": str(seen)[:80]}]


def _describe(func: Any, args: list[Any], kwargs: dict[str, Any], out: list[Any], grad_mode: bool) -> Data:
    named = [*zip((argument.name for argument in func._schema.arguments), args, strict=False), *kwargs.items()]
    inputs = [value for name, seen in named for value in _values(name, seen)]
    outputs = [value for seen in out for value in _values("out", seen)]
    tensors = [value for value in inputs + outputs if "shape" in value]
    route = inferred_route(func.name(), tensors, grad_mode)
    ran = {} if func.is_view else {"engine": "aten"}
    return {**LIBRARY, **ran, "inputs": inputs, "outputs": outputs, "route": route, "inferred": True}


@cache
def _name(func: Any) -> str:
    return str(func._schema.name)


def _looped_value(name: str, example: Any, examples: int) -> Data:
    axes = [{"id": 1, "label": level_label(1)}, *[None] * example.ndim]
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
            span = self._recorder.begin("batch", "", {**LIBRARY, "inputs": values})
        data, span.name, self._loop = span.expanded(), _name(func), (func, around, span)
        data |= {"rule": "fallback", "loops": data.get("loops", 0) + 1}
        self._recorder.resume(span)
        return span

    def after(self, func: Any, args: Any, result: Any, loop: Span | None) -> None:
        if func is _SELECT and self._session.vmap_depth and len(self._selected) < 64:
            self._selected.add(id(result))
            self._examples = args[0].shape[args[1]]
        elif loop is not None and isinstance(result, torch.Tensor):
            loop.expanded().setdefault("outputs", [_looped_value("out", result, self._examples)])


class _Mode(TorchDispatchMode):
    supports_higher_order_operators = True
    saw_any = False

    def __init__(self, session: Session) -> None:
        super().__init__()
        self.recorder, self.scopes, self.fallbacks = session.recorder, Scopes(session), _Fallbacks(session)
        observer = session.recorder.on_result
        self.hunt = observer.hunt if isinstance(observer, NanObserver) else None

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        return True  # Any other mode switches compilation off, for good.

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # `never_compile` does the same at no cost per call, and without importing the compiler.

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if not isinstance(func, torch._ops.OpOverload) or func.namespace == "profiler":
            return func(*args, **kwargs)
        recorder, out = self.recorder, []  # type: ignore[var-annotated]
        outside = recorder.innermost()
        site, node = self.scopes.enter()
        loop = self.fallbacks.before(func, args)
        named = {key: _snapshot(value) for key, value in kwargs.items()}
        data = (_describe, func, _snapshot(args), named, out, torch.is_grad_enabled())
        # In a profile, the time below a mode is the kernel's.
        span = recorder.begin("kernel" if recorder.brief and not func.is_view else "op", _name(func), data, site)
        self.saw_any = True
        self.scopes.claim_nodes(span)
        try:
            result = func(*args, **kwargs)
            out.append(_snapshot(result))
        except BaseException as error:
            recorder.fail(span, error)
            raise
        finally:
            recorder.end(span)
            if loop:
                loop.end_ns = span.end_ns
            self.scopes.leave(span, outside)
        self.fallbacks.after(func, args, result, loop)
        if self.hunt:
            nans.check_operator(self.hunt, span, node, func, args, result)
        return result


@contextmanager
def observe(session: Session) -> Iterator[None]:
    hook("torch.utils._python_dispatch.TorchDispatchMode.ignore_compile_internals")
    hook("torch._ops.OpOverload")
    hook("torch._C.DisableTorchFunction")
    never_compile(_Mode.__torch_dispatch__)
    mode = _Mode(session)
    if hunt := mode.hunt:
        session.on_compiled_result.append(lambda *call: nans.check_compiled(hunt, *call))
    try:
        with mode:
            yield
    finally:
        if mode.saw_any and session.trace.view == "dispatch":
            session.note("The routes of PyTorch's operators are inferred from their tensors, not observed.")
