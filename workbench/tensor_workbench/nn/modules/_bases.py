"""What the layers are built on."""

from __future__ import annotations

import inspect
import math
import types
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, dataclass_transform

from ... import _ops as ops
from ..._core.tensor import Tensor
from .. import functional as F
from .. import init
from .._members import Usual
from .._module import Module
from ..parameter import Parameter

_BUFFERS = {"weight", "pos_weight", "_random_samples"}  # The settings that are tensors.


def empty_parameter(shape: Sequence[int], device: Any, dtype: Any, wanted: bool = True) -> Any:
    return Parameter(ops.empty(tuple(shape), device=device, dtype=dtype)) if wanted else None


class Affine(Module):
    """A layer with a weight and perhaps a bias."""

    weight: Parameter = Usual()  # type: ignore[assignment]
    bias: Parameter = Usual()  # type: ignore[assignment]

    def _create(self, weight: Sequence[int] | None, bias: Sequence[int] | None, device: Any, dtype: Any) -> None:
        for name, shape in (("weight", weight), ("bias", bias)):
            self.register_parameter(name, empty_parameter(shape or (), device, dtype, shape is not None))
        self.reset_parameters()

    def _fan_in(self) -> int:
        return math.prod(self.weight.shape[1:])

    def reset_parameters(self) -> None:
        """Draw from the uniform distribution within ±1/√fan_in."""
        bound = 1 / math.sqrt(fan) if (fan := self._fan_in()) else 0.0
        for parameter in (self.weight, self.bias):
            if parameter is not None:
                init.uniform_(parameter, -bound, bound)


def _by_name(function: Callable[..., Any]) -> Callable[..., Any]:
    """A call of `F.name`, looked up each time, since programs replace functions there. The compiler reads its code."""

    def call(*args: Any, **kwargs: Any) -> Any:
        return F.relu(*args, **kwargs)

    return types.FunctionType(call.__code__.replace(co_names=("F", function.__name__)), globals())


class _Constructor:
    """Writes a class's `__init__` at its first use. Making every layer a dataclass would add a tenth to the import."""

    def __init__(self, owner: Any) -> None:
        self.owner = owner

    def __get__(self, instance: Any, kind: Any = None) -> Any:
        declared, scope = self.owner._settings_declared, {"__name__": __name__}
        body = "".join(f"self.{name} = {name}; " for name in declared)
        exec(f"def __init__(self, {', '.join(declared)}): {body}self.__post_init__()", scope)
        made: Any = scope["__init__"]
        made.__defaults__ = tuple(value for _, value in declared.values() if value is not inspect.Parameter.empty)
        made.__annotations__ = {name: annotation for name, (annotation, _) in declared.items()}
        made.__qualname__ = f"{self.owner.__name__}.__init__"
        self.owner.__init__ = made
        return made.__get__(instance, kind)


@dataclass_transform(eq_default=False)
class Configured(Module):
    """A function with its settings. A subclass names the `function`, and declares the settings as dataclass fields."""

    _function: ClassVar[Any]
    _settings_declared: ClassVar[dict[str, tuple[str, Any]]] = {}  # The annotation and the default of each.

    def __init_subclass__(cls, function: Callable[..., Any] | None = None, afresh: bool = False, **kwargs: Any) -> None:
        """With `afresh`, the class's own settings are all that it has."""
        super().__init_subclass__(**kwargs)
        if function is not None:
            cls.__doc__ = cls.__doc__ or function.__doc__
            is_functional = vars(F).get(getattr(function, "__name__", "")) is function
            cls._function = staticmethod(_by_name(function) if is_functional else function)
        if cls.__module__.startswith(__package__):  # A user's subclass stays an ordinary class.
            cls._settings_declared = {} if afresh else dict(cls._settings_declared)
            for name, kind in inspect.get_annotations(cls).items():
                if kind.startswith("ClassVar"):
                    cls._settings_declared.pop(name, None)
                else:
                    cls._settings_declared[name] = kind, vars(cls).get(name, inspect.Parameter.empty)
            cls._shown = tuple(cls._settings_declared)
            cls.__init__ = _Constructor(cls)  # type: ignore[assignment,method-assign]
            # A default left on the class would hide a buffer of that name.
            for name in vars(cls).keys() & _BUFFERS:
                delattr(cls, name)

    def __post_init__(self) -> None:
        Module.__init__(self)
        for name in _BUFFERS.intersection(self._shown):
            self.register_buffer(name, self.__dict__.pop(name))

    def _settings(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self._shown}

    def forward(self, input: Tensor) -> Tensor:
        return self._function(input, **self._settings())


class _Norm(Affine):
    def reset_parameters(self) -> None:
        """Start as the identity: weight one, bias zero."""
        for parameter, value in ((self.weight, 1), (self.bias, 0)):
            if parameter is not None:
                init.constant_(parameter, value)

    def _create_if(self, affine: bool, bias: bool, shape: Sequence[int], device: Any, dtype: Any) -> None:
        self._create(shape if affine else None, shape if affine and bias else None, device, dtype)
