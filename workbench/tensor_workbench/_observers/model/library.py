"""What the model's observer needs of a tensor library, beyond the surface that ours shares with PyTorch."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any, Protocol

import numpy as np

_MOST_TENSORS, _DEEPEST = 64, 4
_SEQUENCES = (tuple, list)


class Removable(Protocol):
    def remove(self) -> None: ...


class Library(Protocol):
    name: str
    Tensor: type[Any]

    def storage(self, tensor: Any) -> tuple[Any, int] | None:
        """An object that lives as long as the tensor's memory, and its bytes. None if it has no memory of its own."""

    def shape(self, tensor: Any) -> list[int]: ...

    def array(self, tensor: Any) -> np.ndarray | None:
        """Its values on the host, read without anyone's noticing. The axes that vmap hides come first."""

    def tracked(self, tensor: Any) -> Any:
        """The tensor, or under transforms the one inside it, that gets its gradient. None if there is none."""

    def node(self, tensor: Any) -> Any:
        """The autograd node that made it, if any."""

    def number(self, node: Any) -> int:
        """Nodes are numbered as they are made."""

    def next_number(self) -> int: ...

    def sources(self, node: Any) -> Iterable[Any]:
        """The nodes that it sends gradients to."""

    def leaves(self, node: Any) -> Iterable[Any]:
        """The leaf tensors that it sends gradients to."""

    def saved(self, node: Any) -> Iterable[Any]:
        """The tensors that it holds for the backward pass."""

    def is_users(self, node: Any) -> bool:
        """Whether it runs the user's Python."""

    def on_gradient(self, tensor: Any, hook: Callable[[Any], None]) -> Removable: ...

    def after_backward(self, callback: Callable[[], None]) -> bool:
        """Call back when the running pass has filled each `.grad`, or return False if it fills none."""

    def is_grad_enabled(self) -> bool: ...

    def is_transforming(self) -> bool:
        """Whether `vmap`, `grad` or another transform is running."""

    def wait(self) -> None:
        """Wait for the GPU."""


class Training(Protocol):
    def optimizer_begins(self, library: Library, optimizer: Any) -> None: ...

    def optimizer_ends(self, library: Library, optimizer: Any) -> None: ...

    def loss_scaled(self, scale: float) -> None: ...


def training_hooks(library: Library, optimizers: Any, scaler: Any, listener: Training) -> AbstractContextManager[Any]:
    """Tell of optimizers' steps and of scaled losses, given the library's `optim.optimizer` and its `GradScaler`."""

    @contextmanager
    def watching_the_scale() -> Iterator[None]:
        def scale(self: Any, outputs: Any) -> Any:
            scaled = original(self, outputs)
            if self.is_enabled():
                listener.loss_scaled(self.get_scale())
            return scaled

        original, scaler.scale = scaler.scale, scale
        try:
            yield
        finally:
            scaler.scale = original

    stack = ExitStack()
    stack.enter_context(
        optimizers.register_optimizer_step_pre_hook(lambda it, *_: listener.optimizer_begins(library, it))
    )
    stack.enter_context(
        optimizers.register_optimizer_step_post_hook(lambda it, *_: listener.optimizer_ends(library, it))
    )
    stack.enter_context(watching_the_scale())
    return stack


class Named(dict[str, Any]):
    """Tensors that `named_tensors` has found already."""


def named_tensors(value: Any, tensor: type[Any], name: str = "", depth: int = 0) -> dict[str, Any]:
    """The tensors in a layer's arguments or result, by where they lie in it."""
    if isinstance(value, tensor):
        return {name: value}
    if type(value) is Named:
        return value
    items: Iterable[tuple[Any, Any]]
    if isinstance(value, _SEQUENCES):
        items = enumerate(value[:_MOST_TENSORS])
    elif isinstance(value, Mapping):
        items = value.items()
    elif hasattr(type(value), "__dataclass_fields__"):
        items = ((field.name, getattr(value, field.name, None)) for field in dataclasses.fields(value))
    else:
        return {}
    found: dict[str, Any] = {}
    for position, (key, item) in enumerate(items if depth < _DEEPEST else ()):
        if position == _MOST_TENSORS:
            break
        if item is not None:
            # A key that is not a name may be the user's data.
            key = key if isinstance(key, str) and key.isidentifier() else position
            found |= named_tensors(item, tensor, f"{name}.{key}" if name else str(key), depth + 1)
    return found


def operands(values: Any, tensor: type[Any]) -> list[Any]:
    """The tensors among an operator's arguments or results."""
    if isinstance(values, tensor):
        return [values]
    found = []
    for value in values if isinstance(values, _SEQUENCES) else ():
        if isinstance(value, tensor):
            found.append(value)
        elif isinstance(value, _SEQUENCES) and value and isinstance(value[-1], tensor):
            found += [item for item in value if isinstance(item, tensor)]
    return found


def own_tensors(module: Any, kind: str) -> list[tuple[str, Any]]:
    """A module's `_parameters` or `_buffers`, seen through the wrapper that torch.compile may have put around it."""
    attributes = vars(module) if module is not None else {}
    if "_orig_mod" in attributes.get("_modules", ()):
        attributes = vars(attributes["_modules"]["_orig_mod"])
    return [(name, tensor) for name, tensor in attributes.get(kind, {}).items() if tensor is not None]


def dtype_name(tensor: Any) -> str:
    return str(tensor.dtype).rpartition(".")[2]
