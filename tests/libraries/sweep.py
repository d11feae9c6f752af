"""Compare every architecture that the libraries list with PyTorch, forward and backward. It takes a quarter of an hour.

`python tests/libraries/sweep.py FOLDER [PROGRAM [NAME ...]]`. Results stay in FOLDER, and a second run repeats only
the cases that failed under the workbench.
"""

import collections
import sys
from pathlib import Path

from either import difference, run


def sweep(folder, program, names):
    expected = run("torch", program, folder, names)
    usable = {
        name: result
        for name, result in sorted(expected.items())
        if isinstance(result, dict) and difference(result, result) is None  # It is finite.
    }
    wanted = [name for name in usable if not names or {name, name.partition("-")[0]} & set(names)]
    found = run("workbench", program, folder, wanted)
    counts = collections.defaultdict(collections.Counter)
    for name in expected:
        counts[name.partition("-")[0]]["listed"] += 1
    for name in wanted:
        problem = difference(found[name], usable[name])
        counts[name.partition("-")[0]].update({"run by PyTorch": 1, "agree": problem is None})
        if problem:
            print(f"{name}: {problem}")
            Path(folder, program, "workbench", f"{name}.pickle").unlink()
    for kind, count in counts.items():
        print(f"{kind}: " + ", ".join(f"{number} {what}" for what, number in count.items()))


if __name__ == "__main__":
    for program in sys.argv[2:3] or ["language_models", "vision_models"]:
        sweep(sys.argv[1], program, sys.argv[3:])
