"""An audit record, and the hash that chains it to the one before."""

import hashlib

from msgspec import Struct

GENESIS = "0" * 64


class AuditRecord(Struct, frozen=True, omit_defaults=True):
    time: str
    principal: str
    request_id: str
    action: str
    tool: str
    call_id: str
    arguments_sha256: str
    session_id: str | None = None
    detail: str | None = None


def chained(previous: str, record: bytes) -> str:
    """`record` is the stored JSON, byte for byte."""
    return hashlib.sha256(previous.encode() + record).hexdigest()
