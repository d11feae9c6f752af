"""What a GPU did, from traces written as torch.profiler writes them."""

import json
import threading
import time
from types import SimpleNamespace

import pytest

import tensor_workbench as wb
from support import require
from tensor_workbench._traces.device_work import short_name
from tensor_workbench._traces.display import payload
from views.samples import gpu_records, gpu_span


@pytest.fixture
def load(tmp_path):
    def load(records, **more):
        (tmp_path / "gpu.json").write_text(json.dumps({**more, "traceEvents": records}))
        return wb.load_trace(tmp_path / "gpu.json")

    return load


def view(trace):
    return next(view for view in payload(trace)["views"] if view["id"] == "device")


def test_a_gpu_trace_leads_with_its_device(load):
    trace = load(gpu_records(), deviceProperties=[{"id": 0, "name": "A card"}])
    assert str(trace).splitlines()[0] == (
        "The GPU was busy for 300 µs over 1.00 ms (30%), 100 µs of that on copies. "
        "The top kernel is `sgemm`, 150 µs in 1 call from `aten::addmm`. "
        "The longest idle gap is 500 µs: the host spent 90% of it in `cudaMalloc` under `aten::linear`."
    )
    data = view(trace)["data"]
    assert data["devices"][0]["name"] == "A card"
    assert [(row["name"], row["operators"]) for row in data["kernels"]] == [
        ("sgemm", [["aten::addmm in aten::linear", 150_000]]),
        ("elementwise<4, Relu<float> >", [["aten::relu", 100_000]]),
    ]
    assert [(row["bytes"], row["operators"][0][0]) for row in data["copies"]] == [(4096, "aten::copy_")]
    assert sum(gap["ns"] for gap in data["gaps"]) == 700_000
    assert sum(data["devices"][0]["tracks"]["kernel"]["percent"]) / 480 == pytest.approx(20, abs=0.1)


@pytest.mark.parametrize("suffix", [".wbtrace", ".fxt", ".json"])
def test_a_converted_trace_says_the_same(load, tmp_path, suffix):
    trace = load(gpu_records())
    trace.save(tmp_path / f"copy{suffix}")
    assert str(wb.load_trace(tmp_path / f"copy{suffix}")) == str(trace)


@pytest.mark.parametrize("spelling", [str, float])
def test_ids_may_be_text_or_floats(load, spelling):
    records = gpu_records()
    for record in records:
        record["args"] = {key: value if key == "bytes" else spelling(value) for key, value in record["args"].items()}
    assert str(load(records)) == str(load(gpu_records()))


def test_a_gap_is_not_blamed_on_a_thread_that_only_waits(load):
    records = [*gpu_records(), gpu_span("python_function", "threading.py(320): wait", 0, 1000, tid=2)]
    assert "cudaMalloc" in view(load(records))["data"]["gaps"][0]["why"]


def test_a_gap_is_not_blamed_on_the_host_that_had_launched_its_work(load):
    records = [
        gpu_span("cuda_runtime", "cudaLaunchKernel", 0, 5, correlation=1),
        gpu_span("cuda_runtime", "cudaLaunchKernel", 5, 5, correlation=2),
        gpu_span("cuda_runtime", "cudaDeviceSynchronize", 10, 990),
        gpu_span("kernel", "first", 10, 10, tid=7, correlation=1),
        gpu_span("kernel", "second", 900, 100, tid=7, correlation=2),
    ]
    assert "launched already" in view(load(records))["finding"]


def test_several_devices_and_communication_that_nothing_hides(load):
    records = [
        gpu_span("kernel", "gemm", 0, 400, tid=7, device=1),
        gpu_span("kernel", "ncclDevKernel_AllReduce", 300, 400, tid=8, device=1),
        gpu_span("Kernel", "gemm", 0, 1000, tid=9, device=0) | {"ts": 1_700_000_000_000_900, "dur": 100},
    ]
    assert view(load(records))["finding"].startswith(
        "GPU 1, the busiest, was busy for 700 µs over 1.00 ms (70%), 300 µs of that on communication alone."
    )


@pytest.mark.parametrize("length", [0, 30, 1_700_000_000_000_100])
def test_a_kernel_stamped_zero_is_left_out(load, length):
    with pytest.warns(UserWarning, match="stamped zero"):
        trace = load([*gpu_records(), gpu_span("kernel", "lost", 0, length, tid=7) | {"ts": 0}])
    assert "busy for 300 µs over 1.00 ms" in str(trace)


@pytest.mark.filterwarnings("error")
def test_a_trace_that_counts_from_zero_keeps_its_first_kernel(load):
    records = [gpu_span("kernel", "gemm", 0, 2_000_000) | {"ts": start} for start in (0, 3_000_000)]
    assert "busy for 4.00 s over 5.00 s" in str(load(records))


def test_a_trace_of_the_host_alone_has_no_device_view(load):
    trace = load([record for record in gpu_records() if record["cat"] == "cpu_op"])
    assert [view["id"] for view in payload(trace)["views"]] == ["profile"]


def test_a_live_profile_of_pytorch_says_the_same(monkeypatch):
    """The profiler is real, and the events that a card would give it are added to its own."""
    torch = require("torch")
    added = []

    def happened(name, start, ns, device=False, correlation=0):
        facts = {"name": name, "start_ns": start, "duration_ns": ns, "correlation_id": correlation, "device_index": 0}
        facts |= {"device_type": SimpleNamespace(name="CUDA" if device else "CPU"), "is_user_annotation": False}
        facts |= {"device_resource_id": 7 if device else threading.get_native_id(), "sequence_nr": -1}
        added.append(SimpleNamespace(**{name: lambda value=value: value for name, value in facts.items()}))

    def launch(operator, kernel, ns, correlation):
        start = time.time_ns()
        time.sleep(0.002)
        happened(operator, start, 2_000_000)
        happened("cudaLaunchKernel", start + 900_000, 200_000, correlation=correlation)
        happened(kernel, start + 1_100_000, ns, True, correlation)

    finish = torch.autograd.profiler.profile.__exit__

    def finish_with_a_card(profiler, *error):
        finish(profiler, *error)
        profiler.kineto_results = SimpleNamespace(events=lambda: added)

    monkeypatch.setattr(torch.autograd.profiler.profile, "__exit__", finish_with_a_card)
    with wb.magic_trace() as trace:
        launch("aten::copy_", "Memcpy HtoD (Pageable -> Device)", 100_000, 1)
        time.sleep(0.5)
        launch("aten::mm", "sgemm", 500_000, 2)
    finding = str(trace).splitlines()[0]
    assert finding.startswith("The GPU was busy for 600 µs") and "`sgemm`, 500 µs in 1 call from `aten::mm`" in finding
    assert "in `time.sleep(0.5)`, at test_device.py line" in finding
    assert view(trace)["data"]["copies"][0]["operators"] == [["aten::copy_", 100_000]]


def test_a_kernels_name_is_shortened():
    assert short_name("void a::(anonymous namespace)::k<b::f(int), 2>(int, c::d)") == "k<f(int), 2>"
    assert short_name("Memcpy HtoD (Pageable -> Device)") == "Memcpy HtoD (Pageable -> Device)"
