"""A throwaway PostgreSQL server on loopback, from the programs that are installed."""

import os
import shutil
import signal
import socket
import subprocess
from contextlib import contextmanager
from pathlib import Path

from tests.support.waiting import eventually


def postgres_programs():
    """The folder that holds `initdb`, or None. Debian keeps it off the PATH."""
    if found := shutil.which("initdb"):
        return Path(found).resolve().parent
    return max(Path("/usr/lib/postgresql").glob("*/bin"), default=None)


@contextmanager
def local_postgres(folder, environment=None):
    """Yield the server's URL and process. Under root it runs as `nobody`, who must be able to reach `folder`."""
    programs = postgres_programs()
    assert programs, "PostgreSQL is not installed: initdb is neither on the PATH nor under /usr/lib/postgresql"
    user = "nobody" if os.geteuid() == 0 else None
    folder.mkdir()
    if user:
        shutil.chown(folder, user)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = str(probe.getsockname()[1])

    with folder.with_suffix(".log").open("ab") as log:
        options = {"user": user, "cwd": folder, "stdout": log, "stderr": log, "env": os.environ | (environment or {})}
        initdb = [programs / "initdb", "--no-sync", "-A", "trust", "-E", "UTF8", "-U", "postgres", folder]
        subprocess.run(initdb, check=True, **options)
        serve = [programs / "postgres", "-D", folder, "-h", "127.0.0.1", "-p", port, "-k", "", "-N", "300"]
        with subprocess.Popen(serve, **options) as process:
            try:
                ready = [programs / "pg_isready", "-q", "-h", "127.0.0.1", "-p", port, "-U", "postgres"]
                eventually(lambda: subprocess.run(ready).returncode == 0)
                yield f"postgresql://postgres@127.0.0.1:{port}/postgres", process
            finally:
                process.send_signal(signal.SIGINT)
