"""The state directory is private to one account and one server."""

import os
import stat
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from axlr.config.faults import ConfigError, quote
from axlr.system import private

LOCK_FILE = "server.lock"


@contextmanager
def claim_state_dir(path: str | Path) -> Iterator[Path]:
    """Creates, checks, locks and tightens the directory. One that is refused is left as it was."""
    root = Path(path)
    if cause := state_dir_fault(root):
        raise ConfigError([f"state_dir: {cause}"])
    with ExitStack() as held:
        try:
            private.make_folder(root)
            held.enter_context(private.claimed(root / LOCK_FILE))
            for entry, status in _walk(root):
                private.tighten(entry, status)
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
            if kind := private.link_kind(status):
                return f"{name} is a {kind}, which the state directory may neither be nor hold"
            if entry == root and not stat.S_ISDIR(status.st_mode):
                return f"{name} is not a directory"
            if owner := private.other_owner(entry, status):
                return f"{name} has another owner ({owner}); on a shared volume, name a subfolder of it"
            # Tightening a folder such as /tmp or a home would lock others out of files that are not the server's.
            if entry == root and private.is_shared(root, status):
                return f"{name} is a shared or home directory; name a subfolder of it"
    except OSError as error:
        return _unusable(root, error)
    return None


def _unusable(root: Path, error: OSError) -> str:
    return f"{quote(str(error.filename or root))} cannot be used: {error.strerror}"


def _walk(entry: Path) -> Iterator[tuple[Path, os.stat_result]]:
    with suppress(FileNotFoundError):
        status = entry.lstat()
        yield entry, status
        if stat.S_ISDIR(status.st_mode) and not private.link_kind(status):
            for child in entry.iterdir():
                yield from _walk(child)
