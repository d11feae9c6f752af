"""Operators on the first-class dims of `functorch.dim`, which lines tensors up itself and seldom enters vmap."""

from __future__ import annotations

import importlib
import inspect
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch

from ..._base import kinds
from .hooks import MissingHook, Session, hook, once_imported, patched

# Where its operators pass, each with its rule and with what gives the operator's name and operands.
_ENTRIES: dict[str, tuple[str, Callable[..., tuple[str, Any]]]] = {
    "_Tensor._torch_function_fallback": ("PyTorch's own", lambda func, types, args, kwargs: (func.__name__, args)),
    "_getsetitem.getitem": ("binds dims", lambda cls, func, types, args, kwargs: ("index", args[:1])),
    "_order.order": ("unbinds dims", lambda *args, **kwargs: ("order", args[:1])),
}
_ALONG = "along a dim"


def _axis(dim: Any) -> kinds.Axis:
    return {"id": f"dim{dim._level}", "label": str(dim._name)}


def _values(name: str, given: Any) -> list[kinds.BatchedValue]:
    if isinstance(given, list | tuple):
        return [value for item in given[:16] for value in _values(name, item)]
    if isinstance(given, torch.Tensor):
        return [{"name": name, "shape": [*given.shape], "physical": [*given.shape], "axes": [None] * given.ndim}]
    if type(given).__name__ != "Tensor" or not hasattr(given, "_levels"):
        return []
    axes = [None if level.is_positional() else level.dim() for level in given._levels]
    # A product that is put off has no tensor yet, and only dims.
    sizes = [dim.size for dim in axes if dim is not None] if given._tensor is None else [*given._tensor.shape]
    shape = [size for size, dim in zip(sizes, axes, strict=True) if dim is None]
    return [{"name": name, "shape": shape, "physical": sizes, "axes": [None if d is None else _axis(d) for d in axes]}]


def _reported(session: Session, run: Any, rule: str, describe: Callable[..., tuple[str, Any]]) -> Any:
    def call(*args: Any, **kwargs: Any) -> Any:
        name, operands = describe(*args, **kwargs)
        if name == "__get__" or session.compiled_depth:
            return run(*args, **kwargs)
        data: kinds.Batch = {"library": "torch", "rule": rule, "inputs": _values("arg", operands)}
        span = session.recorder.begin(kinds.BATCH, name.strip("_"), data)
        session.batched_depth += 1
        try:
            result = run(*args, **kwargs)
        finally:
            session.batched_depth -= 1
            session.recorder.end(span)
        data["outputs"] = _values("out", result)
        if rule == _ALONG:
            data["contracted"] = [*{axis["id"]: None for value in data["inputs"] for axis in value["axes"] if axis}]
        return result

    return call


@contextmanager
def observe(session: Session) -> Iterator[None]:
    def start(module: Any) -> None:
        try:
            for part in ("_getsetitem", "_order"):
                importlib.import_module(f"functorch.dim.{part}")
            for path, (rule, describe) in _ENTRIES.items():
                call = _reported(session, hook(f"functorch.dim.{path}"), rule, describe)
                stack.enter_context(patched(f"functorch.dim.{path}", call))
            # Reductions and the like are closures over an object that holds their implementation.
            wrapper = hook("functorch.dim._wrap.WrappedOperator")
            functions = [*vars(module._Tensor).values(), *vars(module).values()]
            cells = [cell for f in functions if inspect.isfunction(f) for cell in f.__closure__ or ()]
            for found in {cell.cell_contents for cell in cells if isinstance(cell.cell_contents, wrapper)}:
                stack.callback(setattr, found, "wrapper_implementation", run := found.wrapper_implementation)
                found.wrapper_implementation = _reported(session, run, _ALONG, lambda op, *args, **_: (op.name, args))
        except (MissingHook, ImportError, AttributeError) as error:
            session.missing("first-class dims", error)

    with ExitStack() as stack:
        stack.enter_context(once_imported("functorch.dim", start))
        yield
