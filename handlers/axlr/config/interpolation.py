"""Fills `{env:…}` and `{path:…}` into string values, in one pass."""

import json
import math
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from axlr.config.faults import Faults, KeyPath, quote
from axlr.config.files import read_text

MAX_FILE_BYTES = 1024 * 1024
MAX_DEPTH = 32

_REFERENCE = re.compile(r"\{\{|\{(env|path):([^}]*)(\}?)")
_VARIABLE = re.compile(r"([A-Za-z_][A-Za-z0-9_]*)(?::-(.*))?", re.DOTALL)
_UNSAFE = re.compile("[\0\ud800-\udfff]")


class Interpolation:
    """Remembers what it brought in, because all of that is secret."""

    def __init__(self, faults: Faults) -> None:
        self.faults = faults
        self.values: list[str] = []
        self.files: list[tuple[KeyPath, Path]] = []

    def expand(self, value: Any, path: KeyPath = ()) -> Any:
        """A copy of `value` as JSON data, with None in place of whatever is at fault."""
        try:
            return self._expand(value, path)
        except ValueError as error:
            self.faults.add(path, str(error))
            return None

    def _expand(self, value: Any, path: KeyPath) -> Any:
        if len(path) > MAX_DEPTH:
            raise ValueError("is nested too deeply")
        if isinstance(value, Mapping):
            if not all(isinstance(key, str) and not _UNSAFE.search(key) for key in value):
                raise ValueError("has a key that is not text; quote it")
            return {key: self.expand(child, (*path, key)) for key, child in value.items()}
        if isinstance(value, list | tuple):
            return [self.expand(child, (*path, index)) for index, child in enumerate(value)]
        if isinstance(value, os.PathLike):
            return os.fspath(value)
        if isinstance(value, str):
            text = _REFERENCE.sub(lambda match: self._resolve(match, path), value)
            if _UNSAFE.search(text):
                raise ValueError("holds a NUL or a character that is not valid Unicode")
            return text
        if isinstance(value, float) and not math.isfinite(value):
            raise ValueError("must be a finite number")
        if value is None or isinstance(value, int | float):
            return value
        raise ValueError(f"is a {type(value).__name__}, which the configuration has no use for; quote it")

    def _resolve(self, match: re.Match[str], path: KeyPath) -> str:
        source, body, closed = match.groups()
        if source is None:
            return "{"
        if not closed:
            raise ValueError(f"{{{source}: has no closing brace; write {{{{ for a literal brace")
        return self._from_environment(body) if source == "env" else self._from_file(body, path)

    def _from_environment(self, body: str) -> str:
        match = _VARIABLE.fullmatch(body)
        if match is None:
            raise ValueError("write a variable as {env:NAME} or {env:NAME:-default}")
        name, default = match.groups()
        value = os.environ.get(name)
        if not value and default is not None:
            return default
        if value is None:
            raise ValueError(f"the environment variable {name} is not set")
        self.values.append(value)
        return value

    def _from_file(self, body: str, path: KeyPath) -> str:
        name, has_pointer, pointer = body.partition("|json:")
        file = Path(name)
        try:
            if not file.is_absolute():
                raise ValueError("must be an absolute path")
            text = read_text(file, MAX_FILE_BYTES)
            value = _follow(text, pointer) if has_pointer else text.strip()
        except ValueError as error:
            raise ValueError(f"{quote(name)} {error}") from None
        self.files.append((path, file))
        self.values.append(value)
        return value


def _follow(text: str, pointer: str) -> str:
    """The string at an RFC 6901 pointer."""
    if pointer and not pointer.startswith("/"):
        raise ValueError("needs a JSON pointer that starts with /")
    try:
        value = json.loads(text)
    except (ValueError, RecursionError):
        raise ValueError("is not valid JSON") from None
    for token in pointer.split("/")[1:]:
        members = {str(index): item for index, item in enumerate(value)} if isinstance(value, list) else value
        key = token.replace("~1", "/").replace("~0", "~")
        if not isinstance(members, dict) or key not in members:
            raise ValueError(f"has nothing at {quote(pointer)}")
        value = members[key]
    if not isinstance(value, str):
        raise ValueError(f"has no string at {quote(pointer)}")
    return value
