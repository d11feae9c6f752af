"""Builders of tensors and the library's other values, by the names that PyTorch's format calls them by."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from .. import _ops as ops
from .. import nn, optim, stored
from .._base import dtypes
from .._core.device import device, layout
from .._core.layout import Size
from .._core.tensor import Tensor
from .._ops.random import Generator
from .._storage import TypedStorage, UntypedStorage
from .._storage.copies import is_own_state
from .._storage.memory import locate, over, span
from .._storage.typed import STORAGE_NAMES
from ._source import require
from ._values import Builder, Pending, from_parts, ints, plain

if TYPE_CHECKING:
    from ._unpickler import Unpickler

_VALUES_AND_INDICES = ("max", "min", "sort", "topk", "median", "nanmedian", "mode", "kthvalue", "cummax", "cummin")
_RESULTS = dict.fromkeys(_VALUES_AND_INDICES, "ValuesIndices") | {
    "aminmax": "MinMax", "svd": "USV", "qr": "QR", "slogdet": "SignLog", "linalg_slogdet": "SignLog", "linalg_qr": "QR",
    "linalg_svd": "SVD", "linalg_eig": "Eigen", "linalg_eigh": "Eigen", "linalg_lstsq": "LeastSquares",
}  # fmt: skip


class Operators:
    """Stands for the class of which PyTorch's built-in operators are attributes."""


def counterpart(module: str, name: str) -> Any:
    """The library's own class or function for one of PyTorch's, or None."""
    homes: dict[str, Any] = {
        "torch": ops, "torch.nn.functional": nn.functional, "torch._C._nn": nn.functional,
        "torch.nn.utils.rnn": nn.utils.rnn, "torch.nn.parameter": nn,
    }  # fmt: skip
    if module.startswith("torch.nn.modules."):
        return vars(nn).get(name.removeprefix("NonDynamicallyQuantizable"))
    if module.startswith("torch.optim.") and module != "torch.optim.lr_scheduler":
        return vars(optim).get(name)
    return vars(homes[module]).get(name, vars(nn.functional).get(name)) if module in homes else None


def _tensor(
    reader: Unpickler, storage: Any, offset: Any, shape: Any, strides: Any, tracked: Any = False, *rest: Any
) -> Tensor:
    """After `tracked` come hooks, which are never saved, perhaps a dtype, and perhaps flags."""
    require(isinstance(storage, UntypedStorage), "a tensor has no storage")
    dtype = rest[1] if rest[1:] and isinstance(rest[1], dtypes.dtype) else storage.dtype
    whole, start = locate(storage._values)
    made = over(whole, dtype, start + ints([offset])[0] * dtype.itemsize, ints(shape), ints(strides))
    flags = rest[-1] if rest[1:] and type(rest[-1]) is dict else {}
    if plain(reader, flags).get("conj") or flags.get("neg"):
        reader.spend(2 * made.nbytes)
        made = made.conj() if flags.get("conj") else made
        made = -made if flags.get("neg") else made
    return made.requires_grad_(tracked is True)


def _meta_tensor(reader: Unpickler, dtype: Any, shape: Any, strides: Any, tracked: Any) -> Tensor:
    require(isinstance(dtype, dtypes.dtype), "a tensor has no dtype")
    whole = ops.empty(span(ints(shape), ints(strides)) * dtype.itemsize, dtype=dtypes.uint8, device="meta")
    return over(whole, dtype, 0, shape, strides).requires_grad_(tracked is True)


def _of_class(reader: Unpickler, cls: Any, data: Any, tracked: bool, state: Any) -> Tensor:
    require(isinstance(cls, type) and issubclass(cls, Tensor) and type(data) is Tensor, "a tensor is something else")
    attributes = reader.attributes(state[0] if type(state) is tuple else state)
    require(not any(map(is_own_state, attributes)), "a tensor's attributes replace the library's own")
    attributes.pop("_is_param", None)
    cls = nn.Buffer if cls is Tensor and attributes.pop("_is_buffer", False) is True else cls
    made = Tensor._make_subclass(cls, data, tracked)
    vars(made).update(attributes)
    return made


def _parameter(reader: Unpickler, data: Any, tracked: Any, hooks: Any, state: Any = None) -> Tensor:
    is_plain = type(data) in (Tensor, nn.Parameter)
    require(isinstance(data, Tensor), "a parameter holds no tensor")
    return _of_class(reader, nn.Parameter, data.detach(), tracked is True, state) if is_plain else data


def _from_type(reader: Unpickler, build: Any, cls: Any, args: Any, state: Any) -> Tensor:
    data = reader.call(build, args)
    return _of_class(reader, cls, data, type(data) is Tensor and data.requires_grad, state)


def _generator(reader: Unpickler, place: Any = "cpu") -> Pending:
    def finish(state: Any) -> Generator:
        made = Generator()  # The draws are the same on every device.
        if type(state) is tuple:  # PyTorch's.
            return made.set_state(state[2])
        counter = state["_counter"]
        require(type(counter) is Tensor and type(state["device"]) is device, "a generator has no state")
        made.manual_seed(plain(reader, state["_seed"]))._counter.fill_(int(counter))
        made.device = state["device"]
        return made

    return Pending(finish)


def _result(name: str) -> Builder:
    def build(reader: Unpickler, values: Any, *named: Any) -> Any:
        require(type(values) is tuple, "the results of an operator are not a tuple")
        return getattr(stored, name)(*values)

    return build


CLASSES: dict[type, Builder | None] = {
    Size: lambda reader, sizes: Size(ints(sizes)),
    device: from_parts(device, str, int),
    Generator: _generator,
    **dict.fromkeys((Tensor, nn.Parameter, UntypedStorage, TypedStorage, Operators)),
}
FUNCTIONS: dict[str, Builder] = {
    **{f"torch._utils._rebuild_tensor{version}": _tensor for version in ("", "_v2", "_v3")},
    **{f"torch.return_types.{theirs}": _result(ours) for theirs, ours in _RESULTS.items()},
    "torch._utils._rebuild_meta_tensor_no_storage": _meta_tensor,
    "torch._utils._rebuild_parameter": _parameter,
    "torch._utils._rebuild_parameter_with_state": _parameter,
    "torch._tensor._rebuild_from_type_v2": _from_type,
    "torch.serialization._get_layout": lambda reader, name: {"torch.strided": layout.strided}[plain(reader, name)],
}
CONSTANTS: dict[str, Any] = {
    **{f"{library}.{dtype._name}": dtype for dtype in dtypes.ALL for library in ("torch", "ml_dtypes")},
    **{f"torch.{device}{name}": dtype for dtype, name in STORAGE_NAMES.items() for device in ("", "cuda.")},
    "torch.storage.UntypedStorage": UntypedStorage,
    "torch.Tensor": Tensor,
    "torch.Size": Size,
    "torch.device": device,
    "torch._C.Generator": Generator,
    "torch._C._VariableFunctionsClass": Operators,
    "torch._VariableFunctionsClass": Operators,
}
