"""Layers that learn the shapes of their tensors from the first call, or from a state dict."""

from __future__ import annotations

from typing import Any, ClassVar

from ..._autograd.modes import no_grad
from ..._base.errors import ArgumentError
from ..._core.tensor import Tensor
from .._module import Module
from ..parameter import UninitializedBuffer, UninitializedParameter, is_lazy

__all__ = ["LazyModuleMixin"]
__dir__ = __all__.copy


def _before_first_call(module: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    with no_grad():
        module.initialize_parameters(*args, **kwargs)
    if module.has_uninitialized_params():
        raise ArgumentError(f"{type(module).__name__}.initialize_parameters must materialize every lazy tensor")
    for key, hook in list(module._forward_pre_hooks.items()):
        if getattr(hook, "function", None) is _before_first_call:
            del module._forward_pre_hooks[key]
    module.__class__ = module.cls_to_become or type(module)


class LazyModuleMixin(Module):
    """List it first among a layer's bases, and define `initialize_parameters`, which gets the first call's arguments.

    The layer then becomes a `cls_to_become`. Its tensors keep their identity, for optimizers' sake.
    """

    cls_to_become: ClassVar[Any] = None

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.register_forward_pre_hook(_before_first_call, with_kwargs=True)

    def initialize_parameters(self, *args: Any, **kwargs: Any) -> None:
        raise NotImplementedError(f"{type(self).__name__} must define initialize_parameters")

    def has_uninitialized_params(self) -> bool:
        return any(map(is_lazy, (*self._parameters.values(), *self._buffers.values())))

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any) -> None:
        for name, tensor in self._saved_tensors().items():
            if is_lazy(tensor) and isinstance(saved := state_dict.get(prefix + name), Tensor) and saved.numel():
                tensor.materialize(saved.shape)  # type: ignore[attr-defined]
        super()._load_from_state_dict(state_dict, prefix, *args)


class _Lazy(LazyModuleMixin):
    """The layer that is its last base, without that one's first argument."""

    _axis: ClassVar[int] = 1  # The axis of the input that has the missing size.
    _defaults: ClassVar[dict[str, Any]] = {}  # Of its second, third and later arguments, where they differ.

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if _Lazy in cls.__bases__:
            cls.cls_to_become = cls.__bases__[-1]
            cls.__doc__ = f"`{cls.cls_to_become.__name__}` without its first argument."

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        kwargs = dict(list(self._defaults.items())[len(args) :]) | kwargs
        super().__init__(0, *args, **kwargs)
        self._arguments = args, kwargs
        for table, kind in ((self._parameters, UninitializedParameter), (self._buffers, UninitializedBuffer)):
            for name, tensor in table.items():
                if tensor is not None and tensor.ndim:
                    table[name] = kind(device=tensor.device, dtype=tensor.dtype)

    def _take_size(self, size: int) -> None:
        args, kwargs = vars(self).pop("_arguments")
        twin = self.cls_to_become(size, *args, **kwargs)
        for name, tensor in self._saved_tensors().items():
            if is_lazy(tensor):
                tensor.materialize(())  # type: ignore[attr-defined]
            tensor.data = getattr(twin, name).detach().to(tensor.device, tensor.dtype)
        vars(self).update({name: n for name, n in vars(twin).items() if name.endswith(("features", "channels"))})

    def initialize_parameters(self, input: Tensor, *args: Any, **kwargs: Any) -> None:
        if "_arguments" in vars(self):
            self._take_size(input.shape[self._axis])

    def reset_parameters(self) -> None:
        if not self.has_uninitialized_params():
            super().reset_parameters()  # type: ignore[misc]

    def forward(self, input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        _before_first_call(self, (input,), {})  # For a direct call, which skips the hooks.
        return self.forward(input, *args, **kwargs)

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any) -> None:
        saved = state_dict.get(prefix + "weight", state_dict.get(prefix + "running_mean"))
        if not isinstance(saved, Tensor) or not saved.numel():
            return super()._load_from_state_dict(state_dict, prefix, *args)
        comes_first = saved.ndim == 1 or getattr(self, "transposed", False)
        self._take_size(len(saved) if comes_first else saved.shape[1] * getattr(self, "groups", 1))
        _before_first_call(self, (saved,), {})
        return self._load_from_state_dict(state_dict, prefix, *args)
