"""The values view: each layer's outputs, gradients and weights, over depth and steps, and what is wrong."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import Any

from ..model.facts import SKETCHES, LayerValues
from ..model.health import Health, Problem, latest, series
from ..model.tree import Branch, Tree, figure, has
from ..recording import Recording
from .layers import NO_LAYERS
from .report import Line, Page, Report, Table, count, json_size

_PROBLEMS_SHOWN = 8


def build(trace: Recording, page: Page) -> Report | None:
    if not has(trace, SKETCHES):
        return None
    tree = Tree(trace)
    if not tree.root.children:
        return Report(NO_LAYERS)
    health = Health(trace, tree, page.where)
    if not any(latest(values["output"]) for values in health.values.values()):
        why = "the meta device computes none" if "meta" in tree.run["devices"] else "no layer returned a plain tensor"
        return Report(f"There are no values to show: {why}.")
    tags: dict[Branch, list[Problem]] = {}
    for problem in health.problems:
        tags.setdefault(problem.layer, []).append(problem)
    problems = _first_of_each_kind(health.problems)
    finding, tone = _finding(health, problems)
    data, notes = _encode(health, tags, page)
    data["problems"] = [
        {"layer": p.layer.name, "tag": p.tag, "sentence": sentence, "advice": p.advice, "alarming": p.alarming}
        | {"place": page.place(p.location or p.layer.location)}
        for p, sentence in problems
    ]
    outline = [
        Line(f"{'Also: ' if i else ''}{sentence if i else ''} {p.advice}".strip())
        for i, (p, sentence) in enumerate(problems)
    ]
    outline = [line for line in outline if line.text] + [_line(child, health, tags) for child in tree.root.children]
    return Report(finding, data, outline, notes, tone)


def _first_of_each_kind(problems: list[Problem]) -> list[tuple[Problem, str]]:
    alike = Counter(kind for kind, _ in dict.fromkeys(((p.tag, p.alarming), p.layer) for p in problems))
    firsts = {(problem.tag, problem.alarming): problem for problem in reversed(problems)}
    return [
        (firsts[kind], firsts[kind].sentence + (f" The same goes for {count(n - 1, 'more layer')}." if n > 1 else ""))
        for kind, n in alike.items()
    ][:_PROBLEMS_SHOWN]


def _finding(health: Health, problems: list[tuple[Problem, str]]) -> tuple[str, str]:
    if problems and problems[0][0].alarming:
        return problems[0][1], "error" if problems[0][0].tag == "not finite" else "warning"
    run = health.tree.run
    backward = any(latest(p["gradient"]) for _, p in health.parameters()) or any(
        latest(values["gradient"]) for values in health.values.values()
    )
    updated = any(any(parameter["update"]) for _, parameter in health.parameters())
    what = (
        "outputs, gradients and updates" if backward and updated else "outputs and gradients" if backward else "outputs"
    )
    layers = count(len(health.ran), "layer")
    sentence = f"The {what} of {layers} look healthy" + (f" over {run['steps']:,} steps." if run["steps"] > 1 else ".")
    inner = [health.values[branch] for branch in health.ran if branch.facts.get("probed")]
    if backward and inner and sum(bool(latest(values["gradient"])) for values in inner) < len(inner) / 2:
        sentence += " Compiled code hid the gradients between layers, so only those of the weights were seen."
    if problems:
        return f"{sentence} {problems[0][1]}", "info"
    return sentence + ("" if backward else " No gradient was seen."), "good"


def _line(branch: Branch, health: Health, tags: dict[Branch, list[Problem]]) -> Line:
    values, parts = health.values.get(branch), [problem.tag.upper() for problem in tags.get(branch, ())]
    if values is not None:
        if out := latest(values["output"]):
            parts.append(
                f"output {figure(out.mean)} ± {figure(out.deviation)} in [{figure(out.low)}, {figure(out.high)}]"
            )
            parts += [f"{out.zeros / out.size:.0%} zeros"] if out.zeros > out.size / 100 else []
        if gradient := latest(values["gradient"]):
            parts.append(f"gradient {figure(gradient.rms)}")
        for parameter in values["parameters"][:1]:
            if weight := latest(parameter["weight"]):
                parts.append(f"{parameter['name']} {figure(weight.rms)}" + " (frozen)" * parameter["frozen"])
            parts += [f"update {figure(update)}" for update in parameter["update"] if update is not None][-1:]
    children = [_line(child, health, tags) for child in branch.children]
    return Line(f"{branch.label}: {', '.join(parts)}" if parts else branch.label, children)


def _short(value: float | None) -> float | None:
    return value and float(f"{value:.3g}")


def _rows(rows: Sequence[Any], steps: list[int], histograms: bool) -> list[Any]:
    found = series(rows)
    return [
        s and [*map(_short, (s.mean, s.rms, s.low, s.high, s.zeros / s.size)), s.bad]
        + ([_short(s.start), _short(s.stop), s.bins] if histograms or step == steps[-1] else [])
        for step, s in ((step, found[step]) for step in steps)
    ] if any(found) else []  # fmt: skip


def _layer(values: LayerValues, steps: list[int], histograms: bool, weights: int) -> dict[str, Any]:
    return {
        "order": values["order"],
        "dtype": values["dtype"],
        "output": _rows(values["output"], steps, histograms),
        "gradient": _rows(values["gradient"], steps, histograms),
        "units": [[u["function"], u["units"], u["dead"], _short(u["saturated"])] for u in values["units"][:4]],
        "parameters": [
            {
                "name": p["name"],
                "shape": p["shape"],
                "frozen": p["frozen"],
                "weight": _rows(p["weight"], steps, histograms),
                "gradient": _rows(p["gradient"], steps, histograms),
                "update": [_short(p["update"][step]) for step in steps],
            }
            for p in values["parameters"][:weights]
        ],
    }


def _encode(health: Health, tags: dict[Branch, list[Problem]], page: Page) -> tuple[dict[str, Any], list[str]]:
    """As much as fits: first steps give way, then the earlier histograms, then the weights."""
    layers, types, kept = health.tree.layers, Table(), health.facts["steps"]
    index = {branch: position for position, branch in enumerate(layers)}
    birth = health.facts["birth"]
    last = kept.index(birth["step"]) if birth and birth["step"] in kept else len(kept) - 1
    for room, histograms, weights in (
        (32, True, 16),
        (12, True, 8),
        (6, True, 4),
        (4, False, 2),
        (1, False, 1),
        (1, False, 0),
    ):
        steps = sorted({last, *(round(i * (len(kept) - 1) / (room - 1)) for i in range(room) if room > 1)})
        rows = [
            {
                "name": branch.name,
                "parent": index[branch.parent] if branch.parent else None,
                "type": types.add(branch.facts["type"]),
                "place": page.place(branch.location),
                **({"tags": [[p.tag, p.alarming] for p in tags[branch]]} if branch in tags else {}),
                **(_layer(health.values[branch], steps, histograms, weights) if branch in health.values else {}),
            }
            for branch in layers
        ]
        if json_size(rows) < page.budget - 10_000:
            break
    total = health.tree.run["steps"]
    notes = [f"The picture shows {len(steps)} of the {total:,} steps."] if len(steps) < total else []
    data = {"layers": rows, "types": types.values, "steps": [kept[step] for step in steps], "shown": steps.index(last)}
    return data, notes
