"""`wb.explore`, through its controls."""

import pytest

import tensor_workbench as wb
from support import require
from tensor_workbench._traces.display import MIME_TYPE

pytestmark = pytest.mark.usefixtures("ipython")


@pytest.fixture(params=["tensor_workbench", "torch"])
def lib(request):
    return require(request.param)


def move(explorer, **values):
    for name, value in values.items():
        explorer.controls[name].value = value
    return str(explorer.trace)


def test_it_follows_its_controls():
    explorer = wb.explore(lambda x, w: x @ w, ("batch", "n"), ("n", 3), batch=4, n=(2, 10))
    assert "matmul(float32[4, 6], float32[6, 3])" in str(explorer.trace)
    move(explorer, batch=7, dtype="float64", grad="backward")
    [output] = explorer.children[-1].outputs
    assert "matmul(float64[7, 6], float64[6, 3])" in output["data"]["text/plain"]
    assert any(event.kind == "backward" for event in explorer.trace.events)


def test_its_trace_is_an_output_of_the_cell(ipython):
    _, captured = ipython("from IPython.display import display\ndisplay(wb.explore(wb.exp, (3,)))")
    assert captured.outputs[1].data[MIME_TYPE]["views"][0]["finding"].startswith("1 operator")


def test_it_shows_the_guard_that_a_control_broke():
    assert "float32" in move(wb.explore(lambda x: x.exp(), wb.ones(5)), compile=True, dtype="float64").splitlines()[0]


def test_an_error_is_shown_at_the_users_line(lib):
    explorer = wb.explore(lib.nn.Linear(4, 2), (3, "n"), n=4)
    assert "The run raised" in move(explorer, grad="backward", n=5)
    for n in (5, 4):
        move(explorer, n=n)
        assert {event.location.text for event in explorer.trace.events if event.location} == {
            'explorer = wb.explore(lib.nn.Linear(4, 2), (3, "n"), n=4)'
        }


@pytest.mark.parametrize("how", ["module", "method", "closure", "argument", "step"])
def test_the_users_model_is_left_alone(lib, how):
    model = lib.nn.Sequential(lib.nn.Linear(4, 4), lib.nn.BatchNorm1d(4), lib.nn.Dropout())
    optimizer = lib.optim.Adam(model.parameters())
    grad = model[0].bias.grad = lib.ones(4)
    pending = (model[0].weight * model[0].weight).sum()

    def step(x):
        optimizer.zero_grad()
        model(x).square().sum().backward()
        optimizer.step()
        return model(x)

    arguments = {
        "module": [model],
        "method": [model.forward],
        "closure": [lambda x: {"loss": model(x) + pending}],
        "argument": [lambda net, x: net(x), model],
        "step": [step],
    }[how]
    before, stream = {name: x.clone() for name, x in model.state_dict().items()}, lib.get_rng_state()
    explorer = wb.explore(*arguments, ("batch", 4))
    assert "raised" not in move(explorer, batch=5, grad="backward")
    assert any(event.kind == "backward" for event in explorer.trace.events)
    move(explorer, dtype="float64")
    wb.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
    assert model[0].weight.grad is None and model[0].bias.grad is grad and grad.tolist() == [1] * 4
    assert not optimizer.state and lib.equal(lib.get_rng_state(), stream)
    if how != "step":
        pending.backward()


def test_labels_follow_the_batch_and_features_that_only_have_its_size_do_not(lib):
    model = lib.nn.Linear(8, 3)
    loss = lambda x, y: lib.nn.functional.cross_entropy(model(x), y)  # noqa: E731
    explorer = wb.explore(loss, lib.randn(8, 8), lib.arange(8) % 3)
    assert set(explorer.controls) == {"arg0[0]", "dtype", "grad", "compile"}
    assert "raised" not in move(explorer, **{"arg0[0]": 13}, grad="backward")
    shapes = [value.get("shape") for event in explorer.trace.events for value in event.data.get("inputs", ())]
    assert [13, 8] in shapes and [13] in shapes


def test_square_matrices_get_a_slider_for_each_free_size():
    explorer = wb.explore(wb.matmul, wb.ones(4, 4), wb.ones(4, 4))
    assert "matmul(float32[2, 3], float32[3, 5])" in move(explorer, **{"arg0[0]": 2, "arg0[1]": 3, "arg1[1]": 5})
