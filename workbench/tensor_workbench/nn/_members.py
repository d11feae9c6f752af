"""The tree of modules: how parameters, buffers and children are registered, found and walked."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from .._base.errors import ArgumentError, ArgumentTypeError
from .._core.tensor import Tensor
from .parameter import Buffer, Parameter

_TABLES = ("_parameters", "_buffers", "_modules")
# For each table, the hooks that see what any module registers in it.
registration_hooks: dict[str, dict[int, Any]] = {table: {} for table in _TABLES}


def join(prefix: str, name: str) -> str:
    return f"{prefix}.{name}" if prefix else name


class Usual:
    """A parameter that a class's instances usually have. It is found without the exception that `__getattr__` costs."""

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, module: Any, owner: Any = None) -> Any:
        try:
            return module.__dict__["_parameters"][self.name]
        except KeyError:
            raise AttributeError(self.name) from None


class Members:
    """The three tables are the only record of what a module holds: attribute access reads and writes them."""

    _parameters: dict[str, Any]
    _buffers: dict[str, Any]
    _modules: dict[str, Any]
    _non_persistent_buffers_set: set[str]

    def __getattr__(self, name: str) -> Any:
        state = self.__dict__
        if "_modules" in state:
            if name in (table := state["_parameters"]) or name in (table := state["_modules"]):
                return table[name]
            if name in (table := state["_buffers"]):
                return table[name]
        raise AttributeError(f"'{type(self).__name__}' object has no attribute '{name}'")

    def __setattr__(self, name: str, value: Any) -> None:
        table = self._table_of(name)
        if isinstance(value, Parameter):
            table = "_parameters"
        elif isinstance(value, Members) and table != "_parameters":
            table = "_modules"
        elif isinstance(value, Buffer) and table in (None, "_buffers"):
            self.__dict__.pop(name, None)
            return self.register_buffer(name, value, getattr(value, "persistent", True))
        if table is None:
            return object.__setattr__(self, name, value)
        if table == "_parameters" and table in self.__dict__:  # Libraries override register_parameter.
            if name not in self._parameters and (name in self.__dict__ or self._table_of(name)):
                delattr(self, name)
            return self.register_parameter(name, value)
        return self._register(table, name, value, replace=True)

    def __delattr__(self, name: str) -> None:
        if table := self._table_of(name):
            del self.__dict__[table][name]
            self._non_persistent_buffers_set.discard(name)
        else:
            object.__delattr__(self, name)

    def __dir__(self) -> list[str]:
        names = {*super().__dir__(), *self._parameters, *self._buffers, *self._modules}
        return sorted(name for name in names if not name[0].isdigit())

    def _table_of(self, name: str) -> str | None:
        own = self.__dict__
        for table in _TABLES:
            if name in own.get(table, ()):
                return table
        return None

    def _register(self, table: str, name: str, value: Any, replace: bool = False) -> None:
        owner, state = type(self).__name__, self.__dict__
        if table not in state:
            raise AttributeError(f"cannot assign '{name}' yet: call super().__init__() first in {owner}.__init__")
        if not isinstance(name, str):
            raise ArgumentTypeError(f"a member's name must be a string, not {type(name).__name__}")
        if not name or "." in name:
            raise KeyError(f"a member's name must not be empty or contain a dot, got {name!r}")
        kind, label = _KINDS[table]
        if value is not None and not isinstance(value, kind):
            raise ArgumentTypeError(f"{owner}.{name} must be a {label} or None, not {type(value).__name__}")
        if table == "_parameters" and getattr(value, "grad_fn", None) is not None:
            raise ArgumentError(f"{owner}.{name} has a history, but parameters are leaves. Compute it in forward().")
        if name not in state[table]:
            if replace and (name in state or self._table_of(name)):
                delattr(self, name)
            elif not replace and hasattr(self, name):
                raise KeyError(f"attribute '{name}' already exists")
        for hook in list(registration_hooks[table].values()) if value is not None or table != "_parameters" else ():
            value = value if (replaced := hook(self, name, value)) is None else replaced
        state[table][name] = value

    def register_parameter(self, name: str, param: Parameter | None) -> None:
        """Add a parameter. None reserves the name."""
        self._register("_parameters", name, param)

    def register_buffer(self, name: str, tensor: Tensor | None, persistent: bool = True) -> None:
        """Add state that moves with the module but is not learned. Only a persistent buffer is saved."""
        self._register("_buffers", name, tensor)
        unsaved = self._non_persistent_buffers_set
        (unsaved.discard if persistent else unsaved.add)(name)

    def add_module(self, name: str, module: Members | None) -> None:
        """Add a child."""
        self._register("_modules", name, module)

    register_module = add_module

    def _find(self, table: str, target: str) -> Any:
        path, _, name = target.rpartition(".")
        owner = self.get_submodule(path)
        found = getattr(owner, table).get(name)
        if found is None:
            raise AttributeError(f"{type(owner).__name__} has no {_KINDS[table][1]} named '{name}'")
        return found

    def get_submodule(self, target: str) -> Any:
        """The module at a dotted path."""
        return self._find("_modules", target) if target else self

    def get_parameter(self, target: str) -> Parameter:
        """The parameter at a dotted path."""
        return self._find("_parameters", target)

    def get_buffer(self, target: str) -> Tensor:
        """The buffer at a dotted path."""
        return self._find("_buffers", target)

    def set_submodule(self, target: str, module: Members, strict: bool = False) -> None:
        """Put a module at a dotted path. With `strict`, there must be one there already."""
        if strict:
            self.get_submodule(target)
        path, _, name = target.rpartition(".")
        self.get_submodule(path).add_module(name, module)

    def named_modules(
        self, memo: set[Any] | None = None, prefix: str = "", remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Any]]:
        """This module and all below it, parents first, with their dotted paths."""
        memo = set() if memo is None else memo
        if self in memo:
            return
        if remove_duplicate:
            memo.add(self)
        yield prefix, self
        for name, child in self._modules.items():
            if child is not None:
                yield from child.named_modules(memo, join(prefix, name), remove_duplicate)

    def _named(self, table: str, prefix: str, recurse: bool, unique: bool) -> Iterator[tuple[str, Any]]:
        seen = set()
        for path, module in self.named_modules(None, prefix, unique) if recurse else [(prefix, self)]:
            for name, member in module.__dict__[table].items():
                if member is not None and not (unique and id(member) in seen):
                    seen.add(id(member))
                    yield join(path, name), member

    def named_parameters(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Parameter]]:
        """Parameters with their dotted paths. A tied one comes once."""
        return self._named("_parameters", prefix, recurse, remove_duplicate)

    def named_buffers(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Tensor]]:
        """Buffers with their dotted paths."""
        return self._named("_buffers", prefix, recurse, remove_duplicate)

    def named_children(self) -> Iterator[tuple[str, Any]]:
        """The modules directly below this one, with their names."""
        return self._named("_modules", "", False, True)

    def parameters(self, recurse: bool = True) -> Iterator[Parameter]:
        """Each parameter once: what an optimizer takes."""
        return (member for _, member in self.named_parameters(recurse=recurse))

    def buffers(self, recurse: bool = True) -> Iterator[Tensor]:
        """Each buffer once."""
        return (member for _, member in self.named_buffers(recurse=recurse))

    def children(self) -> Iterator[Any]:
        """The modules directly below this one."""
        return (member for _, member in self.named_children())

    def modules(self) -> Iterator[Any]:
        """This module and all below it, parents first."""
        return (member for _, member in self.named_modules())


_KINDS = {"_parameters": (Parameter, "Parameter"), "_buffers": (Tensor, "Tensor"), "_modules": (Members, "Module")}
