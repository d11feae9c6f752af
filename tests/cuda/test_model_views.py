"""The views of a model read a GPU's tensors."""

import tensor_workbench as wb
from model.zoo import finding, mlp, normal, seeded, train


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


def test_a_compiled_model_on_the_device_is_compared_layer_by_layer():
    x = normal(wb, 8, 16)
    eager, model = (seeded(wb, mlp(wb, 1, 16)) for _ in range(2))
    compared = wb.compare(train(wb, eager, x, 1), train(wb, wb.compile(model.cuda()), x.cuda(), 1))
    assert "agree" in finding(compared) and "4 layer calls" in finding(compared)
