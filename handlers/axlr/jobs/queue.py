"""How queued work reaches a runner. A queue only delivers: the claim in the work's own record keeps it safe."""

import asyncio
from collections import Counter
from typing import Protocol

from axlr.config import Config, ConfigError
from axlr.core.counts import count_down
from axlr.core.work import Ref, Work
from axlr.runner.runner import Runner
from axlr.store import records
from axlr.store.transaction import Transaction

THIS_PROCESS = "local"


class Queue(Protocol):
    def serves(self, group: str) -> bool:
        """Whether this node does the jobs of `runs`, `search` or `maintenance`."""

    def assign(self, transaction: Transaction, work: Work) -> None:
        """A commit step: take newly queued work for this process, or leave a job for whichever node has room."""

    def announce(self, transaction: Transaction, work: Work) -> None:
        """A commit step: tell the other nodes."""

    async def start(self) -> None: ...

    async def close(self) -> None: ...

    async def unfinished(self, owner: str) -> int:
        """How many of the principal's turns and direct calls are queued or running."""

    async def depth(self) -> int:
        """How much work waits for a runner."""


def queue_for(runner: Runner, profile: str, *, http: bool) -> Queue:
    """The queue of a node with this worker profile. Making it does no I/O."""
    config = runner.components.config
    if not config.database_url:
        if profile != "all" or not http:
            raise ConfigError(["database_url: is needed for worker profiles and for a node without HTTP"])
        return LocalQueue(runner)
    groups = _groups(config, profile)
    if not http and not any(groups.values()):
        raise ConfigError(
            [f"workers: the profile {profile!r} runs no jobs, so without HTTP the node has nothing to do"]
        )
    from axlr.jobs.cluster.queue import ClusterQueue

    return ClusterQueue(runner, groups)


def _groups(config: Config, profile: str) -> dict[str, int]:
    profiles = {"all": {"runs": config.runs.max_concurrent, "search": 1, "maintenance": 1}, "web": {}} | config.workers
    if profile not in profiles:
        raise ConfigError([f"workers: there is no profile {profile!r}; choose one of {', '.join(profiles)}"])
    return profiles[profile]


class LocalQueue:
    """With one process, a command claims its own work in its own transaction, and the busy rows are the queue."""

    def __init__(self, runner: Runner) -> None:
        self._runner = runner
        self._unfinished: Counter[str] = Counter()

    def serves(self, group: str) -> bool:
        return True

    async def start(self) -> None:
        """No other process has this store, so whatever is busy was left by the last one."""
        busy = await records.busy(self._runner.components.store.database)
        await asyncio.gather(
            *(self._recover(Ref(work_id, session_id), owner) for work_id, session_id, owner, _ in busy)
        )

    async def close(self) -> None:
        pass

    async def unfinished(self, owner: str) -> int:
        return self._unfinished[owner]

    async def depth(self) -> int:
        return self._runner.queued

    async def _recover(self, ref: Ref, owner: str) -> None:
        if task := await self._runner.take_over(ref, THIS_PROCESS):
            self._unfinished[owner] += 1
            task.add_done_callback(lambda _: count_down(self._unfinished, owner))

    def announce(self, transaction: Transaction, work: Work) -> None:
        pass

    def assign(self, transaction: Transaction, work: Work) -> None:
        if work.change.queued:
            work.take(THIS_PROCESS)
            # Counted before the commit, so that a burst of requests cannot all see the same room.
            self._unfinished[work.owner] += 1

            def uncount(*_: object) -> None:
                count_down(self._unfinished, work.owner)

            transaction.on_failure(uncount)
            transaction.after_commit(lambda: self._runner.start(work).add_done_callback(uncount))
