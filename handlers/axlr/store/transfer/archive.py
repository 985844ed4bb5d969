"""A backup file: a dump, gzipped. No server can be started on it, so every way back leads through a restore.

Inside are a signature, the header and the batches. Those are MessagePack, each after its length in four bytes.
"""

import gzip
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain
from typing import BinaryIO

from msgspec import DecodeError, msgpack

from axlr.store.database import StorageError
from axlr.store.transfer.dump import Batch, Dump, Header
from axlr.store.transfer.formats import require_known

SIGNATURE = b"axlr-serve backup\n"


def write(dump: Dump, file: BinaryIO) -> None:
    with gzip.GzipFile("", "wb", compresslevel=1, fileobj=file) as packed:
        packed.write(SIGNATURE)
        for frame in map(msgpack.encode, chain([dump.header], dump.batches)):
            packed.write(len(frame).to_bytes(4) + frame)


def read(file: BinaryIO, name: str) -> Dump:
    """The checksum is at the end, so nothing that is made of the batches may be kept until they have run out."""
    packed = gzip.GzipFile(fileobj=file, mode="rb")
    with _damage(name):
        try:
            signature = packed.read(len(SIGNATURE))
        except gzip.BadGzipFile:
            signature = b""
        if signature != SIGNATURE:
            raise StorageError(f"{name} is not a backup that `axlrctl state backup` wrote")
        header = msgpack.decode(_frame(packed), type=Header)
    require_known(header.format, name)
    return Dump(header, _batches(packed, header, name))


def _batches(packed: gzip.GzipFile, header: Header, name: str) -> Iterator[Batch]:
    rows = 0
    with _damage(name):
        while frame := _frame(packed):
            batch = msgpack.decode(frame, type=Batch)
            rows += len(batch.rows)
            yield batch
        if rows != header.rows:  # a backup that failed on its way into a pipe still ends as gzip should
            raise EOFError(f"it holds {rows} of {header.rows} rows")


def _frame(packed: gzip.GzipFile) -> bytes:
    return packed.read(int.from_bytes(packed.read(4)))


@contextmanager
def _damage(name: str) -> Iterator[None]:
    try:
        yield
    except (EOFError, gzip.BadGzipFile, zlib.error, DecodeError, UnicodeDecodeError) as error:
        raise StorageError(f"{name} is damaged or cut short: {error}") from None
