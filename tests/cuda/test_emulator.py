"""The emulator refuses what would go wrong on a GPU."""

import numpy as np
import pytest

from tensor_workbench_kernels.cuda import array, emulator
from tensor_workbench_kernels.cuda.generate import Source

START = "def kernel(x0, x1):\n    i = int64(cuda.threadIdx.x)\n    live = i >= 0\n    "
FAULTS = [
    ("out of bounds", "load(float32, x0, i + 1, live)"),
    ("out of bounds", "store(x0, i - 1, float32(i), live)"),
    ("misaligned", "load4(float32, x0, i, i < 8)"),
    ("race", "store(x0, i >> 1, float32(i), live)"),
    ("overwrites", "store(x1, i, load(float32, x0, 255 - i, live), live)"),
    ("no barrier", "s = cuda.shared.array(256, int64); s[i] = i; s[255 - i]"),
    ("float32 and float64", "select(live, float32(i), float64(i))"),
    ("division by zero", "quotient(i, i)"),
]


@pytest.fixture(autouse=True)
def emulated_only(driver):
    if not driver.emulated:
        pytest.skip("these kernels would do harm")


@pytest.mark.parametrize(("fault", "line"), FAULTS)
def test_a_faulty_kernel_is_stopped(driver, fault, line):
    kernel = driver.load(Source("faulty", START + line, (("x0", "pointer"), ("x1", "pointer"))))
    x = array.empty((256,), np.float32)
    with pytest.raises(emulator.KernelFault, match=fault):
        kernel(1, (x, x), ())


def test_new_memory_is_poisoned():
    assert np.isnan(array.download(array.empty((4,), np.float32))).all()
