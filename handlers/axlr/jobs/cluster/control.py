"""A node's own connection for listening and for upkeep, and the loops that use it."""

import asyncio
from collections.abc import Awaitable, Callable

from sqlalchemy import ClauseElement

from axlr.core.tasks import Tasks
from axlr.store.database import Row
from axlr.store.pipeline import OnNotice
from axlr.store.postgres import Postgres
from axlr.store.retries import repeat_on_store


class ControlConnection:
    """Nothing on it waits behind the node's commits or reads."""

    def __init__(self, database: Postgres, channel: str, on_notice: OnNotice) -> None:
        self.lost = asyncio.Event()
        """Set when the connection breaks. Notices are missed from then until the next `ask`."""
        self._database = database
        self._pipeline = database.listener([channel], on_notice)
        self._pipeline.on_loss = self.lost.set
        self.tasks = Tasks()

    async def ask(self, *statements: ClauseElement, **parameters: object) -> list[Row]:
        """One transaction. The rows are the last statement's."""
        return await self._pipeline.ask(self._database.render(statement, parameters) for statement in statements)

    def repeat(self, name: str, job: Callable[[], Awaitable[None]], seconds: float, sooner: asyncio.Event) -> None:
        self.tasks.spawn(repeat_on_store(name, job, seconds, sooner))

    async def close(self) -> None:
        await self.tasks.cancel()
        await self._pipeline.close()
