"""Verify CUDA on a real card within 8 minutes: versions, a first launch, the tests at large sizes, the benchmark.

It runs from the source tree, and needs only what requirements.txt lists. A stage that outlasts its share of the time
is stopped and fails. Speed targets that are missed show in the table, and do not fail.
"""

import argparse
import importlib.metadata
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
SECONDS = 470
PACKAGES = ("numpy", "numba", "numba-cuda", "cupy-cuda13x", "cuda-toolkit", "nvidia-nvjitlink", "torch")
DEVICE = """
import tensor_workbench as wb
print(wb.cuda.get_device_name(), "sm_%d%d" % wb.cuda.get_device_capability())
print("%d of %d bytes are free" % wb.cuda.mem_get_info())
"""
LAUNCH = """
import tensor_workbench as wb
x = wb.arange(4096.0).view(4, 1024)
for name, work in {
    "transfer": lambda x: x,
    "pointwise": lambda x: x * 0.5 + 1,
    "shuffles": lambda x: x.sum(-1),
    "product": lambda x: x[:, :8] @ x[:, 8:16].T,
    "fused": wb.compile(lambda x: (x * 1e-3).tanh().softmax(-1)),
}.items():
    wb.testing.assert_close(work(x.cuda()).cpu(), work(x))
    print(name, "works", flush=True)
"""


def version(package):
    try:
        return importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:
        return "absent"


class Stages:
    def __init__(self, environment, patience):
        self.environment, self.patience, self.start, self.outcomes = environment, patience, time.monotonic(), {}

    def run(self, name, until, *arguments):
        """Run Python, at most until this many seconds after the start."""
        print(f"\n== {name} ({time.monotonic() - self.start:.0f} s in)", flush=True)
        process = subprocess.Popen([sys.executable, *arguments], cwd=ROOT, env=self.environment, start_new_session=True)
        try:
            failed = process.wait(max(self.start + until * self.patience - time.monotonic(), 1))
            self.outcomes[name] = "FAILED" if failed else "passed"
        except subprocess.TimeoutExpired:
            self.outcomes[name] = "RAN OUT OF TIME"
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
        return self.outcomes[name] == "passed"


def verify(stages, dry_run):
    print(f"Python {sys.version.split()[0]};", "; ".join(f"{name} {version(name)}" for name in PACKAGES))
    if not stages.run("Device", 30, "-c", DEVICE):
        return
    launched = stages.run("First launches", 60, "-c", LAUNCH)
    if not dry_run:
        stages.environment["TENSOR_WORKBENCH_CUDA"] = "numba"
        if not stages.run("First launches, by Numba's launcher", 90, "-c", LAUNCH) and not launched:
            return
        if launched:  # Otherwise the rest still says what works with the fallback.
            stages.environment["TENSOR_WORKBENCH_CUDA"] = ""
    pytest = ["-m", "pytest", "-q", "--tb=short", "--maxfail=30", "-p", "no:cacheprovider"]
    stages.run("Streams, memory and exchange", 130, *pytest, "tests/cuda/test_runtime.py")
    # Most of the time goes to compiling kernels, which the workers share through the cache.
    workers = [] if dry_run else ["-n", str(min(len(os.sched_getaffinity(0)), 16))]
    files = [f"tests/cuda/test_{name}.py" for name in ("kernels", "programs", "operator_table")]
    stages.run("Kernels, programs and the operator table", 310, *pytest, *workers, *files)
    stages.run("Benchmark", SECONDS, "tests/benchmarks/run.py", "cuda", "--rounds", "1" if dry_run else "3")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dry-run", action="store_true", help="run this script on the emulator, at small sizes")
    dry_run = parser.parse_args().dry_run
    environment = os.environ | {
        "PYTHONPATH": os.pathsep.join(str(ROOT / name) for name in ("workbench", "kernels")),
        "TENSOR_WORKBENCH_CUDA": "emulate" if dry_run else "",
        "TEST_ON_HARDWARE": "1",
        "OMP_NUM_THREADS": "1",
    }
    stages = Stages(environment, patience=10 if dry_run else 1)
    verify(stages, dry_run)
    print(f"\n== Summary ({time.monotonic() - stages.start:.0f} s in)")
    print("\n".join(f"{outcome:>15}  {name}" for name, outcome in stages.outcomes.items()))
    if dry_run:
        print("This was the emulator: it verifies no hardware, and its times mean nothing.")
    return any(outcome != "passed" for outcome in stages.outcomes.values())


if __name__ == "__main__":
    sys.exit(main())
