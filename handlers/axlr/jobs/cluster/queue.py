"""The queue of several nodes. It only delivers: whoever has a piece of work's one job may claim that work.

A node that has room takes its own commands' work in their own transactions, as a single process does. The rest waits
in PostgreSQL, and workers fetch it when they are notified, when they get room, and at every heartbeat.
"""

import asyncio
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from functools import partial

from msgspec import json

from axlr.core.counts import count_down
from axlr.core.work import Ref, Work
from axlr.jobs.cluster import affinity
from axlr.jobs.cluster.control import ControlConnection
from axlr.jobs.cluster.membership import Membership
from axlr.jobs.cluster.notices import Notices
from axlr.runner.runner import Runner
from axlr.runner.shares import Shares
from axlr.store import jobs
from axlr.store.database import ConflictError, StorageError, Write
from axlr.store.postgres import Postgres
from axlr.store.transaction import Transaction

FETCH_AT_ONCE = 16
"""Few enough that idle workers share a burst."""
RACE_PAUSE_SECONDS = 0.02


class _Pool:
    """Turns and direct calls each have their own places, so that neither holds up the other."""

    def __init__(self, name: str, executor: str, places: int) -> None:
        self.name = name
        self.queues = (jobs.queue_name(name, None), jobs.queue_name(name, executor))
        self.shares = Shares(places)
        self.behind = True
        """Jobs may be waiting, and they go before this node's own new work."""
        self.waiting: dict[str, int] = {}
        """Whose jobs were left waiting at the last look, and how many."""
        self.held: Counter[str] = Counter()

    def has_room_for(self, owner: str) -> bool:
        return not self.behind and owner not in self.waiting and self.shares.has_room_for(owner)


class ClusterQueue:
    def __init__(self, runner: Runner, profile: Mapping[str, int]) -> None:
        config, database = runner.components.config, runner.components.store.database
        assert isinstance(database, Postgres)
        self._runner, self._database, self._profile = runner, database, profile
        self._executor = config.tools.native_executor_id
        places = min(profile.get("runs", 0), config.runs.max_concurrent)
        self._pools = {name: _Pool(name, self._executor, places) for name in jobs.POOLS}
        self._wanted = asyncio.Event()
        self._control = ControlConnection(database, jobs.CHANNEL, lambda channel, notice: self._look_for_jobs())
        self._membership = Membership(config, self._control)
        self._notices = Notices(runner, database)

    def serves(self, group: str) -> bool:
        return self._profile.get(group, 0) > 0

    async def start(self) -> None:
        await self._notices.start()
        if not self.serves("runs"):
            return
        with suppress(ConflictError):  # a node that starts at the same time is doing it
            await self._control.ask(*jobs.MEND)
        await self._membership.join()
        await asyncio.gather(*await self._fetch_once())
        interval = self._runner.components.config.runs.heartbeat_seconds
        self._control.repeat("heartbeat", self._beat, interval, self._control.lost)
        self._control.repeat("queue", self._fetch, interval, self._wanted)

    async def close(self) -> None:
        """The runner has let go of everything."""
        await self._notices.close()
        await self._control.tasks.cancel()
        with suppress(StorageError, ConflictError):  # then the claims lapse
            await self._membership.leave()
        await self._control.close()

    async def unfinished(self, owner: str) -> int:
        return int((await self._database.fetch(jobs.COUNT_UNFINISHED, owner=owner))[0][0])

    async def depth(self) -> int:
        return int((await self._database.fetch(jobs.COUNT_WAITING))[0][0])

    # In a command's transaction

    def announce(self, transaction: Transaction, work: Work) -> None:
        self._notices.announce(transaction, work)

    def assign(self, transaction: Transaction, work: Work) -> None:
        change = work.change
        affinity.note(work, self._executor)
        if transaction.claim_before.busy and (change.queued or not work.busy):
            transaction.writes.append(Write(jobs.FINISH, {"id": work.id}))
        if change.queued:
            self._enqueue(transaction, work)

    def _enqueue(self, transaction: Transaction, work: Work) -> None:
        pool, worker = self._pools[jobs.TURNS if work.record else jobs.CALLS], self._membership.worker
        executor = self._runner.components.agents.workspaces.executor_for(work)
        queue, prefers = jobs.queue_name(pool.name, executor), affinity.preferred_worker(work, executor)
        job = {"id": work.id, "queue": queue, "worker": worker, "owner": work.owner, "prefers": prefers}
        is_for_here = queue in pool.queues and prefers in (None, worker)
        if worker is None or self._runner.stopping or not pool.has_room_for(work.owner) or not is_for_here:
            transaction.writes.append(Write(jobs.DEFER, job))
            return
        work.take(str(worker))
        transaction.writes.append(Write(jobs.DEFER_AND_TAKE, job))
        self._hold(pool, work.id, work.owner)
        transaction.after_commit(lambda: self._hold_until_done(pool, work.id, work.owner, self._runner.start(work)))
        transaction.on_failure(partial(self._let_go, pool, work.id, work.owner))

    # As a worker

    async def _beat(self) -> None:
        """A job that is this worker's without its knowing came from a commit whose answer was lost."""
        await self._membership.beat()
        for job, work_id, owner, pool_name in await self._control.ask(jobs.TAKEN, worker=self._membership.worker):
            if work_id not in (pool := self._pools[pool_name]).held and not self._runner.stopping:
                self._deliver(pool, job, work_id, owner)
        self._wanted.set()

    def _look_for_jobs(self) -> None:
        for pool in self._pools.values():
            pool.behind |= pool.shares.free <= 0
        self._wanted.set()

    async def _fetch(self) -> None:
        await self._fetch_once()

    async def _fetch_once(self) -> list[asyncio.Task[None]]:
        return [claim for pool in self._pools.values() for claim in await self._fetch_into(pool)]

    async def _fetch_into(self, pool: _Pool) -> list[asyncio.Task[None]]:
        if pool.shares.free <= 0 or self._runner.stopping:
            pool.behind = True
            return []
        queues = " ".join(pool.queues)
        pool.waiting = dict(await self._control.ask(jobs.WAITING_OWNERS, queues=queues, worker=self._membership.worker))
        dealt = pool.shares.deal(pool.waiting, FETCH_AT_ONCE)
        pool.waiting = dict(Counter(pool.waiting) - dealt)
        pool.behind = bool(dealt and pool.waiting)
        if not dealt:
            return []
        try:
            shares, worker = json.encode(dealt).decode(), self._membership.worker
            fetched = await self._control.ask(jobs.FETCH, queues=queues, worker=worker, shares=shares)
        finally:
            pool.shares.put_back(dealt)
        if pool.behind:
            if not fetched:  # other workers have them locked
                await asyncio.sleep(RACE_PAUSE_SECONDS)
            self._wanted.set()
        return [self._deliver(pool, *job) for job in sorted(fetched)]

    def _deliver(self, pool: _Pool, job: int, work_id: str, owner: str) -> asyncio.Task[None]:
        self._hold(pool, work_id, owner)
        return self._control.tasks.spawn(self._claim(pool, job, work_id, owner))

    async def _claim(self, pool: _Pool, job: int, work_id: str, owner: str) -> None:
        worker, runner, task = self._membership.worker, self._runner, None

        async def free(work: Work) -> bool:
            """Asked after the work was read: if the job moves on and another claims first, the commit conflicts."""
            if runner.stopping or ((run := runner.runs.get(work_id)) and run.lease.epoch == work.claim.epoch):
                return False
            return bool(await self._database.fetch(jobs.IS_TAKEN, job=job, worker=worker))

        try:
            with suppress(StorageError, ConflictError):  # the job stays this worker's, and the next heartbeat finds it
                ref = Ref(work_id, work_id if pool.name == jobs.TURNS else None)
                if not (task := await runner.take_over(ref, str(worker), free)):
                    await self._control.ask(jobs.DROP_IF_IDLE, job=job)
        finally:
            self._hold_until_done(pool, work_id, owner, task)

    def _hold(self, pool: _Pool, work_id: str, owner: str) -> None:
        pool.shares.take(owner)
        pool.held[work_id] += 1

    def _hold_until_done(self, pool: _Pool, work_id: str, owner: str, task: asyncio.Task[None] | None) -> None:
        if task:
            task.add_done_callback(lambda _: self._let_go(pool, work_id, owner))
        else:
            self._let_go(pool, work_id, owner)

    def _let_go(self, pool: _Pool, work_id: str, owner: str) -> None:
        pool.shares.give_back(owner)
        count_down(pool.held, work_id)
        if pool.behind or pool.waiting:
            pool.behind = True
            self._wanted.set()
        if pool.held[work_id]:
            return
        if self._runner.stopping:  # another worker goes on with it, while this one waits for its running calls
            release = Write(jobs.RELEASE, {"id": work_id, "worker": self._membership.worker})
            self._database.submit([release])
