"""An epoch of a loader with two workers, from starting them to the last batch, and checkpoints."""

import io
import multiprocessing

import numpy as np
from harness import Workload


class Photographs:
    """Each item is cropped, flipped and normalised in NumPy, then jittered by the library."""

    def __init__(self, lib, count, side):
        self.lib, self.count, self.side = lib, count, side
        self.pixels = np.random.default_rng(0).integers(0, 256, (8, side + 32, side + 32, 3), np.uint8)

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        crop = self.pixels[index % 8, index % 32 :, ::-1][: self.side, : self.side]
        image = self.lib.from_numpy(np.ascontiguousarray(crop)).permute(2, 0, 1).float() / 255
        return ((image - image.mean()) * 1.1).clamp(-1, 1), index


class Sentences:
    """Each item takes a millisecond or so of plain Python."""

    def __init__(self, lib):
        self.lib = lib

    def __len__(self):
        return 512

    def __getitem__(self, index):
        return self.lib.tensor([sum(ord(c) for c in str(index * n) * 20) % 997 for n in range(128)]), index


def epoch(make, batch_size):
    def setup(lib):
        loader = lib.t.utils.data.DataLoader(
            make(lib.t), batch_size, num_workers=2, multiprocessing_context=multiprocessing.get_context("fork")
        )
        return lambda: [x[0].flatten()[:4] + 0 for x, _ in loader]

    return setup


def round_trip(lib):
    state = {f"layers.{i}.weight": lib.randn(256, 256 if i % 2 else 1, seed=i) for i in range(200)}

    def save_and_load():
        stream = io.BytesIO()
        lib.t.save(state, stream)
        stream.seek(0)
        return lib.t.load(stream)["layers.1.weight"]

    return save_and_load


WORKLOADS = [
    Workload("DataLoader, 2 workers, 1,024 images of 224×224", epoch(lambda t: Photographs(t, 1024, 224), 32)),
    Workload("DataLoader, 2 workers, 2,048 images of 32×32", epoch(lambda t: Photographs(t, 2048, 32), 64)),
    Workload("DataLoader, 2 workers, items made in Python", epoch(Sentences, 16)),
    Workload("Save and load 200 tensors, 26 MB", round_trip, {"torch": None}),
]
