"""Text generation with the course's DistilGPT2. The weights are random, since speed does not depend on them."""

import json
from pathlib import Path

from harness import Workload


def generation(lib):
    cells = json.loads((Path(__file__).parents[3] / "notebooks/08-gpt2.ipynb").read_text())["cells"]
    course = {"wb": lib.t, "nn": lib.t.nn, "F": lib.t.nn.functional}
    exec("".join(next(cell["source"] for cell in cells if cell["id"] == "model")), course)
    model = lib.seeded(course["GPT2"]()).eval()
    step, cache = lib.compile(model), model.new_cache(64)
    return lambda: course["generate"](step, cache, list(range(8)), 16)


WORKLOADS = [
    Workload("DistilGPT2, 16 tokens, compiled", generation, ours="wb.compile"),
    Workload("DistilGPT2, 16 tokens, eager", generation, {"torch": None}),
]
