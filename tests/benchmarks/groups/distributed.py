"""The GPT step on two single-threaded ranks, beside one rank and beside PyTorch's DistributedDataParallel on gloo."""

import importlib.util
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

WORKLOADS = []


def seconds_a_step(variant, ranks):
    with tempfile.TemporaryDirectory() as folder:
        command = [
            Path(sys.executable).with_name("mpiexec"),
            "-n",
            str(ranks),
            sys.executable,
            __file__,
            variant,
            folder,
        ]
        environment = {**os.environ, "PYTHONPATH": str(Path(__file__).parents[1]), "GLOO_SOCKET_IFNAME": "lo"}
        return float(subprocess.run(command, env=environment, capture_output=True, text=True, check=True).stdout)


def other_figures(wanted):
    if wanted not in "gpt step on two ranks" or not importlib.util.find_spec("mpi4py"):
        return
    setups = [("wb", 1), ("wb", 2), ("wb.compile", 2)] + [("torch", 2)] * bool(importlib.util.find_spec("torch"))
    rounds = [[seconds_a_step(*setup) for setup in setups] for _ in range(5)]
    one, two, compiled, *theirs = map(min, zip(*rounds, strict=True))
    yield "GPT step on two ranks, throughput over one rank", f"{2 * one / two:.2f}×", "≥ 1.7×", 2 * one / two >= 1.7
    yield "GPT step on two ranks, compiled, over eager", f"{two / compiled:.2f}×", "≥ 0.91×", two / compiled >= 1 / 1.1
    for peer in theirs:
        yield "GPT step on two ranks, throughput over PyTorch's", f"{peer / two:.2f}×", "≥ 1×", peer >= two


def one_rank(variant, folder):
    from harness import Library
    from models import gpt_step

    class Parallel(Library):
        def seeded(self, model):
            return (
                self.t.nn.parallel.DistributedDataParallel(super().seeded(model)) if size > 1 else super().seeded(model)
            )

    lib, rank, size = Parallel(variant, 1), int(os.environ.get("PMI_RANK", 0)), int(os.environ.get("PMI_SIZE", 1))
    meeting = {"init_method": f"file://{folder}/store"} if variant == "torch" else {}
    lib.t.distributed.init_process_group("gloo", rank=rank, world_size=size, **meeting)
    step, times = gpt_step(lib), []
    for _ in range(12):
        start = time.perf_counter()
        step()
        times.append(time.perf_counter() - start)
    if rank == 0:
        print(statistics.median(times[3:]))
    lib.t.distributed.destroy_process_group()


if __name__ == "__main__":
    sys.path.pop(0)  # The groups' names must not hide other modules.
    one_rank(*sys.argv[1:])
