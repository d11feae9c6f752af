"""Events written out by hand from the schema, so that a view can be tested apart from what emits them."""

from tensor_workbench._base.events import Event
from tensor_workbench._base.location import Location
from tensor_workbench._traces.trace import Trace


def line(number, text):
    return Location("model.py", number, "step", text)


def tensor(name, *shape):
    return {"name": name, "shape": list(shape), "dtype": "float32", "device": "cpu"}


def op(name, location=None, parent=None, ns=1000, size=4, **data):
    route = [{"key": "CPU", "action": "kernel", "why": "x is on the cpu"}]
    data = {"inputs": [tensor("x", size)], "outputs": [tensor("out", size)], "route": route} | data
    return Event("op", name, 0, ns, parent, location, data)


def batched(name, *sizes):
    """A size is a number, or the label and size of a batch axis."""
    axes = [{"id": size[0], "label": size[0]} if isinstance(size, tuple) else None for size in sizes]
    physical = [size[1] if isinstance(size, tuple) else size for size in sizes]
    return {"name": name, "shape": [n for n in sizes if isinstance(n, int)], "physical": physical, "axes": axes}


def batching():
    i, j, k = ("i", 3), ("j", 5), ("k", 7)
    product = {"inputs": [batched("a", i, k), batched("b", k, j)], "outputs": [batched("out", i, j)]}
    looped = {"inputs": [batched("x", i, 2)], "outputs": [batched("out", i, 2)], "rule": "fallback", "loops": 3}
    first, second = line(1, "c = (a[i, k] * b[k, j]).sum(k)"), line(2, "d = mine(x)")
    events = [
        Event(
            "batch", "sum", 0, 1000, None, first, product | {"rule": "matmul", "contracted": ["k"], "copied_bytes": 84}
        ),
        Event("backward", "MineBackward", 0, 3000, None, second),
        Event("batch", "mine", 0, 3000, 1, line(9, "loss.backward()"), looped),
    ]
    return Trace(events, view="batching")


def call(outcome, ns=2000, **data):
    return Event("call", "step", 0, ns, None, line(3, "step(x)"), {"outcome": outcome} | data)


def miss(source, old, new):
    return {"source": source, "old": old, "new": new, "fix": f"keep `{source}` fixed"}


def guards():
    kernels = [{"name": "fused_0", "operators": ["mul", "exp"], "source": "def fused_0(x):\n    return exp(x * 2)"}]
    events = [call("compile", 9_000_000, kernels=kernels), *(call("replay") for _ in range(5))]
    events.append(call("compile", 8_000_000, misses=[miss("x.dtype", "float32", "float64"), miss("scale", "1", "2")]))
    return Trace(events, view="guards")


def nans():
    data = {
        "value": "nan",
        "index": [2],
        "inputs": [{"name": "input", "value": "-1.0"}],
        "phase": "forward",
        "explanation": "The logarithm of a negative number is NaN.",
        "path": [{"name": "sum", "location": line(5, "loss = y.sum()")._asdict()}],
    }
    where = line(4, "y = x.log()")
    return Trace([op("log", where), Event("nan", "log", 0, 0, 0, where, data)], view="nans")


def gpu_span(category, name, start, length, tid=1, **args):
    return {"ph": "X", "cat": category, "name": name, "pid": 1, "tid": tid} | {
        "ts": 1_700_000_000_000_000 + start,
        "dur": length,
        "args": {"device": 0} | args,
    }


def gpu_records():
    """A copy, an allocation that starves the device, and two kernels that overlap. The host's spans fill 1 ms."""
    relu = "void at::native::elementwise<4, at::Relu<float> >(int, at::Relu<float>)"
    return [
        gpu_span("Trace", "PyTorch Profiler (0)", -500, 2000, tid="PyTorch Profiler"),
        gpu_span("cpu_op", "aten::copy_", 0, 150),
        gpu_span("cuda_runtime", "cudaMemcpyAsync", 10, 130, correlation=1),
        gpu_span("gpu_memcpy", "Memcpy HtoD (Pageable -> Device)", 20, 100, tid=7, correlation=1, bytes=4096),
        gpu_span("cpu_op", "aten::linear", 150, 470),
        gpu_span("cpu_op", "aten::addmm", 150, 465),
        gpu_span("cuda_runtime", "cudaMalloc", 155, 450),
        gpu_span("cuda_runtime", "cudaLaunchKernel", 605, 5, correlation=2),
        gpu_span("kernel", "sgemm", 620, 150, tid=7, correlation=2),
        gpu_span("cpu_op", "aten::relu", 630, 20, **{"External id": 9}),
        gpu_span("kernel", relu, 720, 100, tid=8, correlation=3, **{"External id": 9}),
        gpu_span("cuda_runtime", "cudaDeviceSynchronize", 660, 340),
        gpu_span("cuda_sync", "Context Sync", 660, 340, tid=7),
    ]
