"""The GPU, beside PyTorch eager, inductor and the card's own copy. With no device the group is empty.

A figure is the time of several calls, which end with a wait for the device. On the emulator the sizes are tiny and the
peer is PyTorch on the CPU: that tries this file, and measures nothing.
"""

import functools
import importlib.metadata
import importlib.util

from groups.compiler import adam, gelu_chain, layer_norm, softmax
from harness import Library, Workload
from models import gpt_step

import tensor_workbench as wb
from tensor_workbench_kernels.cuda import runtime

EMULATED = wb.cuda.is_emulated()
CALLS = 2 if EMULATED else 20
BIG = (8, 64) if EMULATED else (65_536, 1024)  # 268 MB, which no cache holds.
ROW = BIG[-1:]
GPTS = {
    "GPT train step": {},
    "larger GPT train step": {"layers": 6, "width": 384, "length": 256, "batch": 32, "heads": 6},
}
if EMULATED:
    GPTS = {"GPT train step": {"layers": 1, "width": 8, "length": 4, "batch": 2, "heads": 2, "vocabulary": 8}}


class OnDevice(Library):
    @functools.cached_property
    def device(self):
        return "cpu" if EMULATED and self.t is not wb else "cuda"

    def tensor(self, array):
        return super().tensor(array).to(self.device)

    def seeded(self, model):
        return super().seeded(model.to(self.device))


def repeated(setup):
    def prepare(lib):
        function = setup(OnDevice(lib.variant, 1))

        def calls():
            for _ in range(CALLS):
                result = function()
            return (result[0] if isinstance(result, tuple) else result).flatten()[:4096].cpu()

        return calls

    return prepare


def chain(function, *shapes):
    def setup(lib):
        arrays = [lib.randn(*shape, seed=i) for i, shape in enumerate(shapes)]
        fast = lib.compile(lambda *arrays: function(lib.t, *arrays))
        return lambda: fast(*arrays)

    return repeated(setup)


def peers(**targets):
    if EMULATED:
        return {"torch": None}
    on_gpu = importlib.util.find_spec("torch") and "+cpu" not in importlib.metadata.version("torch")
    return targets if on_gpu else {}


FUSED = {
    "GELU chain": chain(gelu_chain, BIG, ROW),
    "softmax": chain(softmax, BIG),
    "layer norm": chain(layer_norm, BIG, ROW, ROW),
    "Adam update": chain(adam, *[BIG] * 4),
}
WORKLOADS = [
    *(
        Workload(f"{name} ×{CALLS}", repeated(functools.partial(gpt_step, **sizes)), peers(torch=1.0), "wb.compile")
        for name, sizes in GPTS.items()
    ),
    *(
        Workload(f"fused {name} ×{CALLS}", setup, peers(torch=2.0, inductor=0.9), "wb.compile")
        for name, setup in FUSED.items()
    ),
    Workload(f"tiny add ×{CALLS}", chain(lambda xp, x: x + x, (16,)), peers(torch=None)),
] * wb.cuda.is_available()

# Eager operators, and how many arrays of the full size each reads and writes.
STREAMING = {
    "add": (lambda x, y: x + y, 3),
    "broadcast add": (lambda x, y: x + y[0], 2),
    "GELU": (lambda x, y: wb.nn.functional.gelu(x), 2),
    "sum": (lambda x, y: x.sum(), 1),
    "row sums": (lambda x, y: x.sum(-1), 1),
    "column sums": (lambda x, y: x.sum(0), 1),
    "softmax": (lambda x, y: x.softmax(-1), 2),
    "layer norm": (lambda x, y: wb.nn.functional.layer_norm(x, ROW, y[0], y[1]), 2),
}


def bytes_a_second(nbytes, function, *args):
    function(*args)
    times = []
    for _ in range(5):
        start, end = wb.cuda.Event(enable_timing=True), wb.cuda.Event(enable_timing=True)
        start.record()
        for _ in range(CALLS):
            function(*args)
        end.record()
        times.append(start.elapsed_time(end) / 1e3 / CALLS)
    return nbytes / min(times)


def other_figures(wanted):
    if not wb.cuda.is_available():
        return
    x, y, driver = wb.randn(BIG, device="cuda"), wb.randn(BIG, device="cuda"), runtime.driver()
    # Between contiguous arrays, CuPy's copyto is the driver's own memcpy.
    copy = bytes_a_second(2 * x.nbytes, driver.xp.copyto, driver.view(y._data), driver.view(x._data))
    for name, (function, arrays) in STREAMING.items():
        if wanted in f"bandwidth of {name}".lower():
            rate = bytes_a_second(arrays * x.nbytes, function, x, y)
            figure = f"{rate / 1e9:.4g} GB/s, {rate / copy:.0%} of the copy's {copy / 1e9:.4g}"
            yield f"bandwidth of {name}", figure, "≥ 80%", rate >= 0.8 * copy
