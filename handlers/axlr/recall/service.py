"""Search, as the server holds it. Unless an embedding model must be checked, none of it is loaded during start-up."""

import asyncio
import logging
from contextlib import suppress
from copy import copy
from importlib.util import find_spec
from typing import TYPE_CHECKING

from axlr.config import Config, ConfigError
from axlr.providers.catalogue import Catalogue
from axlr.recall.pace import LONGEST_REST_SECONDS, Pace
from axlr.recall.types import Readable
from axlr.store.transaction import Store

if TYPE_CHECKING:
    from axlr.recall.engine import Engine

log = logging.getLogger(__name__)

QUIET_START_SECONDS = 1
"""Indexing begins after so long with little load, or with the first search, so that the first turns have the CPU."""


def indexes_workspace(config: Config) -> bool:
    return "workspace" in config.search.model_fields_set


class Recall:
    """Making one checks the configuration and does no I/O."""

    def __init__(self, config: Config, store: Store, catalogue: Catalogue, readable: Readable) -> None:
        _require_extra(config)
        self.config, self.database = config, store.database
        self._catalogue, self._latest = copy(catalogue), readable
        following = Readable(lambda path: self._latest.admits(path), readable.read)
        self._readable = following if indexes_workspace(config) else None
        self._wanted = asyncio.Event()
        self._loading: asyncio.Task[Engine] | None = None
        self._serving: asyncio.Task[None] | None = None

    async def start(self, *, indexing: bool) -> None:
        """The store must be open. `indexing` is whether this node does the background work."""
        if self.config.embedding_models:
            await (await self.engine()).check_models()
        self._serving = asyncio.create_task(self._serve(indexing))

    def follow(self, catalogue: Catalogue, readable: Readable) -> None:
        """Take on a reload's providers and rules."""
        self._catalogue.endpoints, self._latest = catalogue.endpoints, readable

    async def close(self) -> None:
        """Also right after a start that failed."""
        if self._serving:
            self._serving.cancel()
            await asyncio.wait([self._serving])
        if self._loading:
            await asyncio.wait([self._loading])
            if not self._loading.exception():
                await self._loading.result().close()

    async def engine(self) -> "Engine":
        self._wanted.set()
        self._loading = self._loading or asyncio.create_task(asyncio.to_thread(self._load))
        return await asyncio.shield(self._loading)

    def _load(self) -> "Engine":
        from axlr.recall.engine import Engine

        return Engine(self.config, self.database, self._catalogue, self._readable)

    async def _serve(self, indexing: bool) -> None:
        pace = Pace()
        for _ in range(LONGEST_REST_SECONDS // QUIET_START_SECONDS):
            with suppress(TimeoutError):
                async with asyncio.timeout(QUIET_START_SECONDS if indexing else None):
                    await self._wanted.wait()
            if self._wanted.is_set() or not pace.under_load():
                break
        try:
            await (await self.engine()).serve(indexing=indexing)
        except Exception:
            log.exception("search has stopped indexing")


def _require_extra(config: Config) -> None:
    local = {provider.id for provider in config.providers or () if provider.type == "local-embeddings"}
    for place, model in enumerate(config.embedding_models or ()):
        if model.id == config.search.embedding_model and model.provider in local and not find_spec("fastembed"):
            cause = "is of the type local-embeddings, which needs the package's extra of that name to be installed"
            raise ConfigError([f"embedding_models[{place}].provider: {cause}"])
