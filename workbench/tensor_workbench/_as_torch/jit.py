"""TorchScript's entry points. The code runs as Python, with the state that TorchScript would have kept."""

from __future__ import annotations

import copy
import functools
import types
import typing
from collections.abc import Callable, Mapping
from typing import Any

from .._base.errors import ArgumentError
from .._base.location import is_library
from ..nn import Module
from ..nn.modules.module import register_module_forward_pre_hook
from .absent import refuse

_Modes = dict[Module, bool]


def _own_copy(module: Module) -> Any:
    """New modules with their own settings and modes, which hold the same tensors."""
    copies: dict[Module, Any] = {original: object.__new__(type(original)) for original in module.modules()}
    for original, made in copies.items():
        for name, value in vars(original).items():
            if isinstance(owner := getattr(value, "__self__", None), Module) and owner in copies:
                value = value.__func__.__get__(copies[owner])
            vars(made)[name] = copy.copy(value) if isinstance(value, (dict, list, set)) else value
        made._modules.update({name: copies.get(child) for name, child in original._modules.items()})
    vars(copies[module]).setdefault("save", functools.partial(refuse, "torch.jit.ScriptModule.save"))
    return copies[module]


def _names(code: types.CodeType) -> set[str]:
    return set(code.co_names).union(*(_names(inner) for inner in code.co_consts if isinstance(inner, types.CodeType)))


def _with_present_values(function: Any) -> Any:
    """A function whose own globals and free variables stay what they are now."""
    if not isinstance(function, types.FunctionType) or is_library[function.__code__.co_filename]:
        return function
    wanted = _names(function.__code__) | {"__builtins__", "__name__", "__package__"}
    known = {name: value for name, value in function.__globals__.items() if name in wanted}
    cells = tuple(
        cell if cell == types.CellType() else types.CellType(cell.cell_contents) for cell in function.__closure__ or ()
    )
    kept = types.FunctionType(function.__code__, known, function.__name__, function.__defaults__, cells)
    kept.__kwdefaults__ = function.__kwdefaults__
    return functools.update_wrapper(kept, function)


class _InModes:
    """Calls a function with some modules in the modes that they had when it was traced."""

    def __init__(self, function: Callable[..., Any], modes: _Modes) -> None:
        functools.update_wrapper(self, function, updated=())
        self.function, self.modes = function, list(modes.items())

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        switched = [module for module, training in self.modes if module.training != training]
        try:
            for module in switched:
                module.training = not module.training
            return self.function(*args, **kwargs)
        finally:
            for module in switched:
                module.training = not module.training


def _traced(function: Callable[..., Any], modes: _Modes, inputs: Any, named: Any = None) -> _InModes:
    if inputs is not None or named is not None:
        with register_module_forward_pre_hook(lambda module, _: modes.update({module: module.training})):
            function(
                *(inputs if isinstance(inputs, (tuple, list)) else () if inputs is None else [inputs]), **named or {}
            )
    return _InModes(function, modes)


def trace_module(
    mod: Module, inputs: Mapping[str, Any], *checks: Any, example_inputs_is_kwarg: bool = False, **options: Any
) -> Any:
    """A module that shares the tensors of `mod`, and whose methods in `inputs` keep its present mode."""
    traced = _own_copy(mod)
    modes = {module: module.training for module in traced.modules()}
    for name, example in inputs.items():
        examples = (None, example) if example_inputs_is_kwarg else (example, None)
        vars(traced)[name] = _traced(getattr(traced, name), modes, *examples)
    return traced


def trace(
    func: Callable[..., Any], example_inputs: Any = None, *checks: Any, example_kwarg_inputs: Any = None, **options: Any
) -> Any:
    """Run the example. In later calls, each module that it reached is in the mode that it has now."""
    owner = func if isinstance(func, Module) else getattr(func, "__self__", None)
    if isinstance(owner, Module) and (func is owner or func.__name__ == "forward"):
        by_name = example_kwarg_inputs is not None
        example = example_kwarg_inputs if by_name else example_inputs
        return trace_module(owner, {"forward": example}, example_inputs_is_kwarg=by_name)
    return _traced(_with_present_values(func), {}, example_inputs, example_kwarg_inputs)


def script(obj: Any, *args: Any, **options: Any) -> Any:
    """A function keeps the values of its variables. A module gets its own mode and settings, and shares its tensors."""
    return _own_copy(obj) if isinstance(obj, Module) else _with_present_values(obj)


def freeze(mod: Module, preserved_attrs: Any = None, optimize_numerics: bool = True) -> Any:
    """A copy for inference, which later changes to the weights do not reach."""
    if mod.training:
        raise ArgumentError("freeze takes a module in evaluation mode; call .eval() first")
    return trace_module(copy.deepcopy(mod).requires_grad_(False), {"forward": None})


def optimize_for_inference(mod: Module, other_methods: Any = None) -> Any:
    return freeze(_own_copy(mod).eval())


def ignore(drop: Any = False, **options: Any) -> Any:
    return drop if callable(drop) or isinstance(drop, property) else lambda fn: fn


def is_instance(obj: Any, target_type: Any) -> bool:
    """`isinstance`, which also checks the contents of types such as `list[Tensor]`."""
    origin, parts = typing.get_origin(target_type), typing.get_args(target_type)
    if isinstance(target_type, tuple):
        return any(is_instance(obj, kind) for kind in target_type)
    if origin not in (list, tuple, dict):
        return any(is_instance(obj, kind) for kind in parts) if origin else isinstance(obj, target_type)
    if not isinstance(obj, origin):
        return False
    if origin is tuple:
        return len(obj) == len(parts) and all(map(is_instance, obj, parts))
    groups = (obj, obj.values()) if isinstance(obj, dict) else (obj,)
    return all(is_instance(item, kind) for group, kind in zip(groups, parts, strict=False) for item in group)
