"""What changed between the calls of a function that torch.compile compiled. Dynamo itself names only one thing."""

from __future__ import annotations

import inspect
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch

from ..._base.events import Data

Facts = dict[str, str]

_PATH = r"(?:[GL]\['\w+'\]|[A-Za-z]\w*)(?:\.\w+|\[\d+\]|\['[^']*'\])*"
_EQUALS = re.compile(rf"({_PATH}) (?:==|is) (.+)")
_IDENTITY = re.compile(rf"___check_(?:obj|type)_id\(({_PATH}),")
_NEW_ATTRIBUTE = re.compile(rf"___dict_contains\('(\w+)', ({_PATH})\.__dict__\)")
_TENSOR = re.compile(r"tensor '(.+)' (\w+) mismatch(?: at index (\d+))?\. expected (.+?)(?:, actual (.+))?$")
_PART = re.compile(r"\.(\w+)|\[(\d+)\]|\['([^']*)'\]")
_FIXES = {
    ".shape": "Pad to a few sizes, or compile with `dynamic=True`.",
    ".ndim": "Give it the same number of axes each time.",
    ".dtype": "Convert it before the call.",
    ".device": "Move it before the call.",
    ".requires_grad": "Detach it, or keep it the same in every call.",
    ".is_contiguous": "Call `.contiguous()` on it first.",
    ".stride": "Call `.contiguous()` on it first.",
    "len(": "Keep its length the same, or stack its items into one tensor.",
    **dict.fromkeys(("grad mode", "autocast", ".training"), "Expected once, where both modes are in use."),
}
_NUMBER_FIX = "If it changes often, pass it as a 0-d tensor."
_VALUE_FIX = "It is guarded by value: if it changes often, use it outside the compiled function."


def arguments(function: Any, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> dict[str, Any]:
    if isinstance(module := getattr(function, "__self__", function), torch.nn.Module):
        return {"self": module} | arguments(type(module).forward, (module, *args), kwargs)
    try:
        bound = inspect.signature(function).bind(*args, **kwargs)
    except (TypeError, ValueError):
        return {"args": args, **kwargs}
    bound.apply_defaults()
    return dict(bound.arguments)


def _text(value: Any) -> str:
    if isinstance(value, int | float | str | bytes | torch.dtype | torch.device | None):
        return repr(value)[:80]
    return f"a {type(value).__name__}"


def _facts(source: str, value: Any, depth: int) -> Iterator[tuple[str, str]]:
    if isinstance(value, torch.Tensor):
        yield source, "a Tensor"
        yield f"{source}.dtype", str(value.dtype).removeprefix("torch.")
        yield f"{source}.device", str(value.device)
        yield f"{source}.requires_grad", str(value.requires_grad)
        if value.layout == torch.strided and not value.is_nested:
            yield f"{source}.ndim", str(value.ndim)
            yield from ((f"{source}.shape[{i}]", str(size)) for i, size in enumerate(value.shape))
            yield f"{source}.is_contiguous()", str(value.is_contiguous())
        return
    yield source, _text(value)
    if isinstance(value, torch.nn.Module):
        yield f"{source}.training", str(value.training)
    elif isinstance(value, list | tuple | dict) and depth:
        yield f"len({source})", str(len(value))
        for key, item in list(value.items() if isinstance(value, dict) else enumerate(value))[:100]:
            yield from _facts(f"{source}[{key!r}]", item, depth - 1)


def facts(named: Mapping[str, Any]) -> Facts:
    if any(value is named.get("self") is not None for name, value in named.items() if name != "self"):
        named = {name: value for name, value in named.items() if name != "self"}  # The code has its own name for it.
    found = {source: text for name, value in named.items() for source, text in _facts(name, value, 4)}
    return found | {"grad mode": "on" if torch.is_grad_enabled() else "off", "autocast": _autocast()}


def _autocast() -> str:
    return ", ".join(device for device in ("cpu", "cuda") if torch.is_autocast_enabled(device)) or "off"


def _miss(source: str, old: str, new: str) -> Data:
    is_number = new.lstrip("-")[:1].isdigit()
    fix = next((fix for part, fix in _FIXES.items() if part in source), _NUMBER_FIX if is_number else _VALUE_FIX)
    return {"source": source, "old": old, "new": new, "fix": fix}


def from_nearest(entries: Sequence[Facts], new: Facts) -> list[Data]:
    """The differences from the entry that has the fewest, and of those the latest."""

    def between(old: Facts) -> list[Data]:
        return [_miss(source, old[source], now) for source, now in new.items() if old.get(source, now) != now]

    return min(map(between, reversed(entries)), key=len, default=[])


def _look_up(path: str, named: Mapping[str, Any], function: Any) -> tuple[str, str]:
    """A guard's path as the user would write it, and the value there now. No code of the user's runs for it."""
    root = re.match(r"([GL])\['(\w+)'\]|()(\w+)", path)
    assert root is not None
    name, rest = root[2] or root[4], path[root.end() :]
    code = type(named["self"]).forward if isinstance(named.get("self"), torch.nn.Module) else function
    source = name + re.sub(r"\._(?:modules|parameters|buffers)\['(\w+)'\]", r".\1", rest)
    try:
        cells = zip(code.__code__.co_freevars, code.__closure__ or (), strict=True)
        scope = code.__globals__ if root[1] == "G" else {key: cell.cell_contents for key, cell in cells} | dict(named)
        value = scope[name]
        for attribute, index, key in _PART.findall(rest):
            value = inspect.getattr_static(value, attribute) if attribute else value[int(index) if index else key]
    except (AttributeError, LookupError, TypeError, ValueError):
        return source, "another value"
    return source, _text(value)


def from_guard(reason: str, named: Mapping[str, Any], function: Any) -> Data:
    """The miss in the text of a failed guard, such as `0/1: G['scale'] == 2  # ...`."""
    guard = re.sub(r"^[\d/]+: |\s+#.*", "", reason.partition("\n")[0]).strip()
    if found := _TENSOR.match(guard):
        part = f"shape[{found[3]}]" if found[2] == "size" else found[2] + (f"[{found[3]}]" if found[3] else "")
        tracked = {"requires_grad=0": ("False", "True"), "requires_grad=1": ("True", "False")}
        old, new = tracked.get(found[4], (found[4], found[5] or "another value"))
        return _miss(f"{_look_up(found[1], named, function)[0]}.{part.replace('rank', 'ndim')}", old, new)
    if "grad_mode" in guard:
        return _miss("grad mode", *(("off", "on") if torch.is_grad_enabled() else ("on", "off")))
    if found := _EQUALS.match(guard):
        source, new = _look_up(found[1], named, function)
        return _miss(source, found[2], new)
    if found := _IDENTITY.match(guard):
        source, new = _look_up(found[1], named, function)
        return _miss(source, {"True": "False", "False": "True"}.get(new, "another object"), new)
    if found := _NEW_ATTRIBUTE.search(guard):
        source, new = _look_up(f"{found[2]}.{found[1]}", named, function)
        return _miss(source, "its class's value", new)
    return {"source": guard[:200], "old": "true", "new": "false", "fix": None}
