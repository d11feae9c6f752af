"""A little of everything that touches the system: threads, files, shared memory, worker processes and profiles."""

import multiprocessing
import os

import tensor_workbench as wb
from tensor_workbench.utils.data import DataLoader, TensorDataset


def add_one(x):
    x += 1


if __name__ == "__main__":
    assert not hasattr(os, "register_at_fork")
    multiprocessing.set_start_method("spawn")
    wb.set_num_threads(2)
    wb.set_jit_mode("always")
    model = wb.nn.Linear(512, 512)
    step = wb.compile(lambda x: model(x).relu().sum())
    with wb.magic_trace() as profile:
        for (x,) in DataLoader(TensorDataset(wb.ones(64, 512)), batch_size=32, num_workers=1):
            step(x).backward()
    for suffix in ("wbtrace", "json.gz", "fxt", "html"):
        profile.save(f"profile.{suffix}")
        assert len(wb.load_trace(f"profile.{suffix}").events) == len(profile.events)
    with wb.trace() as trace:
        wb.ones(2).exp()
    trace.save("trace.wbtrace")

    wb.save(model.state_dict(), "model.pt")
    wb.testing.assert_close(wb.load("model.pt", mmap=True), model.state_dict())
    shared = wb.zeros(3).share_memory_()
    child = wb.multiprocessing.Process(target=add_one, args=(shared,))
    child.start()
    child.join()
    assert shared.tolist() == [1, 1, 1]
