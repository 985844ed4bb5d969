"""The sessions that the search index has yet to look at. The index itself is derived, and makes its own tables."""

from alembic import op
from sqlalchemy import Column

from axlr.store.tables import Key, Serial

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.create_table(
        "unindexed",
        Column("id", Serial, primary_key=True),
        Column("session_id", Key, nullable=False),
        Column("owner", Key, nullable=False),
    )
