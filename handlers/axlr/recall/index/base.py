"""What an index is, whichever database holds it: transactions in threads, and the statements that differ."""

import asyncio
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from functools import lru_cache, partial
from typing import Any, Concatenate, Literal, NamedTuple, ParamSpec, TypeVar

from msgspec import json
from sqlalchemy import Connection, Engine, text
from sqlalchemy.exc import DBAPIError, SQLAlchemyError

from axlr.recall.index.tables import FORMAT, metadata
from axlr.recall.types import Period
from axlr.store.database import StorageError
from axlr.store.errors import first_line

P = ParamSpec("P")
T = TypeVar("T")

READERS = 2
TITLE = 0
"""The `first` of the chunk that holds a document's title. Messages and lines count from 1."""

# A posting's key is the scope, the field and the term, so that two scopes have no posting in common.
KEY_PREFIX = f"CAST(scope AS TEXT) || CASE first WHEN {TITLE} THEN 't' ELSE 'b' END"
IN_PERIOD = "SELECT id FROM search_chunks WHERE scope = :scope AND time >= :after AND time < :before"

_statement = lru_cache(maxsize=256)(text)


class Probe(NamedTuple):
    """Asks for the newest chunks that hold all of the keys, or that hold them as a phrase."""

    keys: Sequence[str]
    match: Literal["all", "phrase"]
    limit: int


class Sql(ABC):
    """One transaction.

    A thread gives up the GIL for each row that passes through the driver, and takes it back from the event loop. So
    rows go in and come out as one JSON value: see `each` and `many`.
    """

    postings_budget: int
    """How many postings this database reads in a few milliseconds."""

    def __init__(self, connection: Connection) -> None:
        self.connection = connection

    def run(self, statement: str, /, **parameters: object) -> int:
        """How many rows changed. A list is bound as JSON."""
        return self._execute(statement, parameters).rowcount  # type: ignore[no-any-return]

    def rows(self, statement: str, /, **parameters: object) -> list[Any]:
        return list(self._execute(statement, parameters))

    def value(self, statement: str, /, **parameters: object) -> Any:
        return self._execute(statement, parameters).scalar()

    def many(self, columns: str, source: str, /, **parameters: object) -> list[Any]:
        """The rows of `SELECT columns FROM source`, in no order."""
        return json.decode(self.value(f"SELECT {self.as_json(columns)} FROM {source}", **parameters) or "[]", type=list)

    def ids(self, statement: str, /, **parameters: object) -> list[int]:
        """For a statement that gives the text of one JSON array."""
        return json.decode(self.value(statement, **parameters) or "[]", type=list[int])

    def state(self, name: str, kind: type[T]) -> T | None:
        value = self.value("SELECT value FROM search_state WHERE name = :name", name=name)
        return None if value is None else json.decode(value, type=kind)

    def set_state(self, name: str, value: object) -> None:
        self.run("DELETE FROM search_state WHERE name = :name", name=name)
        if value is not None:
            self.run("INSERT INTO search_state VALUES (:name, :value)", name=name, value=json.encode(value).decode())

    def new_ids(self, counter: str, count: int) -> range:
        """Never used before. Writers take turns, so ids are also committed in order."""
        first = self.state(f"next {counter}", int) or 1
        self.set_state(f"next {counter}", first + count)
        return range(first, first + count)

    def _execute(self, statement: str, parameters: dict[str, object]) -> Any:
        bound = {name: json.encode(one).decode() if type(one) is list else one for name, one in parameters.items()}
        return self.connection.execute(_statement(statement), bound)

    # Pieces of statements

    @abstractmethod
    def each(self, parameter: str, **columns: type) -> str:
        """A subquery over a bound list of rows, whose columns are `int` or `str`."""

    @abstractmethod
    def among(self, column: str, parameter: str, kind: type) -> str:
        """The condition that `column` is in a bound list of values."""

    @abstractmethod
    def as_json(self, columns: str) -> str:
        """An aggregate: the text of a JSON array of rows."""

    @abstractmethod
    def labelled_docs(self, label: str, doc: str) -> str:
        """An aggregate: `["label",doc]` for each row, joined by commas, as bytes. `doc` is JSON in bytes."""

    # Whole statements

    @abstractmethod
    def store(self) -> AbstractContextManager["Sql"]:
        """For reading the store's own tables."""

    @abstractmethod
    def create(self) -> None:
        """Add this database's own tables to the common ones."""

    @abstractmethod
    def create_vectors(self) -> None:
        """Make `search_vectors` (id, model, scope, chunk, vector) unless it exists."""

    @abstractmethod
    def drop(self) -> None:
        """Drop this database's own tables."""

    @abstractmethod
    def post(self, first_chunk: int) -> None:
        """Add the postings of the chunks from this id on."""

    @abstractmethod
    def unpost(self, chunks: list[int]) -> None: ...

    @abstractmethod
    def request_scrub(self) -> None:
        """Someone's text was deleted, and is not to stay in the files."""

    @abstractmethod
    def postings(self, scope: int, probe: Probe, period: Period) -> list[int]: ...

    @abstractmethod
    def containing(self, scope: int, part: str, limit: int) -> list[tuple[str, int]]:
        """The shortest terms that contain `part`, each with its number of chunks."""

    @abstractmethod
    def resembling(self, scope: int, term: str, limit: int) -> list[tuple[str, int]]:
        """The terms that share the most trigrams with `term`, each with its number of chunks."""

    @abstractmethod
    def vector_value(self, vector: Any) -> object:
        """A numpy vector, as a parameter for the `vector` column."""

    @abstractmethod
    def nearest(self, scope: int, model: str, vector: Any, period: Period, limit: int) -> list[int]:
        """The chunks whose vectors have the greatest positive dot product with this one, best first."""


class Index(ABC):
    """Connects, and makes its tables, on first use. Failures are `StorageError`."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._writer = ThreadPoolExecutor(1, "index-writer")
        self._readers = ThreadPoolExecutor(READERS, "index-reader")
        self._preparing = threading.Lock()
        self._prepared = self._closing = False
        self._in_use: set[Any] = set()

    async def read(self, job: Callable[Concatenate[Sql, P], T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        """`job` sees the index as it was at one moment."""
        return await self._in(self._readers, lambda sql: job(sql, *args, **kwargs))

    async def write(self, job: Callable[Concatenate[Sql, P], T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        """`job` is the only writer while it runs, and what it wrote is durable when this returns."""
        return await self._in(self._writer, lambda sql: job(sql, *args, **kwargs))

    async def tidy(self, *, at_once: bool = False) -> None:
        """Called while there is nothing to index, and `at_once` for an erasure."""
        return

    async def close(self) -> None:
        self._closing = True
        await asyncio.to_thread(self._close)

    @abstractmethod
    def _begin(self, connection: Connection, *, writing: bool) -> Sql: ...

    @abstractmethod
    def _interrupt(self, driver_connection: Any) -> None:
        """Make the statement that another thread is waiting for fail."""

    def _close(self) -> None:
        for threads in (self._readers, self._writer):
            threads.shutdown(wait=False, cancel_futures=True)
        for connection in list(self._in_use):
            self._interrupt(connection)
        for threads in (self._readers, self._writer):
            threads.shutdown()
        self._engine.dispose()

    async def _in(self, threads: ThreadPoolExecutor, job: Callable[[Sql], T]) -> T:
        work = partial(self._transact, job, writing=threads is self._writer)
        return await asyncio.get_running_loop().run_in_executor(threads, work)

    def _transact(self, job: Callable[[Sql], T], *, writing: bool) -> T:
        with storage_errors():
            try:
                return self._attempt(job, writing=writing)
            except DBAPIError as error:
                # The connection may only be older than the database's last restart. A write may have taken effect.
                if writing or self._closing or not error.connection_invalidated:
                    raise
            return self._attempt(job, writing=False)

    def _attempt(self, job: Callable[[Sql], T], *, writing: bool) -> T:
        with self._preparing:
            if not self._prepared:
                self._prepare()
                self._prepared = True
        with self._transaction(writing=writing) as sql:
            return job(sql)

    @contextmanager
    def _transaction(self, *, writing: bool) -> Iterator[Sql]:
        with self._engine.connect() as connection:
            self._in_use.add(driver_connection := connection.connection.driver_connection)
            try:
                yield self._begin(connection, writing=writing)
                connection.commit()
            finally:
                self._in_use.discard(driver_connection)

    def _prepare(self) -> None:
        with self._transaction(writing=False) as sql:
            if _format(sql) == FORMAT:
                return
        with self._transaction(writing=True) as sql:
            found = _format(sql)
            if found > FORMAT:
                raise StorageError(f"the search index has format {found}: run the newer release that wrote it")
            if found < FORMAT:
                reset(sql)


def reset(sql: Sql) -> None:
    """An empty index, which fills itself from the store."""
    sql.drop()
    metadata.drop_all(sql.connection)
    metadata.create_all(sql.connection)
    sql.create()
    sql.set_state("format", FORMAT)


def _format(sql: Sql) -> int:
    exists = sql.connection.dialect.has_table(sql.connection, "search_state")
    return (sql.state("format", int) or 0) if exists else 0


@contextmanager
def storage_errors() -> Iterator[None]:
    try:
        yield
    except SQLAlchemyError as error:
        raise StorageError(f"the search index: {first_line(error)}") from None
