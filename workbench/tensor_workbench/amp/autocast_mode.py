"""Blocks of code that run in mixed precision."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from .._base import dtypes
from .._core.device import device as Device
from .._core.tensor import DType
from .._dispatch import local
from .._dispatch.keys import AUTOCAST
from ._policies import cast_floats

__all__ = ["autocast", "custom_bwd", "custom_fwd", "get_autocast_dtype", "is_autocast_available", "is_autocast_enabled"]
__dir__ = __all__.copy

_defaults = {"cpu": dtypes.bfloat16, "cuda": dtypes.float16}


def is_autocast_available(device_type: str) -> bool:
    """Whether `autocast` works on this kind of device."""
    return device_type in _defaults


def is_autocast_enabled(device_type: str = "cuda") -> bool:
    """Whether the code is running under `autocast` for this kind of device."""
    return is_autocast_available(device_type) and Device(device_type)._keys in dict(local.get().autocast)


def get_autocast_dtype(device_type: str) -> DType:
    """The dtype that `autocast` uses, or would use, on this kind of device."""
    return dict(local.get().autocast).get(Device(device_type)._keys, _defaults.get(device_type, dtypes.float16))


def set_autocast_enabled(device_type: str | bool, enabled: bool | None = None) -> None:
    """Switch `autocast` on or off without a block. With one argument, for CUDA."""
    device, wanted = ("cuda", bool(device_type)) if enabled is None else (str(device_type), enabled)
    local.put(autocast(device, None, wanted)._change(local.get()))


def set_autocast_dtype(device_type: str, dtype: DType) -> None:
    """Choose the dtype of the `autocast` that is running, or else of later ones."""
    if is_autocast_enabled(device_type):
        local.put(autocast(device_type, dtype)._change(local.get()))
    else:
        _defaults[device_type] = dtypes.resolve(dtype)


class autocast(local.Scope):
    """A block or decorator in which products and convolutions run in half precision, and losses in float32."""

    def __init__(
        self, device_type: str, dtype: DType | None = None, enabled: bool = True, cache_enabled: bool | None = None
    ) -> None:
        key = Device(device_type)._keys
        self.device, self.fast_dtype = device_type, dtypes.resolve(dtype, get_autocast_dtype(device_type))

        def change(state: local.State) -> local.State:
            others = tuple(pair for pair in state.autocast if pair[0] != key)
            if not enabled:
                return state.but(autocast=others)
            own = (key, dtypes.resolve(dtype, get_autocast_dtype(device_type)))
            # The backward pass switches autocast off, and a block within it switches it on again.
            kept = () if state.excluded & AUTOCAST else others
            return state.but(autocast=(*kept, own), excluded=state.excluded & ~AUTOCAST)

        super().__init__(change)

    def __enter__(self) -> Any:
        super().__enter__()
        return self

    def __call__(self, function: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(function)
        def call(*args: Any, **kwargs: Any) -> Any:
            return local.run(self._change(local.get()), function, *args, **kwargs)

        return call


def custom_fwd(fwd: Any = None, *, device_type: str, cast_inputs: DType | None = None) -> Any:
    """For the `forward` of an `autograd.Function`. With `cast_inputs` it gets that dtype, and no autocast."""
    if fwd is None:
        return functools.partial(custom_fwd, device_type=device_type, cast_inputs=cast_inputs)

    @functools.wraps(fwd)
    def forward(ctx: Any, *args: Any, **kwargs: Any) -> Any:
        is_on = is_autocast_enabled(device_type)
        ctx._dtype, ctx._fwd_used_autocast = get_autocast_dtype(device_type), is_on and cast_inputs is None
        if not is_on or cast_inputs is None:
            return fwd(ctx, *args, **kwargs)
        args, kwargs = cast_floats((args, kwargs), {Device(device_type)._keys: cast_inputs}.get)
        return autocast(device_type, enabled=False)(fwd)(ctx, *args, **kwargs)

    return forward


def custom_bwd(bwd: Any = None, *, device_type: str) -> Any:
    """For the `backward` of an `autograd.Function`, which then runs under the autocast that `custom_fwd` saw."""
    if bwd is None:
        return functools.partial(custom_bwd, device_type=device_type)

    @functools.wraps(bwd)
    def backward(ctx: Any, *args: Any, **kwargs: Any) -> Any:
        return autocast(device_type, ctx._dtype, ctx._fwd_used_autocast)(bwd)(ctx, *args, **kwargs)

    return backward


def _for_device(function: Callable[..., Any], device_type: str) -> Callable[..., Any]:
    """One of PyTorch's older spellings."""
    return lambda *args: function(device_type, *args)


is_autocast_cpu_enabled = _for_device(is_autocast_enabled, "cpu")
set_autocast_cpu_enabled = _for_device(set_autocast_enabled, "cpu")
get_autocast_cpu_dtype, get_autocast_gpu_dtype = (_for_device(get_autocast_dtype, name) for name in _defaults)
set_autocast_cpu_dtype, set_autocast_gpu_dtype = (_for_device(set_autocast_dtype, name) for name in _defaults)


def is_autocast_cache_enabled() -> bool:
    """False: a weight is cast each time it is used, so it is never stale."""
    return False


def set_autocast_cache_enabled(enabled: bool) -> None:
    """A hint."""


def clear_autocast_cache() -> None:
    """A hint."""
