"""The base classes of pipes, and the decorators that register and check them."""

from __future__ import annotations

import contextlib
import functools
import inspect
import types
import typing
from collections.abc import Callable, Iterator
from typing import Any, ClassVar, TypeVar

from ...._base.errors import ArgumentError, ArgumentTypeError, UnsupportedError
from ..dataset import Dataset, IterableDataset

__all__ = [
    "DFIterDataPipe", "DataChunk", "IterDataPipe", "MapDataPipe", "argument_validation", "functional_datapipe",
    "guaranteed_datapipes_determinism", "non_deterministic", "runtime_validation", "runtime_validation_disabled",
]  # fmt: skip
__dir__ = __all__.copy

_T = TypeVar("_T", covariant=True)
_switches = {"determinism": False, "validation": True}


class DataChunk(list[Any]):
    """A batch of a pipe's items."""

    def raw_iterator(self) -> Iterator[Any]:
        return iter(self)


class _Chainable:
    functions: ClassVar[dict[str, Callable[..., Any]]]

    def __getattr__(self, name: str) -> Any:
        if name not in self.functions:
            raise AttributeError(f"'{type(self).__name__}' object has no attribute '{name}'")
        return functools.partial(self.functions[name], self)

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *self.functions]

    @classmethod
    def register_datapipe_as_function(cls, function_name: str, cls_to_register: Any) -> None:
        if function_name in cls.functions:
            raise ArgumentError(f"pipes already have a step named {function_name!r}")
        cls.functions[function_name] = cls_to_register


class IterDataPipe(_Chainable, IterableDataset[_T]):
    """A stream that has each registered step as a method."""

    functions: ClassVar[dict[str, Callable[..., Any]]] = {}


class DFIterDataPipe(IterDataPipe[Any]):
    """A stream of data frames."""


class MapDataPipe(_Chainable, Dataset[_T]):
    """Items by index, with each registered step as a method."""

    functions: ClassVar[dict[str, Callable[..., Any]]] = {}


def functional_datapipe(name: str, enable_df_api_tracing: bool = False) -> Callable[[Any], Any]:
    """Decorate a pipe's class, so that `pipe.<name>(...)` makes one from another pipe."""
    if enable_df_api_tracing:
        raise UnsupportedError("operations on data frames are not traced; apply them with .map()")

    def register(cls: Any) -> Any:
        if not (isinstance(cls, type) and issubclass(cls, _Chainable)):
            raise ArgumentTypeError("functional_datapipe decorates a subclass of IterDataPipe or MapDataPipe")
        cls.register_datapipe_as_function(name, cls)
        return cls

    return register


@contextlib.contextmanager
def _switched(name: str, value: bool) -> Iterator[None]:
    before, _switches[name] = _switches[name], value
    try:
        yield
    finally:
        _switches[name] = before


def guaranteed_datapipes_determinism() -> Any:
    """A block in which making a `non_deterministic` pipe raises."""
    return _switched("determinism", True)


def runtime_validation_disabled() -> Any:
    """A block in which `runtime_validation` checks nothing."""
    return _switched("validation", False)


def non_deterministic(arg: Any) -> Any:
    """Mark a pipe's class. Or pass a function of its arguments, which says whether that pipe would be so."""

    def mark(cls: Any) -> Any:
        construct = cls.__init__

        @functools.wraps(construct)
        def checked(self: Any, *args: Any, **kwargs: Any) -> None:
            if _switches["determinism"] and (arg is cls or arg(*args, **kwargs)):
                raise ArgumentTypeError(f"{cls.__name__} is not deterministic, but determinism has been asked for")
            construct(self, *args, **kwargs)

        cls.__init__ = checked
        return cls

    return mark(arg) if isinstance(arg, type) else mark


def _item_type(pipe: Any) -> Any:
    bases = (base for cls in type(pipe).__mro__ for base in vars(cls).get("__orig_bases__", ()))
    return next((typing.get_args(base)[0] for base in bases if typing.get_origin(base) is IterDataPipe), Any)


def _classes(hint: Any) -> tuple[Any, ...]:
    """The classes that a type hint allows, without regard to what they hold."""
    if typing.get_origin(hint) in (typing.Union, types.UnionType):
        return tuple(cls for part in typing.get_args(hint) for cls in _classes(part))
    return (object if hint is Any or isinstance(hint, TypeVar) else typing.get_origin(hint) or hint,)


def runtime_validation(f: Callable[[Any], Iterator[Any]]) -> Callable[[Any], Iterator[Any]]:
    """Decorate `__iter__`, to check each item against the `T` of the pipe's base class `IterDataPipe[T]`."""

    @functools.wraps(f)
    def checked(self: Any) -> Iterator[Any]:
        allowed = _classes(_item_type(self))
        for item in f(self):
            if _switches["validation"] and not isinstance(item, allowed):
                raise ArgumentError(f"{type(self).__name__} should give {_item_type(self)}, not {type(item).__name__}")
            yield item

    return checked


def argument_validation(f: Callable[..., Any]) -> Callable[..., Any]:
    """Check that each argument that is annotated `IterDataPipe[T]` is a pipe of that type."""

    @functools.wraps(f)
    def checked(*args: Any, **kwargs: Any) -> Any:
        hints = typing.get_type_hints(f)
        for name, value in inspect.signature(f).bind(*args, **kwargs).arguments.items():
            if _classes(hints.get(name)) == (IterDataPipe,):
                wanted = _classes(next(iter(typing.get_args(hints[name])), Any))
                if not isinstance(value, IterDataPipe) or not all(
                    issubclass(c, wanted) for c in _classes(_item_type(value))
                ):
                    raise ArgumentTypeError(
                        f"the argument {name} must be an {hints[name]}, not a {type(value).__name__}"
                    )
        return f(*args, **kwargs)

    return checked
