"""A comparison as the events and the sentences of a trace."""

from __future__ import annotations

from collections import Counter
from typing import Any

from ..._base import kinds
from ..._base.events import Event
from ..model.differences import Comparison, Run
from ..model.tree import figure
from ..recording import Recording
from .report import Page, as_location, count

_DRIFTED = 0.25


def _conclusion(found: Comparison) -> tuple[str, str]:
    """The finding and its tone."""
    if found.verdict is not None:
        return found.verdict.sentence, "error"
    forward = [gap.size for pair in found.pairs for gap in pair.outputs.values()]
    if not forward:
        return "The runs cannot be compared: no layer with the same path gave values in both.", "warning"
    backward = [gap.size for gap in found.gradients.values()]
    calls, worst = count(len(found.pairs), "layer call"), max(forward + backward)
    if not worst:
        return f"The runs agree exactly in {calls}, {'forward and backward' if backward else 'forward'}.", "good"
    sizes = f"outputs differ by at most {figure(max(forward))}"
    sizes += f" and gradients by {figure(max(backward))}" if backward else ""
    if worst > _DRIFTED:
        return f"The runs drift apart, but no one layer adds more than rounding could: in {calls}, {sizes}.", "warning"
    sentence = f"The runs agree to within rounding: in {calls}, {sizes}."
    for pair in found.finished:
        if changed := found.changed_settings(pair, numbers_only=True):
            return f"{sentence} In {found.label(pair)}, {changed[0]}, to no visible effect.", "info"
    differ = [any(gap.size for gap in pair.outputs.values()) for pair in found.finished]
    if True in differ and differ.index(True) > 2:
        sentence += f" They are identical up to {found.label(found.finished[differ.index(True)])}."
    return sentence, "good"


def _notes(found: Comparison) -> list[str]:
    notes = []
    for run, other, side in ((found.before, found.after, "before"), (found.after, found.before, "after")):
        alone = [call["layer"] for key, call in run.calls.items() if key not in other.calls]
        if alone:
            notes.append(f"Not compared: {count(len(alone), 'call')} made only {side}, the first of `{alone[0]}`.")
        if left_out := run.facts["calls_left_out"]:
            notes.append(
                f"The run {side} kept sketches of its first {len(run.calls):,} calls, and not of {left_out:,}."
            )
        if name := run.tree.run.get("probed"):
            notes.append(
                f"In the run {side}, `{name}` was compiled to return its layers' tensors too. "
                "A fault that needs two layers fused with nothing kept between them cannot show."
            )
    return notes


def _traits(run: Run) -> list[str]:
    """What commonly tells two runs apart."""
    dtypes = Counter(tensor["value"]["dtype"] for tensor in run.tensors if "float" in tensor["value"]["dtype"])
    devices = [device for device in run.tree.run["devices"] if device != "cpu"]
    return [*(dtype for dtype, _ in dtypes.most_common(1)), *devices, *["compiled"] * bool(run.tree.run.get("probed"))]


def concluded(before: Recording, after: Recording) -> tuple[list[Event], dict[str, Any]]:
    """The events and the `meta` of the trace that compares two."""
    meta: dict[str, Any] = {key: before.meta.get(key, {}) | after.meta.get(key, {}) for key in ("labels", "sources")}
    found = Comparison(before, after, Page(meta["labels"], 0).where)
    events: list[Event] = [
        Event(
            kinds.DIFFERENCE,
            pair.after["layer"],
            0,
            0,
            None,
            as_location(pair.after["location"]),
            found.difference(pair),
        )
        for pair in found.finished
    ]
    finding, tone = _conclusion(found)
    if tone == "good" and (name := found.after.tree.run["uncompiled"] or found.before.tree.run["uncompiled"]):
        finding += f" `{name}` was recorded uncompiled, so this says nothing of its kernels."
    elif tone == "good" and any(run.tree.run.get("unfused") for run in (found.before, found.after)):
        finding += " Part of the compiled function got no plan here, and ran operator by operator."
    sides = [
        {"title": trace.meta.get("title", ""), "library": run.tree.run["library"], "traits": _traits(run)}
        for trace, run in ((before, found.before), (after, found.after))
    ]
    return events, meta | {"warnings": _notes(found), "comparison": {"finding": finding, "tone": tone, "sides": sides}}
