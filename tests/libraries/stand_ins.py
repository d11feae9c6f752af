"""Checks of what `as_torch` adds to the workbench. `test_libraries.py` runs them, in a process of their own."""

import copy
import hashlib
import importlib.metadata
import pickle

import pytest

import tensor_workbench as wb

wb.as_torch()
import torch  # noqa: E402
from torch import nn  # noqa: E402

ONES = torch.ones(200)


def test_a_traced_model_keeps_its_mode_and_shares_its_weights():
    model = nn.Sequential(nn.Dropout(), nn.PReLU()).eval()
    traced = torch.jit.trace(func=model, example_inputs=ONES)
    method = torch.jit.trace(model.forward, example_kwarg_inputs={"input": ONES})
    function = torch.jit.trace(lambda x: model[0](x), (ONES,))
    model.train(), traced.train()
    assert all(torch.equal(f(ONES), ONES) for f in (traced, method, function, copy.deepcopy(traced)))
    assert model[0].training and not torch.equal(model(ONES), ONES)
    assert traced[1].weight is model[1].weight
    training = torch.jit.trace(model, ONES)
    assert not torch.equal(training.eval()(ONES), ONES)


@torch.no_grad()
def test_a_compiled_function_sees_into_what_was_traced():
    model = nn.Sequential(nn.Dropout(), nn.PReLU()).eval()
    traced = torch.jit.trace(model, ONES).train()
    compiled = torch.compile(lambda x: traced(x))
    assert all((compiled(-ONES) == -0.25).all() for _ in range(4))
    model[1].weight.fill_(2)
    assert (compiled(-ONES) == -2).all()


def test_a_scripted_model_has_its_own_mode_and_a_frozen_one_its_own_weights():
    model = nn.Sequential(nn.Dropout(), nn.PReLU()).eval()
    scripted = torch.jit.script(obj=model)
    frozen = torch.jit.freeze(scripted)
    model.train()
    nn.init.ones_(model[1].weight)
    assert (scripted(-ONES) == -1).all() and (frozen(-ONES) == -0.25).all()
    assert not scripted.train()(ONES).all()


def test_a_traced_or_scripted_function_keeps_the_values_that_it_saw():
    scale = 2
    traced, scripted = torch.jit.trace(lambda x: x * scale, ONES), torch.jit.script(lambda x: x * scale)
    scale = 3
    assert traced(ONES)[0] == scripted(ONES)[0] == 2


DECORATED = """compiler.disable(fn=abs) compiler.disable(recursive=False)(abs) _dynamo.allow_in_graph(fn=abs)
    jit.ignore(abs) jit.ignore(True)(abs) jit.ignore(drop=True)(abs) jit.unused(fn=abs) fx.wrap(fn_or_name=abs)"""


@pytest.mark.parametrize("decorated", DECORATED.split())
def test_a_decorator_for_a_compiler_returns_its_function(decorated):
    assert eval(f"torch.{decorated}") is abs


def test_a_name_that_only_imports():
    from torch.distributed.fsdp.wrap import transformer_auto_wrap_policy
    from torch.distributed.tensor import DTensor, Replicate

    class Tracer(torch.fx.Tracer): ...

    assert not isinstance(ONES, DTensor | torch.fx.Proxy) and not isinstance(Replicate(), Replicate)
    assert not (DTensor or torch.xpu.is_available() or torch.onnx.is_in_onnx_export() or hasattr(torch, "npu"))
    uses = {r"DTensor\.from_local": DTensor.from_local, r"fx\.Tracer": Tracer, "policy": transformer_auto_wrap_policy}
    for name, use in uses.items():
        with pytest.raises(NotImplementedError, match=f"{name} is not part of Tensor Workbench"):
            use()


def test_a_compiled_function_that_names_torch_replays():
    compiled = torch.compile(lambda x: torch.nn.functional.relu(x) * torch.sym_max(1, torch.compiler.is_compiling()))
    for _ in range(5):
        compiled(ONES)
    assert compiled.stats.replays >= 2


def test_pytorchs_module_paths():
    from torch.distributions.one_hot_categorical import OneHotCategorical
    from torch.nn.modules.linear import Linear
    from torch.optim.adamw import AdamW
    from torch.utils.data._utils.collate import default_collate

    assert (Linear, AdamW, default_collate) == (wb.nn.Linear, wb.optim.AdamW, wb.utils.data.default_collate)
    assert OneHotCategorical is wb.distributions.OneHotCategorical


@pytest.mark.parametrize("length", [1, 2, 3, 6, 11])
@pytest.mark.parametrize("mode", ["pointwise", "generic"])
def test_an_associative_scan_solves_a_recurrence(length, mode):
    from torch._higher_order_ops.associative_scan import associative_scan

    decay, drive = torch.rand(2, 3, length)
    _, states = associative_scan(lambda a, b: (a[0] * b[0], a[1] * b[0] + b[1]), (decay, drive), 1, True, mode)
    state = 0
    for step in reversed(range(length)):
        state = state * decay[:, step] + drive[:, step]
        torch.testing.assert_close(states[:, step], state)


@pytest.mark.parametrize("name", ["linear", "gelu", "dropout", "scaled_dot_product_attention"])
@torch.no_grad()
def test_layers_call_a_function_that_was_replaced(name, monkeypatch):
    model, x = nn.TransformerEncoderLayer(4, 2, 8, 0.0, nn.GELU()), torch.randn(3, 2, 4)
    compiled, original = torch.compile(lambda x: model(x)), getattr(nn.functional, name)
    before = [compiled(x) for _ in range(4)][-1]
    assert compiled.stats.replays
    monkeypatch.setattr(torch.nn.functional, name, lambda *args, **kwargs: original(*args, **kwargs).sin())
    assert not torch.allclose(model(x), before, atol=1e-4)
    torch.testing.assert_close(compiled(x), model(x))


def test_the_version_compares_as_a_version():
    version = torch.__version__
    assert version > "2.4" and version >= (2, 13) and version < "2.100" and version == "2.13.0"
    assert type(pickle.loads(pickle.dumps(version))) is str and importlib.metadata.version("torch") == str(version)


def test_a_summary_writer_drops_nothing(tmp_path):
    from torch.utils.tensorboard import SummaryWriter

    with SummaryWriter(tmp_path) as writer:
        for step in range(2):
            writer.add_histogram("weights", ONES * step, global_step=step)
    kept = [torch.load(path) for path in sorted(tmp_path.glob("histogram/*"))]
    assert [(entry["args"][1].sum().item(), entry["kwargs"]["global_step"]) for entry in kept] == [(0, 0), (200, 1)]


def test_weights_are_downloaded_once_and_checked(tmp_path):
    torch.hub.set_dir(tmp_path / "hub")
    torch.save({"w": ONES}, good := tmp_path / "model.pth")
    data = good.read_bytes()
    good = good.rename(tmp_path / f"model-{hashlib.sha256(data).hexdigest()[:8]}.pth")
    (bad := tmp_path / "model-00000000.pth").write_bytes(data)
    with pytest.raises(RuntimeError, match="hash"):
        torch.hub.load_state_dict_from_url(bad.as_uri(), check_hash=True, progress=False)
    for _ in range(2):
        assert torch.hub.load_state_dict_from_url(good.as_uri(), check_hash=True, progress=False)["w"].equal(ONES)
        good.unlink(missing_ok=True)
    assert [path.name for path in (tmp_path / "hub/checkpoints").iterdir()] == [good.name]
