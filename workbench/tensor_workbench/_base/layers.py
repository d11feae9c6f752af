"""Names for module instances, of this library or of PyTorch, and the count of their calls."""

from __future__ import annotations

import inspect
import sys
import weakref
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from types import FrameType
from typing import Any, NamedTuple

from .location import STANDARD, owner


@dataclass(slots=True, eq=False)
class Layer:
    """A module instance.

    `path` is its name in the outermost module that owns it. `name` is unique in a recording: the path for the parts of
    the first model, the class for a model itself, and both for the parts of other models.
    """

    name: str
    path: str
    kind: str
    parent: Layer | None
    module: Callable[[], Any]  # A weak reference.
    calls: int = 0


class LayerCall(NamedTuple):
    """One call, counted from 0. One that checkpointing repeats in the backward pass has the last real call's number."""

    layer: Layer
    number: int
    recomputed: bool = False


def _parts(module: Any) -> list[tuple[str, Any]]:
    parts = vars(module).get("_modules", {})
    # What `wb.compile` makes of a module is a twin, which calls the module itself.
    return [(name, vars(type(part)).get("_orig_mod", part)) for name, part in parts.items() if part is not None]


def _kind(module: Any) -> str:
    return type(dict(_parts(module)).get("_orig_mod", module)).__name__


def _size_if_it_holds(model: Any, module: Any) -> int:
    seen, queue = {id(model)}, [model]
    for holder in queue:
        for _, part in _parts(holder):
            if id(part) not in seen:
                seen.add(id(part))
                queue.append(part)
    return len(seen) if id(module) in seen else 0


def _modules_in(frame: FrameType, base: type) -> list[tuple[str, Any]]:
    """The modules that a frame's code can name, and those that are attributes of its `self`."""
    code, names = frame.f_code, frame.f_locals
    scope = {name: frame.f_globals[name] for name in code.co_names if name in frame.f_globals} | dict(names)
    # Before Python 3.13 this is a copy, which would keep the frame's tensors alive. The user may hold it too.
    if type(names) is dict and code.co_flags & inspect.CO_OPTIMIZED and sys.getrefcount(names) <= 3:
        names.clear()
    attributes = inspect.getattr_static(scope.get("self"), "__dict__", None) and vars(scope["self"])
    return [(name, x) for name, x in [*scope.items(), *(attributes or {}).items()] if issubclass(type(x), base)]


def _model_of(module: Any, base: type) -> tuple[Any, str]:
    """The largest module in the callers' hands that holds this one, as after `model.forward(x)`, and its variable."""
    best, variable, most = module, "", 0
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        if owner[frame.f_code.co_filename] > STANDARD or frame.f_code.co_name == "forward":
            for name, model in _modules_in(frame, base):
                if (size := _size_if_it_holds(model, module)) > most:
                    best, variable, most = model, name, size
            if not frame.f_code.co_flags & inspect.CO_OPTIMIZED:  # A cell or a script: above it is only what runs it.
                break
        frame = frame.f_back
    return best, variable


class Layers:
    """The layers of every model that a recording has seen called. It keeps no module alive."""

    def __init__(self) -> None:
        self._by_id: dict[int, Layer] = {}
        self._by_name: dict[str, Layer] = {}
        self._has_first_model = False

    def __iter__(self) -> Iterator[Layer]:
        return iter(list(self._by_name.values()))

    def of(self, module: Any) -> Layer | None:
        layer = self._by_id.get(id(module))
        return layer if layer is not None and layer.module() is module else None

    def call(self, module: Any, base: type, caller: LayerCall | None, recomputed: bool) -> LayerCall:
        """Count a call of `module`, whose library's modules derive from `base`."""
        layer = self.of(module) or self._discover(module, base, caller and caller.layer)
        layer.calls += not recomputed
        return LayerCall(layer, max(layer.calls - 1, 0), recomputed)

    def _discover(self, module: Any, base: type, caller: Layer | None) -> Layer:
        if caller is None:
            model, variable = _model_of(module, base)
            kind = _kind(model)
            if (known := self.of(model)) is None:
                usable = self._is_taken(kind) and variable not in ("", "self", "_")
                known = self._add(model, variable if usable else kind, "", None)
                is_first = not self._has_first_model and bool(_parts(model))
                self._has_first_model |= is_first
                self._add_parts(known, "" if is_first else f"{known.name}.")
            caller = known
        if self.of(module) is None and caller.module() is not None:  # It may have been added since.
            self._add_parts(caller, f"{caller.name}." if caller.path else "")
        if (layer := self.of(module)) is None:  # It belongs to no model: it is made on the fly, or kept in a list.
            kind = type(module).__name__
            layer = self._add(module, f"{caller.name}.<{kind}>", f"{caller.path}.<{kind}>".lstrip("."), caller)
            self._add_parts(layer, f"{layer.name}.")
        return layer

    def _add_parts(self, layer: Layer, prefix: str) -> None:
        for name, part in _parts(layer.module()):
            if self.of(part) is not None:
                continue
            if name == "_orig_mod":  # torch.compile's wrapper is no layer of its own.
                inner = self._by_id[id(part)] = Layer(
                    layer.name, layer.path, layer.kind, layer.parent, weakref.ref(part)
                )
                self._add_parts(inner, prefix)
            else:
                added = self._add(part, prefix + name, f"{layer.path}.{name}".lstrip("."), layer)
                self._add_parts(added, f"{added.name}.")

    def _is_taken(self, name: str) -> bool:
        return name in self._by_name and self._by_name[name].module() is not None

    def _add(self, module: Any, wanted: str, path: str, parent: Layer | None) -> Layer:
        name, namesakes = wanted, 1
        while self._is_taken(name):
            namesakes += 1
            name = f"{wanted}#{namesakes}"
        # A module that is made anew for each step carries on where the last one left off.
        layer = self._by_name.setdefault(name, Layer(name, path, _kind(module), parent, type(None)))
        key, by_id = id(module), self._by_id
        layer.module = weakref.ref(module, lambda _: by_id.pop(key, None))
        by_id[key] = layer
        return layer
