"""Real PyTorch as a source of events. Importing this package does not import PyTorch, and nor does recording."""

from __future__ import annotations

import importlib
import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from ..._base.errors import DispatchError
from ..._base.events import Recorder
from ..._base.location import treat_as_library
from ..._traces.trace import Trace, sources
from .hooks import MissingHook, Session, once_imported

# The modules here that observe, and what a user loses without each.
_PARTS = {
    "modules": "modules",
    "operators": "operators",
    "threads": "operators on other threads",
    "batching": "shapes under vmap",
    "guards": "compiled calls",
    "profile": "profile",
    "model": "layers, memory and values",
}
_BY_VIEW = {
    "profile": ["profile", "threads", "guards"],
    "guards": ["guards"],
    "nans": ["operators", "threads", "guards"],
}
_BY_VIEW |= {view: ["operators", "threads", "guards", "model"] for view in ("layers", "memory", "values")}


@contextmanager
def observing(trace: Trace, recorder: Recorder) -> Iterator[None]:
    """Record PyTorch during the block, if it has been imported or from when it is."""

    def start(torch: Any) -> None:
        if not is_imported():
            return
        generated = os.environ.get("TORCHINDUCTOR_CACHE_DIR") or os.path.join(tempfile.gettempdir(), "torchinductor_")
        packages = [os.path.join(torch.__path__[0], os.pardir, name) for name in ("torch", "functorch")]
        for prefix in (*(os.path.normpath(folder) + os.sep for folder in packages), "<eval_with_key>", generated):
            treat_as_library(prefix)
        for name in ["modules", *_BY_VIEW.get(trace.view, ["operators", "threads", "batching", "guards"])]:
            try:
                stack.enter_context(importlib.import_module(f"{__name__}.{name}").observe(session))
            except (MissingHook, ImportError) as error:
                session.missing(_PARTS[name], error)

    session = Session(trace, recorder)
    with ExitStack() as stack:
        stack.enter_context(once_imported("torch", start))
        yield


sources.append(observing)


def is_imported() -> bool:
    """Whether `torch` is the real one. The module that `wb.as_torch()` puts under that name has no file."""
    return hasattr(sys.modules.get("torch"), "__file__")


def describe_table(name: str) -> dict[str, Any]:
    """PyTorch's dispatch table for an operator such as `aten::add.Tensor`."""
    if not is_imported():
        raise DispatchError(f"{name} is PyTorch's; import torch first")
    from .tables import folded

    return folded(name)
