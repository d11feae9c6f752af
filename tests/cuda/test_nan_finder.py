"""`wb.find_nans` on the device."""

import math

import tensor_workbench as wb


def finding(program):
    with wb.find_nans() as trace:
        program()
    return str(trace).partition("\n")[0]


def test_a_birth_in_backward_has_its_layer_and_index():
    class Root(wb.nn.Module):
        def forward(self, x):
            return x.sqrt()

    x = wb.tensor([4.0, 0.0], device="cuda", requires_grad=True)
    said = finding(lambda: wb.nn.Sequential(wb.nn.Identity(), Root())(x).sum().backward())
    assert "backward of `sqrt` in the layer `1`" in said and "the incoming gradient = 1" in said and "[1]" in said


def test_a_bad_weight_is_named_through_its_transpose():
    model = wb.nn.Sequential(wb.nn.Linear(3, 4))
    model[0].weight.data[2, 1] = math.nan
    model.cuda()
    assert "already in `0.weight` at [2, 1]" in finding(lambda: model(wb.ones(2, 3, device="cuda")))


def test_a_birth_is_followed_across_a_transfer_and_a_mask_is_passed_over():
    x = wb.tensor([[-1.0, 1.0]])
    with wb.find_nans() as trace:
        x.log().cuda().sum()
    assert [event.name for event in trace.events if event.kind == "nan"] == ["log"]
    scores = x.cuda()
    assert finding(lambda: scores.masked_fill(scores < 0, -math.inf).softmax(-1).sum()).startswith("No NaN")
