"""Search once it is loaded: the index, the jobs that feed it, and the two kinds of query."""

import asyncio
import time

from axlr.config import Config, ConfigError
from axlr.providers.catalogue import Catalogue
from axlr.recall import backlog, conversations, runs
from axlr.recall.fusion import Embedded
from axlr.recall.index import documents, embeddings
from axlr.recall.index.base import Sql
from axlr.recall.index.connect import index_for
from axlr.recall.pace import Pace, background_cpu
from axlr.recall.types import ALWAYS, TOOL_SECONDS, ActiveSession, FileHit, MessageHit, Period, Readable
from axlr.store.database import Database

BATCH_NOTES = 500
BATCH_NOTES_UNDER_LOAD = 50
"""A step's thread shares the interpreter with the event loop, and every stream lags for as long as it lasts."""
ERASED_AT_ONCE = 20
CATCH_UP_NOTES = 50
CATCH_UP_SECONDS = 0.3


class Engine:
    """Making one imports what the configuration needs, so it is done in a thread. It opens nothing yet."""

    def __init__(self, config: Config, database: Database, catalogue: Catalogue, readable: Readable | None) -> None:
        self._config, self._database = config, database
        self._pace = Pace()
        self.index = index_for(config)
        self.vectors = self.workspace = None
        lease = 3 * config.runs.heartbeat_seconds if config.database_url else 0
        for model in config.embedding_models or ():
            if model.id == config.search.embedding_model:
                from axlr.recall.embedders import Embedder
                from axlr.recall.vectors import Vectors

                self.vectors = Vectors(self.index, Embedder(model, catalogue), lease)
        if readable:
            from axlr.recall.workspace import WorkspaceIndex

            self.workspace = WorkspaceIndex(config, self.index, self.vectors, readable, lease)

    async def check_models(self) -> None:
        config = self._config
        faults = await self.index.write(embeddings.define, config.embedding_models or (), config.search.embedding_model)
        if faults:
            raise ConfigError(faults)

    async def serve(self, *, indexing: bool) -> None:
        async with asyncio.TaskGroup() as group:
            if self.vectors:
                group.create_task(self.vectors.prepare())
            if indexing:
                group.create_task(self._pace.repeat(self._index_sessions))
            if indexing and self.vectors:
                group.create_task(Pace(background_cpu).repeat(self.vectors.step))
            if indexing and self.workspace:
                group.create_task(self.workspace.serve())

    async def close(self) -> None:
        if self.vectors:
            self.vectors.close()
        await self.index.close()

    async def find_messages(
        self, owner: str, text: str, page: slice, seconds: float, period: Period = ALWAYS, without: str | None = None
    ) -> tuple[list[MessageHit], bool]:
        """Hits in the owner's sessions other than `without`, and whether the index had caught up with them all."""
        behind, embedded = await asyncio.gather(self._behind(owner), self._embed(text, seconds))

        def search(sql: Sql) -> tuple[list[MessageHit], bool]:
            lags = behind or conversations.backfilling(sql) or self._awaits_vectors(sql, conversations.scope_of(owner))
            return conversations.search(sql, owner, text, embedded, period, page, without), not lags

        return await self.index.read(search)

    async def find_active(self, owner: str, period: Period, limit: int) -> tuple[list[ActiveSession], bool]:
        behind = await self._behind(owner) or await self.index.read(conversations.backfilling)
        return await self.index.read(conversations.timeline, owner, period, limit), not behind

    async def find_passages(self, text: str, limit: int) -> tuple[list[FileHit] | None, bool]:
        """Hits in the workspace, or None if it was never indexed; and whether no indexing is under way."""
        workspace, embedded = self.workspace, await self._embed(text, TOOL_SECONDS)
        assert workspace

        def search(sql: Sql) -> tuple[list[FileHit] | None, bool]:
            lags = runs.load(sql, workspace.scope).running or self._awaits_vectors(sql, workspace.scope)
            return workspace.search(sql, text, embedded, limit), not lags

        return await self.index.read(search)

    async def erase(self, owner: str) -> None:
        """Delete the owner's sessions first, or they are indexed again. No word of theirs stays in the files."""

        def remove_some(sql: Sql) -> bool:
            if (scope := documents.find_scope(sql, conversations.scope_of(owner))) is None:
                return False
            documents.remove(sql, found := documents.in_scope(sql, scope, ERASED_AT_ONCE))
            sql.request_scrub()
            return bool(found)

        while await self.index.write(remove_some):
            pass
        await self.index.tidy(at_once=True)

    async def _behind(self, owner: str) -> bool:
        """On a server at ease, a few changes are worth a moment's wait: then one finds what one has just said.

        This is asked before the index is, because a note is dropped only after what it stands for can be found.
        """
        deadline = time.monotonic() + CATCH_UP_SECONDS
        while notes := await backlog.count(self._database, owner, CATCH_UP_NOTES):
            if notes == CATCH_UP_NOTES or self._pace.under_load() or time.monotonic() > deadline:
                return True
            self._pace.wake()
            await asyncio.sleep(0.005)
        return False

    async def _embed(self, text: str, seconds: float) -> Embedded | None:
        return await self.vectors.query(text, seconds) if self.vectors else None

    def _awaits_vectors(self, sql: Sql, scope: str) -> bool:
        vectors = self.vectors
        return vectors is not None and embeddings.awaited(sql, vectors.model, documents.find_scope(sql, scope))

    async def _index_sessions(self) -> bool:
        more = await self.index.read(conversations.backfilling) and await self.index.write(conversations.backfill)
        most = BATCH_NOTES_UNDER_LOAD if self._pace.under_load() else BATCH_NOTES
        if notes := await backlog.oldest(self._database, most):
            unfinished = await self.index.write(conversations.sync, {note.session_id: note.owner for note in notes})
            await backlog.drop(self._database, (note for note in notes if note.session_id not in unfinished))
            return more or bool(unfinished) or len(notes) == most
        if not more and not self._pace.under_load():
            await self.index.tidy()
        return more
