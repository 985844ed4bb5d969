"""The open calls of large steps. Each decision loads all of them, and only one or two have changed since the last."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from copy import copy

from cachetools import LRUCache
from sqlalchemy import bindparam, func, select

from axlr.core.call import Call
from axlr.store.database import Database
from axlr.store.tables import calls

CACHE_BYTES = 32 * 2**20
CACHED_FROM_CALLS = 4

_VERSIONS = select(calls.c.id, calls.c.version, func.length(calls.c.doc)).where(calls.c.id.in_(bindparam("ids")))


class CallCache:
    """A call is reused only at the version that the database has. Nothing changes a call's arguments in place."""

    def __init__(self, database: Database, load: Callable[[Database, str], Awaitable[Call]]) -> None:
        self._database, self._load = database, load
        self._kept: LRUCache[str, tuple[Call, int]] = LRUCache(CACHE_BYTES, lambda kept: kept[1])

    async def load(self, call_ids: Sequence[str]) -> list[Call]:
        if len(call_ids) < CACHED_FROM_CALLS:
            return [await self._load(self._database, call_id) for call_id in call_ids]
        stored = {row[0]: row[1:] for row in await self._database.fetch(_VERSIONS, ids=call_ids)}
        return [copy(await self._at(call_id, *stored.get(call_id, (0, 0)))) for call_id in call_ids]

    async def _at(self, call_id: str, version: int, size: int) -> Call:
        if (kept := self._kept.get(call_id)) and kept[0].version == version:
            return kept[0]
        await asyncio.sleep(0)
        call = await self._load(self._database, call_id)
        if size <= CACHE_BYTES:
            self._kept[call_id] = call, size
        return call
