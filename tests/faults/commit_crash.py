"""Makes a server kill itself at a commit that a test picks. The product has no hook for it."""

import asyncio
import os
import signal

from axlr.jobs import upkeep
from axlr.store.database import Database
from axlr.store.removal import Sweeper

TABLES_OF_A_TURN = {"sessions", "calls", "events"}
"""Other commits are background work. They come at any time, so counting them would skip some of a turn's."""


class _BackgroundWrites(list):
    """From the jobs that also write to those tables."""


def crash_when_ordered(order_file, counted=TABLES_OF_A_TURN):
    """Call it in the server's process. Once the file says "before 3" or "after 3", the third commit is the last."""
    construct, submit, background_tasks = Database.__init__, Database.submit, set()

    def in_background(job):
        def marked(*arguments):
            background_tasks.add(asyncio.current_task())
            return job(*arguments)

        return marked

    def submit_marked(database, writes, *done):
        submit(database, _BackgroundWrites(writes) if asyncio.current_task() in background_tasks else writes, *done)

    def construct_crashing(database, *arguments, **options):
        construct(database, *arguments, **options)
        database._transact = _crashing(database._transact, order_file, counted)

    Database.__init__, Database.submit = construct_crashing, submit_marked
    Sweeper.sweep, upkeep.bundle_deltas = in_background(Sweeper.sweep), in_background(upkeep.bundle_deltas)


def _crashing(transact, order_file, counted):
    commits = 0

    def crash_if_ordered(moment):
        try:
            if order_file.read_text() != f"{moment} {commits}":
                return
            order_file.unlink()
        except FileNotFoundError:  # The test has withdrawn the order.
            return
        os.kill(os.getpid(), signal.SIGKILL)

    async def transact_or_crash(submissions):
        nonlocal commits
        foreground = [writes for writes in submissions if not isinstance(writes, _BackgroundWrites)]
        tables = [getattr(write.statement, "table", None) for writes in foreground for write in writes]
        if not any(table is not None and table.name in counted for table in tables):
            return await transact(submissions)
        commits = commits + 1 if order_file.exists() else 0
        crash_if_ordered("before")
        result = await transact(submissions)
        crash_if_ordered("after")
        return result

    return transact_or_crash
