import copy
import multiprocessing
import pickle
import subprocess
import sys

import numpy as np
import pytest

import tensor_workbench as wb
from support import require
from tensor_workbench import nn

forks = pytest.mark.skipif(sys.platform != "linux", reason="needs fork")


@pytest.mark.parametrize("rows", [4, 1 << 17], ids=["small", "pooled"])
def test_views_and_aliases_have_one_storage_of_the_exact_size(rows):
    x = wb.ones(rows, 3) * 2
    for view, offset in [
        (x, 0),
        (x[1:].detach(), 3),
        (x.T[2], 2),
        (x[2, 1].expand(5), 7),
        (x[:, 1:].unfold(0, 2, 1), 1),
    ]:
        storage = view.untyped_storage()
        assert (storage.data_ptr(), storage.nbytes(), view.storage_offset()) == (x.data_ptr(), rows * 12, offset)
    assert len(x.storage()) == 3 * rows and x.storage()[1] == 2


def test_a_tensor_over_part_of_an_array_has_only_that_part():
    x = wb.from_numpy(np.arange(10.0)[4:8])
    assert (x.untyped_storage().nbytes(), x.storage_offset(), x[1:].storage_offset()) == (32, 0, 1)


def test_set_takes_any_layout_and_never_leaves_the_storage():
    x = wb.arange(6.0)
    y = wb.empty(0).set_(x.untyped_storage(), 1, (2, 2), (1, 2))
    assert y.tolist() == [[1, 3], [2, 4]] and y.as_strided((2,), (1,), 2).tolist() == [2, 3]
    y.zero_()
    assert x.tolist() == [0, 0, 0, 0, 0, 5] and x._version == 1
    longer = wb.empty(0).set_(x.untyped_storage(), 0, (8,)).fill_(1)
    assert x.tolist() == [1] * 6 and longer.data_ptr() == x.data_ptr()
    with pytest.raises(wb.ShapeError, match="outside"):
        wb.empty(0).set_(x, 0, (9,))
    with pytest.raises(wb.ShapeError, match="outside"):
        x.untyped_storage().resize_(0)
    assert x.tolist() == [1] * 6 and x.set_().shape == (0,)


@pytest.mark.parametrize("shared", [False, True])
def test_a_mapped_file_is_sliced_into_tensors(tmp_path, shared):
    np.arange(8, dtype=np.float32).tofile(tmp_path / "a")
    storage = wb.UntypedStorage.from_file(tmp_path / "a", shared=shared, nbytes=32)
    x = wb.asarray(storage[8:24], dtype=wb.uint8).view(wb.float32)
    assert x.tolist() == [2, 3, 4, 5] and x.untyped_storage().nbytes() == 16
    x.zero_()
    assert np.fromfile(tmp_path / "a", np.float32)[2] == (0 if shared else 2)


def test_a_meta_tensor_has_a_storage_with_no_address():
    storage = wb.empty(3, 2, device="meta")[1].untyped_storage()
    assert (storage.nbytes(), storage.data_ptr()) == (24, 0)


def test_a_deep_copy_shares_what_the_original_shared():
    x = wb.arange(12.0).view(3, 4)
    row, whole, column, bits = copy.deepcopy([x[1], x, x[:, 2].detach(), x.view(wb.int32)])
    row.zero_()
    assert whole[1].tolist() == [0] * 4 and column.tolist() == [2, 0, 10] and not bits[1].any() and x[1].all()
    assert copy.deepcopy(x[1:, 1]).tolist() == [5, 9] and copy.copy(x).data_ptr() == x.data_ptr()


def test_assigning_a_state_dict_keeps_ties():
    def tied():
        model = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2))
        model[1].weight = model[0].weight
        return model

    state = tied().state_dict()
    for given in (state, {name: value.clone() for name, value in state.items()}):
        with wb.device("meta"):
            model = tied()
        with pytest.warns(UserWarning, match="assign"):
            model.load_state_dict(given)
        model.load_state_dict(given, assign=True)
        assert model[0].weight is model[1].weight and model[0].weight.data_ptr() == given["0.weight"].data_ptr()


def test_sharing_moves_every_alias_and_spoils_no_gradient():
    x = wb.arange(4.0, requires_grad=True)
    alias, tail, loss = x.detach(), x.detach()[2:], x.square().sum()
    x.data.share_memory_()
    loss.backward()
    assert x.is_shared() and not x.grad.is_shared() and x.grad.tolist() == [0, 2, 4, 6]
    tail.zero_()
    assert x.tolist() == alias.tolist() == [0, 1, 0, 0] and tail.storage_offset() == 2
    assert not pickle.loads(pickle.dumps(x)).is_shared() and not copy.deepcopy(x).is_shared()


@forks
def test_a_forked_child_trains_a_shared_model():
    def train():
        model(wb.ones(300)).sum().backward()
        wb.optim.SGD(model.parameters(), 1.0).step()

    model = nn.Linear(300, 300).share_memory()
    before, child = model.bias.detach().clone(), multiprocessing.get_context("fork").Process(target=train)
    child.start()
    child.join()
    assert wb.allclose(model.bias, before - 1)


def test_spawned_processes_share_what_they_are_sent_and_report_errors(tmp_path):
    (tmp_path / "run.py").write_text("""
import tensor_workbench as wb, tensor_workbench.multiprocessing as mp

def work(index, model, queue):
    model.bias.data.fill_(5)
    queue.get().add_(1)
    raise KeyError("the cause")

if __name__ == "__main__":
    model, queue, x = wb.nn.Linear(1, 1).share_memory(), mp.get_context("spawn").Queue(), wb.zeros(3)
    queue.put(x[1:])
    try:
        mp.spawn(work, (model, queue))
    except mp.ProcessRaisedException as error:
        print(model.bias.item(), x.tolist(), "the cause" in str(error))
""")
    assert subprocess.check_output([sys.executable, tmp_path / "run.py"], text=True) == "5.0 [0.0, 1.0, 1.0] True\n"


def test_a_random_state_holds_its_seed_and_pytorchs_can_be_resumed_from():
    torch = require("torch")
    wb.manual_seed(-21)
    with wb.random.fork_rng():
        wb.manual_seed(99)
    assert wb.initial_seed() == -21
    theirs, draws = torch.Generator().manual_seed(5), []
    for _ in range(2):
        state = wb.from_numpy(theirs.get_state().numpy())
        first, again = (wb.rand(2, generator=wb.Generator().set_state(state)).tolist() for _ in range(2))
        assert first == again and first not in draws and wb.Generator().set_state(state).initial_seed() == 5
        draws.append(first)
        torch.rand(1, generator=theirs)


def test_the_older_typed_storages_make_tensors(tmp_path):
    storage = wb.ByteStorage.from_buffer(b"ab")
    wb.ByteTensor(storage).add_(1)
    assert storage.tolist() == [98, 99] and isinstance(storage, wb.ByteStorage) and not isinstance(storage, wb.Storage)
    wb.from_file(tmp_path / "a", True, 2).fill_(3)
    assert wb.ones(1).storage_type().from_file(tmp_path / "a", size=2).tolist() == [3, 3]
