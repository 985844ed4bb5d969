"""Drives, shares and devices, and the many spellings of one file.

Win32 drops a name's trailing dots and spaces, takes `NUL.txt` for a device and `a:b` for a stream of the file `a`, and
knows most files by a short name too. Rules could not follow that. So short names are made long, and the rest refused.
"""

import sys

assert sys.platform == "win32"

import errno
import os
import re
import stat
from pathlib import Path

import win32file

from axlr.system.windows.handles import os_errors

_NAME_SURROGATE = 0x20000000
"""In the tag of a reparse point that stands for another name. Others only store a file, as OneDrive's do."""
_DEVICE_PATH = re.compile(r"[\\/]([\\/][.?]|\?\?)([\\/]|$)")
_DEVICE = re.compile(r"(CON|PRN|AUX|NUL|CONIN\$|CONOUT\$|(COM|LPT)[0-9¹²³]) *(\..*)?", re.IGNORECASE | re.DOTALL)
_FORBIDDEN = re.compile(r'[<>"|?*\x00-\x1f]')


def is_link(path: str) -> bool:
    """`os.path.islink` passes over junctions."""
    try:
        return leads_elsewhere(os.lstat(path))
    except (OSError, ValueError):
        return False


def leads_elsewhere(status: os.stat_result) -> bool:
    return is_link_tag(status.st_file_attributes, status.st_reparse_tag)


def is_link_tag(attributes: int, tag: int) -> bool:
    return bool(attributes & stat.FILE_ATTRIBUTE_REPARSE_POINT and tag & _NAME_SURROGATE)


def is_absolute(path: str) -> bool:
    return Path(path).is_absolute()


def is_folder(entry: os.DirEntry[str]) -> bool:
    return entry.is_dir(follow_symlinks=False) and not leads_elsewhere(entry.stat(follow_symlinks=False))


def with_slashes(text: str) -> str:
    return text.replace(os.sep, "/")


def long_name(path: str) -> str:
    with os_errors(path):
        return str(win32file.GetLongPathName(path))


def split(path: str) -> tuple[str, list[str]]:
    """Win32 takes out each `..` before it looks at any link."""
    plain = Path(os.path.normpath(_plain(path)))
    return plain.anchor and os.path.realpath(plain.anchor), list(plain.parts[bool(plain.anchor) :])


def child(folder: str, name: str) -> str:
    path = os.path.normpath(os.path.join(folder, name))
    return path if is_link(path) else os.path.realpath(path)


def relative(root: str, path: str) -> str:
    whole = os.path.normpath(os.path.join(root, path))
    name = os.path.relpath(whole, root) if _drive(whole) == _drive(root) else f"../{whole.lstrip(os.sep)}"
    return name.replace(os.sep, "/")


def follow(root: str, path: str) -> str:
    require_plain(path)
    whole = os.path.normpath(os.path.join(root, path))
    if whole.startswith("\\\\") and _drive(whole) != _drive(root):  # Even a look would sign in to that host.
        return relative(root, whole)
    real = _plain(os.path.realpath(_extended(whole)))
    require_plain(real)
    whole.encode()  # A name may hold half a surrogate pair, which no rule could judge.
    return relative(root, real)


def require_plain(path: str) -> None:
    """Raises OSError unless Win32 takes each name in `path` for the file of that name."""
    drive, rest = os.path.splitdrive(path)
    if _DEVICE_PATH.match(path):
        raise OSError(errno.EINVAL, "it is a device path")
    if drive.endswith(":") and not rest.startswith(("/", "\\")):
        raise OSError(errno.EINVAL, "it names a drive's current folder or an alternate data stream")
    for name in re.split(r"[\\/]", rest):
        if cause := _name_fault(name):
            raise OSError(errno.EINVAL, cause)


def _name_fault(name: str) -> str | None:
    if ":" in name:
        return "a colon names an alternate data stream on Windows"
    if _FORBIDDEN.search(name):
        return 'a name cannot hold < > " | ? * or a control character on Windows'
    if name.endswith((".", " ")) and name not in (".", ".."):
        return "a name cannot end with a dot or a space on Windows"
    return f"{name} names a device on Windows" if _DEVICE.fullmatch(name) else None


def _drive(path: str) -> str:
    return os.path.normcase(os.path.splitdrive(path)[0])


def _extended(path: str) -> str:
    return f"\\\\?\\UNC{path[1:]}" if path.startswith("\\\\") else f"\\\\?\\{path}"


def _plain(path: str) -> str:
    return re.sub(r"^\\\\\?\\(?:UNC(\\)|(?=[A-Za-z]:))", lambda prefix: "\\\\" if prefix[1] else "", path)
