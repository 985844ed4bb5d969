"""A program gets one line, and splits it itself.

Nearly all do that as the C runtime does, for which any argument can be quoted. `cmd.exe` does not, and a batch file is
run by it: no quoting keeps `%` from it, and the file's own lines read each argument once more.
"""

import sys

assert sys.platform == "win32"

import errno
import io
import os
import re
import subprocess
from collections.abc import Sequence

from axlr.system.windows.paths import is_absolute, require_plain
from axlr.system.windows.terminal import is_terminal

SHELL: tuple[str, ...] = ("cmd", "/d", "/c")
SYSTEM_SHELL = "cmd"
SHELL_NAME = "cmd.exe, on Windows"
NEUTRAL_FOLDER = os.path.join(os.environ.get("SYSTEMROOT", "C:\\Windows"), "System32")
CURL_READS_PEM = False
"""The one that comes with Windows takes a client certificate only from the system's store or a PFX file."""

_BATCH = (".bat", ".cmd")
_SUFFIXES = (".com", ".exe", *_BATCH)
_MAX_LINE, _MAX_CMD_LINE = 32_766, 8191
_READ_BY_CMD = re.compile(r'["%!^&|<>\x00-\x1f]')
_NEEDS_NO_QUOTES = re.compile(r"[\w./\\:@+~#$*?-]+", re.ASCII)


def quote(word: str) -> str:
    return word if _NEEDS_NO_QUOTES.fullmatch(word) else f'"{word}"'


def find(name: str, path: str | None = None) -> str | None:
    """Unlike CreateProcess and `shutil.which`, this never looks in the working directory, where tools may write."""
    listed = os.get_exec_path() if path is None else path.split(os.pathsep)
    folders = [""] if os.path.dirname(name) else filter(is_absolute, (folder.strip('"') for folder in listed))
    suffixes = ("",) if name.lower().endswith(_SUFFIXES) else _SUFFIXES
    files = (os.path.join(folder, name + suffix) for folder in folders for suffix in suffixes)
    return next(filter(os.path.isfile, files), None)


def bare_environment() -> dict[str, str]:
    return {name: os.environ[name] for name in ("SYSTEMROOT", "TEMP") if name in os.environ}


def use_utf8() -> None:
    """A pipe or a file would get the ANSI code page, which lacks most characters. PowerShell may pipe in a BOM."""
    for stream in () if os.environ.get("PYTHONIOENCODING") else (sys.stdin, sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper) and not is_terminal(stream):
            stream.reconfigure(encoding="utf-8-sig" if stream is sys.stdin else "utf-8", errors=stream.errors)


def command_line(argv: Sequence[str], cwd: str, path: str) -> tuple[str, str]:
    """The file to run and its line. Raises ValueError for arguments that would not arrive as they are."""
    name, *arguments = argv
    require_plain(name)
    if any("\0" in word for word in argv):
        raise ValueError("an argument cannot hold NUL")
    named = os.path.normpath(os.path.join(cwd, name)) if os.path.dirname(name) else name
    if not (program := find(named, path + os.pathsep + NEUTRAL_FOLDER)):
        if os.path.dirname(name) and os.path.isfile(named):
            raise OSError(errno.ENOEXEC, os.strerror(errno.ENOEXEC), name)
        raise OSError(errno.ENOENT, os.strerror(errno.ENOENT), name)
    real_name, limit = os.path.basename(os.path.realpath(program)).lower(), _MAX_CMD_LINE
    if program.lower().endswith(_BATCH) or real_name.endswith(_BATCH):
        words = " ".join(map(_for_cmd, [program, *arguments]))
        program, line = os.path.join(NEUTRAL_FOLDER, "cmd.exe"), f'cmd /d /v:off /s /c "{words}"'
    elif real_name == "cmd.exe":
        line = _cmd_line(arguments)
    else:
        line, limit = " ".join(map(_for_the_c_runtime, [program, *arguments])), _MAX_LINE
    if limit == _MAX_CMD_LINE and cwd.startswith("\\\\"):
        raise ValueError("cmd.exe cannot work in a folder on a share, and would run this in the Windows folder")
    if len(line.encode("utf-16-le", "surrogatepass")) > 2 * limit:
        raise ValueError(f"the command is longer than the {limit:,} characters that Windows takes for this program")
    return program, line


def _for_the_c_runtime(word: str) -> str:
    """Some programs, such as those of Git for Windows, expand wildcards and single quotes outside double quotes."""
    if (escaped := subprocess.list2cmdline([word])).startswith('"') or not re.search(r"""['"*?[{~\r\n]""", word):
        return escaped
    return '"' + re.sub(r"\\+\Z", r"\g<0>\g<0>", escaped) + '"'


def _cmd_line(arguments: Sequence[str]) -> str:
    """One argument after `/c` is a line in cmd's own language. With `/s`, the outer quotes are all that it drops."""
    match arguments:
        case [*switches, "/c" | "/C", line] if all(re.fullmatch(r"/(?![ckr])[\w:]+", each, re.I) for each in switches):
            if re.search(r"[\r\n]", line):
                raise ValueError("cmd.exe runs only the first line of a command; join the lines with &&")
            return " ".join(["cmd", *switches, "/s", "/c", f'"{line}"'])
    return " ".join(["cmd", *map(_for_cmd, arguments)])


def _for_cmd(word: str) -> str:
    if found := _READ_BY_CMD.search(word):
        raise ValueError(f"{found[0]!r} cannot reach a batch file or cmd.exe as it is; run the program itself")
    if (quoted := quote(word)).endswith('\\"'):
        raise ValueError("an argument that needs quotes cannot end with a backslash for a batch file or cmd.exe")
    return quoted
