"""One connection to PostgreSQL in libpq's pipeline mode, shared by any number of tasks.

A request is a list of prepared statements that goes out in one piece and is one transaction. The server commits it
without waiting to hear from this process again, so a request costs one round trip, and a process that is frozen
holds no locks unless it stopped in the middle of sending. This uses psycopg's `pq` layer because its
`connection.pipeline()` takes four times the CPU for a commit of 6 statements and eight times for one of 60, and its
cursors five times for a read. tests/cluster/test_store.py fails once that gap closes.
"""

import asyncio
import os
import re
import socket
from collections import deque
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass
from typing import Any

import psycopg
from psycopg.adapt import Transformer
from psycopg.pq import ConnStatus, DiagnosticField, ExecStatus, Format
from psycopg.pq.abc import PGresult

from axlr.core.values import Json
from axlr.store.database import ConflictError, Row, StorageError
from axlr.store.errors import first_line

SILENCE_SECONDS = 2
"""After this long without a byte, another connection asks whether the server is still working on the request."""

Connect = Callable[[], Awaitable[psycopg.AsyncConnection[Any]]]
OnNotice = Callable[[str, str], None]

# A unique or foreign key violation, a guard that changed no row, and a deadlock.
_CONFLICTS = (b"23505", b"23503", b"40001", b"40P01")
_READ_ONLY = b"25006"
_PLACEHOLDER = re.compile(r"%\((\w+)\)s|%%")
_IS_ACTIVE = """SELECT 1 FROM pg_stat_activity
WHERE pid = %s AND state = 'active' AND wait_event_type IS DISTINCT FROM 'Client'"""


@dataclass(slots=True)
class _PendingRequest:
    answer: asyncio.Future[list[Row]] | None
    """None for the preparing of a statement, and for the end of a batch of reads."""
    batched: bool = False
    """A read, which ends with its one result. Anything else ends with the server's word that it is committed."""
    rows: PGresult | None = None
    failure: PGresult | None = None


class _SkippedError(Exception):
    """An earlier read of the same batch failed."""


class Pipeline:
    """Connects when it is first used, and again after any loss. A loss fails the requests under way."""

    def __init__(self, connect: Connect, on_notice: OnNotice | None = None) -> None:
        self.on_loss: Callable[[], None] = lambda: None
        self._connect, self._on_notice = connect, on_notice
        self._connection: psycopg.AsyncConnection[Any] | None = None
        self._connecting: asyncio.Task[str | None] | None = None
        self._requests: deque[_PendingRequest] = deque()
        self._prepared: dict[str, tuple[bytes, list[str]]] = {}
        self._heard_at = 0.0
        self._batch: asyncio.Handle | None = None

    @property
    def silent_for(self) -> float:
        """How long the oldest request has waited for any sign of life."""
        return self._loop.time() - self._heard_at if self._requests else 0

    async def ask(self, statements: Iterable[tuple[str, Json]]) -> list[Row]:
        """Run the statements, whose parameters are `%(name)s`. The rows are those of the last one that has any."""
        return await self._request(statements, batched=False)

    async def read(self, statement: tuple[str, Json]) -> list[Row]:
        """The reads of one turn of the loop go out together, because a send costs more than a query."""
        try:
            return await self._request([statement], batched=True)
        except _SkippedError:
            return await self.ask([statement])

    async def close(self) -> None:
        if self._connecting:
            self._connecting.cancel()
            await asyncio.wait([self._connecting])
        if self._connection:
            self._drop("the connection is closed")
            await asyncio.wait([self._watchdog])

    async def _request(self, statements: Iterable[tuple[str, Json]], *, batched: bool) -> list[Row]:
        while self._connection is None:
            self._connecting = self._connecting or asyncio.create_task(self._open())
            if fault := await asyncio.shield(self._connecting):
                raise StorageError(fault)
        pgconn = self._connection.pgconn
        try:
            if not batched:
                self._end_batch()
            bound = [self._bind(sql, parameters) for sql, parameters in statements]
            for name, values, formats in bound:
                pgconn.send_query_prepared(name, values, formats, Format.BINARY)
            answer: asyncio.Future[list[Row]] = self._loop.create_future()
            if batched:
                self._expect(_PendingRequest(answer, batched=True))
                self._batch = self._batch or self._loop.call_soon(self._send_batch)
            else:
                self._send(_PendingRequest(answer))
        except psycopg.Error as error:
            self._drop(first_line(error))
            raise StorageError(first_line(error)) from None
        return await answer

    async def _open(self) -> str | None:
        try:
            connection = await self._connect()
            backend = await _backend_pid(connection)
        except StorageError as error:
            return str(error)
        finally:
            self._connecting = None
        connection.pgconn.enter_pipeline_mode()
        self._connection, self._loop, self._loader = connection, asyncio.get_running_loop(), Transformer(connection)
        # libpq closes its own descriptor when the connection breaks, before the loop could be told to let go of it.
        self._socket = os.dup(connection.fileno())
        self._loop.add_reader(self._socket, self._receive)
        self._watchdog = asyncio.create_task(self._watch(backend))
        return None

    def _bind(self, sql: str, parameters: Json) -> tuple[bytes, list[bytes | None], list[int]]:
        """The server infers each parameter's type. Its text holds no NUL, and libpq would cut a value short there."""
        name, order = self._prepared.get(sql) or self._prepare(sql)
        given = [parameters[key] for key in order]
        values = [
            value if value is None or type(value) is bytes else str(value).replace("\0", "\ufffd").encode()
            for value in given
        ]
        return name, values, [type(value) is bytes for value in given]

    def _prepare(self, sql: str) -> tuple[bytes, list[str]]:
        assert self._connection
        name = b"axlr_%d" % len(self._prepared)
        order = list(dict.fromkeys(filter(None, _PLACEHOLDER.findall(sql))))
        numbers = {key: f"${number}" for number, key in enumerate(order, 1)}
        numbered = _PLACEHOLDER.sub(lambda found: numbers[found[1]] if found[1] else "%", sql)
        self._end_batch()
        self._connection.pgconn.send_prepare(name, numbered.encode())
        self._send(_PendingRequest(None))
        self._prepared[sql] = name, order
        return name, order

    def _send(self, request: _PendingRequest) -> None:
        assert self._connection
        pgconn = self._connection.pgconn
        pgconn.pipeline_sync()
        if pgconn.flush():
            self._loop.add_writer(self._socket, self._send_more)
        self._expect(request)

    def _expect(self, request: _PendingRequest) -> None:
        if not self._requests:
            self._heard_at = self._loop.time()
        self._requests.append(request)

    def _end_batch(self) -> None:
        if self._batch:
            self._batch = None
            self._send(_PendingRequest(None))

    def _send_batch(self) -> None:
        try:
            self._end_batch()
        except psycopg.Error as error:
            self._drop(first_line(error))

    def _send_more(self) -> None:
        self._receive()  # it flushes too, and reports a broken connection
        try:
            if self._connection and not self._connection.pgconn.flush():
                self._loop.remove_writer(self._socket)
        except psycopg.Error as error:
            self._drop(first_line(error))

    def _receive(self) -> None:
        if self._connection is None:
            return
        pgconn, requests = self._connection.pgconn, self._requests
        self._heard_at = self._loop.time()
        try:
            pgconn.consume_input()
            while requests and not pgconn.is_busy():
                if (result := pgconn.get_result()) is None:
                    if pgconn.status == ConnStatus.BAD:
                        raise psycopg.OperationalError("the connection is lost")
                    continue
                request, status = requests[0], result.status
                if status == ExecStatus.TUPLES_OK:
                    request.rows = result
                elif status == ExecStatus.FATAL_ERROR:
                    request.failure = request.failure or result
                if request.batched or status == ExecStatus.PIPELINE_SYNC:
                    self._settle(request, skipped=status == ExecStatus.PIPELINE_ABORTED)
                    requests.popleft()
            while self._on_notice and (notice := pgconn.notifies()):
                self._on_notice(notice.relname.decode(), notice.extra.decode())
        except psycopg.Error as error:
            self._drop(first_line(error))

    def _settle(self, request: _PendingRequest, *, skipped: bool) -> None:
        answer, rows, failure = request.answer, request.rows, request.failure
        if failure:
            state = failure.error_field(DiagnosticField.SQLSTATE)
            message = (failure.error_field(DiagnosticField.MESSAGE_PRIMARY) or failure.error_message).decode()
            if answer is None or state == _READ_ONLY:  # after a failover, a new connection finds the new primary
                raise psycopg.OperationalError(message)
            if not answer.done():
                answer.set_exception(ConflictError() if state in _CONFLICTS else StorageError(message))
        elif answer and not answer.done():
            if skipped:
                answer.set_exception(_SkippedError())
            elif rows and rows.ntuples:
                self._loader.set_pgresult(rows)
                answer.set_result(self._loader.load_rows(0, rows.ntuples, tuple))
            else:
                answer.set_result([])

    async def _watch(self, backend: int) -> None:
        """A slow statement may take its time. A server that hangs, or a connection that leads nowhere, may not."""
        while True:
            await asyncio.sleep(SILENCE_SECONDS - self.silent_for)
            if self.silent_for < SILENCE_SECONDS:
                continue
            heard_at = self._heard_at
            active = await self._is_active(backend)
            await asyncio.sleep(0.05)  # an answer that has just been sent is read first
            if active:
                self._heard_at = self._loop.time()
            elif self._heard_at == heard_at:
                self._drop("the database does not answer")
                return

    async def _is_active(self, backend: int) -> bool:
        try:
            async with await self._connect() as connection:
                return bool((await execute_with_timeout(connection, _IS_ACTIVE, [backend])).rowcount)
        except (StorageError, psycopg.Error):
            return False

    def _drop(self, reason: str) -> None:
        if self._connection is None:
            return
        connection, self._connection = self._connection, None
        self._loop.remove_reader(self._socket)
        self._loop.remove_writer(self._socket)
        os.close(self._socket)
        connection.pgconn.finish()
        self._watchdog.cancel()
        self._prepared.clear()
        self._batch = None
        while self._requests:
            if (answer := self._requests.popleft().answer) and not answer.done():
                answer.set_exception(StorageError(reason))
        self.on_loss()


async def _backend_pid(connection: psycopg.AsyncConnection[Any]) -> int:
    """A pooler such as PgBouncer makes up the one that libpq is told. A failure closes the connection."""
    try:
        [(pid,)] = await (await execute_with_timeout(connection, "SELECT pg_backend_pid()")).fetchall()
    except BaseException as error:
        await connection.close()
        if isinstance(error, psycopg.Error):
            raise StorageError(first_line(error)) from None
        raise
    return int(pid)


async def execute_with_timeout(
    connection: psycopg.AsyncConnection[Any], sql: str, parameters: list[Any] | None = None
) -> psycopg.AsyncCursor[Any]:
    """psycopg answers a cancelled task by asking the server to cancel, and waits. A server that hangs never does."""
    with socket.socket(fileno=os.dup(connection.fileno())) as duplicate:
        timer = asyncio.get_running_loop().call_later(SILENCE_SECONDS, duplicate.shutdown, socket.SHUT_RDWR)
        try:
            return await connection.execute(sql, parameters)
        finally:
            timer.cancel()
