"""Declaring a public operator: one function is its signature, its docstring, its decomposition and its method."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any, TypeVar, cast

from .._autograd.by_index import Scatter
from .._autograd.in_place import LARGE, each_slab, plain_keys
from .._autograd.write import update, write
from .._base import dtypes
from .._base.errors import DTypeError, ShapeError, warn
from .._core.layout import broadcast
from .._core.methods import Methods, expose
from .._core.tensor import Tensor
from .._dispatch import local
from .._dispatch.keys import CPU, CUDA, IMPLICIT
from .._dispatch.operator import Operator

F = TypeVar("F", bound=Callable[..., Any])

_SMALL = 1 << 14  # Up to this many elements, a copy costs less than avoiding it.

# What `wb` exports, by name.
exported: dict[str, Any] = {}


def export(function: F) -> F:
    """Export a function that is not an operator."""
    exported[function.__name__] = function
    return function


def plain_method(function: F) -> F:
    """Make a method of a function that is not an operator."""
    expose(function.__name__, function)
    return function


def synonym(name: str, call: F) -> F:
    """Export an operator under another name, which its method and its in-place method get too."""
    exported[name] = call
    for suffix in ("", "_"):
        if member := vars(Methods).get(call.__name__ + suffix):
            expose(name + suffix, member)
    return call


def assign(target: Tensor, result: Tensor) -> Tensor:
    """Finish an in-place operator."""
    if result.dtype is not target.dtype:
        if not dtypes.can_cast(result.dtype, target.dtype):
            raise DTypeError(f"a result of {result.dtype} cannot be stored in a tensor of {target.dtype}")
        result = result.to(target.dtype)
    if result._data.shape != target._data.shape:
        raise ShapeError(f"a result of shape {list(result.shape)} does not fit a tensor of shape {list(target.shape)}")
    write(target, result)
    return target


@plain_method
def _receive(out: Tensor, result: Tensor) -> Tensor:
    """Finish a call with `out=`. It takes the result's shape."""
    if out.shape != result.shape:
        if out.numel():
            warn(f"out= has shape {list(out.shape)}, and is resized to {list(result.shape)}")
        out.resize_(result.shape)
    return assign(out, result)


def _is_plain(target: Tensor, other: Any, options: dict[str, Any]) -> bool:
    """Whether arithmetic on these needs no conversion, no option and no history."""
    if isinstance(other, Tensor):
        agrees = other.dtype is target.dtype and broadcast(other._data.shape, target._data.shape) == target._data.shape
    else:
        agrees = type(other) in (int, float)
    no_option = all(value is None or (type(value) is int and value == 1) for value in options.values())
    return agrees and no_option and target.dtype.is_floating_point and plain_keys(target, other) in (CPU, CUDA)


def in_place(pure: Any, saves_input: bool = True, elementwise: bool = True, formula: Any = None) -> Callable[..., Any]:
    """The function that leaves what `pure` gives in its first argument."""

    def kernel(target: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        if formula and target._data.size > _SMALL and _is_plain(target, args[0], kwargs):
            update(formula, (target,), target, args[0] if isinstance(args[0], Tensor) else float(args[0]))
            return target
        if elementwise and target._data.size > LARGE and each_slab(kernel, target, *args, **kwargs):
            return target
        source = target
        if saves_input and local.get().record_from != local.NEVER:
            tensors = [x for x in (target, *args, *kwargs.values()) if isinstance(x, Tensor)]
            if any(x.requires_grad for x in tensors):
                source = target.clone()  # The derivative needs the values that are about to be overwritten.
        return assign(target, pure(source, *args, **kwargs))

    return kernel


def _named_in_place(pure: Any, kernel: Any) -> Callable[..., Any]:
    kernel.__name__ = kernel.__qualname__ = f"{pure.__name__}_"
    kernel.__doc__ = f"`{pure.__name__}`, in place."
    kernel.__signature__ = inspect.signature(pure)
    return kernel


def declare(
    *,
    function: bool = True,
    method: bool = True,
    inplace: bool = False,
    saves_input: bool = True,
    elementwise: bool = False,
    formula: Any = None,
    symbol: str = "",
    namespace: str = "",
) -> Callable[[F], F]:
    """Make a composite operator of a function.

    It becomes `wb.name` if `function`, `Tensor.name` if `method`, `Tensor.name_` if `inplace`, and Python's operator
    `__symbol__`. `saves_input=False` says that its derivative never reads the first argument, and `elementwise`
    that any part of the result needs only that part of each operand. In the plain case that is the
    one binary `formula`. A `namespace` keeps its name apart from a namesake's.
    """

    def decorate(body: F) -> F:
        name = body.__name__
        op = Operator(f"{namespace}.{name}" if namespace else name, body)
        op.register(IMPLICIT, body)
        if function:
            exported[name] = op.call
        if method:
            expose(name, op.call)
        if symbol:
            expose(f"__{symbol}__", op.call)
        if inplace:
            augmented = f"i{symbol}" if symbol and op.schema.names[1:] else ""
            declare(function=False, symbol=augmented)(
                _named_in_place(op.call, in_place(op.call, saves_input, elementwise, formula))
            )
        return cast(F, op.call)

    return decorate


operator = declare()  # `wb.name` and `Tensor.name`
updating = declare(inplace=True)  # The same, and `Tensor.name_`
elementwise = declare(inplace=True, elementwise=True)  # The same, for a function of each element
function = declare(method=False)  # Only `wb.name`
method = declare(function=False)  # Only `Tensor.name`
functional = declare(function=False, method=False, namespace="nn")  # For `wb.nn.functional` to export


def stage(body: F) -> F:
    """Make a private operator of a part of one that looks at values, so that the part can have plans."""
    op = Operator(body.__name__, body, public=False)
    op.register(IMPLICIT, body)
    return cast(F, op.call)


def scattering(describe: Callable[..., Scatter]) -> Callable[..., Tensor]:
    """Make an operator, and an in-place method that copies nothing, of a function that describes a scatter."""

    @functools.wraps(describe)
    def pure(*args: Any, **kwargs: Any) -> Tensor:
        return describe(*args, **kwargs).result()

    def kernel(target: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        describe(target, *args, **kwargs).store()
        return target

    pure.__signature__ = inspect.signature(describe).replace(return_annotation="Tensor")  # type: ignore[attr-defined]
    method(_named_in_place(pure, kernel))
    return operator(pure)
