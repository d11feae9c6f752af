"""The Tensor class: its state and the attributes that read it. Operators reach it through `Methods`."""

from __future__ import annotations

import weakref
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, ClassVar, TypeAlias

from .._base import dtypes
from .._base.errors import AutogradError, DTypeError, ShapeError, UnsupportedError, type_name
from .._base.foreign import is_pytorch_function
from .._dispatch import local
from .._dispatch.keys import (
    AUTOGRAD,
    BACKENDS,
    CUDA,
    FOLLOW,
    FUNCTION,
    META,
    PYTHON,
    RECORD,
    STALE_VIEW,
    SUBCLASSES,
    WRAPPERS,
)
from . import device as devices
from .layout import Size, axis_of, is_contiguous
from .methods import Methods

if TYPE_CHECKING:
    from .node import Edge


class Storage:
    """What the aliases of one buffer share: a count of writes, and the views to replay when history changes."""

    # Defaults rather than an __init__, which would add a tenth to the time of a small operator with a gradient.
    version = 0
    views: Any = ()  # Weak references.
    prune_at = 32
    extent: Any = None  # The array that is the whole storage, where that is only a part of its allocation.
    readers: Any = None  # Delayed results that must be computed before the next write.
    copies = False  # Whether some views hold a copy, as conjugates do, and must be taken again after a write.
    lends_data = False  # Whether `.data` was taken.
    data_writes: Any = None  # Which elements the latest writes through `.data` touched.
    outsiders: Any = None  # For each NumPy array that shares the memory, a function that gives it while it lives.

    def is_exposed(self) -> bool:
        """Whether code that we cannot see may read or write the memory at any moment."""
        self.outsiders = [reference for reference in self.outsiders if reference() is not None]
        return bool(self.outsiders)


class Tensor(Methods):
    """A strided array that can record gradients. Make one with `wb.tensor`, `wb.zeros` or the like."""

    __slots__ = (
        "__dict__",
        "__weakref__",
        "_data",
        "_edge",
        "_grad",
        "_storage",
        "_view",
        "_wrapped",
        "dtype",
    )
    _data: Any  # An array, or only its layout where there is no data.
    _edge: Edge | None  # The node that made this tensor, and which of its outputs it is.
    _grad: Tensor | None
    _storage: Storage | None  # Made when first needed.
    _view: tuple[Tensor, Any, tuple[Any, ...]] | None  # The parent, the view primitive and its parameters.
    _wrapped: Any  # Under a transform: (level, inner tensor, tangent). With dims: (None, positional tensor, dims).
    dtype: dtypes.dtype

    _hooks: Any = None
    _accumulate_hooks: Any = None
    _delayed: Any = None  # Computes a result that has been put off.
    _retainer: Any = None  # The hook through which `retain_grad` fills `.grad`.
    _cut_from_graph = False  # A view that was taken, under no_grad, of a tensor with a history.
    _is_data = False  # What `.data` gave.
    _is_part = False  # What `.data` gave for a view.
    _class_keys = 0
    _displays: ClassVar[dict[str, Any]] = {}  # By MIME type. The notebook layer fills it.
    __array_priority__ = 1000
    __hash__ = object.__hash__

    def __new__(cls, *args: Any, device: Any = None) -> Any:
        return cls._make_subclass(cls, cls._construct(dtypes.default, args, device))

    def __init_subclass__(cls) -> None:
        if isinstance(own := vars(cls).get("dtype"), property):  # It must not keep the engine from filling the slot.
            cls.dtype = own.setter(vars(Tensor)["dtype"].__set__)  # type: ignore[assignment]
        dispatches = hasattr(cls, "__torch_dispatch__")
        handler = getattr(cls.__torch_function__, "__func__", None)
        inherited = handler is vars(Tensor)["__torch_function__"].__func__
        cls._class_keys = (PYTHON if dispatches else 0) | (
            FUNCTION if handler and not (dispatches and inherited) else 0
        )

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        """Called for each public operator on a subclass. This default gives the results the subclass's type."""

        def converted(value: Any) -> Any:
            if isinstance(value, tuple):
                return getattr(value, "_make", tuple)(map(converted, value))
            return value.as_subclass(cls) if type(value) is Tensor and not value._wrapped else value

        if is_pytorch_function(func):  # PyTorch offers its calls to any argument that has this method.
            raise DTypeError(
                f"PyTorch's {func.__name__} was given a tensor of Tensor Workbench; "
                "convert it with torch.from_dlpack(x.detach()), or PyTorch's with wb.tensor()"
            )
        state = local.get()
        return local.run(
            state.but(excluded=state.excluded | FUNCTION), lambda: converted(func(*args, **(kwargs or {})))
        )

    @staticmethod
    def _make_subclass(cls: type[Tensor], data: Tensor, requires_grad: bool = False) -> Any:
        """An instance of `cls` that shares the memory of `data` but not its history."""
        made = object.__new__(cls)
        become(made, data.detach())
        made._keys = made._keys & ~SUBCLASSES | cls._class_keys
        return made.requires_grad_() if requires_grad else made

    def as_subclass(self, cls: type[Tensor]) -> Any:
        """This tensor, with its history, as an instance of `cls`."""
        made = object.__new__(cls)
        become(made, self.view_as(self))
        made._keys = made._keys & ~SUBCLASSES | cls._class_keys
        return made

    @property
    def shape(self) -> Size:
        return Size(self._data.shape)

    @property
    def ndim(self) -> int:
        return self._data.ndim

    @property
    def device(self) -> devices.device:
        return devices.BY_KEY[self._keys & BACKENDS]

    @property
    def layout(self) -> devices.layout:
        return devices.layout.strided

    @property
    def is_cpu(self) -> bool:
        return not self._keys & (CUDA | META)

    @property
    def is_cuda(self) -> bool:
        return bool(self._keys & CUDA)

    @property
    def is_meta(self) -> bool:
        return bool(self._keys & META)

    @property
    def is_sparse(self) -> bool:
        return False

    is_ipu = is_maia = is_mkldnn = is_mps = is_mtia = is_vulkan = is_xla = is_xpu = is_sparse
    is_nested = is_quantized = is_sparse_csr = is_sparse

    @property
    def itemsize(self) -> int:
        return self.dtype.itemsize

    @property
    def nbytes(self) -> int:
        return self._data.size * self.dtype.itemsize

    def size(self, dim: int | None = None) -> Any:
        """The shape, or the size of one axis."""
        return Size(self._data.shape) if dim is None else self._data.shape[axis_of(dim, self._data.ndim)]

    def stride(self, dim: int | None = None) -> Any:
        """The step in elements along each axis, or along one."""
        strides = tuple(stride // self.dtype.itemsize for stride in self._data.strides)
        return strides if dim is None else strides[axis_of(dim, len(strides))]

    def dim(self) -> int:
        """The number of axes."""
        return self._data.ndim

    def numel(self) -> int:
        """The number of elements."""
        return self._data.size

    ndimension, nelement = dim, numel

    def element_size(self) -> int:
        """The bytes in one element."""
        return self.dtype.itemsize

    def is_floating_point(self) -> bool:
        """Whether the dtype is a real floating-point type."""
        return self.dtype.is_floating_point

    def is_complex(self) -> bool:
        """Whether the dtype is a complex type."""
        return self.dtype.is_complex

    def is_contiguous(self, memory_format: devices.memory_format = devices.memory_format.contiguous_format) -> bool:
        """Whether the elements lie in order with no gaps."""
        if memory_format is not devices.memory_format.contiguous_format and memory_format in devices.CHANNELS_LAST:
            return self.ndim == devices.CHANNELS_LAST[memory_format] and self.movedim(1, -1).is_contiguous()
        return is_contiguous(self._data)

    def __len__(self) -> int:
        if not self._data.ndim:
            raise TypeError("a 0-d tensor has no len(); use .item() for its value")
        return self._data.shape[0]

    @property
    def requires_grad(self) -> bool:
        """Whether operators on this tensor are recorded for a backward pass."""
        if not self._keys & FOLLOW and fresh(self)._keys & WRAPPERS:
            return self._edge is not None or self._wrapped[1].requires_grad
        return bool(self._keys & AUTOGRAD)

    @requires_grad.setter
    def requires_grad(self, wanted: bool) -> None:
        if bool(wanted) == self.requires_grad:
            return
        local.settle(self)
        if self._keys & WRAPPERS:
            raise UnsupportedError("requires_grad cannot change under a transform or on dims; use wb.func.grad")
        if self._edge is not None:
            raise AutogradError("requires_grad can change only on a leaf tensor; use .detach() to drop the history")
        if self.dtype._category < dtypes.FLOATING:
            raise DTypeError(f"only floating-point tensors can require gradients, not {self.dtype}; call .float()")
        self._keys ^= AUTOGRAD
        self._view = None  # A leaf has no history to replay.

    def requires_grad_(self, requires_grad: bool = True) -> Tensor:
        """Set `requires_grad` and return this tensor."""
        self.requires_grad = requires_grad
        return self

    @property
    def grad(self) -> Any:
        """The gradient that `backward` accumulated, or None."""
        return self._grad

    @grad.setter
    def grad(self, value: Tensor | None) -> None:
        if value is not None:
            if not isinstance(value, Tensor) or value.dtype is not self.dtype:
                raise DTypeError(f"grad must be None or a tensor of {self.dtype}, not {getattr(value, 'dtype', value)}")
            if value is self or (value._keys ^ self._keys) & BACKENDS:
                raise AutogradError("grad must be another tensor on the same device; use .to() or .clone()")
            if value._data.shape != self._data.shape:
                raise ShapeError(f"a grad of shape {list(value.shape)} does not fit a tensor of {list(self.shape)}")
        self._grad = value

    @grad.deleter
    def grad(self) -> None:
        self._grad = None

    @property
    def grad_fn(self) -> Any:
        """The autograd node that made this tensor, or None for a leaf."""
        edge = fresh(self)._edge
        return edge and edge[0].shown(edge[1])[0]

    @property
    def is_leaf(self) -> bool:
        return fresh(self)._edge is None

    @property
    def data(self) -> Tensor:
        """An alias with no history. A write through it spoils a gradient only if it touches what was saved."""
        made = local.at_once(self.detach)
        made._is_data = storage_of(made).lends_data = True
        made._is_part = self._view is not None
        return made

    @data.setter
    def data(self, value: Tensor) -> None:
        if not isinstance(value, Tensor):
            raise DTypeError(f"data must be a Tensor, not {type_name(value)}")
        if (self._keys | fresh(value)._keys) & WRAPPERS:
            raise UnsupportedError(".data cannot be assigned under a transform or on dims; use .copy_()")
        if self._keys & AUTOGRAD and value.dtype._category < dtypes.FLOATING:
            raise DTypeError(f"a tensor that requires gradients cannot take data of {value.dtype}")
        local.settle(self)
        source, kept = fresh(value.detach()), self._keys & (AUTOGRAD | SUBCLASSES)
        self._data, self.dtype, self._storage, self._view = source._data, source.dtype, source._storage, None
        self._keys = source._keys & ~SUBCLASSES | kept
        if self._keys & RECORD:
            self._data.held_by(self)

    def _repr_html_(self) -> str | None:
        return self._displays["text/html"](self) if self._displays else None

    @property
    def _version(self) -> int:
        local.settle(self)
        return version_of(self)

    @property
    def _base(self) -> Tensor | None:
        return base_of(self) if fresh(self)._view else None


Number: TypeAlias = bool | int | float | complex
Operand: TypeAlias = Tensor | Number
# These name roles for the dispatcher. An axis may be a first-class dim, and a shape may hold them.
Axis: TypeAlias = Any
Axes: TypeAlias = Any
Index: TypeAlias = Any
Shape: TypeAlias = Any
Tensors: TypeAlias = Sequence[Tensor]
Device: TypeAlias = devices.device
DType: TypeAlias = dtypes.dtype

_new = object.__new__
_NOT_READY = STALE_VIEW | FOLLOW


def make(data: Any, dtype: dtypes.dtype, keys: int) -> Tensor:
    tensor = _new(Tensor)
    tensor._data = data
    tensor.dtype = dtype
    tensor._keys = keys
    tensor._edge = tensor._grad = tensor._storage = tensor._view = tensor._wrapped = None
    return tensor


def become(tensor: Tensor, other: Tensor) -> Tensor:
    """Give `tensor` the whole state of `other`."""
    if other._keys & FOLLOW or local.get().included & FOLLOW:
        local.settle(other)
    tensor._data, tensor.dtype, tensor._keys, tensor._edge = other._data, other.dtype, other._keys, other._edge
    tensor._grad, tensor._storage, tensor._view = other._grad, other._storage, other._view
    tensor._wrapped = other._wrapped
    if tensor._keys & RECORD:  # The compiler gives each holder its array once it is computed.
        tensor._data.held_by(tensor)
    return tensor


def storage_of(tensor: Tensor) -> Storage:
    storage = tensor._storage
    if storage is None and (not tensor._keys & FOLLOW or (storage := fresh(tensor)._storage) is None):
        storage = tensor._storage = Storage()
    return storage


def alias(tensor: Tensor) -> Tensor:
    """The same values and the same count of writes, with no history at the tensor's own level."""
    if tensor._keys & FOLLOW:
        local.settle(tensor)
    made = _new(Tensor)
    made._data, made.dtype, made._keys = tensor._data, tensor.dtype, tensor._keys & ~AUTOGRAD
    made._edge = made._grad = made._view = None
    made._storage = tensor._storage = tensor._storage or Storage()
    made._wrapped = tensor._wrapped
    if made._keys & RECORD:
        made._data.held_by(made)
    if tensor._class_keys:
        made.__class__, made.__dict__ = type(tensor), tensor.__dict__.copy()
    return made


def version_of(tensor: Tensor) -> int:
    version = tensor._storage.version if tensor._storage else 0
    return version + version_of(tensor._wrapped[1]) if tensor._wrapped else version


def count_write(tensor: Tensor) -> None:
    """Call this before the tensor's memory or value changes."""
    storage = tensor._storage or storage_of(tensor)
    if storage.readers:
        for reader in list(storage.readers.values()):
            fresh(reader)
    if storage.copies:
        storage.copies = False
        for view in (ref() for ref in storage.views):
            if view is not None and copied_from(view) is not None:
                view._keys, storage.copies = view._keys | STALE_VIEW, True
    storage.version += 1


def base_of(tensor: Tensor) -> Tensor:
    while tensor._view is not None:
        tensor = tensor._view[0]
    return tensor


def copied_from(tensor: Tensor) -> Tensor | None:
    """For a view that holds a copy, or is a view of one, the last tensor before it that is in the real memory."""
    source = None
    while tensor._view is not None:
        tensor, primitive, _ = tensor._view
        source = tensor if getattr(primitive, "copies", False) else source
    return source


def link_view(view: Tensor, parent: Tensor, primitive: Any, parameters: tuple[Any, ...]) -> None:
    view._view = (parent, primitive, parameters)
    storage = view._storage = parent._storage or storage_of(parent)
    views = storage.views = storage.views or []
    views.append(weakref.ref(view))
    if len(views) > storage.prune_at:
        views[:] = [ref for ref in views if ref() is not None]
        storage.prune_at = 2 * len(views) + 32


def outdate_views(base: Tensor) -> None:
    """The base has a new history or a new value, so each of its views must be taken again before its next use."""
    storage = storage_of(base)
    views, storage.views = storage.views, []
    for ref in views:
        view = ref()
        if view is not None and view._view is not None:
            if base_of(view) is base:
                view._keys |= STALE_VIEW
            else:
                storage.views.append(ref)


def fresh(tensor: Tensor) -> Tensor:
    """The tensor itself, brought up to date if it is a stale view or a delayed result."""
    if tensor._keys & _NOT_READY:
        if tensor._keys & FOLLOW:
            local.settle(tensor)
        if tensor._keys & STALE_VIEW:
            local.at_once(tensor._delayed or Tensor._replay, tensor)
    return tensor
