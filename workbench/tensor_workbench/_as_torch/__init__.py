"""Make `import torch` give the workbench."""

from __future__ import annotations

import sys

from .._base import dtypes
from .._base.errors import UnsupportedError


def as_torch() -> None:
    """From now on in this process, `import torch`, its submodules and `functorch.dim` give the workbench."""
    from . import children
    from .finder import Finder

    if any(isinstance(finder, Finder) for finder in sys.meta_path):
        return
    if sys.modules.get("torch") is not None:
        raise UnsupportedError(
            "PyTorch is already imported. Restart the kernel, and call as_torch() before `import torch`."
        )
    sys.meta_path.insert(0, Finder())
    children.pass_on()
    dtypes.library = "torch"  # Libraries write `str(dtype)` into their files, and parse it.
