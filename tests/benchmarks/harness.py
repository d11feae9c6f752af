"""What a benchmark is made of, and how one library measures it inside a process of its own."""

import contextlib
import functools
import importlib
import statistics
import time
import tracemalloc
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

# A variant is a library and a way to run it.
MODULES = {
    "wb": "tensor_workbench",
    "wb traced": "tensor_workbench",
    "wb dims": "tensor_workbench",
    "wb products": "tensor_workbench",
    "wb profiled": "tensor_workbench",
    "wb full": "tensor_workbench",
    "wb layers": "tensor_workbench",
    "wb values": "tensor_workbench",
    "wb.compile": "tensor_workbench",
    "torch": "torch",
    "torch traced": "torch",
    "torch nans": "torch",
    "torch layers": "torch",
    "torch values": "torch",
    "inductor": "torch",
    "inductor guards": "torch",
    "jax": "jax",
    "onnxruntime": "torch",  # It runs what PyTorch exports.
}


@dataclass(frozen=True)
class Workload:
    """`setup(lib)` returns a function of no arguments, whose first result must agree between variants.

    `peers` maps each other variant to the least ratio of its figure to ours, or to None for no target. `measure` is
    "time" (of a warm call), "memory" (the peak), "compile" (the first call, with empty caches), or "cold start" or
    "warm start" (a whole process, with an empty or a filled cache).
    """

    name: str
    setup: Callable
    peers: dict = field(default_factory=lambda: {"torch": 1.0})
    ours: str = "wb"
    measure: str = "time"
    limit: float | None = None  # The most that our own figure may be.
    # The name and the target of a geometric mean. It takes the ratio to the fastest peer whose target is not None.
    mean: tuple[str, float] | None = None
    tolerance: float = 1e-4


@functools.cache
def _normal(shape, seed):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


class Library:
    """`t` is the library's module; `compile` is its compiler, or nothing in an eager variant."""

    def __init__(self, variant, threads):
        self.variant, self.t = variant, importlib.import_module(MODULES[variant])
        self.is_jax = variant == "jax"
        if hasattr(self.t, "set_num_threads"):
            self.t.set_num_threads(threads)

    def tensor(self, array):
        return self.t.numpy.asarray(array) if self.is_jax else self.t.tensor(array)

    def randn(self, *shape, seed=0):
        """The same numbers in every library."""
        return self.tensor(_normal(shape, seed))

    def labels(self, classes, *shape, seed=0):
        return self.tensor(np.random.default_rng(seed).integers(0, classes, shape))

    def seeded(self, model):
        """Give a module the same weights in every library."""
        with self.t.no_grad():
            for seed, parameter in enumerate(model.parameters()):
                parameter.copy_(self.randn(*parameter.shape, seed=seed) * parameter.shape[-1] ** -0.5)
        return model

    def compile(self, function):
        if self.is_jax:
            jitted = self.t.jit(function)
            return lambda *args: self.t.block_until_ready(jitted(*args))
        return self.t.compile(function) if self.variant in ("wb.compile", "inductor", "inductor guards") else function

    def context(self):
        observer = self.variant.partition(" ")[2]
        if observer in ("", "dims", "products"):
            return contextlib.nullcontext()
        wb = importlib.import_module("tensor_workbench")
        recorders = {"profiled": wb.magic_trace, "traced": wb.trace, "nans": wb.find_nans}
        recorders["full"] = functools.partial(wb.magic_trace, limit=100)  # As in a long run, which sums what it drops.
        return recorders[observer]() if observer in recorders else wb.trace(view=observer)


def as_arrays(value):
    if isinstance(value, dict):
        value = [value[key] for key in sorted(value)]
    if isinstance(value, list | tuple):
        return [array for item in value for array in as_arrays(item)]
    return [np.array(value.detach().numpy() if hasattr(value, "detach") else value)]


def products_alone(wb, step):
    """A function that makes only the matrix products of `step`, and returns that step's result."""
    factors = []

    class Products(wb.library.DispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            if "matmul" in func.__name__:
                factors.append([x.detach() for x in args])
            return func(*args, **(kwargs or {}))

    with Products():
        result = step()

    def multiply():
        for a, b in factors:
            a @ b
        return result

    assert factors
    return multiply


class Runner:
    """One workload in one variant."""

    def __init__(self, lib, workload):
        self.lib, self.workload, self.calls = lib, workload, 1
        self.function = workload.setup(lib)
        if lib.variant == "wb products":
            self.function = products_alone(lib.t, self.function)

    def first(self):
        start = time.perf_counter()
        with self.lib.context():
            result = self.function()
        return time.perf_counter() - start, as_arrays(result)

    def round(self, seconds):
        """The median time of a call, over batches of calls that are long enough to time."""
        function, samples, end = self.function, [], time.perf_counter() + seconds
        while len(samples) < 3 or time.perf_counter() < end:
            with self.lib.context():
                start = time.perf_counter()
                for _ in range(self.calls):
                    function()
                elapsed = time.perf_counter() - start
            samples.append(elapsed / self.calls)
            self.calls *= 2 if elapsed < 0.002 else 1
        return statistics.median(samples)

    def peak(self):
        """The most bytes held at once from a fresh set-up through three calls. Ours counts idle pooled buffers too."""

        def work():
            function = self.workload.setup(self.lib)
            for _ in range(3):
                function()

        if MODULES[self.lib.variant] == "torch":
            with self.lib.t.profiler.profile(profile_memory=True) as profile:
                work()
            events = [event for event in profile.profiler.kineto_results.events() if event.name() == "[memory]"]
            return np.cumsum([event.nbytes() for event in sorted(events, key=lambda event: event.start_ns())]).max()
        importlib.import_module("tensor_workbench_kernels.memory").release()
        tracemalloc.start()
        work()
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return peak


def serve(connection, variant, threads):
    """Answer (method, argument) requests until the pipe closes."""
    lib, runner = Library(variant, threads), None
    with contextlib.suppress(EOFError):
        while True:
            method, arguments = connection.recv()
            if method == "first":
                group, number = arguments
                runner, arguments = Runner(lib, importlib.import_module(f"groups.{group}").WORKLOADS[number]), ()
            connection.send(getattr(runner, method)(*arguments))
