"""MCP servers and engines run unconfined, so none may be started from, or on, anything that tools can write.

A server may be given a writable folder to work on, as a file server is. It may not be given one to load code from.
"""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress

from axlr.config.checks import Document
from axlr.config.faults import Faults, KeyPath
from axlr.config.reach import Reach, working_directory
from axlr.system import programs
from axlr.system.paths import is_absolute

_SEPARATORS = re.compile(r"""[\s=:;,&|'"()<>@]+""")
_ON_A_DRIVE = re.compile(r"""[A-Za-z]:[\\/][^=:;,&|'"<>]*""")
_RUNNER = re.compile(
    r"(python|pypy|node|bun|deno|tsx|ts-node|ruby|perl|php|java|dotnet|go|cargo|make|npm|pnpm|yarn)[\d.]*"
)
_PACKAGE_RUNNERS = {"npx": ".npm", "bunx": ".bun", "uvx": ".cache/uv", "uv": ".cache/uv", "pipx": ".cache/pipx"}
"""Each with the folder, in its home, from which it runs what it has fetched."""
_LEADS_TO_CODE = {
    *("cd", "run", "--directory", "--project", "--prefix", "--cwd", "--chdir", "-C", "-I", "-cp", "-classpath"),
    *(
        "--class-path",
        "--module-path",
        "--from",
        "--with",
        "--with-editable",
        "--spec",
        "--package",
        "--require",
        "--import",
    ),
}
_CODE_VARIABLE = re.compile(
    r"PATH|HOME|TMPDIR|VIRTUAL_ENV|CLASSPATH|GOPATH|(PYTHON|RUBY|PERL).*"
    r"|(NODE|NPM|BUN|DENO|UV|PIP|GEM|BUNDLE|LUA|JAVA|JDK|DOTNET|CARGO|LD|DYLD|XDG)_.*",
    re.IGNORECASE,
)


def inherited_path(reach: Reach) -> str:
    """The server's PATH, without what tools can write: a project's activated environment, for one."""
    return os.pathsep.join(folder for folder in os.get_exec_path() if is_absolute(folder) and not reach.over(folder))


def inherited_directory(reach: Reach) -> str:
    return programs.NEUTRAL_FOLDER if reach.over(".") else working_directory()


def check_children(document: Document, reach: Reach, faults: Faults) -> None:
    for key, server in _children(document):
        words = [server["command"], *(word or "" for word in server.get("args", ()))]
        for part, cause in exposures(words, server.get("env", {}), server.get("cwd"), reach):
            faults.add((*key, *part), cause)


def exposures(
    words: Sequence[str], env: Mapping[str, str], cwd: str | None, reach: Reach
) -> Iterator[tuple[KeyPath, str]]:
    """The ways in which tools could decide what this program runs, each by the setting at fault."""
    if cwd and (where := reach.over(cwd)):
        yield ("cwd",), f"must not lie inside {where}, where tools can reach it"
        return
    here = cwd or inherited_directory(reach)
    for part, path, is_code in _named_paths(words, env, cwd, reach):
        place = os.path.join(here, path)
        if where := reach.over(place) if is_code or not os.path.isdir(place) else reach.over_links(place):
            yield part, f"names something inside {where}, where tools can change it, and this program is not confined"
    if "HOME" not in env and (where := reach.over(os.path.expanduser("~"))):
        yield ("env", "HOME"), f"must be set, since the server's own home lies inside {where}"


def _children(document: Document) -> Iterator[tuple[KeyPath, Document]]:
    named = [(("mcp_servers", name), server) for name, server in document.get("mcp_servers", {}).items()]
    for key, server in (*named, (("kmp",), document.get("kmp")), (("made",), document.get("made"))):
        if isinstance(server, dict) and "command" in server:
            yield key, server


def _named_paths(
    words: Sequence[str], env: Mapping[str, str], cwd: str | None, reach: Reach
) -> Iterator[tuple[KeyPath, str, bool]]:
    """Each with its setting, and whether code would be loaded from it even if it is a folder."""
    command, name = words[0], _program_name(words[0])
    named = os.path.join(cwd or "", command) if os.path.dirname(command) else command
    if program := programs.find(named, env.get("PATH", inherited_path(reach))) or programs.find(named):
        for path in (program, *_interpreter(os.path.join(cwd or "", program))):
            yield ("command",), path, True
    if name in _PACKAGE_RUNNERS:
        yield ("command",), os.path.join(env.get("HOME") or os.path.expanduser("~"), _PACKAGE_RUNNERS[name]), True
    previous, wants_code = "", False
    for index, word in enumerate(words):
        key: KeyPath = ("args", index - 1) if index else ("command",)
        for path in _readings(word) if index else [word]:
            if index:
                yield key, path, wants_code or previous in _LEADS_TO_CODE
            # It is meant from the server's own folder, where the child will not be if tools can write there.
            if cwd is None and not is_absolute(path) and re.search(r"[./\\]", path) and os.path.lexists(path):
                yield key, os.path.abspath(path), bool(reach.over("."))
            program_name = _program_name(path)
            runs = bool(_RUNNER.fullmatch(program_name)) or program_name in _PACKAGE_RUNNERS
            previous, wants_code = path, runs or (wants_code and path.startswith("-"))
    for variable, value in env.items():
        for path in _readings(value):
            yield ("env", variable), path, bool(_CODE_VARIABLE.fullmatch(variable))


def _program_name(path: str) -> str:
    return re.sub(r"\.(exe|com|cmd|bat)$", "", os.path.normcase(os.path.basename(path)))


def _readings(text: str) -> list[str]:
    """It may be one path with spaces, an option with its value, a list of paths, a URL or a shell's line."""
    parts = [part for part in _SEPARATORS.split(text) if part]
    longer = (text, text.partition("=")[2], *_ON_A_DRIVE.findall(text))
    whole = [path for path in longer if is_absolute(path) and path not in parts]
    paths = (
        re.sub(r"^//+|^-[A-Za-z](?=/)", lambda match: "/" if match[0][0] == "/" else "", path)
        for path in (*whole, *parts)
    )
    return [os.path.expanduser(path) for path in paths if len(path) < 4096]


def _interpreter(program: str) -> list[str]:
    with suppress(OSError):
        if os.path.isfile(program):
            with open(program, "rb") as file:
                if (line := file.readline(512)).startswith(b"#!"):
                    return [word for word in os.fsdecode(line[2:].replace(b"\0", b"")).split() if word.startswith("/")]
    return []
