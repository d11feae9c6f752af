"""Whole train steps of larger models, eager and compiled."""

from harness import Workload
from models import cnn_step, gpt_step, jax_gpt_step, llama_step, resnet_step

TRANSFORMER = {"inductor": 1.1, "wb products": None}
MODELS = {
    "GPT": (lambda lib: jax_gpt_step(lib) if lib.is_jax else gpt_step(lib), TRANSFORMER | {"jax": None}),
    "Llama": (llama_step, TRANSFORMER),
    "CNN": (cnn_step, {"inductor": 0.9}),
    "ResNet": (resnet_step, {"inductor": 0.9}),
}
WORKLOADS = [
    *(Workload(f"{name} step, eager", setup, {"torch": 0.9}) for name, (setup, _) in MODELS.items()),
    *(Workload(f"{name} step, compiled", setup, peers, "wb.compile") for name, (setup, peers) in MODELS.items()),
    Workload("GPT step, compiled, peak memory", gpt_step, {"wb": 1.0}, "wb.compile", "memory"),
    Workload("GPT step, cold compile", MODELS["GPT"][0], {"inductor": 5.0, "jax": 0.5}, "wb.compile", "compile"),
]
