"""The cost of profiling, and of loading and drawing large trace files."""

import functools
import importlib.util
import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from harness import Workload
from models import gpt_step, llama_step

small_llama_step = functools.partial(llama_step, length=64, batch=4)

WORKLOADS = [
    Workload("Small Llama step while profiling", small_llama_step, {"wb": 1 / 1.1}, ours="wb profiled"),
    Workload("Small Llama step with the ring full", small_llama_step, {"wb": None}, ours="wb full"),
    Workload("PyTorch's small Llama step while tracing", small_llama_step, {"torch": 1 / 1.5}, ours="torch traced"),
    Workload("PyTorch's small Llama step while finding NaNs", small_llama_step, {"torch": 1 / 2}, ours="torch nans"),
    Workload("GPT step while profiling", gpt_step, {"wb": 1 / 1.1}, ours="wb profiled"),
    Workload("Llama step while profiling", llama_step, {"wb": 1 / 1.1}, ours="wb profiled"),
    Workload("PyTorch's GPT step while tracing", gpt_step, {"torch": 1 / 1.5}, ours="torch traced"),
    Workload(
        "PyTorch's compiled GPT step under the guards view", gpt_step, {"inductor": 1 / 1.05}, ours="inductor guards"
    ),
]

LOAD = """
import sys, time, tensor_workbench as wb
def memory(field):
    return next(int(line.split()[1]) * 1024 for line in open("/proc/self/status") if line.startswith(field))
start, before = time.perf_counter(), memory("VmRSS")
trace = wb.load_trace(sys.argv[1])
print(time.perf_counter() - start, memory("VmHWM"), memory("VmHWM") - before)
for path in sys.argv[2:]:
    trace.save(path)
"""
PAN = """async scroller => {
    const press = key => scroller.dispatchEvent(new KeyboardEvent("keydown", { key }));
    for (const key of "www") press(key);
    const start = performance.now();
    for (let frame = 0; frame < 120; frame++) {
        press(frame % 20 < 10 ? "d" : "a");
        await new Promise(requestAnimationFrame);
    }
    return 120_000 / (performance.now() - start);
}"""


def write_chrome_trace(path, spans):
    """Stacks of eight on three threads, with the arguments that torch.profiler gives."""
    with open(path, "w") as file:
        for i in range(spans):
            stack, depth = divmod(i, 8)
            record = {"ph": "X", "cat": "cpu_op", "name": f"aten::op{i * 7919 % 53}", "pid": 1, "tid": stack % 3}
            record |= {
                "ts": 1e9 + stack * 40.001 + depth,
                "dur": 39.5 - 4 * depth,
                "args": {"External id": i, "Ev Idx": i},
            }
            file.write(("," if i else '{"traceEvents": [') + json.dumps(record))
        file.write("]}")


def load(path, *copies):
    """Seconds, peak bytes and added bytes, in a process of its own."""
    output = subprocess.run([sys.executable, "-c", LOAD, path, *copies], capture_output=True, check=True).stdout
    return [float(figure) for figure in output.split()]


def frames_per_second(file):
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.goto(file.as_uri(), timeout=120_000)
        return page.get_by_label("Timeline").evaluate(PAN, timeout=120_000)


def other_figures(wanted):
    if wanted not in "a million spans" or sys.platform != "linux":
        return
    with tempfile.TemporaryDirectory() as folder:
        small, large = Path(folder, "small.json"), Path(folder, "large.json")
        write_chrome_trace(small, 100_000)
        write_chrome_trace(large, 1_000_000)
        fxt, page = large.with_suffix(".fxt"), large.with_suffix(".html")
        loads = {"Chrome JSON": load(large, fxt, page), "FXT": load(fxt)}
        for name, (seconds, peak, _) in loads.items():
            figure = f"{seconds:.1f} s, {peak / 1e6:.0f} MB"
            yield f"Load a million spans, {name}", figure, "≤ 5 s and 1 GB", seconds <= 5 and peak <= 1e9
        time, _, memory = (ten / one for ten, one in zip(loads["Chrome JSON"], load(small), strict=True))
        figure = f"{time:.1f}× the time, {memory:.1f}× the memory"
        yield "A million spans against 100,000", figure, "linear (≤ 13×)", max(time, memory) <= 13
        if shutil.which("chromium") and importlib.util.find_spec("playwright"):
            rate = frames_per_second(page)
            yield "Pan a million spans", f"{rate:.0f} frames/s", "≥ 30 frames/s", rate >= 30
