"""Define operators, and register their kernels, derivatives and batching rules. Running a cell again replaces them."""

from __future__ import annotations

from collections.abc import Callable as _Callable
from collections.abc import Sequence as _Sequence
from typing import Any as _Any

from ._base.errors import DispatchError as _DispatchError
from ._dispatch import keys as _keys
from ._dispatch.operator import describe_table as _describe_table
from ._library import schemas as _schemas
from ._library.library import Handle, Library, fallthrough_kernel
from ._library.modes import DispatchMode, exclude_keys, include_keys
from ._library.opcheck import opcheck

__all__ = [
    "CustomOp",
    "DispatchMode",
    "Handle",
    "Library",
    "custom_op",
    "define",
    "dispatch_table",
    "exclude_keys",
    "fallthrough_kernel",
    "get_kernel",
    "impl",
    "impl_abstract",
    "include_keys",
    "infer_schema",
    "opcheck",
    "register_autocast",
    "register_autograd",
    "register_fake",
    "register_kernel",
    "register_torch_dispatch",
    "register_vmap",
]
__dir__ = __all__.copy

_Function = _Callable[..., _Any]
_default = Library("default")


def _now_or_decorating(func: _Function | None, register: _Callable[[_Function], Handle]) -> _Any:
    """Given a function, register it and return the handle. Otherwise return a decorator."""

    def decorate(function: _Function) -> _Function:
        register(function)
        return function

    return decorate if func is None else register(func)


def define(qualname: str, schema: str, *, lib: Library | None = None) -> None:
    """Define an operator: `define("mylib::scale", "(Tensor x, float factor) -> Tensor")`. Call it through `wb.ops`."""
    (lib or _default)._define(qualname, *_schemas.parse(schema)[1:])


def impl(
    qualname: _Any, types: str | _Sequence[str] | None, func: _Function | None = None, *, lib: Library | None = None
) -> _Any:
    """Register a kernel for device types or dispatch keys. None or `"default"` means every device.

    A function compiled by Numba is given NumPy arrays and returns them. Any other function works on tensors.
    """
    names = [types or "default"] if types is None or isinstance(types, str) else types

    def register(function: _Function) -> Handle:
        keys = [_keys.EXPLICIT if name == "default" else name for name in names]
        handles = [(lib or _default).impl(qualname, function, key) for key in keys]

        def remove() -> None:
            for handle in handles:
                handle.remove()

        return Handle(remove)

    return _now_or_decorating(func, register)


def register_kernel(
    op: _Any, device_types: str | _Sequence[str] | None, func: _Function | None = None, /, *, lib: Library | None = None
) -> _Any:
    """`impl`, for an operator or its name."""
    return impl(op, device_types, func, lib=lib)


def register_fake(op: _Any, func: _Function | None = None, /, *, lib: Library | None = None) -> _Any:
    """Register the Meta kernel, which makes empty results of the right shapes."""
    return impl(op, "Meta", func, lib=lib)


impl_abstract = register_fake


def register_autocast(op: _Any, device_type: str, cast_inputs: _Any, /, *, lib: Library | None = None) -> Handle:
    """Under `autocast` for this device, cast the floating-point arguments, and run the operator without autocast."""
    return (lib or _default)._autocast_rule(op, device_type, cast_inputs)


def register_torch_dispatch(
    op: _Any, torch_dispatch_class: type, func: _Function | None = None, /, *, lib: Library | None = None
) -> _Any:
    """Let `func(mode_or_class, op, types, args, kwargs)` serve one operator for a dispatch mode or Tensor subclass."""
    return _now_or_decorating(func, lambda rule: (lib or _default)._dispatch_rule(op, torch_dispatch_class, rule))


def get_kernel(op: _Any, dispatch_key: str) -> _Function:
    """What serves this key now. It keeps working after another kernel is registered, which can then call it."""
    return _default._find(op).plain[_keys.parse(dispatch_key) | _keys.CPU * (dispatch_key not in ("CUDA", "Meta"))]


def infer_schema(prototype_function: _Function, /, *, mutates_args: _Any, op_name: str | None = None) -> str:
    """The schema that `define` takes, from a function's annotations."""
    return (op_name or "") + _schemas.text_of(prototype_function, mutates_args)


def register_autograd(
    op: _Any, backward: _Function, /, *, setup_context: _Function | None = None, lib: Library | None = None
) -> Handle:
    """Register `backward(ctx, *grads)`. `setup_context(ctx, inputs, output)` saves what it needs."""
    return (lib or _default)._derivative(op, backward, setup_context)


def register_vmap(op: _Any, func: _Function | None = None, /, *, lib: Library | None = None) -> _Any:
    """Register `func(info, in_dims, *args)`, which takes whole batches and returns `(result, out_dims)`."""
    return _now_or_decorating(func, lambda rule: (lib or _default)._batching_rule(op, rule))


def dispatch_table(op: _Any) -> list[dict[str, str]]:
    """An operator's table, by falling priority: each key's `action`, `kernel`, `reason` and `site`."""
    return _describe_table(op)["entries"]


class CustomOp:
    """What `custom_op` returns: call it, or register more for it."""

    def __init__(self, name: str, signature: _Any, mutates: _Sequence[str]) -> None:
        self._library = Library(name.partition("::")[0] if "::" in name else "default")
        self._operator = self._library._define(name, signature, mutates)
        self.__name__ = name.partition("::")[2]

    def __call__(self, *args: _Any, **kwargs: _Any) -> _Any:
        return self._operator.call(*args, **kwargs)

    def __repr__(self) -> str:
        return f"<CustomOp {self._operator.name}>"

    def register_kernel(self, device_types: str | _Sequence[str] | None, fn: _Function | None = None, /) -> _Any:
        return impl(self, device_types, fn, lib=self._library)

    def register_fake(self, fn: _Function, /) -> _Function:
        return register_fake(self, lib=self._library)(fn)

    def register_autograd(self, backward: _Function, /, *, setup_context: _Function | None = None) -> Handle:
        return register_autograd(self, backward, setup_context=setup_context, lib=self._library)

    def register_autocast(self, device_type: str, cast_inputs: _Any) -> Handle:
        return register_autocast(self, device_type, cast_inputs, lib=self._library)

    def register_torch_dispatch(self, torch_dispatch_class: type, fn: _Function | None = None, /) -> _Any:
        return register_torch_dispatch(self, torch_dispatch_class, fn, lib=self._library)

    def register_vmap(self, func: _Function | None = None) -> _Any:
        return register_vmap(self, func, lib=self._library)

    def remove(self) -> None:
        """Remove the operator and all that was registered through this object."""
        self._library.close()


def custom_op(
    name: str,
    fn: _Function | None = None,
    /,
    *,
    mutates_args: str | _Sequence[str] = (),
    device_types: str | _Sequence[str] | None = None,
    schema: str | None = None,
) -> _Any:
    """Make a function an operator named like `"mylib::scale"`, with that function as its kernel."""

    def decorate(function: _Function) -> CustomOp:
        signature = _schemas.parse(schema)[1] if schema else _schemas.of_function(function)
        mutates = list(signature.parameters if mutates_args == "unknown" else mutates_args)
        if unknown := set(mutates) - set(signature.parameters):
            raise _DispatchError(f"mutates_args names {sorted(unknown)}, which {name} does not take")
        op = CustomOp(name, signature, mutates)
        op.register_kernel(device_types, function)
        op.__doc__ = function.__doc__
        return op

    return decorate if fn is None else decorate(fn)
