"""Calls whose sizes or numbers vary, or that assign to attributes, come to replay and still give the eager result."""

import collections
import dataclasses
import enum
import gc
import math
import types
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest

import tensor_workbench as wb
from tensor_workbench import nn
from tensor_workbench.testing import assert_close

SIZES = [*range(5, 30), 3, 64, 2, 1, 0, 4, 31]


def ramp(*shape):
    return wb.arange(float(math.prod(shape))).reshape(shape).sin()


def replays_at_last(f):
    return f.explain().events[-1].data["outcome"] == "replay"


class Level(enum.IntEnum):
    FOUR = 4


def caught(x):
    try:
        return x * (x.shape[0] & 1)
    except TypeError:
        return x * 0


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x * 2 if x.shape[0] > 20 else x + x.shape[0],
        lambda x: x[: x.shape[0] // 2] / (x.shape[0] + 1) ** 0.5,
        lambda x: x + wb.arange(x.size(0))[:, None] - max(x.numel(), 30),
        lambda x: (x.reshape(x.shape[0] * 3), x.shape, x.shape[0] % 3),
        lambda x: wb.zeros(len(x), 1) + x * len([x, x]) / max(len(x), 1),
        lambda x: wb.cat(x.chunk(2)).flip(0) * wb.tensor([[x.shape[0]]]) + nn.functional.pad(x, (0, 0, 1, 0))[:-1],
    ],
)
def test_the_functions_own_decisions_on_sizes_become_guards(function):
    f = wb.compile(function)
    for rows in [*SIZES, *range(40, 50), *range(6, 20), 21, 20, 19]:
        assert_close(f(ramp(rows, 3)), function(ramp(rows, 3)))
    assert f.stats.replays > 15


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x * (x.shape[0] in {3, 4, 64}),
        lambda x: x * {(4, 3): 5}.get(x.shape, 1),
        lambda x: x * (type(x.shape[0]) is int and x.shape[0] > 30),
        lambda x: x * (x.shape[0] == Level.FOUR),
        lambda x: x * x.shape[0].bit_length() * getattr(x.shape[0], "value", 1),
        lambda x: sum((x * i for i in range(len(x))), x),
        lambda x: x * round(math.sqrt(x.shape[0])) * len(str(x.shape[0])),
        caught,
    ],
)
def test_what_needs_a_sizes_very_value_stays_right(function):
    f = wb.compile(function)
    for rows in SIZES:
        assert_close(f(ramp(rows, 3)), function(ramp(rows, 3)))


class Cached(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear, self.past, self.steps, self.slots = nn.Linear(4, 4), None, 0, {"last": [None]}

    def forward(self, x):
        y = self.linear(x)
        self.past = y if self.past is None else wb.cat([self.past, y])
        self.steps += 1
        self.slots["last"][0] = (y, self.steps)
        return self.past.softmax(0).amax(0, keepdim=True) + self.steps


def pair(make):
    ours, theirs = make(), make()
    ours.load_state_dict(theirs.state_dict())
    return ours, theirs


@pytest.mark.parametrize("through", ["module", "closure", "in place"])
def test_a_growing_cache_and_a_counter_replay(through):
    model, eager = pair(Cached)
    if through == "in place":
        model.compile()
    f = {"module": wb.compile(model), "closure": wb.compile(lambda x: model(x)), "in place": model}[through]
    with wb.no_grad():
        for step in range(60):
            if step == 45:
                model.past = eager.past = None
                model.steps = eager.steps = 1000
            assert_close(f(ramp(1, 4) + step), eager(ramp(1, 4) + step))
            assert_close((model.past, model.slots), (eager.past, eager.slots))
            assert type(model.steps) is int and model.steps == eager.steps
    assert (model.forward.__func__ if through == "in place" else f).stats.replays > 35


def test_a_position_that_is_an_argument_and_a_float_that_is_a_variable_replay():
    cache, expected, scale = wb.zeros(40, 3), wb.zeros(40, 3), 1.0

    def write(cache, x, position):
        cache[position] = x * scale
        return cache[: position + 1].sum(0) if scale < 30 else cache[position]

    f = wb.compile(write)
    for position in range(40):
        scale = position + 0.5
        assert_close(f(cache, ramp(3), position), write(expected, ramp(3), position))
    assert_close(cache, expected)
    assert f.stats.replays > 15
    with pytest.raises(IndexError) as error:
        f(cache, ramp(3), 40)
    assert "cache[position] = x * scale" in str(error.traceback[-1].statement)


def test_a_whole_step_with_new_lengths_replays_and_trains_as_eager_does():
    def trainer(model):
        optimizer = wb.optim.Adam(model.parameters(), 0.1)

        def step(tokens):
            optimizer.zero_grad()
            (loss := model(tokens).pow(2).mean()).backward()
            optimizer.step()
            return loss

        return step, optimizer

    models = pair(lambda: nn.Sequential(nn.Embedding(50, 4), nn.Linear(4, 2)))
    (step, ours), (eager, theirs) = map(trainer, models)
    f = wb.compile(step)
    for length in range(3, 40):
        ours.param_groups[0]["lr"] = theirs.param_groups[0]["lr"] = 1 / length
        assert_close(f(wb.arange(length)), eager(wb.arange(length)))
    assert replays_at_last(f)
    with pytest.raises(IndexError):
        f(wb.arange(51))
    assert_close(models[0].state_dict(), models[1].state_dict())


def test_a_module_with_new_sizes_and_its_backward_pass_outside():
    model, eager = pair(lambda: nn.Sequential(nn.Linear(3, 5), nn.GELU(), nn.LayerNorm(5)))
    f = wb.compile(model)
    for rows in range(2, 24):
        for each in (f, eager):
            each(ramp(rows, 3)).pow(3).mean().backward()
        assert_close(model[0].weight.grad, eager[0].weight.grad)
    assert replays_at_last(f)


@dataclasses.dataclass
class Tally:
    count: int = 0


tally, stack, shift = Tally(), [], 0


class ReachesGlobals(nn.Module):
    def forward(self, x):
        tally.count += 1
        stack.append(x.shape[0])
        return x * stack.pop() + tally.count + shift


def test_state_that_a_method_reaches_through_its_globals_changes_once_a_call():
    global shift
    module, tally.count = ReachesGlobals(), 0
    f = wb.compile(lambda x: module(x) + shift)
    for shift in range(2, 40):
        assert_close(f(ramp(shift)), ramp(shift) * shift + shift - 1 + 2 * shift)
    assert (tally.count, stack) == (38, [])


@pytest.mark.filterwarnings("ignore::tensor_workbench.RecompileWarning")
def test_a_global_number_that_a_method_reads_too_is_not_left_free():
    global shift

    class Shifts:
        def __call__(self, x):
            return x + shift

    shifts = Shifts()
    f = wb.compile(lambda x: shifts(x) * shift)
    for shift in range(2, 30):
        assert_close(f(ramp(3)), (ramp(3) + shift) * shift)


def test_other_changes_keep_the_python_running():
    log, table, box = [], collections.OrderedDict(a=1, b=2), types.SimpleNamespace(n=0)

    def effects(x):
        box.n += 1
        log.append(box.n)
        table.move_to_end(next(iter(table)))
        return x + 1

    f = wb.compile(effects)
    for rows in range(2, 31):
        f(wb.ones(rows))
    assert (log, list(table), f.stats.replays) == (list(range(1, 30)), ["b", "a"], 0)


def test_threads_with_sizes_of_their_own_share_inputs():
    model, inputs, wrong = nn.Linear(3, 2), [ramp(rows, 3) for rows in range(2, 60)], []
    f = wb.compile(model)

    def serve(start):
        with wb.no_grad():
            wrong.extend(x for x in inputs[start:] + inputs[:start] if not wb.allclose(f(x), model(x), atol=1e-6))

    with ThreadPoolExecutor(4) as pool:
        for _ in range(20):  # A round may be over before the thread that compiles is done.
            if f.stats.replays <= 50:
                list(pool.map(serve, range(0, 36, 9)))
    assert not wrong and f.stats.replays > 50


def test_a_family_holds_no_model_and_no_tensor():
    f, model = wb.compile(lambda model, x: model(x)), Cached()
    with wb.no_grad():
        for _ in range(20):
            f(model, ramp(1, 4))
    assert replays_at_last(f)
    held = [weakref.ref(each) for each in (model, model.linear.weight._data, model.past._data)]
    del model
    gc.collect()
    assert [each() for each in held] == [None] * 3


@pytest.mark.parametrize(
    "function",
    [
        lambda x, n: x == n,
        lambda x, n: x < n,
        lambda x, n: x.clamp(max=n),
        lambda x, n: x.expand(400, 2, 3)[n, :, wb.tensor([0, 2])],
        lambda x, n: x.expand(2, 400, 3)[wb.tensor([0]), n, :],
    ],
)
@pytest.mark.parametrize("compiles", [False, True])
def test_an_integer_that_varies_keeps_an_integers_rules(function, compiles):
    x, f = wb.tensor([44, 200, 255], dtype=wb.uint8), wb.compile(function) if compiles else function
    for n in range(10, 40):
        f(x, n)
    for n in (44, 300, 255, 256):
        assert f(x, n).tolist() == function(x.long(), n).tolist()


def test_the_guards_view_says_what_varies_or_which_line_keeps_it_from_replaying():
    def finding(function):
        f = wb.compile(function)
        for rows in range(2, 40):
            f(wb.ones(rows, 3))
        return str(f.explain()).splitlines()[0]

    assert "One replay lets `x` vary" in finding(lambda x: x.exp() / x.shape[0])

    def divides(x):
        return x.exp() / math.sqrt(x.shape[0])

    assert all(words in finding(divides) for words in ("the very value of a size", "math.sqrt(x.shape[0])"))
