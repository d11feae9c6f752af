"""A fast tensor library that explains itself. Its surface is PyTorch's: `import tensor_workbench as wb`."""

# ruff: noqa: F401, F403, I001
from math import e, inf, nan, pi
from typing import TYPE_CHECKING as _TYPE_CHECKING

from . import _ops
from ._ops.random import default_generator
from ._autograd.modes import (
    enable_grad,
    inference_mode,
    is_grad_enabled,
    is_inference_mode_enabled,
    no_grad,
    set_grad_enabled,
)
from ._backends.jit import get_jit_mode, get_num_threads, set_jit_mode, set_num_threads
from ._base.dtypes import bfloat16, bool, complex64, complex128, float16, float32, float64
from ._base.dtypes import float8_e4m3fn, float8_e4m3fnuz, float8_e5m2, float8_e5m2fnuz, float8_e8m0fnu
from ._base.dtypes import int8, int16, int32, int64, uint8, uint16, uint32, uint64
from ._base.dtypes import can_cast, dtype, finfo, get_default_dtype, iinfo, promote_types, set_default_dtype
from ._base.errors import (
    ArgumentError,
    ArgumentTypeError,
    AutogradError,
    DeviceError,
    DispatchError,
    DTypeError,
    IndexingError,
    OutOfMemoryError,
    ShapeError,
    TransformError,
    UnsupportedError,
    WorkbenchError,
)
from ._core.device import device, get_default_device, layout, memory_format, set_default_device
from ._core.layout import Size
from ._core.tensor import Tensor
from ._storage.typed import *
from ._storage import TypedStorage, UntypedStorage, is_storage, resize_as_
from . import array_api, fft, linalg, random, special
from .array_api import asarray
from . import (
    accelerator,
    amp,
    backends,
    cpu,
    cuda,
    distributed,
    nn,
    optim,
    serialization,
    testing,
    utils,
)
from ._settings import *
from ._base.errors import DeviceError as AcceleratorError
from .cuda import Event, Stream
from .nn._aten import *
from .amp import GradScaler, autocast, get_autocast_dtype, is_autocast_enabled
from .random import thread_safe_generator
from .amp.autocast_mode import clear_autocast_cache, get_autocast_cpu_dtype, get_autocast_gpu_dtype
from .amp.autocast_mode import is_autocast_cache_enabled, is_autocast_cpu_enabled, set_autocast_cache_enabled
from .amp.autocast_mode import set_autocast_cpu_dtype, set_autocast_cpu_enabled, set_autocast_dtype
from .amp.autocast_mode import set_autocast_enabled, set_autocast_gpu_dtype
from .serialization import load, save
from ._as_torch import as_torch
from . import autograd, dim, func, library, overrides
from ._library.library import ops
from .autograd._options import is_anomaly_enabled, is_anomaly_enabled as is_anomaly_check_nan_enabled
from .autograd import set_detect_anomaly as set_anomaly_enabled
from .func import vmap
from ._compiler import CompileError, GraphBreakError, RecompileWarning, compile
from . import compiler
from . import _stored_names, stored
from ._traces.trace import Trace, load_trace
from ._observers.profiler.magic_trace import magic_trace, mark
from ._observers.nans.engine import find_nans
from ._traces.compare import compare
from ._observers import model as _model, pytorch as _pytorch
from ._notebook import explore, load_ipython_extension
from ._notebook.charts import plot_profile
from ._namesakes import diff, trace
from ._ops import *  # type: ignore[assignment,no-redef]  # Last, so that type checkers prefer the names above.
from ._namesakes import diff, trace  # noqa: F811  # Again, in place of the operators that they wrap.

__version__ = "0.1.0"

half, float, double, cfloat, cdouble = float16, float32, float64, complex64, complex128
short, int, long = int16, int32, int64
strided = layout.strided
contiguous_format, preserve_format, channels_last, channels_last_3d = memory_format
legacy_contiguous_format = contiguous_format
newaxis = None
to_dlpack = Tensor.__dlpack__
has_lapack = has_spectral = True

_stored_names.install()

# These modules take time to import, and most programs use none of them.
_ON_FIRST_USE = ("distributions", "multiprocessing", "return_types", "signal")
if _TYPE_CHECKING:
    from . import distributions, multiprocessing, return_types, signal


def __getattr__(name: str) -> object:
    if name not in _ON_FIRST_USE:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return __import__(name, globals(), level=1)


def __dir__() -> list[str]:
    return [*{*globals(), *_ON_FIRST_USE}]
