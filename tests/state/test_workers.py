import multiprocessing
import os
import random
import signal
import subprocess
import sys
import threading
import time

import numpy as np
import pytest

import tensor_workbench as wb
from support import require
from tensor_workbench.utils import data

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the datasets here are local, and so need fork")


@pytest.fixture(autouse=True)
def nothing_is_left_behind():
    def segments():
        return sum("memfd:tensor" in os.path.realpath(f"/proc/self/fd/{fd}") for fd in os.listdir("/proc/self/fd"))

    children, count = set(multiprocessing.active_children()), segments()
    yield
    assert set(multiprocessing.active_children()) <= children and segments() <= count


class Items(data.Dataset):
    def __init__(self, make, count=6):
        self.make, self.count = make, count

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        return self.make(index)


def lists(loader):
    return [batch.tolist() for batch in loader]


def test_batches_come_in_the_samplers_order_unless_any_will_do():
    slow_start = Items(lambda i: time.sleep(0.3 * (i == 0)) or i)
    assert lists(data.DataLoader(slow_start, 2, num_workers=2)) == [[0, 1], [2, 3], [4, 5]]
    arrived = lists(data.DataLoader(slow_start, 2, num_workers=2, in_order=False))
    assert arrived[0] == [2, 3] and sorted(arrived) == [[0, 1], [2, 3], [4, 5]]


def test_workers_change_neither_the_order_nor_later_draws_nor_the_dataset():
    images, seen = wb.full((6,), 8.0), []
    for workers in (2, 1, 0):
        wb.manual_seed(0)
        loader = data.DataLoader(Items(lambda i: i), 2, shuffle=True, num_workers=workers)
        seen.append((lists(loader), lists(loader), wb.rand(1).item()))
    assert seen[0] == seen[1] == seen[2]
    halving = data.DataLoader(Items(lambda i: images[i].div_(2)), 6, num_workers=1)
    assert lists(halving) == lists(halving) == [[4] * 6]


def test_each_worker_and_epoch_has_seeds_of_its_own_that_follow_the_loaders():
    def draws(_):
        assert data.get_worker_info().seed == wb.initial_seed() and wb.get_num_threads() == 1
        return wb.tensor([wb.rand(()).item(), random.random(), np.random.rand()])

    def epochs():
        loader = data.DataLoader(Items(draws, 2), None, num_workers=2, generator=wb.Generator().manual_seed(1))
        return [*np.ravel(lists(loader)), *np.ravel(lists(loader))]

    assert len(set(first := epochs())) == 12 and epochs() == first and data.get_worker_info() is None


@pytest.mark.parametrize("options", [{"batch_size": None}, {"batch_size": 2}, {"batch_size": 2, "drop_last": True}])
def test_uneven_streams_interleave_as_pytorchs_do(options):
    def batches(module):
        class Stream(module.IterableDataset):
            def __iter__(self):
                number = module.get_worker_info().id
                return iter(range(100 * number, 100 * number + [7, 0, 3][number]))

        return [np.array(batch).tolist() for batch in module.DataLoader(Stream(), num_workers=3, **options)]

    assert batches(data) == batches(require("torch").utils.data)


def test_persistent_workers_are_set_up_once_and_restart_a_pass_that_was_left():
    calls = []
    items = Items(lambda i: (i, os.getpid(), len(calls)))
    loader = data.DataLoader(items, None, num_workers=2, persistent_workers=True, worker_init_fn=calls.append)
    next(iter(loader))
    first = list(loader)
    assert first == list(loader) and [(i, count) for i, _, count in first] == [(i, 1) for i in range(6)]


def test_workers_load_no_further_ahead_than_the_prefetch_factor():
    loaded = wb.zeros(20).share_memory_()
    batches = iter(data.DataLoader(Items(lambda i: loaded[i].add_(1), 20), num_workers=2, prefetch_factor=3))
    next(batches)
    deadline = time.monotonic() + 30
    while loaded.sum() < 7 and time.monotonic() < deadline:
        time.sleep(0.01)
    time.sleep(0.05)
    assert loaded.tolist() == [1] * 7 + [0] * 13 and len(batches) == 20


def test_large_batches_of_growing_sizes_arrive_whole_and_can_all_be_kept():
    def item(i):
        return {
            "x": wb.from_numpy(np.full(i * i * 50, i)),
            "half": wb.ones(3, dtype=wb.bfloat16),
            "text": "a" * 2000 * i,
        }

    for i, batch in enumerate(list(data.DataLoader(Items(item, 40), None, num_workers=2))):
        assert np.array_equal(batch["x"], [i] * (i * i * 50)) and batch["x"].numpy().flags.writeable
        assert len(batch["text"]) == 2000 * i


def test_an_error_keeps_its_type_and_traceback_and_the_pass_can_go_on():
    loader = data.DataLoader(Items(lambda i: {0: 0, 2: 2}[i], 3), None, num_workers=2)
    with pytest.raises(KeyError, match=r"(?s)worker process 1\.\nOriginal.*test_workers\.py") as kept:
        list(loader)
    assert kept.traceback and not multiprocessing.active_children()
    batches = iter(loader)
    with pytest.raises(KeyError):
        next(batches), next(batches)
    assert list(batches) == [2]


@pytest.mark.parametrize(
    "make, options, message",
    [
        (lambda i: os.kill(os.getpid(), signal.SIGKILL), {}, "exited unexpectedly: it was killed by SIGKILL"),
        (lambda i: sys.exit(3), {}, "status 3"),
        (lambda i: time.sleep(600), {"timeout": 0.1}, "timed out"),
        (lambda i: threading.Lock(), {}, "cannot pickle"),
        (int, {"worker_init_fn": lambda worker: 1 / 0}, "ZeroDivisionError"),
    ],
)
def test_a_worker_that_fails_is_a_clear_error(make, options, message):
    with pytest.raises(Exception, match=message):
        list(data.DataLoader(Items(make), None, num_workers=2, **options))


def test_an_interrupt_ends_the_workers_at_once():
    def interrupt(index):
        if index == 0:
            time.sleep(0.2)
            os.kill(os.getppid(), signal.SIGINT)
        time.sleep(600)

    loader = data.DataLoader(Items(interrupt), num_workers=2, persistent_workers=True)
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            list(loader)
    finally:
        signal.signal(signal.SIGINT, before)
    assert not multiprocessing.active_children()


def test_classes_with_no_file_reach_spawned_workers_which_end_with_a_killed_parent():
    program = """
import os, tensor_workbench as wb
class Squares:
    shared = wb.zeros(1).share_memory_()
    def __len__(self): return 3
    def __getitem__(self, i): return self.shared.add_(i * i).item()
loader = wb.utils.data.DataLoader(Squares(), None, num_workers=1,
    multiprocessing_context="spawn", persistent_workers=True)
print(list(loader), Squares.shared.item(), flush=True)
os.kill(os.getpid(), 9)
"""
    # The output ends only when the worker, which holds the pipe too, has gone.
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, timeout=120)
    assert done.stdout == "[0.0, 1.0, 5.0] 5.0\n", done.stderr
