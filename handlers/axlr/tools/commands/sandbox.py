"""Which paths a command may read and write, and the environment that it gets."""

import os
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

SYSTEM_PATHS = (
    *("/bin", "/sbin", "/lib", "/lib32", "/lib64", "/usr", "/opt", "/etc", "/proc", "/sys", "/nix/store", "/snap"),
    "/etc/resolv.conf",  # Often a link into /run.
)
_DEVICES = ("/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom")
_STANDARD_PATH = ("/usr/local/bin", "/usr/bin", "/bin")


@dataclass(frozen=True, slots=True)
class Sandbox:
    workspace: str
    private: Collection[str]
    read: Sequence[str] = ()
    write: Sequence[str] = ()
    system: Sequence[str] = SYSTEM_PATHS

    def faults(self) -> list[str]:
        """Landlock can only grant, so nothing can be hidden below a path that the operator opens."""
        private = self._private_places()
        return [
            f"tools.sandbox.{key}[{index}]: would open {secret} to commands; name a narrower path"
            for key, paths in (("read", self.read), ("write", self.write))
            for index, path in enumerate(map(_real, paths))
            if (secret := next((p for p in private if p.is_relative_to(path) or path.is_relative_to(p)), None))
        ]

    def readable(self) -> list[str]:
        system = set(map(_real, self.system))
        # A secret's whole folder is hidden, since the next version of it is a new file or folder beside it.
        hidden = {
            path if path.is_dir() or _holds(path.parent, system) else path.parent for path in self._private_places()
        }
        return [str(path) for root in system for path in _around(root, hidden)] + _real_names(self.read)

    def writable(self) -> list[str]:
        return _real_names([self.workspace, *self.write, *_DEVICES])

    def _private_places(self) -> list[Path]:
        """Both where each one is named and where its link leads."""
        return sorted(
            {place for path in map(Path, self.private) for place in (_real(path.parent) / path.name, _real(path))}
        )


def environment(scratch: Path, extra: Mapping[str, str], granted: Sequence[str] | None) -> dict[bytes, bytes]:
    """Of the server's own environment only PATH is passed on, without the folders that a command could not run from."""
    folders = [
        folder
        for folder in dict.fromkeys([*os.get_exec_path(), *_STANDARD_PATH])
        if folder.startswith("/") and (granted is None or any(map(_real(folder).is_relative_to, granted)))
    ]
    base = {"PATH": ":".join(folders), "HOME": scratch / "home", "TMPDIR": scratch / "tmp", "LANG": "C.UTF-8"}
    return {name.encode(): os.fsencode(str(value)) for name, value in {**base, **extra}.items()}


def _around(path: Path, hidden: Collection[Path]) -> Iterator[Path]:
    """The fewest paths that cover `path` without covering anything hidden."""
    if path in hidden or path.is_symlink():
        return
    if not _holds(path, hidden):
        yield path
        return
    with suppress(OSError):
        for child in list(path.iterdir()):
            yield from _around(child, hidden)


def _holds(folder: Path, paths: Iterable[Path]) -> bool:
    return any(path.is_relative_to(folder) for path in paths)


def _real(path: str | Path) -> Path:
    return Path(os.path.realpath(path))


def _real_names(paths: Iterable[str]) -> list[str]:
    return [os.path.realpath(path) for path in paths]
