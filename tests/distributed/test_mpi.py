import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import tensor_workbench as wb
from support import require
from tensor_workbench._base.events import Event
from tensor_workbench._traces.ranks import merge


def run(ranks, *arguments, **environment):
    require("mpi4py")
    beside = Path(sys.executable).with_name("mpiexec")
    mpiexec = beside if beside.exists() else require(program="mpiexec")
    command = [mpiexec, "-n", str(ranks), sys.executable, Path(__file__).with_name("ranks.py"), *arguments]
    environment = {**os.environ, "HYDRA_IFACE": "lo", **environment}
    done = subprocess.run(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, env=environment, timeout=200
    )
    return done.returncode, done.stdout


@pytest.mark.parametrize("ranks", [2, 3])
def test_collectives_and_training_match_one_process(ranks):
    status, output = run(ranks, "everything")
    assert (status, output.count("finished")) == (0, ranks), output


def test_a_killed_rank_ends_the_job_and_training_resumes(tmp_path):
    (killed, before), (resumed, after) = (run(2, "resumable", tmp_path / "state.pt", f) for f in ("kill", "resume"))
    assert killed != 0 and resumed == 0 and "finished" not in before, before + after
    losses = [re.findall(r"loss [23] .*", output) for output in (before, after)]
    assert len(losses[0]) == 2 and losses[0] == losses[1]


def test_a_stalled_rank_ends_the_job_with_the_collective_named():
    status, output = run(2, "stall")
    assert status != 0 and "DistNetworkError: distributed.all_reduce: all_reduce(float32[3], SUM) on rank 0" in output


def test_the_rank_whose_shape_differs_is_named():
    status, output = run(3, "mismatch")
    assert status != 0 and "rank 1 called all_reduce(float32[4], SUM), but rank 0" in output, output


def test_an_mpi_that_allows_one_thread_is_called_from_that_thread():
    status, output = run(2, "restricted")
    assert (status, output.count("finished")) == (0, 2), output


def test_ranks_that_fail_to_meet():
    status, output = run(2, "absent")
    assert status != 0 and "DistStoreError" in output, output


def test_a_collective_needs_a_process_group():
    with pytest.raises(wb.distributed.DistError, match="init_process_group"):
        wb.distributed.barrier()


def test_merging_aligns_clocks_and_finds_the_straggler():
    def rank(start):
        collective = Event("collective", "all_reduce", start, 1000, data={"sequence": "1"})
        return wb.Trace([Event("backward", "MulBackward", start - 500, 750), collective])

    merged = merge([rank(1000), rank(400)], [0, 900])
    assert [e.start_ns for e in merged.events if e.kind == "collective"] == [1000, 1300]
    assert "wait most for rank 1" in str(merged) and "25% of it overlapped" in str(merged)
