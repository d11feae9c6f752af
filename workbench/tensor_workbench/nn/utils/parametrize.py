"""Parameters that are computed from others each time they are read."""

from __future__ import annotations

from typing import Any

from ..._autograd.modes import no_grad
from ..._base.errors import ArgumentError, ShapeError
from ..._core.tensor import Tensor
from .._containers import ModuleDict, ModuleList
from .._module import Module
from ..parameter import Buffer, Parameter

__all__ = ["ParametrizationList", "is_parametrized", "register_parametrization", "remove_parametrizations"]
__dir__ = __all__.copy


class ParametrizationList(ModuleList):
    """The modules that compute one tensor, in order, and what they start from: `original`, or `original0` and so on."""

    def __init__(self, first: Module, tensor: Tensor) -> None:
        super().__init__([first])
        start = self._inverse(tensor)
        if isinstance(start, Tensor):
            tensor.data = start  # An optimizer may hold it already.
            self._names = ["original"]
            self.original = tensor if isinstance(tensor, Parameter) else Buffer(tensor)
        else:
            self._names = [f"original{number}" for number in range(len(start))]
            for name, part in zip(self._names, start, strict=True):
                setattr(self, name, Parameter(part, tensor.requires_grad))

    @no_grad()
    def _inverse(self, value: Any) -> Any:
        for step in reversed(list(self)):
            value = step.right_inverse(value) if hasattr(step, "right_inverse") else value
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
    found = module._modules.get("parametrizations", ())
    return bool(len(found)) if tensor_name is None else tensor_name in found


def _computed(name: str) -> property:
    return property(
        lambda module: module.parametrizations[name](),
        lambda module, value: module.parametrizations[name].right_inverse(value),
    )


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
        module.parametrizations[tensor_name].append(parametrization)
        return module
    shape, steps = before.shape, ParametrizationList(parametrization, before)
    if not unsafe and (found := steps().shape) != shape:
        raise ShapeError(
            f"the parametrization turns shape {list(shape)} into {list(found)}; pass unsafe=True if it may"
        )
    plain = type(module).__bases__[0] if is_parametrized(module) else type(module)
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
        tensor = Parameter(steps())
    elif leave_parametrized:
        tensor.data = steps()
    del module.parametrizations[tensor_name]
    _renew_class(module, type(module).__bases__[0])
    if not is_parametrized(module):
        del module.parametrizations
    setattr(module, tensor_name, tensor)
    return module
