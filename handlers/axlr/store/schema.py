"""The schema's version, and the way to the current one. Alembic is imported only when there is something to do."""

import hashlib
from pathlib import Path

from sqlalchemy import Connection, Engine, column, event, select, table
from sqlalchemy.exc import DBAPIError

from axlr.store.database import Database, StorageError

MIGRATIONS = Path(__file__).with_name("migrations")
PROCRASTINATE = "3.10.0"
_QUEUE_SCHEMA_SHA256 = "c70ec4b400a60ad9592787653aae5ae77ae41bf801d56b5bd2712751a07f2009"
_VERSION = select(table("alembic_version", column("version_num")))


def revisions() -> list[str]:
    """Oldest first. A migration's file name starts with its revision, and they form one line."""
    return sorted(path.name.partition("_")[0] for path in (MIGRATIONS / "versions").glob("[0-9]*.py"))


async def is_current(database: Database, has_schema: bool) -> bool:
    """Refuses a store that a newer release has written, before anything touches it."""
    found = [version for (version,) in await database.fetch(_VERSION)] if has_schema else []
    known = revisions()
    if found and found[0] not in known:
        raise StorageError(
            f"the store has format {found[0]}, and this release knows formats up to {known[-1]}: "
            "run the newer release that wrote it"
        )
    return found == known[-1:]


def check_queue_schema() -> None:
    """Migration 0002 runs the SQL of whichever procrastinate is installed, and must make the same tables everywhere.

    Nothing else imports that package. To follow a later version of its schema, write a new migration.
    """
    from procrastinate.schema import SchemaManager

    if hashlib.sha256(SchemaManager.get_schema().encode()).hexdigest() != _QUEUE_SCHEMA_SHA256:
        raise StorageError(
            f"a new store needs the schema of procrastinate {PROCRASTINATE}, and the installed one differs: "
            f"pip install procrastinate=={PROCRASTINATE}"
        )


def upgrade(connection: Connection, revision: str) -> None:
    """Within the connection's transaction."""
    from alembic import command
    from alembic.config import Config

    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(MIGRATIONS).replace("%", "%%"))
    command.upgrade(config, revision)


def migrate(engine: Engine) -> None:
    """All steps are one transaction."""
    if engine.name == "sqlite":  # Python's driver begins no transaction for DDL by itself
        event.listen(engine, "begin", lambda connection: connection.exec_driver_sql("BEGIN IMMEDIATE"))
    try:
        with engine.begin() as connection:
            upgrade(connection, "head")
    except DBAPIError as error:
        raise StorageError(f"the schema could not be migrated: {error.orig}") from error
