"""Parameters that are computed from others each time they are read."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

from ..._autograd.modes import no_grad
from ..._base.errors import ArgumentError, ShapeError
from ..._core.tensor import Tensor
from .._containers import ModuleDict, ModuleList
from .._module import Module
from ..parameter import Buffer, Parameter

__all__ = [
    "ParametrizationList", "cached", "is_parametrized", "register_parametrization", "remove_parametrizations",
    "transfer_parametrizations_and_params", "type_before_parametrizations",
]  # fmt: skip
__dir__ = __all__.copy

_cache: dict[Module, Tensor] | None = None


@contextlib.contextmanager
def cached() -> Iterator[None]:
    """A block in which each parametrized tensor is computed only once."""
    global _cache
    outer, _cache = _cache, {} if _cache is None else _cache
    try:
        yield
    finally:
        _cache = outer


class ParametrizationList(ModuleList):
    """The modules that compute one tensor, in order, and what they start from: `original`, or `original0` and so on."""

    def __init__(self, first: Module, tensor: Tensor) -> None:
        super().__init__([first])
        start = self._inverse(tensor, if_possible=True)
        if isinstance(start, Tensor):
            tensor.data = start  # An optimizer may hold it already.
            self._names = ["original"]
            self.original = tensor if isinstance(tensor, Parameter) else Buffer(tensor)
        else:
            self._names = [f"original{number}" for number in range(len(start))]
            for name, part in zip(self._names, start, strict=True):
                setattr(
                    self, name, Parameter(part, tensor.requires_grad) if isinstance(tensor, Parameter) else Buffer(part)
                )

    @no_grad()
    def _inverse(self, value: Any, if_possible: bool = False) -> Any:
        for step in reversed(list(self)):
            if hasattr(step, "right_inverse"):
                with contextlib.suppress(*[NotImplementedError] * if_possible):
                    value = step.right_inverse(value)
            elif not if_possible:
                raise ArgumentError(f"{type(step).__name__} has no right_inverse, so its result cannot be assigned")
        return value

    def right_inverse(self, value: Tensor) -> None:
        """Set the originals so that they give this value."""
        start = self._inverse(value)
        for name, part in zip(self._names, [start] if isinstance(start, Tensor) else start, strict=True):
            getattr(self, name).data = part

    def forward(self) -> Tensor:
        first, *rest = self
        value = first(*[getattr(self, name) for name in self._names])
        for step in rest:
            value = step(value)
        return value


def is_parametrized(module: Module, tensor_name: str | None = None) -> bool:
    """Whether the module has a parametrization: of this tensor, if one is named."""
    found = getattr(module, "_modules", {}).get("parametrizations", ())
    return bool(len(found)) if tensor_name is None else tensor_name in found


def type_before_parametrizations(module: Module) -> type:
    """The class that the module had before it was parametrized."""
    return type(module).__bases__[0] if is_parametrized(module) else type(module)


def _computed(name: str) -> property:
    def get(module: Module) -> Tensor:
        steps, cache = module.parametrizations[name], _cache
        try:
            if cache is not None and steps not in cache:
                cache[steps] = steps()
            return steps() if cache is None else cache[steps]
        except AttributeError as error:  # Python would report that the module has no such tensor.
            raise RuntimeError(f"the parametrization of {name} failed: {error}") from error

    return property(get, lambda module, value: module.parametrizations[name].right_inverse(value))


def _require_alike(before: Tensor, after: Tensor) -> None:
    if (before.shape, before.dtype) != (after.shape, after.dtype):
        change = " into ".join(f"{x.dtype._name}{list(x.shape)}" for x in (before, after))
        raise ShapeError(f"the parametrization turns {change}; pass unsafe=True if it may")


def _renew_class(module: Module, plain: type) -> None:
    """Properties live on a class, so the module gets one of its own."""
    members = {name: _computed(name) for name in module.parametrizations}
    module.__class__ = type(f"Parametrized{plain.__name__}", (plain,), members) if members else plain


def register_parametrization(module: Module, tensor_name: str, parametrization: Module, *, unsafe: bool = False) -> Any:
    """From now on, `module.<tensor_name>` is what `parametrization` makes of its former value."""
    before = getattr(module, tensor_name, None)
    if not isinstance(before, Tensor):
        raise ArgumentError(f"{type(module).__name__} has no parameter or buffer named {tensor_name!r}")
    parametrization.train(module.training)
    if is_parametrized(module, tensor_name):
        if not unsafe:
            _require_alike(before, parametrization(before))
        module.parametrizations[tensor_name].append(parametrization)
        return module
    like, steps = before.detach(), ParametrizationList(parametrization, before)
    if not unsafe:
        _require_alike(like, steps())
    if tensor_name in module._non_persistent_buffers_set:
        steps._non_persistent_buffers_set.update(steps._names)
    plain = type_before_parametrizations(module)
    if not is_parametrized(module):
        module.parametrizations = ModuleDict()
    delattr(module, tensor_name)
    module.parametrizations[tensor_name] = steps
    _renew_class(module, plain)
    return module


def remove_parametrizations(module: Module, tensor_name: str, leave_parametrized: bool = True) -> Any:
    """Make the tensor an ordinary one again: with its computed value, or else with its original one."""
    if not is_parametrized(module, tensor_name):
        raise ArgumentError(f"{tensor_name!r} of this {type(module).__name__} has no parametrization")
    steps = module.parametrizations[tensor_name]
    tensor = getattr(steps, "original", None)
    if tensor is None and not leave_parametrized:
        raise ArgumentError(f"{tensor_name!r} is computed from several tensors; pass leave_parametrized=True")
    if tensor is None:
        value = steps()
        tensor = Parameter(value, steps.original0.requires_grad) if "original0" in steps._parameters else Buffer(value)
    elif leave_parametrized:
        tensor.data = steps()
    del module.parametrizations[tensor_name]
    _renew_class(module, type(module).__bases__[0])
    if not is_parametrized(module):
        del module.parametrizations
    setattr(module, tensor_name, tensor)
    return module


def transfer_parametrizations_and_params(from_module: Module, to_module: Module, tensor_name: str | None = None) -> Any:
    """Give another module the same parametrizations and originals: of one tensor, or of all."""
    names = list(from_module.parametrizations) if is_parametrized(from_module) else []
    for name in names if tensor_name is None else [tensor_name] * (tensor_name in names):
        steps = from_module.parametrizations[name]
        if not hasattr(to_module, name):
            setattr(to_module, name, Parameter(steps()))
        for step in steps:
            register_parametrization(to_module, name, step)
        for original in steps._names:
            setattr(to_module.parametrizations[name], original, getattr(steps, original))
    return to_module
