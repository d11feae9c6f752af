"""Reads real traces of other tools to their published figures, and again after a trip through each of our formats."""

import sys
import tempfile
from pathlib import Path

import tensor_workbench as wb

# Spans, the sum of their durations in nanoseconds, and the deepest nesting where it is known.
EXPECTED = {
    "intel_pt.fxt": (17_296, 4_020_886, 25),
    "alexnet_cuda.json.gz": (868, 307_784_449_000),
}


def figures(trace):
    depths = []
    for event in trace.events:
        depths.append(0 if event.parent is None else depths[event.parent] + 1)
    spans = [i for i, event in enumerate(trace.events) if event.kind == "span"]
    return len(spans), sum(trace.events[i].duration_ns for i in spans), max(depths[i] for i in spans)


def main(folder):
    failed = False
    with tempfile.TemporaryDirectory() as scratch:
        for name, expected in EXPECTED.items():
            original = wb.load_trace(Path(folder, name))
            copies = [Path(scratch, f"copy{suffix}") for suffix in (".wbtrace", ".fxt.gz", ".json", ".html")]
            for copy in copies:
                original.save(copy)
            for path in (Path(folder, name), *copies):
                found = figures(wb.load_trace(path))[: len(expected)]
                failed |= found != expected
                print(f"{name} as {path.name}: {found}", "ok" if found == expected else f"EXPECTED {expected}")
    return failed


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))
