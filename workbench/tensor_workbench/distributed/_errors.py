"""What can go wrong between ranks."""

from .._base.errors import WorkbenchError


class DistError(WorkbenchError, RuntimeError):
    """The base of the errors of `wb.distributed`."""


class DistBackendError(DistError):
    """MPI is missing or refused a call, or the ranks made different calls."""


class DistNetworkError(DistError):
    """A rank did not answer within the timeout."""


class DistStoreError(DistError):
    """The ranks failed to meet."""
