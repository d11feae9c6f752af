"""Whole programs as people write them, against the faster of PyTorch's two modes."""

import more_programs as more
import programs
from harness import Workload

# Each with its targets, compiled and eager.
SEVEN = {
    "Compiled Llama module, training loop outside": (programs.llama_module, 1.3, 1),
    "Compiled ResNet module, training loop outside": (programs.resnet_module, 1.3, 1),
    "Step that clips, schedules and logs": (programs.step_with_effects, 1.5, 0.9),
    "Inference with new sizes on every call": (programs.changing_shapes, 1.3, 0.8),
    "Generation with a growing cache": (programs.generation, 1.5, 0.8),
    "Solver that branches on its residual": (programs.solver, 0.8, 0.7),
    "FFT and Cholesky in pointwise work": (programs.spectral, 1.2, 0.7),
}
TWENTY = [
    *(more.gan, more.accumulation, more.experts, more.beam_search, more.rollout, more.recurrent_cell),
    *(more.physics_informed, more.message_passing, more.mobile_classifier, more.moving_average),
    *(more.diffusion_sampler, more.k_means, more.adaptive_integrator, more.hamiltonian_steps, more.box_suppression),
    *(more.viterbi, more.variational_autoencoder, more.heat_equation, more.recommender, more.padded_translation),
]
NEVER_MUCH_SLOWER = {"wb": 1 / 1.1}

WORKLOADS = []
for name, (setup, compiled, eager) in SEVEN.items():
    peers = {"torch": compiled, "inductor": compiled} | NEVER_MUCH_SLOWER
    WORKLOADS.append(Workload(f"{name}, compiled", setup, peers, "wb.compile", tolerance=1e-3))
    WORKLOADS.append(Workload(f"{name}, eager", setup, {"torch": eager}, tolerance=1e-3))
for setup in TWENTY:
    name, peers = setup.__name__.replace("_", " ").capitalize(), {"torch": 0, "inductor": 0} | NEVER_MUCH_SLOWER
    if setup is more.physics_informed:
        del peers["inductor"]  # It has no second derivatives.
    WORKLOADS.append(Workload(name, setup, peers, "wb.compile", mean=("Other programs", 1.3), tolerance=1e-3))
