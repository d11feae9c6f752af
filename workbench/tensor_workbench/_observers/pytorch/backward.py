"""The backward nodes around PyTorch's operators. A node's span runs from its first operator to its last."""

from __future__ import annotations

from functools import partial
from typing import Any

from ..._base import kinds
from ..._base.events import Recorder, Span
from ..._base.location import user_site
from .hooks import Session

_REMEMBERED_NODES = 200_000


class Nodes:
    def __init__(self, session: Session) -> None:
        self._recorder = session.recorder
        # Nothing ends these spans, so they must not go through a ring, which pauses Python's tracing until then.
        self._begin = partial(Recorder.begin, session.recorder)
        self.running = session.optional("torch._C._current_autograd_node", "backward nodes") or type(None)
        self.made = session.optional("torch._C._autograd._get_sequence_nr", "links from backward to forward") or int
        self._graph_task = session.optional("torch._C._current_graph_task_id", "backward nodes") or int
        self._made_by: dict[int, Span] = {}
        self.claimed = self.made()
        # The pass and what it runs in, the node's number, and the spans of the pass and the node.
        self._last: tuple[int, Span | None, int, Span, Span] | None = None

    def claim(self, operator: Span) -> None:
        """Autograd has already numbered the node of an operator that reaches a mode."""
        reached = self.made()
        if len(self._made_by) > _REMEMBERED_NODES or len(self._made_by) > 2 * self._recorder.limit + 20_000:
            self._made_by = dict(list(self._made_by.items())[len(self._made_by) // 2 :])
        for number in range(max(self.claimed, reached - 16), reached):
            self._made_by[number] = operator
        self.claimed = reached

    def enter(self, node: Any, outside: Span | None) -> Span:
        """Make the span of the running node current, inside that of its pass."""
        number, last = node._sequence_nr(), self._last
        if last is None or last[1] is not outside or last[0] != self._graph_task():
            around = self._begin(kinds.TRANSFORM, "backward", {"library": "torch"}, user_site(3))
        elif last[2] == number:
            self._recorder.resume(last[4])
            return last[4]
        else:
            self._recorder.resume(around := last[3])
        forward, name = self._made_by.get(number), node.name().rpartition("::")[2]
        span = self._begin(kinds.BACKWARD, name, {"library": "torch", "forward": forward}, (forward or around).site)
        self._last = self._graph_task(), outside, number, around, span
        return span

    def leave(self, node: Span, end_ns: int, outside: Span | None) -> None:
        assert node.parent is not None
        node.end_ns = node.parent.end_ns = end_ns
        self._recorder.resume(outside)
