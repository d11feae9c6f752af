"""A tensor in a notebook: a card that JupyterLab can explore, and a still picture of it for every other front end."""

from __future__ import annotations

from functools import partial
from typing import Any

from ..._core.tensor import Tensor
from . import live
from .markup import markup
from .summary import Summary, blocks, summarize

__all__ = ["MIME_TYPE", "bundle", "html", "install", "install_for_pytorch"]

MIME_TYPE = "application/vnd.tensor-workbench.tensor+json"
_VERSION = 1


def html(tensor: Any) -> str | None:
    summary = summarize(tensor)
    return markup(summary) if summary else None


def bundle(tensor: Any) -> dict[str, Any]:
    summary = summarize(tensor)
    if summary is None:
        return {}
    explorable = {MIME_TYPE: _payload(summary, live.remember(tensor))} if summary.statistics else {}
    return explorable | {"text/html": markup(summary)}


def _payload(summary: Summary, key: str) -> dict[str, Any]:
    assert summary.statistics
    found = summary.statistics.found
    fields = ("kind", "dims", "shape", "facts", "requires_grad", "memory", "text", "magnitudes", "roles")
    return {name: getattr(summary, name) for name in fields} | {
        "version": _VERSION,
        "key": key,
        "figures": [[name, text] for name, text in summary.figures().items()],
        "counts": {name: found[name].value if name in found else 0 for name in ("NaN", "inf")},
        "at": {name: each.at for name, each in found.items()},
        "histogram": summary.statistics.histogram(),
        "blocks": list(map(live.packed, blocks(summary))),
    }


def _format(shell: Any, tensor: Any) -> dict[str, Any] | None:
    """A subclass that draws itself still does, and a terminal is not kept waiting for a picture."""
    kind = type(tensor)
    if hasattr(kind, "_repr_mimebundle_"):
        return tensor._repr_mimebundle_(include=None, exclude=None)
    own = getattr(kind, "_repr_html_", Tensor._repr_html_) is not Tensor._repr_html_
    return None if own or "text/html" not in shell.display_formatter.active_types else bundle(tensor)


def install(shell: Any) -> None:
    shell.display_formatter.mimebundle_formatter.for_type(Tensor, partial(_format, shell))
    if manager := getattr(getattr(shell, "kernel", None), "comm_manager", None):
        manager.register_target(live.TARGET, live.serve)


def install_for_pytorch(shell: Any) -> None:
    """By name, so that it needs no import of PyTorch, and holds if that comes later."""
    for module in ("torch", "functorch.dim"):
        shell.display_formatter.mimebundle_formatter.for_type_by_name(module, "Tensor", partial(_format, shell))
