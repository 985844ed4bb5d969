"""News between nodes: that a session or call has changed, or that someone is waiting to change it.

A notice says only where to look. It travels by NOTIFY in the change's own transaction, and a poll at every heartbeat
and after every lost connection finds whatever no notice brought.
"""

import asyncio
from contextlib import suppress

from sqlalchemy import text

from axlr.core.values import new_id
from axlr.core.work import Work
from axlr.jobs.cluster.control import ControlConnection
from axlr.runner.runner import Runner
from axlr.store.database import StorageError, Write
from axlr.store.postgres import Postgres
from axlr.store.transaction import Transaction

CHANNEL = "axlr"
MAX_PAUSE_SECONDS = 2

_NOTIFY = text(f"SELECT pg_notify('{CHANNEL}', :notice)")
_HEADS = text("""
    SELECT id, version, (SELECT coalesce(max(sequence), 0) FROM events WHERE session_id = sessions.id)
    FROM sessions WHERE id = ANY(string_to_array(:ids, ' '))
""")


class Notices:
    def __init__(self, runner: Runner, database: Postgres) -> None:
        self._runner, self._store = runner, runner.components.store
        self._node = new_id()
        self._control = ControlConnection(database, CHANNEL, self._hear)
        self._store.on_contention, self._store.announce_append = self._ask_for_a_pause, self._of_change

    async def start(self) -> None:
        await self._poll()
        self._control.repeat(
            "notices", self._poll, self._runner.components.config.runs.heartbeat_seconds, self._control.lost
        )

    async def close(self) -> None:
        await self._control.close()

    def announce(self, transaction: Transaction, work: Work) -> None:
        change, let_go = work.change, transaction.claim_before.state == "held" and transaction.claim_moved
        if change.events or change.cancelled or change.deleted or let_go:
            transaction.writes += self._of_change(work.id)

    def _of_change(self, work_id: str) -> list[Write]:
        return [Write(_NOTIFY, {"notice": f"{self._node} {work_id} "})]

    def _ask_for_a_pause(self, work_id: str, seconds_lost: float) -> None:
        """A turn that streams commits without a break, and a command on another node would lose every race to it."""
        pause = min(0.05 + 3 * seconds_lost, MAX_PAUSE_SECONDS)
        self._store.database.submit([Write(_NOTIFY, {"notice": f"{self._node} {work_id} {pause}"})])

    def _hear(self, channel: str, notice: str) -> None:
        with suppress(ValueError):  # anyone who may connect may notify
            node, work_id, pause = notice.split(" ")
            if node == self._node:
                return
            run = self._runner.runs.get(work_id)
            if not pause:
                self._store.journal.outdate(work_id)
                if run or work_id in self._runner.background.sessions:
                    self._control.tasks.spawn(self._recheck(work_id))
            elif run:
                run.lease.give_way(min(MAX_PAUSE_SECONDS, float(pause)))

    async def _recheck(self, work_id: str) -> None:
        with suppress(StorageError):
            if run := self._runner.runs.get(work_id):
                await run.recheck()
            await self._runner.background.recheck(work_id)

    async def _poll(self) -> None:
        journal = self._store.journal
        followed = list(journal.followers)
        heads = {row[0]: tuple(row[1:]) for row in await self._control.ask(_HEADS, ids=" ".join(followed))}
        for session_id in followed:
            for follower in journal.followers.get(session_id, ()):
                if (follower.version, follower.head) != heads.get(session_id):
                    follower.outdate()
        await asyncio.gather(*map(self._recheck, {*self._runner.runs, *self._runner.background.sessions}))
