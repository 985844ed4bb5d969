"""Which database the suite runs on: SQLite, or the PostgreSQL server that `TEST_DATABASE_URL` names."""

import os
import secrets
from contextlib import contextmanager
from urllib.parse import urlsplit


def postgres_server_url():
    return os.environ.get("TEST_DATABASE_URL")


@contextmanager
def fresh_database():
    """The `database_url` of an empty database that is dropped afterwards, or None on SQLite."""
    if not (server := postgres_server_url()):
        yield None
        return
    import psycopg

    name = f"axlr_test_{secrets.token_hex(8)}"
    with psycopg.connect(server, autocommit=True) as connection:
        connection.execute(f"CREATE DATABASE {name}")
    try:
        yield urlsplit(server)._replace(path=f"/{name}").geturl()
    finally:
        with psycopg.connect(server, autocommit=True) as connection:
            connection.execute(f"DROP DATABASE {name} WITH (FORCE)")
