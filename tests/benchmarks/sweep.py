"""Time every row of the operator table, and the layers' functions, beside PyTorch.

Each is timed forward and with its backward pass, small and large, contiguous and not, at shapes drawn from a seed. A
ratio is PyTorch's time over ours. `--sizes tenfold` runs at ten times the large size, and compares peak memory.
`--check` times nothing, and lists the rows whose results differ from PyTorch's, at first or once they have plans.
"""

import argparse
import contextlib
import importlib
import json
import math
import multiprocessing
import os
import re
import statistics
import sys
import time
import tracemalloc
import warnings
from dataclasses import replace
from pathlib import Path

import numpy as np
import optree

sys.path.insert(0, str(Path(__file__).parents[1]))
from layer_table import layers

import operator_table as table

LARGE = 1 << 18  # Elements in the largest operand or result.
WARMING = 16  # Calls, unless they are long. An operator is planned once its signature has repeated.
SCALES = {"small": 0, "large": 1, "tenfold": 10}


def grown(row, scale, seed):
    """The row with each size n above 1 made about `scale * n`, and with values of the same range."""
    rng = np.random.default_rng(seed)
    sizes = {n: max(round(n * scale * rng.uniform(0.8, 1.25)), n) if 1 < n < 32 else n for n in range(1000)}
    sizes |= {n: max(sizes[k] for k in range(n + 1)) for n in range(6)}  # So that indices stay in range.

    def grow(x):
        if not isinstance(x, np.ndarray) or not x.size:
            return x
        shape = tuple(sizes.get(n, n) for n in x.shape) if scale > 1 else x.shape
        if scale > 1 and x.dtype.kind in "iu":
            x = rng.integers(x.min(), sizes[x.max() + 1] if 0 < x.max() < 4 else x.max() + 1, shape)
        elif scale > 1 and x.dtype.kind == "b":
            x = rng.random(shape) < 0.5
        elif scale > 1:
            is_square = x.ndim > 1 and shape[-1] == shape[-2]
            parts = [rng.uniform(x.real.min(), x.real.max(), shape) for _ in range(1 + (x.dtype.kind == "c"))]
            x = parts[0] + 1j * parts[1] if parts[1:] else parts[0]
            x = x / shape[-1] + np.eye(shape[-1]) if is_square else x
        return np.asarray(x, {"f": np.float32, "c": np.complex64}.get(x.dtype.kind))

    args, kwargs = optree.tree_map(grow, (row.args, row.kwargs))
    return replace(row, args=args, kwargs=kwargs, after=None)


def tensors_in(value):
    return [
        x for x in optree.tree_leaves(value, lambda x: not isinstance(x, tuple | list | dict)) if hasattr(x, "numel")
    ]


class Library:
    def __init__(self, module, threads, seed):
        self.t, self.seed = importlib.import_module(module), seed
        self.t.set_num_threads(threads)
        self.clock = time.process_time if threads == 1 else time.perf_counter  # The first ignores other programs.

    def row(self, number, scale):
        if number < len(table.ROWS):
            return grown(table.ROWS[number], scale, self.seed)
        return layers(scale, self.seed)[number - len(table.ROWS)]()

    def noise(self, like):
        """The same in both libraries."""
        return self.t.tensor(np.random.default_rng(0).standard_normal(tuple(like.shape), np.float32))

    def call(self, row, contiguous, backward):
        """A function of no arguments, and its operands."""

        def convert(x):
            if not isinstance(x, np.ndarray):
                return x
            turned = not contiguous and x.ndim > 1
            tensor = self.t.tensor(np.array(x.swapaxes(-1, -2) if turned else x, order="C"))
            tensor = tensor.mT if turned else tensor if contiguous or not x.ndim else tensor.repeat_interleave(2)[::2]
            return tensor.detach().requires_grad_(backward and x.dtype.kind in "fc")

        args, kwargs = optree.tree_map(convert, (row.args, row.kwargs))
        if row.before:
            args = (row.before(args[0].detach()).requires_grad_(args[0].requires_grad), *args[1:])
        function, operands = row.resolve(self.t), tensors_in((args, kwargs))
        with self.t.no_grad():
            for x in getattr(function, "parameters", list)():
                x.copy_(self.noise(x) / x.shape[-1] ** 0.5)
        if not backward:
            return lambda: function(*args, **kwargs), operands
        inputs = [x for x in operands if x.requires_grad] + list(getattr(function, "parameters", list)())
        seeds = [
            self.t.empty_like(y).copy_(self.noise(y)) for y in tensors_in(function(*args, **kwargs)) if y.requires_grad
        ]

        def both():
            out = function(*args, **kwargs)
            outputs = [y for y in (tensors_in(out) if isinstance(out, tuple | list) else (out,)) if y.requires_grad]
            return self.t.autograd.grad(outputs, inputs, seeds, allow_unused=True)

        return both if seeds else None, operands

    def scales(self, number):
        """By the name of a size, what to grow the row by. A row whose arguments are tied to its shapes stays small."""
        if number >= len(table.ROWS):
            return SCALES
        counts = []
        with contextlib.suppress(Exception):
            for scale in (2, 4):
                function, operands = self.call(self.row(number, scale), True, False)
                counts.append(max(x.numel() for x in operands + tensors_in(function())))
        if len(counts) < 2 or counts[1] < 1.5 * counts[0]:
            return {"small": 0}
        power = max(round(math.log2(counts[1] / counts[0])), 1)
        power += table.ROWS[number].name == "cdist"  # Its work grows faster than its operands do.
        return {name: 4 * (times * LARGE / counts[1]) ** (1 / power) for name, times in SCALES.items()}

    def time(self, number, scale, variants, seconds, peers=None):
        row, times = self.row(number, scale), []
        for variant, peer in zip(variants, peers or [None] * len(variants), strict=True):
            times.append(None)
            with contextlib.suppress(Exception):  # PyTorch does not differentiate all that we do.
                function, best, calls = self.call(row, *variant)[0], math.inf, 1
                start = self.clock()
                function()
                peer = peer or self.clock() - start
                for _ in range(WARMING if peer < 0.005 else WARMING // 2 if peer < 0.02 else 0):
                    function()
                end, rounds = time.perf_counter() + seconds, 0
                while rounds < (5 if best < 0.002 else 2) or time.perf_counter() < end:
                    start = self.clock()
                    for _ in range(calls):
                        function()
                    elapsed, rounds = self.clock() - start, rounds + 1
                    best, calls = min(best, elapsed / calls), calls * (1 + (elapsed < 1e-4))
                times[-1] = best
        return times

    def results(self, number, scale, variant, calls):
        """Those of the first and the last of so many calls, or None if there are none."""
        with contextlib.suppress(Exception):
            function = self.call(self.row(number, scale), *variant)[0]
            found = [tensors_in(function()) for _ in range(calls)]
            return [[np.array(x.detach().resolve_conj().numpy()) for x in found[i]] for i in (0, -1)]

    def peak(self, number, scale, variant):
        """The most bytes that a call holds at once, with those of its operands."""
        function, operands = self.call(self.row(number, scale), *variant)
        if self.t.__name__ == "torch":
            with self.t.autograd.profiler.profile(profile_memory=True) as profile:
                function()
            changes = [x for x in profile.kineto_results.events() if x.name() == "[memory]"]
            peak = max(np.cumsum([0, *(x.nbytes() for x in sorted(changes, key=lambda x: x.start_ns()))]))
        else:
            importlib.import_module("tensor_workbench_kernels.memory").release()
            tracemalloc.start()
            function()
            peak = tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
        return int(peak) + sum(x.numel() * x.element_size() for x in operands)


def serve(connection, *how):
    warnings.simplefilter("ignore")
    library = Library(*how)
    with contextlib.suppress(EOFError):
        while True:
            method, calls = connection.recv()
            connection.send([getattr(library, method)(*args) for args in calls])


def start(module, options):
    os.environ.update(OMP_NUM_THREADS=str(options.threads), KINETO_LOG_LEVEL="6")  # PyTorch's profiler is talkative.
    ours, theirs = multiprocessing.Pipe()
    arguments = (theirs, module, options.threads, options.seed)
    multiprocessing.get_context("spawn").Process(target=serve, args=arguments, daemon=True).start()
    theirs.close()
    return lambda method, calls: (ours.send((method, calls)), ours.recv())[1]


def describe(row):
    def show(x):
        return "×".join(map(str, x.shape)) if isinstance(x, np.ndarray) else type(x).__name__ if type(x) is list else x

    arguments = [*map(show, row.args), *(f"{name}={show(x)}" for name, x in row.kwargs.items())]
    return f"{row.name}({', '.join(map(str, arguments))})"[:90]


def share_that_differs(found, expected):
    if [(x.shape, x.dtype) for x in found] != [(x.shape, x.dtype) for x in expected]:
        return 1
    shares = [0]
    for ours, theirs in zip(found, expected, strict=True):
        ours, theirs = ours.astype(complex), theirs.astype(complex)
        scale = np.median(sizes) if (sizes := np.abs(theirs[np.isfinite(theirs)])).size else 0
        shares += [1 - np.isclose(ours, theirs, 1e-3, 1e-3 * scale + 1e-6, equal_nan=True).mean()] if ours.size else []
    return max(shares)


def check(ours, theirs, number, scale, variant, work):
    [expected], [found] = (
        theirs("results", [(number, scale, variant, 2)]),
        ours("results", [(number, scale, variant, 8)]),
    )
    if expected and found and not share_that_differs(*expected):  # Draws differ from call to call.
        first, planned = (share_that_differs(each, expected[0]) for each in found)
        if first or planned:
            print(
                f"{work}, {variant}: {first:.3%} of the elements differ at first, and {planned:.3%} later", flush=True
            )


def measure(options):
    names = [row.name for row in table.ROWS] + [make().name for make in layers(0, 0)]
    numbers = [number for number, name in enumerate(names) if re.search(options.k, name)]
    numbers = numbers[options.seed % options.every :: options.every]
    ours, theirs, shapes = (
        start("tensor_workbench", options),
        start("torch", options),
        Library("tensor_workbench", 1, options.seed),
    )
    for first in range(0, len(numbers), 8):  # In turns, so that a change in the machine's speed reaches both.
        chosen, cases = numbers[first : first + 8], []
        for number, scales in zip(chosen, theirs("scales", [(number,) for number in chosen]), strict=True):
            for size in set(options.sizes) & set(scales):
                variants = [(c, b) for c in (True, False)[: 2 - (size == "tenfold")] for b in (False, True)]
                cases.append((size, (number, scales[size], variants, options.seconds)))
        for _, (number, scale, variants, _) in cases * options.check:
            for variant in variants:
                check(ours, theirs, number, scale, variant, describe(shapes.row(number, scale)))
        cases *= not options.check
        times = [theirs("time", [call for _, call in cases])]
        times.append(ours("time", [(*call, peers) for (_, call), peers in zip(cases, times[0], strict=True)]))
        for (size, (number, scale, variants, _)), *both in zip(cases, *times, strict=True):
            work = describe(shapes.row(number, scale))
            for variant, peer, own in zip(variants, *both, strict=True):
                name = work + ", strided" * (not variant[0]) + ", with backward" * variant[1]
                if peer and not own:
                    print(f"We raise an error on {name}")
                elif peer:
                    peaks = [ask("peak", [(number, scale, variant)])[0] for ask in (ours, theirs) if size == "tenfold"]
                    peak = peaks[0] / peaks[1] if peaks else None
                    yield {"work": name, "size": size, "ours": own, "ratio": peer / own, "peak": peak}


def report(rows, worst):
    print("\n| Size | Rows | At 0.8× or better | Below 0.4× | Geometric mean, capped at 4× |\n|---|--:|--:|--:|--:|")
    for size in (*SCALES, "all"):
        if ratios := [row["ratio"] for row in rows if size in (row["size"], "all")]:
            good, mean = (
                sum(x >= 0.8 for x in ratios) / len(ratios),
                statistics.geometric_mean(min(x, 4) for x in ratios),
            )
            print(f"| {size} | {len(ratios)} | {good:.0%} | {sum(x < 0.4 for x in ratios)} | {mean:.2f}× |")
    for size in SCALES:
        if chosen := sorted((row for row in rows if row["size"] == size), key=lambda row: row["ratio"])[:worst]:
            print(f"\n| Worst of the {size} | Ours, µs | Ratio |\n|---|--:|--:|")
            print(*(f"| {row['work']} | {row['ours'] * 1e6:.0f} | {row['ratio']:.2f}× |" for row in chosen), sep="\n")
    if chosen := sorted((row for row in rows if row["peak"]), key=lambda row: -row["peak"])[:worst]:
        print("\n| Greediest | Peak memory over PyTorch's |\n|---|--:|")
        print(*(f"| {row['work']} | {row['peak']:.1f}× |" for row in chosen), sep="\n")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-k", default="", metavar="REGEX", help="only the operators whose name matches")
    parser.add_argument("--sizes", nargs="+", choices=SCALES, default=["small", "large"])
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--every", type=int, default=1, metavar="N", help="only each Nth operator, from the seed on")
    parser.add_argument("--threads", type=int, default=os.cpu_count())
    parser.add_argument("--seconds", type=float, default=0.004, help="the least time for a row; the best call counts")
    parser.add_argument("--worst", type=int, default=15, help="how many rows to list")
    parser.add_argument("--check", action="store_true", help="compare results instead of times")
    parser.add_argument("--json", type=Path, help="a file for every row, one to a line")
    options = parser.parse_args()
    rows = []
    with open(options.json or os.devnull, "w", buffering=1) as file:
        for row in measure(options):
            rows.append(row)
            print(json.dumps(row), file=file)
    if not options.check:
        report(rows, options.worst)


if __name__ == "__main__":
    main()
