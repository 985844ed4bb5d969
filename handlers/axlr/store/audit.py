"""The audit log's hash chain.

A command only inserts its records. They get their position and hash afterwards, in the order that they became
visible, so that no command waits for another's hash. Two nodes that chain at once conflict on the position.
"""

from typing import NamedTuple

from msgspec import json
from sqlalchemy import bindparam, select, update

from axlr.core.audit import GENESIS, AuditRecord, chained
from axlr.store.damage import decoded, readable
from axlr.store.database import Database, Write
from axlr.store.lists import LIMIT
from axlr.store.tables import audit
from axlr.store.transaction import Store, Transaction

BATCH = 500

_links = select(audit.c.position, audit.c.hash, audit.c.doc).order_by(audit.c.position).limit(LIMIT)
_CHAIN = _links.where(audit.c.position > bindparam("after"))
_CHAIN_OF_CALL = _links.where(audit.c.call_id == bindparam("call_id"), audit.c.position + 0 > bindparam("after"))
_HEAD = (
    select(audit.c.position, audit.c.hash)
    .where(audit.c.position.is_not(None))
    .order_by(audit.c.position.desc())
    .limit(1)
)
_UNCHAINED = select(audit.c.id, audit.c.doc).where(audit.c.position.is_(None)).order_by(audit.c.id).limit(BATCH)
_OF_CALL = select(audit.c.position, audit.c.doc).where(audit.c.call_id == bindparam("call_id"))
_LINK = (
    update(audit)
    .where(audit.c.id == bindparam("key"), audit.c.position.is_(None))
    .values(position=bindparam("position"), hash=bindparam("hash"))
)


class ChainLink(NamedTuple):
    position: int
    hash: str
    record: bytes


def decode(position: int | None, doc: bytes) -> AuditRecord:
    subject = f"audit record {position}" if position else "an audit record that is not yet chained"
    return decoded(lambda text: json.decode(text.decode(), type=AuditRecord), doc, subject)


async def shows_fence(database: Database, call_id: str) -> bool:
    """The fence is stored twice, here and in its call, so damage to one record cannot undo it."""
    trail = readable(decode, await database.fetch(_OF_CALL, call_id=call_id))
    return any(record.action == "start" and record.detail is None for record in trail)


async def extend_chain(database: Database) -> bool:
    """Chain one batch of records, and say whether more may be waiting."""
    rows = await database.fetch(_UNCHAINED)
    if not rows:
        return False
    [(position, digest)] = await database.fetch(_HEAD) or [(0, GENESIS)]
    writes = []
    for key, doc in rows:
        position, digest = position + 1, chained(digest, doc)
        writes.append(Write(_LINK, {"key": key, "position": position, "hash": digest}, guarded=True))
    await database.commit(writes)
    return len(rows) == BATCH


async def catch_up(store: Store) -> None:
    """Chain every record that is stored by now. Whoever wins a race for them may have seen only the older ones."""

    async def chain_all(_: Transaction) -> None:
        while await extend_chain(store.database):
            pass

    await store.transact(chain_all)


async def page(database: Database, after: int, limit: int, call_id: str | None = None) -> list[ChainLink]:
    rows = await database.fetch(_CHAIN_OF_CALL if call_id else _CHAIN, after=after, limit=limit, call_id=call_id)
    return [ChainLink(*row) for row in rows]
