"""Walking, copying and removing a folder that commands may be changing. All of it blocks, and follows no link."""

import errno
import os
import stat
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from axlr.core.values import new_id
from axlr.system.folders import open_folder
from axlr.tools.files import disk
from axlr.tools.files.diff import shown_name
from axlr.tools.workspace import ToolError

MAX_ENTRIES = 500_000
MAX_BYTES = 16 * 2**30
MAX_DEPTH = 100

_CHUNK_BYTES = 16 * 2**20
_FEW_ENTRIES = 100


class Node(NamedTuple):
    """A file, folder or link."""

    path: str
    status: os.stat_result
    folder: int
    """The open folder that holds it, until the walk goes on."""
    name: str

    @property
    def is_folder(self) -> bool:
        return stat.S_ISDIR(self.status.st_mode)

    @property
    def is_link(self) -> bool:
        return stat.S_ISLNK(self.status.st_mode)


@contextmanager
def opened(name: str | Path, folder: int | None = None) -> Iterator[int]:
    descriptor = open_folder(folder, os.fspath(name))
    try:
        yield descriptor
    finally:
        os.close(descriptor)


@contextmanager
def naming(path: str) -> Iterator[None]:
    """Passes over what has just been removed, and puts the path in any other error."""
    try:
        yield
    except FileNotFoundError:
        pass
    except OSError as error:
        raise OSError(error.errno, f"{shown_name(path)}: {error.strerror}") from None


def walk(top: Path, takes: Callable[[Node], bool] = lambda node: True) -> Iterator[Node]:
    """In order of name, each folder before what it holds. Sockets, pipes and devices are left out."""
    count = 0

    def below(folder: int, prefix: str) -> Iterator[Node]:
        nonlocal count
        names = os.listdir(folder)
        if (count := count + len(names)) > MAX_ENTRIES:
            raise ToolError("too_large", f"it has more than {MAX_ENTRIES} files and folders")
        if prefix.count("/") > MAX_DEPTH:
            raise ToolError("too_large", f"it has folders more than {MAX_DEPTH} deep")
        for name in sorted(names):
            inner = None
            with naming(prefix + name):
                node = Node(prefix + name, os.lstat(name, dir_fd=folder), folder, name)
                if (node.is_folder or node.is_link or stat.S_ISREG(node.status.st_mode)) and takes(node):
                    yield node
                    inner = open_folder(folder, name) if node.is_folder else None
            if inner is not None:
                try:
                    yield from below(inner, f"{prefix}{name}/")
                finally:
                    os.close(inner)

    with opened(top) as folder:
        yield from below(folder, "")


def within_bytes(nodes: Iterator[Node]) -> Iterator[Node]:
    size = 0
    for node in nodes:
        if (size := size + node.status.st_size) > MAX_BYTES:
            raise ToolError("too_large", f"it holds more than {MAX_BYTES >> 30} GiB")
        yield node


def copy(source: Path, target: Path, on_progress: Callable[[], None]) -> None:
    """`target` is new, and out of every command's reach. Returns once all of it is on the disk."""
    before, made = source.stat(), ["."]
    target.mkdir()
    with opened(target) as top:
        for node in within_bytes(walk(source)):
            on_progress()
            with naming(node.path):
                if node.is_link:
                    os.symlink(os.readlink(node.name, dir_fd=node.folder), node.path, dir_fd=top)
                    continue
                if node.is_folder:
                    os.mkdir(node.path, node.status.st_mode & 0o777 | stat.S_IRWXU, dir_fd=top)
                else:
                    _copy_file(node, top, on_progress)
                if len(made) <= _FEW_ENTRIES:
                    made.append(node.path)
        # A folder is renamed before it is removed, so one that is still in its place was whole.
        if not os.path.samestat(before, source.stat()):
            raise OSError(errno.ESTALE, "it was replaced meanwhile")
        if len(made) > _FEW_ENTRIES:  # Each fsync waits for the disk by itself, but syncfs for others' files too.
            from axlr.tools.commands.jail import kernel

            kernel.call("syncfs", top)
        else:
            sync(*(target / path for path in made))


def _copy_file(node: Node, top: int, on_progress: Callable[[], None]) -> None:
    """Its times are kept, since build tools go by them. The copy of a read-only template is writable."""
    with disk.open_file(node.folder, node.name) as source:
        mode = node.status.st_mode & 0o777 | stat.S_IRUSR | stat.S_IWUSR
        target = os.open(node.path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode, dir_fd=top)
        try:
            left = node.status.st_size
            while left and (sent := os.sendfile(target, source.fileno(), None, min(left, _CHUNK_BYTES))):
                left -= sent
                on_progress()
            os.utime(target, ns=(node.status.st_atime_ns, node.status.st_mtime_ns))
        finally:
            os.close(target)


def sync(*paths: Path) -> None:
    for path in paths:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def remove(top: Path, on_progress: Callable[[], None]) -> None:
    """Of any depth and with any modes: inner folders move up to `top`. Others may be removing it too."""
    with suppress(FileNotFoundError), opened(top) as folder:
        while names := os.listdir(folder):
            for name in names:
                with suppress(FileNotFoundError):
                    if not _unlink(folder, name):
                        _dissolve(folder, name, on_progress)
        top.rmdir()


def _dissolve(top: int, name: str, on_progress: Callable[[], None]) -> None:
    with opened(name, top) as folder:
        for inner in os.listdir(folder):
            on_progress()
            with suppress(FileNotFoundError):
                if not _unlink(folder, inner):
                    os.rename(inner, new_id(), src_dir_fd=folder, dst_dir_fd=top)
    os.rmdir(name, dir_fd=top)


def _unlink(folder: int, name: str) -> bool:
    """False for a folder, which can then be listed, emptied and moved."""
    mode = os.lstat(name, dir_fd=folder).st_mode
    if not stat.S_ISDIR(mode):
        os.unlink(name, dir_fd=folder)
        return True
    if ~mode & stat.S_IRWXU:
        held = os.open(name, os.O_PATH | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=folder)
        try:
            os.chmod(f"/proc/self/fd/{held}", stat.S_IRWXU)
        finally:
            os.close(held)
    return False
