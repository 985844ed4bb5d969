"""What a handler works with: the service, the caller, and the one transaction of its request."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass

from pydantic import BaseModel

from axlr.core.call import Call
from axlr.core.caller import Caller
from axlr.core.errors import ApiError
from axlr.core.record import SessionRecord
from axlr.core.session import Session
from axlr.core.work import Work
from axlr.runner import family
from axlr.store import records
from axlr.store.database import ConflictError, StorageError
from axlr.store.idempotency import Key, Used, about_a_call_of
from axlr.store.transaction import Transaction
from axlr.verbs.service import Service
from axlr.verbs.types import Listener

PAGE_BYTES = 3 * 2**20


@dataclass(slots=True)
class Command:
    """A handler changes what it loads through this. It is committed when the handler returns, and not if it raises."""

    service: Service
    caller: Caller
    transaction: Transaction
    before_reply: Callable[[], Awaitable[None]] | None = None
    """Runs after the commit. If it fails or is cut short, the reply stands and a background job must finish it."""

    async def session(self, session_id: str) -> Session:
        session = await self.transaction.session(session_id)
        require_owner(self.caller, session.record)
        return session

    async def record(self, session_id: str) -> SessionRecord:
        """For reading alone."""
        record = await records.session_record(self.service.database, session_id)
        require_owner(self.caller, record)
        return record

    async def call(self, work: Work, call_id: str) -> Call:
        """One that is still in line is the work's own object. Any other is as stored."""
        in_line = next((call for call in work.calls if call.call_id == call_id), None)
        return in_line or await records.call(self.service.database, call_id)


@dataclass(slots=True)
class VerbRequest:
    """One request. A streaming verb gets this in place of a command, because it goes on after any commit."""

    service: Service
    caller: Caller
    key: Key | None
    listener: Listener | None
    repeated: bool = False
    """Set by `once` if its reply is that of an earlier request."""

    async def once(self, handle: Callable[[Command], Awaitable[BaseModel | None]]) -> bytes | None:
        """The reply of `handle`, committed with its changes; or under a key that was used before, the first reply."""
        service, key = self.service, self.key
        command: Command | None = None
        root_id: str | None = None

        async def attempt(transaction: Transaction) -> bytes | None:
            nonlocal command, root_id
            command = Command(service, self.caller, transaction)
            if used := await self._earlier_use():
                return used.body
            result = await handle(command)
            record = transaction.work.record if transaction.work else None
            root_id = record.root_id if record and record.in_family else None
            body = None if result is None else result.__pydantic_serializer__.to_json(result, by_alias=True)
            if key:
                transaction.writes.append(key.use(_session_of(transaction), body))
            return body

        try:
            reply = await service.store.transact(attempt)
        except ApiError:
            # The refusal may be due to a twin with the same key, which got in while this one waited for the lock.
            if used := await self._earlier_use():
                return used.body
            raise
        if root_id:  # so that whoever has the reply finds its effect in the whole family
            with suppress(StorageError, ConflictError):
                await family.catch_up(service.store, root_id)
        if command and command.before_reply:
            with suppress(StorageError, ConflictError):
                await command.before_reply()
        return reply

    async def _earlier_use(self) -> Used | None:
        used = await self.key.earlier_use(self.service.database) if self.key else None
        self.repeated = used is not None
        return used


def _session_of(transaction: Transaction) -> str | None:
    work = transaction.work
    if work is None or work.change.deleted:
        return None
    return work.ref.session_id or about_a_call_of(work.owner)


def require_owner(caller: Caller, record: SessionRecord) -> None:
    if not caller.owns(record.owner):
        raise ApiError("forbidden", f"session {record.id} belongs to another principal")
