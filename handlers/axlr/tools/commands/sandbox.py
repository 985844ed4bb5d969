"""One workspace's sandbox: its folders, its namespaces and the spawners that run its commands."""

import asyncio
import logging
import os
import socket
import time
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass

from axlr.config.routes import within
from axlr.tools.commands import environment
from axlr.tools.commands.execution import Execution, NotStartedError
from axlr.tools.commands.guard import Guard, Survey
from axlr.tools.commands.hosts import Host
from axlr.tools.commands.jail import wire
from axlr.tools.commands.jail.wire import End, Report, Setup
from axlr.tools.commands.links import SpawnerLink
from axlr.tools.commands.policy import Policy
from axlr.tools.commands.proxy import Proxy

log = logging.getLogger(__name__)

_STALL_SECONDS, _LONGEST_WAIT_SECONDS = 0.01, 0.1
_REPORT_TURNS = 3
"""Turns of the event loop in which a command gets to its spawner, or a report that has arrived frees one."""
_QUEUE_PER_SPAWNER = 2
"""Each hand-over takes those turns, so a longer queue holds back a busy server, however short its commands are."""

Spawn = Callable[[Setup, Sequence[int]], Awaitable[tuple[SpawnerLink, list[int]]]]


@dataclass(slots=True)
class _Place:
    """A spawner, with what belongs to it on the server's side."""

    link: SpawnerLink
    proxy: Proxy
    environment: dict[bytes, bytes]
    survey: Survey | None
    policy: Policy
    idle_since: float = 0

    def close(self) -> None:
        self.link.transport.abort()
        self.proxy.close()


class Sandbox:
    """Its processes and namespaces come with the first command and go with `rest`. Its folders stay."""

    def __init__(self, policy: Policy, folder: str, spawn: Spawn, landlock: int, *, namespaces: bool) -> None:
        self.folder = folder
        self.running = 0
        self._policy = policy
        self._spawn = spawn
        self._landlock = landlock
        self._namespaces = namespaces
        self._guard = None
        if layout := policy.layout:
            masked = layout.masked if namespaces else ()
            self._guard = Guard(layout.trees(mounts=namespaces), masked, folder, policy.repositories, mounts=namespaces)
        self._shared: list[int] = []
        self._forwards = Proxy((), (), None)
        self._idle: list[_Place] = []
        self._waiting: deque[tuple[float, asyncio.Future[_Place]]] = deque()
        self._moved = 0.0
        """When a command last took an idle spawner, or ended and left its own to others."""
        self._growing: asyncio.Task[None] | None = None
        self._starting = asyncio.Lock()
        self._guarding = asyncio.Lock()
        self._guarded = 0

    def tighten(self, policy: Policy) -> None:
        """Takes on `policy` if a reload has made it hide more. No spawner from before that gets another command."""
        if not (self._guard and (old := self._policy.layout) and (new := policy.layout)) or new.masked is old.masked:
            return
        if not all(within(path, old.masked) for path in new.masked):
            self._policy = policy
            self._guard.mask(new.masked if self._namespaces else ())

    async def run(self, execution: Execution) -> Report | None:
        """None if the spawner died with the command in its care. It is stopped by `execution`, never cancelled."""
        self.running += 1
        try:
            await self._begin_guarding()
            try:
                place = await (self._start(execution.hosts) if execution.hosts else self._take())
                return await self._run_in(place, execution)
            finally:
                execution.undone = await self._end_guarding()
        except OSError as error:
            raise NotStartedError(error.strerror or "the process that starts commands did not answer") from error
        finally:
            self.running -= 1

    def rest(self, idle_before: float) -> bool:
        """Ends the spawners that have been idle since then. Returns whether all of the sandbox has ended."""
        while self._idle and self._idle[0].idle_since <= idle_before:
            self._idle.pop(0).close()
        if self._idle or self.running or self._growing:
            return False
        self._forwards.close()
        while self._shared:
            os.close(self._shared.pop())
        if self._guard:
            self._guard.release()
        return True

    async def settled(self) -> None:
        """Returns when no spawner is being started."""
        if self._growing:
            await self._growing

    async def _run_in(self, place: _Place, execution: Execution) -> Report | None:
        job = execution.job
        try:
            if execution.stopping:
                return Report(End.STOPPED, 0)
            if not place.link.alive:
                raise NotStartedError("the process that starts commands has ended")
            execution.on_stop, execution.fresh_refusals = place.link.stop, place.proxy.take_refusals
            job = job._replace(environment=place.environment | job.environment)
            answer = await place.link.run(job, execution.on_piece)
            if answer is None or not answer.stopped:
                place.close()
            return answer
        finally:
            execution.on_stop = execution.fresh_refusals = None
            execution.refused = place.proxy.hang_up()
            if execution.hosts:
                place.close()
            else:
                self._moved = time.monotonic() if self._is_usable(place) else 0
                self._offer(place)

    async def _take(self) -> _Place:
        while self._idle:
            if self._is_usable(place := self._idle.pop()):
                self._moved = time.monotonic()
                return place
            place.close()
        turn: asyncio.Future[_Place] = asyncio.get_running_loop().create_future()
        self._waiting.append((time.monotonic(), turn))
        self._growing = self._growing or asyncio.create_task(self._grow())
        return await turn

    def _offer(self, place: _Place) -> None:
        if not self._is_usable(place):
            place.close()
        elif self._waiting:
            self._waiting.popleft()[1].set_result(place)
        else:
            place.idle_since = time.monotonic()
            self._idle.append(place)

    def _is_usable(self, place: _Place) -> bool:
        current = place.policy is self._policy and (not self._guard or place.survey is self._guard.survey)
        return current and place.link.alive

    async def _grow(self) -> None:
        """Only while the queue is long or stalls: most commands end sooner than a spawner starts."""
        try:
            while self._waiting:
                waiting = len(self._waiting)
                if waiting <= _QUEUE_PER_SPAWNER * (self.running - waiting) and not await self._stalls():
                    continue
                try:
                    self._offer(await self._start(()))
                except Exception as error:
                    if self._waiting:
                        self._waiting.popleft()[1].set_exception(error)
        finally:
            self._growing = None

    async def _stalls(self) -> bool:
        """Waits until the queue has stalled or may have moved. A report that is yet to be read is no stall."""
        moved, (since, first) = self._moved, self._waiting[0]
        overdue_at = since + _LONGEST_WAIT_SECONDS
        await asyncio.sleep(min(moved + _STALL_SECONDS, overdue_at) - time.monotonic())
        for _ in range(_REPORT_TURNS):
            await asyncio.sleep(0)
        return not first.done() and (self._moved <= moved or time.monotonic() >= overdue_at)

    async def _start(self, asked: Sequence[Host]) -> _Place:
        """A command with hosts of its own gets a loopback of its own, where no other can reach its proxy."""
        async with self._starting:
            if asked and not self._shared:
                self._offer(await self._start_alone(()))
            return await self._start_alone(asked)

    async def _start_alone(self, asked: Sequence[Host]) -> _Place:
        policy, first = self._policy, not self._shared
        survey = self._guard.survey if self._guard else None
        forwards = policy.forwards if first or asked else []
        setup, path = await asyncio.to_thread(self._prepare, survey, bool(asked), forwards)
        link, descriptors = await self._spawn(setup, self._shared)
        if first and self._namespaces:
            count = len(wire.SHARED_NAMESPACES)
            self._shared, descriptors = descriptors[:count], descriptors[count:]
        proxy, port = Proxy(policy.hosts or (), asked, policy.upstream_proxy), None
        if descriptors:
            listener, *others = (socket.socket(fileno=descriptor) for descriptor in descriptors)
            proxy.listen(listener)
            port = listener.getsockname()[1]
            for other, host in zip(others, forwards, strict=True):
                (proxy if asked else self._forwards).listen(other, host)
        temporary = "/tmp" if self._namespaces else f"{self.folder}/tmp"
        variables = environment.variables(path, f"{self.folder}/home", temporary, port, policy.variables)
        return _Place(link, proxy, variables, survey, policy)

    def _prepare(self, survey: Survey | None, own_network: bool, forwards: Sequence[Host]) -> tuple[Setup, str]:
        policy, layout, mounts = self._policy, self._policy.layout, self._namespaces
        if not os.path.isdir(self.folder):
            environment.furnish(self.folder)
        path = environment.search_path(layout)
        if layout is None:
            return Setup(), path
        network = "open" if policy.hosts is None else "shared" if mounts else "none"
        setup = Setup(
            landlock=self._landlock,
            readable=layout.readable(mounts=mounts),
            writable=layout.writable(self.folder, mounts=mounts),
            mounts=layout.mounts(self.folder, survey) if survey and mounts else (),
            folder=self.folder,
            network="own" if own_network else network,
            forwards=tuple((host.name, host.port or 0) for host in forwards),
            memory_bytes=policy.memory_bytes,
            memory_is_strict=policy.limits.memory_mb is not None,
            total_memory_bytes=policy.total_memory_bytes,
            processes=policy.limits.processes,
        )
        return setup, path

    async def _begin_guarding(self) -> None:
        if not (guard := self._guard) or (self._namespaces and guard.is_current()):
            return
        async with self._guarding:
            # Without mounts, what is there while another command runs may be that command's doing.
            if self._namespaces or not self._guarded:
                if not guard.is_current():
                    await asyncio.to_thread(guard.look)
                if not self._namespaces and guard.survey.frozen:
                    await asyncio.to_thread(guard.save)
            self._guarded += not self._namespaces

    async def _end_guarding(self) -> list[str]:
        if not (guard := self._guard) or self._namespaces:
            return []
        if not guard.survey.frozen:
            self._guarded -= 1
            return []
        async with self._guarding:
            try:
                return await asyncio.to_thread(guard.undo)
            except OSError as error:
                log.error("a command may have changed git's settings", extra={"cause": str(error)})
                return []
            finally:
                self._guarded -= 1
                if not self._guarded:
                    guard.forget()
