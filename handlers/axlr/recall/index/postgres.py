"""The index in the store's PostgreSQL database: its full-text index for postings, pg_trgm, and pgvector on demand."""

import os
import socket
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import partial
from typing import Any

import psycopg
from sqlalchemy import Connection, create_engine
from sqlalchemy.exc import DBAPIError

from axlr.recall.index.base import IN_PERIOD, KEY_PREFIX, READERS, Index, Probe, Sql
from axlr.recall.types import ALWAYS, Period
from axlr.store.database import StorageError
from axlr.store.errors import first_line
from axlr.store.postgres import connection_settings

WRITER_LOCK = int.from_bytes(b"axlr-idx")

_TYPES = {int: "bigint", str: "text"}
_SETTINGS = {
    "idle_in_transaction_session_timeout": "30s",  # a node that is frozen must not keep the writer's lock
    "lock_timeout": "5s",
    "pg_trgm.similarity_threshold": "0.2",
    "jit": "off",
    "max_parallel_workers_per_gather": "0",
}
_SCHEMA = (
    """CREATE TABLE search_postings (
        chunk bigint PRIMARY KEY REFERENCES search_chunks ON DELETE CASCADE, keys tsvector NOT NULL
    )""",
    # Every search reads the whole pending list, so it is kept short.
    "CREATE INDEX search_postings_by_key ON search_postings USING gin (keys) WITH (gin_pending_list_limit = 256)",
    """CREATE INDEX search_terms_by_trigram ON search_terms USING gin (term gin_trgm_ops)
    WITH (gin_pending_list_limit = 64)""",
)
_VECTOR_SCHEMA = (
    """CREATE TABLE search_vectors (
        id bigint PRIMARY KEY, model text NOT NULL, scope bigint NOT NULL,
        chunk bigint NOT NULL REFERENCES search_chunks ON DELETE CASCADE, vector vector NOT NULL, UNIQUE (chunk, model)
    )""",
    "CREATE INDEX search_vectors_by_scope ON search_vectors (model, scope)",
)


class PostgresIndex(Index):
    def __init__(self, url: str) -> None:
        connect = partial(_connect, connection_settings(url))
        super().__init__(create_engine("postgresql+psycopg://", creator=connect, pool_size=READERS + 1))

    def _begin(self, connection: Connection, *, writing: bool) -> Sql:
        connection.exec_driver_sql(
            f"SELECT pg_advisory_xact_lock({WRITER_LOCK})"
            if writing
            else "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ READ ONLY"
        )
        return _Postgres(connection)

    def _interrupt(self, driver_connection: psycopg.Connection[Any]) -> None:
        """Cancelling would need an answer from a database that may have stopped answering."""
        with suppress(OSError, psycopg.Error), socket.socket(fileno=os.dup(driver_connection.fileno())) as line:
            line.shutdown(socket.SHUT_RDWR)


def _connect(address: dict[str, Any]) -> psycopg.Connection[Any]:
    # The best plan for a term depends on how common it is, so no statement is prepared.
    connection = psycopg.connect(prepare_threshold=None, **address)
    connection.execute(";".join(f"SET {name} = '{value}'" for name, value in _SETTINGS.items()))
    connection.commit()
    return connection


class _Postgres(Sql):
    postings_budget = 3_000  # each one is a visit to the table

    def each(self, parameter: str, **columns: type) -> str:
        fields = ", ".join(
            f"CAST(value ->> {place} AS {_TYPES[kind]}) AS {name}" for place, (name, kind) in enumerate(columns.items())
        )
        return f"(SELECT {fields} FROM jsonb_array_elements(CAST(:{parameter} AS jsonb)))"

    def among(self, column: str, parameter: str, kind: type) -> str:
        values = f"SELECT CAST(value AS {_TYPES[kind]}) FROM jsonb_array_elements_text(CAST(:{parameter} AS jsonb))"
        return f"{column} = ANY(ARRAY({values}))"

    def as_json(self, columns: str) -> str:
        return f"CAST(json_agg(json_build_array({columns})) AS text)"

    def labelled_docs(self, label: str, doc: str) -> str:
        return f"""string_agg(convert_to('["' || {label} || '",', 'UTF8') || {doc} || ']', ',')"""

    def store(self) -> AbstractContextManager[Sql]:
        return nullcontext(self)

    def create(self) -> None:
        self._create("pg_trgm", _SCHEMA)

    def create_vectors(self) -> None:
        if not self.connection.dialect.has_table(self.connection, "search_vectors"):
            self._create("vector", _VECTOR_SCHEMA)

    def _create(self, extension: str, statements: tuple[str, ...]) -> None:
        try:
            self.run(f"CREATE EXTENSION IF NOT EXISTS {extension}")
        except DBAPIError as error:
            cause = first_line(error)
            raise StorageError(
                f"search needs PostgreSQL's extension {extension} ({cause}): "
                f"install it, and run CREATE EXTENSION {extension} as a superuser"
            ) from None
        for statement in statements:
            self.run(statement)

    def drop(self) -> None:
        self.run("DROP TABLE IF EXISTS search_vectors, search_postings")

    def post(self, first_chunk: int) -> None:
        # The terms are taken as they are. to_tsvector would parse them again, by the database's locale.
        self.run(
            f"""INSERT INTO search_postings SELECT id, (
                SELECT CAST(string_agg({KEY_PREFIX} || term || ':' || place, ' ') AS tsvector)
                FROM unnest(string_to_array(terms, ' ')) WITH ORDINALITY AS listed(term, place)
            ) FROM search_chunks WHERE id >= :first AND terms <> ''""",
            first=first_chunk,
        )

    def unpost(self, chunks: list[int]) -> None:
        """They go with their chunks."""

    def request_scrub(self) -> None:
        """That is autovacuum's work."""

    def postings(self, scope: int, probe: Probe, period: Period) -> list[int]:
        query = (" <-> " if probe.match == "phrase" else " & ").join(f"'{key}'" for key in probe.keys)
        in_period = "" if period == ALWAYS else f"AND chunk IN ({IN_PERIOD})"
        return self.ids(
            f"""SELECT CAST(json_agg(chunk) AS text) FROM (
                SELECT chunk FROM search_postings WHERE keys @@ CAST(:query AS tsquery) {in_period}
                ORDER BY chunk DESC LIMIT :limit
            ) AS found""",
            query=query,
            limit=probe.limit,
            scope=scope,
            **period._asdict(),
        )

    def containing(self, scope: int, part: str, limit: int) -> list[tuple[str, int]]:
        return self.rows(
            """SELECT term, chunks FROM search_terms WHERE scope = :scope AND term LIKE :pattern
            ORDER BY length(term), term LIMIT :limit""",
            scope=scope,
            pattern=f"%{part}%",
            limit=limit,
        )

    def resembling(self, scope: int, term: str, limit: int) -> list[tuple[str, int]]:
        return self.rows(
            """SELECT term, chunks FROM search_terms WHERE scope = :scope AND term % :term
            ORDER BY similarity(term, :term) DESC, term LIMIT :limit""",
            scope=scope,
            term=term,
            limit=limit,
        )

    def vector_value(self, vector: Any) -> object:
        return str(vector.tolist())

    def nearest(self, scope: int, model: str, vector: Any, period: Period, limit: int) -> list[int]:
        in_period = "" if period == ALWAYS else f"AND chunk IN ({IN_PERIOD})"
        rows = self.rows(
            f"""SELECT chunk, vector <#> CAST(:vector AS vector) AS distance FROM search_vectors
            WHERE model = :model AND scope = :scope {in_period} ORDER BY distance LIMIT :limit""",
            vector=self.vector_value(vector),
            model=model,
            scope=scope,
            limit=limit,
            **period._asdict(),
        )
        return [chunk for chunk, distance in rows if distance < 0]
