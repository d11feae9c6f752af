"""Choose the driver: a GPU's, or the emulator."""

from __future__ import annotations

import importlib.util
from typing import Any

from . import runtime
from .runtime import Unavailable

_OLDEST = (7, 5)


def _driver(mode: str) -> Any:
    if mode == "emulate":
        from . import emulator

        return emulator.Driver()
    if mode not in ("", "numba"):
        raise Unavailable(f"TENSOR_WORKBENCH_CUDA must be emulate, numba or unset, not {mode!r}")
    missing = [name for name in ("cupy", "numba_cuda") if not importlib.util.find_spec(name)]
    if missing:
        cure = 'run pip install ".[cuda]" in the source tree, or set TENSOR_WORKBENCH_CUDA=emulate to do without a GPU'
        raise Unavailable(f"the cuda extra is not installed ({' and '.join(missing)} not found); {cure}")
    try:
        from . import hardware
    except ImportError as error:
        raise Unavailable(f"CuPy does not load ({error}); install the cuda extra in a new environment") from None
    driver = hardware.Driver(cautious=mode == "numba")
    if driver.capability < _OLDEST:
        has, needs = (".".join(map(str, capability)) for capability in (driver.capability, _OLDEST))
        raise Unavailable(
            f"the {driver.name} has compute capability {has}, and CUDA 13 compiles only for {needs} and later: "
            "use a T4, an RTX 20 or a newer card"
        )
    return driver


def connect(mode: str) -> None:
    runtime.connected = runtime.connected or _driver(mode)
