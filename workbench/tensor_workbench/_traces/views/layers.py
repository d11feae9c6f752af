"""The layers view: the model as it ran, and where its time, arithmetic and memory went."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ..model.facts import MODEL, Flow
from ..model.tree import Branch, Tree, amount, has
from ..recording import Recording
from .report import Line, Page, Report, Table, count, duration, json_size, share, size

NO_LAYERS = "No layer was called. Call an `nn.Module` inside the recording."
_FIGURES = ("parameters", "trainable", "parameter_bytes", "forward_ns", "backward_ns", "flops", "saved_bytes")
_FOR_EACH_STEP = _FIGURES[3:]

Totals = dict[str, dict[Branch, float]]


def build(trace: Recording, page: Page) -> Report | None:
    if not has(trace, MODEL):
        return None
    tree = Tree(trace)
    if tree.run.get("probed"):
        return None
    if not tree.root.children:
        return Report(NO_LAYERS) if trace.view == "layers" else None
    totals = {name: tree.totals(lambda branch: _own(tree, branch, name)) for name in _FIGURES}  # noqa: B023
    timed = tree.run["devices"] != ["meta"]
    costliest = max(tree.layers[1:], key=lambda branch: _cost(branch, timed))
    data, notes = fitted(tree, page, lambda shown: _encode(tree, shown, totals, page))
    notes += _notes(tree, timed)
    data |= {"timed": timed, "steps": tree.run["steps"], "costliest": costliest.name}
    outline = [_line(child, totals, timed) for child in tree.root.children]
    return Report(_finding(tree, costliest, totals, timed), data, outline, notes)


def fitted(
    tree: Tree, page: Page, encode: Callable[[list[Branch]], dict[str, Any]]
) -> tuple[dict[str, Any], list[str]]:
    """The data for as many levels of layers as fit, and a note if that is not all."""
    depths = {branch: sum(1 for _ in branch.lineage()) for branch in tree.layers}
    for deepest in range(max(depths.values()), 0, -1):
        shown = [branch for branch in tree.layers if depths[branch] <= deepest]
        if json_size(data := encode(shown)) <= page.budget * 0.9 or deepest <= 2:
            break
    left_out = len(tree.layers) - len(shown)
    return data, [f"The picture leaves out the {left_out:,} innermost layers; a saved page has them."] * bool(left_out)


def _own(tree: Tree, branch: Branch, name: str) -> float:
    value: float = branch.facts[name]  # type: ignore[literal-required]
    return value / max(tree.run["steps"], 1) if name in _FOR_EACH_STEP else value


def _cost(branch: Branch, timed: bool) -> float:
    return branch.facts["forward_ns"] + branch.facts["backward_ns"] if timed else branch.facts["flops"]


def _finding(tree: Tree, costliest: Branch, totals: Totals, timed: bool) -> str:
    run, facts = tree.run, costliest.facts
    steps, own = max(run["steps"], 1), _cost(costliest, timed)
    whole = sum(_cost(branch, timed) for branch in tree.layers[1:])
    each = " a step" if steps > 1 else ""
    name = costliest.label + ("" if costliest.is_leaf else ", in its own code,")
    if timed:
        sentence = f"{name} is the costliest layer: {duration(own / steps)}{each}, "
        sentence += f"{share(own, whole)} of the {duration(whole / steps)} spent in layers"
        sentence += f", and {share(facts['backward_ns'], own)} of that in backward." if facts["backward_ns"] else "."
    elif not whole:
        sentence = "No layer ran a product, a convolution or attention, and the meta device has no times."
    else:
        sentence = f"{name} is the costliest layer: {amount(own / steps, 'FLOP')}{each}, "
        sentence += f"{share(own, whole)} of the model's {amount(whole / steps, 'FLOP')} forward."
    pattern, members = max(tree.families().items(), key=lambda item: sum(_cost(b, timed) for b in item[1]))
    if len(members) > 1 and whole:
        together = sum(_cost(branch, timed) for branch in members)
        sentence += f" Together, the {len(members):,} layers {pattern} take {share(together, whole)}."
    outside = _cost(tree.root, timed) + run["optimizer_ns"]
    if not timed:
        parameters, nbytes = (totals[name][tree.root] for name in ("parameters", "parameter_bytes"))
        sentence += f" Its {amount(parameters)} parameters would need {size(nbytes)}."
    elif outside > whole:
        optimizer = f", {duration(run['optimizer_ns'] / steps)} of it in the optimizer" if run["updates"] else ""
        sentence += f" More time, {duration(outside / steps)}, went outside the layers{optimizer}."
    return sentence


def _notes(tree: Tree, timed: bool) -> list[str]:
    run, notes = tree.run, []
    if not timed:
        return ["The meta device computes nothing, so there are no times."]
    if run["steps"] > 1:
        notes.append(f"Times, arithmetic and saved bytes are the means of {run['steps']:,} steps.")
    left_out = {"warming up": run["warm_up_ns"], "compiling, importing and collecting garbage": run["paused_ns"]}
    if parts := [f"{duration(ns)} of {what}" for what, ns in left_out.items() if ns > 1e6]:
        notes.append(f"Left out: {' and '.join(parts)}.")
    return [" ".join(notes)] if notes else []


def _encode(tree: Tree, shown: list[Branch], totals: Totals, page: Page) -> dict[str, Any]:
    index = {branch.name: position for position, branch in enumerate(shown)}
    texts, flows, likeness = Table(), Table(), Table()
    rows, likes = [], dict[Branch, int]()
    for branch in reversed(shown):
        facts, flow = branch.facts, _flow(branch.facts["flow"], index, index[branch.name], page)
        inner = [likes[child] for child in branch.children if child in likes]
        likes[branch] = likeness.add([facts["type"], facts["parameters"], facts["outputs"], inner])
        rows.append(
            [
                branch.name,
                index[branch.parent.name] if branch.parent else None,
                *(
                    texts.add(text)
                    for text in (facts["type"], facts["settings"], _shapes(facts["outputs"]), _remark(branch))
                ),
                page.place(branch.location),
                facts["calls"],
                likes[branch],
                flow and flows.add(flow),
                *(round(totals[name][branch]) for name in _FIGURES),
            ]
        )
    return {"layers": rows[::-1], "texts": texts.values, "flows": flows.values}


def _flow(flow: Flow | None, index: dict[str, int], own: int, page: Page) -> dict[str, Any] | None:
    """Children are counted from their parent, so that repeated blocks have equal flows."""
    if flow is None or any(vertex["layer"] not in index for vertex in flow["vertices"] if vertex["layer"]):
        return None
    vertices = [
        {"layer": index[v["layer"]] - own, "calls": v["calls"]}
        if v["layer"]
        else {"operators": v["operators"], "calls": v["calls"], "place": page.place(v["location"])}
        for v in flow["vertices"]
    ]
    return {
        "vertices": vertices,
        "edges": [[source, target, _shapes([shape])] for source, target, shape in flow["edges"]],
    }


def _shapes(shapes: list[list[int]]) -> str:
    texts = ["×".join(map(str, shape)) or "scalar" for shape in shapes]
    return ", ".join(texts if len(texts) <= 3 else [*texts[:2], "…"])


def _remark(branch: Branch) -> str:
    facts = branch.facts
    remarks = [f"shares weights with {name}" for name in facts["tied"]]
    if facts["compiled"]:
        remarks.append("compiled")
    if facts["parameters"] and not facts["trainable"]:
        remarks.append("frozen")
    if branch.parent and not facts["calls"]:
        hidden = any(above.facts["compiled"] for above in branch.lineage())
        remarks.append("inside compiled code" if hidden else "not called")
    return ", ".join(remarks)


def _line(branch: Branch, totals: Totals, timed: bool) -> Line:
    total, facts = {name: figures[branch] for name, figures in totals.items()}, branch.facts
    parts = [
        " ".join(map(str, facts["outputs"][:3])),
        total["parameters"] and count(round(total["parameters"]), "parameter"),
        total["flops"] and amount(total["flops"], "FLOP"),
        timed and total["forward_ns"] and f"forward {duration(total['forward_ns'])}",
        timed and total["backward_ns"] and f"backward {duration(total['backward_ns'])}",
        total["saved_bytes"] and f"saves {size(total['saved_bytes'])}",
        facts["calls"] > 1 and count(facts["calls"], "call"),
        _remark(branch),
    ]
    children = [_line(child, totals, timed) for child in branch.children]
    return Line(f"{branch.label}: {', '.join(str(part) for part in parts if part)}", children)
