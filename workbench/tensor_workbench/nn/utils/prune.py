"""Pruning: a tensor becomes `name_orig` times a mask, `name_mask`, and a hook computes it before each call."""

from __future__ import annotations

import abc
import numbers
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from ... import _ops as ops
from ..._base.errors import ArgumentError, ArgumentTypeError, ShapeError
from ..._core.tensor import Tensor
from .._module import Module

__all__ = [
    "BasePruningMethod", "CustomFromMask", "Identity", "L1Unstructured", "LnStructured", "PruningContainer",
    "RandomStructured", "RandomUnstructured", "custom_from_mask", "global_unstructured", "identity", "is_pruned",
    "l1_unstructured", "ln_structured", "random_structured", "random_unstructured", "remove",
]  # fmt: skip
__dir__ = __all__.copy


def _hook_of(module: Module, name: str) -> tuple[Any, Any]:
    pairs = module._forward_pre_hooks.items()
    return next(((k, h) for k, h in pairs if isinstance(h, BasePruningMethod) and h._tensor_name == name), (None, None))


class BasePruningMethod(abc.ABC):
    """A subclass defines `compute_mask`, and says in `PRUNING_TYPE` how it combines with earlier pruning."""

    PRUNING_TYPE: str
    _tensor_name: str

    @abc.abstractmethod
    def compute_mask(self, t: Tensor, default_mask: Tensor) -> Tensor:
        """The mask for a tensor of these importances. What `default_mask` has pruned stays pruned."""

    def apply_mask(self, module: Module) -> Tensor:
        original = getattr(module, f"{self._tensor_name}_orig")
        return getattr(module, f"{self._tensor_name}_mask").to(original.dtype) * original

    def __call__(self, module: Module, inputs: Any) -> None:
        setattr(module, self._tensor_name, self.apply_mask(module))

    @classmethod
    def apply(cls, module: Module, name: str, *args: Any, importance_scores: Any = None, **kwargs: Any) -> Any:
        """Prune `module.<name>`, by its own values unless other scores are given. Returns the hook."""
        method: BasePruningMethod = cls(*args, **kwargs)
        method._tensor_name, (key, earlier), tensor = name, _hook_of(module, name), getattr(module, name)
        if earlier is not None:
            tensor = earlier.apply_mask(module)
            method = PruningContainer(*(earlier if isinstance(earlier, PruningContainer) else [earlier]), method)
        scores = tensor if importance_scores is None else importance_scores
        if scores.shape != tensor.shape:
            raise ShapeError(f"the scores have shape {list(scores.shape)}, but {name} has {list(tensor.shape)}")
        before = ops.ones_like(tensor) if earlier is None else getattr(module, f"{name}_mask").clone()
        mask = method.compute_mask(scores.detach(), before)  # Nothing has changed yet, in case this fails.
        if earlier is None:
            module.register_parameter(f"{name}_orig", tensor)
            delattr(module, name)
        module._forward_pre_hooks.pop(key, None)
        module.register_buffer(f"{name}_mask", mask)
        module.register_forward_pre_hook(method)
        method(module, ())
        return method

    def prune(self, t: Tensor, default_mask: Tensor | None = None, importance_scores: Tensor | None = None) -> Tensor:
        """A pruned copy of a tensor."""
        scores = t if importance_scores is None else importance_scores
        return t * self.compute_mask(scores, ops.ones_like(t) if default_mask is None else default_mask)

    def remove(self, module: Module) -> None:
        """Make the pruned tensor an ordinary parameter."""
        name, pruned = self._tensor_name, self.apply_mask(module)
        original = getattr(module, f"{name}_orig")
        original.data = pruned
        for suffix in ("", "_orig", "_mask"):
            delattr(module, name + suffix)
        setattr(module, name, original)


class PruningContainer(BasePruningMethod):
    """The methods that have pruned one tensor, in order. The last acts on what the others left."""

    def __init__(self, *args: BasePruningMethod) -> None:
        self._pruning_methods: tuple[BasePruningMethod, ...] = ()
        for method in args:
            self.add_pruning_method(method)

    def add_pruning_method(self, method: BasePruningMethod) -> None:
        if not isinstance(method, BasePruningMethod):
            raise ArgumentTypeError(f"expected a pruning method, got {type(method).__name__}")
        if vars(self).setdefault("_tensor_name", method._tensor_name) != method._tensor_name:
            raise ArgumentError(f"these methods prune {self._tensor_name!r}, not {method._tensor_name!r}")
        self._pruning_methods += (method,)

    def __len__(self) -> int:
        return len(self._pruning_methods)

    def __iter__(self) -> Iterator[BasePruningMethod]:
        return iter(self._pruning_methods)

    def __getitem__(self, index: int) -> BasePruningMethod:
        return self._pruning_methods[index]

    def compute_mask(self, t: Tensor, default_mask: Tensor) -> Tensor:
        method: Any = self[-1]
        mask = default_mask.to(t.dtype).clone()
        left: Any = ...
        if method.PRUNING_TYPE == "unstructured":
            left = mask == 1
        elif method.PRUNING_TYPE == "structured":
            left = (slice(None),) * (method.dim % t.ndim) + (_channels(mask, method.dim).any(1),)
        elif method.PRUNING_TYPE != "global":
            raise ArgumentError(f"PRUNING_TYPE is unstructured, structured or global, not {method.PRUNING_TYPE!r}")
        mask[left] = method.compute_mask(t[left], mask[left]).to(mask.dtype)
        return mask


class Identity(BasePruningMethod):
    """Prunes nothing, but gives the tensor its mask."""

    PRUNING_TYPE = "unstructured"

    def compute_mask(self, t: Tensor, default_mask: Tensor) -> Tensor:
        return default_mask


def _channels(t: Tensor, dim: int) -> Tensor:
    if t.ndim < 2:
        raise ArgumentError(f"structured pruning needs at least 2 dimensions, but the shape is {list(t.shape)}")
    return t.movedim(dim, 0).flatten(1)


class _Least(BasePruningMethod):
    """Prunes the entries with the lowest scores: an int counts them, and a float is their share."""

    PRUNING_TYPE = "unstructured"
    amount: float
    dim: int

    def __init__(self, amount: float) -> None:
        if not isinstance(amount, numbers.Real):
            raise ArgumentTypeError(f"amount must be an int or a float, not {type(amount).__name__}")
        if amount < 0 or (amount > 1 and not isinstance(amount, numbers.Integral)):
            raise ArgumentError(f"amount must be a count, or a share from 0 to 1, got {amount}")
        self.amount = amount

    def _scores(self, entries: Tensor) -> Tensor:
        return ops.rand(len(entries), device=entries.device)

    def compute_mask(self, t: Tensor, default_mask: Tensor) -> Tensor:
        is_structured = self.PRUNING_TYPE == "structured"
        scores = self._scores(_channels(t, self.dim) if is_structured else t.reshape(-1))
        count = int(self.amount) if isinstance(self.amount, numbers.Integral) else round(self.amount * len(scores))
        if count > len(scores):
            raise ArgumentError(f"cannot prune {count} of {len(scores)}")
        kept = ops.ones_like(scores, dtype=default_mask.dtype).index_fill(0, scores.argsort(stable=True)[:count], 0)
        return default_mask * (
            kept.view(-1, *[1] * (t.ndim - 1)).movedim(0, self.dim) if is_structured else kept.view(t.shape)
        )


class RandomUnstructured(_Least):
    """Prunes elements at random."""


class L1Unstructured(_Least):
    """Prunes the elements of least magnitude."""

    def _scores(self, entries: Tensor) -> Tensor:
        return entries.abs()


class RandomStructured(_Least):
    """Prunes whole slices along `dim` at random."""

    PRUNING_TYPE = "structured"

    def __init__(self, amount: float, dim: int = -1) -> None:
        super().__init__(amount)
        self.dim = dim


class LnStructured(RandomStructured):
    """Prunes the slices along `dim` whose `n`-norm is least."""

    def __init__(self, amount: float, n: Any, dim: int = -1) -> None:
        super().__init__(amount, dim)
        self.n = n

    def _scores(self, entries: Tensor) -> Tensor:
        return entries.norm(self.n, 1)


class CustomFromMask(BasePruningMethod):
    """Prunes where the given mask is zero."""

    PRUNING_TYPE = "global"

    def __init__(self, mask: Tensor) -> None:
        self.mask = mask

    def compute_mask(self, t: Tensor, default_mask: Tensor) -> Tensor:
        if self.mask.shape != default_mask.shape:
            raise ShapeError(f"the mask has shape {list(self.mask.shape)}, but the tensor has {list(t.shape)}")
        return default_mask * self.mask.to(default_mask.dtype)


def identity(module: Module, name: str) -> Any:
    """Give a tensor a mask of ones."""
    Identity.apply(module, name)
    return module


def random_unstructured(module: Module, name: str, amount: float) -> Any:
    """Prune some of the remaining elements at random."""
    RandomUnstructured.apply(module, name, amount)
    return module


def l1_unstructured(module: Module, name: str, amount: float, importance_scores: Tensor | None = None) -> Any:
    """Prune the remaining elements of least magnitude."""
    L1Unstructured.apply(module, name, amount, importance_scores=importance_scores)
    return module


def random_structured(module: Module, name: str, amount: float, dim: int) -> Any:
    """Prune some of the remaining slices along `dim` at random."""
    RandomStructured.apply(module, name, amount, dim)
    return module


def ln_structured(
    module: Module, name: str, amount: float, n: Any, dim: int, importance_scores: Tensor | None = None
) -> Any:
    """Prune the remaining slices along `dim` whose `n`-norm is least."""
    LnStructured.apply(module, name, amount, n, dim, importance_scores=importance_scores)
    return module


def custom_from_mask(module: Module, name: str, mask: Tensor) -> Any:
    """Prune where the mask is zero."""
    CustomFromMask.apply(module, name, mask)
    return module


def global_unstructured(
    parameters: Iterable[tuple[Module, str]], pruning_method: Any,
    importance_scores: Mapping[Any, Tensor] | None = None, **kwargs: Any,
) -> None:  # fmt: skip
    """Prune several tensors, each given as `(module, name)`, as if they were one."""
    places, method = list(parameters), pruning_method(**kwargs)
    if method.PRUNING_TYPE != "unstructured":
        raise ArgumentTypeError(f"only an unstructured method can prune several tensors as one, not {pruning_method}")
    method._tensor_name, tensors = "", [getattr(*place) for place in places]
    scores = [(importance_scores or {}).get(tuple(place), x) for place, x in zip(places, tensors, strict=True)]
    masks = [getattr(m, f"{name}_mask", ops.ones_like(x)) for (m, name), x in zip(places, tensors, strict=True)]
    whole = PruningContainer(method).compute_mask(
        *(ops.cat([x.detach().reshape(-1) for x in xs]) for xs in (scores, masks))
    )
    for (module, name), x, mask in zip(places, tensors, whole.split([x.numel() for x in tensors]), strict=True):
        custom_from_mask(module, name, mask.view(x.shape))


def remove(module: Module, name: str) -> Any:
    """Make the pruning of a tensor permanent: it is an ordinary parameter again, with its zeros."""
    key, hook = _hook_of(module, name)
    if hook is None:
        raise ArgumentError(f"{name!r} of this {type(module).__name__} is not pruned")
    hook.remove(module)
    del module._forward_pre_hooks[key]
    return module


def is_pruned(module: Module) -> bool:
    """Whether any tensor in the module, or below it, is pruned."""
    return any(isinstance(hook, BasePruningMethod) for m in module.modules() for hook in m._forward_pre_hooks.values())
