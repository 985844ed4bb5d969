"""Which database the suite runs on, and PostgreSQL databases for the tests that need one.

The suite runs on SQLite unless `TEST_DATABASE=postgres` or `TEST_DATABASE_URL` is set. The latter names a server
whose user may create databases. Without it, each test process starts a server when it first needs one.
"""

import asyncio
import atexit
import os
import secrets
import shutil
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from tests.support.postgres import NOT_INSTALLED, LocalPostgres, postgres_programs

_until_exit = ExitStack()
atexit.register(_until_exit.close)


def on_postgres():
    chosen = os.environ.get("TEST_DATABASE") or ("postgres" if os.environ.get("TEST_DATABASE_URL") else "sqlite")
    assert chosen in ("sqlite", "postgres"), "TEST_DATABASE must be sqlite or postgres"
    return chosen == "postgres"


def postgres_server_url():
    """The server that the suite runs on, or None on SQLite."""
    return _server() if on_postgres() else None


@contextmanager
def fresh_database():
    """The `database_url` of a store with nothing in it, or None on SQLite."""
    if on_postgres():
        with postgres_database(migrated=True) as url:
            yield url
    else:
        yield None


@contextmanager
def postgres_database(*, migrated=False):
    """The URL of a new database that is dropped afterwards, whichever database the suite runs on."""
    server, name = _server(), f"axlr_test_{secrets.token_hex(8)}"
    sql(server, f"CREATE DATABASE {name}" + (f" TEMPLATE {_template()}" if migrated else ""))
    try:
        yield urlsplit(server)._replace(path=f"/{name}").geturl()
    finally:
        sql(server, f"DROP DATABASE {name} WITH (FORCE)")


@contextmanager
def own_postgres():
    """A server that the test may stop. It never syncs, which only a crash of the whole machine would show."""
    _require(find_spec("psycopg"), "the postgres extra is not installed")
    _require(postgres_programs(), NOT_INSTALLED)
    folder = Path(tempfile.mkdtemp(prefix="axlr-postgres-"))
    try:
        folder.chmod(0o711)
        with LocalPostgres(folder / "data", fsync="off") as server:
            yield server
    finally:
        shutil.rmtree(folder)


def sql(url, statement, *parameters):
    """Run one statement, and return its rows if it has any."""
    import psycopg

    with psycopg.connect(url, autocommit=True) as connection:
        cursor = connection.execute(statement, parameters or None)
        return cursor.fetchall() if cursor.description else None


def _require(present, lack):
    if not present:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(lack)


@cache
def _server():
    _require(find_spec("psycopg"), "the postgres extra is not installed")
    return os.environ.get("TEST_DATABASE_URL") or _until_exit.enter_context(own_postgres()).url


@cache
def _template():
    """Copying a migrated database is quicker than having every server migrate its own."""
    from axlr.store.postgres import Postgres

    async def migrate():
        database = Postgres(url)
        await database.open()
        await database.close()

    url = _until_exit.enter_context(postgres_database())
    with ThreadPoolExecutor(1) as thread:  # the caller may be inside an event loop
        thread.submit(asyncio.run, migrate()).result()
    return urlsplit(url).path[1:]
