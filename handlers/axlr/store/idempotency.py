"""Idempotency keys. A key is stored in its command's own transaction, so a refused request does not use it up."""

from collections.abc import Collection
from typing import NamedTuple

from msgspec import json
from sqlalchemy import bindparam, insert, select, update

from axlr.core.errors import ApiError
from axlr.core.values import Json
from axlr.store import records
from axlr.store.damage import WRONG_SHAPE, DamagedError, decoded
from axlr.store.database import Database, Write
from axlr.store.tables import idempotency_keys as keys

FINGERPRINT_BYTES = 32
# `session_id` says whose text a reply may hold. Where that is no session's, it is one of these.
_ERASED = "erased"
_CALL_OF = "call of "

_FIND = select(keys.c.fingerprint, keys.c.session_id, keys.c.body).where(
    keys.c.principal == bindparam("principal"), keys.c.key == bindparam("key")
)
_ADD = insert(keys)
_change = update(keys).where(keys.c.principal == bindparam("owner"), keys.c.key == bindparam("name"))
_AMEND = _change.where(keys.c.body.is_not(None)).values(body=bindparam("body"))
_ERASE = _change.values(fingerprint=bindparam("blank"), session_id=_ERASED, body=None)


def about_a_call_of(owner: str) -> str:
    return _CALL_OF + owner


def erase(principal: str, key: str) -> Write:
    """The key stays used, so that a repeat of its request runs nothing."""
    return Write(_ERASE, {"owner": principal, "name": key, "blank": bytes(FINGERPRINT_BYTES)})


def check(principal: str, key: str, fingerprint: bytes, body: bytes | None, fields: Collection[str] = ()) -> None:
    """A reply may be an earlier release's, so it need have only one of its verb's `fields`."""
    subject = f"the idempotency key {key} of {principal}"
    reply = {} if body is None else decoded(json.Decoder(Json).decode, body, subject)
    fits = any(name in fields for name in reply) if fields else body is None or reply
    if len(fingerprint) != FINGERPRINT_BYTES or not fits:
        raise DamagedError(subject, WRONG_SHAPE)


class Used(NamedTuple):
    body: bytes | None
    fingerprint: bytes


class Key(NamedTuple):
    principal: str
    key: str
    fingerprint: bytes
    reply_fields: Collection[str] = ()

    async def earlier_use(self, database: Database, *, by_any_request: bool = False) -> Used | None:
        for fingerprint, session_id, body in await database.fetch(_FIND, principal=self.principal, key=self.key):
            if session_id == _ERASED:
                raise ApiError("not_found", "the idempotency key was used, and what it made has been erased")
            if not by_any_request and fingerprint != self.fingerprint and len(fingerprint) == FINGERPRINT_BYTES:
                raise ApiError("idempotency_conflict", "the idempotency key was used for a different request")
            if session_id and not session_id.startswith(_CALL_OF):
                await records.session_record(database, session_id)  # 404 once the session is deleted
            check(self.principal, self.key, fingerprint, body, self.reply_fields)
            return Used(body, fingerprint)
        return None

    def use(self, session_id: str | None, body: bytes | None) -> Write:
        """Two racing uses conflict on the primary key."""
        row = {"principal": self.principal, "key": self.key, "fingerprint": self.fingerprint}
        return Write(_ADD, row | {"session_id": session_id, "body": body})

    def amend(self, body: bytes) -> Write:
        return Write(_AMEND, {"owner": self.principal, "name": self.key, "body": body})
