"""Pickles name only public modules, and those that the first release wrote still load."""

import inspect
import pickle
import pickletools
import subprocess
import sys
from pathlib import Path

import pytest

import tensor_workbench as wb
from tensor_workbench import nn
from tensor_workbench.testing import assert_close

FIXTURES = Path(__file__).parent / "fixtures"
RELEASED = [line.split() for line in (FIXTURES / "version-1-names.txt").read_text().splitlines()]


def private_modules_in(pickled):
    texts = [argument for _, argument, _ in pickletools.genops(pickled) if isinstance(argument, str)]
    return {text for text in texts if text.startswith("tensor_workbench") and "._" in text}


@pytest.mark.parametrize("line", RELEASED, ids=lambda line: line[0])
def test_each_released_name_loads_and_is_now_written_publicly(line):
    module, *names = line
    for name in names:
        found = pickle.loads(f"ctensor_workbench.{module}\n{name}\n.".encode())
        assert callable(found) and not private_modules_in(pickle.dumps(found)), name
        assert pickle.loads(pickle.dumps(found)) is found


def test_a_name_that_two_modules_had_keeps_its_meaning():
    for module, home in {"_ops.linalg": wb.linalg, "_ops.norms": wb}.items():
        assert pickle.loads(f"ctensor_workbench.{module}\nnorm\n.".encode()) is home.norm


def test_a_released_pickle_works_and_is_written_again_with_public_names():
    things = pickle.loads((FIXTURES / "version-1.pickle").read_bytes())
    assert not private_modules_in(pickle.dumps(things))
    assert_close(things["model"](wb.eye(4)), things["output"])
    things["model"](wb.eye(4)).sum().backward()
    things["optimizer"].step()
    things["schedule"].step()
    assert things["schedule"].get_last_lr() == [0.0005]
    assert wb.rand(2, generator=things["generator"]).equal(things["draws"])
    assert things["largest"].indices.tolist() == [0, 1, 2, 3] and things["law"].log_prob(wb.eye(4)).shape == (4, 4)
    assert things["constants"] == [wb.half, wb.device("cpu"), (4, 4), wb.channels_last]
    assert things["compiled"](-wb.ones(1)) == 0 and sorted(map(len, things["loader"])) == [1, 2]


def test_a_released_checkpoint_loads():
    saved = wb.load(FIXTURES / "version-1.pt", weights_only=False)
    assert_close(saved["model"](wb.eye(4)), saved["output"])
    assert wb.rand(2, generator=wb.Generator().set_state(saved["random"])).equal(saved["draws"])


def test_every_layer_and_result_has_a_public_name():
    layers = [value for value in vars(nn).values() if isinstance(value, type)]
    x = wb.eye(2, dtype=wb.bfloat16)
    assert not private_modules_in(pickle.dumps([layers, x.aminmax(), wb.linalg.qr(x.float()), x.untyped_storage()]))


@pytest.mark.parametrize("cls", [wb.nn.Module, wb.nn.Sequential, wb.optim.AdamW, wb.optim.lr_scheduler.LRScheduler])
def test_a_class_with_a_public_name_still_shows_its_source(cls):
    assert inspect.getsource(cls).startswith(f"class {cls.__name__}")


def test_a_fresh_process_finds_those_names():
    stored = pickle.dumps((wb.optim.AdamW, wb.distributions.Normal, wb.optim.lr_scheduler.SequentialLR))
    code = f"import pickle; print(*[cls.__name__ for cls in pickle.loads({stored!r})])"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).split() == [
        "AdamW",
        "Normal",
        "SequentialLR",
    ]
