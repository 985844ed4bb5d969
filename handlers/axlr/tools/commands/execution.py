"""One command, as whatever launches it sees it."""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from axlr.tools.commands.hosts import Host
from axlr.tools.commands.jail.wire import Job, OutputPiece, Report


class NotStartedError(Exception):
    """The command did not run. The message says why."""


class NotConfinedError(NotStartedError):
    """The kernel refused a part of the confinement."""


@dataclass(slots=True)
class Execution:
    """One command, from the wish to run it until its report."""

    job: Job
    """Its environment is added to the sandbox's."""
    hosts: Sequence[Host] = ()
    """What this command alone may reach."""
    on_piece: Callable[[OutputPiece], None] | None = None
    refused: list[str] = field(default_factory=list)
    undone: list[str] = field(default_factory=list)
    stopping: bool = False
    on_stop: Callable[[], None] | None = None
    """Set while it runs, as is the next."""
    fresh_refusals: Callable[[], list[str]] | None = None

    def stop(self) -> None:
        self.stopping = True
        if self.on_stop:
            self.on_stop()

    def take_refusals(self) -> list[str]:
        """The connections that were refused since the last time."""
        taken, self.refused = self.refused, []
        return self.fresh_refusals() if self.fresh_refusals else taken


Running = dict[asyncio.Task[Report | None], tuple[str, Execution]]
"""Each with its workspace."""


async def stop_all(running: Running, workspace: str | None = None) -> None:
    """Returns once the commands have ended: those of one workspace, or all."""
    tasks = [task for task, (where, _) in running.items() if workspace in (None, where)]
    for task in tasks:
        running[task][1].stop()
    if tasks:
        await asyncio.wait(tasks)
