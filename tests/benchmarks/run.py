"""Measure the workbench beside its peers, and print a Markdown table for each group in groups/.

Each library runs in a process of its own, on the same threads, in alternating rounds. A time is the best round's
median. Results are checked equal. A ratio is the peer's figure over ours, so more is better.
"""

import argparse
import contextlib
import importlib
import importlib.util
import itertools
import multiprocessing
import os
import statistics
import tempfile
import time
from pathlib import Path
from unittest import mock

import numpy as np
from harness import MODULES, serve

GROUPS = sorted(path.stem for path in Path(__file__).with_name("groups").glob("[a-z]*.py"))


class Worker:
    def __init__(self, variant, threads, cache=None):
        environment = {"OMP_NUM_THREADS": str(threads), "JAX_PLATFORMS": "cpu", "KINETO_LOG_LEVEL": "5"}
        if cache:
            environment |= {"TENSOR_WORKBENCH_CACHE": f"{cache}/wb", "TORCHINDUCTOR_CACHE_DIR": f"{cache}/inductor"}
        self.connection, theirs = multiprocessing.Pipe()
        self.process = multiprocessing.get_context("spawn").Process(target=serve, args=(theirs, variant, threads))
        with mock.patch.dict(os.environ, environment):
            self.process.start()
        theirs.close()

    def ask(self, method, *arguments):
        self.connection.send((method, arguments))
        return self.connection.recv()

    def close(self):
        self.connection.close()
        self.process.join()


def from_scratch(variant, threads, workload, address):
    """The time and the result of a first call in a new process."""
    with tempfile.TemporaryDirectory() as cache:
        for _ in range(2 if workload.measure == "warm start" else 1):
            start = time.perf_counter()
            with contextlib.closing(Worker(variant, threads, cache)) as worker:
                seconds, result = worker.ask("first", *address)
                whole = time.perf_counter() - start
    return seconds if workload.measure == "compile" else whole, result


def measure(workload, address, variants, workers, options):
    if workload.measure not in ("time", "memory"):
        figures, results = zip(*(from_scratch(v, options.threads, workload, address) for v in variants), strict=True)
    else:
        for variant in set(variants) - set(workers):
            workers[variant] = Worker(variant, options.threads)
        team = [workers[variant] for variant in variants]
        results = [worker.ask("first", *address)[1] for worker in team]
        if workload.measure == "memory":
            figures = [worker.ask("peak") for worker in team]
        else:
            figures = [float("inf")] * len(team)
            end = time.perf_counter() + options.seconds
            for done in itertools.count():
                if done >= options.rounds and time.perf_counter() > end:
                    break
                for i, worker in enumerate(team):
                    time.sleep(0.02)  # Lets the last library's threads stop spinning.
                    figures[i] = min(figures[i], worker.ask("round", 0.05))
    for variant, result in zip(variants[1:], results[1:], strict=True):
        for ours, theirs in zip(results[0], result, strict=True):
            slack = workload.tolerance * np.abs(theirs).max(initial=0)
            np.testing.assert_allclose(ours, theirs, 0, slack, err_msg=f"{workload.name}: {variant} differs")
    return figures


def show(figure, workload):
    units = [(1e6, "MB")] if workload.measure == "memory" else [(1, "s"), (1e-3, "ms"), (1e-6, "µs")]
    scale, unit = next((pair for pair in units if figure >= pair[0]), units[-1])
    return f"{figure / scale:.3g} {unit}"


def verdict(ratio, target):
    return "" if not target else f"≥ {target:.2g}×, {'met' if ratio >= target else '**missed**'}"


def is_installed(peer):
    needed = [MODULES[peer], *["onnx", peer] * (peer == "onnxruntime")]
    return all(map(importlib.util.find_spec, needed))


def run_group(group, workers, options):
    print(f"\n### {group}\n\n| Work | Ours | Peer | Theirs | Ratio | Target |\n|---|--:|---|--:|--:|---|")
    means = {}
    module = importlib.import_module(f"groups.{group}")
    for number, workload in enumerate(module.WORKLOADS):
        if options.k.lower() not in workload.name.lower():
            continue
        peers = [peer for peer in workload.peers if is_installed(peer)]
        ours, *theirs = measure(workload, (group, number), [workload.ours, *peers], workers, options)
        limit = ""
        if workload.limit:
            limit = f"≤ {show(workload.limit, workload)}, {'met' if ours <= workload.limit else '**missed**'}"
        if not peers:
            print(f"| {workload.name} | {show(ours, workload)} | | | | {limit} |", flush=True)
        for peer, figure in zip(peers, theirs, strict=True):
            cells = [workload.name, show(ours, workload), peer, show(figure, workload), f"{figure / ours:.2f}×"]
            print(f"| {' | '.join(cells)} | {verdict(figure / ours, workload.peers[peer]) or limit} |", flush=True)
        rivals = {p: x for p, x in zip(peers, theirs, strict=True) if workload.peers[p] is not None and p != "wb"}
        if workload.mean and rivals:
            means.setdefault(workload.mean, []).append(min(rivals.values()) / ours)
    for (name, target), ratios in means.items():
        mean = statistics.geometric_mean(ratios)
        print(f"| {name}: geometric mean of {len(ratios)} | | the fastest | | {mean:.2f}× | {verdict(mean, target)} |")
    # Figures that are not the time of a call, as (name, figure, target, whether it is met).
    for name, figure, target, met in (
        module.other_figures(options.k.lower()) if hasattr(module, "other_figures") else ()
    ):
        print(f"| {name} | {figure} | | | | {target}, {'met' if met else '**missed**'} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("groups", nargs="*", metavar="GROUP", help=f"any of {', '.join(GROUPS)} (default: all)")
    parser.add_argument("-k", default="", metavar="TEXT", help="only the workloads whose name contains this")
    parser.add_argument("--rounds", type=int, default=7, help="the fewest rounds")
    parser.add_argument("--seconds", type=float, default=6, help="the least time that a row's rounds take")
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    parser.add_argument("--threads", type=int, default=cores)
    options = parser.parse_args()
    if unknown := set(options.groups) - set(GROUPS):
        parser.error(f"no such group: {', '.join(unknown)}")
    print(
        f"{options.threads} threads. A ratio is the peer's figure over ours. Peers that are not installed are left out."
    )
    workers = {}
    try:
        for group in options.groups or GROUPS:
            run_group(group, workers, options)
    finally:
        for worker in workers.values():
            worker.close()


if __name__ == "__main__":
    main()
