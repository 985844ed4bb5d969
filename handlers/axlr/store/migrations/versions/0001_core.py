"""Sessions, calls and what hangs on them. Like every migration, this is a frozen copy of the tables of its day."""

from alembic import op
from sqlalchemy import BigInteger, Column, Index, Integer, LargeBinary

from axlr.store.tables import Key, Serial, partial_index

revision = "0001"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "sessions",
        Column("id", Key, primary_key=True),
        Column("owner", Key, nullable=False),
        Column("version", BigInteger, nullable=False),
        Column("holder", Key),
        Column("pinned", Integer),
        Column("updated_at", Key, nullable=False),
        Column("doc", LargeBinary, nullable=False),
        Index("sessions_by_owner", "owner", "updated_at", "id"),
        Index("sessions_by_activity", "updated_at", "id"),
        partial_index("sessions_busy", "holder IS NOT NULL", "owner", "holder"),
        partial_index("sessions_pinned", "pinned IS NOT NULL", "owner", "updated_at"),
    )
    op.create_table(
        "entries",
        Column("session_id", Key, primary_key=True),
        Column("position", BigInteger, primary_key=True),
        Column("seq", BigInteger),
        Column("doc", LargeBinary, nullable=False),
        partial_index("messages", "seq IS NOT NULL", "session_id", "seq"),
    )
    op.create_table(
        "events",
        Column("session_id", Key, primary_key=True),
        Column("sequence", BigInteger, primary_key=True),
        Column("type", Key, nullable=False),
        Column("doc", LargeBinary, nullable=False),
    )
    op.create_table(
        "calls",
        Column("id", Key, primary_key=True),
        Column("session_id", Key),
        Column("owner", Key, nullable=False),
        Column("tool", Key, nullable=False),
        Column("status", Key, nullable=False),
        Column("version", BigInteger, nullable=False),
        Column("holder", Key),
        Column("waiting_since", Key),
        Column("doc", LargeBinary, nullable=False),
        Index("calls_by_status", "status", "id"),
        Index("calls_by_owner", "owner", "id"),
        Index("calls_by_tool", "tool", "id"),
        partial_index("calls_by_session", "session_id IS NOT NULL", "session_id", "id"),
        partial_index("calls_busy", "holder IS NOT NULL", "owner", "holder"),
        partial_index("calls_waiting", "waiting_since IS NOT NULL", "waiting_since"),
    )
    op.create_table(
        "idempotency_keys",
        Column("principal", Key, primary_key=True),
        Column("key", Key, primary_key=True),
        Column("fingerprint", LargeBinary, nullable=False),
        Column("session_id", Key),
        Column("body", LargeBinary),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "audit",
        Column("id", Serial, primary_key=True),
        Column("call_id", Key, nullable=False),
        Column("position", BigInteger),
        Column("hash", Key),
        Column("doc", LargeBinary, nullable=False),
        Index("audit_by_call", "call_id"),
        partial_index("audit_chain", "position IS NOT NULL", "position", unique=True),
        partial_index("audit_unchained", "position IS NULL", "id"),
    )
    op.create_table(
        "profiles",
        Column("principal", Key, primary_key=True),
        Column("version", BigInteger, nullable=False),
        Column("doc", LargeBinary, nullable=False),
    )
    op.create_table(
        "deliveries",
        Column("id", Key, primary_key=True),
        Column("receiver", Key, nullable=False),
        Column("attempts", Integer, nullable=False),
        Column("due_at", Key, nullable=False),
        Column("doc", LargeBinary, nullable=False),
        Index("deliveries_due", "receiver", "due_at"),
    )
