"""Ids, times and JSON, in the one form that the whole service uses."""

import os
import time
from datetime import UTC, datetime
from typing import Any

Json = dict[str, Any]


def new_id() -> str:
    """32 hex characters. Milliseconds lead, so that new rows land on the same index pages; 80 random bits follow."""
    return f"{time.time_ns() // 1_000_000:012x}{os.urandom(10).hex()}"


def timestamp(moment: datetime | None = None) -> str:
    """RFC 3339 in UTC at a fixed width, so that text order is time order."""
    return (moment.astimezone(UTC) if moment else datetime.now(UTC)).isoformat(timespec="microseconds")[:-6] + "Z"
