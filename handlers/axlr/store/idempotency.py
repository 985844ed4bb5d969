"""Idempotency keys. A key is stored in its command's own transaction, so a refused request does not use it up."""

from typing import NamedTuple

from sqlalchemy import bindparam, insert, select, update

from axlr.core.errors import ApiError
from axlr.store import records
from axlr.store.database import Database, Write
from axlr.store.tables import idempotency_keys as keys

_FIND = select(keys.c.fingerprint, keys.c.session_id, keys.c.body).where(
    keys.c.principal == bindparam("principal"), keys.c.key == bindparam("key")
)
_ADD = insert(keys)
_AMEND = (
    update(keys)
    .where(keys.c.principal == bindparam("owner"), keys.c.key == bindparam("name"))
    .values(body=bindparam("body"))
)


class Used(NamedTuple):
    body: bytes | None


class Key(NamedTuple):
    principal: str
    key: str
    fingerprint: bytes

    async def earlier_use(self, database: Database) -> Used | None:
        for fingerprint, session_id, body in await database.fetch(_FIND, principal=self.principal, key=self.key):
            if fingerprint != self.fingerprint:
                raise ApiError("idempotency_conflict", "the idempotency key was used for a different request")
            if session_id:
                await records.session_record(database, session_id)  # 404 once the session is deleted
            return Used(body)
        return None

    def use(self, session_id: str | None, body: bytes | None) -> Write:
        """Two racing uses conflict on the primary key."""
        return Write(_ADD, self._asdict() | {"session_id": session_id, "body": body})

    def amend(self, body: bytes) -> Write:
        return Write(_AMEND, {"owner": self.principal, "name": self.key, "body": body})
