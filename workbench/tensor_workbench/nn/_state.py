"""State dicts: a module tree's tensors by dotted path."""

from __future__ import annotations

import functools
from collections import OrderedDict
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from .._autograd.modes import no_grad
from .._base.errors import ArgumentError, ArgumentTypeError, type_name, warn
from .._base.foreign import is_pytorch_tensor
from .._base.hooks import RemovableHandle, add_hook
from .._core.tensor import Tensor
from .._ops import as_tensor
from ._members import Members
from .parameter import Parameter

Hooks = dict[int, Callable[..., Any]]
_EXTRA = "_extra_state"


class IncompatibleKeys(NamedTuple):
    missing_keys: list[str]
    unexpected_keys: list[str]

    def __repr__(self) -> str:
        if not self.missing_keys and not self.unexpected_keys:
            return "<All keys matched successfully>"
        return f"IncompatibleKeys(missing_keys={self.missing_keys}, unexpected_keys={self.unexpected_keys})"


def _without_module(hook: Callable[..., None], module: Any, *args: Any) -> None:
    hook(*args)


def _adopted(old: Tensor, value: Tensor, adopted: dict[int, tuple[Tensor, Tensor]]) -> Tensor:
    """What takes the place of `old`. A tensor that several modules hold stays one, if each is given the same values."""
    if id(old) in adopted:
        first = adopted[id(old)][1]
        if (first.dtype, first.device) == (value.dtype, value.device) and (first.is_meta or first.equal(value)):
            return first
    if isinstance(old, Parameter):
        value = (
            value.requires_grad_(old.requires_grad)
            if isinstance(value, Parameter)
            else Parameter(value, old.requires_grad)
        )
    adopted[id(old)] = old, value
    return value


class Stateful(Members):
    """A class that defines `get_extra_state` and `set_extra_state` has that value saved and loaded too."""

    _version = 1  # Saved with the state, so that a class that has changed can tell which layout it is loading.
    _state_dict_pre_hooks: Hooks
    _state_dict_hooks: Hooks
    _load_state_dict_pre_hooks: Hooks
    _load_state_dict_post_hooks: Hooks

    def register_state_dict_pre_hook(self, hook: Callable[..., None]) -> RemovableHandle:
        """Call `hook(module, prefix, keep_vars)` before this module is saved."""
        return add_hook(self._state_dict_pre_hooks, hook)

    def register_state_dict_post_hook(self, hook: Callable[..., None]) -> RemovableHandle:
        """Call `hook(module, state_dict, prefix, metadata)` after this module is saved."""
        return add_hook(self._state_dict_hooks, hook)

    _register_state_dict_hook = register_state_dict_post_hook  # The older spelling, which libraries still use.

    def register_load_state_dict_pre_hook(self, hook: Callable[..., None]) -> RemovableHandle:
        """Call `hook(module, state_dict, prefix, metadata, strict, missing, unexpected, errors)` before loading."""
        return add_hook(self._load_state_dict_pre_hooks, hook)

    def _register_load_state_dict_pre_hook(
        self, hook: Callable[..., None], with_module: bool = False
    ) -> RemovableHandle:
        """The older spelling, which models still use. By default its hook does not get the module."""
        return self.register_load_state_dict_pre_hook(hook if with_module else functools.partial(_without_module, hook))

    def register_load_state_dict_post_hook(self, hook: Callable[..., None]) -> RemovableHandle:
        """Call `hook(module, incompatible_keys)` after loading. It may edit the two lists."""
        return add_hook(self._load_state_dict_post_hooks, hook)

    def _saved_tensors(self) -> dict[str, Tensor]:
        members = self._parameters | self._buffers
        return {k: v for k, v in members.items() if v is not None and k not in self._non_persistent_buffers_set}

    def _save_to_state_dict(self, destination: dict[str, Any], prefix: str, keep_vars: bool) -> None:
        for name, tensor in self._saved_tensors().items():
            destination[prefix + name] = tensor if keep_vars else tensor.detach()
        if hasattr(type(self), "get_extra_state"):
            destination[prefix + _EXTRA] = self.get_extra_state()

    def state_dict(
        self, destination: dict[str, Any] | None = None, prefix: str = "", keep_vars: bool = False
    ) -> dict[str, Any]:
        """Parameters and persistent buffers by dotted path. They share memory with the module."""
        if destination is None:
            destination = OrderedDict()
            vars(destination)["_metadata"] = {}
        metadata = getattr(destination, "_metadata", {})[prefix[:-1]] = {"version": self._version}
        for hook in self._state_dict_pre_hooks.values():
            hook(self, prefix, keep_vars)
        self._save_to_state_dict(destination, prefix, keep_vars)
        for name, child in self._modules.items():
            if child is not None:
                child.state_dict(destination=destination, prefix=f"{prefix}{name}.", keep_vars=keep_vars)
        for hook in self._state_dict_hooks.values():
            if (replaced := hook(self, destination, prefix, metadata)) is not None:
                destination = replaced
        return destination

    def _load_from_state_dict(
        self,
        state_dict: dict[str, Any],
        prefix: str,
        local_metadata: dict[str, Any],
        strict: bool,
        missing_keys: list[str],
        unexpected_keys: list[str],
        error_msgs: list[str],
    ) -> None:
        for hook in self._load_state_dict_pre_hooks.values():
            hook(self, state_dict, prefix, local_metadata, strict, missing_keys, unexpected_keys, error_msgs)
        own = self._saved_tensors()
        for name, tensor in own.items():
            key = prefix + name
            value = state_dict.get(key)
            if key not in state_dict:
                missing_keys.append(key)
            elif not isinstance(value, Tensor):
                error_msgs.append(f"{key} must be a Tensor, not {type_name(value)}")
            elif value.shape != tensor.shape and (value.shape, tensor.shape) != ((1,), ()):
                error_msgs.append(f"size mismatch for {key}: given {list(value.shape)}, needs {list(tensor.shape)}")
            elif local_metadata.get("assign_to_params_buffers"):
                value = value[0] if value.ndim > tensor.ndim else value
                setattr(self, name, _adopted(tensor, value, local_metadata.get("adopted", {})))
            else:
                if tensor.is_meta and not value.is_meta:
                    warn(f"{key} is on the meta device, so nothing was loaded into it. Pass assign=True to adopt it.")
                with no_grad():
                    tensor.copy_(value.view(()) if value.ndim > tensor.ndim else value)
        known = set(own)
        if hasattr(type(self), "set_extra_state"):
            known.add(_EXTRA)
            if prefix + _EXTRA in state_dict:
                self.set_extra_state(state_dict[prefix + _EXTRA])
            else:
                missing_keys.append(prefix + _EXTRA)
        for key in state_dict:
            name, dot, _ = key.removeprefix(prefix).partition(".")
            if key.startswith(prefix) and (self._modules.get(name) is None if dot else name not in known):
                unexpected_keys.append(key)

    def _load(
        self, state: dict[str, Any], prefix: str, notes: Callable[[str], Any], keys: IncompatibleKeys, errors: list[str]
    ) -> None:
        self._load_from_state_dict(state, prefix, notes(prefix[:-1]), True, *keys, errors)
        for name, child in self._modules.items():
            if child is not None:
                below = f"{prefix}{name}."
                child._load({k: v for k, v in state.items() if k.startswith(below)}, below, notes, keys, errors)
        for hook in self._load_state_dict_post_hooks.values():
            hook(self, keys)

    def load_state_dict(
        self, state_dict: Mapping[str, Any], strict: bool = True, assign: bool = False
    ) -> IncompatibleKeys:
        """Copy tensors in, or with `assign` adopt them. With `strict`, the keys must be exactly this module's."""
        if not isinstance(state_dict, Mapping):
            raise ArgumentTypeError(f"a state dict is a mapping of names to tensors, not {type(state_dict).__name__}")
        keys = IncompatibleKeys([], [])
        state = {key: as_tensor(value) if is_pytorch_tensor(value) else value for key, value in state_dict.items()}
        errors: list[str] = []
        metadata, options = getattr(state_dict, "_metadata", {}), {"assign_to_params_buffers": assign, "adopted": {}}
        self._load(state, "", lambda path: {**metadata.get(path, {}), **options}, keys, errors)
        for label, names in zip(("Missing", "Unexpected"), keys, strict=True):
            if strict and names:
                errors.append(f"{label} key(s): {', '.join(names)}")
        if errors:
            raise ArgumentError("\n  ".join([f"This state dict does not fit {type(self).__name__}:", *errors]))
        return keys
