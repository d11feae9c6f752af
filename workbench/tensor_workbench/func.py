"""Function transforms. They nest in any order and to any depth."""

from __future__ import annotations

from collections.abc import Mapping as _Mapping
from collections.abc import Sequence as _Sequence
from typing import TYPE_CHECKING, Any

from ._base.errors import ArgumentError as _ArgumentError
from ._base.errors import ends_at_user_line as _ends_at_user_line
from ._core.tensor import Tensor as _Tensor
from ._ops.joining import stack as _stack
from ._ops.patterns import rearrange
from ._transforms.differentiate import grad, grad_and_value, hessian, jacfwd, jacrev, jvp, linearize, vjp
from ._transforms.functionalize import functionalize
from ._transforms.vmap import vmap

if TYPE_CHECKING:
    from .nn import Module

__all__ = [
    "debug_unwrap",
    "functional_call",
    "functionalize",
    "grad",
    "grad_and_value",
    "hessian",
    "jacfwd",
    "jacrev",
    "jvp",
    "linearize",
    "rearrange",
    "replace_all_batch_norm_modules_",
    "stack_module_state",
    "vjp",
    "vmap",
]
__dir__ = __all__.copy

_State = dict[str, _Tensor]


def _slots(module: Module, prefix: str = "") -> dict[str, tuple[dict[str, Any], str]]:
    """Where each parameter and buffer is kept, under every name that it has."""
    slots = {prefix + name: (table, name) for table in (module._parameters, module._buffers) for name in table}
    for name, child in module._modules.items():
        if child is not None:
            slots.update(_slots(child, f"{prefix}{name}."))
    return slots


def _merged(state: _Mapping[str, _Tensor] | _Sequence[_Mapping[str, _Tensor]]) -> _State:
    parts = [state] if isinstance(state, _Mapping) else state
    merged = {name: value for part in parts for name, value in part.items()}
    if len(merged) != sum(map(len, parts)):
        raise _ArgumentError("functional_call: a name appears in more than one of the dictionaries")
    return merged


@_ends_at_user_line
def functional_call(
    module: Module,
    parameter_and_buffer_dicts: _Mapping[str, _Tensor] | _Sequence[_Mapping[str, _Tensor]],
    args: Any = None,
    kwargs: dict[str, Any] | None = None,
    *,
    tie_weights: bool = True,
    strict: bool = False,
) -> Any:
    """Call `module` with the given tensors in place of its own. With `strict`, the names must match exactly."""
    given, slots = _merged(parameter_and_buffer_dicts), _slots(module)
    expected = {name for name, (table, key) in slots.items() if table[key] is not None}
    for name in given.keys() - slots.keys():  # A plain attribute.
        path, _, key = name.rpartition(".")
        slots[name] = (vars(module.get_submodule(path)), key)
    own = {name: table[key] for name, (table, key) in slots.items() if key in table}
    if tie_weights:
        replacement: dict[int, _Tensor] = {}
        for name, value in given.items():
            if own.get(name) is not None and replacement.setdefault(id(own[name]), value) is not value:
                raise _ArgumentError(f"functional_call: {name!r} is tied to a weight that was given another value")
        given |= {name: replacement[id(value)] for name, value in own.items() if id(value) in replacement}
    if strict and (odd := expected ^ set(given)):
        raise _ArgumentError(f"functional_call: these names are missing or unexpected: {', '.join(sorted(odd))}")
    try:
        for name in given:
            table, key = slots[name]
            table[key] = given[name]
        return module(*(args if isinstance(args, tuple) else () if args is None else (args,)), **(kwargs or {}))
    finally:
        last: dict[str, Any] = {name: slots[name][0].get(slots[name][1]) for name in given}
        for name, value in last.items():
            table, key = slots[name]
            table[key] = own.get(name)
            if name not in own:
                del table[key]
            if value is not given[name] and isinstance(parameter_and_buffer_dicts, dict):
                parameter_and_buffer_dicts[name] = value  # The module assigned it.


def stack_module_state(models: _Sequence[Module]) -> tuple[_State, _State]:
    """The parameters and the buffers of several modules of one kind, stacked along a new first axis for vmap."""
    if len({(type(model), model.training) for model in models}) != 1:
        raise _ArgumentError("stack_module_state needs at least one model, all of one class and in one training mode")

    def stacked(states: list[_State]) -> _State:
        return {
            name: _stack([state[name].detach() for state in states]).requires_grad_(first.requires_grad)
            for name, first in states[0].items()
        }

    return stacked([dict(m.named_parameters()) for m in models]), stacked([dict(m.named_buffers()) for m in models])


def replace_all_batch_norm_modules_(root: Module) -> Module:
    """Stop every batch norm in a model from keeping running statistics, which vmap cannot update."""
    from .nn.modules.batchnorm import _BatchNorm

    for module in root.modules():
        if isinstance(module, _BatchNorm):
            vars(module)["track_running_stats"] = False
            module._buffers.update(dict.fromkeys(("running_mean", "running_var", "num_batches_tracked")))
    return root


def debug_unwrap(tensor: _Tensor, *, recurse: bool = True) -> _Tensor:
    """The value beneath a transform's tensor, to look at in a debugger."""
    inner = tensor._wrapped[1] if tensor._wrapped else tensor
    return debug_unwrap(inner) if recurse and inner is not tensor else inner
