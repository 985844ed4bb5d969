"""The index in a SQLite file of its own, so that it never holds the store's writer. FTS5 keeps its postings."""

import asyncio
import logging
import sqlite3
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sqlalchemy import Connection, Engine, QueuePool, create_engine
from sqlalchemy.exc import DatabaseError

from axlr.recall.index.base import IN_PERIOD, KEY_PREFIX, Index, Probe, Sql, storage_errors
from axlr.recall.types import ALWAYS, Period
from axlr.store import sqlite as store
from axlr.store.database import StorageError

if TYPE_CHECKING:
    from axlr.recall.index.matrices import Matrices

log = logging.getLogger(__name__)

FILE_NAME = "search.db"
SCRUB_REST = 100
"""A scrub rewrites all postings, so the next one waits this many times as long as it took."""

_PRAGMAS = ("journal_mode=WAL", "synchronous=FULL", "foreign_keys=ON", "secure_delete=ON", "temp_store=MEMORY")
_KEYS = f"{KEY_PREFIX} || replace(terms, ' ', ' ' || {KEY_PREFIX})"
# A term's row in the trigram table has its scope in the high bits, so a range of rowids is one scope's vocabulary.
_SHIFT = 36
_IN_SCOPE = f"search_trigrams.rowid BETWEEN :scope << {_SHIFT} AND ((:scope + 1) << {_SHIFT}) - 1"
_SCHEMA = (
    "CREATE VIRTUAL TABLE search_postings USING fts5(keys, content='', columnsize=0, tokenize=ascii)",
    "CREATE VIRTUAL TABLE search_trigrams USING fts5(term, content='', columnsize=0, detail=none, tokenize=trigram)",
    f"""CREATE TRIGGER search_term_added AFTER INSERT ON search_terms BEGIN
        INSERT INTO search_trigrams(rowid, term) VALUES ((new.scope << {_SHIFT}) + new.id, '^^' || new.term || '$');
    END""",
    f"""CREATE TRIGGER search_term_dropped AFTER DELETE ON search_terms BEGIN
        INSERT INTO search_trigrams(search_trigrams, rowid, term)
        VALUES ('delete', (old.scope << {_SHIFT}) + old.id, '^^' || old.term || '$');
    END""",
)
_VECTOR_SCHEMA = (
    """CREATE TABLE IF NOT EXISTS search_vectors (
        id INTEGER PRIMARY KEY, model TEXT NOT NULL, scope INTEGER NOT NULL,
        chunk INTEGER NOT NULL REFERENCES search_chunks ON DELETE CASCADE, vector BLOB NOT NULL, UNIQUE (chunk, model)
    )""",
    "CREATE INDEX IF NOT EXISTS search_vectors_by_scope ON search_vectors (model, scope)",
)


class SqliteIndex(Index):
    def __init__(self, state_dir: Path) -> None:
        self._path = state_dir / FILE_NAME
        super().__init__(_engine(self._connect))
        read_only = store.uri_of(state_dir / store.FILE_NAME, "ro")
        self.store_engine = _engine(lambda: sqlite3.connect(read_only, uri=True, check_same_thread=False))
        self.may_need_scrub = True
        self._next_scrub = 0.0

    @cached_property
    def matrices(self) -> "Matrices":
        from axlr.recall.index.matrices import Matrices

        return Matrices()

    async def tidy(self, *, at_once: bool = False) -> None:
        """FTS5 keeps a deleted word until its segments are merged, and the log keeps old pages until it is emptied."""
        started = time.monotonic()
        if at_once or (self.may_need_scrub and started >= self._next_scrub):
            if await self.write(self._merge) or at_once:
                await asyncio.get_running_loop().run_in_executor(self._writer, self._empty_log, at_once)
            self._next_scrub = started + (time.monotonic() - started) * SCRUB_REST

    def _merge(self, sql: Sql) -> bool:
        self.may_need_scrub = False
        if not sql.state("scrub", bool):
            return False
        for table in ("search_postings", "search_trigrams"):
            sql.run(f"INSERT INTO {table}({table}) VALUES ('optimize')")
        sql.set_state("scrub", None)
        return True

    def _empty_log(self, rewrite: bool) -> None:
        with storage_errors(), self._engine.connect() as connection:
            if rewrite:  # a page may keep a copy of a row that has moved. Searches go on, and only indexing waits
                for statement in ("PRAGMA temp_store=FILE", "VACUUM", "PRAGMA temp_store=MEMORY"):
                    connection.exec_driver_sql(statement)
            if connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").scalar() and rewrite:
                raise StorageError("a reader keeps the search index's log from being emptied")

    def _connect(self) -> sqlite3.Connection:
        if not self._path.exists():  # closing any descriptor of the file would drop this process's locks on it
            self._path.touch(mode=0o600)
        connection = sqlite3.connect(self._path, timeout=60, isolation_level=None, check_same_thread=False)
        for pragma in _PRAGMAS:
            connection.execute(f"PRAGMA {pragma}")
        return connection

    def _begin(self, connection: Connection, *, writing: bool) -> Sql:
        connection.exec_driver_sql("BEGIN IMMEDIATE" if writing else "BEGIN")
        return _Sqlite(connection, self)

    def _interrupt(self, driver_connection: sqlite3.Connection) -> None:
        driver_connection.interrupt()

    def _prepare(self) -> None:
        try:
            super()._prepare()
        except DatabaseError as error:
            if getattr(error.orig, "sqlite_errorname", None) not in ("SQLITE_NOTADB", "SQLITE_CORRUPT"):
                raise
            log.warning("the search index is damaged, and is built again", extra={"cause": str(error.orig)})
            self._engine.dispose()
            for path in self._path.parent.glob(f"{FILE_NAME}*"):
                path.unlink()
            super()._prepare()

    def _close(self) -> None:
        super()._close()
        self.store_engine.dispose()


def _engine(connect: Any) -> Engine:
    return create_engine("sqlite://", creator=connect, poolclass=QueuePool, pool_use_lifo=True)


class _Sqlite(Sql):
    postings_budget = 12_000

    def __init__(self, connection: Connection, index: SqliteIndex) -> None:
        super().__init__(connection)
        self._index = index

    def each(self, parameter: str, **columns: type) -> str:
        fields = ", ".join(f"json_extract(value, '$[{place}]') AS {name}" for place, name in enumerate(columns))
        return f"(SELECT {fields} FROM json_each(:{parameter}))"

    def among(self, column: str, parameter: str, kind: type) -> str:
        return f"{column} IN (SELECT value FROM json_each(:{parameter}))"

    def as_json(self, columns: str) -> str:
        return f"json_group_array(json_array({columns}))"

    def labelled_docs(self, label: str, doc: str) -> str:
        return f"""CAST(group_concat('["' || {label} || '",' || CAST({doc} AS TEXT) || ']') AS BLOB)"""

    @contextmanager
    def store(self) -> Iterator[Sql]:
        with self._index.store_engine.connect() as connection:
            yield _Sqlite(connection, self._index)

    def create(self) -> None:
        for statement in _SCHEMA:
            self.run(statement)

    def create_vectors(self) -> None:
        for statement in _VECTOR_SCHEMA:
            self.run(statement)

    def drop(self) -> None:
        for table in ("search_vectors", "search_terms", "search_postings", "search_trigrams"):
            self.run(f"DROP TABLE IF EXISTS {table}")

    def post(self, first_chunk: int) -> None:
        self.run(
            f"INSERT INTO search_postings(rowid, keys) SELECT id, {_KEYS} FROM search_chunks WHERE id >= :first",
            first=first_chunk,
        )

    def unpost(self, chunks: list[int]) -> None:
        self.run(
            f"""INSERT INTO search_postings(search_postings, rowid, keys)
            SELECT 'delete', id, {_KEYS} FROM search_chunks WHERE {self.among("id", "chunks", int)}""",
            chunks=chunks,
        )

    def request_scrub(self) -> None:
        self.set_state("scrub", True)
        self._index.may_need_scrub = True

    def postings(self, scope: int, probe: Probe, period: Period) -> list[int]:
        query = (" + " if probe.match == "phrase" else " AND ").join(f'"{key}"' for key in probe.keys)
        in_period = "" if period == ALWAYS else f"AND +rowid IN ({IN_PERIOD})"
        return self.ids(
            f"""SELECT json_group_array(rowid) FROM (
                SELECT rowid FROM search_postings(:query) WHERE true {in_period} ORDER BY rowid DESC LIMIT :limit
            )""",
            query=query,
            limit=probe.limit,
            scope=scope,
            **period._asdict(),
        )

    def containing(self, scope: int, part: str, limit: int) -> list[tuple[str, int]]:
        return self.many(
            "term, chunks",
            f"""(SELECT t.term, t.chunks FROM search_trigrams(:query)
                CROSS JOIN search_terms t ON t.id = search_trigrams.rowid - (:scope << {_SHIFT})
                WHERE {_IN_SCOPE} AND instr(t.term, :part) ORDER BY length(t.term), t.term LIMIT :limit)""",
            query=" AND ".join(_trigrams(part)),
            scope=scope,
            part=part,
            limit=limit,
        )

    def resembling(self, scope: int, term: str, limit: int) -> list[tuple[str, int]]:
        trigrams = _trigrams(f"^^{term}$")
        return self.many(
            "term, chunks",
            f"""(SELECT term, chunks FROM (
                    SELECT search_trigrams.rowid AS found, count(*) AS common
                    FROM json_each(:trigrams) CROSS JOIN search_trigrams(value) WHERE {_IN_SCOPE}
                    GROUP BY found HAVING common >= :least
                ) CROSS JOIN search_terms ON id = found - (:scope << {_SHIFT})
                ORDER BY 1.0 * common / (length(term) + :length + 2 - common) DESC, term LIMIT :limit)""",
            trigrams=trigrams,
            least=max(2, len(trigrams) // 3),
            length=len(term),
            scope=scope,
            limit=limit,
        )

    def vector_value(self, vector: Any) -> object:
        return vector.tobytes()

    def nearest(self, scope: int, model: str, vector: Any, period: Period, limit: int) -> list[int]:
        return self._index.matrices.nearest(self, scope, model, vector, period, limit)


def _trigrams(term: str) -> list[str]:
    return sorted({f'"{term[start : start + 3]}"' for start in range(len(term) - 2)})
