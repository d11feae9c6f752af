"""The verbose side of the guards: every difference between two snapshots, each with its cure."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any, NamedTuple, cast

from ..._base import kinds
from ..._base.location import file_label
from ..._core.device import BY_KEY
from ..._dispatch import keys as K
from .notes import ARGUMENTS, PARTIAL, Fact

_EXPECTED = "Expected when both are in use: each is compiled once and kept."
_FIRST_STEP = "Expected once if this is an optimizer, whose first step makes its state."
_ONCE = "Set it once, before the first call."
_FIXES = {
    "float": "A number that keeps changing replays after a few calls. As a 0-d tensor it replays at once.",
    "int": "If it changes often and is no size or index, pass it as a 0-d tensor, which replays at once.",
    "value": "Each value is compiled once and kept. If there are many, move this choice out of the function.",
    "function": "Expected after an edit. If it is made anew for each call, define it once outside the loop.",
    "code": "Expected after an edit. If it is made anew for each call, define it once outside the loop.",
    "alias": "Pass distinct objects on every call (a tensor's .clone()), or the same ones on every call.",
    "container": "Keep its length and keys the same, or stack its items into one tensor.",
    "call": "Pass the same arguments each time, positional or by keyword in the same way.",
    "grad mode": _EXPECTED,
    "autocast": _EXPECTED,
    "default dtype": _ONCE,
    "JIT mode": _ONCE,
    "operator registrations": "Register operators and kernels before the first call.",
    "active transforms": "Compile the transformed function, as in wb.compile(vmap(f)).",
}
_LOOKS_THE_SAME = {"float": " (other bits)", "value": " (another)", "container": " (other keys)"}
_OTHERWISE = "Keep it the same from call to call."


class Difference(NamedTuple):
    source: str
    old: str
    new: str
    fix: str
    warm_up: bool = False  # Whether a training step's second call always has it.
    run_time: bool = False

    def as_data(self) -> kinds.Miss:
        return cast(kinds.Miss, self._asdict())


def _tensor_differences(path: str, old: Fact, new: Fact, dynamic: bool | None) -> Iterator[Difference]:
    (kind, keys, dtype, shape, strides, leaf), now = old.token, new.token
    new_kind, new_keys, new_dtype, new_shape, new_strides, new_leaf = now
    if kind is not new_kind:
        yield Difference(f"type({path})", kind.__name__, new_kind.__name__, "Pass the same class of tensor each time.")
    if dtype is not new_dtype:
        yield Difference(f"{path}.dtype", dtype._name, new_dtype._name, f"Convert it first: {path}.to({dtype!r}).")
    if (keys ^ new_keys) & K.BACKENDS:
        before, after = (str(BY_KEY[each & K.BACKENDS]) for each in (keys, new_keys))
        yield Difference(f"{path}.device", before, after, f"Move it first: {path}.to({before!r}).")
    if (keys ^ new_keys) & K.AUTOGRAD:
        needed = bool(keys & K.AUTOGRAD)
        fix = f"Pass {path}.{'requires_grad_' if needed else 'detach'}(), unless both are meant."
        yield Difference(f"{path}.requires_grad", str(needed), str(not needed), fix)
    elif leaf != new_leaf:
        yield Difference(f"{path}.is_leaf", str(leaf), str(new_leaf), "Compute it inside the function, or detach it.")
    if (keys ^ new_keys) & ~(K.BACKENDS | K.AUTOGRAD):
        before, after = (", ".join(K.names(each)) for each in (keys, new_keys))
        yield Difference(f"dispatch keys of {path}", before, after, "Apply transforms and dims inside the function.")
    if len(shape) != len(new_shape):
        fix = "Give it the same number of axes each time, with unsqueeze or reshape."
        yield Difference(f"{path}.shape", str(list(shape)), str(list(new_shape)), fix)
        return
    for axis, (size, new_size) in enumerate(zip(shape, new_shape, strict=True)):
        if size != new_size:
            yield _size_difference(f"{path}.shape[{axis}]", size, new_size, dynamic)
    steps = [tuple(stride // d.itemsize for stride in each) for each, d in ((strides, dtype), (new_strides, new_dtype))]
    # Strides that only follow from new sizes are no news.
    if steps[0] != steps[1] and (shape == new_shape or _packing(shape, steps[0]) != _packing(new_shape, steps[1])):
        yield Difference(f"{path}.stride()", str(steps[0]), str(steps[1]), f"Pass {path}.contiguous().", run_time=True)


def _packing(shape: tuple[int, ...], steps: tuple[int, ...]) -> list[bool]:
    """Which axes are laid out as they would be in a contiguous tensor."""
    packed, step = [], 1
    for size, actual in zip(reversed(shape), reversed(steps), strict=True):
        packed.append(size == 1 or actual == step or 0 in shape)
        step *= size
    return packed


def _size_difference(source: str, old: int, new: int, dynamic: bool | None) -> Difference:
    if dynamic is False:
        fix = "This size is fixed, so each value compiles its own kernels. Leave out dynamic=False, or pad to one size."
    else:
        fix = "This size is dynamic: one plan serves every value, and after a few of them new ones replay too."
    return Difference(source, str(old), str(new), fix, run_time=True)


def fix_for_change(path: str) -> str:
    """The cure for a call that changes Python state."""
    if path.endswith(".state"):
        return _FIRST_STEP
    return "Change it outside the compiled function, or keep it in a tensor and update that in place."


def _describe(fact: Fact | None) -> str:
    if fact is None:
        return "absent"
    if fact.kind == "tensor":
        return f"a {fact.token[2]._name} tensor of shape {list(fact.token[3])}"
    if fact.kind == "function":
        code = fact.token[2]
        return f"{fact.text}() at {file_label(code.co_filename)} line {code.co_firstlineno}"
    return fact.text if len(fact.text) <= 120 else f"{fact.text[:60]}…{fact.text[-59:]}"


def _difference(path: str, old: Fact | None, new: Fact | None) -> Difference:
    before, after = _describe(old), _describe(new)
    sorts = [fact.kind for fact in (new, old) if fact]
    fix = _FIXES.get("alias" if "alias" in sorts else sorts[0], _OTHERWISE)
    if before == after:
        after += _LOOKS_THE_SAME.get(sorts[0], " (defined again)")
    elif path.endswith(".training"):
        fix = "Expected after train() or eval(): each mode is compiled once and kept."
    elif path.endswith(".grad"):
        fix = "Expected on the first steps. End the step with zero_grad(), and every call starts alike."
    elif path.endswith(".state") and before.endswith("dict of 0"):
        fix = _FIRST_STEP
    elif path.endswith("hooks"):
        fix = "Register hooks before the first call."
    elif len(set(sorts)) > 1 and "alias" not in sorts:
        fix = "Give it the same type on every call."
    warm_up = fix == _FIRST_STEP or (path.endswith(".grad") and before == "None")
    return Difference(path, before, after, fix, warm_up, sorts == ["float", "float"])


def argument_differences(facts: dict[str, Fact], outline: tuple[Any, ...], dynamic: bool | None) -> list[Difference]:
    """What changed among the arguments themselves, for a call that was not walked."""
    old = {path: fact for path, fact in facts.items() if fact.parent == ARGUMENTS}
    new = {}
    for (path, fact), seen in zip(old.items(), outline if len(old) == len(outline) else (), strict=False):
        if fact.kind == "tensor" and type(seen) is tuple:
            new[path] = fact._replace(token=(fact.token[0], seen[3], seen[2], *seen[:2], fact.token[5]))
        elif fact.kind == type(seen).__name__ and fact.text != repr(seen):
            new[path] = fact._replace(text=repr(seen))
    return differences({path: old[path] for path in new}, new, dynamic)


def differences(old: dict[str, Fact], new: dict[str, Fact], dynamic: bool | None = None) -> list[Difference]:
    """What changed. Things that came or went with a changed container or function are not listed again."""
    found: list[Difference] = []
    changed: dict[str, str] = {}
    for path, fact in new.items():
        before = old.get(path)
        if before is not None and before[:3] != fact[:3]:
            changed[path] = fact.kind
            if before.kind == fact.kind == "tensor":
                details = list(_tensor_differences(path, before, fact, dynamic))
                found += details or [_difference(path, before, fact)]
            else:
                found.append(_difference(path, before, fact))
    if "function" not in changed.values() and PARTIAL not in old and PARTIAL not in new:
        lone = old.keys() ^ new.keys()
        for path, fact in (old | new).items() if lone else ():
            replaced = fact.parent in changed and not old[fact.parent].kind == new[fact.parent].kind == "tensor"
            if path in lone and not replaced and fact.parent not in lone and (fact.parent or not changed):
                found.append(_difference(path, old.get(path), new.get(path)))
    if any(each.source in ("default dtype", "JIT mode") for each in found):  # They move the registrations' epoch.
        found = [each for each in found if each.source != "operator registrations"]
    return _merged(found)


def _merged(found: list[Difference]) -> list[Difference]:
    """One edit to a whole model, such as `eval()` or `double()`, is one difference."""
    groups: dict[Any, list[Difference]] = {}
    for each in found:
        root, attribute = re.split(r"[.\[]", each.source)[0], each.source.rpartition(".")[2]
        groups.setdefault((root, attribute, each.old, each.new), []).append(each)
    merged = []
    for group in groups.values():
        first = min(group, key=lambda each: len(re.findall(r"[.\[]", each.source)))
        others = f" The same changed in {len(group) - 1} more of its parts." if len(group) > 1 else ""
        merged.append(first._replace(fix=first.fix + others))
    return merged
