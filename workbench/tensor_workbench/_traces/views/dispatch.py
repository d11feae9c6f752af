"""The dispatch view: what ran for each line, by which keys, and down to which kernel."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import Any

from ..._base import kinds
from ..._base.events import Event, data_of, of_kind
from ..recording import Recording
from .call_tree import Node, call_tree, detail
from .report import Line, Page, Report, Table, count, duration, json_size, quoted, share

# The fields that the viewer shows as they are.
_FACTS = (
    *("engine", "bytes", "flops", "operators", "cache", "path", "function", "size", "rule", "loops", "outcome"),
    *("inferred", "error", "forward", "lane", "stream"),
)
_EVENTS_PER_NODE = 32
_SOURCE_LENGTH = 20_000
_OUTLINE_WIDTH = 201


def build(trace: Recording, page: Page) -> Report | None:
    events = trace.events
    if not any(event.kind in ("op", "kernel", "module") for event in events):
        return Report("No operator ran.") if trace.view == "dispatch" else None
    root = call_tree(events)
    operators = _outermost_operators(events)
    finding, tone, notes = _finding(root, events, operators, page), "info", []
    if root.failed:
        failure, index = _failure(root, page)
        if operators and events[operators[-1]].start_ns > events[index].start_ns + events[index].duration_ns:
            notes.append(f"{failure.rstrip('.')}. The code went on.")
        else:
            finding, tone = failure, "error"
    data, left_out = _encode(root, page)
    data |= _overview(events, operators)
    if left_out:
        notes.append(
            f"To keep this output small, {count(left_out, 'row')} of the tree are left out, the deepest first. "
            "A page saved with `trace.save('trace.html')` has room for more."
        )
    return Report(finding, data, _outline(root, page, 0), notes, tone)


def _outermost_operators(events: Sequence[Event]) -> list[int]:
    """The operators that were called, as against those of their decompositions."""
    inside: set[int | None] = set()
    found = []
    for index, event in enumerate(events):
        if event.parent in inside:
            inside.add(index)
        elif event.kind == "op":
            inside.add(index)
            found.append(index)
    return found


def _failure(root: Node, page: Page) -> tuple[str, int]:
    """The last error in a sentence, and the event that it ended."""
    path = [root]
    while failed := [child for child in path[-1].children if child.failed]:
        path.append(failed[-1])
    culprit = next((node for node in path if node.kind == "op"), path[-1])
    error = str(path[-1].data["error"]).partition("\n")[0]
    return f"`{culprit.name}` failed at {page.where(culprit.location)} with {error}", culprit.events[-1]


def _finding(root: Node, events: Sequence[Event], operators: list[int], page: Page) -> str:
    kernels = sum(event.data.get("engine") != "view" for _, event in of_kind(events, kinds.KERNEL))
    ran = f"ran {count(kernels, 'kernel')}" if kernels else "ran"
    calls = sum(event.kind == "call" for event in events)
    callers = [count(n, noun) for n, noun in ((len(operators), "operator"), (calls, "compiled call")) if n]
    finding = f"{' and '.join(callers) or 'No operator'} {ran} in {duration(root.ns)}"
    compiling = sum(event.duration_ns for event in events if event.kind == "compile")
    if compiling > root.ns / 2:
        return f"{finding}, {share(compiling, root.ns)} of it spent compiling or loading kernels, once only."
    lines: Counter[Any] = Counter()
    for index in operators:
        if events[index].location:
            lines[events[index].location] += events[index].duration_ns
    if len(lines) > 1:
        [(location, ns)] = lines.most_common(1)
        line = f"{quoted(location.text)} ({page.where(location)})" if location.text else page.where(location)
        both = " with its backward" if any(e.kind == "backward" and e.location == location for e in events) else ""
        finding += f"; the costliest line is {line}, at {share(ns, root.ns)}{both}"
    return finding + "."


def _overview(events: Sequence[Event], operators: list[int]) -> dict[str, Any]:
    totals: dict[str, dict[str, Any]] = {}
    for index in operators:
        event = events[index]
        total = totals.setdefault(event.name, {"name": event.name[:200], "calls": 0, "ns": 0})
        total["calls"] += 1
        total["ns"] += event.duration_ns
    engines = Counter(str(event.data.get("engine", "kernel")) for _, event in of_kind(events, kinds.KERNEL))
    return {"top": sorted(totals.values(), key=lambda total: -total["ns"])[:8], "engines": engines.most_common(8)}


def _encode(root: Node, page: Page) -> tuple[dict[str, Any], int]:
    """Rows with parents first, taken level by level until the budget is spent, and how many were left out."""
    shared, rows = Table(), list[dict[str, Any]]()
    room, left_out = page.budget - 2000, 0
    queue: list[tuple[Node, int | None]] = [(root, None)]
    for parent, parent_index in queue:
        for node in parent.children:
            if room <= 0 and not node.failed:
                left_out += _size(node)
                if parent_index is not None:
                    rows[parent_index]["hidden"] = rows[parent_index].get("hidden", 0) + 1
                continue
            known, places = len(shared.values), len(page.places)
            row = _row(node, shared, page) | {"parent": parent_index}
            room -= json_size([row, shared.values[known:], page.places[places:]])
            queue.append((node, len(rows)))
            rows.append(row)
    return {"ns": root.ns, "rows": rows, "shared": shared.values}, left_out


def _size(node: Node) -> int:
    return 1 + sum(map(_size, node.children))


def _row(node: Node, shared: Table, page: Page) -> dict[str, Any]:
    data = data_of(node, kinds.OP)
    row: dict[str, Any] = {
        "kind": node.kind,
        "name": node.name[:300],
        "ns": node.ns,
        "place": page.place(node.location),
    }
    row |= {key: value for key in _FACTS if (value := node.data.get(key)) is not None}
    if node.repeats:
        row["repeats"] = node.repeats
    if node.events:
        row["events"] = node.events[:_EVENTS_PER_NODE]
    if node.calls > 1:
        row["calls"] = node.calls
    if node.kind == "op":
        row["values"] = shared.add(_values(data))
        if node.last:
            row["last"] = shared.add(_values(node.last))
        row["route"] = shared.add([{**step, "site": _site(step.get("site"), page)} for step in data.get("route", ())])
    if source := data_of(node, kinds.KERNEL).get("source"):
        row["source"] = shared.add(str(source)[:_SOURCE_LENGTH])
    return row


def _site(site: str | kinds.Where | None, page: Page) -> int | str | None:
    return site if isinstance(site, str) else page.place(site)


def _values(data: kinds.Op) -> dict[str, list[kinds.Value]]:
    return {"inputs": list(data.get("inputs", ()))[:24], "outputs": list(data.get("outputs", ()))[:24]}


def _describe(value: kinds.Value) -> str:
    if "shape" not in value:
        return str(value.get("value"))
    return f"{value.get('dtype', '')}[{', '.join(map(str, value['shape']))}]"


def _outline(parent: Node, page: Page, depth: int) -> list[Line]:
    # A fallback shows few lines, and fewest of the deep ones.
    width = max(_OUTLINE_WIDTH >> depth, 24)
    lines = [Line(_caption(node, page), _outline(node, page, depth + 1)) for node in parent.children[:width]]
    if len(parent.children) > width:
        lines.append(Line(f"… and {len(parent.children) - width:,} more"))
    return lines


def _caption(node: Node, page: Page) -> str:
    data = data_of(node, kinds.OP)
    if node.kind == "line":
        text = f"{page.where(node.location)}: {node.name}"
    elif node.kind == "gradient":
        text = f"backward of {page.where(node.location)}: {node.name}"
    elif node.kind == "loop":
        text = f"repeated {node.repeats:,} times"
    elif node.kind == "op":
        inputs, outputs = (
            ", ".join(_describe(value) for value in values if value.get("value") != "None")
            for values in _values(data).values()
        )
        keys = [str(step.get("key")) for step in data.get("route", ()) if step.get("action") not in _PASSED_OVER]
        text = f"{node.name}({inputs})" + (f" → {outputs}" if outputs else "") + (" via " if keys else "")
        text += " > ".join(keys)
    elif node.kind == "backward":
        text = node.name
    else:
        text = f"{node.kind} {node.name}" + (f" ({word})" if (word := detail(node)) else "")
    return f"{text}  [{'failed' if 'error' in node.data else duration(node.ns)}]"


_PASSED_OVER = ("fallthrough", "excluded")
