"""Lists and dicts whose entries are registered members."""

from __future__ import annotations

import itertools
import operator
from collections import OrderedDict
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Self

from .._base.errors import IndexingError
from .._core.tensor import Tensor
from .._transforms.trees import map_tensors
from ._module import Module, check_module
from .parameter import Parameter


class _Container(Module):
    """Entries live in one of the module's tables."""

    @property
    def _entries(self) -> dict[str, Any]:
        return self._modules

    def _put(self, key: str, value: Any) -> None:
        self.add_module(key, value)

    def __len__(self) -> int:
        return len(self._entries)


class _OfParameters(_Container):
    @property
    def _entries(self) -> dict[str, Any]:
        return self._parameters

    def _put(self, key: str, value: Any) -> None:
        plain = isinstance(value, Tensor) and not isinstance(value, Parameter)
        self.register_parameter(key, Parameter(value) if plain else value)

    def _child_lines(self) -> list[str]:
        return [f"({key}): Parameter of {p.dtype} {list(p.shape)}" for key, p in self.named_parameters()]


class _List(_Container):
    def _key(self, index: int) -> str:
        if not -len(self) <= operator.index(index) < len(self):
            raise IndexingError(f"index {index} is out of range for a {type(self).__name__} of {len(self)}")
        return list(self._entries)[index]

    def _renumber(self, values: list[Any]) -> None:
        self._entries.clear()
        self.extend(values)

    def __getitem__(self, index: Any) -> Any:
        return type(self)().extend(list(self)[index]) if isinstance(index, slice) else self._entries[self._key(index)]

    def __setitem__(self, index: int, value: Any) -> None:
        self._put(self._key(index), value)

    def __delitem__(self, index: int | slice) -> None:
        values = list(self)
        del values[index]
        self._renumber(values)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._entries.values())

    def __add__(self, other: Iterable[Any]) -> Any:
        return self[:0].extend(self).extend(other)

    def append(self, value: Any) -> Self:
        self._put(next(key for key in map(str, itertools.count(len(self))) if key not in self._entries), value)
        return self

    def extend(self, values: Iterable[Any]) -> Self:
        for value in list(values):
            self.append(value)
        return self

    __iadd__ = extend

    def insert(self, index: int, module: Module) -> Self:
        values = list(self)
        values.insert(index, check_module(module))
        self._renumber(values)
        return self

    def pop(self, key: int | slice) -> Any:
        value = self[key]
        del self[key]
        return value


class _Dict(_Container):
    def __getitem__(self, key: str) -> Any:
        return self._entries[key]

    def __setitem__(self, key: str, value: Any) -> None:
        self._put(key, value)

    def __delitem__(self, key: str) -> None:
        del self._entries[key]

    def __contains__(self, key: object) -> bool:
        return key in self._entries

    def __iter__(self) -> Iterator[str]:
        return iter(self._entries)

    def keys(self) -> Iterable[str]:
        return self._entries.keys()

    def values(self) -> Iterable[Any]:
        return self._entries.values()

    def items(self) -> Iterable[tuple[str, Any]]:
        return self._entries.items()

    def pop(self, key: str) -> Any:
        return self._entries.pop(key)

    def clear(self) -> None:
        self._entries.clear()

    def update(self, entries: Any) -> None:
        for key, value in dict(entries).items():
            self._put(key, value)


class Sequential(_List):
    """Modules applied one after another. Pass them in order, or as one dict that names them."""

    def __init__(self, *args: Any) -> None:
        super().__init__()
        for key, module in args[0].items() if len(args) == 1 and isinstance(args[0], Mapping) else enumerate(args):
            self._put(str(key), module)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return type(self)(OrderedDict(list(self._modules.items())[index]))
        return super().__getitem__(index)

    def __mul__(self, times: int) -> Sequential:
        return Sequential(*list(self) * times)

    def forward(self, input: Any) -> Any:
        for module in self._modules.values():
            input = module(input)
        return input


class ModuleList(_List):
    """A list of modules."""

    def __init__(self, modules: Iterable[Module] | None = None) -> None:
        super().__init__()
        self.extend(modules or ())

    def _child_lines(self) -> list[str]:
        lines, start = [], 0
        for text, run in itertools.groupby(map(repr, self)):
            count = len(list(run))
            lines.append(f"({start}): {text}" if count == 1 else f"({start}-{start + count - 1}): {count} x {text}")
            start += count
        return lines


class ModuleDict(_Dict):
    """A dict of modules, in the order of insertion."""

    def __init__(self, modules: Any = None) -> None:
        super().__init__()
        self.update(modules or ())


class ParameterList(_OfParameters, _List):
    """A list of parameters. Plain tensors become parameters."""

    def __init__(self, values: Iterable[Tensor] | None = None) -> None:
        super().__init__()
        self.extend(() if values is None else values)


class ParameterDict(_OfParameters, _Dict):
    """A dict of parameters. Plain tensors become parameters."""

    def __init__(self, parameters: Any = None) -> None:
        super().__init__()
        self.update(parameters or ())

    def update(self, entries: Any) -> None:
        # PyTorch sorts a plain dict, and optimizer checkpoints depend on the order of parameters.
        super().update(sorted(entries.items()) if type(entries) is dict else entries)

    def get(self, key: str, default: Any = None) -> Any:
        return self._entries.get(key, default)

    def setdefault(self, key: str, default: Any = None) -> Any:
        if key not in self:
            self[key] = default
        return self[key]

    def popitem(self) -> tuple[str, Any]:
        return self._entries.popitem()

    def copy(self) -> ParameterDict:
        return ParameterDict(list(self.items()))

    def fromkeys(self, keys: Iterable[str], default: Any = None) -> ParameterDict:
        return ParameterDict([(key, default) for key in keys])


class DataParallel(Module):
    """Runs its `module` on the one device that a process uses, and moves the inputs there."""

    def __init__(self, module: Module, device_ids: Any = None, output_device: Any = None, dim: int = 0) -> None:
        super().__init__()
        self.module = module

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        if (first := next(self.module.parameters(), None)) is not None and first.is_cuda:
            args, kwargs = map_tensors(lambda tensor: tensor.to(first.device), (args, kwargs))
        return self.module(*args, **kwargs)
