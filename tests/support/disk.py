"""A full disk, as a process feels it, without privileges."""

import resource
from contextlib import contextmanager


@contextmanager
def writes_failing(process):
    """Inside the block, every write of that process to a file fails. Python ignores the signal that comes with it."""
    limits = resource.prlimit(process.pid, resource.RLIMIT_FSIZE)
    resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (0, limits[1]))
    try:
        yield
    finally:
        resource.prlimit(process.pid, resource.RLIMIT_FSIZE, limits)
