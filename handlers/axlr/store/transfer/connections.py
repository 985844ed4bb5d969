"""Plain blocking connections to a store. Each is one transaction, which is undone unless it is committed."""

import sqlite3
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from sqlalchemy import Connection, Executable, NullPool, Row, create_engine
from sqlalchemy.exc import SQLAlchemyError

from axlr.config import Config
from axlr.store.connect import database_for
from axlr.store.database import StorageError
from axlr.store.errors import first_line
from axlr.store.sqlite import FILE_NAME, uri_of

ROWS_AT_ONCE = 100
"""A row can be several MiB."""
_POSTGRES_SETUP = """
SET synchronous_commit = on; SET statement_timeout = 0; SET idle_in_transaction_session_timeout = 0;
SET lock_timeout = '30s'
"""


def store_file(config: Config) -> Path:
    return Path(config.state_dir, FILE_NAME).absolute()


def store_name(config: Config) -> str:
    """For messages, so without the URL and its password."""
    return "the PostgreSQL database" if config.database_url else str(store_file(config))


@contextmanager
def sqlite(path: Path, *, writing: bool) -> Iterator[Connection]:
    """The file must exist."""
    uri = uri_of(path, "rw" if writing else "ro")
    with _connected("sqlite://", lambda: sqlite3.connect(uri, uri=True, isolation_level=None), str(path)) as connection:
        connection.exec_driver_sql("BEGIN")  # Python's driver begins none for reads or DDL by itself
        yield connection


@contextmanager
def scratch() -> Iterator[Connection]:
    """An empty database in a file without a name, under TMPDIR."""
    with _connected("sqlite://", lambda: sqlite3.connect(""), "a temporary database") as connection:
        yield connection


@contextmanager
def postgres(config: Config, *, writing: bool) -> Iterator[Connection]:
    database_for(config)  # it checks that the extra is installed
    import psycopg

    from axlr.store.postgres import connection_settings

    settings: dict[str, Any] = connection_settings(config.database_url or "") | {"application_name": "axlrctl"}
    connect = partial(psycopg.connect, **settings)
    mode = "READ COMMITTED READ WRITE" if writing else "REPEATABLE READ READ ONLY"
    with _connected("postgresql+psycopg://", connect, store_name(config), psycopg.Error) as connection:
        connection.exec_driver_sql(f"SET TRANSACTION ISOLATION LEVEL {mode}; {_POSTGRES_SETUP}")
        yield connection


def for_writing(config: Config) -> AbstractContextManager[Connection]:
    return postgres(config, writing=True) if config.database_url else sqlite(store_file(config), writing=True)


def stream(connection: Connection, statement: Executable) -> Iterator[Row[Any]]:
    """A failure names the store that was read, also when the rows are on their way into another."""
    with _failures(connection.info["name"]):
        yield from connection.execute(statement, execution_options={"yield_per": ROWS_AT_ONCE})


@contextmanager
def _connected(url: str, connect: Callable[[], Any], name: str, *errors: type[Exception]) -> Iterator[Connection]:
    with _failures(name, *errors), create_engine(url, creator=connect, poolclass=NullPool).connect() as connection:
        connection.info["name"] = name
        yield connection


@contextmanager
def _failures(name: str, *errors: type[Exception]) -> Iterator[None]:
    caught: tuple[type[Exception], ...] = (SQLAlchemyError, *errors)
    try:
        yield
    except caught as error:
        raise StorageError(f"{name}: {first_line(error)}") from error
