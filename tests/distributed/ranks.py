"""What each rank runs: `mpiexec -n 2 python ranks.py SCENARIO`."""

import contextlib
import copy
import importlib
import math
import os
import signal
import sys
import time

import pytest

import tensor_workbench as wb
import tensor_workbench.distributed as dist
from tensor_workbench import nn
from tensor_workbench.nn.parallel import DistributedDataParallel
from tensor_workbench.testing import assert_close


def collectives(rank, size):
    total = size * (size + 1) // 2
    for dtype in (wb.float32, wb.float16, wb.bfloat16, wb.int64):
        x = wb.full((2, 3), rank + 1, dtype=dtype)
        dist.all_reduce(x[:, 1], async_op=True).wait()
        assert x[0].tolist() == [rank + 1, total, rank + 1]
    for op, expected in [("MAX", size), ("MIN", 1), ("AVG", total / size), ("PRODUCT", [1, 1, 2, 6][size])]:
        dist.all_reduce(x := wb.tensor(rank + 1.0), dist.ReduceOp[op])
        assert x.item() == expected
    dist.broadcast(x := wb.tensor([rank == 1, False]), src=1)
    assert x.tolist() == [True, False]
    dist.all_gather(pieces := [wb.zeros(2) for _ in range(size)], wb.full((2,), float(rank)))
    assert [piece[1].item() for piece in pieces] == list(range(size))
    dist.reduce_scatter(x := wb.zeros(2), [wb.full((2,), float(i * (rank + 1))) for i in range(size)])
    assert x.tolist() == [rank * total] * 2
    sending = dist.isend(wb.tensor([rank]), (rank + 1) % size)
    x = wb.tensor([-1])
    assert dist.recv(x) == x.item() == (rank - 1) % size and sending.wait()
    pair = dist.new_group([0, size - 1])
    dist.all_reduce(x := wb.ones(1), group=pair)
    assert x.item() == (2 if rank in (0, size - 1) else 1)
    shares = []
    dist.all_gather_object(shares, list(dist.DistributedSampler(range(7))))
    assert {i for share in shares for i in share} == set(range(7)) and len({len(share) for share in shares}) == 1
    assert wb.get_num_threads() <= max(1, os.cpu_count() // size)
    dist.barrier()


def exchanges(rank, size):
    for op, dtype in [("MAX", wb.float32), ("MIN", wb.float64), ("MAX", wb.bfloat16)]:
        rows = wb.tensor(
            [[wb.nan if r == i else -r for i in range(size)] + [-2.5 - r, r] for r in range(size)], dtype=dtype
        )
        expected = rows.amax(0) if op == "MAX" else rows.amin(0)
        dist.all_reduce(x := rows[rank].clone(), dist.ReduceOp[op])
        dist.reduce_scatter(y := wb.empty_like(x), [rows[rank]] * size, dist.ReduceOp[op])
        assert_close([x, y], [expected] * 2, equal_nan=True)
    dist.reduce(x := wb.ones([1] * rank), 1)
    assert x.item() == (size if rank == 1 else 1)
    dist.gather(wb.tensor([rank, 1]), pieces := [wb.tensor([0, 0]) for _ in range(size)] if rank == 1 else None, 1)
    dist.scatter(x := wb.tensor([0, 0]), pieces and pieces[::-1], 1)
    assert x.tolist() == [size - 1 - rank, 1]
    uneven = [r + 1 for r in range(size)]
    dist.all_to_all_single(x := wb.zeros(sum(uneven)), wb.full((size * (rank + 1),), float(rank)), uneven)
    assert x.tolist() == [r for r in range(size) for _ in range(r + 1)]
    dist.all_to_all(pieces := [wb.zeros(()) for _ in range(size)], [wb.tensor(10.0 * rank + r) for r in range(size)])
    assert pieces == [10 * r + rank for r in range(size)]
    dist.broadcast_object_list(objects := [rank, "a" * rank], 1)
    dist.scatter_object_list(mine := [None], list("abc"[:size]) if rank == 0 else None)
    assert objects == [1, "a"] and mine == ["abc"[rank]]
    if rank < 2:
        (dist.recv_object_list if rank else dist.send_object_list)(mine, 1 - rank)
        assert mine == ["a"]


def shared_statistics(rank, size):
    whole, rows = batch(0, 5).requires_grad_(), [slice(2), slice(2, 5), slice(0)][rank]
    alone, mine = nn.BatchNorm1d(4).double(), whole[rows].detach().requires_grad_()
    together = nn.SyncBatchNorm.convert_sync_batchnorm(nn.Sequential(copy.deepcopy(alone)))[0]
    expected, result = alone(whole), together(mine)
    (expected**3).sum().backward()
    (result**3).sum().backward()
    dist.all_reduce(together.weight.grad)
    assert_close([result, mine.grad, together.weight.grad], [expected[rows], whole.grad[rows], alone.weight.grad])
    assert_close(together.state_dict(), alone.state_dict())


class Model(nn.Module):
    """Its layers are defined out of order, two share a weight, one is never used and one only by some inputs."""

    def __init__(self):
        super().__init__()
        self.last, self.first, self.tied, self.never, self.some = (nn.Linear(4, 4) for _ in range(5))
        self.tied.weight = self.first.weight
        self.register_buffer("scale", wb.rand(()) + 1)

    def forward(self, x, extra):
        h = self.tied(self.first(x).tanh()) * self.scale
        return self.last(self.some(h) if extra else h).square().mean()


def trainer(rank, size, compiled):
    wb.manual_seed(rank)
    ddp = DistributedDataParallel(Model().double(), bucket_cap_mb=1e-4, find_unused_parameters=True)
    optimizer = wb.optim.Adam(ddp.parameters(), lr=0.05)

    def step(x):
        optimizer.zero_grad()
        with ddp.no_sync():
            ddp(x[:2], rank == 1).backward()
        loss = ddp(x[2:], False)
        loss.backward()
        optimizer.step()
        return loss.detach()

    return ddp, optimizer, wb.compile(step) if compiled else step


def batch(number, size):
    return wb.randn(size, 4, 4, dtype=wb.float64, generator=wb.Generator().manual_seed(number))


def compiled_collectives(rank, size):
    def exchange(x, parts):
        y = x.exp() * (dist.get_rank() + 1)
        dist.all_reduce(y)
        dist.all_gather(parts, y[0] + rank)
        dist.broadcast(x, 0)
        return y / dist.get_world_size() + parts[-1]

    compiled = wb.compile(exchange, fullgraph=True)
    # The first rank alone compiles, so each call of its must make the very collectives that an eager one does.
    for rows in [3] * 5 + list(range(4, 24)):
        x, parts = wb.full((rows, 2), rank / 2), [wb.empty(2) for _ in range(size)]
        total = sum(math.exp(r / 2) * (r + 1) for r in range(size))
        assert_close((exchange if rank else compiled)(x, parts), wb.full((rows, 2), total / size + total + size - 1))
        assert_close((x, parts), (wb.zeros(rows, 2), [wb.full((2,), total + r) for r in range(size)]))
    assert rank or compiled.stats.replays > 10, compiled.stats


def training(rank, size):
    for compiled in (False, True):
        ddp, _, step = trainer(rank, size, compiled)
        alone = copy.deepcopy(ddp.module)
        optimizer, guess = wb.optim.Adam(alone.parameters(), lr=0.05), ddp._reducer.layout()
        for number in range(4):
            whole = batch(number, size)
            step(whole[rank])
            optimizer.zero_grad()
            (sum(alone(x[:2], r == 1) + alone(x[2:], False) for r, x in enumerate(whole)) / size).backward()
            optimizer.step()
            assert_close(ddp.module.state_dict(), alone.state_dict())
        layouts = []
        dist.all_gather_object(layouts, ddp._reducer.layout())
        assert layouts == [layouts[0]] * size and guess[0][0] == "some.bias" and layouts[0][0][0] == "last.bias"
        assert ddp.module.never.weight.grad is None
    with wb.trace() as trace:
        step = trainer(rank, size, False)[2]
        for number in range(2):
            step(batch(number, size)[rank])
    merged = dist.gather_trace(trace)
    assert {f"rank {r}{lane}" for r in range(size) for lane in ("", " network")} == {
        e.data["lane"] for e in merged.events
    }
    last_node = [e for e in trace.events if e.kind == "backward"][-1]
    during = range(trace.events[last_node.parent].start_ns, last_node.start_ns)
    assert any(e.kind == "collective" and e.start_ns in during for e in trace.events), "no bucket left early"
    strict = DistributedDataParallel(Model())
    with pytest.raises(dist.DistError, match=r"never\.weight.*find_unused_parameters"):
        strict(wb.ones(1, 4), True).backward()


def everything(rank, size):
    collectives(rank, size)
    exchanges(rank, size)
    shared_statistics(rank, size)
    compiled_collectives(rank, size)
    training(rank, size)


def resumable(rank, size, path, fate):
    ddp, optimizer, step = trainer(rank, size, False)
    if fate == "resume":
        saved = wb.load(path)
        ddp.module.load_state_dict(saved["model"])
        optimizer.load_state_dict(saved["optimizer"])
    for number in range(2 if fate == "resume" else 0, 5):
        if number == 2 and fate == "kill" and rank == 0:
            wb.save({"model": ddp.module.state_dict(), "optimizer": optimizer.state_dict()}, path)
        if number == 4 and fate == "kill":
            dist.barrier()
            if rank == 1:
                os.kill(os.getpid(), signal.SIGKILL)
        loss = step(batch(number, size)[rank])
        if rank == 0:
            print(f"loss {number} {loss.item()!r}", flush=True)


def stall(rank, size):
    dist.barrier()
    impatient = dist.new_group(timeout=1)
    time.sleep(600 * rank)
    dist.all_reduce(wb.ones(3), group=impatient)


def mismatch(rank, size):
    dist.all_reduce(wb.ones(4 if rank == 1 else 3))


def restricted(rank, size):
    """MPI allows calls only from the thread that initialised it."""
    from mpi4py import MPI

    assert MPI.Query_thread() == MPI.THREAD_FUNNELED and not MPI.Is_thread_main()
    assert dist._mpi.call(MPI.Is_thread_main)
    collectives(rank, size)


if __name__ == "__main__":
    if sys.argv[1] == "restricted":
        importlib.import_module("mpi4py").rc.thread_level = "funneled"
    if sys.argv[1] == "absent":
        with contextlib.suppress(KeyError):
            time.sleep(600 * int(os.environ.get("PMI_RANK") or os.environ["OMPI_COMM_WORLD_RANK"]))
        dist.init_process_group(timeout=1)
    dist.init_process_group(timeout=120)
    globals()[sys.argv[1]](dist.get_rank(), dist.get_world_size(), *sys.argv[2:])
    print("finished", flush=True)
