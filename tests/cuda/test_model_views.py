"""The views of a model read a GPU's tensors."""

import tensor_workbench as wb
from model.zoo import finding, mlp, normal


def test_a_dead_layer_is_found_and_the_devices_agree():
    def record(device):
        wb.manual_seed(0)
        model, x = mlp(wb, 1, 8).to(device), normal(wb, 32, 8).to(device)
        with wb.no_grad():
            model[0].bias -= 30
        with wb.trace(view="values") as trace:
            model(x).square().mean().backward()
        return trace

    trace = record("cuda")
    assert finding(trace).startswith("`1` (ReLU) has dead units") and "Memory peaked" in finding(trace, "memory")
    assert finding(wb.compare(record("cpu"), trace)).startswith("The runs agree")
