"""The cost of recording a model's layers and memory, which are one recording, and its values."""

from harness import Workload
from models import gpt_step

WORKLOADS = [
    Workload(f"{whose}GPT step under {views}", gpt_step, {library: 1 / most}, ours=f"{library} {view}")
    for library, whose in (("wb", ""), ("torch", "PyTorch's "))
    for view, views, most in (("layers", "the layers and memory views", 1.3), ("values", "the values view", 2))
]
