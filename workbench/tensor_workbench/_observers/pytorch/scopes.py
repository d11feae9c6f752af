"""The modules and backward nodes around PyTorch's operators.

Hooks on modules would change what torch.compile does, so these are read from the stack at each operator. A scope's
span runs from its first operator to its last.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Hashable
from functools import partial
from types import FrameType
from typing import Any

import torch

from ..._base.events import Recorder, Span
from ..._base.location import Site, is_library
from .hooks import LIBRARY, Session

_REMEMBERED_NODES = 200_000
Opener = Callable[[], Span]


class Scopes:
    def __init__(self, session: Session) -> None:
        self._recorder = session.recorder
        # Nothing ends a scope, so it must not go through a ring, which pauses Python's tracing from begin to end.
        self._begin = partial(Recorder.begin, session.recorder)
        self._current_node = session.optional("torch._C._current_autograd_node", "backward nodes")
        self._next_node = session.optional("torch._C._autograd._get_sequence_nr", "links from backward to forward")
        call = session.optional("torch.nn.Module._call_impl", "modules")
        self._module_call = call and call.__code__
        self._made_by: dict[int, Span] = {}
        self._nodes_seen = self._next_node() if self._next_node else 0
        self._open: dict[Span | None, list[tuple[Hashable, Span]]] = {}  # For the span that the last operator was in.
        self._paths: dict[int, str] = {}

    def enter(self) -> tuple[Site | None, Span | None]:
        """Make the scopes of the running operator current. Returns its line, and its backward node's span if any."""
        recorder, outside = self._recorder, self._recorder.innermost()
        site, wanted = self._from_stack()
        node = self._current_node and self._current_node()
        if node is not None:
            outer = (("backward", site), partial(self._begin, "transform", "backward", dict(LIBRARY), site))
            wanted = [outer, ((node._sequence_nr(), node.name()), partial(self._open_node, node, site))]
        known, scopes = self._open.get(outside, ()), []
        for depth, (key, opener) in enumerate(wanted):
            if depth < len(known) and known[depth][0] == key:
                recorder.resume(known[depth][1])
                scopes.append(known[depth])
            else:
                known = ()
                scopes.append((key, opener()))
        self._open = {outside: scopes}
        if node is None:
            return site, None
        return scopes[-1][1].site, scopes[-1][1]  # type: ignore[return-value]

    def leave(self, operator: Span, outside: Span | None) -> None:
        for _, span in self._open.get(outside, ()):
            span.end_ns = operator.end_ns
        self._recorder.resume(outside)

    def claim_nodes(self, operator: Span) -> None:
        """Autograd has already numbered the node of an operator that reaches a mode."""
        if self._next_node and (reached := self._next_node()) != self._nodes_seen:
            if len(self._made_by) > min(_REMEMBERED_NODES, 2 * self._recorder.limit):
                self._made_by = dict(list(self._made_by.items())[len(self._made_by) // 2 :])
            self._made_by.update(dict.fromkeys(range(max(self._nodes_seen, reached - 16), reached), operator))
            self._nodes_seen = reached

    def _open_node(self, node: Any, site: Site | None) -> Span:
        forward = self._made_by.get(node._sequence_nr())
        data = {**LIBRARY, "forward": forward}
        return self._begin("backward", node.name().rpartition("::")[2], data, forward.site if forward else site)

    def _from_stack(self) -> tuple[Site | None, list[tuple[Hashable, Opener]]]:
        site, modules, calling = None, [], []
        frame: FrameType | None = sys._getframe(2)
        while frame is not None:
            code = frame.f_code
            if code is self._module_call:
                calling.append(frame.f_locals["self"])
            elif (calling or site is None) and not is_library[code.co_filename]:
                here = (code, frame.f_lasti)
                site = site or here
                modules += [(module, here) for module in calling]
                calling = []
            frame = frame.f_back
        modules = [entry for entry in reversed(modules) if type(entry[0]).__name__ != "OptimizedModule"]
        return site, [((id(m), at), partial(self._open_module, m, at, modules[0][0])) for m, at in modules]

    def _open_module(self, module: torch.nn.Module, site: Site, outermost: torch.nn.Module) -> Span:
        if module is outermost:
            self._paths = {id(part): path for path, part in module.named_modules()}
        data = {**LIBRARY, "path": self._paths.get(id(module), "")}
        return self._begin("module", type(module).__name__, data, site)
