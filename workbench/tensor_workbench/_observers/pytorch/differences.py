"""Every guard that failed when torch.compile recompiled, in the user's terms. Dynamo itself stops at the first.

The guards of each cached entry are evaluated again on the frame that missed. So nothing is blamed, or recorded, that
the compiled code does not depend on, and it does not matter when the entry was compiled.
"""

from __future__ import annotations

import ast
import functools
import json
import re
from collections.abc import Iterator, Mapping
from types import CodeType
from typing import Any

import torch

from ..._base.kinds import Miss

_TENSOR = re.compile(
    r"check_tensor\((?P<source>.+), (?P<type>\w+), DispatchKeySet\((?P<keys>.*)\), torch\.(?P<dtype>\w+), "
    r"device=(?P<device>\w+), requires_grad=(?P<grad>\w+), size=(?P<size>\[.*?\]), stride=(?P<stride>\[.*?\])\)"
)
_IDENTITY = re.compile(r"___check_(obj|type)_id\((.+), \d+\), type=(.*)")
_CONTAINS = re.compile(r"(not )?___(?:dict|set)_contains\((.+?), (.+)\)")
_HAS = re.compile(r"(not )?hasattr\((.+), '(\w+)'\)")
_SIZE = re.compile(r"[LG]\[[^ ()]*\.size\(\)\[\d+\]|[LG]\[[^ ()]*")
_SPELLINGS = (
    (r"\b[LG]\['(\w+)'\]", r"\1"),
    (r"\._modules\['(\d+)'\]", r"[\1]"),
    (r"\.(?:_modules|_parameters|_buffers|__dict__)\['(\w+)'\]", r".\1"),
    (r"__builtins_dict___\d+\['(\w+)'\]", r"\1"),
    (r"__import_|\._data(?=\[b')|(?<=\[)b(?=')|\.__closure__\[\d+\]\.cell_contents|\.__code__|\.__dict__", ""),
    (r"_dot_", "."),
    (r"\.size\(\)\[", ".shape["),
    (r"___stack\d+", "<a value kept across a graph break>"),
    (r"___as_tensor\((.*)\)\.item\(\)|___from_numpy\((.*)\)", r"\1\2"),
    (r"dict\.__getitem__\((.+), (.+)\)", r"\1[\2]"),
)
_MOST_MISSES = 50
_EXPECTED = "Expected once, where both modes are in use."
_FIXES = {
    ".ndim": "Give it the same number of axes each time.",
    ".dtype": "Convert it before the call.",
    ".device": "Move it before the call.",
    ".requires_grad": "Detach it, or keep it the same in every call.",
    ".stride()": "Call `.contiguous()` on it first.",
    "_hooks": "Register hooks before compiling.",
    "len(": "Keep its length the same, or stack its items into one tensor.",
    "type(": "Give it the same type each time.",
    **dict.fromkeys(("grad mode", "inference mode", "autocast", ".training"), _EXPECTED),
}
_NUMBER_FIX = "If it keeps causing recompiles, make it a 0-d tensor."
_VALUE_FIX = "It is guarded by value: if it changes often, use it outside the compiled function."
_OBJECT_FIX = "It is guarded by identity: make it once, outside the loop."
_UNTOLD: Miss = {
    "source": "something that PyTorch guards",
    "old": "what it was compiled for",
    "new": "something else",
    "fix": "Run with `TORCH_LOGS=recompiles` for PyTorch's own words.",
}


def _spelled(source: str) -> str:
    for pattern, replacement in _SPELLINGS:
        source = re.sub(pattern, replacement, source)
    return source[:200]


def _text(value: Any) -> str:
    if type(value) in (tuple, list, torch.Size) and all(type(item) in (int, float, bool) for item in value):
        return str(list(value))[:80]
    if isinstance(value, int | float | str | torch.dtype | torch.device | None):
        return repr(value).removeprefix("torch.")[:80]
    return f"a {type(value).__name__}"


def _miss(source: str, old: str, new: str, fix: str | None = None) -> Miss:
    source = _spelled(source)
    if "environ" in source:  # Traces are shared.
        old, new = "one value", "another"
    usual = _NUMBER_FIX if new.lstrip("-")[:1].isdigit() else _VALUE_FIX
    fix = next((known for part, known in _FIXES.items() if part in source), fix or usual)
    return {"source": source, "old": old, "new": new, "fix": fix}


def _size_fix(new: Any, old: Any = None) -> str:
    config = torch._dynamo.config
    if new in (0, 1) or old in (0, 1):
        return "Sizes 0 and 1 always get a compile of their own. Expected once."
    if config.automatic_dynamic_shapes or not config.assume_static_by_default:
        return "PyTorch now compiles for any size here. If it misses again, the code needs the exact size: pad it."
    return "Pad to a few sizes, or compile with `dynamic=True`."


@functools.lru_cache(4096)
def _compiled(expression: str) -> CodeType:
    return compile(expression, "<tensor_workbench guard>", "eval")


def _global_misses(old: Mapping[str, Any]) -> Iterator[Miss]:
    def autocast(state: Mapping[str, Any]) -> str:
        return "off" if not any(state["enabled"]) else "on"

    new = json.loads(torch._C._dynamo.guards.GlobalStateGuard().__getstate__())
    for name, was in old.items():
        if (now := new.get(name, was)) == was:
            continue
        if name == "grad_mode":
            yield _miss("grad mode", *(("off", "on") if now else ("on", "off")))
        elif name == "autocast_state":
            yield _miss("autocast", autocast(was), autocast(now) if autocast(now) != autocast(was) else "another dtype")
        else:
            yield _miss(f"PyTorch's setting {name}", str(was), str(now), "Set it once, before compiling.")


def _tensor_misses(guard: re.Match[str], x: Any) -> Iterator[Miss]:
    source, keys = guard["source"], guard["keys"].split(", ")
    if type(x).__name__ != guard["type"]:
        yield _miss(f"type({source})", guard["type"], type(x).__name__)
    if not isinstance(x, torch.Tensor):
        return
    sizes, strides = ast.literal_eval(guard["size"]), ast.literal_eval(guard["stride"])
    if len(sizes) != x.ndim:
        yield _miss(f"{source}.ndim", str(len(sizes)), str(x.ndim))
    elif changed := [(i, old) for i, old in enumerate(sizes) if old not in (None, x.shape[i])]:
        for i, old in changed:
            yield _miss(f"{source}.shape[{i}]", str(old), str(x.shape[i]), _size_fix(x.shape[i], old))
    elif x.layout == torch.strided and any(
        old not in (None, new) for old, new in zip(strides, x.stride(), strict=True)
    ):
        yield _miss(f"{source}.stride()", str(strides).replace("None", "any"), str(list(x.stride())))
    if _text(x.dtype) != guard["dtype"]:
        yield _miss(f"{source}.dtype", guard["dtype"], _text(x.dtype))
    if not keys[0].lower().endswith(x.device.type):
        yield _miss(f"{source}.device", keys[0].lower(), x.device.type)
    if str(x.requires_grad) != guard["grad"]:
        yield _miss(f"{source}.requires_grad", guard["grad"], str(x.requires_grad))
    was_inference = not any(key.startswith("Autograd") for key in keys)
    if was_inference != (torch.is_inference_mode_enabled() or x.is_inference()):
        yield _miss("inference mode", *(("on", "off") if was_inference else ("off", "on")))


class _Entry:
    """The guards of one cached compile, and the frame that failed them."""

    def __init__(self, guards: Any, local: Mapping[str, Any]) -> None:
        self.root = guards.root
        self.scope = {**guards.closure_vars, "L": local, "G": guards.global_scope["G"]}

    def value(self, expression: str) -> Any:
        return eval(_compiled(expression), self.scope)

    def misses(self) -> list[Miss]:
        found = list(self._below(self.root))
        for guard in self.root.get_epilogue_lambda_guards():
            for code in guard.verbose_code_parts():
                found += self._tried(self._of_sizes, code, found)
        return list({miss["source"]: miss for miss in reversed(found)}.values())[::-1]

    def _tried(self, check: Any, code: str, *more: Any) -> list[Miss]:
        try:
            return list(check(code.partition("  #")[0].strip(), *more))
        except Exception:  # It is not Python, or it reads what is gone, which another guard tells.
            return []

    def _below(self, manager: Any) -> Iterator[Miss]:
        codes = [code for guard in manager.get_leaf_guards() for code in guard.verbose_code_parts()]
        found = [miss for code in codes if "'_dynamo_" not in code for miss in self._tried(self._of_leaf, code)]
        is_other = [miss for miss in found if miss["source"].startswith("type(") or miss["fix"] == _OBJECT_FIX]
        yield from is_other[:1] or found
        if is_other and manager is not self.root:  # The differences inside another object are beside the point.
            return
        pairs = manager.get_key_value_managers().values() if hasattr(manager, "get_key_value_managers") else ()
        for child in [*manager.get_child_managers(), *(value for _, value in pairs if value is not None)]:
            yield from self._below(child)

    def _of_leaf(self, code: str) -> Iterator[Miss]:
        if found := _TENSOR.match(code):
            with torch._C.DisableTorchFunction():  # A subclass must not notice.
                misses = list(_tensor_misses(found, self.value(found["source"])))
            yield from misses
        elif code.startswith("___check_global_state"):
            yield from _global_misses(json.loads(code.partition(" against ")[2]))
        elif found := _IDENTITY.match(code):
            if not self.value(code.rpartition(", type=")[0]):
                new, kind = self.value(found[2]), found[3].strip("<>'").rpartition("'")[2].rpartition(".")[2]
                if kind != type(new).__name__:
                    yield _miss(f"type({found[2]})", kind, type(new).__name__)
                else:
                    noun = "class" if found[1] == "type" else "function" if kind == "code" else kind
                    yield _miss(found[2], f"one {noun}", "another", _OBJECT_FIX)
        elif self.value(code):
            return
        elif found := _CONTAINS.fullmatch(code) or _HAS.fullmatch(code):
            owner, key = (found[2], repr(found[3])) if found.re is _HAS else (found[3], found[2])
            source = f"{owner}.{key[1:-1]}" if found.re is _HAS else f"{owner}[{key}]"
            yield _miss(source, *(("not set", _text(self.value(source))) if found[1] else ("set", "not set")))
        elif isinstance(test := ast.parse(code, mode="eval").body, ast.Compare):
            source, old = ast.unparse(test.left), ast.unparse(test.comparators[0]).removeprefix("torch.")
            if isinstance(test.ops[0], ast.IsNot | ast.NotEq):
                old = f"anything but {old}"
            yield _miss(source, _spelled(old)[:80], _text(self.value(source)))
        elif code.startswith("not "):  # An empty container.
            yield _miss(f"len({code[4:]})", "0", str(len(self.value(code[4:]))))

    def _of_sizes(self, code: str, known: list[Miss]) -> Iterator[Miss]:
        """A condition on sizes that are dynamic, such as `2 <= x.size()[0]`."""
        if self.value(code) or not (first := _SIZE.search(code)):
            return
        if ".stride()" in code or "storage_offset" in code:
            tensor = _spelled(first[0]).partition(".stride")[0].partition(".storage_offset")[0]
            if not any(miss["source"].startswith(tensor) for miss in known):
                yield _miss(f"{tensor}.stride()", "one layout", "another")
            return
        new, rest = self.value(first[0]), code.replace(first[0], "n", 1)
        fix = "The compiled code depends on this condition. Expected once for each side of it."
        if bound := re.fullmatch(r"(\d+) <= n(?: <= (\d+))?", rest):
            old = f"{bound[1]} to {bound[2]}" if bound[2] else f"{bound[1]} or more"
            yield _miss(first[0], old, _text(new), _size_fix(new) if new in (0, 1) else fix)
        elif exact := re.fullmatch(r"n == (\S+)", rest):
            needs = "The code needs its exact value, as a loop over it does, so it cannot be dynamic. Keep to a few."
            yield _miss(first[0], _spelled(exact[1]), _text(new), fix if "[" in exact[1] else needs)
        else:
            yield _miss(first[0], f"any n with {_spelled(rest)[:60]}", _text(new), fix)


def _folded(misses: list[Miss]) -> list[Miss]:
    """One call of `.eval()` or `.half()` changes every layer alike."""
    alike: dict[tuple[str, ...], list[Miss]] = {}
    for miss in sorted(misses, key=lambda miss: (miss["source"].count("."), miss["source"])):
        owner, _, attribute = miss["source"].rpartition(".")
        is_part = re.search(r"[.\[]", owner) or attribute == "training"
        alike.setdefault((attribute, miss["old"], miss["new"]) if is_part else (miss["source"],), []).append(miss)
    for first, *others in alike.values():
        if others:
            first["fix"] = f"{first['fix']} The same holds for {len(others):,} more."
    return [first for first, *_ in alike.values()][:_MOST_MISSES]


def from_nearest(entries: list[Any], local: Mapping[str, Any], reasons: list[str]) -> list[Miss]:
    """The differences from the entry that has the fewest, and of those the latest."""
    latest_first = sorted(entries, key=lambda entry: -entry.compile_id.frame_compile_id)
    found = [
        _folded(_Entry(entry.guard_manager, local).misses())
        for entry in latest_first
        if not hasattr(entry.guard_manager, "invalidation_reason")
    ]
    if any(found):
        return min(filter(None, found), key=len)
    if shared := re.search(r"Duplicate tensors found: .*", " ".join(reasons)):
        names = " and ".join(map(_spelled, re.findall(r"\w+(?:\.\w+|\[[^]]*\])*", shared[0].partition(":")[2])[:2]))
        return [_miss(names, "different tensors", "the same tensor", "Expected once for each way of sharing.")]
    if any("BACKEND_MATCH" in reason for reason in reasons):
        return [_miss("the backend", "one object", "another", "Call `torch.compile` once, outside the loop.")]
    if len(found) < len(entries):
        return [_miss("an object that it was compiled for", "alive", "freed", _OBJECT_FIX)]
    return [_UNTOLD.copy()]
