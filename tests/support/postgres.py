"""A throwaway PostgreSQL server on loopback, from the programs that are installed."""

import os
import shutil
import signal
import socket
import subprocess
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from tests.support.waiting import PATIENCE, eventually

NOT_INSTALLED = "PostgreSQL is not installed: initdb is neither on the PATH nor under /usr/lib/postgresql"


def postgres_programs():
    """The folder that holds `initdb`, or None. Debian keeps it off the PATH."""
    if found := shutil.which("initdb"):
        return Path(found).resolve().parent
    return max(Path("/usr/lib/postgresql").glob("*/bin"), default=None)


class LocalPostgres:
    """Under root it runs as `nobody`, who must be able to reach `folder` and the programs."""

    def __init__(self, folder, environment=None, **settings):
        self._programs = postgres_programs()
        assert self._programs, NOT_INSTALLED
        self._folder, self._log = folder, folder.with_suffix(".log")
        user = "nobody" if os.geteuid() == 0 else None
        self._options = {"user": user, "cwd": folder, "env": os.environ | (environment or {})}
        folder.mkdir()
        if user:
            shutil.chown(folder, user)
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self._port = str(probe.getsockname()[1])
        self._address = ["-h", "127.0.0.1", "-p", self._port]
        self.url = f"postgresql://postgres@127.0.0.1:{self._port}/postgres"
        self._settings = [f"--{name}={value}" for name, value in settings.items()]
        self.process = self._spawn("initdb", "--no-sync", "-A", "trust", "-E", "UTF8", "-U", "postgres", folder)
        assert self.process.wait() == 0, self._log.read_text()

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.crash()

    def start(self):
        self.process = self._spawn(
            "postgres", "-D", self._folder, *self._address, "-k", "", "-N", "300", *self._settings
        )

        def ready():
            assert self.process.poll() is None, self._log.read_text()
            return self._answers()

        eventually(ready)

    def revive(self):
        """After a fault, it recovers by itself or exits. Start it again if it exits."""
        eventually(lambda: self.process.poll() is not None or self._answers())
        if self.process.poll() is not None:
            self.start()

    def crash(self):
        """Stop without a checkpoint or a goodbye. The next start recovers from the log."""
        self.process.send_signal(signal.SIGQUIT)
        self.process.wait(PATIENCE)

    def fail_over(self):
        """A physical replica takes this server's address, and is promoted."""
        replica = self._folder.with_name("replica")
        replica.mkdir(mode=0o700)
        if user := self._options["user"]:
            shutil.chown(replica, user)
        copying = self._spawn("pg_basebackup", "-d", self.url, "-D", replica, "-R", "--no-sync", "-c", "fast")
        assert copying.wait() == 0, self._log.read_text()
        self.crash()
        self._folder = replica
        self.start()
        assert self._spawn("pg_ctl", "promote", "-D", replica).wait() == 0, self._log.read_text()

    @contextmanager
    def frozen(self):
        """Its sockets stay open, and nothing answers on them."""
        server = psutil.Process(self.process.pid)
        server.suspend()
        processes = [server, *server.children()]
        try:
            _signal_each(processes, signal.SIGSTOP)
            yield
        finally:
            _signal_each(processes, signal.SIGCONT)

    def _answers(self):
        return subprocess.run([self._programs / "pg_isready", "-q", *self._address, "-U", "postgres"]).returncode == 0

    def _spawn(self, program, *arguments):
        with self._log.open("ab") as log:
            return subprocess.Popen([self._programs / program, *arguments], stdout=log, stderr=log, **self._options)


def _signal_each(processes, number):
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.send_signal(number)


@contextmanager
def local_postgres(folder, environment=None):
    """Yield the URL and process of a server with default settings."""
    with LocalPostgres(folder, environment) as server:
        yield server.url, server.process
