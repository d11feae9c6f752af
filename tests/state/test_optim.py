"""Optimizers and schedulers against PyTorch's, and from each other's checkpoints."""

import copy
import io

import numpy as np
import pytest

import tensor_workbench as wb
from support import require
from tensor_workbench import nn
from tensor_workbench.optim import lr_scheduler as schedules

torch = require("torch")
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
START = np.linspace(-1, 2, 6)


class Halving:
    """A schedule with state of its own."""

    factor = 1.0

    def __call__(self, epoch):
        self.factor /= 2
        return self.factor


def problem(lib, text, start=START):
    a, b = (lib.nn.Parameter(lib.tensor(part)) for part in (start[:4], start[4:]))
    groups = [a, b] if text.startswith("LBFGS") else [{"params": [a]}, {"params": b, "lr": 0.03}]
    optimizer = eval(f"lib.optim.{text}", {"lib": lib, "p": groups})

    def closure():
        optimizer.zero_grad()
        loss = (a.sum() * b - 1).square().sum() + (a**4).sum() + (b - 1).square().sum()
        loss.backward()
        return loss

    def run(steps):
        for _ in range(steps):
            optimizer.step(closure)
        return lib.cat([a, b]).detach().numpy()

    return optimizer, run


def transferred(state, source, target):
    stream = io.BytesIO()
    source.save(state, stream)
    return target.load(io.BytesIO(stream.getvalue()))


@pytest.mark.parametrize(
    "text",
    [
        "SGD(p, 0.01)",
        "SGD(p, 0.01, momentum=0.9, dampening=0.3, weight_decay=0.1)",
        "SGD(p, 0.01, momentum=0.5, nesterov=True)",
        "Adam(p, fused=False)",
        "Adam(p, 0.1, (0.0, 0.5), weight_decay=0.1, amsgrad=True, maximize=True)",
        "AdamW(p, 0.1, weight_decay=0.5)",
        "Adamax(p, 0.1)",
        "RMSprop(p)",
        "RMSprop(p, momentum=0.5, centered=True, weight_decay=0.1)",
        "Adagrad(p, 0.1, lr_decay=0.1, initial_accumulator_value=0.5)",
        "Adadelta(p, weight_decay=0.1)",
        "RAdam(p, 0.1, (0.9, 0.9), weight_decay=0.1, decoupled_weight_decay=True)",
        "NAdam(p, 0.1, weight_decay=0.1, momentum_decay=0.5)",
        "NAdam(p, 0.1, weight_decay=0.1, decoupled_weight_decay=True, maximize=True)",
        "ASGD(p, lambd=0.1, t0=2, weight_decay=0.1)",
        "Rprop(p, 0.3, step_sizes=(0.05, 0.4))",
        "Adafactor(p, 0.5, weight_decay=0.1)",
        "Adam(p, lib.tensor([0.125], dtype=lib.float64))",
        "LBFGS(p, 0.1, max_iter=3, history_size=4)",
    ],
)
def test_optimizer_follows_pytorch_and_resumes_from_its_checkpoints(text):
    tolerance = 1e-6 if text.startswith(("NAdam", "ASGD")) else 1e-7  # PyTorch keeps their schedules in float32.
    (ours, run_ours), (theirs, run_theirs) = problem(wb, text), problem(torch, text)
    halfway = run_theirs(4)
    np.testing.assert_allclose(run_ours(4), halfway, rtol=tolerance)
    resumed = []
    for lib, source, optimizer in ((wb, torch, theirs), (torch, wb, ours)):
        fresh, run = problem(lib, text, halfway)
        fresh.load_state_dict(transferred(optimizer.state_dict(), source, lib))
        resumed.append(run(3))
    np.testing.assert_allclose(resumed, [run_theirs(3)] * 2, rtol=tolerance)


@pytest.mark.parametrize("name", ["SGD", "Adam", "Rprop", "NAdam"])
def test_complex_parameters_are_pairs_of_real_ones(name):
    def run(lib):
        p = lib.nn.Parameter(lib.tensor([1 + 2j, -3j]))
        optimizer = getattr(lib.optim, name)([p], 0.1)
        for _ in range(3):
            (p - 1).abs().sum().backward()
            optimizer.step()
        return p.detach().numpy()

    wb.testing.assert_close(run(wb), run(torch))


def test_lbfgs_line_search_reaches_pytorchs_minimum():
    ours, theirs = (problem(lib, "LBFGS(p, line_search_fn='strong_wolfe')")[1](4) for lib in (wb, torch))
    np.testing.assert_allclose(ours, theirs, atol=1e-4)


@pytest.mark.parametrize(
    "text",
    [
        "StepLR(o, 3, 0.5)",
        "MultiStepLR(o, [2, 5, 5])",
        "ExponentialLR(o, 0.9)",
        "ConstantLR(o)",
        "LinearLR(o, 0.1, 0.0, 7)",
        "PolynomialLR(o, 8, 2.0)",
        "LambdaLR(o, [lambda e: 1 / (e + 1), lambda e: e])",
        "MultiplicativeLR(o, lambda e: 0.9)",
        "CosineAnnealingLR(o, 5, 0.001)",
        "CosineAnnealingWarmRestarts(o, 2, 2)",
        "OneCycleLR(o, [1.0, 2.0], 14)",
        "OneCycleLR(o, 1.0, epochs=2, steps_per_epoch=7, three_phase=True, anneal_strategy='linear')",
        "ReduceLROnPlateau(o, patience=1, cooldown=1, min_lr=1e-4)",
        "SequentialLR(o, [LinearLR(o, 0.1, total_iters=3), CosineAnnealingLR(o, 9), ExponentialLR(o, 0.5)], [3, 9])",
        "ChainedScheduler([ConstantLR(o, 0.1, 2), CosineAnnealingLR(o, 20)])",
        "SequentialLR(o, [ChainedScheduler([ConstantLR(o, 0.5, 2), StepLR(o, 3)]), ExponentialLR(o, 0.5)], [8])",
        "SequentialLR(o, [LinearLR(o, 0.1), MultiplicativeLR(o, lambda e: 0.9), LambdaLR(o, lambda e: e + 2)], [3, 8])",
        "SequentialLR(o, [ConstantLR(o), CosineAnnealingWarmRestarts(o, 3)], [2])",
        "CyclicLR(o, 0.01, [1.0, 2.0], 2, 3, mode='triangular2')",
        "CyclicLR(o, 0.01, 1.0, 2, scale_fn=lambda cycle: 1 / cycle)",
        "LambdaLR(o, Halving())",
        "SWALR(o, [0.5, 0.001], 8)",
        "SWALR(o, 0.5, 0, 'linear')",
    ],
)
def test_scheduler_follows_pytorch_across_a_checkpoint(text):
    def start(lib):
        optimizer = problem(lib, "Adam(p, 0.1)")[0]
        names = {"o": optimizer, "Halving": Halving, "SWALR": lib.optim.swa_utils.SWALR}
        return optimizer, eval(text, vars(lib.optim.lr_scheduler) | names)

    def history(lib, later):
        (optimizer, scheduler), rates = start(lib), []
        for epoch in range(13):
            if epoch == 6 and later:
                saved = transferred([optimizer.state_dict(), scheduler.state_dict()], lib, later)
                optimizer, scheduler = start(later)
                optimizer.load_state_dict(saved[0])
                scheduler.load_state_dict(saved[1])
            rates.append([(group["lr"], group["betas"][0]) for group in optimizer.param_groups])
            scheduler.step(*[abs(epoch - 3.0)] * ("Plateau" in text))
            assert scheduler.get_last_lr() == [group["lr"] for group in optimizer.param_groups]
        return rates

    for first, later in ((wb, wb), (torch, wb), (wb, torch)):
        np.testing.assert_allclose(history(first, later), history(torch, None), atol=1e-12)


def rates_of(make, rate, count=6):
    optimizer = wb.optim.SGD([{"params": nn.Parameter(wb.ones(1))} for _ in range(2)], rate, momentum=0.9)
    scheduler, rates = make(optimizer), []
    for _ in range(count):
        rates.append(scheduler.get_last_lr())
        scheduler.step(*[1.0] * isinstance(scheduler, schedules.ReduceLROnPlateau))
    assert optimizer.param_groups[0]["lr"] is rate or not isinstance(rate, wb.Tensor)
    return [[float(each) for each in both] for both in rates]


@pytest.mark.parametrize(
    "make",
    [
        lambda o: schedules.LambdaLR(o, [lambda e: 0.5**e, lambda e: e]),
        lambda o: schedules.SequentialLR(o, [schedules.LinearLR(o), schedules.CosineAnnealingLR(o, 4)], [2]),
        lambda o: schedules.CyclicLR(o, [0.1, 0.2], 1.0, 2),
        lambda o: schedules.OneCycleLR(o, 2.0, 8),
        lambda o: schedules.ReduceLROnPlateau(o, patience=0, min_lr=[0.01, 0]),
    ],
)
def test_a_tensor_rate_is_updated_in_place_and_follows_the_float(make):
    np.testing.assert_allclose(rates_of(make, wb.tensor(1.0)), rates_of(make, 1.0), rtol=1e-5)


def test_a_chain_can_come_later_in_a_sequence():
    def make(o):
        chain = schedules.ChainedScheduler([schedules.ConstantLR(o, 0.5, 2), schedules.ExponentialLR(o, 0.5)])
        return schedules.SequentialLR(o, [schedules.ConstantLR(o, 0.1), chain], [2])

    assert [first for first, _ in rates_of(make, 1.0)] == [0.1, 0.1, 0.5, 0.25, 0.25, 0.125]


ALL = [name for name in wb.optim.__all__ if name[0].isupper() and name not in ("Optimizer", "LBFGS")]


def after(name, start, gradients, dtype="float32", lib=wb, **options):
    p = lib.nn.Parameter(lib.tensor(start, dtype=getattr(lib, dtype)))
    optimizer = getattr(lib.optim, name)([p], **options)
    for gradient in gradients:
        p.grad = lib.tensor(gradient, dtype=p.dtype)
        optimizer.step()
    return p.detach().double().numpy()


@pytest.mark.parametrize("name", ALL)
def test_an_infinite_parameter_stays_so_and_a_huge_gradient_is_survived(name):
    decay = {} if name in ("Rprop", "SparseAdam") else {"weight_decay": 0.1}
    for options in ({}, decay):
        [[live, masked]] = after(name, [[1.0, -np.inf]], [[[1.0, 0.0]]] * 2, **options)
        assert np.isfinite(live) and live != 1 and masked == -np.inf
    for huge in (1e20, 1e30):
        options = {"centered": True} if name == "RMSprop" else {}
        assert np.isfinite(after(name, [[1.0, 1.0]], [[[huge, 1.0]], [[1.0, 1.0]], [[1.0, 1.0]]], **options)).all()


@pytest.mark.parametrize("name", ["Adam", "RMSprop", "Adadelta"])
def test_a_huge_gradient_gives_pytorchs_steps(name):
    gradients = [[1e20, 1e30], [1.0, 1.0], [1.0, 1.0]]
    np.testing.assert_allclose(after(name, [1.0, 1], gradients), after(name, [1.0, 1], gradients, lib=torch), rtol=1e-5)


@pytest.mark.parametrize("name", ["Adam", "NAdam", "RMSprop", "Adagrad", "Adamax"])
def test_float16_parameters_take_the_steps_of_float32_ones(name):
    gradients = [[2**-13, 30_000.0, 0.0], [0.0, 1.0, 0.0], [2**-13, 1.0, 0.0]]
    narrow, wide = (after(name, [1.0] * 3, gradients, dtype, lr=0.05) for dtype in ("float16", "float32"))
    np.testing.assert_allclose(narrow, wide, atol=2e-3)


@pytest.mark.parametrize(
    "name, shape, options",
    [
        ("Adafactor", (2, 3, 4), {"maximize": True}),
        ("Muon", (5, 3), {"lr": 0.1}),
        ("Muon", (3, 5), {"lr": 0.1, "nesterov": False, "adjust_lr_fn": "match_rms_adamw"}),
    ],
)
def test_optimizers_of_matrices_follow_pytorch(name, shape, options):
    start, *gradients = np.random.default_rng(0).standard_normal((4, *shape))
    ours, theirs = (after(name, start, gradients, lib=lib, **options) for lib in (wb, torch))
    np.testing.assert_allclose(ours, theirs, atol=5e-3 if name == "Muon" else 1e-6)  # Muon iterates in bfloat16.


def test_sparse_adam_updates_only_the_rows_that_were_looked_up():
    def run(lib):
        table = lib.nn.Embedding.from_pretrained(lib.arange(8.0).view(4, 2), freeze=False, sparse=True)
        optimizer = lib.optim.SparseAdam(table.parameters(), 0.1)
        for rows in ([1, 2], [2, 2], [1]):
            optimizer.zero_grad()
            table(lib.tensor(rows)).square().sum().backward()
            optimizer.step()
        return table.weight.detach().numpy()

    wb.testing.assert_close(run(wb), run(torch))


def test_hooks_run_once_around_a_step_and_a_state_dict():
    class Clipped(wb.optim.SGD):
        def step(self, closure=None):
            return super().step(closure)

    optimizer, seen = Clipped([nn.Parameter(wb.ones(1))]), []
    optimizer.register_step_pre_hook(lambda o, args, kwargs: seen.append("own") or (args, {"closure": lambda: 7}))
    optimizer.register_step_post_hook(lambda *_: seen.append("own, after"))
    optimizer.register_state_dict_post_hook(lambda o, state: state | {"note": 1})
    optimizer.register_load_state_dict_pre_hook(lambda o, state: seen.append(state["note"]))
    with (
        wb.optim.optimizer.register_optimizer_step_pre_hook(lambda *_: seen.append("all")),
        wb.optim.optimizer.register_optimizer_step_post_hook(lambda *_: seen.append("all, after")),
    ):
        assert optimizer.step() == 7
    optimizer.load_state_dict(optimizer.state_dict())
    assert copy.deepcopy(optimizer).step() is None and seen == ["all", "own", "own, after", "all, after", 1]


def test_older_state_is_brought_up_to_date():
    class Mine(wb.optim.Adam):
        def __setstate__(self, state):
            super().__setstate__(state)
            self.param_groups[0].setdefault("eps", 0.0)

    p = nn.Parameter(wb.ones(1))
    optimizer, p.grad = Mine([p], 0.1), wb.ones(1)
    state = {0: {"step": 1, "exp_avg": wb.tensor([0.1]), "exp_avg_sq": wb.tensor([0.001])}}
    optimizer.load_state_dict({"state": state, "param_groups": [{"params": [0], "lr": 0.5}]})
    optimizer.step()
    assert p.item() == pytest.approx(0.5) and optimizer.param_groups[0]["eps"] == 0


@pytest.mark.parametrize(
    ("make", "error"),
    [
        (lambda p: wb.optim.SGD([]), ValueError),
        (lambda p: wb.optim.SGD(p), TypeError),
        (lambda p: wb.optim.SGD([p * 2]), ValueError),
        (lambda p: wb.optim.SGD([{"params": p}, {"params": p}]), ValueError),
        (lambda p: wb.optim.Adam([p], -1), ValueError),
        (lambda p: wb.optim.Adam([p], betas=(1.0, 0.5)), ValueError),
        (lambda p: wb.optim.Adam([p], differentiable=True), NotImplementedError),
    ],
)
def test_bad_settings_are_refused(make, error):
    with pytest.raises(error):
        make(wb.ones(1, requires_grad=True))


def test_repeated_steps_still_notice_aliases_watchers_and_saved_values():
    p = nn.Parameter(wb.ones(2, 2).triu())
    optimizer, p.grad = wb.optim.SGD([p], 1.0), wb.zeros(2, 2)
    for _ in range(3):
        optimizer.step()
    loss = p.square().sum()
    with wb.trace() as trace:
        optimizer.step()
    assert any(event.name == "sgd" for event in trace.events)
    optimizer.step()
    with pytest.raises(wb.AutogradError):
        loss.backward()
    p.grad = p.detach().T
    for _ in range(2):
        optimizer.step()
    assert p.tolist() == [[0, 2], [-2, 0]]


@pytest.mark.parametrize(
    "text",
    [
        "StepLR(o, 2", "MultiStepLR(o, [4]", "ExponentialLR(o, 0.5", "ConstantLR(o, 0.5, 4", "LinearLR(o",
        "PolynomialLR(o, 9", "CosineAnnealingLR(o, 9", "MultiplicativeLR(o, lambda e: 0.5", "OneCycleLR(o, 1.0, 9",
        "CyclicLR(o, 0.1, 1.0, 3",
    ],
)  # fmt: skip
def test_a_scheduler_that_is_made_with_last_epoch_goes_on_as_pytorchs_does(text):
    def rates(lib):
        names = vars(lib.optim.lr_scheduler) | {"o": problem(lib, "Adam(p, 0.1)")[0]}
        first = eval(f"{text})", names)
        for _ in range(3):
            first.step()
        resumed = eval(f"{text}, last_epoch=3)", names)
        return [resumed.get_last_lr(), resumed.step() or resumed.get_last_lr()]

    np.testing.assert_allclose(rates(wb), rates(torch))


def test_a_compiled_step_runs_hooks_that_were_added_later():
    p, seen = nn.Parameter(wb.ones(2)), []
    optimizer, p.grad = wb.optim.SGD([p], 0.1), wb.ones(2)
    step = wb.compile(lambda: optimizer.step())
    for register in (optimizer.register_step_post_hook, wb.optim.optimizer.register_optimizer_step_pre_hook):
        for _ in range(4):
            step()
        with register(lambda *_: seen.append(1)):
            for _ in range(4):
                step()
    assert len(seen) == 8 and step.stats.replays
