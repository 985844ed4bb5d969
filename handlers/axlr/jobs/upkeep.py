"""Upkeep of sessions: expiring the approvals and results that nobody gave in time, and bundling deltas."""

import asyncio
from contextlib import suppress
from functools import partial

from axlr.config import Config
from axlr.core import client_calls
from axlr.core.errors import ApiError
from axlr.core.values import timestamp
from axlr.core.work import Ref, Work
from axlr.runner.components import Components
from axlr.store import bundles, journal, lists
from axlr.store.damage import DamagedError, naming_faults
from axlr.store.database import Database
from axlr.store.transaction import Store, Transaction

EXPIRY_BATCH = 200
BUNDLE_SECONDS = 1
BUNDLES_AT_ONCE = 4
CLAIM_CHECK_SECONDS = 1


def _cutoff(config: Config) -> str:
    """Calls that have waited since this time are overdue. With no limit, it is before every time."""
    seconds = config.approvals.expire_after_seconds
    return timestamp(-seconds) if seconds else ""


def overdue(config: Config, work: Work) -> bool:
    return (since := work.waiting_since) is not None and since <= _cutoff(config)


async def expire_approvals(components: Components) -> bool:
    """What is damaged stays at the front, so a batch that is full of it is tried again at twice the size."""
    config, store, limit = components.config, components.store, EXPIRY_BATCH
    if not config.approvals.expire_after_seconds:
        return False
    while True:
        found = await lists.overdue_calls(store.database, _cutoff(config), limit)
        expired = await asyncio.gather(*(_expire(config, store, ref) for ref in set(found)))
        if any(expired) or len(found) < limit:
            return len(found) == limit
        limit *= 2


async def _expire(config: Config, store: Store, ref: Ref) -> bool:
    async def expire(transaction: Transaction) -> bool:
        work = await transaction.edit(ref)
        if due := overdue(config, work):
            work.expire([call for call in work.calls if call.pending])
        else:
            transaction.leave_unchanged()
        return due

    with suppress(ApiError), naming_faults(ref):
        return await store.transact(expire)
    return False


async def expire_claims(store: Store) -> bool:
    async def expire(session_id: str, transaction: Transaction) -> bool:
        if not (expired := client_calls.expire_claims(await transaction.session(session_id))):
            transaction.leave_unchanged()
        return expired

    async def attempt(session_id: str) -> bool:
        with suppress(ApiError):
            return await store.transact(partial(expire, session_id))
        return False

    found = await lists.lapsed_claims(store.database, timestamp(), EXPIRY_BATCH)
    return any(await asyncio.gather(*map(attempt, set(found)))) and len(found) == EXPIRY_BATCH


async def bundle_deltas(database: Database) -> bool:
    """One batch of each of a few steps. Returns whether there may be more."""
    writes = []
    for note in await bundles.notes(database, BUNDLES_AT_ONCE):
        try:
            batch = await journal.read(database, note.session_id, note.after, note.last)
            done = batch[-1].sequence if batch else note.last  # with none, the session is gone
        except DamagedError:
            batch, done = [], note.after + 1
        writes += [bundles.advance(note, done), *await bundles.writes(note.session_id, batch)]
    if writes:
        await database.commit(writes)
    return bool(writes)
