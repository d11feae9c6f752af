"""Starting MPI and waiting on it. Every wait has a deadline, so every call that is used is a non-blocking one."""

from __future__ import annotations

import ctypes
import sys
import threading
import time
from typing import Any

from ._errors import DistBackendError, DistError, DistNetworkError, DistStoreError

_SPIN_SECONDS = 0.002


def module() -> Any:
    try:
        import mpi4py

        if "mpi4py.MPI" not in sys.modules:
            mpi4py.rc.initialize, mpi4py.rc.finalize = False, True
        from mpi4py import MPI
    except (ImportError, RuntimeError) as error:
        raise DistBackendError(f"MPI is not available ({error}); install the `mpi` extra, or mpi4py") from None
    return MPI


def fatal(error: DistError) -> DistError:
    """After this error the ranks are out of step, so leaving Python must abort the job rather than wait for them."""
    from mpi4py.run import set_abort_status

    set_abort_status(1)
    return error


def start(timeout: float) -> Any:
    """The communicator of all ranks."""
    mpi = module()
    if not mpi.Is_initialized():
        # MPI_Init waits for every rank. Called through ctypes, it leaves this thread free to give up.
        initialize = ctypes.CDLL(mpi.__file__).MPI_Init_thread
        arguments = (None, None, mpi.THREAD_MULTIPLE, ctypes.byref(ctypes.c_int()))
        thread = threading.Thread(target=initialize, args=arguments, daemon=True)
        thread.start()
        thread.join(timeout)
        if thread.is_alive():
            raise DistStoreError(_not_met(timeout))
        mpi.COMM_WORLD.Set_errhandler(mpi.ERRORS_RETURN)
    world, request = mpi.COMM_WORLD.Idup()
    if not completes(request, timeout):
        raise fatal(DistStoreError(_not_met(timeout)))
    previous = sys.excepthook

    def abort_on_exit(*exception: Any) -> None:
        fatal(DistError())
        previous(*exception)

    sys.excepthook = abort_on_exit
    return world


def _not_met(timeout: float) -> str:
    return f"the ranks did not all call init_process_group within {timeout:g} s; check that each one reaches it"


def completes(request: Any, timeout: float) -> bool:
    started = time.monotonic()
    while not request.Test():
        waited = time.monotonic() - started
        if waited > timeout:
            return False
        time.sleep(0 if waited < _SPIN_SECONDS else min(waited / 50, 0.01))
    return True


def wait(request: Any, timeout: float, what: str) -> None:
    try:
        done = completes(request, timeout)
    except module().Exception as error:
        cure = "if the ranks may disagree on shapes, set_debug_level('DETAIL') finds out which"
        raise fatal(DistBackendError(f"{what} failed: {str(error).splitlines()[0]}; {cure}")) from None
    if not done:
        cause = "another rank has died, is stalled or is in a different call; look at its log, or raise the timeout"
        raise fatal(DistNetworkError(f"{what} did not finish within {timeout:g} s: {cause}"))
