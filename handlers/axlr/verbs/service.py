"""The running service, as the verbs see it."""

import asyncio
import inspect
import logging
from collections import Counter
from collections.abc import Awaitable, Callable, Container, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from enum import Enum
from typing import TYPE_CHECKING, Literal

from axlr.agents.directory import Agents
from axlr.config import Config
from axlr.core.counts import count_down
from axlr.core.errors import ApiError
from axlr.jobs.erasure import Eraser
from axlr.jobs.queue import Queue
from axlr.jobs.reloader import Reloader
from axlr.providers.catalogue import Catalogue, Model
from axlr.recall.service import Recall
from axlr.runner import limits
from axlr.runner.components import Components
from axlr.store.rates import Rates

if TYPE_CHECKING:
    from axlr.jobs.cluster.reloads import Reloads

log = logging.getLogger(__name__)


class Default(Enum):
    BUILT_IN = "the server's own action"


BUILT_IN: Literal[Default.BUILT_IN] = Default.BUILT_IN
Action = Callable[..., str | Awaitable[str]] | Default | None


@dataclass(frozen=True, slots=True)
class Actions:
    """A host's own functions in place of the built-in ones. Each returns a message; None switches the verb off."""

    clear: Action = BUILT_IN
    pack: Action = BUILT_IN
    unload: Action = BUILT_IN
    index: Action = BUILT_IN
    update_index: Action = BUILT_IN

    async def by_host(self, name: str, *arguments: str) -> str | None:
        """The host's message, or None if the built-in action is to run."""
        action: Action = getattr(self, name)
        if isinstance(action, Default):
            return None
        if action is None:
            raise ApiError("not_implemented", f"this server has no {name} action")
        try:
            message = await asyncio.to_thread(action, *arguments)
            return str(await message if inspect.isawaitable(message) else message)
        except ApiError:
            raise
        except Exception as error:
            log.exception("a host's action failed", extra={"action": name})
            raise ApiError("internal_error", f"the {name} action failed; the server's log has the cause") from error


class Service:
    def __init__(
        self,
        components: Components,
        queue: Queue,
        actions: Actions,
        recall: Recall,
        reloader: Reloader,
        reloads: "Reloads | None",
    ) -> None:
        self.components = components
        self.store = components.store
        self.database = components.store.database
        self.composer = components.composer
        self.inspector = components.inspector
        self.folders = components.folders
        self.principals = components.principals
        self.recall = recall
        self.reloader, self.reloads = reloader, reloads
        self.rates = Rates(self.database)
        self.eraser = Eraser(components, recall)
        self.queue = queue
        self.actions = actions
        self.stopping = False
        self._running: Container[str] = ()
        self._telemetry = components.telemetry
        self._streams: Counter[str] = Counter()
        self._open_streams = 0

    @property
    def config(self) -> Config:
        return self.components.current.config

    @property
    def catalogue(self) -> Catalogue:
        return self.components.current.catalogue

    @property
    def agents(self) -> Agents:
        return self.components.current.agents

    def stop(self, running: Container[str]) -> None:
        """Refuse new requests, and end the streams. Those of a `running` session stay to show how its call ends."""
        self.stopping, self._running = True, running
        self.store.journal.wake_all()

    def has_stopped_for(self, session_id: str) -> bool:
        return self.stopping and session_id not in self._running

    async def metrics(self) -> bytes:
        return await self._telemetry.metrics(await self.queue.depth(), self._open_streams)

    async def require_queue_room(self, owner: str) -> None:
        limit = self.config.limits.queued_turns_per_principal
        if await self.queue.unfinished(owner) >= limit:
            raise ApiError("too_many_requests", f"{owner} already has {limit} turns or calls queued or running")

    async def require_spend_left(self, owner: str, model: Model) -> None:
        if refusal := await limits.spend_refusal(self.components, owner, model):
            raise refusal

    @contextmanager
    def stream_place(self, principal: str) -> Iterator[None]:
        most = self.config.limits
        if self._open_streams >= most.streams:
            raise ApiError("too_many_streams", f"the server already has {most.streams} streams open")
        if self._streams[principal] >= most.streams_per_principal:
            raise ApiError("too_many_streams", f"{principal} already has {most.streams_per_principal} streams open")
        self._streams[principal] += 1
        self._open_streams += 1
        try:
            yield
        finally:
            count_down(self._streams, principal)
            self._open_streams -= 1
