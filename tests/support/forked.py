"""`axlr-serve` in a process forked from one that has done its imports, which are most of a start."""

import multiprocessing
import os
import subprocess
import sys
from contextlib import suppress

_FORKS = multiprocessing.get_context("forkserver")
_FORKS.set_forkserver_preload(["tests.support.preloaded"])


class ForkedServer:
    """The part of `subprocess.Popen` that tests use. `prepare` is called in the child first, so it must pickle."""

    def __init__(self, arguments, log_file, prepare=None):
        self._process = _FORKS.Process(target=_serve, args=(arguments, dict(os.environ), log_file, prepare))
        self._process.start()
        self.pid = self._process.pid

    def poll(self):
        return self._process.exitcode

    returncode = property(poll)

    def wait(self, timeout=None):
        self._process.join(timeout)
        if self.returncode is None:
            raise subprocess.TimeoutExpired("axlr-serve", timeout)
        return self.returncode

    def send_signal(self, number):
        if self.returncode is None:
            with suppress(ProcessLookupError):  # the fork server reaps a child before it reports the exit status
                os.kill(self.pid, number)


def _serve(arguments, environment, log_file, prepare):
    from axlr.cli.serve import main

    os.environ.clear()
    os.environ.update(environment)
    with log_file.open("ab") as log:
        os.dup2(log.fileno(), 1)
        os.dup2(log.fileno(), 2)
    if prepare:
        prepare()
    sys.exit(main(arguments))
