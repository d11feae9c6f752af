"""`torch.profiler`'s interface, as programs under `as_torch` get it."""

import itertools
import json
import subprocess
import sys
import time

import pytest

import tensor_workbench as wb
from support import require
from tensor_workbench._observers.profiler import as_pytorch as profiler


def test_rows_count_each_moment_once():
    x = wb.ones(8, 8, requires_grad=True)
    with profiler.profile(record_shapes=True) as recorded, profiler.record_function("outer"):
        with profiler.record_function("load"):
            time.sleep(0.02)
        for rows in (8, 8, 4):
            (x[:rows] @ x).sum().backward()
    rows = {row.key: row for row in recorded.key_averages()}
    assert rows["aten::matmul"].count == 3 and rows["aten::matmul"].flops == 2 * 8 * 8 * 20
    assert rows["load"].self_cpu_time_total >= 20_000 and rows["load"].cuda_time_total == 0
    assert recorded.key_averages().self_cpu_time_total == pytest.approx(rows["outer"].cpu_time_total)
    by_shape = recorded.key_averages(group_by_input_shape=True)
    assert [row.count for row in by_shape if row.key == "aten::matmul"] == [2, 1]
    assert by_shape.table(sort_by="cpu_time_total", row_limit=1).splitlines()[2].split()[0] == "outer"


def test_schedules_are_pytorchs():
    torch = require("torch")
    for wait, active, repeat, first, no_wait in itertools.product((0, 2), (1, 3), (0, 2), (0, 3), (0, 1)):
        options = {"wait": wait, "warmup": 1, "active": active, "repeat": repeat, "skip_first": first}
        ours, theirs = (lib.schedule(**options, skip_first_wait=no_wait) for lib in (profiler, torch.profiler))
        assert [ours(step).name for step in range(20)] == [theirs(step).name for step in range(20)]


def test_a_scheduled_profile_under_as_torch(tmp_path):
    script = """
import tensor_workbench; tensor_workbench.as_torch()
import torch
from torch.profiler import ProfilerActivity, profile, schedule, tensorboard_trace_handler
every = schedule(wait=1, warmup=1, active=2, repeat=2)
with profile(activities=[ProfilerActivity.CPU], schedule=every, on_trace_ready=tensorboard_trace_handler("log")) as p:
    for _ in range(10):
        torch.ones(2).exp()
        p.step()
"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    files = [json.loads(file.read_text())["traceEvents"] for file in (tmp_path / "log").iterdir()]
    assert [sum(event.get("cat") == "op" and event["name"] == "exp" for event in file) for file in files] == [2, 2]
