"""Names that libraries import for features that the workbench does not have.

Such a name imports, is false, has no instances, and raises an error that names it when it is called. If its name asks
a question, such as `is_available`, the answer is False.
"""

from __future__ import annotations

import re
from typing import Any, NoReturn

from .._base.errors import UnsupportedError


def _qualified(prefix: str, names: str) -> set[str]:
    return {f"{prefix}.{name}" for name in names.split()}


# Every name in these packages, at any depth, only imports. `stand_ins.py` has the exceptions.
PACKAGES = {
    *_qualified("torch", "_custom_ops _dynamo _export _functorch _higher_order_ops _inductor _prims_common"),
    *_qualified("torch", "_subclasses ao export fx jit mps mtia numa onnx package quantization sparse xpu"),
    *_qualified("torch.distributed", "_composable _functional_collectives _shard _tensor algorithms checkpoint"),
    *_qualified("torch.distributed", "device_mesh elastic fsdp launch launcher nn optim pipelining rpc run tensor"),
    *_qualified("torch.nn", "attention.flex_attention intrinsic qat quantizable quantized"),
    *_qualified("torch.utils", "_sympy benchmark cpp_extension flop_counter mobile_optimizer"),
    *_qualified("torch.utils.data", "datapipes graph_settings"),
}
# Single names, by module.
NAMES = {
    module: frozenset(names.split())
    for module, names in {
        "torch": "ScriptFunction ScriptModule ScriptObject SymBool SymFloat SymInt qint8 qint32 quint8 quint4x2",
        "torch._C": "DispatchKey DispatchKeySet Graph ScriptFunction ScriptModule ScriptObject Value",
        "torch.cuda": """BoolTensor ByteTensor DoubleTensor FloatTensor HalfTensor IntTensor LongTensor
            CUDAGraph MemPool StreamContext graph graph_pool_handle is_current_stream_capturing""",
        "torch.distributed": "DeviceMesh FileStore Store TCPStore init_device_mesh",
        "torch.hub": "help list load",
        "torch.library": "get_ctx triton_op wrap_triton",
        "torch.overrides": "TorchFunctionMode",
        "torch.utils.data": "DataPipe",
    }.items()
}
# Libraries fill tables with these as they are imported. A call gives another such name.
_DESCRIPTIONS = ("Partial", "Replicate", "Shard")
_QUESTION = re.compile(r"_?(is|has|can|supports)_.*|.*_(available|enabled|supported)")


def lacking(name: str) -> str:
    return f"{name} is not part of Tensor Workbench, which as_torch() put in PyTorch's place. See docs/pytorch.md."


def refuse(name: str, *args: Any, **kwargs: Any) -> NoReturn:
    raise UnsupportedError(lacking(name))


def is_whole(module: str) -> bool:
    """Whether this module is one of `PACKAGES`, or inside one."""
    return module in PACKAGES or ("." in module and is_whole(module.rpartition(".")[0]))


class OnlyImported(type):
    """Each name is a class, so that it can stand in annotations, in `isinstance` and among a class's bases."""

    _path: str

    def __call__(cls, *args: Any, **kwargs: Any) -> Any:
        if _QUESTION.fullmatch(cls._path.rpartition(".")[2]):
            return False
        if cls.__name__ in _DESCRIPTIONS:
            return only_imported(f"{cls._path}()")
        refuse(cls._path)

    def __getattr__(cls, name: str) -> OnlyImported:
        if name.startswith("__") or "_path" not in vars(cls):  # A library's subclass has only what it defines.
            raise AttributeError(lacking(f"{cls._path}.{name}"))
        setattr(cls, name, found := only_imported(f"{cls._path}.{name}"))
        return found

    def __getitem__(cls, parameters: Any) -> OnlyImported:
        return cls

    def __iter__(cls) -> Any:
        refuse(cls._path)

    def __bool__(cls) -> bool:
        return False


def only_imported(path: str) -> OnlyImported:
    module, _, name = path.rpartition(".")
    return OnlyImported(name, (), {"_path": path, "__module__": module, "__doc__": lacking(path)})
