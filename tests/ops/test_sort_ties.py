import numpy as np
import pytest

import tensor_workbench as wb
from support import require


@pytest.mark.parametrize("shape", [(16,), (17,), (3, 300), (40_000,), (2, 30_000)])
@pytest.mark.parametrize("dtype", [np.float32, np.int64])
@pytest.mark.parametrize("stable", [False, True])
def test_ties_fall_as_in_pytorch(shape, dtype, stable):
    torch = require("torch")
    values = np.random.default_rng(0).integers(0, 9, shape).astype(dtype)
    if dtype is np.float32:
        values[values == 3] = np.nan
    for descending in (False, True):
        ours, theirs = (lib.from_numpy(values).argsort(stable=stable, descending=descending) for lib in (wb, torch))
        np.testing.assert_array_equal(ours.numpy(), theirs.numpy())
