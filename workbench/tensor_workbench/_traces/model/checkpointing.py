"""What the peak would be if some blocks were checkpointed, by playing a step's changes of memory again."""

from __future__ import annotations

from collections import defaultdict
from itertools import accumulate

from .facts import BACKWARD, Stretch
from .tree import Branch, Tree


class Replay:
    def __init__(self, stretch: Stretch, tree: Tree) -> None:
        self._stretch = stretch
        self._opening = sum(size for _, size in stretch["opening"])
        # By layer: the changes to what only it and those below it saved, and the moments at which it ran.
        self._changes: dict[Branch, list[int]] = defaultdict(list)
        self._backward_from: dict[Branch, int] = {}
        self._forward_until: dict[Branch, int] = {}
        for moment, (running, phase, within) in enumerate(
            zip(stretch["running"], stretch["phase"], stretch["within"], strict=True)
        ):
            for branch in tree.by_name[running].lineage():
                if phase == BACKWARD:
                    self._backward_from.setdefault(branch, moment)
                elif branch not in self._backward_from:
                    self._forward_until[branch] = moment
            for branch in tree.by_name[within].lineage() if within else ():
                self._changes[branch].append(moment)

    def kept(self, block: Branch) -> int:
        """The bytes that the block keeps from its forward until its backward, and could compute again."""
        change, until = self._stretch["change"], self._forward_until.get(block, -1)
        return max(sum(change[moment] for moment in self._changes.get(block, ()) if moment <= until), 0)

    def peak(self, blocks: list[Branch]) -> int:
        changes = list(self._stretch["change"])
        for block in blocks:
            dropped = self._forward_until.get(block, len(changes)) + 1
            needed = self._backward_from.get(block, 0)
            if dropped < needed:
                kept = self.kept(block)
                changes[dropped] -= kept
                changes[needed] += kept
        return max(accumulate(changes, initial=self._opening))


def best(replay: Replay, tree: Tree) -> tuple[str, list[Branch], int] | None:
    """The family of blocks that it would pay most to checkpoint, and the peak that would leave."""
    options = [
        (name, members)
        for name, members in tree.families().items()
        if not any(member.is_leaf or member.parent is tree.root for member in members)
    ]
    options.sort(key=lambda option: -sum(map(replay.kept, option[1])))
    tried = [(name, members, replay.peak(members)) for name, members in options[:8]]
    return min(tried, key=lambda option: option[2], default=None)
