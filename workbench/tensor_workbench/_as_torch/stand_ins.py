"""Names that programs take from PyTorch and that `wb` itself has no use for, by module."""

from __future__ import annotations

import contextlib
import functools
import os
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Final
from urllib.parse import urlparse

import tqdm

from .. import amp, compiler
from .._base import dtypes
from .._core.device import device
from .._core.layout import Size
from .._core.tensor import Number, Tensor
from .._observers.profiler import as_pytorch as profiler
from ..library import exclude_keys
from . import hub, jit
from .scan import associative_scan
from .summary import SummaryWriter
from .version import VERSION


def _hint(*args: Any, **kwargs: Any) -> None:
    """It would steer a compiler or a device that is not here."""


def _unchanged(fn: Any = None, **named: Any) -> Any:
    """A decorator that would steer a compiler."""
    return named.popitem()[1] if fn is None else fn


def _decorator(*args: Any, **kwargs: Any) -> Any:
    return _unchanged


@contextlib.contextmanager
def _within(*args: Any, **settings: Any) -> Iterator[None]:
    """A block with other settings for a compiler that is not here."""
    yield


def _no(*args: Any, **kwargs: Any) -> bool:
    return False


def _parse_to(*args: Any, **kwargs: Any) -> tuple[Any, ...]:
    """What the arguments of `Tensor.to` ask for: device, dtype, non_blocking and memory format."""
    given = [*args, *kwargs.values()]
    if tensor := next(([x] for x in given if isinstance(x, Tensor)), None):
        given += [tensor[0].device, tensor[0].dtype]
    place = next((device(x) for x in given if type(x) in (device, str, int)), None)
    kind = next((x for x in given if isinstance(x, dtypes.dtype)), None)
    return place, kind, kwargs.get("non_blocking", any(x is True for x in args[:3])), kwargs.get("memory_format")


def _each(names: str, value: Any) -> dict[str, Any]:
    return dict.fromkeys(names.split(), value)


def _of(module: Any, names: str) -> dict[str, Any]:
    return {name: getattr(module, name) for name in names.split()}


_ABSENT_DEVICE = {"device_count": int, **_each("empty_cache manual_seed manual_seed_all", _hint)}
_SIZES = [f"_{kind}_{rank}_t" for kind in ("size", "ratio") for rank in (*"123456", "any", "2_opt", "3_opt", "any_opt")]

STAND_INS: dict[str, dict[str, Any]] = {
    "torch.__config__": _each("parallel_info show", lambda: f"Tensor Workbench in place of PyTorch {VERSION}"),
    "torch._C": {
        **_each("_get_tracing_state _log_api_usage_once", _hint),
        **_each("DisableTorchFunction DisableTorchFunctionSubclass", lambda: exclude_keys("PythonFunction")),
        **_each("TensorBase _TensorBase", Tensor),
        "_disabled_torch_function_impl": None,
        "Size": Size,
    },
    "torch._C._nn": {"_parse_to": _parse_to},
    "torch._dynamo": {
        **_of(compiler, "allow_in_graph assume_constant_result disable is_compiling reset set_stance"),
        **_each("graph_break mark_dynamic mark_static mark_static_address maybe_mark_dynamic", _hint),
    },
    "torch._dynamo._trace_wrapped_higher_order_op": {"TransformGetItemToIndex": _within},  # Indexing batches as it is.
    "torch._dynamo.config": {**_each("cache_size_limit recompile_limit", 8), "patch": _within},
    "torch._dynamo.eval_frame": {"is_dynamo_supported": lambda: True},
    "torch._higher_order_ops.associative_scan": {"associative_scan": associative_scan},
    "torch._inductor.config": {"patch": _within},
    "torch._prims_common": {"alert_not_deterministic": _hint},
    "torch._utils": {"is_compiling": compiler.is_compiling},
    "torch.autograd.profiler": {name: getattr(profiler, name) for name in ("profile", "record_function")},
    "torch.cpu.amp": {
        "autocast": functools.partial(amp.autocast, "cpu"),
        "GradScaler": functools.partial(amp.GradScaler, "cpu"),
    },
    "torch.cuda.nvtx": {**_each("mark range_pop range_push", _hint), "range": _within},
    "torch.fx": {"wrap": _unchanged},
    "torch.fx._pytree": {"register_pytree_flatten_spec": _hint},
    "torch.fx._symbolic_trace": {"wrap": _unchanged},
    "torch.fx.experimental.symbolic_shapes": _each("guard_or_false guard_or_true statically_known_true", bool),
    "torch.hub": {
        **_of(hub, "HASH_REGEX download_url_to_file get_dir load_state_dict_from_url set_dir"),
        "_get_torch_home": hub.torch_home,
        "tqdm": tqdm.tqdm,
        "urlparse": urlparse,
    },
    "torch.jit": {
        **_of(jit, "freeze ignore optimize_for_inference script trace trace_module"),
        **_each("is_scripting is_tracing", _no),
        **_each("_overload _overload_method _script_if_tracing export interface script_if_tracing unused", _unchanged),
        "Attribute": lambda value, type: value,
        "Final": Final,
        "TracerWarning": type("TracerWarning", (Warning,), {}),
        "annotate": lambda the_type, the_value: the_value,
        "isinstance": jit.is_instance,
    },
    "torch.jit.annotations": {"BroadcastingList2": list, "List": list, "Dict": dict, "Tuple": tuple},
    "torch.mps": _ABSENT_DEVICE,
    "torch.mtia": _ABSENT_DEVICE,
    "torch.nn.common_types": dict.fromkeys(_SIZES, int | Sequence[int]),
    "torch.nn.functional": {"Tensor": Tensor},
    "torch.onnx": {"register_custom_op_symbolic": _hint},
    "torch.onnx.symbolic_helper": {"parse_args": _decorator},
    "torch.optim.optimizer": {"_params_t": Iterable[Any]},
    "torch.profiler": {name: getattr(profiler, name) for name in profiler.__all__},
    "torch.types": {
        "Device": device | str | None,
        "Number": Number,
        "FileLike": str | os.PathLike,
        "_device": device,
        "_dtype": dtypes.dtype,
        "_size": Sequence[int],
        "_int": int,
        "_float": float,
    },
    # One generator serves every device, and `get_rng_state` has all of it.
    "torch.utils.checkpoint": {"get_device_states": lambda *tensors: ([], []), "set_device_states": _hint},
    "torch.utils.model_zoo": {"load_url": hub.load_state_dict_from_url, "tqdm": tqdm.tqdm},
    "torch.utils.tensorboard": {"SummaryWriter": SummaryWriter},
    "torch.utils.tensorboard.writer": {"SummaryWriter": SummaryWriter},
    "torch.version": _each("cuda hip xpu git_version", None),
    "torch.xpu": _ABSENT_DEVICE,
    # The parts of torchvision that load its C++ operators, or register them. The rest of it is ordinary Python.
    "torchvision._autograd_registrations": {},
    "torchvision._meta_registrations": {},
    "torchvision.extension": {
        "_assert_has_ops": _hint,
        "_check_cuda_version": lambda: -1,
        "_has_ops": lambda: True,
        "_load_library": _no,
    },
    "torchvision.ops._register_onnx_ops": {"_register_custom_op": _hint},
}
