"""The base class of optimizers: parameter groups, their state, and saving both."""

from __future__ import annotations

import copy
import functools
from collections import defaultdict
from collections.abc import Callable, Iterable
from contextvars import ContextVar
from typing import Any, ClassVar, TypeAlias

import optree

from .._base.errors import ArgumentError, ArgumentTypeError, UnsupportedError, type_name, warn
from .._base.hooks import RemovableHandle, add_hook
from .._core.tensor import DType, Tensor

__all__ = ["Optimizer", "ParamsT", "register_optimizer_step_post_hook", "register_optimizer_step_pre_hook", "required"]
__dir__ = __all__.copy

ParamsT: TypeAlias = Iterable[Any]
Hooks = dict[int, Callable[..., Any]]
required = object()  # The default of a setting that each group must give.
_TABLES = tuple(
    f"_optimizer_{event}_{when}_hooks"
    for event in ("step", "state_dict", "load_state_dict")
    for when in ("pre", "post")
)
_global_optimizer_pre_hooks: Hooks = {}
_global_optimizer_post_hooks: Hooks = {}


def register_optimizer_step_pre_hook(hook: Callable[..., Any]) -> RemovableHandle:
    """Call `hook(optimizer, args, kwargs)` before any optimizer's step. It may return new `(args, kwargs)`."""
    return add_hook(_global_optimizer_pre_hooks, hook)


def register_optimizer_step_post_hook(hook: Callable[..., Any]) -> RemovableHandle:
    """Call `hook(optimizer, args, kwargs)` after any optimizer's step."""
    return add_hook(_global_optimizer_post_hooks, hook)


def _with_hooks(step: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(step)
    def hooked(*args: Any, **kwargs: Any) -> Any:
        self = args[0]
        # Hooks run once: not again for `super().step()`, nor for a wrapper that never called `Optimizer.__init__`.
        if type(self)._outermost_step is not hooked or _TABLES[0] not in vars(self):
            return step(*args, **kwargs)
        for hook in (*_global_optimizer_pre_hooks.values(), *self._optimizer_step_pre_hooks.values()):
            args, kwargs = hook(self, args, kwargs) or (args, kwargs)
        result = step(*args, **kwargs)
        for hook in (*self._optimizer_step_post_hooks.values(), *_global_optimizer_post_hooks.values()):
            hook(self, args, kwargs)
        return result

    return hooked


# While a compiled step is recorded: by the id of its group, each learning rate that a replay will be given afresh.
rates_as_tensors: ContextVar[dict[int, Tensor]] = ContextVar("tensor_workbench_rates", default={})  # noqa: B039


def rate_of(group: dict[str, Any]) -> Any:
    """The learning rate that an update should use."""
    return rates_as_tensors.get().get(id(group), group["lr"])


class Optimizer:
    """Holds `param_groups`, each a dict of `params` and their settings, and a `state` dict for each parameter.

    `params` is an iterable of tensors, of `(name, tensor)` pairs or of groups. Subclasses define `step`.
    """

    _outermost_step: ClassVar[Any] = None
    _optimizer_step_pre_hooks: Hooks
    _optimizer_step_post_hooks: Hooks
    _optimizer_state_dict_pre_hooks: Hooks
    _optimizer_state_dict_post_hooks: Hooks
    _optimizer_load_state_dict_pre_hooks: Hooks
    _optimizer_load_state_dict_post_hooks: Hooks
    _counters: ClassVar[tuple[str, ...]] = ("step",)  # The state that is one number, and keeps its own precision.

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if cls.step is not cls._outermost_step:
            cls.step = cls._outermost_step = _with_hooks(cls.step)  # type: ignore[method-assign]

    def __init__(self, params: Iterable[Any], defaults: dict[str, Any]) -> None:
        if isinstance(params, Tensor):
            raise ArgumentTypeError("an optimizer takes an iterable of tensors, not one tensor. Put it in a list.")
        groups = list(params)
        if not groups:
            raise ArgumentError("the optimizer got an empty parameter list")
        self.defaults = defaults
        vars(self).update({name: {} for name in _TABLES})
        self.state: defaultdict[Tensor, Any] = defaultdict(dict)
        self.param_groups: list[dict[str, Any]] = []
        for group in groups if isinstance(groups[0], dict) else [{"params": groups}]:
            self.add_param_group(group)

    def __getstate__(self) -> dict[str, Any]:
        """Hooks stay behind."""
        return {name: value for name, value in vars(self).items() if name not in _TABLES}

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Copying and `load_state_dict` both end here, so a subclass can bring older state up to date in one place."""
        vars(self).update(state)
        for name in _TABLES:
            vars(self).setdefault(name, {})

    def register_step_pre_hook(self, hook: Callable[..., Any]) -> RemovableHandle:
        """Call `hook(optimizer, args, kwargs)` before each step. It may return new `(args, kwargs)`."""
        return add_hook(self._optimizer_step_pre_hooks, hook)

    def register_step_post_hook(self, hook: Callable[..., Any]) -> RemovableHandle:
        """Call `hook(optimizer, args, kwargs)` after each step."""
        return add_hook(self._optimizer_step_post_hooks, hook)

    def register_state_dict_pre_hook(self, hook: Callable[..., Any], prepend: bool = False) -> RemovableHandle:
        """Call `hook(optimizer)` before `state_dict`."""
        return add_hook(self._optimizer_state_dict_pre_hooks, hook, prepend)

    def register_state_dict_post_hook(self, hook: Callable[..., Any], prepend: bool = False) -> RemovableHandle:
        """Call `hook(optimizer, state_dict)` after `state_dict`. What it returns replaces the result."""
        return add_hook(self._optimizer_state_dict_post_hooks, hook, prepend)

    def register_load_state_dict_pre_hook(self, hook: Callable[..., Any], prepend: bool = False) -> RemovableHandle:
        """Call `hook(optimizer, state_dict)` before loading. What it returns is loaded instead."""
        return add_hook(self._optimizer_load_state_dict_pre_hooks, hook, prepend)

    def register_load_state_dict_post_hook(self, hook: Callable[..., Any], prepend: bool = False) -> RemovableHandle:
        """Call `hook(optimizer)` after loading."""
        return add_hook(self._optimizer_load_state_dict_post_hooks, hook, prepend)

    def _run_hooks(self, table: str, *state_dict: Any) -> Any:
        for hook in list(vars(self).get(f"_optimizer_{table}_hooks", {}).values()):
            if (replaced := hook(self, *state_dict)) is not None and state_dict:
                state_dict = (replaced,)
        return state_dict[0] if state_dict else None

    def _state_dtype(self, parameter: Tensor) -> DType:
        return parameter.dtype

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
            if not (parameter.is_leaf or parameter.retains_grad):
                raise ArgumentError("can't optimize a non-leaf Tensor. Make it a leaf with .detach().requires_grad_()")
            if id(parameter) in taken:
                raise ArgumentError("some parameters appear in more than one parameter group")
        if len(set(map(id, params))) < len(params):
            warn("a parameter appears twice in one group, and so will be updated twice in each step")
        if lacking := [name for name, value in (self.defaults | param_group).items() if value is required]:
            raise ArgumentError(f"this group does not give the required setting {lacking[0]!r}")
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
        self._run_hooks("state_dict_pre")
        number = {id(parameter): i for i, parameter in reversed(list(enumerate(self._parameters())))}
        saved = {
            "state": {number.get(id(key), key): state for key, state in self.state.items()},
            "param_groups": [
                group | {"params": [number[id(p)] for p in group["params"]]} for group in self.param_groups
            ],
        }
        return self._run_hooks("state_dict_post", saved)

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Continue from a copy of a state dict, which may be PyTorch's."""
        state_dict = self._run_hooks("load_state_dict_pre", dict(state_dict))
        groups = copy.deepcopy(state_dict["param_groups"])
        saved, own = ([len(group["params"]) for group in side] for side in (groups, self.param_groups))
        if saved != own:
            raise ArgumentError(f"the state dict has groups of {saved} parameters, but the optimizer has {own}")
        by_number = dict(zip([i for group in groups for i in group["params"]], self._parameters(), strict=True))
        state: defaultdict[Any, Any] = defaultdict(dict)
        for key, entries in state_dict["state"].items():
            if key in by_number:
                state[by_number[key]] = {name: self._suited(x, by_number[key], name) for name, x in entries.items()}
            else:
                state[key] = entries
        before = self.param_groups
        groups = [new | {"params": old["params"]} for old, new in zip(before, groups, strict=True)]
        self.__setstate__({"state": state, "param_groups": groups})
        for old, new in zip(before, self.param_groups, strict=False):  # Settings that were added since it was saved.
            new.update(old | new)
        self._run_hooks("load_state_dict_post")

    def _suited(self, value: Any, parameter: Tensor, name: str) -> Any:
        """A copy of saved state, on the parameter's device and in the precision of its state."""

        def convert(leaf: Any) -> Any:
            if not isinstance(leaf, Tensor):
                return leaf
            if name in self._counters:
                return leaf.detach().to(counter_device(parameter), copy=True)
            follows = leaf.is_floating_point() and parameter.is_floating_point()
            return leaf.detach().to(
                parameter.device, self._state_dtype(parameter) if follows else leaf.dtype, copy=True
            )

        return optree.tree_map(convert, value)

    def __repr__(self) -> str:
        lines = [f"{type(self).__name__} ("]
        for i, group in enumerate(self.param_groups):
            lines += [f"Parameter Group {i}", *(f"    {key}: {group[key]}" for key in sorted(group) if key != "params")]
        return "\n".join([*lines, ")"])


def counter_device(parameter: Tensor) -> Any:
    """A GPU's kernel takes a number on the CPU by value."""
    return "cpu" if parameter.is_cuda else parameter.device
