"""Ids, times and JSON, in the one form that the whole service uses."""

import os
import time
from datetime import UTC, datetime
from typing import Any

Json = dict[str, Any]
MAX_DEPTH = 64


def new_id() -> str:
    """32 hex digits. Microseconds lead, so ids sort by age and new rows share index pages; 72 random bits follow."""
    return f"{time.time_ns() // 1000:014x}{os.urandom(9).hex()}"


def timestamp(seconds_from_now: float = 0) -> str:
    """RFC 3339 in UTC at a fixed width, so that text order is time order."""
    return datetime.fromtimestamp(time.time() + seconds_from_now, UTC).isoformat(timespec="microseconds")[:-6] + "Z"


def too_deep(value: Any, levels: int = MAX_DEPTH) -> bool:
    """Whether objects and arrays nest more than `levels` deep."""
    level = [value]
    for _ in range(levels + 1):
        containers = [item.values() if type(item) is dict else item for item in level if type(item) in (dict, list)]
        if not containers:
            return False
        level = [item for container in containers for item in container]
    return True
