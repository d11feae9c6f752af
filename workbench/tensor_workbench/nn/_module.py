"""The base class of layers and models."""

# Annotations here are objects, not text: libraries call get_type_hints, which would look them up in `nn`.
import textwrap
import types
from collections.abc import Callable
from typing import Any, ClassVar, Self

from .. import _ops as ops
from .._autograd.modes import no_grad
from .._base import dtypes, events
from .._base.errors import ArgumentError, ArgumentTypeError, DTypeError, UnsupportedError
from .._core.device import CHANNELS_LAST
from .._core.tensor import Tensor
from .._storage.shared import share
from ._hooks import Hooked, call_with_hooks, everywhere
from ._state import Stateful

_DICTS = """_parameters _buffers _modules _forward_pre_hooks _forward_hooks _backward_pre_hooks _backward_hooks
_state_dict_pre_hooks _state_dict_hooks _load_state_dict_pre_hooks _load_state_dict_post_hooks""".split()  # noqa: SIM905


def _forward(self: "Module", /, *args: Any, **kwargs: Any) -> Any:
    """Looked up on each call, so that a compiled module sees its class's `forward` replaced."""
    return type(self).forward(self, *args, **kwargs)


def _without_hooks(module: "Module", args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    return module.forward(*args, **kwargs)


class Module(Hooked, Stateful):
    """A function with state. Assign parameters and modules in `__init__`, define `forward`, and call the instance."""

    training: bool
    forward: Callable[..., Any]
    _shown: ClassVar[tuple[str, ...]] = ()  # The attributes that `extra_repr` lists.
    _compile: ClassVar[Any]  # The compiler's layer fills it.
    call_super_init = False  # Whether `__init__` passes its arguments on to a class's other bases.

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        self.__dict__.update({name: {} for name in _DICTS}, training=True, _non_persistent_buffers_set=set())
        if self.call_super_init:
            super().__init__(*args, **kwargs)
        elif args or kwargs:
            raise ArgumentTypeError(f"{type(self).__name__}.__init__() takes no arguments, got {[*args, *kwargs]}")

    def forward(self, *args: Any, **kwargs: Any) -> Any:  # type: ignore[no-redef]
        """What a call computes. Subclasses define it."""
        raise UnsupportedError(f"{type(self).__name__} cannot be called, because it does not define forward()")

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        own = self.__dict__  # An attribute of a class that has `__getattr__` takes three times as long.
        backward = own["_backward_hooks"] or own["_backward_pre_hooks"] if "_backward_hooks" in own else self._modules
        is_hooked = everywhere or backward or own["_forward_hooks"] or own["_forward_pre_hooks"]
        if events.recorders and (recorder := events.sole[0] or events.current()):
            return recorder.call_layer(self, Module, call_with_hooks if is_hooked else _without_hooks, args, kwargs, {})
        return call_with_hooks(self, args, kwargs) if is_hooked else self.forward(*args, **kwargs)

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)

    def apply(self, fn: Callable[["Module"], Any]) -> Self:
        """Call `fn` on every module in the tree, children first."""
        for child in self.children():
            child.apply(fn)
        fn(self)
        return self

    def train(self, mode: bool = True) -> Self:
        """Switch layers such as dropout and batch norm to their training behaviour, or from it."""
        if not isinstance(mode, bool):
            raise ArgumentError(f"train() takes True or False, not {mode!r}")
        self.training = mode
        for child in self.children():
            child.train(mode)
        return self

    def eval(self) -> Self:
        """The same as `train(False)`."""
        return self.train(False)

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        """Freeze or unfreeze every parameter."""
        for parameter in self.parameters():
            parameter.requires_grad_(requires_grad)
        return self

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Forget the gradient of every parameter."""
        for parameter in self.parameters():
            parameter.grad = None if set_to_none or parameter.grad is None else parameter.grad.detach().zero_()

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        for child in self.children() if recurse else ():
            child._apply(fn)
        # Parameters keep their identity, so that optimizers and tied weights still hold them.
        for parameter in self.parameters(recurse=False):
            with no_grad():
                converted, grad = fn(parameter), parameter.grad
                if converted is not parameter:
                    parameter.grad = None
                    parameter.data = converted
                    parameter.grad = None if grad is None else fn(grad)
        self._buffers.update({name: fn(buffer) for name, buffer in self._buffers.items() if buffer is not None})
        return self

    def to(self, *args: Any, **kwargs: Any) -> Self:
        """Move and cast the module in place, with the arguments of `Tensor.to`. Integer tensors only move."""
        memory_format = kwargs.pop("memory_format", None)
        probe = ops.empty(0).to(*args, **kwargs)
        if not (probe.is_floating_point() or probe.is_complex()):
            raise DTypeError(f"Module.to takes a floating-point or complex dtype, not {probe.dtype}")
        moves = "device" in kwargs or (args and not isinstance(args[0], type(probe.dtype)))

        def convert(tensor: Tensor) -> Tensor:
            if memory_format is not None and tensor.ndim == CHANNELS_LAST.get(memory_format, tensor.ndim):
                tensor = tensor.to(memory_format=memory_format)
            if tensor.is_floating_point() or tensor.is_complex():
                return tensor.to(*args, **kwargs)
            return tensor.to(probe.device) if moves else tensor

        return self._apply(convert)

    def to_empty(self, *, device: Any, recurse: bool = True) -> Self:
        """Give the module fresh, uninitialised memory on a device."""
        return self._apply(lambda tensor: ops.empty_like(tensor, device=device), recurse)

    def type(self, dst_type: Any) -> Self:
        """Cast every tensor, integer ones too."""
        return self._apply(lambda tensor: tensor.type(dst_type))

    def share_memory(self) -> Self:
        """Move the parameters, their gradients and the buffers to memory that other processes can share."""
        share([*self.parameters(), *self.buffers(), *(p.grad for p in self.parameters() if p.grad is not None)])
        return self

    def compile(self, *args: Any, **kwargs: Any) -> None:
        """Compile `forward` in place, with the options of `wb.compile`."""
        own = vars(self).get("forward")
        if own is not None and getattr(own, "__self__", None) is not self:
            self.forward = self._compile(own, *args, **kwargs)
        else:
            self.forward = types.MethodType(self._compile(own.__func__ if own else _forward, *args, **kwargs), self)

    def cpu(self) -> Self:
        return self.to("cpu")

    def cuda(self, device: Any = None) -> Self:
        return self._apply(lambda tensor: tensor.cuda(device))

    def float(self) -> Self:
        return self.to(dtypes.float32)

    def double(self) -> Self:
        return self.to(dtypes.float64)

    def half(self) -> Self:
        return self.to(dtypes.float16)

    def bfloat16(self) -> Self:
        return self.to(dtypes.bfloat16)

    def _get_name(self) -> str:
        return type(self).__name__

    def extra_repr(self) -> str:
        """The settings that `repr` shows in the parentheses."""
        settings = {name: getattr(self, name) for name in self._shown}
        if "bias" in self._parameters and "bias" in settings:
            settings["bias"] = settings["bias"] is not None
        return ", ".join(f"{k}={v!r}" for k, v in settings.items() if v is not None and not isinstance(v, Tensor))

    def _child_lines(self) -> list[str]:
        return [f"({name}): {child!r}" for name, child in self._modules.items()]

    def __repr__(self) -> str:
        lines = self.extra_repr().splitlines() + self._child_lines()
        if self._modules or len(lines) > 1:
            return "{}(\n{}\n)".format(self._get_name(), textwrap.indent("\n".join(lines), "  "))
        return f"{self._get_name()}({''.join(lines)})"


def check_module(value: Any) -> Module:
    if not isinstance(value, Module):
        raise ArgumentTypeError(f"expected a Module, got {type(value).__name__}")
    return value
