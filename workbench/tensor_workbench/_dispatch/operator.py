"""Operators, their registrations and their computed tables."""

from __future__ import annotations

import difflib
import inspect
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from .._base import dtypes
from .._base.errors import DispatchError
from .._base.kinds import Step
from .._base.location import Site, locate
from . import keys as K
from .schema import Schema, make_entry

Kernel = Callable[..., Any]
# A kernel that passes the call on is made from the operator and the kernel beneath it, so redispatch costs nothing.
Layer = Callable[[Any, Kernel], Kernel]

operators: dict[str, Operator] = {}
# Goes up with every change of registration. Compiled functions guard on it.
epoch = 0
caches: weakref.WeakSet[Any] = weakref.WeakSet()  # Each is cleared when the epoch moves.


@dataclass(eq=False)
class Registration:
    function: Any  # A kernel, a layer, or None for a fallthrough.
    is_layer: bool
    site: Site | None
    reason: str = ""
    applies: Callable[[Any], bool] | None = None


class Entry(NamedTuple):
    """What a table holds for one key, and why."""

    action: str  # "kernel", "alias", "fallback", "fallthrough" or "missing"
    reason: str
    registration: Registration | None = None


_fallbacks: dict[int, list[Registration]] = {key: [] for key in K.NAMES}


def _registration(function: Any, is_layer: bool, site: Site | None, **details: Any) -> Registration:
    code = getattr(function, "__code__", None)
    return Registration(function, is_layer, site or (code and (code, 0)), **details)


class Table(dict[int, Kernel]):
    """Key set to kernel, filled on first use."""

    def __init__(self, build: Callable[[int], Kernel]) -> None:
        self._build = build

    def __missing__(self, keys: int) -> Kernel:
        kernel = self[keys] = self._build(keys)
        return kernel


class Operator:
    """A name, a signature and the kernels registered for it. `call` is the function that dispatches."""

    mutates: Sequence[str] = ()  # For a user's operator or a collective, the parameters that it writes to.

    def __init__(self, name: str, prototype: Callable[..., Any] | inspect.Signature, public: bool = True) -> None:
        self.name, self.public = name, public
        self.schema = Schema(prototype)
        self.registrations: dict[int | str, list[Registration]] = {}
        self.retired = ""
        self.plain = self.table = Table(self._compose)
        # Where a profile wants the plans that really run: gives a kernel. If that finds a plan, it returns the result,
        # the signature, what describes a plan, the plan and when it began.
        self.planned: Callable[[], Kernel] | None = None
        self.observed: Table | None = None
        self.call = make_entry(self, prototype)
        operators[name] = self

    def __repr__(self) -> str:
        return self.name

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.call(*args, **kwargs)

    @property
    def __name__(self) -> str:
        return self.name

    def register(
        self, key: int | str, function: Any, *, layer: bool = False, site: Site | None = None, reason: str = ""
    ) -> Callable[[], None]:
        """Register a kernel, a layer or (with None) a fallthrough. The latest one serves. Returns its remover."""
        return _add(self.registrations.setdefault(key, []), _registration(function, layer, site, reason=reason), [self])

    def retire(self, why: str) -> None:
        """Make every handle to this operator raise."""
        self.retired = why
        if operators.get(self.name) is self:
            del operators[self.name]
        _invalidate([self])

    def latest(self, key: int | str) -> Registration | None:
        found = self.registrations.get(key)
        return found[-1] if found else None

    @property
    def has_backend_kernel(self) -> bool:
        return any(self.latest(key) for key in (K.CPU, K.CUDA, K.EXPLICIT))

    @property
    def is_composite(self) -> bool:
        """Whether the operator is only a decomposition, so that each key can wait for its parts."""
        return self.latest(K.IMPLICIT) is not None and not self.has_backend_kernel

    def entry(self, key: int) -> Entry:
        if (own := self.latest(key)) is not None:
            action = "kernel" if own.function else "fallthrough"
            return Entry(action, own.reason or f"a {action} is registered for {K.NAMES[key]}", own)
        for alias, covered in K.ALIASES.items():
            found = self.latest(alias)
            if found and covered & key and not (key == K.AUTOGRAD and self.has_backend_kernel):
                return Entry("alias", f"{alias} covers {K.NAMES[key]}", found)
        for fallback in reversed(_fallbacks[key]):
            if fallback.applies is None or fallback.applies(self):
                return Entry("fallback" if fallback.function else "fallthrough", fallback.reason, fallback)
        if key & K.BACKENDS:
            return Entry("missing", "no kernel is registered")
        return Entry("fallthrough", "left to the composite's parts" if self.is_composite else "nothing to do here")

    def route(self, keys: int) -> list[tuple[int, Entry]]:
        """The entries that a call with these keys passes through. With no backend among them, it runs on the CPU."""
        steps = []
        for key in K.NAMES:
            if key & keys or key == K.CPU:
                entry = self.entry(key)
                steps.append((key, entry))
                found = entry.registration
                if entry.action == "missing" or (found and found.function and (key & K.BACKENDS or not found.is_layer)):
                    break
        return steps

    def _compose(self, keys: int) -> Kernel:
        steps = self.route(keys)

        def missing(*args: Any, **kwargs: Any) -> Any:
            device = K.NAMES[steps[-1][0]]
            cure = "register_fake" if device == "Meta" else "register_kernel"
            raise DispatchError(self.retired or f"there is no {device} kernel; add one with wb.library.{cure}")

        kernel: Kernel = missing
        for _, entry in reversed([] if self.retired else steps):
            if (found := entry.registration) and found.function:
                kernel = found.function(self, kernel) if found.is_layer else found.function
        return kernel


def _invalidate(changed: Any) -> None:
    global epoch
    epoch += 1
    while caches:
        caches.pop().clear()
    for op in list(changed):
        op.plain.clear()
        if op.observed is not None:
            op.observed.clear()


def _add(stack: list[Registration], registration: Registration, affected: Any) -> Callable[[], None]:
    def remove() -> None:
        if registration in stack:
            stack.remove(registration)
            _invalidate(affected)

    stack.append(registration)
    _invalidate(affected)
    return remove


def register_fallback(
    key: int, layer: Layer | None, reason: str, applies: Callable[[Any], bool] | None = None, site: Site | None = None
) -> Callable[[], None]:
    """Serve `key` for the operators that have no kernel for it and that `applies` accepts."""
    return _add(_fallbacks[key], _registration(layer, True, site, reason=reason, applies=applies), operators.values())


dtypes.when_default_changes.append(lambda: _invalidate([]))


def not_composite(op: Operator) -> bool:
    return not op.is_composite


def find(name: Any) -> Operator:
    """The operator that a name or a handle stands for."""
    if isinstance(handle := getattr(name, "_operator", name), Operator):
        return handle
    text = str(name).strip().removeprefix("wb.").removeprefix("ops.")
    for spelling in (text, text.replace(".", "::", 1), text.rpartition(".")[2], f"prim.{text}"):
        if spelling in operators:
            return operators[spelling]
    near = difflib.get_close_matches(text, operators)
    raise DispatchError(f"there is no operator {text!r}" + (f"; did you mean {' or '.join(near)}?" if near else ""))


def describe_entry(key: int, entry: Entry) -> Step:
    found = entry.registration
    location = locate(found.site) if found else None
    return {
        "key": K.NAMES[key],
        "action": entry.action,
        "kernel": getattr(found and found.function, "__name__", ""),
        "reason": entry.reason,
        "site": str(location) if location else "",
    }


def describe_table(name: Any) -> dict[str, Any]:
    """An operator's table as JSON values. `primitive` is the table of its namesake primitive, if it has one."""
    op = find(name)
    entries = [describe_entry(key, op.entry(key)) for key in K.NAMES]
    for entry in entries:
        if (entry["key"], entry["action"]) == ("CUDA", "missing") and op.name.startswith("prim."):
            entry["reason"] = "CUDA kernels are registered when a device is first used"
    table: dict[str, Any] = {"operator": op.name, "signature": str(op.schema), "entries": entries}
    if (namesake := f"prim.{op.name.removeprefix('nn.')}") in operators:
        table["primitive"] = describe_table(namesake)
    return table
