"""Libraries own registrations, so that they can be removed together."""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np

from .. import _primitives as P
from .._autograd.function import OperatorFunction
from .._autograd.modes import no_grad
from .._base import dtypes, events, kinds
from .._base.errors import DispatchError
from .._base.location import Site, cell_number, user_site
from .._core.device import device
from .._core.tensor import Tensor, count_write
from .._dispatch import keys as K
from .._dispatch import local, observe
from .._dispatch.operator import Kernel, Operator, find, operators, register_fallback
from .._ops.convert import from_numpy
from .._transforms import trees
from . import modes, schemas


def fallthrough_kernel() -> None:
    """Register this to make a key do nothing for an operator."""
    raise DispatchError("fallthrough_kernel is a marker to register, not a function to call")


class Handle:
    """One registration. `remove()`, or the end of a `with` block, undoes it."""

    def __init__(self, undo: Callable[[], None]) -> None:
        self.remove = undo

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.remove()

    def _ipython_display_(self) -> None:
        """A cell that ends in a registration shows nothing."""


class UserOperator(Operator):
    @property
    def default(self) -> Self:
        return self


def _source_of(function: Any) -> str:
    """A kernel's source, if it is in a cell. Traces are shared, and other files may hold what must not be."""
    function = getattr(function, "py_func", function)
    try:
        return inspect.getsource(function) if cell_number(inspect.getfile(function)) is not None else ""
    except (OSError, TypeError):
        return ""


def _backend_kernel(op: Operator, function: Any) -> Kernel:
    """A function that Numba compiled takes and returns arrays. Any other takes and returns tensors."""
    compiled = type(function).__module__.startswith("numba.") or isinstance(function, np.ufunc)
    name = getattr(function, "__name__", "kernel")
    data: kinds.Kernel = {"engine": "numba" if compiled else "python", "source": _source_of(function)}

    def on_arrays(*args: Any, **kwargs: Any) -> Any:
        if K.keys_in((*args, *kwargs.values())) & K.CUDA:
            raise DispatchError(f"{name} takes NumPy arrays, so it runs on the cpu; register a kernel for cuda")
        for parameter, value in op.schema.named(args, kwargs):
            if parameter in op.mutates:
                trees.map_tensors(count_write, value)
        arrays, named = trees.map_tensors(P.read, (args, kwargs))

        def as_tensor(value: Any) -> Any:
            if not isinstance(value, (np.ndarray, np.generic, int, float)):
                return value
            array = np.asarray(value)
            borrowed = any(np.may_share_memory(array, x) for x in arrays if isinstance(x, np.ndarray))
            return from_numpy(array.copy() if borrowed or min(array.strides, default=0) < 0 else array)

        return trees.tree_map(as_tensor, function(*arrays, **named))

    run = no_grad()(on_arrays if compiled else function)

    def kernel(*args: Any, **kwargs: Any) -> Any:
        with events.span(kinds.KERNEL, name, data.copy()):
            return run(*args, **kwargs)

    kernel.__name__ = name
    return kernel


# The latest registration of each function, by what it was registered for.
_registered: dict[tuple[Any, ...], tuple[Site | None, Callable[[], None]]] = {}
_defining: dict[str, Library] = {}


class Library:
    """A group of definitions and kernels in one namespace. `close()`, or the end of a `with` block, removes them.

    `kind` is `"DEF"` (which closes the namespace's earlier one, as when a cell runs again), `"FRAGMENT"` or `"IMPL"`.
    """

    def __init__(self, ns: str, kind: str = "FRAGMENT", dispatch_key: str = "") -> None:
        if kind not in ("DEF", "FRAGMENT", "IMPL") or not ns.isidentifier():
            raise DispatchError(f"a library needs a name and the kind DEF, FRAGMENT or IMPL, not {ns!r} and {kind!r}")
        self.ns, self.kind, self.dispatch_key = ns, kind, dispatch_key
        self._undo: dict[Any, Callable[[], None]] | None = {}
        if kind == "DEF":
            if ns in _defining:
                _defining[ns].close()
            _defining[ns] = self

    def __repr__(self) -> str:
        return f"Library({self.ns!r}, {self.kind!r})"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """Remove all that this library registered. Handles to the operators that it defined then raise."""
        undo, self._undo = self._undo or {}, None
        for step in reversed(list(undo.values())):
            step()

    _destroy = close

    def _open(self) -> dict[Any, Callable[[], None]]:
        if self._undo is None:
            raise DispatchError(f"{self!r} is closed; make a new Library")
        return self._undo

    def _find(self, op: Any) -> Operator:
        if isinstance(op, str) and "::" not in op and f"{self.ns}::{op}" in operators:
            return operators[f"{self.ns}::{op}"]
        found = find(
            op.removeprefix("aten::").removesuffix(".Tensor").removesuffix(".default") if isinstance(op, str) else op
        )
        if found.retired:
            raise DispatchError(found.retired)
        return found

    def _define(self, name: str, signature: inspect.Signature, mutates: Sequence[str]) -> UserOperator:
        undo = self._open()
        if self.kind == "IMPL":
            raise DispatchError(f"{self!r} can only register kernels; use the kind DEF or FRAGMENT to define")
        if not re.fullmatch(r"\w+::\w+", name):
            raise DispatchError(f"an operator's name must look like 'mylib::scale', not {name!r}")
        op: Any = operators.get(name)
        # Defined again as it was, an operator keeps its handles and what other cells registered for it.
        if op is None or op.schema.signature != signature:
            if op is not None:
                op.retire(f"{name} was defined again with another signature; take a new handle to it")
            op = UserOperator(name, signature)
            observe.adopt(op, bool(events.recorders))
        op.mutates = mutates
        undo[name] = lambda: op.retire(f"{name} was removed when {self!r} closed; define it again")
        return op

    def define(self, schema: str) -> str:
        """Define an operator by a schema such as `"scale(Tensor x, float factor) -> Tensor"`. Returns its name."""
        name, signature, mutates = schemas.parse(schema)
        self._define(f"{self.ns}::{name or ''}", signature, mutates)
        return str(name)

    def _keep(
        self, purpose: tuple[Any, ...], function: Any, register: Callable[[Site | None], Callable[[], None]]
    ) -> Handle:
        """Register, in place of what an earlier run of the same code registered."""
        undo, site = self._open(), user_site()
        identity = (*purpose, self.ns, getattr(function, "__qualname__", None))
        earlier_site, remove_earlier = _registered.get(identity, (None, None))
        another_statement = site and earlier_site and site[0] is earlier_site[0] and site[1] != earlier_site[1]
        if remove_earlier and not another_statement:
            remove_earlier()
            undo.pop(remove_earlier, None)
        remove = register(site)
        _registered[identity], undo[remove] = (site, remove), remove
        return Handle(remove)

    def impl(self, op_name: Any, fn: Callable[..., Any], dispatch_key: str = "") -> Handle:
        """Register a kernel for a key, such as `"CPU"`, `"Meta"`, `"Autograd"` or `"CompositeImplicitAutograd"`."""
        op, name = self._find(op_name), dispatch_key or self.dispatch_key or K.IMPLICIT
        key = name if name in K.ALIASES else K.parse(name)
        if not callable(fn):
            raise DispatchError(f"a kernel must be callable, not {type(fn).__name__}")
        if fn is fallthrough_kernel:
            return self._keep((op.name, key), fn, lambda site: op.register(key, None, site=site))
        kernel = _backend_kernel(op, fn) if key in (K.CPU, K.CUDA, K.EXPLICIT) else fn
        return self._keep((op.name, key), fn, lambda site: op.register(key, kernel, site=site))

    def fallback(self, fn: Callable[..., Any], dispatch_key: str = "") -> Handle:
        """Serve a key with `fn(op, *args, **kwargs)`, for each operator of this namespace that has no kernel for it."""
        key = K.parse(dispatch_key or self.dispatch_key)

        def fallback(op: Operator, below: Kernel) -> Kernel:
            return lambda *args, **kwargs: fn(op, *args, **kwargs)

        def applies(op: Operator) -> bool:
            return op.name.startswith(f"{self.ns}::") if self.ns != "_" else isinstance(op, UserOperator)

        layer = None if fn is fallthrough_kernel else fallback
        return self._keep(
            (key,), fn, lambda site: register_fallback(key, layer, f"the fallback of {self!r}", applies, site)
        )

    def _derivative(self, op_name: Any, backward: Callable[..., Any], setup_context: Any) -> Handle:
        op = self._find(op_name)
        derivative = OperatorFunction.calling(op, backward, setup_context)

        def register(site: Site | None) -> Callable[[], None]:
            removers = [op.register(key, derivative, site=site) for key in (K.AUTOGRAD, "Derivative")]

            def remove() -> None:
                for remover in removers:
                    remover()

            return remove

        return self._keep((op.name, "Derivative"), backward, register)

    def _autocast_rule(self, op_name: Any, device_type: str, dtype: dtypes.dtype) -> Handle:
        op, backend = self._find(op_name), device(device_type)._keys

        def cast(x: Tensor) -> Tensor:
            return x.to(dtype) if x._keys & backend and x.is_floating_point() and x.dtype is not dtypes.float64 else x

        def layer(op: Operator, below: Kernel) -> Kernel:
            def kernel(*args: Any, **kwargs: Any) -> Any:
                if backend not in dict((state := local.get()).autocast):
                    return below(*args, **kwargs)
                args, kwargs = trees.map_tensors(cast, (args, kwargs))
                return local.run(state.but(autocast=()), op.call, *args, **kwargs)

            return kernel

        return self._keep(
            (op.name, K.AUTOCAST), None, lambda site: op.register(K.AUTOCAST, layer, layer=True, site=site)
        )

    def _dispatch_rule(self, op_name: Any, handler: type, rule: Callable[..., Any]) -> Handle:
        key = (self._find(op_name), handler)

        def register(site: Site | None) -> Callable[[], None]:
            def remove() -> None:
                modes.rules.pop(key, None)

            modes.rules[key] = rule
            return remove

        return self._keep((key[0].name, handler.__qualname__), rule, register)

    def _batching_rule(self, op_name: Any, rule: Callable[..., Any]) -> Handle:
        op = self._find(op_name)
        return self._keep((op.name, "Vmap"), rule, lambda site: op.register("Vmap", rule, site=site))


class Namespace:
    """`wb.ops.mylib.scale` is the operator `mylib::scale`. The built-in ones are under `prim` and `aten`."""

    def __init__(self, prefix: str = "") -> None:
        self._prefix = prefix

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if not self._prefix:
            return Namespace(name)
        full = {"prim": f"prim.{name}", "aten": name}.get(self._prefix, f"{self._prefix}::{name}")
        if full not in operators:
            raise AttributeError(f"there is no operator {full}; define it with wb.library.custom_op")
        return operators[full]


ops = Namespace()
