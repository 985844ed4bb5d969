"""The tables, for both databases.

A record is one JSON document in `doc`, stored as bytes because PostgreSQL's text holds no NUL. The other columns
repeat what queries filter or order by. `version` rises on every write, and every update is conditional on it.
"""

from typing import Any

from sqlalchemy import (
    BigInteger,
    Column,
    ColumnElement,
    Double,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
    cast,
    text,
)

metadata = MetaData()
local_metadata = MetaData()
"""What is about this very database, and so is in no backup."""

# Ids and times are compared as bytes, whatever the database's locale.
Key = Text().with_variant(Text(collation="C"), "postgresql")
# SQLite numbers rows by itself only for a primary key that is spelled INTEGER.
Serial = BigInteger().with_variant(Integer(), "sqlite")


class Bytes(LargeBinary):
    """SQLite keeps a value of any type in any column, and one that is bad text would fail a whole query."""

    def column_expression(self, column: ColumnElement[bytes]) -> ColumnElement[bytes]:
        return cast(column, LargeBinary)


def partial_index(name: str, where: str, *columns: str, unique: bool = False) -> Index:
    return Index(name, *columns, unique=unique, sqlite_where=text(where), postgresql_where=text(where))


sessions = Table(
    "sessions",
    metadata,
    Column("id", Key, primary_key=True),
    Column("owner", Key, nullable=False),
    Column("version", BigInteger, nullable=False),
    Column("holder", Key),
    Column("pinned", Integer),
    Column("updated_at", Key, nullable=False),
    Column("doc", Bytes, nullable=False),
    Column("agent", Key, nullable=False, server_default="default"),
    Column("status", Key, nullable=False, server_default="complete"),
    Column("parent_id", Key),
    # The columns after `id` let a list test its other filters without reading a row.
    Index("sessions_by_owner", "owner", "updated_at", "id", "agent", "status"),
    Index("sessions_by_activity", "updated_at", "id", "agent", "status"),
    partial_index("sessions_by_agent", "agent != 'default'", "agent", "updated_at", "id", "owner", "status"),
    partial_index("sessions_by_status", "status != 'complete'", "status", "updated_at", "id", "owner", "agent"),
    partial_index("sessions_pinned_by_activity", "pinned IS NOT NULL", "updated_at", "id"),
    partial_index("sessions_by_parent", "parent_id IS NOT NULL", "parent_id", "updated_at", "id"),
    partial_index("sessions_busy", "holder IS NOT NULL", "owner", "holder"),
    partial_index("sessions_pinned", "pinned IS NOT NULL", "owner", "updated_at", "id"),
)

labels = Table(
    "labels",
    metadata,
    Column("session_id", Key, primary_key=True),
    Column("label", Key, primary_key=True),
    *(Column(name, Key, nullable=False) for name in ("updated_at", "owner", "agent", "status")),
    Index("labels_by_activity", "label", "updated_at", "session_id", "owner", "agent", "status"),
    sqlite_with_rowid=False,
)

terms = Table(
    "terms",
    metadata,
    Column("session_id", Key, primary_key=True),
    Column("doc", Bytes, nullable=False),
)

orphans = Table(
    "orphans",
    metadata,
    Column("session_id", Key, primary_key=True),
    Column("copied_at", Key),  # while a fork is being made, the time of its last slice
)

spent_folders = Table(
    "spent_folders",
    metadata,
    Column("id", Key, primary_key=True),
    Column("workspace", Key, nullable=False),
    Column("place", Key, nullable=False),
    Column("copying_since", Key),  # while a fork is being made
)

family_notes = Table(
    "family_notes",
    metadata,
    Column("id", Key, primary_key=True),
    Column("child_id", Key, primary_key=True),
    Column("parent_id", Key, nullable=False),
    Column("root_id", Key, nullable=False),
)

family_suspensions = Table(
    "family_suspensions",
    metadata,
    Column("session_id", Key, primary_key=True),
    Column("tool", Key, primary_key=True),
    Column("root_id", Key, nullable=False),
    Index("suspensions_by_root", "root_id"),
)

entries = Table(
    "entries",
    metadata,
    Column("session_id", Key, primary_key=True),
    Column("position", BigInteger, primary_key=True),
    Column("seq", BigInteger),
    Column("doc", Bytes, nullable=False),
    partial_index("messages", "seq IS NOT NULL", "session_id", "seq"),
)

blobs = Table(
    "blobs",
    metadata,
    Column("sha256", Key, primary_key=True),
    Column("data", Bytes, nullable=False),
)

blob_uses = Table(
    "blob_uses",
    metadata,
    Column("session_id", Key, primary_key=True),
    Column("position", BigInteger, primary_key=True),
    Column("sha256", Key, primary_key=True),
    Index("blob_uses_by_blob", "sha256"),
)

events = Table(
    "events",
    metadata,
    Column("session_id", Key, primary_key=True),
    Column("sequence", BigInteger, primary_key=True),
    Column("type", Key, nullable=False),
    Column("doc", Bytes, nullable=False),
    Column("span", Integer),  # of a bundle: how many events it holds
)

unbundled = Table(
    "unbundled",
    metadata,
    Column("session_id", Key, primary_key=True),
    Column("last_sequence", BigInteger, primary_key=True),
    Column("after_sequence", BigInteger, nullable=False),
)

calls = Table(
    "calls",
    metadata,
    Column("id", Key, primary_key=True),
    Column("session_id", Key),
    Column("owner", Key, nullable=False),
    Column("tool", Key, nullable=False),
    Column("status", Key, nullable=False),
    Column("version", BigInteger, nullable=False),
    Column("holder", Key),
    Column("waiting_since", Key),
    Column("claim_expires_at", Key),
    Column("reviewed", Key),  # of an uncertain call: "yes" or "no"
    Column("doc", Bytes, nullable=False),
    Column("agent", Key, nullable=False, server_default="default"),
    Index("calls_by_agent", "agent", "id"),
    Index("calls_by_status", "status", "id"),
    Index("calls_by_owner", "owner", "id"),
    Index("calls_by_tool", "tool", "id"),
    partial_index("calls_by_session", "session_id IS NOT NULL", "session_id", "id"),
    partial_index("calls_busy", "holder IS NOT NULL", "owner", "holder"),
    partial_index("calls_waiting", "waiting_since IS NOT NULL", "waiting_since"),
    partial_index("calls_claimed", "claim_expires_at IS NOT NULL", "claim_expires_at"),
    partial_index("calls_by_review", "reviewed IS NOT NULL", "reviewed", "id"),
)

idempotency_keys = Table(
    "idempotency_keys",
    metadata,
    Column("principal", Key, primary_key=True),
    Column("key", Key, primary_key=True),
    Column("fingerprint", Bytes, nullable=False),
    Column("session_id", Key),
    Column("body", Bytes),
    partial_index("replies_by_session", "session_id IS NOT NULL AND body IS NOT NULL", "session_id", "key"),
    sqlite_with_rowid=False,
)

audit = Table(
    "audit",
    metadata,
    Column("id", Serial, primary_key=True),
    Column("call_id", Key, nullable=False),
    Column("position", BigInteger),
    Column("hash", Key),
    Column("doc", Bytes, nullable=False),
    Index("audit_by_call", "call_id"),
    partial_index("audit_chain", "position IS NOT NULL", "position", unique=True),
    partial_index("audit_unchained", "position IS NULL", "id"),
)

profiles = Table(
    "profiles",
    metadata,
    Column("principal", Key, primary_key=True),
    Column("version", BigInteger, nullable=False),
    Column("doc", Bytes, nullable=False),
)

deliveries = Table(
    "deliveries",
    metadata,
    Column("id", Key, primary_key=True),
    Column("receiver", Key, nullable=False),
    Column("attempts", Integer, nullable=False),
    Column("due_at", Key, nullable=False),
    Column("doc", Bytes, nullable=False),
    Index("deliveries_due", "receiver", "due_at"),
)

unindexed = Table(
    "unindexed",
    metadata,
    Column("id", Serial, primary_key=True),
    Column("session_id", Key, nullable=False),
    Column("owner", Key, nullable=False),
)

USAGE_COUNTS = (
    "requests",
    "input_tokens",
    "cached_input_tokens",
    "output_tokens",
    "reasoning_tokens",
    "unmetered_requests",
    "unpriced_requests",
)


def _amounts() -> list[Column[Any]]:
    return [
        *(Column(name, BigInteger, nullable=False) for name in USAGE_COUNTS),
        Column("cost_usd", Double),
        Column("estimated_tokens", BigInteger),
        Column("estimated_cost_usd", Double),
    ]


charges = Table(
    "charges",
    metadata,
    Column("id", Serial, primary_key=True),
    Column("day", Integer, nullable=False),
    *(Column(name, Key, nullable=False) for name in ("principal", "agent", "model")),
    *_amounts(),
)

usage_by_day = Table(
    "usage_by_day",
    metadata,
    Column("scope", Key, primary_key=True),  # "all", the principal's "own", or that of its end "users"
    Column("principal", Key, primary_key=True),
    Column("day", Integer, primary_key=True),
    *(Column(name, Key, primary_key=True) for name in ("agent", "model")),
    *_amounts(),
    sqlite_with_rowid=False,
)

usage_by_principal = Table(
    "usage_by_principal",
    metadata,
    *(Column(name, Integer, primary_key=True) for name in ("span", "day")),  # so many days, from that one on
    Column("principal", Key, primary_key=True),
    *_amounts(),
    sqlite_with_rowid=False,
)

erasures = Table(
    "erasures",
    metadata,
    Column("principal", Key, primary_key=True),
    *(Column(name, Key, nullable=False) for name in ("id", "stage")),
)

request_rates = Table(
    "request_rates",
    local_metadata,
    Column("principal", Key, primary_key=True),
    Column("due", BigInteger, nullable=False),
)

marks = Table(
    "marks",
    local_metadata,
    Column("name", Key, primary_key=True),
    Column("value", Text, nullable=False),
)
