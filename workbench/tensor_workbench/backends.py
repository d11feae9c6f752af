"""PyTorch's switches for its vendor libraries. They choose among kernels for one result.

Here they only keep values, except that `mkldnn.enabled = False` asks for convolutions by the direct sum.
"""

from __future__ import annotations

import contextlib
import functools
import importlib.util
from collections.abc import Iterator
from types import ModuleType
from typing import Any

from tensor_workbench_kernels import backend as _kernels

__all__ = ["cpu", "cuda", "cudnn", "fp32_precision", "mha", "mkl", "mkldnn", "mps", "openmp", "opt_einsum"]
__dir__ = __all__.copy


def _absent(*args: Any) -> bool:
    return False


def _has_cuda() -> bool:
    return importlib.util.find_spec("cupy") is not None


def _capability() -> str:
    from llvmlite.binding import get_host_cpu_features

    features = get_host_cpu_features()
    return "AVX512" if features.get("avx512f") else "AVX2" if features.get("avx2") else "DEFAULT"


@contextlib.contextmanager
def _within(values: dict[str, Any], enabled: bool = False, **switches: Any) -> Iterator[None]:
    """A block with other switches."""
    changed = {"enabled": enabled, **switches}
    before = {name: values.get(name) for name in changed}
    values.update(changed)
    try:
        yield
    finally:
        values.update(before)


def _switches(name: str, **values: Any) -> Any:
    module = ModuleType(f"{__name__}.{name}")
    vars(module).update(values, flags=functools.partial(_within, vars(module)))
    return module


def _add_switch(module: ModuleType, key: str, setter: str, getter: str) -> None:
    values = vars(module)
    values.update({key: True, setter: lambda enabled: values.update({key: enabled}), getter: lambda: values[key]})


_REDUCED = {f"allow_{kind}_reduced_precision_reduction": True for kind in ("bf16", "fp16")}
fp32_precision = "none"
cpu = _switches("cpu", get_cpu_capability=_capability)
cuda = _switches(
    "cuda",
    matmul=_switches("cuda.matmul", allow_tf32=False, fp32_precision="none", **_REDUCED),
    is_built=_has_cuda,
    is_flash_attention_available=_absent,
    sdp_kernel=lambda *args, **kwargs: _within({}),
)
for _kind in ("cudnn", "flash", "math", "mem_efficient"):
    _add_switch(cuda, f"_{_kind}", f"enable_{_kind}_sdp", f"{_kind}_sdp_enabled")
cudnn = _switches(
    "cudnn",
    enabled=True,
    benchmark=False,
    deterministic=False,
    allow_tf32=True,
    conv=_switches("cudnn.conv", fp32_precision="tf32"),
    is_available=_absent,
    version=lambda: None,
)
mha = _switches("mha")
_add_switch(mha, "_fastpath", "set_fastpath_enabled", "get_fastpath_enabled")  # `nn.TransformerEncoder` reads it.
mkl = _switches("mkl", is_available=_absent)
mkldnn = _switches("mkldnn", enabled=True, is_available=_absent)
_kernels.allows_winograd = lambda: mkldnn.enabled
mps = _switches("mps", is_available=_absent, is_built=_absent, is_macos_or_newer=_absent)
openmp = _switches("openmp", is_available=_absent)
opt_einsum = _switches("opt_einsum", enabled=True, strategy="auto", is_available=lambda: True)
