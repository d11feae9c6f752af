"""Verify CUDA on a real card within 8 minutes: versions, a first launch, the tests at large sizes, the benchmark.

It runs from the source tree, and needs only what requirements.txt lists. A stage that outlasts its share of the time
is stopped and fails. All that is printed also goes to a file, line by line.
Speed targets that are missed show in the table, and do not fail.
"""

import argparse
import contextlib
import importlib.metadata
import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
SECONDS = 470
PACKAGES = ("numpy", "numba", "numba-cuda", "cupy-cuda13x", "cuda-toolkit", "nvidia-nvjitlink", "torch")
NOT_ON_A_CARD = ("emulator", "ptx", "without_a_card")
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


def plan(dry_run):
    """By name, the second by which each stage must end and its arguments for Python, the most telling first."""
    pytest = ["-m", "pytest", "-q", "--tb=short", "--maxfail=30", "-p", "no:cacheprovider"]
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    # Most of the time goes to compiling kernels, which the workers share through the cache.
    parallel = pytest + ([] if dry_run else ["-n", str(min(cores, 16))])
    files = {path.stem.removeprefix("test_"): str(path) for path in sorted(ROOT.glob("tests/cuda/test_*.py"))}
    runtime, programs, table, *_ = map(files.pop, ("runtime", "programs", "operator_table", *NOT_ON_A_CARD))
    return {
        "device": (30, ["-c", DEVICE]),
        "launches": (60, ["-c", LAUNCH]),
        "fallback": (90, ["-c", LAUNCH]),
        "programs": (170, [*parallel, programs]),
        "runtime": (200, [*pytest, runtime]),
        "kernels": (270, [*parallel, *files.values()]),
        "operators": (340, [*parallel, table]),
        "benchmark": (SECONDS, ["tests/benchmarks/run.py", "cuda", "--rounds", "1" if dry_run else "3"]),
    }


class Stages:
    def __init__(self, environment, results):
        self.environment, self.results, self.start, self.outcomes = environment, results, time.monotonic(), {}

    def say(self, text):
        for stream in (sys.stdout, self.results):
            stream.write(text)
            stream.flush()

    def run(self, name, until, arguments, **settings):
        """Run Python, at most until this many seconds after the start."""
        self.say(f"\n== {name} ({time.monotonic() - self.start:.0f} s in)\n")
        command, environment = [sys.executable, "-u", "-X", "faulthandler", *arguments], self.environment | settings
        output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "encoding": "utf-8", "errors": "replace"}
        process = subprocess.Popen(command, cwd=ROOT, env=environment, start_new_session=True, **output)
        copier = threading.Thread(target=lambda: [self.say(line) for line in process.stdout], daemon=True)
        copier.start()
        try:
            failed = process.wait(max(self.start + until - time.monotonic(), 1))
            self.outcomes[name] = "FAILED" if failed else "passed"
        except subprocess.TimeoutExpired:
            self.outcomes[name] = "RAN OUT OF TIME"
        finally:
            stop(process)
            copier.join(2)
        return self.outcomes[name] == "passed"


def stop(process):
    """An interrupt says where Python was. If that is in a call that never returns, an abort still does."""
    if not hasattr(os, "killpg"):
        process.kill()
        return
    for number in (signal.SIGINT, signal.SIGABRT, signal.SIGKILL):
        with contextlib.suppress(ProcessLookupError, subprocess.TimeoutExpired):
            os.killpg(process.pid, number)
            process.wait(2)


def verify(stages, options):
    stages.say(f"Python {sys.version.split()[0]}; {'; '.join(f'{name} {version(name)}' for name in PACKAGES)}\n")
    steps = plan(options.dry_run)
    fallback = {} if options.dry_run else {"TENSOR_WORKBENCH_CUDA": "numba"}
    for name in options.stage or steps:
        until, arguments = steps[name]
        until = options.seconds * (1 if options.stage else until / SECONDS) * (10 if options.dry_run else 1)
        passed = stages.run(name, until, arguments, **(fallback if name == "fallback" else {}))
        broken = name == "fallback" and stages.outcomes.get("launches", "passed") != "passed"
        if not passed and (name == "device" or broken):
            return
        if broken:  # The rest still says what works with Numba's launcher.
            stages.environment |= fallback


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dry-run", action="store_true", help="run this script on the emulator, at small sizes")
    parser.add_argument("--stage", nargs="+", choices=plan(True), help="run only these, which share all the time")
    parser.add_argument("--seconds", type=float, default=SECONDS, help="the time for all (default: %(default)s)")
    parser.add_argument("--results", type=Path, default=Path("cuda-results.txt"), help="default: %(default)s")
    options = parser.parse_args()
    inherited = [os.path.abspath(path) for path in os.environ.get("PYTHONPATH", "").split(os.pathsep) if path]
    environment = os.environ | {
        "PYTHONPATH": os.pathsep.join([str(ROOT / "workbench"), str(ROOT / "kernels"), *inherited]),
        "PYTHONIOENCODING": "utf-8",
        "TENSOR_WORKBENCH_CUDA": "emulate" if options.dry_run else "",
        "TEST_ON_HARDWARE": "1",
        "OMP_NUM_THREADS": "1",
    }
    sys.stdout.reconfigure(errors="replace")
    with open(options.results, "w", encoding="utf-8") as results:
        stages = Stages(environment, results)
        verify(stages, options)
        stages.say(f"\n== Summary ({time.monotonic() - stages.start:.0f} s in)\n")
        stages.say("".join(f"{outcome:>15}  {name}\n" for name, outcome in stages.outcomes.items()))
        if options.dry_run:
            stages.say("This was the emulator: it verifies no hardware, and its times mean nothing.\n")
    return any(outcome != "passed" for outcome in stages.outcomes.values())


if __name__ == "__main__":
    sys.exit(main())
