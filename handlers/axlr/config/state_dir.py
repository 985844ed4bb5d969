"""The state directory is private to one account and one server."""

import os
import stat
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from axlr.config.faults import ConfigError, quote

LOCK_FILE = "server.lock"


@contextmanager
def claim_state_dir(path: str | Path) -> Iterator[Path]:
    """Creates, checks, locks and tightens the directory. One that is refused is left as it was.

    The kernel drops the lock when the process ends, however it ends.
    """
    import fcntl  # Windows has none, and must get as far as the message that says so.

    root = Path(path)
    if cause := state_dir_fault(root):
        raise ConfigError([f"state_dir: {cause}"])
    with ExitStack() as held:
        try:
            root.mkdir(mode=0o700, parents=True, exist_ok=True)
            lock = os.open(root / LOCK_FILE, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)
            held.callback(os.close, lock)
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            for entry, status in _walk(root):
                if status.st_mode & 0o077:
                    entry.chmod(status.st_mode & 0o700)
        except BlockingIOError:
            raise ConfigError([f"state_dir: {quote(str(root))} is in use by another server"]) from None
        except OSError as error:
            raise ConfigError([f"state_dir: {_unusable(root, error)}"]) from None
        yield root


def state_dir_fault(root: Path) -> str | None:
    """Why the directory would be refused. It changes nothing, and may run beside a live server."""
    try:
        for entry, status in _walk(root):
            name = quote(str(entry))
            if stat.S_ISLNK(status.st_mode):
                return f"{name} is a symlink, which the state directory may neither be nor hold"
            if entry == root and not stat.S_ISDIR(status.st_mode):
                return f"{name} is not a directory"
            if status.st_uid != os.geteuid():
                return f"{name} has another owner (uid {status.st_uid}); on a shared volume, name a subfolder of it"
            # Tightening a folder such as /tmp or a home would lock others out of files that are not the server's.
            if entry == root and (status.st_mode & stat.S_ISVTX or _holds_home(root)):
                return f"{name} is a shared or home directory; name a subfolder of it"
    except OSError as error:
        return _unusable(root, error)
    return None


def _holds_home(root: Path) -> bool:
    """A service account's home is often its state directory. A person's home has a shell profile."""
    return root.resolve() == Path("/") or any((root / name).exists() for name in (".profile", ".bashrc", ".zshrc"))


def _unusable(root: Path, error: OSError) -> str:
    return f"{quote(str(error.filename or root))} cannot be used: {error.strerror}"


def _walk(entry: Path) -> Iterator[tuple[Path, os.stat_result]]:
    with suppress(FileNotFoundError):
        status = entry.lstat()
        yield entry, status
        if stat.S_ISDIR(status.st_mode):
            for child in entry.iterdir():
                yield from _walk(child)
