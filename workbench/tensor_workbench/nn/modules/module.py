"""`Module`, and hooks that apply to every module. They run before a module's own."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ..._base.hooks import RemovableHandle, add_hook
from .._hooks import as_entry, everywhere
from .._members import registration_hooks
from .._module import Module
from .._state import IncompatibleKeys as _IncompatibleKeys  # noqa: F401

__all__ = [
    "Module", "register_module_backward_hook", "register_module_buffer_registration_hook",
    "register_module_forward_hook", "register_module_forward_pre_hook", "register_module_full_backward_hook",
    "register_module_full_backward_pre_hook", "register_module_module_registration_hook",
    "register_module_parameter_registration_hook",
]  # fmt: skip
__dir__ = __all__.copy

_EXTRA_STATE_KEY_SUFFIX = "_extra_state"


def register_module_forward_pre_hook(hook: Callable[..., Any]) -> RemovableHandle:
    """Call `hook(module, args)` before every forward. What it returns replaces the arguments."""
    return add_hook(everywhere, ("_forward_pre_hooks", hook))


def register_module_forward_hook(
    hook: Callable[..., Any], *, with_kwargs: bool = False, always_call: bool = False
) -> RemovableHandle:
    """Call `hook(module, args, output)` after every forward. What it returns replaces the output."""
    return add_hook(everywhere, ("_forward_hooks", as_entry(hook, with_kwargs, always_call)))


def register_module_full_backward_pre_hook(hook: Callable[..., Any]) -> RemovableHandle:
    """Call `hook(module, grad_output)` when backward arrives at any module."""
    return add_hook(everywhere, ("_backward_pre_hooks", hook))


def register_module_full_backward_hook(hook: Callable[..., Any]) -> RemovableHandle:
    """Call `hook(module, grad_input, grad_output)` when backward leaves any module."""
    return add_hook(everywhere, ("_backward_hooks", hook))


register_module_backward_hook = register_module_full_backward_hook


def register_module_parameter_registration_hook(hook: Callable[..., Any]) -> RemovableHandle:
    """Call `hook(module, name, parameter)` whenever one is registered. What it returns takes its place."""
    return add_hook(registration_hooks["_parameters"], hook)


def register_module_buffer_registration_hook(hook: Callable[..., Any]) -> RemovableHandle:
    """Call `hook(module, name, buffer)` whenever one is registered. What it returns takes its place."""
    return add_hook(registration_hooks["_buffers"], hook)


def register_module_module_registration_hook(hook: Callable[..., Any]) -> RemovableHandle:
    """Call `hook(module, name, child)` whenever one is registered. What it returns takes its place."""
    return add_hook(registration_hooks["_modules"], hook)
