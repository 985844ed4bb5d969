"""Ids, times and JSON, in the one form that the whole service uses."""

import os
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any

from axlr.system.clock import time_ns

Json = dict[str, Any]
MAX_DEPTH = 64
MAX_VALUES = 100_000


def new_id() -> str:
    """32 hex digits. Microseconds lead, so ids sort by age and new rows share index pages; 72 random bits follow."""
    return f"{time_ns() // 1000:014x}{os.urandom(9).hex()}"


def timestamp(seconds_from_now: float = 0) -> str:
    """RFC 3339 in UTC at a fixed width, so that text order is time order."""
    second, microsecond = divmod(time_ns() // 1000 + int(seconds_from_now * 1e6), 1_000_000)
    return f"{_to_the_second(second)}.{microsecond:06}Z"


@lru_cache(maxsize=8)
def _to_the_second(second: int) -> str:
    return datetime.fromtimestamp(second, UTC).isoformat()[:-6]


def too_many_values(data: bytes) -> bool:
    """Whether JSON text has more than `MAX_VALUES` members and items. It is not parsed, since that is the cost."""
    if len(data) <= MAX_VALUES or _separators(data) <= MAX_VALUES:
        return False
    most_quotes = 4 * MAX_VALUES  # a member may be two strings
    pieces = data.replace(b"\\\\", b"").replace(b'\\"', b"").split(b'"', most_quotes + 1)
    return len(pieces) > most_quotes + 1 or _separators(b"".join(pieces[::2])) > MAX_VALUES


def _separators(data: bytes) -> int:
    """One comes before each value. An empty array or object counts as if it had one."""
    return data.count(b",") + data.count(b"[") + data.count(b"{")


def too_deep(value: Any, levels: int = MAX_DEPTH) -> bool:
    """Whether objects and arrays nest more than `levels` deep."""
    level = [value]
    for _ in range(levels + 1):
        containers = [item.values() if type(item) is dict else item for item in level if type(item) in (dict, list)]
        if not containers:
            return False
        level = [item for container in containers for item in container]
    return True
