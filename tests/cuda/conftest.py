"""These tests run on the emulator, unless `hardware.py` started them."""

import os

import pytest

from tensor_workbench._backends import cuda_start
from tensor_workbench._core import device as devices
from tensor_workbench_kernels.cuda import checks, runtime, schedule


def pytest_runtest_logreport(report):
    """A stage that is stopped never comes to its summary, so each failure is told as it happens."""
    if report.failed and os.environ.get("TEST_ON_HARDWARE") and not os.environ.get("PYTEST_XDIST_WORKER"):
        print(f"\nFAILED {report.nodeid}\n{report.longreprtext}", flush=True)


def forget_the_device():
    for cached in (cuda_start._attempt, runtime.default_stream):
        cached.cache_clear()
    runtime.connected = None
    checks._records.clear()
    vars(runtime._thread).clear()


@pytest.fixture(scope="module", autouse=True)
def driver():
    with pytest.MonkeyPatch.context() as patch:
        if not os.environ.get("TEST_ON_HARDWARE"):
            patch.setenv("TENSOR_WORKBENCH_CUDA", "emulate")
        patch.setattr(devices, "available", devices.available & ~devices.K.CUDA)
        forget_the_device()
        assert cuda_start.start() == ""
        if runtime.driver().emulated:  # So that small arrays take the paths of large ones too.
            patch.setattr(schedule, "CACHED", 5000)
        yield runtime.driver()
        forget_the_device()


@pytest.fixture
def large(driver):
    """Whether to use the sizes that a GPU is for."""
    return not driver.emulated or bool(os.environ.get("TEST_LARGE"))


@pytest.fixture
def actions():
    """All that happens on the device, as (action, data)."""
    import tensor_workbench as wb

    heard = []
    stop = wb.cuda.register_callback(lambda *action: heard.append(action))
    yield heard
    stop()
