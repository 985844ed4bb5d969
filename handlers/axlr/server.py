"""Builds the parts of a server, owns their lifetime, and lists the steps of a commit."""

import asyncio
import logging
from collections.abc import Callable, Coroutine, Iterable
from contextlib import AsyncExitStack
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Self

from axlr.agents.directory import Agents
from axlr.auth.principals import Principals
from axlr.config import Config, ConfigError, load_config
from axlr.config.state_dir import claim_state_dir
from axlr.context.composer import Composer
from axlr.core.tasks import Tasks
from axlr.jobs import erasure, retention, upkeep
from axlr.jobs.queue import Queue, queue_for
from axlr.jobs.receivers import Receivers
from axlr.jobs.reloader import Reloader, Source
from axlr.providers.catalogue import Catalogue
from axlr.providers.http import Transport
from axlr.recall import backlog
from axlr.recall.service import Recall
from axlr.runner import family
from axlr.runner.components import Components, Configured
from axlr.runner.runner import Runner
from axlr.runner.telemetry import Telemetry
from axlr.store import audit, ledger, origin, removal
from axlr.store.connect import database_for
from axlr.store.retries import repeat_on_store
from axlr.store.transaction import CommitStep, Store, seal, write_rows
from axlr.tools.recall import readable_files, recall_tools
from axlr.tools.types import Tool
from axlr.transports.listeners import Listeners
from axlr.verbs.service import BUILT_IN, Action, Actions, Service
from axlr.workspaces.folders import Folders

if TYPE_CHECKING:
    from axlr.jobs.cluster.reloads import Reloads

log = logging.getLogger(__name__)

REQUEST_SECONDS = 10
"""How long a stop waits for requests, once the running calls have ended."""

Job = Callable[[], Coroutine[None, None, None]]


@dataclass(frozen=True, slots=True)
class _Assembly:
    """The parts for one life of a server, none of them open yet."""

    components: Components
    runner: Runner
    service: Service
    listeners: Listeners
    maintenance: list[Job]
    relay: family.Relay


class Server:
    """An agent server in this process's event loop.

    Making one checks the configuration and binds nothing. It installs no signal handler and keeps no global state.

    `tools` are typed Python functions, offered behind the same gate and fence as every other tool. `clear` and `pack`
    (given the session's id), `unload`, `index` and `update_index` replace the built-in actions: each returns a
    message for the reply, and None in its place makes the verb answer 501.

    `source` gives the configuration for a reload, in a thread; by default it is read from its file again. With `watch`,
    a change to that file, or to a secret's, brings a reload.
    """

    def __init__(
        self,
        config: Config,
        *,
        tools: Iterable[Callable[..., object]] = (),
        clear: Action = BUILT_IN,
        pack: Action = BUILT_IN,
        unload: Action = BUILT_IN,
        index: Action = BUILT_IN,
        update_index: Action = BUILT_IN,
        profile: str = "all",
        http: bool = True,
        transport: Transport | None = None,
        source: Source | None = None,
        watch: bool = False,
    ) -> None:
        self._config = config
        self._components: Components | None = None
        self._source, self._watch = source or (partial(load_config, config.file) if config.file else None), watch
        self._functions = list(tools)
        self._actions = Actions(clear, pack, unload, index, update_index)
        self._profile, self._http, self._transport = profile, http, transport
        self._unused: _Assembly | None = self._assemble()
        self._running: tuple[_Assembly, AsyncExitStack] | None = None
        self._stop_deadline: asyncio.Timeout | None = None

    @property
    def config(self) -> Config:
        """The one in force."""
        return self._components.config if self._components else self._config

    @property
    def address(self) -> str | None:
        """`host:port` of the API listener, while the server runs."""
        return self._running[0].listeners.api_address if self._running else None

    @property
    def probe_address(self) -> str | None:
        return self._running[0].listeners.probe_address if self._running else None

    @property
    def grpc_address(self) -> str | None:
        return self._running[0].listeners.grpc_address if self._running else None

    @property
    def token_address(self) -> str | None:
        return self._running[0].listeners.token_address if self._running else None

    async def start(self) -> None:
        """Returns once every listener is bound. A failure leaves nothing open, and `start` may be tried again."""
        if self._running:
            raise RuntimeError("the server is already running")
        assembly, self._unused = self._unused or self._assemble(), None
        components, queue, listeners = assembly.components, assembly.service.queue, assembly.listeners
        async with AsyncExitStack() as stack:
            stack.push_async_callback(components.telemetry.close)
            await listeners.bind()
            stack.push_async_callback(listeners.close)
            stack.enter_context(claim_state_dir(self.config.state_dir))
            await stack.enter_async_context(components.principals.watching())
            await components.store.database.open()
            stack.push_async_callback(components.store.database.close)
            await origin.arrive(self.config, components.store.database)
            stack.push_async_callback(origin.renew, components.store.database)
            stack.push_async_callback(components.catalogue.close)
            stack.push_async_callback(components.inspector.close)
            stack.push_async_callback(assembly.service.recall.close)
            await assembly.service.recall.start(indexing=queue.serves("search"))
            await components.agents.start()
            stack.push_async_callback(components.agents.close)
            stack.push_async_callback(components.folders.close)
            stack.push_async_callback(queue.close)
            stack.push_async_callback(assembly.runner.close)
            await queue.start()
            background = Tasks()
            stack.push_async_callback(background.cancel)
            await family.catch_up(components.store)
            background.spawn(
                repeat_on_store("families", assembly.relay.deliver, family.CHECK_SECONDS, assembly.relay.wanted)
            )
            if components.folders.here:  # whatever its profile, since no other node may have these roots
                background.spawn(repeat_on_store("folders", components.folders.sweep, removal.SWEEP_SECONDS))
            if queue.serves("maintenance"):
                for job in assembly.maintenance:
                    background.spawn(job())
            stack.push_async_callback(assembly.service.reloader.close)
            if self._watch:
                background.spawn(assembly.service.reloader.watch())
            if reloads := assembly.service.reloads:
                await reloads.start()
                stack.push_async_callback(reloads.close)
                following = Tasks()
                stack.push_async_callback(following.cancel)
                following.spawn(reloads.follow())
            await listeners.serve()
            stack.push_async_callback(listeners.close)  # first to go, so that no request outlives the store
            self._running = assembly, stack.pop_all()
        addresses = {"api": self.address, "probe": self.probe_address, "grpc": self.grpc_address}
        log.info("listening", extra=addresses | {"token": self.token_address})

    async def stop(self, timeout: float | None = None) -> None:
        """Stop intake, end streams and let running calls and requests finish.

        Past `timeout` (by default `runs.drain_seconds`) the rest is closed by force, and `TimeoutError` is raised.
        """
        if not self._running:
            return
        (assembly, stack), self._running = self._running, None
        seconds = self.config.runs.drain_seconds if timeout is None else timeout
        log.info("stopping", extra={"within_seconds": seconds})
        async with stack, asyncio.timeout(seconds) as self._stop_deadline:
            try:
                assembly.service.stop(assembly.runner.runs)
                assembly.listeners.stop_intake()
                await assembly.runner.stop()
                async with asyncio.timeout(REQUEST_SECONDS):
                    await assembly.listeners.drain()
            finally:
                self._stop_deadline = None

    async def reload(self, config: Config | None = None) -> list[str]:
        """Put `config`, or else what the source gives now, in force on this node. Returns the keys that have changed.

        Raises ConfigError, and changes nothing, if it is faulty or a key has changed that needs a restart.
        """
        if not self._running:
            raise RuntimeError("the server is not running")
        report = await self._running[0].service.reloader.reload(config)
        if report.faults:
            raise ConfigError(report.faults)
        return report.changed

    def hurry(self) -> None:
        """Make a `stop` that is under way close by force now."""
        if self._stop_deadline and not self._stop_deadline.expired():
            self._stop_deadline.reschedule(0)

    async def __aenter__(self) -> Self:
        await self.start()
        return self

    async def __aexit__(self, *raised: object) -> None:
        await self.stop()

    def _assemble(self) -> _Assembly:
        config = self.config
        store = Store(database_for(config))
        catalogue = Catalogue(config, self._transport)
        recall = Recall(config, store, catalogue, readable_files(config))
        extra_tools = partial(_extra_tools, recall, self._functions)
        agents = Agents(config, catalogue, extra_tools(config))
        principals = Principals(config.principals_file, config.auth.issuers)
        composer, telemetry = Composer(config, store.database), Telemetry(config, store)
        folders = Folders(agents.workspaces, store, agents.registry.commands.launcher)
        self._components = components = Components(
            Configured(config, catalogue, agents), store, composer, telemetry, principals, folders
        )
        runner = Runner(components)
        queue, receivers = queue_for(runner, self._profile, http=self._http), Receivers(config, store)
        relay = family.Relay(store)
        store.commit_steps = _commit_steps(runner, queue, receivers, relay)
        reloader = Reloader(runner, recall, receivers, extra_tools, self._source)
        service = Service(components, queue, self._actions, recall, reloader, _reloads(components, reloader))
        listeners = Listeners(service, principals, http=self._http)
        return _Assembly(
            components, runner, service, listeners, _maintenance(components, service.eraser, receivers), relay
        )


def _commit_steps(runner: Runner, queue: Queue, receivers: Receivers, relay: family.Relay) -> list[CommitStep]:
    """All that a change to a session or a call brings with it, in order. What they write is one transaction."""
    return [
        queue.assign,  # who will drive work that is now queued
        seal,
        backlog.note,  # for the search index
        runner.components.folders.note_delete,
        receivers.enqueue,
        queue.announce,  # to the other nodes
        write_rows,
        # These act only once the commit is durable, after the events have gone to this node's streams.
        runner.tell_worker,
        relay.notice,  # to a session's parent and children
        runner.components.telemetry.count_events,
    ]


def _reloads(components: Components, reloader: Reloader) -> "Reloads | None":
    if not components.store.database.shared:
        return None
    from axlr.jobs.cluster.reloads import Reloads

    return Reloads(components, reloader)


def _extra_tools(recall: Recall, functions: list[Callable[..., object]], config: Config) -> list[Tool]:
    return [*recall_tools(recall), *_host_tools(config, functions)]


def _host_tools(config: Config, functions: list[Callable[..., object]]) -> list[Tool]:
    if not functions:
        return []
    from axlr.tools.host import host_tool

    return [host_tool(function, config.tools.call_timeout_seconds, config.redact) for function in functions]


def _maintenance(components: Components, eraser: erasure.Eraser, receivers: Receivers) -> list[Job]:
    store, database = components.store, components.store.database
    return [
        partial(repeat_on_store, "audit chain", partial(audit.extend_chain, database)),
        partial(repeat_on_store, "sweep", removal.Sweeper(store).sweep, removal.SWEEP_SECONDS),
        partial(repeat_on_store, "usage", partial(ledger.roll_up, database), ledger.ROLL_UP_SECONDS),
        partial(repeat_on_store, "erasure", eraser.advance, erasure.CHECK_SECONDS, eraser.asked),
        partial(repeat_on_store, "retention", retention.Retention(components).expire, retention.CHECK_SECONDS),
        partial(repeat_on_store, "bundles", partial(upkeep.bundle_deltas, database), upkeep.BUNDLE_SECONDS),
        partial(repeat_on_store, "claim expiry", partial(upkeep.expire_claims, store), upkeep.CLAIM_CHECK_SECONDS),
        partial(repeat_on_store, "approval expiry", partial(upkeep.expire_approvals, components)),
        receivers.deliver,
    ]
