"""A row of `events` may hold a run of deltas."""

from alembic import op
from sqlalchemy import BigInteger, Column, Integer

from axlr.store.tables import Key

revision = "0014"
down_revision = "0013"


def upgrade() -> None:
    op.add_column("events", Column("span", Integer))
    op.create_table(
        "unbundled",
        Column("session_id", Key, primary_key=True),
        Column("last_sequence", BigInteger, primary_key=True),
        Column("after_sequence", BigInteger, nullable=False),
    )
