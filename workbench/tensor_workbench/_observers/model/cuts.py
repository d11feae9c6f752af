"""Where the program takes values out of the graph, to name the line when a parameter gets no gradient."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal

from ..._traces.model.facts import Cut, Where
from .accounts import Account, Line
from .library import Library
from .memory import Operands
from .variables import is_in_a_checkpoint, line_that_disables_gradients

_MOST_CUTS = 64
How = Literal["detach", "no_grad", "discrete", "checkpoint", "disabled"]


@dataclass(eq=False)
class _Cut:
    how: How
    operator: str
    line: Line
    behind: set[int] = field(default_factory=set)  # The ids of the leaves.
    # Whether its result went on into a graph. Otherwise it may only have been logged.
    rejoined: bool = False


def _leaves(library: Library, tensor: Any) -> set[int]:
    seen, leaves, stack = set(), set[int](), [library.node(tensor)]
    while stack:
        if (node := stack.pop()) not in seen:
            seen.add(node)
            stack += library.sources(node)
            leaves.update(map(id, library.leaves(node)))
    return leaves


class Cuts:
    def __init__(self) -> None:
        self._cuts: dict[tuple[Any, ...], _Cut] = {}
        self._walked: set[tuple[_Cut, Account]] = set()

    def cut(self, library: Library, tensor: Any, how: How, operator: str, line: Line, account: Account) -> Any:
        if how == "no_grad":
            switch = line_that_disables_gradients()
            how, line = "no_grad" if switch else "checkpoint" if is_in_a_checkpoint() else "disabled", switch or line
        key = how, line and (line[0] if isinstance(line[0], str) else id(line[0]), line[1])
        if key not in self._cuts and len(self._cuts) >= _MOST_CUTS:
            return None
        cut = self._cuts.setdefault(key, _Cut(how, operator, line))
        if library.node(tensor) is None:
            cut.behind.add(id(tensor if tensor._base is None else tensor._base))
        elif (cut, account) not in self._walked and len(self._walked) < _MOST_CUTS:
            self._walked.add((cut, account))
            cut.behind |= _leaves(library, tensor)
        return cut

    def follow(
        self,
        library: Library,
        operator: str,
        line: Line,
        account: Account,
        inputs: Operands,
        outputs: Operands,
    ) -> None:
        """An operator's results carry on the cut of its inputs, or are one."""
        tracked = [tensor for tensor, _ in inputs if tensor.requires_grad]
        carried = [b.cut for tensor, b in inputs if b is not None and b.cut and library.node(tensor) is None]
        cut = carried[0] if carried else None
        if tracked and not library.is_grad_enabled():
            for tensor in tracked:
                cut = self.cut(library, tensor, "no_grad", operator, line, account)
        elif tracked and not any(tensor.is_floating_point() or tensor.is_complex() for tensor, _ in outputs):
            cut = self.cut(library, tracked[0], "discrete", operator, line, account)
        elif tracked:
            for cut in carried:
                cut.rejoined = True
            return
        for _, buffer in outputs:
            if buffer is not None and cut is not None:
                buffer.cut = cut

    def before(self, parameter: int, where: Callable[[Line], Where]) -> Cut | None:
        """The cut that most probably keeps gradients from the parameter with this id."""
        cuts = [cut for cut in self._cuts.values() if parameter in cut.behind]
        cuts = [cut for cut in cuts if cut.rejoined] or [cut for cut in cuts if cut.how != "discrete"]
        return {"how": cuts[0].how, "operator": cuts[0].operator, "location": where(cuts[0].line)} if cuts else None
