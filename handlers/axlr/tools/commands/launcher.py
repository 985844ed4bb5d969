"""All of a server's sandboxes, and the warden that they share."""

import asyncio
import itertools
import logging
import math
import os
import tempfile
import time
from collections.abc import Sequence

from axlr.config.routes import within
from axlr.tools.commands.execution import Execution, NotConfinedError, NotStartedError, Running, stop_all
from axlr.tools.commands.jail.warden import remove_tree
from axlr.tools.commands.jail.wire import Job, Report, Setup
from axlr.tools.commands.layout import Layout
from axlr.tools.commands.links import SpawnerLink, WardenLink
from axlr.tools.commands.policy import Policy
from axlr.tools.commands.sandbox import Sandbox

log = logging.getLogger(__name__)

IDLE_SECONDS = 60.0
_MAX_AWAKE = 64
"""Past this, idle sandboxes end early. Each holds two megabytes and six of the server's descriptors."""


class Launcher:
    def __init__(self, landlock: int) -> None:
        """`landlock` is the version to confine with, or 0 if the sandbox is off."""
        self._landlock = landlock
        self._scratch = ""
        self._warden: WardenLink | None = None
        self._lock = asyncio.Lock()
        self._trial: asyncio.Task[str | None] | None = None
        self._numbers = itertools.count(1)
        self._sandboxes: dict[str, Sandbox] = {}
        self._awake: dict[Sandbox, str] = {}
        """With their workspaces. The one that was used last comes last."""
        self._timer: asyncio.TimerHandle | None = None
        self._running: Running = {}
        self._closed = False
        self.has_namespaces = False
        """Known once any command has run."""

    async def why_no_namespaces(self) -> str | None:
        """Only a trial tells: seccomp, AppArmor, a sysctl and a masked /proc each refuse a different step."""
        if self._trial is None or (self._trial.done() and self._trial.exception()):
            self._trial = asyncio.create_task(self._try_namespaces())
        return await asyncio.shield(self._trial)

    def launch(self, workspace: str, policy: Policy, execution: Execution) -> asyncio.Task[Report | None]:
        """See `Sandbox.run`. The first command in a workspace fixes its policy, but for what is hidden."""
        task = asyncio.create_task(self._run(workspace, policy, execution))
        self._running[task] = workspace, execution
        task.add_done_callback(self._running.pop)
        return task

    async def discard(self, workspace: str) -> None:
        """Before a workspace is removed with its HOME and /tmp: ends all that runs in it, and forgets its sandbox."""
        await stop_all(self._running, workspace)
        if sandbox := self._sandboxes.pop(workspace, None):
            sandbox.rest(math.inf)

    async def close(self) -> None:
        """Signals every command, and returns when no process and no folder is left."""
        for _, execution in self._running.values():
            execution.stop()
        await asyncio.gather(*self._running, *filter(None, [self._trial]), return_exceptions=True)
        self._closed = True
        for sandbox in self._awake:
            await sandbox.settled()
        self._rest(math.inf)
        async with self._lock:
            if self._warden:
                await self._warden.close()
                self._warden = None
            if self._scratch:
                await asyncio.to_thread(remove_tree, self._scratch)

    async def _run(self, workspace: str, policy: Policy, execution: Execution) -> Report | None:
        if workspace not in self._sandboxes:
            namespaces = await self.why_no_namespaces() is None
            self._sandboxes.setdefault(workspace, self._new_sandbox(policy, namespaces=namespaces))
        sandbox = self._sandboxes[workspace]
        sandbox.tighten(policy)
        self._awake.pop(sandbox, None)
        if len(self._awake) >= _MAX_AWAKE:
            self._rest(math.inf, keep=_MAX_AWAKE - 1)
        self._awake[sandbox] = workspace
        self._watch_for_idleness()
        return await sandbox.run(execution)

    def _new_sandbox(self, policy: Policy, *, namespaces: bool) -> Sandbox:
        folder = policy.folder or f"{self._scratch}/{next(self._numbers)}"
        return Sandbox(policy, folder, self._spawn, self._landlock, namespaces=namespaces)

    def _watch_for_idleness(self) -> None:
        if self._awake and not self._timer:
            self._timer = asyncio.get_running_loop().call_later(IDLE_SECONDS / 4, self._on_timer)

    def _on_timer(self) -> None:
        self._timer = None
        self._rest(time.monotonic() - IDLE_SECONDS)
        self._watch_for_idleness()

    def _rest(self, idle_before: float, keep: int = 0) -> None:
        for sandbox in list(itertools.islice(self._awake, max(0, len(self._awake) - keep))):
            if sandbox.rest(idle_before):
                workspace = self._awake.pop(sandbox)
                if not within(sandbox.folder, [self._scratch]) and self._sandboxes.get(workspace) is sandbox:
                    del self._sandboxes[workspace]  # Its HOME and /tmp are found again beside the workspace.

    async def _try_namespaces(self) -> str | None:
        try:
            await self._living_warden()
            if not self._landlock:
                return "the sandbox is off"
            empty = await asyncio.to_thread(tempfile.mkdtemp, dir=self._scratch)
            trial = self._new_sandbox(Policy(Layout(empty, ()), ()), namespaces=True)
        except OSError as error:
            raise NotStartedError(f"the process that starts commands could not start: {error.strerror}") from error
        # Stopped beforehand, it gets its spawner and runs nothing.
        execution = Execution(Job([], b"", b"", 0, 0, {}), stopping=True)
        try:
            await trial.run(execution)
        except NotConfinedError as error:
            return f"the kernel refuses user namespaces ({error})"
        finally:
            trial.rest(math.inf)
        self.has_namespaces = True
        return None

    async def _spawn(self, setup: Setup, shared: Sequence[int]) -> tuple[SpawnerLink, list[int]]:
        return await (await self._living_warden()).spawn(setup, shared)

    async def _living_warden(self) -> WardenLink:
        async with self._lock:
            if self._closed:
                raise NotStartedError("the server is stopping")
            if self._warden and not self._warden.alive:
                log.warning("the process that starts commands ended; starting another")
                await self._warden.close()
                self._warden = None
            if not self._scratch:
                self._scratch = os.path.realpath(await asyncio.to_thread(tempfile.mkdtemp, prefix="axlr-commands-"))
            self._warden = self._warden or await asyncio.to_thread(WardenLink, self._scratch)
            return self._warden
