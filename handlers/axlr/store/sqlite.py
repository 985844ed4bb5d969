"""SQLite in the state directory, for one process.

Statements are kept small and run on the event loop; only what waits for the disk runs in a thread.
Readers have their own connection, and WAL mode shows them a commit only after it is synced.
"""

import asyncio
import logging
import sqlite3
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import TypeVar
from urllib.parse import quote

from sqlalchemy import URL, ClauseElement, NullPool, create_engine
from sqlalchemy.dialects.sqlite import pysqlite

from axlr.store import schema, slack
from axlr.store.database import ConflictError, Database, Row, StorageError, Write

log = logging.getLogger(__name__)

T = TypeVar("T")

FILE_NAME = "axlr.db"
STRETCH_SECONDS = 0.005
"""A large group of writes lets the event loop run this often."""
CANNOT_SCRUB = (
    "an erasure cannot finish, since the store has auto_vacuum or too many pages; stop the server and run "
    "`PRAGMA journal_mode=DELETE; PRAGMA auto_vacuum=NONE; VACUUM` on it, past 128 GiB with `PRAGMA page_size=65536`"
)
SCRUB_ATTEMPTS = 20


class Sqlite(Database):
    shared = False

    def __init__(self, state_dir: Path) -> None:
        super().__init__(pysqlite.dialect(paramstyle="named"))
        self.path = state_dir / FILE_NAME
        self.log_has_deleted_text = True
        """Also at the start, since a crash leaves the log as it was."""
        self._warned_of_layout = False
        self._resources = ExitStack()
        self._writing = asyncio.Lock()
        self._file = -1

    async def open(self) -> None:
        try:
            self.path.touch(mode=0o600)  # SQLite gives its other files this one's mode
            # Closing any descriptor of the file drops this process's locks on it, so this one is the last to close.
            self._file = self._resources.enter_context(self.path.open("r+b", buffering=0)).fileno()
            self._reader = self._connect()
            if not await schema.is_current(self, self._has_schema()):
                engine = create_engine(URL.create("sqlite", database=str(self.path)), poolclass=NullPool)
                await asyncio.to_thread(schema.migrate, engine)
            self._connection = self._connect()
            self._connection.execute("PRAGMA journal_mode=WAL")
            self._connection.execute("PRAGMA synchronous=FULL")
            self._connection.execute("PRAGMA secure_delete=ON")
            self._thread = self._resources.enter_context(ThreadPoolExecutor(1, "commit"))
        except BaseException as error:
            self._resources.close()
            if isinstance(error, sqlite3.Error):
                raise StorageError(f"{self.path}: {error}") from error
            raise

    async def close(self) -> None:
        await self.flush()
        self._resources.close()

    async def fetch(self, statement: ClauseElement, /, **parameters: object) -> list[Row]:
        try:
            return self._reader.execute(*self.render(statement, parameters)).fetchall()
        except sqlite3.Error as error:
            raise StorageError(str(error)) from error

    async def empty_log(self) -> None:
        """Deleted rows are overwritten, but the log keeps their earlier pages. A backup under way defers this."""

        def checkpoint(connection: sqlite3.Connection) -> None:
            self.log_has_deleted_text = not _empty_log(connection)

        with suppress(sqlite3.Error):  # the next commit reports a disk that fails
            await self._between_commits(checkpoint)

    async def scrub(self) -> bool:
        """Leave no trace of deleted rows in the files, in slices.

        False if a reader, such as a backup, prevents it, or the file's layout does.
        """
        page: int | None = 0

        def next_slice(connection: sqlite3.Connection) -> bool:
            nonlocal page
            self._connection.execute("PRAGMA shrink_memory")  # or it would write a cached page back as it was
            if not _empty_log(connection):
                return False
            connection.execute("BEGIN IMMEDIATE")
            if Path(f"{self.path}-wal").stat().st_size:  # another process wrote meanwhile
                return False
            page = slack.overwrite(self._file, page or 0)
            return True

        failures = 0
        try:
            while page is not None and failures < SCRUB_ATTEMPTS:
                failures = 0 if await self._between_commits(next_slice) else failures + 1
                await asyncio.sleep(0.05 if failures else 0)
        except slack.UnknownPagesError:
            if not self._warned_of_layout:
                log.warning(CANNOT_SCRUB)
            self._warned_of_layout = True
            return False
        except (sqlite3.Error, OSError) as error:
            raise StorageError(str(error)) from error
        return page is None

    async def _between_commits(self, work: Callable[[sqlite3.Connection], T]) -> T:
        """In the thread, with a connection of its own that waits for no lock."""

        def connected() -> T:
            with closing(sqlite3.connect(self.path, timeout=0, isolation_level=None)) as connection:
                return work(connection)

        async def in_turn() -> T:
            async with self._writing:
                return await asyncio.wrap_future(self._thread.submit(connected))

        return await asyncio.shield(in_turn())

    async def _transact(self, submissions: Sequence[Sequence[Write]]) -> None:
        async with self._writing:
            await self._execute_and_commit(submissions)

    async def _execute_and_commit(self, submissions: Sequence[Sequence[Write]]) -> None:
        connection, render, since = self._connection, self.render, time.perf_counter()
        try:
            try:
                execute = connection.execute("BEGIN IMMEDIATE").execute
                for writes in submissions:
                    for write in writes:
                        if not execute(*render(write.statement, write.parameters)).rowcount and write.guarded:
                            raise ConflictError
                        if time.perf_counter() - since > STRETCH_SECONDS:
                            await asyncio.sleep(0)
                            since = time.perf_counter()
                await asyncio.get_running_loop().run_in_executor(self._thread, connection.commit)
            except Exception:
                connection.rollback()
                raise
        except sqlite3.IntegrityError as error:
            raise ConflictError from error
        except sqlite3.Error as error:
            raise StorageError(str(error)) from error

    def _connect(self) -> sqlite3.Connection:
        connection = sqlite3.connect(self.path, isolation_level=None, check_same_thread=False, cached_statements=256)
        return self._resources.enter_context(closing(connection))

    def _has_schema(self) -> bool:
        return bool(self._reader.execute("PRAGMA table_info(alembic_version)").fetchall())


def uri_of(path: Path, mode: str) -> str:
    """`Path.as_uri` makes a host of what follows two backslashes, and SQLite refuses a URI that has one."""
    return f"file:{quote(bytes(path), safe='')}?mode={mode}"


def _empty_log(connection: sqlite3.Connection) -> bool:
    return not connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]
