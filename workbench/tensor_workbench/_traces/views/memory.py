"""The memory view: what is alive at the peak or at any other moment, and what keeps growing."""

from __future__ import annotations

from collections import Counter
from functools import cache
from itertools import accumulate, pairwise
from typing import Any

from ..model import checkpointing
from ..model.facts import BACKWARD, MEMORY, OPTIMIZER, OUTSIDE, SAVED, USES, Growth, Holder, MemoryFacts, Stretch
from ..model.tree import Branch, Tree, has, summary
from ..recording import Recording
from .layers import fitted
from .report import Line, Page, Report, Table, count, share, size

_BYTES_FOR_A_MOMENT = 60
_LINES_LISTED = 12
_LAYERS_WITH_OPERATORS = 300


class Peak:
    """The fullest moment of a stretch."""

    def __init__(self, stretch: Stretch) -> None:
        self.stretch = stretch
        # The first is before any change.
        self.totals = list(accumulate(stretch["change"], initial=sum(nbytes for _, nbytes in stretch["opening"])))
        self.bytes = max(self.totals)
        self.moment = self.totals.index(self.bytes)

    def held(self) -> Counter[int]:
        held = Counter(dict(self.stretch["opening"]))
        for holder, change in zip(self.stretch["holder"][: self.moment], self.stretch["change"], strict=False):
            held[holder] += change
        return +held


def build(trace: Recording, page: Page) -> Report | None:
    if not has(trace, MEMORY):
        return None
    facts = summary(trace, MEMORY)
    tree, peaks = Tree(trace), [Peak(stretch) for stretch in facts["stretches"]]
    peak = max(peaks, key=lambda peak: peak.bytes, default=None)
    if peak is None or tree.run.get("probed") or not peak.bytes:
        return Report("No tensor was used.") if trace.view == "memory" else None
    by_layer: dict[Branch, Counter[int]] = {branch: Counter() for branch in tree.layers}
    for holder, nbytes in peak.held().items():
        by_layer[tree.by_name[facts["holders"][holder]["layer"]]][facts["holders"][holder]["use"]] += nbytes
    replay = checkpointing.Replay(peak.stretch, tree)
    advice = _checkpoint_advice(replay, tree, peak, facts["holders"])
    growth = [_growth(found, facts, page) for found in facts["growth"]]
    at_peak = _at_peak(facts, tree, peak, by_layer, page)
    sentences = [growth[0], f"The peak was {size(peak.bytes)}."] if growth else [at_peak, advice]
    outline = [Line(sentence) for sentence in ([*growth[1:], at_peak, advice] if growth else []) if sentence]
    totals = [tree.totals(lambda branch: by_layer[branch][use]) for use in range(len(USES))]  # noqa: B023
    outline += [Line("By layer, at the peak:", _layer_lines(tree.root, totals, replay)), _by_line(facts, peak, page)]
    data, notes = fitted(tree, page, lambda layers: _encode(facts, tree, layers, peaks, replay, page))
    data["growth"] = [
        {"sentence": sentence, "place": page.place(found["location"])}
        for sentence, found in zip(growth, facts["growth"], strict=True)
    ]
    data["advice"] = advice if growth else ""
    return Report(
        " ".join(filter(None, sentences)), data, outline, notes + _notes(tree), "warning" if growth else "info"
    )


def _notes(tree: Tree) -> list[str]:
    note = "Counted: the tensors that the recording used. Not counted: others, and the scratch space inside kernels."
    devices = tree.run["devices"]
    if devices == ["meta"]:
        return [f"These are the bytes that the tensors would take on a real device. {note}"]
    return [f"{note} The devices {' and '.join(devices)} are added together." if len(devices) > 1 else note]


def _at_peak(facts: MemoryFacts, tree: Tree, peak: Peak, by_layer: dict[Branch, Counter[int]], page: Page) -> str:
    stretch, when = peak.stretch, ""
    if peak.moment:
        running, phase = stretch["running"][peak.moment - 1], stretch["phase"][peak.moment - 1]
        during = f"the {'backward' if phase == BACKWARD else 'forward'} of `{running}`"
        if phase == OPTIMIZER or running == OUTSIDE:
            during = {OPTIMIZER: "the optimizer's step", BACKWARD: "backward"}.get(phase, "")
        when = f" in {during}" if during else ""
    uses = sum(by_layer.values(), Counter[int]())
    parts = [f"{share(n, peak.bytes)} {USES[use]}" for use, n in uses.most_common(3) if n >= peak.bytes / 20]
    sentences = [f"Memory peaked at {size(peak.bytes)}{when}: {', '.join(parts)}."]
    most = max(tree.layers[1:], key=lambda branch: by_layer[branch].total(), default=None)
    if most is not None and (nbytes := by_layer[most].total()):
        use = USES[by_layer[most].most_common(1)[0][0]].replace("other", "its results")
        sentences.append(f"{most.label} is the layer that holds most: {size(nbytes)}, chiefly {use}.")
    outside = [(n, facts["holders"][h]) for h, n in peak.held().items() if facts["holders"][h]["layer"] == OUTSIDE]
    nbytes, holder = max(outside, key=lambda pair: pair[0], default=(0, None))
    if holder and nbytes > (by_layer[most].total() if most else 0):
        origin = f"were made at {_line(holder['location'], page)}" if holder["location"] else "were there before"
        sentences.append(f"{'Outside the layers, ' if most else ''}{size(nbytes)} {origin}.")
    return " ".join(sentences)


def _line(location: Any, page: Page) -> str:
    return f"`{location['text'][:80]}`, {page.where(location)}" if location.get("text") else page.where(location)


def _checkpoint_advice(replay: checkpointing.Replay, tree: Tree, peak: Peak, holders: list[Holder]) -> str:
    saved = sum(n for holder, n in peak.held().items() if holders[holder]["use"] == SAVED)
    if not tree.run["passes"] and tree.run["steps"] > 1 and saved > peak.bytes / 10:
        return f"No backward pass ran. If none follows, `no_grad()` would spare the {size(saved)} of saved activations."
    name, members, lower = checkpointing.best(replay, tree) or ("", [], peak.bytes)
    if lower > 0.9 * peak.bytes:
        return ""
    which = f"the {len(members)} blocks {name}" if len(members) > 1 else f"`{members[0].name}`"
    return f"Checkpointing {which} would save about {size(peak.bytes - lower)} of the peak."


def _growth(found: Growth, facts: MemoryFacts, page: Page) -> str:
    steps, nbytes = found["steps"], found["bytes"]
    holder = None if found["holder"] is None else facts["holders"][found["holder"]]
    made = f" made at {_line(holder['location'], page)}" if holder and holder["location"] else ""
    amounts = f"{size(nbytes)} from {count(steps, 'step')}, {size(nbytes / steps)} more with each"
    if found["variable"] is None:
        return f"Memory keeps growing: tensors{made} hold {amounts}. No variable that leads to them was found."
    added = f" ({_line(found['location'], page)})" if found["location"] else ""
    start = f"`{found['variable']}` keeps growing{added}: it holds"
    if not found["nodes"]:
        return f"{start} {amounts}, in tensors{made}."
    saved = f" with {size(found['graph_bytes'])} of saved activations" if found["graph_bytes"] else ""
    cure = "Keep `.item()` or `.detach()` instead."
    return f"{start} the graphs of {count(steps, 'step')}, {count(found['nodes'], 'node')}{saved}. {cure}"


def _layer_lines(parent: Branch, totals: list[dict[Branch, float]], replay: checkpointing.Replay) -> list[Line]:
    lines = []
    for branch in parent.children:
        held = [(totals[use][branch], name) for use, name in enumerate(USES) if totals[use][branch]]
        text = f"{branch.label}: {size(sum(nbytes for nbytes, _ in held))}"
        text += f" ({', '.join(f'{size(nbytes)} {name}' for nbytes, name in held)})" if held else ""
        if not branch.is_leaf and parent.parent and (kept := replay.kept(branch)):
            text += f"; checkpointing it would free {size(kept)} until its backward"
        lines.append(Line(text, _layer_lines(branch, totals, replay)))
    return lines


def _by_line(facts: MemoryFacts, peak: Peak, page: Page) -> Line:
    lines: Counter[str] = Counter()
    for holder, nbytes in peak.held().items():
        location = facts["holders"][holder]["location"]
        lines[_line(location, page) if location else "made before the recording"] += nbytes
    return Line("By line, at the peak:", [Line(f"{size(n)}: {text}") for text, n in lines.most_common(_LINES_LISTED)])


def _moments(peak: Peak, room: int) -> list[int]:
    """At most about `room` moments, among them the highest and the lowest of each part of the stretch."""
    totals = peak.totals
    width = -(-2 * len(totals) // room)
    if width <= 2:
        return list(range(len(totals)))
    parts = (range(start, min(start + width, len(totals))) for start in range(0, len(totals), width))
    return sorted({0, len(totals) - 1, *(pick(part, key=totals.__getitem__) for part in parts for pick in (min, max))})


def _encode(
    facts: MemoryFacts, tree: Tree, layers: list[Branch], peaks: list[Peak], replay: checkpointing.Replay, page: Page
) -> dict[str, Any]:
    index = {branch.name: position for position, branch in enumerate(layers)}
    for branch in tree.layers:  # One that is left out counts for the nearest that is not.
        index.setdefault(branch.name, index[branch.parent.name] if branch.parent else 0)
    holders, operators, top = Table(), Table(), max(peaks, key=lambda peak: peak.bytes)

    @cache
    def shown_as(holder: int) -> int:
        found = facts["holders"][holder]
        operator = operators.add(found["operator"] if len(layers) < _LAYERS_WITH_OPERATORS else "")
        return holders.add([found["use"], index[found["layer"]], page.place(found["location"]), operator])

    def flat(changes: Counter[int]) -> list[int]:
        merged: Counter[int] = Counter()
        for holder, change in changes.items():
            merged[shown_as(holder) if change else -1] += change
        return [number for pair in merged.items() if pair[1] for number in pair]

    # Most changes outlast a moment, so room is made by leaving out whole steps.
    fixed = 40 * len(layers) + 20 * len(facts["holders"])
    shown = list(peaks)
    while (
        len(shown) > 1 and fixed + sum(30 * len(p.totals) + 12 * len(p.stretch["opening"]) for p in shown) > page.budget
    ):
        shown.remove(next(peak for peak in [*shown[1:-1], shown[0], shown[-1]] if peak is not top))
    room = max(min(2400, page.budget // (4 * _BYTES_FOR_A_MOMENT)) // len(shown), 20)
    stretches = []
    for peak in shown:
        stretch, moments = peak.stretch, _moments(peak, room)
        start = stretch["ns"][0] if stretch["ns"] else 0
        rows = [[0, 0, 0, flat(Counter(dict(stretch["opening"])))]]
        for before, moment in pairwise(moments):
            changes: Counter[int] = Counter()
            for holder, change in zip(stretch["holder"][before:moment], stretch["change"][before:moment], strict=True):
                changes[holder] += change
            last = moment - 1
            rows.append(
                [stretch["ns"][last] - start, index[stretch["running"][last]], stretch["phase"][last], flat(changes)]
            )
        stretches.append({"step": stretch["step"], "moments": rows})
    return {
        "uses": USES,
        "stretches": stretches,
        "steps": facts["steps"],
        "layers": [
            [b.name, index[b.parent.name] if b.parent else None, 0 if b.is_leaf else replay.kept(b)] for b in layers
        ],
        "holders": holders.values,
        "operators": operators.values,
    }
