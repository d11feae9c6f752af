"""Process groups, and the check that their ranks agree."""

from __future__ import annotations

import enum
import importlib.util
import os
import re
import zlib
from collections import Counter
from collections.abc import Sequence
from datetime import timedelta
from typing import Any

import numpy as np

from .._backends.jit import get_num_threads, set_num_threads
from .._base.errors import ArgumentError
from . import _mpi
from ._errors import DistBackendError, DistError

_DESCRIPTION = np.dtype([("essence", "u4"), ("call", "S124")])
_SHAPE = re.compile(r"(?<=\w)\[([\d, ]*)\]")  # After the name of a dtype.


class DebugLevel(enum.Enum):
    """A hint: at every level, each collective checks that all ranks make the same call on the same shapes."""

    OFF, INFO, DETAIL = range(3)


_debug_level: DebugLevel | None = None


def set_debug_level(level: DebugLevel | str) -> None:
    """Choose the level. It starts as `TENSOR_WORKBENCH_DISTRIBUTED_DEBUG` says."""
    global _debug_level
    if not isinstance(level, DebugLevel) and str(level).upper() not in DebugLevel.__members__:
        raise ArgumentError(f"the debug level must be OFF, INFO or DETAIL, not {level!r}")
    _debug_level = level if isinstance(level, DebugLevel) else DebugLevel[level.upper()]


def get_debug_level() -> DebugLevel:
    """The current debug level."""
    if _debug_level is None:
        names = ("TENSOR_WORKBENCH_DISTRIBUTED_DEBUG", "TORCH_DISTRIBUTED_DEBUG")
        set_debug_level(next(filter(None, map(os.environ.get, names)), "OFF"))
    return _debug_level or DebugLevel.OFF


class ProcessGroup:
    """Some of the ranks. Get one from `new_group`."""

    def __init__(self, communicator: Any, ranks: Sequence[int], timeout: float) -> None:
        self._communicator, self._ranks, self._timeout = communicator, list(ranks), timeout
        self._calls, self._rank = 0, _mpi.call(communicator.Get_rank) if communicator else -1

    def rank(self) -> int:
        """This process's rank in the group, or -1 if it is not a member."""
        return self._rank if self._communicator else -1

    def size(self) -> int:
        return len(self._ranks)

    def __repr__(self) -> str:
        return f"ProcessGroup({self._ranks})"

    def _local(self, rank: int) -> int:
        if rank not in self._ranks:
            raise ArgumentError(f"rank {rank} is not in the group, whose ranks are {self._ranks}")
        return self._ranks.index(rank)

    def _require_agreement(self, call: str) -> None:
        Agreement(self, call).require()


class Agreement:
    """The ranks telling each other which call they are making. MPI itself would only mix up their data."""

    def __init__(self, members: ProcessGroup, call: str) -> None:
        # Axes of size 1 change nothing that is sent, so one rank may pass a number and another a vector of one.
        essence = zlib.crc32(
            _SHAPE.sub(lambda shape: str([n for n in shape[1].split(", ") if n not in ("", "1")]), call).encode()
        )
        self.members, self.call = members, call
        self.mine = np.array([(essence, call.encode())], _DESCRIPTION)
        self.everyone = np.empty(members.size(), _DESCRIPTION)
        self.request = _mpi.call(members._communicator.Iallgather, self.mine.view("u1"), self.everyone.view("u1"))

    def require(self) -> None:
        _mpi.wait(self.request, self.members._timeout, f"{self.call} on rank {get_rank()}")
        essences = self.everyone["essence"].tolist()
        if len(set(essences)) > 1:
            usual = Counter(essences).most_common(1)[0][0]
            said = [
                f"rank {r} called {c.decode()}" for r, c in zip(self.members._ranks, self.everyone["call"], strict=True)
            ]
            odd = "; ".join(text for text, essence in zip(said, essences, strict=True) if essence != usual)
            raise DistBackendError(f"the ranks disagree: {odd}, but {said[essences.index(usual)]}")


class group:
    """`group.WORLD` is the group of all ranks, once `init_process_group` has run."""

    WORLD: ProcessGroup | None = None


def resolve(given: ProcessGroup | None) -> ProcessGroup:
    if group.WORLD is None:
        raise DistError("there is no process group; call wb.distributed.init_process_group() first")
    return given or group.WORLD


def _seconds(timeout: timedelta | float | None, otherwise: float) -> float:
    return timeout.total_seconds() if isinstance(timeout, timedelta) else otherwise if timeout is None else timeout


def init_process_group(
    backend: str | None = None,
    init_method: str | None = None,
    timeout: timedelta | float | None = None,
    world_size: int = -1,
    rank: int = -1,
) -> None:
    """Join the ranks that `mpiexec` started, and share this host's cores among those on it.

    The backend is always MPI, whichever of PyTorch's is named. `timeout` (10 minutes) bounds every wait.
    """
    if group.WORLD is not None:
        raise DistError("the process group is already initialised; call destroy_process_group() first")
    if backend not in (None, "mpi", "gloo", "nccl") or init_method not in (None, "env://"):
        raise ArgumentError("ranks meet through mpiexec; pass backend='mpi' and no init_method")
    seconds = _seconds(timeout, 600)
    world = _mpi.start(seconds)
    everyone = ProcessGroup(world, range(_mpi.call(world.Get_size)), seconds)
    if world_size not in (-1, everyone.size()) or rank not in (-1, everyone.rank()):
        actual = f"{everyone.rank()} of {everyone.size()}"
        raise ArgumentError(f"this is rank {actual}, not {rank} of {world_size}; start with mpiexec")
    host = _mpi.call(world.Split_type, _mpi.module().COMM_TYPE_SHARED)
    usable = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else set(range(os.cpu_count() or 1))
    rivals = sum(bool(usable & theirs) for theirs in _mpi.call(host.allgather, usable))
    set_num_threads(min(get_num_threads(), max(1, len(usable) // rivals)))
    _mpi.call(host.Free)
    group.WORLD = everyone


def destroy_process_group(process_group: ProcessGroup | None = None) -> None:
    """Leave a group, or with no argument all of them."""
    leaving = resolve(process_group)
    leaving._communicator = None
    if leaving is group.WORLD:
        group.WORLD = None


def new_group(ranks: Sequence[int] | None = None, timeout: timedelta | float | None = None) -> ProcessGroup:
    """A group of these ranks. Every rank must make this call. On the others, the group's collectives do nothing."""
    world = resolve(None)
    members = sorted({world._local(rank) for rank in (world._ranks if ranks is None else ranks)})
    world._require_agreement(f"new_group({members})")
    colour = 0 if world.rank() in members else _mpi.module().UNDEFINED
    return ProcessGroup(
        _mpi.call(world._communicator.Split, colour, world.rank()) or None, members, _seconds(timeout, world._timeout)
    )


def is_available() -> bool:
    """Whether MPI is installed."""
    return importlib.util.find_spec("mpi4py") is not None


is_mpi_available = is_available


def is_nccl_available() -> bool:
    """False: the backend is always MPI."""
    return False


is_gloo_available = is_nccl_available


def get_backend(group: ProcessGroup | None = None) -> str:
    """The backend is MPI, whichever was asked for."""
    resolve(group)
    return "mpi"


def get_process_group_ranks(group: ProcessGroup | None) -> list[int]:
    """The ranks, among all, of the group's members."""
    return list(resolve(group)._ranks)


def get_group_rank(group: ProcessGroup, global_rank: int) -> int:
    """The place in a group of one of all the ranks."""
    return resolve(group)._local(global_rank)


def get_global_rank(group: ProcessGroup, group_rank: int) -> int:
    """The rank, among all, of one of a group's members."""
    return resolve(group)._ranks[group_rank]


def is_initialized() -> bool:
    """Whether `init_process_group` has run."""
    return group.WORLD is not None


def get_rank(group: ProcessGroup | None = None) -> int:
    """This process's rank in the group, or -1 if it is not a member."""
    return resolve(group).rank()


def get_world_size(group: ProcessGroup | None = None) -> int:
    """The number of ranks in the group."""
    return resolve(group).size()
