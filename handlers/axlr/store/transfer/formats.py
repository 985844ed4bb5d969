"""A store's format is the last migration that it has been through."""

from sqlalchemy import Connection, MetaData, inspect, text

from axlr.store import schema
from axlr.store.database import StorageError
from axlr.store.tables import local_metadata, metadata
from axlr.store.transfer.connections import scratch

VERSION_TABLE = "alembic_version"


def current_format() -> str:
    return schema.revisions()[-1]


def require_known(store_format: str, subject: str) -> None:
    if store_format not in schema.revisions():
        raise StorageError(
            f"{subject} has format {store_format[:40]}, and this release knows formats up to {current_format()}: "
            "use the newer release that wrote it"
        )


def format_of(connection: Connection, subject: str) -> str | None:
    """None where no server has made a store yet. Refuses one that a newer release has written."""
    if not inspect(connection).has_table(VERSION_TABLE):
        return None
    found: str | None = connection.scalar(text(f"SELECT version_num FROM {VERSION_TABLE}"))
    if found:
        require_known(found, subject)
    return found


def tables_at(store_format: str) -> MetaData:
    """What a store consists of. PostgreSQL's queue and the search index are derived from it, and are left out."""
    if store_format == current_format():
        return metadata
    tables = MetaData()
    with scratch() as connection:
        schema.upgrade(connection, store_format)
        tables.reflect(connection, only=lambda name, _: name not in (VERSION_TABLE, *local_metadata.tables))
    return tables
