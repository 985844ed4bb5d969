"""Gives a running server another configuration.

All that depends on it is built anew and checked in a thread, and then put in place in one step of the event loop.
Whatever is under way keeps the objects that it began with.
"""

import asyncio
import logging
import os
import socket
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from axlr.agents.directory import Agents
from axlr.auth.reloading import POLL_SECONDS, versions_of
from axlr.config import Config, ConfigError
from axlr.config.changes import changed_keys, restart_faults
from axlr.core.periodic import repeat
from axlr.core.tasks import Tasks
from axlr.core.values import Json
from axlr.jobs.receivers import Receivers
from axlr.providers.catalogue import Catalogue
from axlr.recall.service import Recall
from axlr.recall.types import Readable
from axlr.runner.components import Configured
from axlr.runner.runner import Runner
from axlr.tools.recall import readable_files
from axlr.tools.types import Tool

if TYPE_CHECKING:
    from axlr.jobs.webhooks import Receiver

log = logging.getLogger(__name__)

SHOWN_FAULTS = 20
RETRY_SECONDS = 30
"""A refused file may have lacked only a secret that was yet to be mounted."""

Source = Callable[[], Config]


@dataclass(frozen=True, slots=True)
class ReloadReport:
    """What came of a reload on one node."""

    changed: list[str] = field(default_factory=list)
    faults: list[str] = field(default_factory=list)
    """With any, nothing has changed."""

    def view(self) -> Json:
        """In the shape of the contract's `NodeReload`."""
        return {
            "node": f"{socket.gethostname()}:{os.getpid()}",
            "status": "refused" if self.faults else "reloaded",
            "changed": self.changed,
            "faults": self.faults[:SHOWN_FAULTS],
        }


@dataclass(frozen=True, slots=True)
class _Built:
    loaded: Config
    changed: list[str]
    configured: Configured
    receivers: Sequence["Receiver"]
    readable: Readable


class Reloader:
    def __init__(
        self,
        runner: Runner,
        recall: Recall,
        receivers: Receivers,
        extra_tools: Callable[[Config], list[Tool]],
        source: Source | None,
    ) -> None:
        self._runner, self._components = runner, runner.components
        self._recall, self._receivers, self._extra_tools, self._source = recall, receivers, extra_tools, source
        self._one_at_a_time = asyncio.Lock()
        self._tasks = Tasks()

    async def reload(self, config: Config | None = None) -> ReloadReport:
        """With no `config`, from the source. A cancel ends the wait, and not the reload."""
        reports: list[ReloadReport] = []

        async def in_turn() -> None:
            async with self._one_at_a_time:
                reports.append(await self._reload(config))

        await asyncio.wait([self._tasks.spawn(in_turn())])
        return reports[0] if reports else ReloadReport(faults=["the server is stopping"])

    async def watch(self) -> None:
        """For ever: reloads when a file changes that the configuration was read from."""
        clock = asyncio.get_running_loop().time
        seen = versions_of(self._components.config.sources)
        stale = any(version and version.changed_ns >= self._components.config.read_at * 1e9 for version in seen)
        retry_at = clock() if stale else float("inf")

        async def look() -> None:
            nonlocal seen, retry_at
            current = versions_of(self._components.config.sources)
            if current != seen or clock() >= retry_at:
                seen = current
                retry_at = clock() + RETRY_SECONDS if (await self.reload()).faults else float("inf")

        await repeat("watching the configuration", look, POLL_SECONDS)

    async def close(self) -> None:
        await self._tasks.cancel()

    async def _reload(self, config: Config | None) -> ReloadReport:
        try:
            built = await asyncio.to_thread(self._build, config, self._components.current)
        except ConfigError as error:
            faults = [self._components.config.redact(fault) for fault in error.faults]
            log.error("the configuration was refused, and the old one stays", extra={"faults": faults})
            return ReloadReport(faults=faults)
        except Exception:
            log.exception("a reload broke, and the old configuration stays")
            return ReloadReport(faults=["the reload broke; the server's log has the cause"])
        if self._runner.stopping:
            return ReloadReport(faults=["the server is stopping"])
        await self._swap(built)
        log.info("reloaded the configuration", extra={"changed": built.changed})
        return ReloadReport(built.changed)

    def _build(self, loaded: Config | None, old: Configured) -> _Built:
        if loaded is None:
            if self._source is None:
                raise ConfigError(["configuration: was not read from a file, so only the host program can reload it"])
            loaded = self._source()
        changed = changed_keys(old.config, loaded)
        if faults := restart_faults(changed):
            raise ConfigError(faults)
        config = loaded.following(old.config)
        try:
            catalogue = Catalogue(config, earlier=old.catalogue)
            agents = Agents(config, catalogue, self._extra_tools(config), old.agents)
            receivers = self._receivers.build(config, old.config)
        except ConfigError as error:
            raise ConfigError(map(loaded.redact, error.faults)) from None
        return _Built(loaded, changed, Configured(config, catalogue, agents), receivers, readable_files(config))

    async def _swap(self, built: _Built) -> None:
        """Nothing here suspends."""
        new = built.configured
        new.config.redactor.learn(built.loaded.redactor)
        self._components.current = new
        self._components.folders.workspaces = new.agents.workspaces
        self._receivers.replace(built.receivers)
        self._recall.follow(new.catalogue, built.readable)
        await new.agents.start()
        self._runner.end_all_revoked()
