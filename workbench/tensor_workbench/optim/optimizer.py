"""The base class of optimizers: parameter groups, their state, and saving both."""

from __future__ import annotations

import copy
from collections import defaultdict
from collections.abc import Callable, Iterable
from contextvars import ContextVar
from typing import Any

import optree

from .._base.errors import ArgumentError, ArgumentTypeError, UnsupportedError, type_name
from .._core.tensor import Tensor

__all__ = ["Optimizer"]
__dir__ = __all__.copy

# While a compiled step is recorded: by the id of its group, each learning rate that a replay will be given afresh.
rates_as_tensors: ContextVar[dict[int, Tensor]] = ContextVar("tensor_workbench_rates", default={})  # noqa: B039


def rate_of(group: dict[str, Any]) -> Any:
    """The learning rate that an update should use."""
    return rates_as_tensors.get().get(id(group), group["lr"])


class Optimizer:
    """Holds `param_groups`, each a dict of `params` and their settings, and a `state` dict for each parameter.

    `params` is an iterable of tensors, of `(name, tensor)` pairs or of groups. Subclasses define `step`.
    """

    def __init__(self, params: Iterable[Any], defaults: dict[str, Any]) -> None:
        if isinstance(params, Tensor):
            raise ArgumentTypeError("an optimizer takes an iterable of tensors, not one tensor. Put it in a list.")
        groups = list(params)
        if not groups:
            raise ArgumentError("the optimizer got an empty parameter list")
        self.defaults = defaults
        self.state: defaultdict[Tensor, Any] = defaultdict(dict)
        self.param_groups: list[dict[str, Any]] = []
        for group in groups if isinstance(groups[0], dict) else [{"params": groups}]:
            self.add_param_group(group)

    def _parameters(self) -> list[Tensor]:
        return [parameter for group in self.param_groups for parameter in group["params"]]

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        """Optimize more parameters. Settings that the group leaves out take the optimizer's defaults."""
        given = param_group["params"]
        if isinstance(given, set):
            raise ArgumentTypeError("parameters must come in a fixed order, which a set lacks. Use a list.")
        params = [given] if isinstance(given, Tensor) else list(given)
        if params and all(isinstance(entry, tuple) for entry in params):
            param_group["param_names"], params = map(list, zip(*params, strict=True))
        taken = set(map(id, self._parameters()))
        for parameter in params:
            if not isinstance(parameter, Tensor):
                raise ArgumentTypeError(f"an optimizer can only optimize tensors, not {type_name(parameter)}")
            if not parameter.is_leaf:
                raise ArgumentError("can't optimize a non-leaf Tensor. Make it a leaf with .detach().requires_grad_()")
            if id(parameter) in taken:
                raise ArgumentError("some parameters appear in more than one parameter group")
        param_group.update(self.defaults | param_group, params=params)
        self.param_groups.append(param_group)

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Forget the gradient of every parameter."""
        for group in self.param_groups:
            for parameter in group["params"]:
                parameter.grad = None if set_to_none or parameter.grad is None else parameter.grad.detach().zero_()

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Update the parameters from their gradients. A `closure` computes the loss and gradients, and is returned."""
        raise UnsupportedError(f"{type(self).__name__} does not define step()")

    def state_dict(self) -> dict[str, Any]:
        """The state and the groups, with each parameter replaced by its number."""
        number = {id(parameter): i for i, parameter in enumerate(self._parameters())}
        return {
            "state": {number.get(id(key), key): state for key, state in self.state.items()},
            "param_groups": [
                group | {"params": [number[id(p)] for p in group["params"]]} for group in self.param_groups
            ],
        }

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Continue from a copy of a state dict, which may be PyTorch's."""
        groups = copy.deepcopy(state_dict["param_groups"])
        saved, own = ([len(group["params"]) for group in side] for side in (groups, self.param_groups))
        if saved != own:
            raise ArgumentError(f"the state dict has groups of {saved} parameters, but the optimizer has {own}")
        by_number = dict(zip([i for group in groups for i in group["params"]], self._parameters(), strict=True))
        state: defaultdict[Any, Any] = defaultdict(dict)
        for key, entries in state_dict["state"].items():
            if key in by_number:
                state[by_number[key]] = {name: _suited(value, by_number[key], name) for name, value in entries.items()}
            else:
                state[key] = entries
        self.state = state
        self.param_groups = [
            old | new | {"params": old["params"]} for old, new in zip(self.param_groups, groups, strict=True)
        ]

    def __repr__(self) -> str:
        lines = [f"{type(self).__name__} ("]
        for i, group in enumerate(self.param_groups):
            lines += [f"Parameter Group {i}", *(f"    {key}: {group[key]}" for key in sorted(group) if key != "params")]
        return "\n".join([*lines, ")"])


def _suited(value: Any, parameter: Tensor, name: str) -> Any:
    """A copy of saved state, on the parameter's device and in its precision."""

    def convert(leaf: Any) -> Any:
        if not isinstance(leaf, Tensor):
            return leaf
        dtype = parameter.dtype if leaf.is_floating_point() and name != "step" else leaf.dtype
        return leaf.detach().to("cpu" if name == "step" and parameter.is_cuda else parameter.device, dtype).clone()

    return optree.tree_map(convert, value)
