"""PostgreSQL, which any number of nodes share.

One connection commits, and a group is one round trip on it. Reads share another, and spill over to a few more only
behind a slow one. Every connection is made again after a loss, by the next request that needs it.
"""

import asyncio
from collections.abc import Sequence
from functools import partial
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict
from sqlalchemy import ClauseElement, NullPool, create_engine, text
from sqlalchemy.dialects.postgresql.base import PGDialect

from axlr.config import ConfigError
from axlr.config.redaction import Redactor
from axlr.core.values import Json
from axlr.store import schema
from axlr.store.database import Database, Row, StorageError, Write
from axlr.store.errors import first_line
from axlr.store.pipeline import OnNotice, Pipeline, execute_with_timeout

READERS = 3
SLOW_READ_SECONDS = 0.05
APPLICATION = "axlr-serve"
MIGRATION_LOCK = int.from_bytes(b"axlr-ddl")

_DEFAULTS = {"connect_timeout": 3, "target_session_attrs": "read-write"}
"""`database_url` may say otherwise."""
_SETUP = """
SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') <> 'remote_apply';
SET default_transaction_isolation = 'read committed';
SET lock_timeout = '5s';
SET tcp_user_timeout = '60s';
-- Every statement here follows an index, also in a plan that was made while its table was nearly empty.
SET enable_seqscan = off;
SET enable_bitmapscan = off;
SET jit = off;
"""
_HAS_SCHEMA = text("SELECT to_regclass('alembic_version') IS NOT NULL")
_GUARDED = "WITH changed AS ({} RETURNING 1) SELECT raise_conflict() WHERE NOT EXISTS (SELECT FROM changed)"

# idle_in_transaction_session_timeout does not run in the middle of a pipeline, so the other nodes keep the time.
END_STALLED_TRANSACTIONS = text(f"""
    SELECT pg_terminate_backend(pid) FROM pg_stat_activity
    WHERE datname = current_database() AND usename = current_user AND application_name = '{APPLICATION}'
    AND backend_xid IS NOT NULL AND wait_event_type = 'Client'
    AND state_change < now() - make_interval(secs => :seconds)
""")


class Postgres(Database):
    """Making one checks the URL, and connects to nothing."""

    shared = True

    def __init__(self, url: str) -> None:
        super().__init__(PGDialect(paramstyle="pyformat"))  # type: ignore[no-untyped-call]
        self._address = connection_settings(url)
        self._redact = Redactor([self._address.get("password", "")])
        self._committer = Pipeline(self._connect)
        self._readers = [Pipeline(self._connect) for _ in range(READERS)]

    async def open(self) -> None:
        try:
            [(has_schema,)] = await self.fetch(_HAS_SCHEMA)
            if not await schema.is_current(self, has_schema):
                engine = create_engine("postgresql+psycopg://", creator=self._connect_to_migrate, poolclass=NullPool)
                await asyncio.to_thread(schema.migrate, engine)
        except BaseException:
            await self.close()
            raise

    async def close(self) -> None:
        await self.flush()
        for pipeline in (self._committer, *self._readers):
            await pipeline.close()

    async def fetch(self, statement: ClauseElement, /, **parameters: object) -> list[Row]:
        for reader in self._readers:
            if reader.silent_for < SLOW_READ_SECONDS:
                break
        return await reader.read(self.render(statement, parameters))

    def listener(self, channels: Sequence[str], on_notice: OnNotice) -> Pipeline:
        """A connection of the caller's own, to close, that hears these channels whenever it is connected."""
        return Pipeline(partial(self._connect, "".join(f'LISTEN "{name}";' for name in channels)), on_notice)

    async def _transact(self, submissions: Sequence[Sequence[Write]]) -> None:
        ordered = sorted(submissions, key=_lock_order)
        await self._committer.ask(self._statement(write) for writes in ordered for write in writes)

    def _statement(self, write: Write) -> tuple[str, Json]:
        sql, parameters = self.render(write.statement, write.parameters)
        return _GUARDED.format(sql) if write.guarded else sql, parameters

    async def _connect(self, setup: str = "") -> psycopg.AsyncConnection[Any]:
        settings: dict[str, Any] = self._address | {"application_name": APPLICATION}
        try:
            connection = await psycopg.AsyncConnection.connect(autocommit=True, **settings)
            try:
                await execute_with_timeout(connection, _SETUP + setup)
            except BaseException:
                await connection.close()
                raise
        except (psycopg.Error, OSError) as error:
            raise StorageError(f"PostgreSQL cannot be reached: {self._redact(first_line(error))}") from None
        return connection

    def _connect_to_migrate(self) -> psycopg.Connection[Any]:
        """Nodes that start together migrate in turn, and all but the first find nothing to do."""
        connection = psycopg.connect(autocommit=True, **self._address)
        connection.execute("SET idle_in_transaction_session_timeout = '60s'")
        connection.execute("SELECT pg_advisory_lock(%s)", [MIGRATION_LOCK])
        connection.autocommit = False
        return connection


def _lock_order(writes: Sequence[Write]) -> str:
    """A submission's first write is to its session or call. Nodes that lock those in one order cannot deadlock."""
    return str(writes[0].parameters.get("key", "")) if writes else ""


def connection_settings(url: str) -> dict[str, Any]:
    """libpq's own complaint would quote the URL, and it takes part of a badly escaped password for a host or name."""
    try:
        given: dict[str, Any] | None = conninfo_to_dict(url)
    except (psycopg.Error, ValueError):
        given = None
    if (
        given is None
        or "@" in given.get("host", "") + given.get("dbname", "")
        or given.get("port", "").strip(",0123456789")
    ):
        cause = (
            "is not a URL that PostgreSQL takes; check its parameters, and percent-encode any @, / or % in the password"
        )
        raise ConfigError([f"database_url: {cause}"])
    return _DEFAULTS | given | {"client_encoding": "UTF8"}
