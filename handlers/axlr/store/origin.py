"""Telling a store from a copy of it, whose open calls may have run in the original since.

A store holds a mark that is made of what a copy does not keep, and a restart, a reboot and a new mount do.

On SQLite that is when the file was born, and the same of a token file beside it. Each start and stop makes a new token,
so an older copy is also known when it is written over the file in place. On PostgreSQL it is the ids of the database,
the table and the transaction that wrote the mark, which a physical replica keeps and `pg_restore` does not.
"""

import asyncio
import logging
from contextlib import suppress
from pathlib import Path

from sqlalchemy import func, select, text

from axlr.config import Config
from axlr.core.values import new_id
from axlr.store.database import Database, StorageError, Write
from axlr.store.sqlite import Sqlite
from axlr.system.private import birth_time, sync_folder

log = logging.getLogger(__name__)

TOKEN_PREFIX = "origin-"

_FIND = text("SELECT value FROM marks WHERE name = 'origin'")
_SET = text("INSERT INTO marks VALUES ('origin', :mark) ON CONFLICT (name) DO UPDATE SET value = excluded.value")
_FORGET = text("DELETE FROM marks WHERE name = 'origin'")
_TABLE = "CAST(CAST('marks' AS regclass) AS oid)"
_PLACE = "(SELECT oid FROM pg_database WHERE datname = current_database()) || ' ' || " + _TABLE
_MOVED = text(f"SELECT 1 FROM marks WHERE name = 'origin' AND value <> {_PLACE} || ' ' || CAST(xmin AS text)")
_SET_ONCE = text(f"""
    INSERT INTO marks VALUES ('origin', {_PLACE} || ' ' || mod(txid_current(), 4294967296)) ON CONFLICT DO NOTHING""")


async def arrive(config: Config, database: Database) -> None:
    """Before any work is taken up. A store with no mark is new, upgraded or restored, and is taken for the original."""
    found = await database.fetch(_FIND)
    if isinstance(database, Sqlite):
        copied = bool(found) and not _fits(found[0][0], database.path)
    else:
        copied = bool(await database.fetch(_MOVED))
    if copied:
        await asyncio.to_thread(_reopen, config)
    if isinstance(database, Sqlite):
        await renew(database)
    elif not found:
        await database.commit([Write(_SET_ONCE, {})])


async def renew(database: Database) -> None:
    """From now on, every copy of a SQLite store that was taken so far is known for one."""
    if not isinstance(database, Sqlite):
        return
    token = database.path.with_name(TOKEN_PREFIX + new_id())
    with suppress(OSError, StorageError):  # on a full disk the old mark and its token stay
        await asyncio.to_thread(_create, token)
        await database.commit([Write(_SET, {"mark": f"{token.name} {_birth(token)} {_birth(database.path)}"})])
        for old in set(token.parent.glob(f"{TOKEN_PREFIX}*")) - {token}:
            old.unlink()


def _reopen(config: Config) -> None:
    from axlr.store.transfer import connections
    from axlr.store.transfer.reopen import reopen_after_restore

    with connections.for_writing(config) as store:
        if config.database_url:
            from axlr.store.postgres import MIGRATION_LOCK

            store.execute(text("SET lock_timeout = 0"))
            store.execute(select(func.pg_advisory_xact_lock(MIGRATION_LOCK)))
            if not store.scalar(_MOVED):  # a node that started at the same time has done it, and may be serving
                return
            store.execute(text("DELETE FROM procrastinate_jobs"))
        found = reopen_after_restore(store, "copied from another")
        store.execute(_FORGET)
        if config.database_url:
            store.execute(_SET_ONCE)
        store.commit()
    counts = {"waiting_calls": found.waiting_calls, "uncertain_calls": found.uncertain_calls}
    log.warning("the store is a copy, so its open calls wait for fresh decisions", extra=counts)


def _create(token: Path) -> None:
    token.touch(mode=0o600)
    sync_folder(token.parent)


def _fits(mark: str, path: Path) -> bool:
    name, *births = mark.split(" ")
    files = path.with_name(TOKEN_PREFIX + name.removeprefix(TOKEN_PREFIX).replace("/", "")), path
    return len(births) == len(files) and all(map(_is_same, births, files))


def _is_same(birth: str, file: Path) -> bool:
    """Inode numbers are reused at once, and some mounts renumber them, so they count only for lack of a birth time."""
    if not file.exists():
        return False
    (inode_then, _, time_then), (inode, _, time) = birth.partition("@"), _birth(file).partition("@")
    return time_then == time if time_then and time else inode_then == inode


def _birth(file: Path) -> str:
    """`inode@time`, where the time is empty on a file system that keeps none. A device's number is not stable."""
    return f"{file.stat().st_ino}@{birth_time(file) or ''}"
