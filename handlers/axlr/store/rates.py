"""Counting requests against a rate, by the generic cell rate algorithm.

Each request moves its principal's `due` on by its share of a minute, and is refused if that is then more than a minute
ahead. One process keeps this in memory. Several keep it in a table, from which each takes a few permits at a time.
"""

import asyncio
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from sqlalchemy import bindparam, delete, select, text

from axlr.store.database import ConflictError, Database, Write
from axlr.store.tables import request_rates

MINUTE = 60_000_000_000
"""Times are in nanoseconds."""
SHARES = 100
"""A node takes this fraction of a minute's permits at once, which bounds how many lie unused there."""

_DUE = select(request_rates.c.due).where(request_rates.c.principal == bindparam("key"))
_TAKE = text("""
    INSERT INTO request_rates AS rates (principal, due) VALUES (:key, :due)
    ON CONFLICT (principal) DO UPDATE SET due = greatest(rates.due + :cost, excluded.due) WHERE rates.due <= :latest
""")
_FORGET = delete(request_rates).where(request_rates.c.due < bindparam("now"))


@dataclass(slots=True)
class _Account:
    due: int = 0
    """Among several nodes, the last that this one saw. The true one is never earlier."""
    permits: int = 0
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)


class Rates:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._accounts: dict[str, _Account] = {}
        self._next_tidy = time.time_ns() + MINUTE

    async def admit(self, principals: Sequence[str], per_minute: int) -> tuple[str, float] | None:
        """Counts a request for all of them, or for none: then it says who is past the rate, and for what seconds."""
        if time.time_ns() >= self._next_tidy:
            self._forget_the_idle()
        counted: list[_Account] = []
        for principal in principals:
            account = self._accounts.get(principal) or self._accounts.setdefault(principal, _Account())
            async with account.lock:
                if not account.permits and (wait := await self._refill(principal, account, per_minute)):
                    for earlier in counted:
                        earlier.permits += 1
                    return principal, wait / 1e9
                account.permits -= 1
            counted.append(account)
        return None

    async def _refill(self, principal: str, account: _Account, per_minute: int) -> int:
        """How long to wait, or 0 once the account has a permit."""
        database, each = self._database, MINUTE // per_minute
        while (wait := account.due + each - MINUTE - time.time_ns()) <= 0:
            if database.shared:
                [(account.due,)] = await database.fetch(_DUE, key=principal) or [(0,)]
            now = time.time_ns()
            room = (now + MINUTE - max(account.due, now)) // each
            if (count := min(room, max(per_minute // SHARES, 1) if database.shared else 1)) <= 0:
                continue
            with suppress(ConflictError):
                cost = count * each
                if database.shared:
                    row = {"key": principal, "due": now + cost, "cost": cost, "latest": now + MINUTE - cost}
                    await database.commit([Write(_TAKE, row, guarded=True)])
                account.due = max(account.due, now) + cost
                account.permits += count
                return 0
        return wait

    def _forget_the_idle(self) -> None:
        now = time.time_ns()
        self._next_tidy = now + MINUTE
        self._accounts = {name: one for name, one in self._accounts.items() if one.due > now or one.lock.locked()}
        if self._database.shared:
            self._database.submit([Write(_FORGET, {"now": now})])
