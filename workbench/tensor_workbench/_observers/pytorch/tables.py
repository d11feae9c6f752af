"""PyTorch's dispatch tables, and the route through them that a call must have taken."""

from __future__ import annotations

import re
from functools import cache
from typing import Any

import torch

from ..._base.errors import DispatchError
from ..._base.kinds import Step, Value
from .hooks import MissingHook, hook

_ENTRY = re.compile(r"^(\w+): (fallthrough )?(?:registered at )?(.*?) ?\[(.+)\]$", re.MULTILINE)
# In order of priority. The rest of PyTorch's keys are for other devices and layouts, or for its own tooling.
_KEYS = ("FuncTorchBatched", "AutocastCUDA", "AutocastCPU", "AutogradCUDA", "AutogradCPU", "ADInplaceOrView", "Python")
_KEYS += ("BackendSelect", "SparseCPU", "QuantizedCPU", "CUDA", "CPU", "Meta")  # type: ignore[assignment]
_ALIASES = {
    "math kernel": "CompositeImplicitAutograd",
    "default backend kernel": "CompositeExplicitAutograd",
    "autograd kernel": "Autograd",
}
_DEVICES = {"cpu": "CPU", "cuda": "CUDA", "meta": "Meta"}


@cache
def _entries(name: str) -> dict[str, Step]:
    entries: dict[str, Step] = {}
    for key, passes, site, how in _ENTRY.findall(hook("torch._C._dispatch_dump_table")(name)):
        action = (
            "fallthrough" if passes else "alias" if how in _ALIASES else "fallback" if "fallback" in how else "kernel"
        )
        reason = f"registered for {_ALIASES[how]}" if how in _ALIASES else f"PyTorch's {how}"
        entries[key] = {
            "key": key,
            "action": action,
            "kernel": "" if "fallback" in how or passes else name.partition("::")[2],
            "reason": reason,
            "site": site.rpartition("/")[2],
        }
    return entries


def folded(name: str) -> dict[str, Any]:
    name = re.sub(r"^torch\.(?!ops\.)(\w+\.)*", "aten::", name).removeprefix("torch.ops.")
    namespace, operator, overload, *_ = [*re.split(r"::|\.", name), "", ""]
    packet = getattr(getattr(torch.ops, namespace, None), operator, None) if operator else None
    if not hasattr(packet, "overloads"):
        raise DispatchError(f"PyTorch has no operator {namespace}::{operator}")
    assert packet is not None
    dispatched = [each for each in packet.overloads() if torch._C._dispatch_has_kernel(getattr(packet, each).name())]
    chosen = overload or min(
        dispatched, key=lambda each: (each != "Tensor", each != "default", "out" in each), default=""
    )
    if chosen not in packet.overloads():
        raise DispatchError(f"{namespace}::{operator} has the overloads {', '.join(packet.overloads())}; name one")
    found = getattr(packet, chosen)
    _entries.cache_clear()  # A cell may have registered a kernel since.
    try:
        entries = _entries(found.name())
    except MissingHook as error:
        raise DispatchError(f"this version of PyTorch lacks {error}") from None
    shown = [entries[key] for key in _KEYS if key in entries]
    return {"operator": found.name(), "signature": str(found._schema).removeprefix(found.name()), "entries": shown}


def inferred_route(name: str, tensors: list[Value], grad_mode: bool) -> list[Step]:
    """A mode sees a call only below autograd, so its keys are worked out from its tensors."""
    try:
        entries = _entries(name)
    except MissingHook:
        return []
    first = next((value for value in tensors if value["device"] != "cpu"), tensors[0] if tensors else None)
    if first is None:
        return []
    backend = _DEVICES.get(first["device"], first["device"].upper())
    tracked = next((value["name"] for value in tensors if value["requires_grad"]), None)
    whys = {
        f"Autograd{backend}": f"{tracked} requires grad{'' if grad_mode else ', but grad mode is off'}"
        if tracked
        else "every tensor has this key, though none here requires grad",
        "ADInplaceOrView": "every tensor has this key",
        backend: f"{first['name']} is on {first['device']}",
    }
    return [entries[key] | {"why": why} for key, why in whys.items() if key in entries]
