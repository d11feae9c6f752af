import sys
from collections import OrderedDict, namedtuple

import numpy as np
import pytest

import tensor_workbench as wb
from support import require
from tensor_workbench.testing import assert_close
from tensor_workbench.utils import data

ROWS = data.TensorDataset(wb.arange(10), wb.arange(20.0).view(10, 2))


def order(loader):
    return [batch[0].tolist() for batch in loader]


def test_batches_come_in_order_and_the_last_may_be_dropped():
    assert order(data.DataLoader(ROWS, 4)) == [[0, 1, 2, 3], [4, 5, 6, 7], [8, 9]]
    assert [len(data.DataLoader(ROWS, 4, drop_last=drop)) for drop in (False, True)] == [3, 2]
    assert order(data.DataLoader(ROWS + ROWS, 12, drop_last=True, num_workers=2)) == [[*range(10), 0, 1]]


def test_shuffling_is_fresh_each_epoch_and_follows_the_seed():
    first, second = (data.DataLoader(ROWS, 10, True, generator=wb.Generator().manual_seed(1)) for _ in range(2))
    epoch = order(first)
    assert sorted(epoch[0]) == list(range(10)) and epoch == order(second) != order(first)


def test_a_random_split_covers_the_dataset_once():
    parts = data.random_split(ROWS, [0.55, 0.45])
    assert list(map(len, parts)) == [6, 4]
    assert sorted(i for part in parts for i in order(data.DataLoader(part, 10))[0]) == list(range(10))


def test_weighted_sampling_skips_zero_weights():
    assert set(data.WeightedRandomSampler([0, 1, 0, 3], 100)) == {1, 3}


def test_collation_keeps_the_structure_of_an_item():
    Pair = namedtuple("Pair", "array number")
    batch = data.default_collate([{"name": str(i), "pair": Pair(np.full(2, i, np.float32), i / 2)} for i in range(2)])
    assert batch["name"] == ["0", "1"]
    assert_close(batch["pair"].array, wb.tensor([[0.0, 0], [1, 1]]))
    assert_close(batch["pair"].number, wb.tensor([0, 0.5], dtype=wb.float64))


def test_a_stream_is_batched_as_it_comes():
    class Stream(data.IterableDataset):
        def __iter__(self):
            return iter(range(5))

    assert [batch.tolist() for batch in data.DataLoader(Stream(), 2)] == [[0, 1], [2, 3], [4]]
    with pytest.raises(ValueError, match="shuffle"):
        data.DataLoader(Stream(), shuffle=True)


def test_a_subset_and_a_stack_ask_for_their_items_together():
    class Table:
        def __len__(self):
            return 6

        def __getitems__(self, rows):
            return [10 * row + len(rows) for row in rows]

    class Negated(data.Subset):
        def __getitem__(self, index):
            return -super().__getitem__(index)

    both = data.StackDataset(a=data.Subset(Table(), [5, 3]), b=Negated([1, 2, 3], [0, 2]))
    [batch] = data.DataLoader(both, 2)
    assert {name: value.tolist() for name, value in batch.items()} == {"a": [52, 32], "b": [-1, -3]}


def test_a_setting_that_would_have_no_effect_cannot_be_changed():
    loader = data.DataLoader(range(6), batch_sampler=[[0, 1], [2]])
    assert loader.batch_size is None and len(loader) == 2
    with pytest.raises(ValueError, match="batch_size is fixed"):
        loader.batch_size = 3


def test_unbatched_items_keep_their_text_and_their_containers():
    item = data.default_convert(OrderedDict(names=np.array(["a"]), pair=(np.ones(1), "b")))
    assert type(item) is OrderedDict and item["names"][0] == "a" and isinstance(item["pair"][0], wb.Tensor)


@pytest.mark.parametrize(
    "text",
    [
        "I(range(7)).map(abs).filter(bool).batch(4).concat(I([[9]])).unbatch().zip(I('abcdefgh'))",
        "I(range(5)).mux(I('ab')).batch(3, True).batch(1).unbatch(-1)",
        "M([1, -2, 3]).map(abs).concat(M([4, 5])).zip(M('abcde')).batch(2)",
    ],
)
def test_pipes_give_pytorchs_items(text):
    def items(pipes):
        made = eval(text, {"I": pipes.iter.IterableWrapper, "M": pipes.map.SequenceWrapper})
        return list(made) if text[0] == "I" else [made[i] for i in range(len(made))]

    assert items(data.datapipes) == items(require("torch.utils.data.datapipes"))


@pytest.mark.skipif(sys.platform != "linux", reason="spawning is slow")
def test_a_shuffled_pipe_is_shared_among_workers():
    pipe = data.datapipes.iter.IterableWrapper(range(20)).shuffle(buffer_size=5).sharding_filter()
    first, second = (list(data.DataLoader(pipe, None, num_workers=2)) for _ in range(2))
    assert sorted(first) == sorted(second) == list(range(20)) and first != second


def test_a_users_pipe_is_registered_and_checked():
    @data.functional_datapipe("halved")
    @data.non_deterministic
    class Halved(data.IterDataPipe[int]):
        @data.argument_validation
        def __init__(self, source: data.IterDataPipe):
            self.source = source

        @data.runtime_validation
        def __iter__(self):
            return (item / 2 for item in self.source)

    source = data.datapipes.iter.IterableWrapper([1])
    with data.runtime_validation_disabled():
        assert list(source.halved()) == [0.5]
    with pytest.raises(RuntimeError, match="not float"):
        list(source.halved())
    with pytest.raises(TypeError, match="source must be"):
        Halved([1])
    with data.guaranteed_datapipes_determinism(), pytest.raises(TypeError, match="not deterministic"):
        source.halved()
