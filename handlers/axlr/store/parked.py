"""Sessions that are new or paused. Their next command tends to come soon, and need not read them back."""

from cachetools import FIFOCache
from msgspec import json

from axlr.core.work import Work
from axlr.store.call_cache import CACHED_FROM_CALLS

CACHE_BYTES = 512 * 1024
SESSION_BYTES = 32 * 1024


class Parked:
    """Only for a store that no other process writes to. A session is here only while nothing holds it."""

    def __init__(self) -> None:
        self._kept: FIFOCache[str, tuple[Work, int]] = FIFOCache(CACHE_BYTES, lambda kept: kept[1])

    def offer(self, work: Work) -> None:
        """`work` is as it was committed."""
        record = work.record
        expects_a_command = record and (record.activity == "waiting" or record.status == "idle")
        if not expects_a_command or len(work.calls) >= CACHED_FROM_CALLS:
            return
        if (size := len(json.encode((record, work.calls, [*work.recent_entries])))) <= SESSION_BYTES:
            self._kept[work.id] = work, size

    def take(self, work_id: str) -> Work | None:
        return self._kept.pop(work_id)[0] if work_id in self._kept else None
