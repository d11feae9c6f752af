"""Optimizers and schedulers against PyTorch's, and from each other's checkpoints."""

import io

import numpy as np
import pytest

import tensor_workbench as wb
from support import require

torch = require("torch")
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
START = np.linspace(-1, 2, 6)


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
        "LBFGS(p, 0.1, max_iter=3, history_size=4)",
    ],
)
def test_optimizer_follows_pytorch_and_resumes_from_its_checkpoints(text):
    (ours, run_ours), (theirs, run_theirs) = problem(wb, text), problem(torch, text)
    halfway = run_theirs(4)
    np.testing.assert_allclose(run_ours(4), halfway, rtol=1e-7)
    resumed = []
    for lib, source, optimizer in ((wb, torch, theirs), (torch, wb, ours)):
        fresh, run = problem(lib, text, halfway)
        fresh.load_state_dict(transferred(optimizer.state_dict(), source, lib))
        resumed.append(run(3))
    np.testing.assert_allclose(resumed, [run_theirs(3)] * 2, rtol=1e-7)


@pytest.mark.parametrize("name", ["SGD", "Adam"])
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
    ],
)
def test_scheduler_follows_pytorch_across_a_checkpoint(text):
    def start(lib):
        optimizer = problem(lib, "Adam(p, 0.1)")[0]
        return optimizer, eval(text, vars(lib.optim.lr_scheduler) | {"o": optimizer})

    def history(lib):
        (optimizer, scheduler), rates = start(lib), []
        for epoch in range(13):
            if epoch == 6 and lib is wb:
                saved = transferred([optimizer.state_dict(), scheduler.state_dict()], wb, wb)
                optimizer, scheduler = start(lib)
                optimizer.load_state_dict(saved[0])
                scheduler.load_state_dict(saved[1])
            rates.append([(group["lr"], group["betas"][0]) for group in optimizer.param_groups])
            scheduler.step(*[abs(epoch - 3.0)] * ("Plateau" in text))
            assert scheduler.get_last_lr() == [group["lr"] for group in optimizer.param_groups]
        return rates

    np.testing.assert_allclose(history(wb), history(torch), atol=1e-12)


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
