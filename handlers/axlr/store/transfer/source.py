"""Reading a store as it is at one moment, whether or not a server is using it. Nothing is written or migrated."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from sqlalchemy import Connection

from axlr.config import Config
from axlr.store.database import StorageError
from axlr.store.transfer import connections, dump
from axlr.store.transfer.formats import format_of


class Snapshot(NamedTuple):
    connection: Connection
    format: str

    def dump(self) -> dump.Dump:
        return dump.read(self.connection, self.format)


@contextmanager
def snapshot(config: Config) -> Iterator[Snapshot]:
    name = connections.store_name(config)
    if config.database_url:
        opening = connections.postgres(config, writing=False)
    elif (path := connections.store_file(config)).exists():
        opening = connections.sqlite(path, writing=False)
    else:
        raise StorageError(f"{name} does not exist: no server has run with this configuration")
    with opening as connection:
        if not (store_format := format_of(connection, name)):
            raise StorageError(f"{name} holds no store: no server has run with this configuration")
        yield Snapshot(connection, store_format)
