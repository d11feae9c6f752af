"""No file crashes the reader, runs code, or takes much more memory than its size.

Run this file as a script for a longer search: `python tests/state/test_hostile_files.py CASES [SEED]`.
"""

import collections
import contextlib
import datetime
import functools
import gc
import io
import itertools
import pathlib
import pickle
import pickletools
import random
import struct
import sys
import tracemalloc
import uuid
import warnings
import zipfile

import numpy as np
import pytest

import tensor_workbench as wb
from tensor_workbench.serialization import CheckpointError

MEMORY = 16 << 20


def archive(entries, compression=zipfile.ZIP_STORED):
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w", compression) as file:
        for name, contents in entries.items():
            file.writestr(name, contents)
    return stream.getvalue()


def text(string):
    return b"X" + struct.pack("<I", len(string)) + string.encode()


def array_state(size):
    dtype = b"cnumpy\ndtype\n" + text("u1") + b"\x85R(K\x03" + text("|") + b"NNNK\x01K\x01K\x00tb"
    return (
        b"(K\x01M" + struct.pack("<H", size) + b"\x85" + dtype + b"\x89B" + struct.pack("<I", size) + bytes(size) + b"t"
    )


BLANK_ARRAY = b"cnumpy.core.multiarray\n_reconstruct\ncnumpy\nndarray\n\x85Rq\x00"
GIGABYTE = b"J\x00\x00\x00\x40"
HOSTILE = {
    "array built twice": BLANK_ARRAY + array_state(64) + b"bh\x00" + array_state(1) + b"b",
    "array used unbuilt": BLANK_ARRAY + b"\x85",
    "array called": b"cnumpy\nndarray\n" + GIGABYTE + b"\x85R",
    "bytearray of a size": b"cbuiltins\nbytearray\n" + GIGABYTE + b"\x85R",
    "bytearray cut short": b"\x96" + struct.pack("<Q", 1 << 30),
    "set of a range": b"cbuiltins\nset\ncbuiltins\nrange\n" + GIGABYTE + b"\x85R\x85R",
    "one text copied often": text("a" * 100_000) + b"q\x00" + b"cbuiltins\nbytes\nh\x00\x85R" * 2000,
    "key that doubles": b"}Nq\x00" + b"h\x00\x86q\x00" * 30 + b"Ns",
    "deep key": b"}N" + b"\x85" * 100_000 + b"Ns",
    "deep deques": b"ccollections\ndeque\nq\x00" + b"h\x00)R" * 5000 + b"a" * 4999,
    "deques that grow inward": b"ccollections\ndeque\nq\x00)Rq\x01" + b"h\x01h\x00)Rq\x01a0" * 5000,
    "blank tensor": b"ctorch\nTensor\n)\x81",
    "write into an array": BLANK_ARRAY + array_state(1) + b"bK\x00K\x01s",
    "call": b"cos\ngetcwd\n)R",
    "call of an operator": b"ctorch\nones\n" + GIGABYTE + b"\x85R",
    "attribute of a class": b"cbuiltins\ngetattr\ncbuiltins\ndict\n" + text("fromkeys") + b"\x86R",
    "instance with a destructor": b"csubprocess\nPopen\n)\x81",
}


def load_within_bounds(contents, **options):
    tracemalloc.start()
    try:
        return wb.load(io.BytesIO(contents), "cpu", **options)
    finally:
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < MEMORY


@pytest.mark.parametrize("name", HOSTILE)
def test_a_hostile_pickle_is_refused(name):
    with pytest.raises(CheckpointError):
        load_within_bounds(archive({"a/data.pkl": b"\x80\x02" + HOSTILE[name] + b"."}), weights_only=False)


def test_an_array_state_that_is_sound_is_accepted():
    assert load_within_bounds(archive({"a/data.pkl": BLANK_ARRAY + array_state(64) + b"b."})).tolist() == [0] * 64


def entries_of(thing):
    stream = io.BytesIO()
    wb.save(thing, stream)
    with zipfile.ZipFile(stream) as file:
        return {name: file.read(name) for name in file.namelist()}


def test_a_compressed_storage_cannot_fill_memory():
    with pytest.raises(CheckpointError, match="times its size"):
        load_within_bounds(archive(entries_of(wb.zeros(5_000_000)), zipfile.ZIP_DEFLATED))


class Tripwire:
    """A plain class, so a file may make one. Nothing that the reader does with it may run its methods."""


def trip(*args):
    raise SystemExit("the reader ran a method of an object from the file")


for method in "iter len bool getitem index int float eq ne lt ge hash fspath sizeof format".split():  # noqa: SIM905
    setattr(Tripwire, f"__{method}__", trip)
# Each takes the place of the value on top of the stack.
TRAPS = [
    b"0c" + __name__.encode() + b"\nTripwire\n)\x81",
    b"0cbuiltins\nrange\n" + GIGABYTE + b"\x85R",
    b"0ctorch._utils\n_rebuild_tensor_v2\n((" + text("storage") + b"ctorch\nByteStorage\n" + text("extra") + text("cpu")
    + b"K\x01tQK\x00" + GIGABYTE + b"\x85K\x00\x85tR",
]  # fmt: skip


def samples():
    x = wb.arange(12.0).view(3, 4)
    arrays = [np.array(["a", "bc"]), np.array([1, None]), np.zeros(2, [("a", "f4", 2)]), np.float32(1)]
    values = [collections.deque([1], 2), {1, 2}, bytearray(b"ab"), datetime.date(2020, 1, 1), range(3), 1j]
    generators = [wb.Generator(), np.random.default_rng(0), x.max(0)]
    layer = wb.nn.Linear(1, 1)
    layer.weight.note, layer.weight.grad, layer.activation = 1, wb.ones(1, 1), functools.partial(wb.relu)
    optimizer = wb.optim.AdamW([layer.weight])
    optimizer.step()
    others = [optimizer, uuid.UUID(int=1), wb.channels_last, np.zeros(1, "M8[D]"), x.shape, {(1, 2): pathlib.Path("a")}]
    things = [x.T, x[1].view(wb.int16)], arrays, values, generators, layer, layer.state_dict(), others
    return [entries_of(thing) | {"archive/data/extra": b"1"} for thing in things]


def instructions(pickled):
    starts = [position for _, _, position in pickletools.genops(pickled)]
    return [pickled[start:end] for start, end in zip(starts, [*starts[1:], None], strict=True)]


def mutated(rng, steps, stock):
    """Whole instructions are changed, so that most cases get past the first checks."""
    steps = list(steps)
    for _ in range(rng.choice([1, 1, 2, 4])):
        place, size = rng.randrange(len(steps)), rng.choice([0, 1, -1, 7, 255, 2**31, 2**40, 2**62, -(2**63), 2**70])
        number = pickle.dumps(size, 2)[2:-1]
        numbers = [i for i, step in enumerate(steps) if step[:1] in b"JKM"]
        match rng.randrange(9):
            case 6 | 7 | 8:
                steps.insert(place, rng.choice(TRAPS))
            case 0 if numbers:
                steps[rng.choice(numbers)] = number
            case 1:
                steps[place] = rng.choice(stock)
            case 2:
                steps.insert(place, rng.choice([*stock, b"0", b"b", b"R", b"h" + bytes([rng.randrange(40)])]))
            case 3:
                steps[place:place] = steps[rng.randrange(place + 1) : place]
            case 4:
                steps[place] = steps[place][:-1] + bytes([rng.randrange(256)])
            case _:
                steps[place] = rng.choice([step for step in stock if step[:1] == steps[place][:1]] or [number])
    return b"".join(steps)


def touch(result):
    """Read the ends of each array and tensor, which would crash if they lay outside their memory."""
    seen, waiting = set(), [result]
    while waiting:
        thing = waiting.pop()
        if isinstance(thing, wb.Tensor):
            thing = None if thing.is_meta else thing._data
        if isinstance(thing, np.ndarray) and thing.size:
            thing[(0,) * thing.ndim], thing[(-1,) * thing.ndim]
        elif id(thing) not in seen and isinstance(thing, list | tuple | dict | collections.deque | wb.nn.Module):
            seen.add(id(thing))
            waiting += gc.get_referents(thing)


def search(cases, seed):
    rng, originals, loaded = random.Random(seed), samples(), 0
    programs = [instructions(entries["archive/data.pkl"]) for entries in originals]
    stock = sorted({step for steps in programs for step in steps})
    legacy = b"".join(pickle.dumps(part, 2) for part in (0x1950A86A20F9469CFC6C, 1001, {}))
    header = b'{"a":{"dtype":"F32","shape":[2,1],"data_offsets":[0,8]}}'
    for _ in range(cases):
        entries, steps = rng.choice(list(zip(originals, programs, strict=True)))
        pickled, kind = mutated(rng, steps, stock), rng.randrange(10)
        contents = bytearray(archive(entries if kind == 0 else entries | {"archive/data.pkl": pickled}))
        if kind == 1:
            contents = bytearray(struct.pack("<Q", len(header)) + header + bytes(8))
        elif kind == 2:
            contents = legacy + pickled + pickle.dumps(["0"], 2) + bytes(56)
        for _ in range(rng.randint(1, 3) if kind < 2 else 0):
            contents[rng.randrange(len(contents))] = rng.choice([*b"0123456789-", 0, 127, 255])
        try:
            with warnings.catch_warnings(action="ignore"):
                touch(load_within_bounds(contents, weights_only=False))
            loaded += 1
        except (CheckpointError, wb.DeviceError):
            pass
    return loaded


def test_no_part_of_a_file_can_be_swapped_for_one_that_acts():
    entries = samples()[1]  # NumPy's arrays, which have the most parts.
    for trap in TRAPS:
        assert (
            wb.load(io.BytesIO(archive(entries | {"archive/data.pkl": b"N" + trap + b"."})), weights_only=False)
            is not None
        )
    swap_each(entries, TRAPS[:2])


def swap_each(entries, traps):
    steps = instructions(entries["archive/data.pkl"])
    for place, trap in itertools.product(range(1, len(steps)), traps):
        pickled = b"".join([*steps[:place], trap, *steps[place:]])
        with contextlib.suppress(CheckpointError, wb.DeviceError):
            load_within_bounds(archive(entries | {"archive/data.pkl": pickled}), weights_only=False)


def test_mutated_files_load_or_are_refused():
    assert 20 < search(400, 0) < 300


if __name__ == "__main__":
    cases, seed = int(sys.argv[1]), int(sys.argv[2]) if sys.argv[2:] else 1
    for sample in samples():
        swap_each(sample, TRAPS)
    print(f"{search(cases, seed)} of {cases} loaded, and the others were refused")
