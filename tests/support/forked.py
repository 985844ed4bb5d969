"""`axlr-serve` in a process forked from one that has done its imports, which are most of a start."""

import multiprocessing
import os
import subprocess
import sys

_FORKS = multiprocessing.get_context("forkserver")
# Each child runs the parent's main script again, and so imports pytest.
_FORKS.set_forkserver_preload(
    ["pytest", "axlr.cli.serve", "axlr.cli.process", "axlr.config.loader", "alembic.command", "alembic.config"]
)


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
