"""What is wrong with a document, by key path."""

import json
import re
from collections.abc import Callable, Iterable

KeyPath = tuple[str | int, ...]

_PLAIN_KEY = re.compile(r"[\w$*-]+", re.ASCII)


class ConfigError(Exception):
    """Start-up cannot go on. Each fault is one line, "key.path: cause", and holds no secret."""

    def __init__(self, faults: Iterable[str]) -> None:
        self.faults = list(faults)
        super().__init__(self.faults)

    def __str__(self) -> str:
        return "\n".join(self.faults)


class Faults:
    """Keeps the first fault found at a path: later ones at or below it are its consequences."""

    def __init__(self) -> None:
        self.causes: dict[KeyPath, str] = {}

    def add(self, path: KeyPath, cause: str) -> None:
        if not any(path[:length] in self.causes for length in range(len(path) + 1)):
            self.causes[path] = cause

    def raise_any(self, redact: Callable[[str], str] = str, prefix: str = "") -> None:
        if self.causes:
            raise ConfigError(f"{prefix}{spell(path)}: {redact(cause)}" for path, cause in self.causes.items())


def spell(path: KeyPath) -> str:
    """`("providers", 0, "key")` as `providers[0].key`."""
    parts = (f".{key}" if isinstance(key, str) and _PLAIN_KEY.fullmatch(key) else f"[{quote(key)}]" for key in path)
    return "".join(parts).removeprefix(".") or "top level"


def quote(value: object) -> str:
    """Keeps a value on one line and free of terminal escapes."""
    text = json.dumps(value, ensure_ascii=False)
    return text if text.isprintable() else json.dumps(value)
