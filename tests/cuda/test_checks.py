"""Checks that compiled code leaves on the device, and writes by index in place."""

import copy
import os
import subprocess
import sys
import threading

import pytest

import tensor_workbench as wb
from cuda.test_programs import assert_close, trainer


def waits(actions):
    return [action for action, data in actions if action.startswith("sync") or data.get("to") == "cpu"]


def on_device(*values):
    return wb.tensor(values, device="cuda")


def lookup(table, index):
    rows = table[index]
    return rows.sum()


def followed_lookup(table, index, log=[]):  # noqa: B006
    log.append(0)
    return lookup(table, index)


@pytest.mark.parametrize("function", [lookup, followed_lookup])
@pytest.mark.parametrize("bad", [4, -5, 1 << 40, -(1 << 63)])
def test_no_tier_waits_and_the_next_read_names_the_line(function, bad, actions):
    table, good, wrong, compiled = wb.ones(4, 3).cuda(), on_device(0, -4), on_device(1, bad), wb.compile(function)
    for call in range(9):
        totals = [compiled(table, index) for index in (wrong, good)]
        assert not waits(actions)
        with pytest.raises(wb.IndexingError, match=rf"index {bad} is .* size 4, at .*`rows = table\[index\]`"):
            totals[call % 2].item()
        assert totals[1].item() == 6  # It is raised once.
        actions.clear()
    assert bool(compiled.stats.replays) == (function is lookup)


def on_a_stream(x):
    with wb.cuda.Stream():
        x.tolist()


def in_a_replay(x, fetch=wb.compile(lambda x: (x * 2).cpu())):  # noqa: B008
    fetch(x)


@pytest.mark.parametrize(
    "read",
    [
        bool, repr, wb.Tensor.cpu, wb.nonzero, on_a_stream, in_a_replay,
        lambda x: wb.cuda.synchronize(), lambda x: wb.cuda.current_stream().synchronize(),
    ],
)  # fmt: skip
def test_each_kind_of_read_raises_the_first_failure(read):
    table, compiled = wb.ones(4).cuda(), wb.compile(lookup)
    for _ in range(3):
        read(compiled(table, on_device(1)))
    worker = threading.Thread(target=lambda: [compiled(table, on_device(index)) for index in (1, 5, 6, 1)])
    worker.start(), worker.join()
    with pytest.raises(IndexError, match="index 5 "):
        read(table[0])
    read(table[0])


def test_a_step_with_a_bad_label_changes_nothing():
    model, optimizer, step, x, y = trainer("transformer", "cuda")
    step = wb.compile(step)
    for _ in range(3):
        step(x, y)

    def state():
        return [model.state_dict(), [each["exp_avg"] for each in optimizer.state.values()]]

    before = copy.deepcopy(state())
    loss = step(x, y + 11)
    with pytest.raises(IndexError, match="cross_entropy"):
        loss.item()
    assert_close(state(), before, 0)
    step(x, y)
    assert not wb.equal(model.head.weight, before[0]["head.weight"])


def test_writes_before_the_bad_line_are_made_and_those_after_it_are_not():
    def work(early, cache, table, at, index):
        early += 1
        cache[at] = 1.0
        found = table[index]
        cache[at + 1] = found + 2
        cache[-1, :2] += 3

    table, at, compiled = wb.ones(4, 8).cuda(), on_device(5), wb.compile(work, fullgraph=True)
    for index in (0, 0, 9):
        early, cache = wb.zeros(2).cuda(), wb.zeros(1000, 8).cuda()
        before = wb.cuda.memory_allocated()
        wb.cuda.reset_peak_memory_stats()
        compiled(early, cache, table, at, on_device(index))
        assert wb.cuda.max_memory_allocated() - before < 1000
        if index:
            with pytest.raises(IndexError):
                wb.cuda.synchronize()
        assert (early.sum().item(), cache.sum().item()) == (2, 8 if index else 8 + 24 + 6)
    assert compiled.stats.replays == 2


def test_values_are_checked_too_and_a_try_block_still_catches():
    def guarded(table, index):
        try:
            return table[index]
        except IndexError:
            return table[:1] * 7

    assert wb.compile(guarded)(wb.ones(4).cuda(), on_device(4)).item() == 7
    wb.compile(lambda x: wb._assert_async(x > 0, "it must be positive"))(on_device(-1))
    with pytest.raises(wb.ArgumentError, match="it must be positive, at test_checks"):
        wb.cuda.synchronize()
    with pytest.raises(IndexError, match="size 0"):
        wb.compile(lookup)(wb.ones(0, 3).cuda(), on_device(0))


def test_an_error_that_is_never_read_is_told_at_exit():
    program = "import tensor_workbench as wb; x = wb.tensor([3]).cuda(); wb.compile(lambda x: x[x])(x)"
    environment = os.environ | ({} if os.environ.get("TEST_ON_HARDWARE") else {"TENSOR_WORKBENCH_CUDA": "emulate"})
    done = subprocess.run([sys.executable, "-c", program], env=environment, capture_output=True, text=True, check=True)
    assert "index 3 is out of range" in done.stderr


@pytest.mark.parametrize("dtype", [wb.float32, wb.float16, wb.complex64, wb.int8], ids=str)
def test_a_few_rows_are_written_in_place(dtype):
    def write(table, index, rows):
        table[index] = rows
        table.T[1:3, index] = rows[:, 0]
        table.scatter_(0, index[:, None].expand(-1, 64) + 1, rows)
        if dtype.itemsize >= 4:
            table.index_add_(0, index, rows)

    host = [wb.zeros(500, 64, dtype=dtype), wb.tensor([7, 3, 7, 498]), (wb.rand(4, 64) * 20).to(dtype)]
    card = [x.cuda() for x in host]
    before = wb.cuda.memory_allocated()
    wb.cuda.reset_peak_memory_stats()
    write(*card)
    assert wb.cuda.max_memory_allocated() - before < host[0].nbytes / 2
    write(*host)
    with pytest.raises(IndexError):
        card[0].index_copy_(0, card[1] + 2, card[2])
    assert_close(card[0], host[0])


@pytest.mark.parametrize("count", [1, 40, 600])
def test_the_last_of_repeated_indices_wins(count):
    index, source = wb.randint(0, 30, (2, count, 3)), wb.rand(2, count, 3)
    assert_close(
        wb.zeros(2, 30, 3).cuda().scatter(1, index.cuda(), source.cuda()), wb.zeros(2, 30, 3).scatter(1, index, source)
    )


@pytest.mark.parametrize(
    "use",
    [
        lambda table, index: table[index],
        lambda table, index: table.__setitem__(index, table[0] + 1),
        lambda table, index: table.index_add_(0, index, table[:2] * 2),
        lambda table, index: table.scatter_(0, index[:, None], 1.0),
        lambda table, index: wb.nn.functional.cross_entropy(table.T[:2], index),
    ],
)
def test_outside_compiled_code_even_a_planned_operator_raises_at_once(use):
    table = wb.zeros(20_000, 4).cuda()
    for _ in range(12):
        use(table, on_device(1, 2))
    before = table.clone()
    with pytest.raises(IndexError):
        use(table, on_device(1, 20_000))
    assert wb.equal(table, before)
