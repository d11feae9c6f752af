import math

import pytest

import tensor_workbench as wb


def births(trace):
    return [event for event in trace.events if event.kind == "nan"]


def summary(event):
    return event.name, event.data["phase"], event.data["value"], event.data["index"]


def test_a_forward_nan_has_its_line_index_inputs_and_path():
    x = wb.tensor([[1.0, 2.0], [-3.0, 4.0]], requires_grad=True)
    with wb.find_nans() as trace:
        y = x.log()
        loss = (y.T * 2).sum()
        loss.backward()
    (birth,) = births(trace)
    assert summary(birth) == ("log", "forward", "nan", [1, 0])
    assert birth.location.text == "y = x.log()" and birth.data["inputs"] == [{"name": "x", "value": "-3"}]
    assert [step["name"] for step in birth.data["path"]] == ["mul", "sum"]
    assert birth.data["path"][-1]["location"]["text"].startswith("loss =")


def test_a_backward_nan_is_charged_to_its_forward_line():
    x = wb.tensor([4.0, 0.0], requires_grad=True)
    with wb.find_nans() as trace:
        distance = (x * x).sqrt()
        distance.sum().backward()
    (birth,) = births(trace)
    assert summary(birth) == ("sqrt", "backward", "inf", [1]) and birth.location.text.startswith("distance =")
    assert "became a NaN in the backward of `mul`" in birth.data["explanation"]


@pytest.mark.parametrize(("branch", "bad"), [("log", 0.0), ("sqrt", -1.0), ("sqrt", 0.0)])
def test_the_unselected_branch_trap_is_explained(branch, bad):
    x = wb.tensor([4.0, bad], requires_grad=True)
    with wb.find_nans() as trace:
        wb.where(x > 0, getattr(x, branch)(), 0.0).sum().backward()
    (birth,) = births(trace)
    assert summary(birth) == (branch, "backward", "nan", [1]) and "unselected-branch" in birth.data["explanation"]


def test_an_overflow_is_blamed_rather_than_the_division_that_makes_it_nan():
    with wb.find_nans() as trace:
        e = wb.tensor([1.0, 100.0]).exp()
        (e / e.sum()).mean()
    assert [summary(birth) for birth in births(trace)] == [("exp", "forward", "inf", [1])]


@pytest.mark.parametrize(
    "masked",
    [
        lambda scores, keep: scores.masked_fill(~keep, -math.inf),
        lambda scores, keep: scores + wb.full((3, 3), -math.inf).triu(1),
        lambda scores, keep: scores + keep.float().log(),
        lambda scores, keep: wb.where(keep, scores, wb.tensor(-math.inf)),
    ],
)
def test_masks_are_passed_over(masked):
    scores, keep = wb.ones(3, 3, requires_grad=True), wb.ones(3, 3).tril() > 0
    with wb.find_nans() as trace:
        masked(scores, keep).softmax(-1).square().sum().backward()
    assert not births(trace) and str(trace).startswith("No NaN")


def test_a_row_that_is_wholly_masked_is_not():
    with wb.find_nans() as trace:
        wb.ones(2, 2).masked_fill(wb.tensor([[False, True], [True, True]]), -math.inf).softmax(-1)
    (birth,) = births(trace)
    assert summary(birth) == ("softmax", "forward", "nan", [1, 0]) and "Every score" in birth.data["explanation"]


def test_a_mask_that_reaches_the_loss_is_not():
    with wb.find_nans() as trace:
        wb.ones(2).masked_fill(wb.tensor([False, True]), -math.inf).sum()
    assert [summary(birth) for birth in births(trace)] == [("masked_fill", "forward", "-inf", [1])]


def test_a_nan_in_the_data_is_said_to_be_there_already():
    data = wb.tensor([1.0, math.nan])
    with wb.find_nans() as trace:
        (data * 2).sum()
    assert "already in the input" in births(trace)[0].data["explanation"]


def test_a_nan_born_in_place_late_in_a_long_run():
    x = wb.ones(3)
    with wb.find_nans(limit=100) as trace:
        for i in range(300):
            x = x * 1
            if i == 200:
                x.sub_(2).sqrt_()
    (birth,) = births(trace)
    assert birth.name.startswith("sqrt") and birth.location.text == "x.sub_(2).sqrt_()"


@pytest.mark.parametrize("transform", ["vmap", "compile"])
def test_under_transforms(transform):
    def f(x):
        return (x - 2).sqrt().sum()

    x, transformed = wb.tensor([[3.0, 3.0], [3.0, 1.0]]), getattr(wb, transform)(f)
    for _ in range(3):
        transformed(x + 5)
    with wb.find_nans() as trace:
        transformed(x)
    (birth,) = births(trace)
    assert summary(birth) == ("sqrt", "forward", "nan", [1, 1]) and birth.location.function == "f"


def test_the_finding_says_when_and_tells_bad_data_from_a_birth():
    x = wb.tensor([2.5], requires_grad=True)
    with wb.find_nans() as late:
        for step in range(5):
            (x - step).sqrt().sum().backward()
    assert str(late).splitlines()[0].endswith("from `x` = -0.5 at index [0], in step 4, after 3 backward passes.")
    data = wb.tensor([1.0, wb.nan])
    with wb.find_nans() as given:
        (data * 2).sum()
    assert str(given).startswith("A NaN came in with the data: `mul` was the first to read it")
