"""Globs and `.gitignore` files as RE2 patterns, so that no pattern takes more than linear time on a name."""

import re
from collections.abc import Sequence

import re2

_PIECE = re.compile(
    rb"(?P<folders>(?<![^/])\*\*+/)|(?P<rest>(?<![^/])\*\*+\Z)|(?P<star>\*+)"
    rb"|\[(?P<negated>[!^])?+(?P<set>\]?+(?:\[:[a-z]+:\]|\\.|[^\]\\\[]|\[(?!\[))*+)\]|\\?(?P<one>.)",
    re.DOTALL,
)
_IN_SET = re.compile(rb"(\[:[a-z]+:\]|-)|\\?(.)", re.DOTALL)
_BRACES = {b"{": b"(?:", b",": b"|", b"}": b")"}
_MAX_PATTERN_BYTES = 1024
MAX_IGNORE_BYTES = 256 * 1024


def _options() -> re2.Options:
    """git matches bytes, not characters."""
    options = re2.Options()
    options.encoding, options.dot_nl, options.log_errors = re2.Options.Encoding.LATIN1, True, False
    options.max_mem = 64 << 20
    return options


def _translate(glob: bytes, *, braces: bool = False) -> bytes:
    pattern, depth = [], 0
    for piece in _PIECE.finditer(glob):
        if piece["folders"]:
            pattern.append(b"(?:.*/)?")
        elif piece["rest"]:
            pattern.append(b".+")
        elif piece["star"]:
            pattern.append(b"[^/]*")
        elif piece["set"]:
            members = _IN_SET.sub(lambda member: member[1] or b"\\x%02x" % ord(member[2]), piece["set"])
            pattern.append(b"[%b%b]" % (b"^/" if piece["negated"] else b"", members))
        elif piece[0] == b"?":
            pattern.append(b"[^/]")
        elif braces and (piece[0] == b"{" or (depth and piece[0] in _BRACES)):
            depth += (piece[0] == b"{") - (piece[0] == b"}")
            pattern.append(_BRACES[piece[0]])
        else:
            pattern.append(b"\\x%02x" % ord(piece["one"]))
    return b"".join(pattern)


class Glob:
    """Without a slash it is for a file's name, at any depth. With `!` in front it takes the files that do not match."""

    def __init__(self, glob: bytes, folder: bytes) -> None:
        """One with a slash may start at the workspace or at `folder`. Raises `re2.error`."""
        self._wanted = not glob.startswith(b"!")
        glob = glob.removeprefix(b"!")
        start = b"(?:%b)?" % re2.escape(folder) if b"/" in glob.rstrip(b"/") else b"(?:.*/)?"  # type: ignore[no-untyped-call]
        glob = glob.removeprefix(b"./").removeprefix(b"/") + b"**" * glob.endswith(b"/")
        self._set = re2.Set.FullMatchSet(_options())  # type: ignore[no-untyped-call]
        self._set.Add(start + _translate(glob, braces=True))
        self._set.Compile()

    def takes(self, path: bytes) -> bool:
        return bool(self._set.Match(path)) == self._wanted


class _Patterns:
    def __init__(self) -> None:
        self.set = re2.Set.FullMatchSet(_options())  # type: ignore[no-untyped-call]
        self.lines: list[tuple[int, bool]] = []
        """For each pattern in the set, its line number and whether it ignores."""


class IgnoreFile:
    """As in git, the last line that matches decides, and a line that is no pattern is passed over."""

    def __init__(self, folder: bytes, text: bytes) -> None:
        if len(text) >= MAX_IGNORE_BYTES:
            text = text[:MAX_IGNORE_BYTES].rpartition(b"\n")[0]
        self._start = len(folder)
        self._names, self._paths = _Patterns(), _Patterns()
        for number, line in enumerate(text.removeprefix(b"\xef\xbb\xbf").splitlines()):
            glob = line.rstrip(b" ")
            glob += b" " * (glob.endswith(b"\\") and glob != line)
            if glob and not glob.startswith(b"#") and len(glob) <= _MAX_PATTERN_BYTES:
                self._add(number, glob.removeprefix(b"!"), ignores=not glob.startswith(b"!"))
        self._names.set.Compile()
        self._paths.set.Compile()

    def _add(self, number: int, glob: bytes, *, ignores: bool) -> None:
        ending = b"/" if glob.endswith(b"/") else b"/?"
        glob = glob.removesuffix(b"/")
        patterns = self._paths if b"/" in glob else self._names
        try:
            patterns.set.Add(_translate(glob.removeprefix(b"/")) + ending)
        except re2.error:
            return
        patterns.lines.append((number, ignores))

    def verdict(self, folder: bytes, name: bytes) -> bool | None:
        """A folder's name ends with a slash."""
        names, paths = self._names, self._paths
        by_name = names.lines and names.set.Match(name)
        by_path = paths.lines and paths.set.Match(folder[self._start :] + name)
        if not by_name and not by_path:
            return None
        lines: list[tuple[int, bool]] = [names.lines[index] for index in by_name or ()]
        return max(lines + [paths.lines[index] for index in by_path or ()])[1]

    def covers(self, path: bytes) -> bool:
        """For a file that no walk has led to: by the verdict on it, or else on the nearest folder that has one."""
        while path:
            start = path.rfind(b"/", 0, -1) + 1
            if (verdict := self.verdict(path[:start], path[start:])) is not None:
                return verdict
            path = path[:start]
        return False


def is_ignored(files: Sequence[IgnoreFile], folder: bytes, name: bytes) -> bool:
    """`files` are the deepest first, and the first with a verdict decides."""
    for file in files:
        if (verdict := file.verdict(folder, name)) is not None:
            return verdict
    return False
