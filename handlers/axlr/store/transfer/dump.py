"""Every row of a store at one moment, as a stream."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

from msgspec import Struct
from sqlalchemy import Column, ColumnElement, Connection, LargeBinary, MetaData, func, select, type_coerce

from axlr.core.values import timestamp
from axlr.store.database import StorageError
from axlr.store.schema import upgrade
from axlr.store.tables import Bytes
from axlr.store.transfer.connections import scratch, stream
from axlr.store.transfer.formats import current_format, tables_at

BATCH_BYTES = 2**20
ROW_BYTES = 200
"""About what a row takes besides its documents."""


class Header(Struct, frozen=True):
    format: str
    """The last migration that the store had been through."""
    taken_at: str
    rows: int


class Batch(Struct, frozen=True):
    table: str
    columns: list[str]
    rows: list[tuple[Any, ...]]


@dataclass(frozen=True, slots=True)
class Dump:
    header: Header
    batches: Iterator[Batch]

    def watched(self, advance: Callable[[int, int], None]) -> "Dump":
        """`advance` is told how many rows have been taken, and of how many."""

        def batches() -> Iterator[Batch]:
            done = 0
            for batch in self.batches:
                yield batch
                done += len(batch.rows)
                advance(done, self.header.rows)

        return replace(self, batches=batches())


def read(connection: Connection, store_format: str) -> Dump:
    """The connection must be in a transaction that sees one snapshot."""
    taken_at, tables = timestamp(), tables_at(store_format)
    rows = sum(connection.execute(select(func.count()).select_from(one)).scalar_one() for one in tables.tables.values())
    return Dump(Header(store_format, taken_at, rows), _batches(connection, tables))


def load(connection: Connection, dump: Dump) -> None:
    """Into empty tables of the current format. An older dump goes through the migrations in a scratch database."""
    if dump.header.format == current_format():
        insert(connection, dump)
        return
    with scratch() as old:
        upgrade(old, dump.header.format)
        insert(old, dump)
        upgrade(old, current_format())
        insert(connection, read(old, current_format()))


def _batches(connection: Connection, tables: MetaData) -> Iterator[Batch]:
    for table in tables.tables.values():
        name, columns = str(table.name), [str(column.name) for column in table.columns]  # not subclasses of str
        rows: list[tuple[Any, ...]] = []
        size = 0
        for row in stream(connection, select(*map(_as_stored, table.columns))):
            rows.append(tuple(row))
            size += ROW_BYTES + sum(len(value) for value in row if type(value) is bytes)
            if size >= BATCH_BYTES:
                yield Batch(name, columns, rows)
                rows, size = [], 0
        if rows:
            yield Batch(name, columns, rows)


def _as_stored(column: Column[Any]) -> ColumnElement[Any]:
    """The tables of an older format are reflected, and have lost their own types."""
    return type_coerce(column, Bytes) if isinstance(column.type, LargeBinary) else column


def insert(connection: Connection, dump: Dump) -> None:
    """Into empty tables of the dump's own format."""
    known = {name: sorted(table.columns.keys()) for name, table in tables_at(dump.header.format).tables.items()}
    quote = connection.dialect.identifier_preparer.quote
    for batch in dump.batches:
        if sorted(batch.columns) != known.get(batch.table):
            raise StorageError(f"a store of format {dump.header.format} has no such table as {batch.table[:80]!r}")
        target = f"{quote(batch.table)} ({', '.join(map(quote, batch.columns))})"
        if connection.dialect.name == "sqlite":
            connection.exec_driver_sql(
                f"INSERT INTO {target} VALUES ({', '.join('?' * len(batch.columns))})", batch.rows
            )
        else:
            with connection.connection.cursor() as cursor, cursor.copy(f"COPY {target} FROM STDIN") as copy:  # type: ignore[attr-defined]
                for row in batch.rows:
                    copy.write_row(row)
