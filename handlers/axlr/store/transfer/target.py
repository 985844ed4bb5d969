"""Putting a dump in a store's place.

The rows arrive and are reopened in one transaction that no server can see into: on SQLite it builds another file,
which then takes the store's name, and on PostgreSQL it holds every table's lock. So whenever this is stopped, a
server finds the old store or the finished new one.
"""

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from sqlite3 import DatabaseError, connect

from sqlalchemy import Connection, func, inspect, literal, select, text

from axlr.config import Config
from axlr.config.state_dir import claim_state_dir
from axlr.store.database import StorageError
from axlr.store.schema import upgrade
from axlr.store.tables import metadata
from axlr.store.transfer import connections
from axlr.store.transfer.dump import Dump, load
from axlr.store.transfer.formats import VERSION_TABLE, current_format, format_of, tables_at
from axlr.store.transfer.reopen import Reopened, reopen_after_restore
from axlr.system.private import rename, sync_folder

_SIDE_FILES = ("-wal", "-shm", "-journal")
_DAMAGE = ("SQLITE_NOTADB", "SQLITE_CORRUPT")
_NODES = text("SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND application_name = :name")


def install(config: Config, dump: Dump, how: str, *, replace: bool, forget: Callable[[], None]) -> Reopened:
    """`forget` drops what was derived from the old store. It is called at the last moment before that is gone."""
    with (_new_tables if config.database_url else _new_file)(config, replace) as connection:
        load(connection, dump)
        if config.database_url:
            _restart_sequences(connection)
        reopened = reopen_after_restore(connection, how)
        forget()
    return reopened


def _require_room(connection: Connection, name: str, replace: bool) -> str | None:
    """The format of the store that is there."""
    store_format = format_of(connection, name)
    if store_format and not replace:
        for table in tables_at(store_format).tables.values():
            if connection.scalar(select(literal(1)).select_from(table).limit(1)):
                raise StorageError(f"{name} is not empty; --replace discards what it holds")
    return store_format


@contextmanager
def _new_file(config: Config, replace: bool) -> Iterator[Connection]:
    path = connections.store_file(config)
    staging = path.with_suffix(".restoring")
    with claim_state_dir(config.state_dir):
        if path.exists():
            _check_file(path, replace)
        else:
            path.touch(mode=0o600)  # to a server this is the same as none, and `forget` needs it
        try:
            _remove(staging, "", *_SIDE_FILES)  # left by a restore that was killed
            staging.touch(mode=0o600)
            with connections.sqlite(staging, writing=True) as connection:
                upgrade(connection, current_format())
                yield connection
                connection.commit()
                connection.exec_driver_sql("PRAGMA journal_mode=WAL")  # a server could not switch beside a reader
            # SQLite would play the old store's log into the new file. Until the rename, the old store stays whole.
            with suppress(DatabaseError), closing(connect(path)) as old:
                old.execute("PRAGMA wal_checkpoint(TRUNCATE)")
            _remove(path, *_SIDE_FILES)
            sync_folder(path.parent)
            rename(staging, path)
            sync_folder(path.parent)
        finally:
            _remove(staging, "", *_SIDE_FILES)


def _check_file(path: Path, replace: bool) -> None:
    try:
        with connections.sqlite(path, writing=False) as connection:
            _require_room(connection, str(path), replace)
    except StorageError as error:
        if getattr(getattr(error.__cause__, "orig", None), "sqlite_errorname", None) not in _DAMAGE:
            raise
        if not replace:
            raise StorageError(f"{error}; --replace discards it") from None


def _remove(path: Path, *suffixes: str) -> None:
    for suffix in suffixes:
        Path(f"{path}{suffix}").unlink(missing_ok=True)


@contextmanager
def _new_tables(config: Config, replace: bool) -> Iterator[Connection]:
    name = connections.store_name(config)
    with connections.postgres(config, writing=True) as connection:
        from axlr.store.postgres import MIGRATION_LOCK  # the extra is known to be installed only now

        _require_no_nodes(connection)
        # A node that starts from here on waits: for the lock of migrations, or to read the store's format.
        connection.execute(select(func.pg_advisory_xact_lock(MIGRATION_LOCK)))
        if inspect(connection).has_table(VERSION_TABLE):
            connection.execute(text(f"LOCK TABLE {VERSION_TABLE}"))
        _require_no_nodes(connection)
        _require_room(connection, name, replace)
        upgrade(connection, current_format())
        connection.execute(text(f"TRUNCATE {', '.join(metadata.tables)}, marks, procrastinate_jobs CASCADE"))
        yield connection
        connection.execute(text(f"ANALYZE {', '.join(metadata.tables)}"))
        connection.commit()


def _require_no_nodes(connection: Connection) -> None:
    from axlr.store.postgres import APPLICATION

    connection.execute(select(func.pg_stat_clear_snapshot()))
    if connection.scalar(_NODES, {"name": APPLICATION}):
        raise StorageError("the PostgreSQL database is in use by a server; stop every node first")


def _restart_sequences(connection: Connection) -> None:
    """Unlike `setval`, this is undone with the transaction."""
    for table in metadata.tables.values():
        if (column := table.autoincrement_column) is not None:
            sequence = connection.scalar(select(func.pg_get_serial_sequence(table.name, column.name)))
            last = connection.scalar(select(func.max(column))) or 0
            connection.execute(text(f"ALTER SEQUENCE {sequence} RESTART WITH {last + 1}"))
