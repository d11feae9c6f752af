"""Makes Python lack what Windows and macOS lack, in each process that finds this folder on its path."""

import importlib
import mmap
import os
import signal
import sys

# The standard library has other code for other systems, so here it may use what it likes.
for name in ("subprocess", "multiprocessing.connection", "multiprocessing.resource_tracker"):
    importlib.import_module(name)

UNIX_ONLY = {
    os: "fork register_at_fork sched_getaffinity sched_setaffinity memfd_create killpg setsid getloadavg sysconf "
    "posix_fadvise posix_fallocate pread preadv pwrite pwritev mkfifo nice O_NOFOLLOW",
    signal: "SIGALRM SIGUSR1 SIGHUP setitimer alarm",
    mmap: "MAP_ANONYMOUS MAP_SHARED MAP_PRIVATE PROT_READ MADV_HUGEPAGE",
}
for module, names in UNIX_ONLY.items():
    for name in names.split():
        vars(module).pop(name, None)
sys.modules.update(dict.fromkeys(["fcntl", "resource", "termios"]))
