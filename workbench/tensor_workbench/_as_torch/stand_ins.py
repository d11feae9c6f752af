"""Names that programs take from PyTorch and that `wb` itself has no use for, by module.

Most only steer PyTorch's compilers, and so are hints here. Some can only be imported, and raise when they are called.
"""

from __future__ import annotations

import functools
import os
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, Final

import tqdm

from .. import amp, backends
from .._base import events
from .._base.errors import UnsupportedError
from .._core.device import device
from .._core.tensor import Number, Tensor
from .._dispatch import keys, local
from .._ops import from_dlpack
from .._ops.nn.windows import Sizes
from .summary import SummaryWriter


def lacking(name: str) -> str:
    return f"{name} is not part of Tensor Workbench, which as_torch() put in PyTorch's place. See docs/pytorch.md."


def _refuse(name: str, *args: Any, **kwargs: Any) -> None:
    raise UnsupportedError(lacking(name))


def _unchanged(function: Any = None, *args: Any, **kwargs: Any) -> Any:
    """A hint: a decorator, with or without arguments, that returns what it is given."""
    return _unchanged if function is None else function


def _hint(*args: Any, **kwargs: Any) -> None:
    """A hint."""


def _no() -> bool:
    return False


def _is_compiling() -> bool:
    return bool(local.get().included & keys.RECORD)


def _assert(condition: Any, message: str) -> None:
    if not condition:
        raise AssertionError(message)


def _record_function(name: str, args: str | None = None) -> Any:
    """A block that traces show under this name."""
    return events.span("span", name)


def _torch_home() -> str:
    return os.path.expanduser(os.environ.get("TORCH_HOME", "~/.cache/torch"))


def _each(names: str, value: Callable[..., Any]) -> dict[str, Any]:
    return dict.fromkeys(names.split(), value)


_ABSENT_DEVICE = {"is_available": _no, "device_count": int, **_each("manual_seed empty_cache", _hint)}
_COMPILER = {
    "is_compiling": _is_compiling,
    "is_exporting": _no,
    **_each("allow_in_graph assume_constant_result disable", _unchanged),
    **_each("cudagraph_mark_step_begin graph_break mark_dynamic mark_static reset", _hint),
}
_GPU_TYPES = "BoolTensor ByteTensor DoubleTensor FloatTensor HalfTensor IntTensor LongTensor"

STAND_INS: dict[str, dict[str, Any]] = {
    "torch": {"_assert": _assert, **_each("set_flush_denormal set_num_interop_threads", _hint)},
    "torch._C": {"_log_api_usage_once": _hint, "_get_tracing_state": _hint},
    "torch._dynamo": _COMPILER,
    "torch._dynamo.config": {},
    "torch._dynamo.utils": {"is_compile_supported": _hint},
    "torch._inductor": {},
    "torch._inductor.config": {"triton": SimpleNamespace(), "cpp": SimpleNamespace()},
    "torch.autograd.profiler": {"record_function": _record_function},
    "torch.compiler": _COMPILER,
    "torch.cpu": {"is_available": lambda: True, "synchronize": _hint},
    "torch.cpu.amp": {
        "autocast": functools.partial(amp.autocast, "cpu"),
        "GradScaler": functools.partial(amp.GradScaler, "cpu"),
    },
    "torch.cuda": {name: functools.partial(_refuse, f"torch.cuda.{name}") for name in _GPU_TYPES.split()},
    "torch.fx": {"wrap": _unchanged},
    "torch.hub": {"_get_torch_home": _torch_home},
    "torch.jit": {
        **_each("is_scripting is_tracing", _no),
        **_each("script trace export ignore unused _overload_method _script_if_tracing script_if_tracing", _unchanged),
        "Final": Final,
        "annotate": lambda kind, value: value,
    },
    "torch.jit.annotations": {"BroadcastingList2": list},
    "torch.mps": _ABSENT_DEVICE,
    "torch.multiprocessing": _each("set_sharing_strategy set_start_method", _hint),
    "torch.nn.attention": {"SDPBackend": backends._SDPBackend, "sdpa_kernel": backends._within},
    "torch.nn.common_types": dict.fromkeys(("_size_1_t", "_size_2_t", "_size_3_t", "_size_any_t"), Sizes),
    "torch.nn.functional": {"Tensor": Tensor},
    "torch.optim.optimizer": {"required": object()},
    "torch.profiler": {"record_function": _record_function},
    "torch.types": {"Device": device | str | None, "Number": Number},
    "torch.utils.dlpack": {"from_dlpack": from_dlpack},
    "torch.utils.model_zoo": {"tqdm": tqdm.tqdm},
    "torch.utils.tensorboard": {"SummaryWriter": SummaryWriter},
    "torch.version": {"cuda": None, "hip": None},
    "torch.xpu": _ABSENT_DEVICE,
    # The parts of torchvision that load its C++ operators, or register them. The rest of it is ordinary Python.
    "torchvision._autograd_registrations": {},
    "torchvision._meta_registrations": {},
    "torchvision.extension": {"_has_ops": _no, "_load_library": _hint},
    "torchvision.models.quantization": {},
    "torchvision.ops._register_onnx_ops": {"_register_custom_op": _hint},
}

_ONLY_IMPORTABLE = {
    "torch.hub": "load load_state_dict_from_url",
    "torch.multiprocessing": "Process spawn",
    "torch.onnx": "export",
    "torch.profiler": "profile schedule",
    "torch.utils.model_zoo": "load_url",
    "torchvision.extension": "_assert_has_ops",
}
for _module, _names in _ONLY_IMPORTABLE.items():
    _refusals = {name: functools.partial(_refuse, f"{_module}.{name}") for name in _names.split()}
    STAND_INS[_module] = STAND_INS.get(_module, {}) | _refusals
